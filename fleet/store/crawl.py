"""One spider's crawl as an operator sees and steers it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from redis import Redis

from . import scripts
from .names import CrawlNames
from .spiders import Keys


@dataclass(frozen=True)
class WrongType:
    key: str
    found: str
    expected: str


@dataclass(frozen=True)
class Counts:
    """None is a figure that can't be known, such as the entries in a Bloom filter."""

    seeds: int | None
    queue: int | None
    dupefilter: int | None
    items: int | None
    wrong_types: list[WrongType]


class Crawl:
    def __init__(self, client: Redis, names: CrawlNames, keys: Keys) -> None:
        self._client = client
        self._names = names
        self.keys = keys

    def measure(self) -> Counts:
        keys = self.keys
        expected = [
            (keys.start, keys.start_type),
            (keys.queue, keys.queue_type),
            (keys.dupefilter, keys.dupefilter_type),
            (keys.items, "list"),
        ]
        found = scripts.run(self._client, "measure", [key or "" for key, _ in expected])
        sizes: list[int | None] = []
        wrong_types = []
        for (key, wanted), (kind, size) in zip(expected, found, strict=True):
            wrong = key and wanted and kind.decode() not in ("none", wanted)
            if key and wanted and wrong:
                wrong_types.append(WrongType(key, kind.decode(), wanted))
            sizes.append(size if key and not wrong else None)
        seeds, queue, dupefilter, items = sizes
        return Counts(seeds, queue, dupefilter, items, wrong_types)

    def seed_once(self, seeds: Mapping[str, bytes]) -> int:
        """Add the seeds, by name, that this crawl has not accepted before. Returns how many."""
        keys = [self.keys.start or "", self._names.accepted]
        pairs = [part for pair in seeds.items() for part in pair]
        return int(
            scripts.run(self._client, "seed_once", keys, [self.keys.start_type or "list", *pairs])
        )

    def start_over(self) -> None:
        """Forget what was queued, seen and accepted. Items stay."""
        names = self._names
        owned = (names.state, names.accepted, names.saved_queue, names.saved_dupefilter)
        self._client.unlink(*filter(None, (self.keys.queue, self.keys.dupefilter)), *owned)

    def save_frontier(self) -> None:
        """Copy the queue and the dupefilter, in case a closing worker deletes them."""
        scripts.run(self._client, "save_frontier", self._frontier_keys())

    def restore_frontier(self) -> bool:
        """Drop the copies, first putting them back if the originals were deleted."""
        return bool(scripts.run(self._client, "restore_frontier", self._frontier_keys()))

    def _frontier_keys(self) -> list[str]:
        names, keys = self._names, self.keys
        return [keys.queue or "", keys.dupefilter or "", names.saved_queue, names.saved_dupefilter]
