"""One operator at a time changes a project. The lock expires if its holder dies."""

import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from redis import Redis, RedisError

from .client import scripts

EXPIRY_SECONDS = 10
# Three renewals in a row can fail before the lock lapses.
_RENEW_SECONDS = 2
_POLL_SECONDS = 0.05


class Lock:
    def __init__(self, client: Redis, key: str, holder: str) -> None:
        self._client = client
        self._key = key
        self.copy = f"{key}:held"  # See lua/shared/locking.lua.
        self._token = f"{secrets.token_hex(8)} {holder}"
        self._released = threading.Event()

    def acquire(
        self, patience: float = 0, on_wait: Callable[[str], None] | None = None
    ) -> str | None:
        """Take the lock and keep it renewed, or after `patience` seconds return who holds it."""
        deadline = time.monotonic() + patience
        while token := self._held_by(self._token, EXPIRY_SECONDS):
            holder = token.partition(" ")[2]
            if time.monotonic() >= deadline:
                return holder
            if on_wait:
                on_wait(holder)
            time.sleep(_POLL_SECONDS)
        threading.Thread(target=self._keep_renewing, daemon=True).start()
        return None

    def holder(self) -> str | None:
        token = self._held_by()
        return token and token.partition(" ")[2]

    def renew(self) -> bool:
        """Extend the lock. False means that it lapsed, and someone else may have acted since."""
        return self._expire_in(EXPIRY_SECONDS)

    def release(self) -> None:
        self._released.set()
        with suppress(RedisError):  # It then expires by itself.
            self._expire_in(0)

    def _held_by(self, *taker: object) -> str | None:
        token = scripts.run(self._client, "project/take_lock", [self._key], taker)
        return token.decode() if token else None

    def _keep_renewing(self) -> None:
        while not self._released.wait(_RENEW_SECONDS):
            with suppress(RedisError):
                self.renew()

    def _expire_in(self, seconds: int) -> bool:
        return bool(
            scripts.run(self._client, "project/expire_lock", [self._key], [self._token, seconds])
        )
