"""Watching `expect.filled` while a crawl goes on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import log

from fleet.crawls.crawl import Crawl
from fleet.store.crawl.coverage import Coverage

# The latest items are only a sample, and it is looked at again and again.
_MAX_CHANCE = 0.01


@dataclass(frozen=True)
class Shortfall:
    field: str
    filled: int
    items: int
    expected: float
    urls: tuple[str, ...] = ()

    @property
    def examples(self) -> str:
        """To end a message with. It has no full stop, which would be taken for part of a URL."""
        return f" Pages that lack it: {' '.join(self.urls)}" if self.urls else ""

    def describe(self, whose: str = "the latest") -> str:
        return (
            f"{self.field} is filled in {self.filled:,} of {whose} {self.items:,} items, "
            f"and {self.expected * 100:g}% are expected."
        )


def shortfalls(sample: Coverage, expected: Mapping[str, float]) -> list[Shortfall]:
    """The fields that are filled too seldom for chance to explain."""
    return [
        Shortfall(field, filled, sample.items, share)
        for field, share in expected.items()
        if _is_too_few(filled := sample.filled.get(field, 0), sample.items, share)
    ]


def regressions(old: Coverage, new: Coverage, expected: Mapping[str, float]) -> list[Shortfall]:
    """The new items' shortfalls, except where the old ones were about as bad."""
    halves = {each.field: each.filled / each.items / 2 for each in shortfalls(old, expected)}
    much_worse = {each.field for each in shortfalls(new, halves)}
    return [s for s in shortfalls(new, expected) if s.field not in halves or s.field in much_worse]


def _is_too_few(filled: int, items: int, share: float) -> bool:
    if not items or (got := filled / items) >= share:
        return False
    if share == 1:
        return True
    # Chernoff's bound on the chance of so few.
    divergence = sum(p * log(p / q) for p, q in ((got, share), (1 - got, 1 - share)) if p)
    return items * divergence > -log(_MAX_CHANCE)


def with_examples(crawl: Crawl, shortfall: Shortfall) -> Shortfall:
    urls = crawl.records.coverage.lacking(shortfall.field)
    return replace(shortfall, urls=tuple(map(crawl.fleet.inventory.redact, urls)))
