"""A spider's items: read in place, drained a batch at a time, or delivered by a run."""

from __future__ import annotations

import hashlib
import re
import secrets
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from redis import Redis, ResponseError

from ..client import scripts
from ..client.connection import await_replica
from ..client.routing import RoutedRedis
from ..client.scripts import SEPARATOR, split
from ..lock import EXPIRY_SECONDS, Lock
from ..names import CrawlNames, Names

# A batch ends with the entry that reaches either. It holds Redis up for some milliseconds.
BATCH_ENTRIES = 10_000
BATCH_BYTES = 2 * 1024 * 1024
# Its source, its Place and a random part. Checkpoints have room for 32 characters.
_BATCH_ID = re.compile(r"\w{8}-(\w{5})(\w{10})\w{8}")
_DELIVERY_ENTRIES = 1000
_DELIVERY_SECONDS = 0.25


class LockLostError(Exception):
    """Another drain has the lock."""


class BehindError(Exception):
    """Redis has not drained as much as the destination holds, so it has lost writes."""


class Place(NamedTuple):
    """How many items had been `drained` with a batch. Counting begins anew in each `era`."""

    era: int = 0
    drained: int = 0

    @classmethod
    def of(cls, batch: str | None) -> Place:
        """An earlier release's batch ids don't tell."""
        match = _BATCH_ID.fullmatch(batch or "")
        return cls(int(match[1], 16), int(match[2], 16)) if match else cls()


_START = Place()


def batch_prefix(source: str) -> str:
    """Ids that begin with this sort by their place."""
    return hashlib.sha256(source.encode()).hexdigest()[:8] + "-"


@dataclass(frozen=True)
class Cursor:
    """A place in the items. `previous` finds it again after the head has been popped."""

    index: int = 0
    previous: bytes | None = None


@dataclass(frozen=True)
class Staged:
    id: str
    destination: str
    destination_name: str
    entries: list[bytes]


class DrainLock(Lock):
    @property
    def token(self) -> str:
        return self._token

    def evict(self, holder: str) -> None:
        """Free the lock if `holder` still has it."""
        token = self._held_by()
        if token and token.partition(" ")[2] == holder:
            scripts.run(self._client, "project/expire_lock", [self._key], [token, 0])


class ItemList:
    """The list at `key`. Without one, the items that drains have set aside as refused."""

    def __init__(self, client: Redis, names: CrawlNames, key: str | None) -> None:
        apart = ":refused" if key is None else ""
        self._client = client
        # Every release clears the keys that begin with "drain" or "staged-" along with the items.
        self._drained = names.drained + apart
        self._era = names.items_era
        self._lock = names.prefix + "drain-lock"
        self._refused = names.prefix + "drain-refused"
        self._batch = names.prefix + "staged-batch" + apart
        self._staged = names.staged_items + apart
        self.key = self._refused if key is None else key
        self.source = names.prefix.removesuffix(":") + apart

    @property
    def keys(self) -> tuple[str, ...]:
        return self.key, self._staged, self._batch, self._drained, self._era, self.lock("").copy

    def count(self) -> int:
        """Staged items included."""
        return int(scripts.run(self._client, "items/count_items", [self._staged, self.key]))

    def count_staged(self) -> int:
        return int(self._client.llen(self._staged))

    def read(self, cursor: Cursor, limit: int) -> tuple[list[bytes], Cursor]:
        """The next batch, staged items first, and where to go on from."""
        anchor = [] if cursor.previous is None else [cursor.previous]
        args = [cursor.index, min(limit, BATCH_ENTRIES), BATCH_BYTES, SEPARATOR, *anchor]
        index, joined = scripts.run(
            self._client, "items/read_items", [self._staged, self.key], args
        )
        if entries := split(joined):
            return entries, Cursor(index + len(entries), entries[-1])
        return [], Cursor(index, cursor.previous if index else None)

    def lock(self, holder: str) -> DrainLock:
        return DrainLock(self._client, self._lock, holder)

    def server(self) -> str | None:
        """Changes when the list's server restarts or is replaced."""
        client: Any = self._client
        if isinstance(client, RoutedRedis):
            client = client.node_for(self.key.encode())
        with suppress(ResponseError):
            return str(client.info("server").get("run_id"))
        return None

    def move_past(self, place: Place) -> None:
        """Let drains go on into a destination that is ahead."""
        era: Any = self._client.get(self._era)
        self._client.set(self._era, max(place.era, int(era or 0)) + 1)

    def stage(
        self, lock: DrainLock, destination: str, name: str, limit: int, reached: Place = _START
    ) -> Staged | None:
        """The batch that is staged already, whatever its destination, or else a new one."""
        keys = [self._lock, self._batch, self._staged, self.key, self._drained, self._era]
        id_format = f"{batch_prefix(self.source)}%05x%010x{secrets.token_hex(4)}"
        batch = [id_format, destination, name, min(limit, BATCH_ENTRIES), BATCH_BYTES]
        args = [lock.token, EXPIRY_SECONDS, *batch, SEPARATOR, *reached]
        reply = scripts.run(self._client, "items/stage_items", keys, args)
        if reply is None:
            raise LockLostError
        if reply == 0:
            raise BehindError
        if not reply:
            return None
        await_replica(self._client, self._batch)
        return Staged(reply[0].decode(), reply[1].decode(), reply[2].decode(), split(reply[3]))

    def redirect(self, batch: Staged, destination: str, name: str) -> None:
        scripts.run(
            self._client, "items/redirect_items", [self._batch], [batch.id, destination, name]
        )

    def set_aside(
        self, lock: DrainLock, id: str, length: int, indexes: Collection[int], *, release: bool
    ) -> None:
        """Take entries out of the staged batch, which has this id and length, as refused."""
        keys = [self._lock, self._batch, self._staged, self._refused, self._drained]
        args = [lock.token, EXPIRY_SECONDS, id, length, int(release), SEPARATOR, *sorted(indexes)]
        if scripts.run(self._client, "items/refuse_items", keys, args) is None:
            raise LockLostError
        await_replica(self._client, self._batch)

    def release(self, batch: Staged) -> None:
        keys = [self._batch, self._staged, self._drained]
        scripts.run(self._client, "items/release_items", keys, [batch.id])


class Delivery:
    """Moves a run's items to the lists that the project's RedisPipeline chose for them.

    Those lists are the spider's, so on a Cluster a run's script can't reach them. An item is
    therefore committed with its page to the run's `undelivered` list, and any worker moves it on
    from there. `crawl` is the id of one attempt at the run.
    """

    def __init__(self, client: Redis, names: Names, crawl: str) -> None:
        self._client, self._attempt = client, crawl.rpartition(".")[2]
        self._ledger = names.deliveries(crawl)
        self._state, self.key = names.crawl(crawl).state, names.crawl(crawl).undelivered
        self._due = 0.0

    @staticmethod
    def entry(key: str, data: bytes) -> bytes:
        """What goes in the list `self.key`, for an item that is meant for the list `key`."""
        return key.encode() + b"\0" + data

    def deliver(self, *, at_once: bool) -> None:
        """All that has been committed so far, by any worker. It is safe to repeat."""
        if not at_once and time.monotonic() < self._due:
            return
        first, total, entries = self._next_batch(0)
        end = first + total
        while entries and first < end:
            await_replica(self._client, self.key)
            arguments = [self._attempt, first, *entries]
            scripts.run(self._client, "items/deliver_items", [self._ledger], arguments)
            await_replica(self._client, self._ledger)
            first, _, entries = self._next_batch(first + len(entries))
        self._due = time.monotonic() + _DELIVERY_SECONDS

    def _next_batch(self, delivered: int) -> tuple[int, int, list[bytes]]:
        arguments = [delivered, _DELIVERY_ENTRIES, BATCH_BYTES, SEPARATOR]
        first, total, joined = scripts.run(
            self._client, "items/read_undelivered", [self.key, self._state], arguments
        )
        return first, total, split(joined)
