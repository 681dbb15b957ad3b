"""Comparing the dupefilter that a crawl has with the one that the inventory asks for."""

from collections.abc import Iterator
from typing import NamedTuple

from fleet.crawls.crawl import Crawl
from fleet.errors import UsageError
from fleet.inventory.table import SECONDS_IN
from fleet.specs import wanted_dupefilter
from fleet.store.crawl.dupefilters import Dupefilter

# The error rate is still well under the chosen one, and climbs steeply from here.
NEARLY_FULL = 0.8


class Concern(NamedTuple):
    check: str
    cause: str
    fix: str
    is_serious: bool = False

    def __str__(self) -> str:
        return f"{self.cause} {self.fix}"


def refuse_unfit_dupefilter(crawl: Crawl, *, fresh: bool) -> None:
    concern = _lacks_runtime(crawl) or shared_key(crawl) or (None if fresh else _has_changed(crawl))
    if concern:
        raise UsageError(f"{concern.cause} Nothing was changed.", concern.fix)


def dupefilter_concerns(crawl: Crawl) -> Iterator[Concern]:
    return filter(None, (_lacks_runtime(crawl), _has_changed(crawl), _is_filling(crawl)))


def shared_key(crawl: Crawl) -> Concern | None:
    """Each crawl keeps its own record of the kind, so two could disagree about one key."""
    key, inventory = crawl.info and crawl.info.keys.dupefilter, crawl.fleet.inventory
    for name, other in crawl.snapshot.infos.items():
        if name == crawl.name or not key or other.keys.dupefilter != key:
            continue
        if any(wanted_dupefilter(s).kind != "set" for s in (crawl.config, inventory.spider(name))):
            return Concern(
                "dupefilter-shared",
                f"{crawl.name} shares the dupefilter {key} with {name}, which only a set allows.",
                "Give each its own SCHEDULER_DUPEFILTER_KEY, or remove dupefilter and "
                "recrawl_after from both.",
                is_serious=True,
            )
    return None


def _lacks_runtime(crawl: Crawl) -> Concern | None:
    wanted = wanted_dupefilter(crawl.config)
    if wanted.kind == "set" or crawl.info is None or crawl.has_leases:
        return None
    key = 'dupefilter = "bloom"' if wanted.kind == "bloom" else "recrawl_after"
    return Concern(
        "dupefilter-needs-runtime",
        " ".join([f"{key} needs the worker runtime.", *crawl.info.warnings[:1]]),
        f"Remove it from [spiders.{crawl.name}], or deploy with the runtime and "
        "Scrapy-Redis's own scheduler, queue and dupefilter.",
        is_serious=True,
    )


def _has_changed(crawl: Crawl) -> Concern | None:
    counts, is_running = crawl.counts, bool(crawl.workers)
    present, wanted = counts.dupefilter_shape, wanted_dupefilter(crawl.config)
    is_in_use = is_running or counts.has_dupefilter or counts.has_saved_frontier
    if present.can_become(wanted) or not is_in_use:
        return None
    stop = f"`fleet stop {crawl.name}` and " * is_running
    return Concern(
        "dupefilter-changed",
        f"This crawl's dupefilter is {_describe(present)}, and the inventory asks for "
        f"{_describe(wanted)}.",
        f"Change [spiders.{crawl.name}] back to go on, or start over with "
        f"{stop}`fleet start {crawl.name} --fresh`.",
    )


def _is_filling(crawl: Crawl) -> Concern | None:
    shape, count = crawl.counts.dupefilter_shape, crawl.counts.dupefilter or 0
    if shape.kind != "bloom" or count < shape.capacity * NEARLY_FULL:
        return None
    return Concern(
        "dupefilter-full",
        f"Its Bloom filter is {count / shape.capacity:.0%} full, and skips about "
        f"{_percent(shape.error_rate_at(count), 2)} of new pages as seen. That rises as it fills.",
        f"A larger dupefilter_capacity takes `fleet start {crawl.name} --fresh`.",
        is_serious=count > shape.capacity,
    )


def _describe(shape: Dupefilter) -> str:
    if shape.kind == "bloom":
        return f"a Bloom filter for {shape.capacity:,} URLs at {_percent(shape.error_rate, 6)}"
    if shape.kind == "expiring":
        unit = next(u for u, seconds in SECONDS_IN.items() if shape.recrawl_after % seconds == 0)
        return f"a set that expires after {shape.recrawl_after // SECONDS_IN[unit]}{unit}"
    return "a plain set"


def _percent(share: float, digits: int) -> str:
    return f"{float(f'{share * 100:.{digits}g}'):g}%"
