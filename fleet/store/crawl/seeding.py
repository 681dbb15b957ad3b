"""One run of adding seeds to a start key, in batches that are safe to send twice."""

import secrets
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import redis

from ..client import scripts
from ..client.connection import await_replica, drop_idle_connections
from ..names import CrawlNames
from .items import BATCH_BYTES, BATCH_ENTRIES

# The setting by which a trial's start URLs reach its worker, as JSON.
TRIAL_URLS = "FLEET_TRIAL_URLS"
# Scores keep the order in their fraction, and a larger whole part would leave no room for it.
MAX_PRIORITY = 1_000_000
# Far longer than a delayed copy of a batch could still be on its way.
_RECEIPT_SECONDS = 3600
_RESEND_PAUSES = (0, 0.1, 0.5, 1, 2)


class Receipt(NamedTuple):
    """A seed that a set already holds is sent, but not added."""

    added: int = 0
    sent: int = 0


class Seeding:
    def __init__(
        self, client: redis.Redis, names: CrawlNames, key: str, kind: str, priority: int = 0
    ) -> None:
        self._client = client
        self._key, self._kind, self._priority = key, kind, priority
        self._accepted, self._state, self._expiries = names.accepted, names.state, names.expiries
        self._receipt = f"{names.prefix}seeding:{secrets.token_hex(8)}"
        self._number = 0

    @property
    def goes_to_front(self) -> bool:
        """If so, seeds must be sent last first."""
        return self._kind == "list" and self._priority > 0

    def add(self, seeds: Sequence[bytes], accept_as: str | None = None) -> Receipt:
        """Add up to 3,000 seeds, none with a newline, and return the run's totals."""
        self._number += 1
        for pause in _RESEND_PAUSES:
            try:
                return self._send(seeds, accept_as)
            except (redis.ConnectionError, redis.TimeoutError):
                time.sleep(pause)
        return self._send(seeds, accept_as)

    def settle(self) -> Receipt:
        """The final totals of a run that was cut short. A batch still on its way is voided."""
        # An interrupted call may have left its reply unread.
        drop_idle_connections(self._client)
        self._number += 1
        try:
            return self._send([], None)
        except redis.ResponseError:  # It takes no writes, so that batch can't land either.
            totals: Any = self._client.hmget(self._receipt, ["added", "sent"])
            return Receipt(*(int(total or 0) for total in totals))

    def are_accepted(self, names: Sequence[str]) -> list[bool]:
        members = [self._member(name) for name in names]
        found: Any = self._client.smismember(self._accepted, members)
        return [bool(flag) for flag in found]

    def waiting_in_list(self) -> Iterator[list[bytes]]:
        """Read from the right, where places stay put while workers pop from the left."""
        passed = 0
        while self._kind == "list":
            args = [passed, BATCH_ENTRIES, BATCH_BYTES, scripts.SEPARATOR]
            page = scripts.split(scripts.run(self._client, "queue/read_seeds", [self._key], args))
            if not page:
                return
            yield page
            passed += len(page)

    def _send(self, seeds: Sequence[bytes], accept_as: str | None) -> Receipt:
        # One argument, as redis-py takes longer to pack many than Redis does to split one.
        text = b"\n".join([*seeds, b""])
        name = self._member(accept_as) if accept_as else ""
        keys = [self._key, self._receipt, self._accepted, self._state, self._expiries]
        args = [self._number, self._kind, self._priority, name, text, _RECEIPT_SECONDS]
        receipt = Receipt(*scripts.run(self._client, "queue/seed", keys, args))
        await_replica(self._client, self._accepted)
        return receipt

    def _member(self, name: str) -> str:
        return f"{self._key} {name}"


def type_of(client: redis.Redis, key: str | bytes) -> str | None:
    kind: Any = client.type(key)
    return None if kind == b"none" else str(kind.decode())
