"""Which parts of the runtime a project leaves room for, and what it does without."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from scrapy_redis.pipelines import RedisPipeline
from scrapy_redis.scheduler import Scheduler
from scrapy_redis.spiders import RedisMixin

from ..store.project.spiders import Keys
from .introspection import item_pipelines, overrides

_PLAIN = (
    "so it runs as plain Scrapy-Redis: a crash loses the pages in flight, failures are not kept, "
    "each worker runs the spider's own start requests, and fleet can't be sure when it is done."
)
_UNLIMITED = "Its rate limit does not hold without the runtime. DOWNLOAD_DELAY slows each worker."


@dataclass(frozen=True)
class Guarantees:
    leases: bool = False
    takes_seeds: bool = False
    starts_once: bool = False
    warnings: list[str] = field(default_factory=list)


def guarantees_for(spider: Any, scheduler: Any, keys: Keys, *, runtime: bool) -> Guarantees:
    if obstacle := _obstacle_to_leases(scheduler, keys, runtime=runtime):
        is_limited = any(spider.settings.getdict("FLEET_RATE_LIMITS").values())
        return Guarantees(warnings=[obstacle, _UNLIMITED] if is_limited else [obstacle])
    warnings = [
        f"{pipeline.__name__} writes to Redis by itself, so a crash may store an item twice."
        for pipeline in item_pipelines(spider.settings)
        if not stores_items_as_stock(pipeline)
    ]
    own_reader = _reads_its_own_seeds(spider)
    if own_reader:
        warnings.append(
            "It reads its seeds by itself, so they are taken only when the crawl is idle, and a "
            "crash or a bad seed can lose them."
        )
    has_start = (
        spider.start_urls or overrides(spider, "start") or overrides(spider, "start_requests")
    )
    return Guarantees(
        leases=True,
        takes_seeds=isinstance(spider, RedisMixin) and not own_reader,
        starts_once=bool(has_start) and not spider.settings.getbool("FLEET_START_PER_WORKER"),
        warnings=warnings,
    )


def stores_items_as_stock(pipeline: Any) -> bool:
    """True unless a subclass of RedisPipeline goes around its `process_item`."""
    calls_super = "process_item" in pipeline.process_item.__code__.co_names
    keeps_entry = pipeline.process_item is RedisPipeline.process_item or calls_super
    return keeps_entry and pipeline._process_item is RedisPipeline._process_item


def _obstacle_to_leases(scheduler: Any, keys: Keys, *, runtime: bool) -> str | None:
    if scheduler is None:
        return (
            "It has no queue in Redis, so each worker crawls alone and no guarantee holds. "
            'Set SCHEDULER = "scrapy_redis.scheduler.Scheduler".'
        )
    if not runtime:
        return f"The inventory says runtime = false, {_PLAIN}"
    if type(scheduler) is not Scheduler:
        return f"It has its own scheduler, {type(scheduler).__name__}, {_PLAIN}"
    if keys.queue_order is None:
        return f"It has its own queue, {type(scheduler.queue).__name__}, {_PLAIN}"
    if keys.dupefilter_type is None:
        return f"It has its own dupefilter, {type(scheduler.df).__name__}, {_PLAIN}"
    return None


def _reads_its_own_seeds(spider: Any) -> bool:
    if not isinstance(spider, RedisMixin):
        return getattr(spider, "redis_key", None) is not None
    pops_a_set = getattr(spider.fetch_data, "__self__", None) is spider.server
    return overrides(spider, "next_requests") or (
        overrides(spider, "fetch_data") and not pops_a_set
    )
