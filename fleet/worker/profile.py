"""A built spider's real keys. They can come from its class, its constructor or any setting."""

from __future__ import annotations

import inspect
from contextlib import suppress
from typing import Any

from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings
from scrapy.utils.conf import build_component_list
from scrapy.utils.misc import load_object
from scrapy_redis import defaults
from scrapy_redis.dupefilter import RFPDupeFilter
from scrapy_redis.pipelines import RedisPipeline
from scrapy_redis.queue import FifoQueue, LifoQueue, PriorityQueue

from ..store.spiders import Keys, Profile

QUEUE_TYPES = {PriorityQueue: "zset", FifoQueue: "list", LifoQueue: "list"}


def profile_spider(crawler: Crawler, spider: Spider, inputs: str) -> Profile:
    scheduler = _shared_scheduler(crawler, spider)
    queue, dupefilter = getattr(scheduler, "queue", None), getattr(scheduler, "df", None)
    start_key = _text(getattr(spider, "redis_key", None))
    keys = Keys(
        start=start_key,
        start_type=_start_type(crawler.settings) if start_key else None,
        queue=_text(getattr(queue, "key", None)),
        queue_type=QUEUE_TYPES.get(type(queue)),
        dupefilter=_text(getattr(dupefilter, "key", None)),
        dupefilter_type="set" if has_stock_filtering(type(dupefilter)) else None,
        items=_items_key(crawler.settings, spider),
    )
    return Profile(
        inputs=inputs,
        keys=keys,
        seed_format=_seed_format(spider),
        encoding=getattr(spider, "redis_encoding", None) or defaults.REDIS_ENCODING,
        warnings=_warnings(keys),
    )


def overrides(spider: Spider, method: str) -> bool:
    """Whether the project has its own version of a method, and not Scrapy's or Scrapy-Redis's."""
    module = getattr(getattr(spider, method, None), "__module__", None)
    return module is not None and module not in ("scrapy.spiders", "scrapy_redis.spiders")


def has_stock_filtering(dupefilter: type) -> bool:
    return getattr(dupefilter, "request_seen", None) is RFPDupeFilter.request_seen


def _shared_scheduler(crawler: Crawler, spider: Spider) -> Any:
    """A throwaway copy of the project's scheduler: only an open one knows its keys."""
    scheduler_class = load_object(crawler.settings["SCHEDULER"])
    if scheduler_class.__module__.startswith("scrapy."):
        return None
    scheduler = scheduler_class.from_crawler(crawler)
    if hasattr(scheduler, "server") and hasattr(scheduler, "open"):
        scheduler.open(spider)
    return scheduler


def _start_type(settings: BaseSettings) -> str:
    if settings.getbool("REDIS_START_URLS_AS_SET"):
        return "set"
    return "zset" if settings.getbool("REDIS_START_URLS_AS_ZSET") else "list"


def _items_key(settings: BaseSettings, spider: Spider) -> str | None:
    pipelines = map(load_object, build_component_list(settings.getwithbase("ITEM_PIPELINES")))
    for pipeline in pipelines:
        if inspect.isclass(pipeline) and issubclass(pipeline, RedisPipeline):
            # Not built, as that may open a database. One that picks keys by item has no one key.
            unbuilt: Any = object.__new__(pipeline)
            unbuilt.key = settings.get("REDIS_ITEMS_KEY") or defaults.PIPELINE_KEY
            with suppress(Exception):
                return _text(unbuilt.item_key(None, spider))
    return None


def _seed_format(spider: Any) -> str:
    """Stock spiders warn of each plain URL. A project's own reader gets JSON if it parses it."""
    if not overrides(spider, "make_request_from_data"):
        return "json"
    code = getattr(inspect.unwrap(spider.make_request_from_data), "__code__", None)
    return "json" if code and "loads" in code.co_names else "url"


def _warnings(keys: Keys) -> list[str]:
    if keys.queue is None:
        return [
            "It has no queue in Redis, so each worker crawls alone and a stop loses its queue. "
            'Set SCHEDULER = "scrapy_redis.scheduler.Scheduler".'
        ]
    if keys.dupefilter is None:
        return [
            "It has no dupefilter in Redis, so workers may fetch the same pages. "
            'Set DUPEFILTER_CLASS = "scrapy_redis.dupefilter.RFPDupeFilter".'
        ]
    return []


def _text(key: object) -> str | None:
    if isinstance(key, bytes):
        return key.decode()
    return key if isinstance(key, str) else None
