"""A built spider's real keys. They can come from its class, its constructor or any setting."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object
from scrapy_redis import defaults
from scrapy_redis.dupefilter import RFPDupeFilter
from scrapy_redis.queue import FifoQueue, LifoQueue, PriorityQueue

from ..store.project.spiders import Keys, SpiderInfo
from .guarantees import guarantees_for
from .hash_tags import within_reach
from .introspection import item_pipelines, own_download_handlers
from .seed_format import seed_format_of

_QUEUES = {
    PriorityQueue: ("zset", "priority"),
    FifoQueue: ("list", "fifo"),
    LifoQueue: ("list", "lifo"),
}


def profile_spider(
    crawler: Crawler, spider: Spider, inputs: str, *, runtime: bool, is_probe: bool, cluster: bool
) -> SpiderInfo:
    scheduler = _shared_scheduler(crawler, spider)
    queue, dupefilter = getattr(scheduler, "queue", None), getattr(scheduler, "df", None)
    start_key = _text(getattr(spider, "redis_key", None))
    queue_type, queue_order = _QUEUES.get(type(queue), (None, None))
    is_stock = getattr(type(dupefilter), "request_seen", None) is RFPDupeFilter.request_seen
    keys = Keys(
        start=start_key,
        start_type=_start_type(crawler.settings) if start_key else None,
        queue=_text(getattr(queue, "key", None)),
        queue_type=queue_type,
        queue_order=queue_order,
        dupefilter=_text(getattr(dupefilter, "key", None)),
        dupefilter_type="set" if is_stock else None,
        items=_items_key(crawler.settings, spider),
    )
    if cluster:
        keys = within_reach(keys, spider.name)
    return SpiderInfo(
        inputs=inputs,
        keys=keys,
        seed_format=seed_format_of(spider, may_try=is_probe),
        encoding=getattr(spider, "redis_encoding", None) or defaults.REDIS_ENCODING,
        own_fingerprint=dupefilter is not None and not _has_stock_fingerprint(dupefilter),
        own_download_handler=max(own_download_handlers(crawler.settings).values(), default=None),
        **vars(guarantees_for(spider, scheduler, keys, runtime=runtime)),
    )


def _shared_scheduler(crawler: Crawler, spider: Spider) -> Any:
    """A throwaway copy of the project's scheduler: only an open one knows its keys."""
    scheduler_class = load_object(crawler.settings["SCHEDULER"])
    if scheduler_class.__module__.startswith("scrapy."):
        return None
    scheduler = scheduler_class.from_crawler(crawler)
    if hasattr(scheduler, "server") and hasattr(scheduler, "open"):
        scheduler.open(spider)
    return scheduler


def _has_stock_fingerprint(dupefilter: Any) -> bool:
    method = getattr(dupefilter, "request_fingerprint", None)
    return getattr(method, "__func__", None) is RFPDupeFilter.request_fingerprint


def _start_type(settings: BaseSettings) -> str:
    if settings.getbool("REDIS_START_URLS_AS_SET"):
        return "set"
    return "zset" if settings.getbool("REDIS_START_URLS_AS_ZSET") else "list"


def _items_key(settings: BaseSettings, spider: Spider) -> str | None:
    for pipeline in item_pipelines(settings):
        # Not built, as that may open a database. One that picks keys by item has no one key.
        unbuilt: Any = object.__new__(pipeline)
        unbuilt.key = settings.get("REDIS_ITEMS_KEY") or defaults.PIPELINE_KEY
        with suppress(Exception):
            return _text(unbuilt.item_key(None, spider))
    return None


def _text(key: object) -> str | None:
    if isinstance(key, bytes):
        return key.decode()
    return key if isinstance(key, str) else None
