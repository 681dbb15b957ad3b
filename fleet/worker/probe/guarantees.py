"""Which of the runtime's guarantees a project can have, and a warning for each that it can't."""

import logging
from dataclasses import replace
from typing import Any

from scrapy import __version__ as scrapy_version
from scrapy_redis.scheduler import Scheduler
from scrapy_redis.spiders import RedisMixin

from ...store.advice import USE_RUN, USE_SHARED_SCHEDULER, failed_self_test
from ...store.project.spiders import SpiderInfo
from ..compat.introspection import item_pipelines, overrides
from ..compat.redis_pipeline import pipelines_with_own_entry, stores_items_as_stock
from ..compat.redis_spider import reads_its_own_seeds
from ..compat.self_test import broken_hooks

_PLAIN = (
    "so it runs as plain Scrapy-Redis: a crash loses the pages in flight, failures are not kept, "
    "each worker runs the spider's own start requests, and fleet can't be sure when it is done."
)
_LONE_AND_PLAIN = (
    "The inventory says runtime = false, so it lists no failures and has no page limit."
)
_OWN_SEEDS = (
    "It reads its start URLs from Redis with its own code, so they are taken only when the crawl "
    "is idle, and a crash or one bad URL can lose them."
)

logger = logging.getLogger("fleet")


def with_guarantees(info: SpiderInfo, spider: Any, scheduler: Any, *, runtime: bool) -> SpiderInfo:
    if obstacle := _obstacle_to_leases(scheduler, info, runtime=runtime):
        return replace(info, warnings=[obstacle])
    if broken := broken_hooks():
        return _after_failed_self_test(info, broken)
    warnings = [
        f"{pipeline.__name__} writes to Redis directly, so a crash may store an item twice."
        for pipeline in item_pipelines(spider.settings)
        if not stores_items_as_stock(pipeline)
    ]
    has_own_reader = reads_its_own_seeds(spider)
    start_urls = getattr(spider, "start_urls", None)  # Its constructor may skip Scrapy's.
    has_start = any([start_urls, overrides(spider, "start"), overrides(spider, "start_requests")])
    return replace(
        info,
        leases=True,
        takes_seeds=isinstance(spider, RedisMixin) and not has_own_reader,
        starts_once=has_start and not spider.settings.getbool("FLEET_START_PER_WORKER"),
        warnings=[*warnings, _OWN_SEEDS] if has_own_reader else warnings,
        doubted_pipelines=[each.__name__ for each in pipelines_with_own_entry(spider.settings)],
    )


def _after_failed_self_test(info: SpiderInfo, broken: list[str]) -> SpiderInfo:
    logger.warning("The self-test failed: %s", "; ".join(broken))
    warning = failed_self_test(scrapy_version, "it runs", broken[0])
    return replace(info, warnings=[warning], untrusted_scrapy=scrapy_version)


def _obstacle_to_leases(scheduler: Any, info: SpiderInfo, *, runtime: bool) -> str | None:
    keys = info.keys
    if info.own_scheduler:
        return None if runtime else _LONE_AND_PLAIN
    if scheduler is None:
        return "It has no queue in Redis, so each worker crawls alone and no guarantee holds. " + (
            USE_SHARED_SCHEDULER if keys.start else USE_RUN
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
