"""How often the fields of a crawl's items are filled. lua/shared/coverage.lua does the counting.

A worker sends each item's *shape*: a line for each field, of a mark and the field's dotted path.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..client import scripts
from ..record import Record
from .script import CrawlScript

# The settings by which the inventory's `unique`, and the fields in `expect.filled`, reach workers.
UNIQUE, EXPECTED_FIELDS = "FLEET_UNIQUE", "FLEET_EXPECTED_FIELDS"
# The counter of the repeats that a worker dropped before the project's own pipelines and feeds.
DROPPED_REPEATS = "repeats"
# The same as in the Lua. Expected fields are counted beyond it.
MAX_FIELDS = 200
# The marks of a shape's lines, in upper case for an expected field. CUT is for fields left out.
FILLED, EMPTY, CUT = "f", "e", "~"


class Scraped(NamedTuple):
    """What Redis needs to know of an item. `identity` is empty unless `unique` applies to it."""

    identity: bytes
    shape: str
    url: str


@dataclass(frozen=True)
class Coverage(Record):
    """`filled` has how many of the `items` had a value in each field. If it `is_cut`, they had
    more fields than are counted."""

    items: int = 0
    filled: dict[str, int] = field(default_factory=dict)
    is_cut: bool = False

    @property
    def shares(self) -> dict[str, float]:
        return {name: count / self.items for name, count in self.filled.items() if self.items}

    @classmethod
    def of_shapes(cls, shapes: Collection[str]) -> Coverage:
        """With the expected fields and the commonest others, as far as they were ever filled."""
        lines = Counter[str]()
        for shape, times in Counter(shapes).items():
            lines.update(dict.fromkeys(shape.split("\n"), times))
        others = Counter({line[1:]: n for line, n in lines.items() if line[:1] == FILLED})
        expected = {line[1:]: n for line, n in lines.items() if line[:1] == FILLED.upper()}
        is_cut = CUT in lines or len(others) > MAX_FIELDS
        return cls(len(shapes), dict(others.most_common(MAX_FIELDS)) | expected, is_cut)

    @classmethod
    def total(cls, parts: Iterable[Coverage]) -> Coverage:
        items, is_cut, filled = 0, False, Counter[str]()
        for part in parts:
            items, is_cut = items + part.items, is_cut or part.is_cut
            filled.update(part.filled)
        return cls(items, dict(sorted(filled.items())), is_cut)


class CoverageRecords:
    """Items that `unique` dropped are not counted."""

    def __init__(self, script: CrawlScript) -> None:
        self._script = script
        self._client, self._names = script.client, script.names

    def whole(self) -> Coverage:
        return Coverage.total([Coverage.from_fields(self._summary())])

    def recent(self) -> Coverage:
        """Over the latest 500 items or a few more. A field that none of them had counts as 0."""
        summary = self._summary()
        known = Coverage(0, dict.fromkeys(summary["filled"], 0), summary["is_cut"])
        return Coverage.total([known, *map(Coverage.from_fields, summary["recent"])])

    def lacking(self, field: str) -> list[str]:
        """The URLs of the latest few pages that gave an item without a value in this field."""
        summary = self._summary()
        return list(summary["lacking"].get(field, () if summary["is_cut"] else summary["urls"]))

    def clear(self) -> None:
        """Begin anew, also with `unique` and its count. Workers may be running."""
        keys = [self._names.state, *self._names.of_coverage]
        scripts.run(self._client, "crawl/clear", keys, ["repeated"])

    def identities(self) -> set[bytes]:
        """Of the items that `unique` has kept."""
        return set(self._client.sscan_iter(self._names.prefix + "unique", count=1000))

    def of_workers(self, jobs: Collection[str]) -> Coverage:
        """Over the latest items of each of these jobs."""
        stored: Any = self._client.hmget(self._names.worker_coverage, list(jobs)) if jobs else ()
        return Coverage.total(Coverage.load(each) for each in stored if each)

    def save_of_worker(self, job: str, latest: Coverage) -> None:
        self._client.hset(self._names.worker_coverage, job, latest.dump())

    def types(self) -> list[list[str]]:
        """As in FeedOptions."""
        stored: Any = self._client.smembers(self._names.item_types)
        return sorted(map(json.loads, stored))

    def note_types(self, types: Collection[tuple[str, ...]]) -> None:
        self._client.sadd(self._names.item_types, *map(json.dumps, types))

    def count(self, items: Counter[Scraped]) -> None:
        """This and `store` are for a worker without a lease, which sends no `WorkResult`."""
        values = [value for item, amount in items.items() for value in (amount, "", "", *item)]
        self._script.run("crawl/add_items", values)

    def store(self, key: str, data: bytes, identity: bytes) -> None:
        """Put an item in a list, unless it is a repeat. It is not counted."""
        self._script.run("crawl/add_items", (1, key, data, identity, "-", ""))

    def _summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = json.loads(self._script.run("crawl/read_coverage"))
        return summary
