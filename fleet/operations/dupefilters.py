"""The dupefilter that the inventory asks for, beside the one that a crawl has."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from fleet.errors import UsageError
from fleet.inventory import Inventory, Spider
from fleet.inventory.dupefilter import bloom_shape
from fleet.inventory.table import SECONDS_IN
from fleet.operations.context import Fleet
from fleet.store.crawl.dupefilters import Dupefilter
from fleet.store.crawl.records import Counts, CrawlRecords
from fleet.store.project.spiders import SpiderInfo

# The error rate is still well under the chosen one, and climbs steeply from here.
NEARLY_FULL = 0.8


class Concern(NamedTuple):
    check: str
    cause: str
    fix: str
    is_serious: bool = False

    def __str__(self) -> str:
        return f"{self.cause} {self.fix}"


def wanted_dupefilter(spider: Spider) -> Dupefilter:
    if spider.dupefilter == "bloom":
        capacity, error_rate = spider.dupefilter_capacity, spider.dupefilter_error_rate
        return Dupefilter("bloom", capacity, error_rate, *bloom_shape(capacity, error_rate))
    if spider.recrawl_after:
        return Dupefilter("expiring", recrawl_after=spider.recrawl_after)
    return Dupefilter()


def refuse_unfit_dupefilter(
    fleet: Fleet,
    name: str,
    profile: SpiderInfo,
    crawl: CrawlRecords,
    *,
    is_running: bool,
    fresh: bool,
) -> None:
    spider = fleet.inventory.spider(name)
    concern = _lacks_runtime(spider, profile) or shared_key(
        fleet.inventory, spider, profile, fleet.store.spiders.infos()
    )
    if not fresh:
        concern = concern or _has_changed(spider, crawl.measure(), is_running=is_running)
    if concern:
        raise UsageError(f"{concern.cause} Nothing was changed.", concern.fix)


def dupefilter_concerns(
    spider: Spider, profile: SpiderInfo | None, counts: Counts, *, is_running: bool
) -> Iterator[Concern]:
    changed = _has_changed(spider, counts, is_running=is_running)
    return filter(None, (_lacks_runtime(spider, profile), changed, _is_filling(spider, counts)))


def shared_key(
    inventory: Inventory,
    spider: Spider,
    profile: SpiderInfo | None,
    profiles: Mapping[str, SpiderInfo],
) -> Concern | None:
    """Each crawl keeps its own record of the kind, so two could disagree about one key."""
    key = profile and profile.keys.dupefilter
    for name, other in profiles.items():
        if name == spider.name or not key or other.keys.dupefilter != key:
            continue
        if any(wanted_dupefilter(s).kind != "set" for s in (spider, inventory.spider(name))):
            return Concern(
                "dupefilter-shared",
                f"{spider.name} shares the dupefilter {key} with {name}, which only a set allows.",
                "Give each its own SCHEDULER_DUPEFILTER_KEY, or remove dupefilter and "
                "recrawl_after from both.",
                is_serious=True,
            )
    return None


def _lacks_runtime(spider: Spider, profile: SpiderInfo | None) -> Concern | None:
    wanted = wanted_dupefilter(spider)
    if wanted.kind == "set" or profile is None or profile.leases:
        return None
    key = 'dupefilter = "bloom"' if wanted.kind == "bloom" else "recrawl_after"
    return Concern(
        "dupefilter-needs-runtime",
        " ".join([f"{key} needs the worker runtime.", *profile.warnings[:1]]),
        f"Remove it from [spiders.{spider.name}], or deploy with the runtime and "
        "Scrapy-Redis's own scheduler, queue and dupefilter.",
        is_serious=True,
    )


def _has_changed(spider: Spider, counts: Counts, *, is_running: bool) -> Concern | None:
    present, wanted = counts.dupefilter_shape, wanted_dupefilter(spider)
    is_in_use = is_running or counts.has_dupefilter or counts.has_saved_frontier
    if present.can_become(wanted) or not is_in_use:
        return None
    stop = f"`fleet stop {spider.name}` and " * is_running
    return Concern(
        "dupefilter-changed",
        f"This crawl's dupefilter is {_describe(present)}, and the inventory asks for "
        f"{_describe(wanted)}.",
        f"Change [spiders.{spider.name}] back to go on, or start over with "
        f"{stop}`fleet start {spider.name} --fresh`.",
    )


def _is_filling(spider: Spider, counts: Counts) -> Concern | None:
    shape, count = counts.dupefilter_shape, counts.dupefilter or 0
    if shape.kind != "bloom" or count < shape.capacity * NEARLY_FULL:
        return None
    return Concern(
        "dupefilter-full",
        f"Its Bloom filter is {count / shape.capacity:.0%} full, and skips about "
        f"{_percent(shape.error_rate_at(count), 2)} of new pages as seen. That rises as it fills.",
        f"A larger dupefilter_capacity takes `fleet start {spider.name} --fresh`.",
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
