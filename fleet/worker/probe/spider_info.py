"""Reads a built spider's real keys, which can come from its class, its constructor or a setting."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings
from scrapy.utils.misc import arg_to_iter, load_object
from scrapy_redis import defaults
from scrapy_redis.dupefilter import RFPDupeFilter
from scrapy_redis.queue import FifoQueue, LifoQueue, PriorityQueue
from scrapy_redis.scheduler import Scheduler

from ...store.advice import USE_SHARED_DUPEFILTER
from ...store.names import is_tagged
from ...store.project.spiders import Keys, SpiderInfo
from ..compat.exporters import feed_options
from ..compat.introspection import overrides, own_download_handlers
from ..compat.redis_pipeline import items_key
from ..compat.redis_spider import start_keys
from ..job import Job
from .guarantees import with_guarantees
from .runs import for_run
from .source import Project
from .storage import with_storage

_QUEUES = {
    PriorityQueue: ("zset", "priority"),
    FifoQueue: ("list", "fifo"),
    LifoQueue: ("list", "lifo"),
}
_TRIAL_HOST = "fleet-probe.invalid"
# What the project's own SCHEDULER_PERSIST and SCHEDULER_FLUSH_ON_START come to.
PERSISTS = "FLEET_PROJECT_PERSISTS"


def publish_spider_info(spider: Spider, crawler: Crawler, job: Job, runtime: bool) -> SpiderInfo:
    """Describe the spider, and save that in Redis if it differs from what is there."""
    store, settings = job.store, crawler.settings
    keeps_scheduler = job.run is not None and not has_stock_redis_queue(settings)
    scheduler = None if keeps_scheduler else _open_scheduler(spider, crawler)
    dupefilter = getattr(scheduler, "df", None)
    keys = _keys(spider, settings, scheduler, is_cluster=store.names.is_cluster and not job.run)
    run_keys = Keys.of_run(store.names.crawl(job.run)) if job.run else None
    info = SpiderInfo(
        inputs=job.spec.inputs if job.spec else "",
        keys=_within_run(keys, run_keys) if run_keys else keys,
        seed_format=seed_format(spider, may_try=job.is_probe),
        encoding=getattr(spider, "redis_encoding", None) or defaults.REDIS_ENCODING,
        own_fingerprint=dupefilter is not None and not _has_stock_fingerprint(dupefilter),
        own_download_handler=max(own_download_handlers(settings).values(), default=None),
        own_scheduler=keeps_scheduler,
        feed=feed_options(settings),
        persists=settings.getbool(PERSISTS) or not isinstance(scheduler, Scheduler),
    )
    if job.is_lone or not keeps_scheduler:  # Any other is about to be refused.
        info = with_guarantees(info, spider, scheduler, runtime=runtime)
    if run_keys:
        info = for_run(with_storage(info, spider, Project(job.folder), run_keys.items), spider, job)
    else:
        info = with_storage(info, spider, Project(job.folder))
    shelf, crawl = store.runs if job.run else store.spiders, job.crawl_id(spider.name)
    saved = shelf.info(crawl)
    if not job.is_probe:
        # Only a probe tries out seed formats. Without its answer, empty `inputs` asks for a probe.
        probed = saved if saved and saved.inputs == info.inputs else replace(info, inputs="")
        info = replace(info, inputs=probed.inputs, seed_format=probed.seed_format)
    if info != saved:
        shelf.save_info(crawl, info)
    return info


def has_stock_redis_queue(settings: BaseSettings) -> bool:
    """Whether the runtime can stand in for the scheduler, the queue and the dupefilter."""
    queue = settings.get("SCHEDULER_QUEUE_CLASS") or defaults.SCHEDULER_QUEUE_CLASS
    if load_object(settings["SCHEDULER"]) is not Scheduler or load_object(queue) not in _QUEUES:
        return False
    dupefilter = load_object(settings["DUPEFILTER_CLASS"])
    return getattr(dupefilter, "request_seen", None) is RFPDupeFilter.request_seen


def _within_run(found: Keys, run: Keys) -> Keys:
    """Only a spider that reads seeds has a start key. `with_storage` decides on the items key."""
    keys = run if found.start else replace(run, start=None, start_type=None)
    if found.queue_order:
        keys = replace(keys, queue_type=found.queue_type, queue_order=found.queue_order)
    return replace(keys, items=None)


def _open_scheduler(spider: Spider, crawler: Crawler) -> Any:
    """A throwaway copy of the project's scheduler, as only an open one knows its keys."""
    scheduler_class = load_object(crawler.settings["SCHEDULER"])
    if scheduler_class.__module__.startswith("scrapy."):
        return None
    try:
        scheduler = scheduler_class.from_crawler(crawler)
    except AttributeError as error:
        if error.obj is not load_object(crawler.settings["DUPEFILTER_CLASS"]):
            raise
        cause = f"Scrapy-Redis's scheduler can't use {error.obj.__module__}.{error.obj.__name__}."
        raise TypeError(f"{cause} {USE_SHARED_DUPEFILTER}") from error
    if hasattr(scheduler, "server") and hasattr(scheduler, "open"):
        scheduler.open(spider)
    return scheduler


def _keys(spider: Spider, settings: BaseSettings, scheduler: Any, *, is_cluster: bool) -> Keys:
    def part(name: str) -> tuple[Any, str | None]:
        # On a Cluster, a class that ignores the key settings is out of the scripts' reach.
        found = getattr(scheduler, name, None)
        key = _text(getattr(found, "key", None))
        is_unreachable = is_cluster and key and not is_tagged(key, spider.name)
        return (None, None) if is_unreachable else (type(found), key)

    (queue, queue_key), (dupefilter, dupefilter_key) = part("queue"), part("df")
    queue_type, queue_order = _QUEUES.get(queue, (None, None))
    is_stock = getattr(dupefilter, "request_seen", None) is RFPDupeFilter.request_seen
    starts = [*dict.fromkeys(filter(None, map(_text, start_keys(spider))))]
    return Keys(
        start=starts[0] if starts else None,
        start_type=_start_type(settings) if starts else None,
        queue=queue_key,
        queue_type=queue_type,
        queue_order=queue_order,
        dupefilter=dupefilter_key,
        dupefilter_type="set" if is_stock else None,
        items=_text(items_key(settings, spider)),
        more_starts=starts[1:],
    )


def _has_stock_fingerprint(dupefilter: Any) -> bool:
    method = getattr(dupefilter, "request_fingerprint", None)
    return getattr(method, "__func__", None) is RFPDupeFilter.request_fingerprint


def _start_type(settings: BaseSettings) -> str:
    if settings.getbool("REDIS_START_URLS_AS_SET"):
        return "set"
    return "zset" if settings.getbool("REDIS_START_URLS_AS_ZSET") else "list"


def seed_format(spider: Any, *, may_try: bool) -> str | None:
    """Whether the spider reads seeds as "json" or as a plain "url". JSON is preferred, as the stock
    spider logs a warning for each plain URL. The trial seeds are never fetched."""
    if not overrides(spider, "make_request_from_data"):
        return "json"
    url = f"http://{_TRIAL_HOST}/"
    for form, seed in [("json", json.dumps({"url": url})), ("url", url)] if may_try else []:
        with suppress(Exception):
            made = spider.make_request_from_data(spider.server.get_encoder().decode(seed.encode()))
            request = made if isinstance(made, Request) else next(iter(arg_to_iter(made)))
            if _TRIAL_HOST in request.url and "%22" not in request.url:
                return form
    return None


def _text(key: object) -> str | None:
    if isinstance(key, bytes):
        return key.decode()
    return key if isinstance(key, str) else None
