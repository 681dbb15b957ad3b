"""A spider's start keys, queue and dupefilter: adding seeds, and looking in at any size."""

from __future__ import annotations

import math
import random
import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import redis
from redis import Redis

from ..client import scripts
from ..client.connection import await_replica, drop_idle_connections
from ..client.scripts import is_kvrocks
from ..names import CrawlNames
from ..record import Record
from .items import BATCH_BYTES, BATCH_ENTRIES

# The setting by which a trial's start URLs reach its worker, as JSON.
TRIAL_URLS = "FLEET_TRIAL_URLS"
# Scores keep the order in their fraction, and a larger whole part would leave no room for it.
MAX_PRIORITY = 1_000_000
# Far longer than a delayed copy of a batch could still be on its way.
_RECEIPT_SECONDS = 3600
_RESEND_PAUSES = (0, 0.1, 0.5, 1, 2)
# Redis walks a list to reach an index, so a sample goes no deeper than this from either end.
LIST_REACH = 20_000
# Kvrocks walks a sorted set from its front, and on disk.
_KVROCKS_REACH = 1000
_ENTRIES_PER_CALL = 50
_MEMORY_SAMPLES = 100


class Receipt(NamedTuple):
    """A seed that a set already holds is sent, but not added."""

    added: int = 0
    sent: int = 0


class Seeding:
    """One run of adding seeds to a start key, in batches that are safe to send twice."""

    def __init__(
        self, client: Redis, names: CrawlNames, key: str, kind: str, priority: int = 0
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


def type_of(client: Redis, key: str | bytes) -> str | None:
    kind: Any = client.type(key)
    return None if kind == b"none" else str(kind.decode())


@dataclass(frozen=True)
class KeySize:
    """`type` is "none" for a key that does not exist. A string has no number of entries."""

    key: str
    type: str
    entries: int | None


class Entry(NamedTuple):
    beginning: bytes
    score: float | None


def size_keys(client: Redis, keys: Sequence[str]) -> list[KeySize]:
    found = scripts.run(client, "crawl/size_keys", keys)
    return [KeySize(key, kind.decode(), n) for key, (kind, n) in zip(keys, found, strict=True)]


def memory_of(client: Redis, keys: Sequence[str]) -> list[int | None]:
    """Estimated bytes. None where the server refuses to say, as some hosted ones do."""
    samples = None if is_kvrocks(client) else _MEMORY_SAMPLES
    with client.pipeline(transaction=False) as pipeline:
        for key in keys:
            pipeline.memory_usage(key, samples=samples)
        replies = pipeline.execute(raise_on_error=False)
    return [None if isinstance(reply, Exception) else reply or 0 for reply in replies]


class QueuePeek:
    """A call's cost does not grow with the queue. Entries come cut to `max_bytes`, as a request can
    carry a body of any size."""

    def __init__(self, client: Redis, queue: KeySize) -> None:
        self._client = client
        self._key = queue.key
        self._length = queue.entries or 0
        self.reaches_only_ends = queue.type == "list" and self._length > 2 * LIST_REACH
        is_long_set = queue.type == "zset" and self._length > _KVROCKS_REACH
        self.reaches_only_front = is_long_set and is_kvrocks(client)

    def next(self, count: int, order: str | None, max_bytes: int) -> list[Entry]:
        """Both list queues push on the left. FIFO pops on the right."""
        places = range(min(count, self._length))
        return self._read([-1 - n if order == "fifo" else n for n in places], max_bytes)

    def sample(self, count: int, max_bytes: int) -> list[Entry]:
        """One entry from each of `count` equal stretches, as neighbours tend to be alike."""
        within = range(-LIST_REACH, LIST_REACH) if self.reaches_only_ends else range(self._length)
        within = range(min(count, _KVROCKS_REACH)) if self.reaches_only_front else within
        if len(within) <= count:
            return self._read(within, max_bytes)
        edges = [len(within) * n // count for n in range(count + 1)]
        return self._read([random.choice(within[a:b]) for a, b in pairwise(edges)], max_bytes)

    def _read(self, indexes: Sequence[int], max_bytes: int) -> list[Entry]:
        entries, done = [], 0
        together = int(is_kvrocks(self._client))  # It walks from the front for each command.
        while some := indexes[done : done + _ENTRIES_PER_CALL]:
            arguments = [max_bytes, BATCH_BYTES, together, *some]
            count, found = scripts.run(self._client, "queue/peek", [self._key], arguments)
            done += count
            for beginning, score in found:
                entries.append(Entry(beginning, None if score is None else float(score)))
        return entries


@dataclass(frozen=True)
class Dupefilter(Record):
    """Which kind a crawl has. lua/shared/dupefilter.lua works each.

    `recrawl_after` is in seconds, for the expiring kind. The rest are a Bloom filter's.
    """

    kind: Literal["set", "bloom", "expiring"] = "set"
    capacity: int = 0
    error_rate: float = 0
    bits: int = 0
    hashes: int = 0
    recrawl_after: int = 0

    @property
    def key_type(self) -> str:
        return {"set": "set", "bloom": "string", "expiring": "zset"}[self.kind]

    @property
    def record(self) -> str | None:
        """A set has none, as under plain Scrapy-Redis."""
        return None if self.kind == "set" else self.dump()

    def can_become(self, other: Dupefilter) -> bool:
        """Whether what it holds means the same to the other."""
        return replace(self, recrawl_after=other.recrawl_after) == other

    def error_rate_at(self, count: int) -> float:
        """The share of new requests that a Bloom filter with this many takes for seen."""
        return (1 - math.exp(-self.hashes * count / self.bits)) ** self.hashes


def record_field(key: str | None) -> str:
    """Where the crawl's state holds the record. Settings can move a spider to another key."""
    return f"dupefilter:{key}"
