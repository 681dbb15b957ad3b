"""Alerting once that Redis is down, and once that it is back.

This is the one thing that can't be remembered in Redis. An empty file stands for "alerted",
so that neither `--once` nor a restart during the outage alerts again.
"""

import os
import socket
import time
from pathlib import Path

from fleet.inventory import Inventory
from fleet.names import fingerprint
from fleet.supervisor.events import News


class Outage:
    def __init__(self) -> None:
        self._since: float | None = None
        self._told_without_file = False

    def goes_on(self, inventory: Inventory, cause: str, patience: float) -> list[News]:
        self._since = self._since or time.monotonic()
        if self._told_without_file or time.monotonic() - self._since < patience:
            return []
        file = _file_for(inventory)
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch(exist_ok=False)
        except OSError:
            if os.path.lexists(file):
                return []
            self._told_without_file = True
        return [News("redis_down", "redis", f"{cause} {_witness()}")]

    def is_over(self, inventory: Inventory) -> list[News]:
        was_told, self._told_without_file, self._since = self._told_without_file, False, None
        try:
            _file_for(inventory).unlink()
        except OSError:
            if not was_told:
                return []
        message = f"Redis at {inventory.redis.address} is back. {_witness()}"
        return [News("redis_up", "redis", message)]


def _witness() -> str:
    """Each supervisor's machine alerts, and one may be alone in being cut off."""
    return f"Seen from {socket.gethostname()}."


def _file_for(inventory: Inventory) -> Path:
    # Unlike Path.home(), this does not raise for a user who has no home.
    default = os.path.expanduser("~/.local/state")  # noqa: PTH111
    name = fingerprint([inventory.project.name, inventory.redis.address])[:16]
    return Path(os.environ.get("XDG_STATE_HOME") or default, "fleet", f"redis-down-{name}")
