"""The inventory: a TOML file, as validated and frozen dataclasses.

Each table has a module, with its dataclass and its checks. A field that is Annotated with one of
`Table`'s getters is read from the key of the same name. schema.toml describes every key for users.
"""

from fleet.inventory.hosts import Host
from fleet.inventory.redis_server import RedisServer
from fleet.inventory.root import Inventory, Project, find_inventory, load_inventory
from fleet.inventory.spiders import Spider
from fleet.inventory.storage import StorageTable
from fleet.inventory.supervision import AlertTarget, Schedule, Supervision

__all__ = [
    "AlertTarget",
    "Host",
    "Inventory",
    "Project",
    "RedisServer",
    "Schedule",
    "Spider",
    "StorageTable",
    "Supervision",
    "find_inventory",
    "load_inventory",
]
