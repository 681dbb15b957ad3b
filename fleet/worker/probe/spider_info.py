"""Describes a built spider: its Redis keys, which can come from its class, its constructor or a
setting; the guarantees that it can have; and what becomes of its items."""

import inspect
import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from scrapy import Request, Spider
from scrapy import __version__ as scrapy_version
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings
from scrapy.spiders import SitemapSpider
from scrapy.utils.misc import arg_to_iter, load_object
from scrapy_redis import defaults
from scrapy_redis.dupefilter import RFPDupeFilter
from scrapy_redis.queue import FifoQueue, LifoQueue, PriorityQueue
from scrapy_redis.scheduler import Scheduler
from scrapy_redis.spiders import RedisMixin

from ...store.advice import (
    USE_RUN,
    USE_SHARED_DUPEFILTER,
    USE_SHARED_SCHEDULER,
    USE_TESTED_SCRAPY,
    failed_self_test,
)
from ...store.names import is_tagged
from ...store.project.spiders import DELTAFETCH, KEEP_ITEMS, TRIAL, WATCHED, Keys, SpiderInfo
from ...store.project.trust import INCREMENTAL
from ..compat.components import (
    components,
    has_media_pipeline,
    item_pipelines,
    overrides,
    own_download_handler,
    path_of,
)
from ..compat.items import feed_options
from ..compat.redis_components import (
    items_key,
    pipelines_with_own_entry,
    reads_its_own_seeds,
    start_keys,
    stores_items_as_stock,
)
from ..compat.self_test import Group, broken_hooks
from ..job import Job
from .hazards import Pipeline
from .source import Project

_QUEUES = {
    PriorityQueue: ("zset", "priority"),
    FifoQueue: ("list", "fifo"),
    LifoQueue: ("list", "lifo"),
}
_TRIAL_HOST = "fleet-probe.invalid"
# What the project's own SCHEDULER_PERSIST and SCHEDULER_FLUSH_ON_START come to.
PERSISTS = "FLEET_PROJECT_PERSISTS"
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

# A probe builds none of the project's extensions, and has their list under this name.
UNBUILT_EXTENSIONS = "FLEET_UNBUILT_EXTENSIONS"
# The names of those that a trial or a replay has switched off.
PIPELINES_OFF = "FLEET_PIPELINES_OFF"
_KEPT_DIRECTLY = "keep_items stores its items, but not exactly once: that needs the runtime."
CLOSE_LIMITS = (
    "ITEMCOUNT",
    "PAGECOUNT",
    "ERRORCOUNT",
    "TIMEOUT",
    "PAGECOUNT_NO_ITEM",
    "TIMEOUT_NO_ITEM",
)

logger = logging.getLogger("fleet")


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
        own_download_handler=own_download_handler(settings),
        own_scheduler=keeps_scheduler,
        feed=feed_options(settings),
        is_watched=job.is_shared_run and settings.getbool(WATCHED),
        persists=settings.getbool(PERSISTS) or not isinstance(scheduler, Scheduler),
    )
    if job.is_lone or not keeps_scheduler:  # Any other is about to be refused.
        obstacle = _obstacle_to_leases(scheduler, info, runtime=runtime)
        info = replace(info, warnings=[obstacle]) if obstacle else _with_leases(info, spider, job)
    info = _with_storage(info, spider, Project(job.folder), run_keys.items if run_keys else None)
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
    """Only a spider that reads seeds has a start key. `_with_storage` decides on the items key."""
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


def _with_leases(info: SpiderInfo, spider: Any, job: Job) -> SpiderInfo:
    """Unless a hook that the runtime needs for this spider fails the self-test."""
    settings, broken = spider.settings, broken_hooks()
    start_urls = getattr(spider, "start_urls", None)  # Its constructor may skip Scrapy's.
    has_start = any([start_urls, overrides(spider, "start"), overrides(spider, "start_requests")])
    # Start URLs may be set as late as `spider_opened`, and an ordinary run has nothing else.
    has_start |= bool(job.run) and info.keys.start is None
    shares_start = has_start and not settings.getbool("FLEET_START_PER_WORKER")
    info = replace(info, failed_hooks=list(broken))
    if broken:
        logger.info("The self-test failed: %s", "; ".join(chain(*broken.values())))
    for group in _needed_hooks(spider, info, shares_start=shares_start):
        if group in broken:
            warning = failed_self_test(scrapy_version, "it runs", broken[group][0])
            return replace(info, warnings=[warning], untrusted_scrapy=scrapy_version)
    has_own_reader = reads_its_own_seeds(spider)
    warnings = [
        f"{pipeline.__name__} writes to Redis directly, so a crash may store an item twice."
        for pipeline in item_pipelines(settings)
        if not stores_items_as_stock(pipeline)
    ]
    warnings += [_OWN_SEEDS] if has_own_reader else []
    warnings += [
        f"A part of fleet's self-test fails on Scrapy {scrapy_version}, so {loss}. "
        f"{USE_TESTED_SCRAPY}"
        for group, loss in _optional_hooks(spider)
        if group in broken
    ]
    return replace(
        info,
        leases=True,
        takes_seeds=isinstance(spider, RedisMixin) and not has_own_reader,
        starts_once=shares_start or info.own_scheduler,
        warnings=warnings,
        doubted_pipelines=[each.__name__ for each in pipelines_with_own_entry(settings)],
    )


def _needed_hooks(spider: Spider, info: SpiderInfo, *, shares_start: bool) -> Iterator[Group]:
    """Without any of these, the runtime would lose or repeat this spider's data. Whether it needs
    "cookies" shows only as it crawls: see CookieGuard."""
    yield from ("requests", "sending")
    if isinstance(spider, RedisMixin) or item_pipelines(spider.settings):
        yield "scrapy-redis"
    if shares_start and not info.own_scheduler:
        yield "start"
    if _has_feed(spider.settings) and not info.own_scheduler:
        yield "feeds"


def _optional_hooks(spider: Spider) -> Iterator[tuple[Group, str]]:
    """The others that it uses, and what it loses with each. It then gets what Scrapy alone does."""
    settings = spider.settings
    yield "queues", "requests in Scrapy's downloader are still sent after `stop` or `exclude`"
    yield "filters", "links that are offsite, too deep or too long are not counted as such"
    if _has_feed(settings):
        yield "feeds", "an item that a feed can't take is only logged"
    if has_media_pipeline(settings):
        yield "media", "files that can't be downloaded are only logged"
    if isinstance(spider, SitemapSpider):
        yield "sitemaps", "a sitemap that can't be read is only logged"
    if settings.getbool("ROBOTSTXT_OBEY"):
        yield "robots", "a robots.txt that can't be fetched is not asked for again"
    if settings.getbool("HTTPCACHE_ENABLED"):
        yield "cache", "the HTTP cache also stores the answers of a site that is down"
    if settings.getbool(INCREMENTAL):
        yield "reuse", "every page is fetched in full"


def _with_storage(
    info: SpiderInfo, spider: Spider, project: Project, run_items: str | None
) -> SpiderInfo:
    """`run_items` is a run's item list. It also takes the items that nothing else stores, and a
    copy of those that a RedisPipeline does."""
    settings = spider.settings
    delivers_items = bool(run_items and item_pipelines(settings) and not settings.get(TRIAL))
    classes = filter(inspect.isclass, components(settings, "ITEM_PIPELINES"))
    pipelines = [Pipeline(project, cls) for cls in classes]
    storing = [each.name for each in pipelines if each.stores]
    info = replace(
        info,
        unshared=dict(_unshared(settings, info.leases or bool(run_items))),
        delivers_items=delivers_items,
        own_outputs=storing + ["its feeds"] * _has_feed(settings),
        pipelines_off=settings.getlist(PIPELINES_OFF),
        may_alter_items=[each.name for each in pipelines if each.alters],
        may_hold_back=[each.name for each in pipelines if each.holds_back],
    )
    if info.keys.items:  # A RedisPipeline keeps them already.
        return info
    is_kept_by_run = delivers_items or (run_items and not _stores_items(settings))
    if not (settings.getbool(KEEP_ITEMS) or is_kept_by_run):
        return replace(info, counts_items=info.leases)
    key = (settings.get("REDIS_ITEMS_KEY") or "%(spider)s:items") % {"spider": spider.name}
    if item_pipelines(settings):  # It chooses a key for each item, and may choose that one.
        key += ":kept"
    key = run_items or key
    warnings = info.warnings if info.leases else [*info.warnings, _KEPT_DIRECTLY]
    return replace(info, keys=replace(info.keys, items=key), keeps_items=True, warnings=warnings)


def close_limits(settings: BaseSettings) -> dict[str, float]:
    """The CLOSESPIDER_* settings that are on, each by the end of its name in lower case."""
    limits = {name.lower(): settings.getfloat(f"CLOSESPIDER_{name}") for name in CLOSE_LIMITS}
    return {name: limit for name, limit in limits.items() if limit > 0}


def _stores_items(settings: BaseSettings) -> bool:
    return _has_feed(settings) or bool(components(settings, "ITEM_PIPELINES"))


def _has_feed(settings: BaseSettings) -> bool:
    return bool(settings.getdict("FEEDS") or settings.get("FEED_URI"))


def _unshared(settings: BaseSettings, shares_limits: bool) -> Iterator[tuple[str, str]]:
    """Each setting or class that is not shared by the crawl's workers, with its kind."""
    for name in ("FILES_STORE", "IMAGES_STORE"):
        if (store := settings.get(name)) and _is_local(store):
            yield name, "files"
    is_stock_cache = path_of(settings["HTTPCACHE_STORAGE"]).startswith("scrapy.")
    if settings.getbool("HTTPCACHE_ENABLED") and is_stock_cache:
        yield "HTTPCACHE_ENABLED", "cache"
    if settings.getbool(DELTAFETCH):
        yield DELTAFETCH, "cache"
    if not shares_limits:
        yield from ((f"CLOSESPIDER_{name.upper()}", "limit") for name in close_limits(settings))
    if path_of(settings["STATS_CLASS"]).startswith("scrapy."):
        yield from ((monitor, "stats") for monitor in _monitors(settings))


def _monitors(settings: BaseSettings) -> Iterator[str]:
    """Any code can read stats, so beyond these settings only a name gives a monitor away."""
    if settings.getbool("SPIDERMON_ENABLED"):
        yield "SPIDERMON_ENABLED"
    if settings.getlist("STATSMAILER_RCPTS"):
        yield "STATSMAILER_RCPTS"
    extensions = settings.getdict("EXTENSIONS") or settings.getdict(UNBUILT_EXTENSIONS)
    for extension, order in extensions.items():
        path = path_of(extension)
        is_monitor = any(word in path.lower() for word in ("monitor", "stats"))
        if is_monitor and order is not None and not path.startswith("scrapy."):
            yield path


def _is_local(store: str | Path) -> bool:
    return "://" not in str(store) or str(store).startswith("file://")
