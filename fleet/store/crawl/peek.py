"""Looking into keys of any size, in calls whose cost does not grow with it."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from redis import Redis

from ..client import scripts
from ..client.kvrocks import is_kvrocks
from .items import BATCH_BYTES

# Redis walks a list to reach an index, so a sample goes no deeper than this from either end.
LIST_REACH = 20_000
# Kvrocks walks a sorted set from its front, and on disk.
_KVROCKS_REACH = 1000
_ENTRIES_PER_CALL = 50
_MEMORY_SAMPLES = 100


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
    """Entries come cut to `max_bytes`: a request can carry a body of any size."""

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
