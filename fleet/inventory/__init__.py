"""The inventory: a TOML file, as validated and frozen dataclasses."""

from fleet.inventory.load import find_inventory, load_inventory
from fleet.inventory.model import Host, Inventory, Project, RedisServer, Spider
from fleet.inventory.supervision import AlertTarget, Schedule, Supervision

__all__ = [
    "AlertTarget",
    "Host",
    "Inventory",
    "Project",
    "RedisServer",
    "Schedule",
    "Spider",
    "Supervision",
    "find_inventory",
    "load_inventory",
]
