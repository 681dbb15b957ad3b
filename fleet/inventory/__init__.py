"""The inventory: a TOML file, as validated and frozen dataclasses."""

from fleet.inventory.load import find_inventory, load_inventory
from fleet.inventory.model import Host, Inventory, Project, RedisServer, Spider

__all__ = [
    "Host",
    "Inventory",
    "Project",
    "RedisServer",
    "Spider",
    "find_inventory",
    "load_inventory",
]
