"""Comparing the dupefilter that a crawl has with the one that the inventory asks for."""

from collections.abc import Iterator
from typing import NamedTuple

from fleet.crawls.view import CrawlView
from fleet.errors import UsageError
from fleet.inventory.table import SECONDS_IN
from fleet.specs import wanted_dupefilter
from fleet.store.crawl.frontier import Dupefilter

# The error rate is still well under the chosen one, and climbs steeply from here.
NEARLY_FULL = 0.8


class Concern(NamedTuple):
    check: str
    cause: str
    fix: str
    is_serious: bool = False

    def __str__(self) -> str:
        return f"{self.cause} {self.fix}"


def refuse_unfit_dupefilter(view: CrawlView, *, fresh: bool) -> None:
    concern = _lacks_runtime(view) or shared_key(view) or (None if fresh else _has_changed(view))
    if concern:
        raise UsageError(f"{concern.cause} Nothing was changed.", concern.fix)


def dupefilter_concerns(view: CrawlView) -> Iterator[Concern]:
    return filter(None, (_lacks_runtime(view), _has_changed(view), _is_filling(view)))


def shared_key(view: CrawlView) -> Concern | None:
    """Each crawl keeps its own record of the kind, so two could disagree about one key."""
    key, inventory = view.info and view.info.keys.dupefilter, view.inventory
    for name, other in view.snapshot.infos.items():
        if name == view.name or not key or other.keys.dupefilter != key:
            continue
        if any(wanted_dupefilter(s).kind != "set" for s in (view.config, inventory.spider(name))):
            return Concern(
                "dupefilter-shared",
                f"{view.name} shares the dupefilter {key} with {name}, which only a set allows.",
                "Give each its own SCHEDULER_DUPEFILTER_KEY, or remove dupefilter and "
                "recrawl_after from both.",
                is_serious=True,
            )
    return None


def _lacks_runtime(view: CrawlView) -> Concern | None:
    wanted = wanted_dupefilter(view.config)
    if wanted.kind == "set" or view.info is None or view.mode.has_runtime:
        return None
    key = 'dupefilter = "bloom"' if wanted.kind == "bloom" else "recrawl_after"
    return Concern(
        "dupefilter-needs-runtime",
        " ".join([f"{key} needs the worker runtime.", *view.info.warnings[:1]]),
        f"Remove it from [spiders.{view.name}], or deploy with the runtime and "
        "Scrapy-Redis's own scheduler, queue and dupefilter.",
        is_serious=True,
    )


def _has_changed(view: CrawlView) -> Concern | None:
    counts, is_running = view.counts, bool(view.workers)
    present, wanted = counts.dupefilter_shape, wanted_dupefilter(view.config)
    is_in_use = is_running or counts.has_dupefilter or counts.has_saved_frontier
    if present.can_become(wanted) or not is_in_use:
        return None
    stop = f"`fleet stop {view.name}` and " * is_running
    return Concern(
        "dupefilter-changed",
        f"This crawl's dupefilter is {_describe(present)}, and the inventory asks for "
        f"{_describe(wanted)}.",
        f"Change [spiders.{view.name}] back to go on, or start over with "
        f"{stop}`fleet start {view.name} --fresh`.",
    )


def _is_filling(view: CrawlView) -> Concern | None:
    shape, count = view.counts.dupefilter_shape, view.counts.dupefilter or 0
    if shape.kind != "bloom" or count < shape.capacity * NEARLY_FULL:
        return None
    return Concern(
        "dupefilter-full",
        f"Its Bloom filter is {count / shape.capacity:.0%} full, and skips about "
        f"{_percent(shape.error_rate_at(count), 2)} of new pages as seen. That rises as it fills.",
        f"A larger dupefilter_capacity takes `fleet start {view.name} --fresh`.",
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
