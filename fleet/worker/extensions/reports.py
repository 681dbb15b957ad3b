"""What a worker reports of its crawl. Each class listens to Scrapy, and the heartbeat's thread
calls its `read`, which returns some of the heartbeat's fields."""

import logging
import re
import time
from collections import Counter, deque
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from redis import RedisError
from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from ...store.crawl.failures import CLOSED, MAX_REASON_LENGTH
from ...store.crawl.history import OpenPipelines, Stats
from ...store.crawl.records import CrawlRecords
from ...store.names import CrawlNames
from ...store.project.spiders import SpiderInfo
from ..compat.components import watch_not_configured
from ..compat.engine import requests_in_progress, watch_closing
from ..compat.items import (
    Feed,
    has_failed_upload,
    open_feeds,
    own_pipelines,
    watch_failure_to_close,
)
from ..job import Job

# Long enough to smooth out bursts, and short enough to show a slowdown while one watches.
RATE_WINDOW_SECONDS = 5
# A signal that the worker is waiting for the rate limiter, and so has not stalled.
waiting_for_permit = object()
STATS_SECONDS = 5
_ORDINARY_REASONS = ("finished", "shutdown", "page_limit")
_LOGIN_OR_QUERY = re.compile(r"(?<=://)[^/]*@|\?.*")
_COMPONENTS = (
    "ADDONS",
    "EXTENSIONS",
    "DOWNLOADER_MIDDLEWARES",
    "SPIDER_MIDDLEWARES",
    "ITEM_PIPELINES",
)
# Scrapy lists these itself, and a project enables them with a setting.
_SWITCHES = {"HttpCacheMiddleware": "HTTPCACHE_ENABLED", "MemoryUsage": "MEMUSAGE_LIMIT_MB"}
_FEEDS_FAILED = "a feed's storage or format can't be used, so no feed is written"
_FEED_SKIPPED = ' (it was there already: remove it, or change FEED_MODE from "create")'
_MAX_REASON_LENGTH = 300


class CrawlMetrics(logging.Handler):
    """Counts pages, items and errors itself, as Scrapy's stats may be shared by all workers. It is
    a log handler in order to count the errors that are logged."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(logging.ERROR)
        self._crawler = crawler
        self._pages = self._items = self._errors = self._raised = 0
        self._raised_for: WeakSet[Response] = WeakSet()
        self._statuses: Counter[int] = Counter()
        self._last_active = self._last_idle = time.monotonic()
        self._samples = deque([(self._last_active, 0, 0)])
        crawler.signals.connect(self._response_received, signals.response_received)
        crawler.signals.connect(self._item_scraped, signals.item_scraped)
        crawler.signals.connect(self._note_activity, signals.request_left_downloader)
        crawler.signals.connect(self._note_activity, waiting_for_permit)
        crawler.signals.connect(self._page_raised, signals.spider_error)
        crawler.signals.connect(self._page_raised, signals.item_error)
        crawler.signals.connect(self._note_idleness, signals.spider_idle)
        logging.root.addHandler(self)

    def read(self) -> dict[str, Any]:
        now, pages, items = time.monotonic(), self._pages, self._items
        self._samples.append((now, pages, items))
        while now - self._samples[1][0] >= RATE_WINDOW_SECONDS:
            self._samples.popleft()
        since, pages_before, items_before = self._samples[0]
        elapsed = max(now - since, 1)
        in_flight = requests_in_progress(self._crawler)
        is_idle = not in_flight and self._last_idle > self._last_active
        return {
            "pages": pages,
            "items": items,
            "errors": self._errors,
            "failed": self._raised,  # The runtime, which knows of every failure, replaces it.
            "statuses": {str(status): n for status, n in dict(self._statuses).items()},
            "in_flight": in_flight,
            "pages_per_second": round((pages - pages_before) / elapsed, 2),
            "items_per_second": round((items - items_before) / elapsed, 2),
            "quiet_seconds": round(now - max(self._last_active, self._last_idle), 1),
            "idle_seconds": round(now - self._last_active, 1) if is_idle else 0,
        }

    def emit(self, record: logging.LogRecord) -> None:
        self._errors += 1

    def _response_received(self, response: Response) -> None:
        if not response.url.endswith("/robots.txt"):
            self._pages += 1
            self._statuses[response.status] += 1

    def _page_raised(self, response: object) -> None:
        if isinstance(response, Response) and response not in self._raised_for:
            self._raised_for.add(response)
            self._raised += 1

    def _item_scraped(self) -> None:
        self._items += 1
        self._note_activity()

    def _note_activity(self) -> None:
        self._last_active = time.monotonic()

    def _note_idleness(self) -> None:
        self._last_idle = time.monotonic()


class SavedStats:
    """Keeps a copy of Scrapy's stats in Redis, where they are summed over a crawl's workers."""

    def __init__(self, crawler: Crawler, job: Job, record: Stats) -> None:
        self._crawler, self._job, self._record = crawler, job, record
        self._due = time.monotonic() + STATS_SECONDS
        self._is_closed = False
        # Scrapy adds the finish time and reason at `spider_closed`.
        crawler.signals.connect(self._engine_stopped, signals.engine_stopped)

    def read(self) -> dict[str, Any]:
        if not self._is_closed and time.monotonic() >= self._due:
            self._due = time.monotonic() + STATS_SECONDS
            self._save()
        return {}

    def _engine_stopped(self) -> None:
        self._is_closed = True
        self._save()

    def _save(self) -> None:
        assert self._crawler.stats is not None
        mask = self._job.secrets.mask
        with suppress(RedisError):
            stats = dict(self._crawler.stats.get_stats())  # A copy, as the reactor goes on.
            masked = {mask(str(k)): mask(v) if isinstance(v, str) else v for k, v in stats.items()}
            self._record.save(self._job.id, masked)


class CloseReason:
    """Tells the crawl why this worker closes, if the project or Scrapy decided that. It is sent as
    closing begins: by `spider_closed`, the crawl may already be seen as done."""

    def __init__(self, crawler: Crawler, job: Job, records: CrawlRecords) -> None:
        self._crawler, self._job, self._records = crawler, job, records
        self._unsent: str | None = None
        self._is_error = False
        crawler.signals.connect(self._spider_opened, signals.spider_opened)

    def read(self) -> dict[str, Any]:
        """Each heartbeat repeats a run's write that failed."""
        if reason := self._unsent:
            with suppress(RedisError):
                self._records.close_run(reason, is_error=self._is_error)
                self._unsent = None
        return {}

    def _spider_opened(self) -> None:
        watch_closing(self._crawler, self._report)

    def _report(self, reason: str, is_error: bool) -> None:
        job, reason = self._job, self._job.secrets.excerpt(reason, MAX_REASON_LENGTH)
        job.children.spare_later_ones()
        if reason == "finished":  # `wait` tells it by this from a worker that stays.
            job.update(phase="closing")
        if job.run:
            is_own = reason not in (*_ORDINARY_REASONS, "refused")
            if is_error or is_own or (reason == "page_limit" and job.is_lone):
                self._is_error, self._unsent = is_error, reason
                self.read()
        elif reason not in _ORDINARY_REASONS:
            with suppress(RedisError):  # The job's heartbeat has the reason too.
                self._records.increment(CLOSED + reason)


class Outputs:
    """Where this worker writes items, and which of those places would lose some if it died."""

    def __init__(self, crawler: Crawler, job: Job, info: SpiderInfo, names: CrawlNames) -> None:
        self._crawler, self._job, self._info = crawler, job, info
        self._record = OpenPipelines(job.store.client, names)
        self._feeds: dict[Feed, str] = {}
        self._open: list[str] = []
        self._unclosed: list[str] = []
        self._is_recorded = False
        crawler.signals.connect(self._spider_opened, signals.spider_opened)
        crawler.signals.connect(self._engine_stopped, signals.engine_stopped)

    def read(self) -> dict[str, Any]:
        """Also updates the crawl's record, so that each heartbeat retries a write that failed."""
        names = self._open
        with suppress(RedisError):
            if names and not self._is_recorded:
                self._record.add(self._job.id, self._job.store.now())
            elif self._is_recorded and not names:
                self._record.remove(self._job.id)
            self._is_recorded = bool(names)
        return {"feeds": [*self._feeds.values()], "open_pipelines": names}

    def _spider_opened(self) -> None:
        crawler, info = self._crawler, self._info
        feeds = open_feeds(crawler)
        self._feeds = {feed: self._location(feed) for feed in feeds}
        # Only the runtime flushes feeds.
        exposed = [feed for feed in feeds if not (info.leases and feed.is_whole_once_flushed)]
        self._open = info.may_hold_back + [self._feeds[feed] for feed in exposed]
        if pipelines := own_pipelines(crawler):
            watch_failure_to_close(crawler, lambda: self._unclosed.extend(pipelines))

    def _engine_stopped(self) -> None:
        failed = self._feeds if has_failed_upload(self._crawler) else {}
        names = [name + (_FEED_SKIPPED if feed.is_skipped else "") for feed, name in failed.items()]
        self._open = self._unclosed + names
        self._job.update()

    def _location(self, feed: Feed) -> str:
        location = feed.batch_location or feed.location
        return location if feed.is_local else _LOGIN_OR_QUERY.sub("", location)


class DisabledComponents:
    """Each component that the project enabled, and that switched itself off."""

    def __init__(self, settings: BaseSettings, job: Job) -> None:
        self._settings, self._job = settings, job
        self._found: dict[str, str] = {}
        watch_not_configured(self._note)

    def read(self) -> dict[str, Any]:
        return {"disabled_components": self._found}

    def _note(self, component: Any, reason: str) -> None:
        settings, name = self._settings, component.__name__
        if name == "FeedExporter":
            is_enabled = bool(settings.getdict("FEEDS") or settings.get("FEED_URI"))
            reason = reason or _FEEDS_FAILED
        elif name in _SWITCHES:
            is_enabled = settings.get(_SWITCHES[name]) not in (None, 0, "0", "False", "false")
        else:
            is_enabled = self._is_listed(component)
        if is_enabled:
            reason = self._job.secrets.mask(reason)[:_MAX_REASON_LENGTH]
            self._found = self._found | {f"{component.__module__}.{name}": reason}

    def _is_listed(self, component: Any) -> bool:
        # By name first, so that nothing is imported before Scrapy would import it.
        return any(
            entry is component
            or (str(entry).endswith(f".{component.__name__}") and load_object(entry) is component)
            for setting in _COMPONENTS
            for entry, order in self._settings.getdict(setting).items()
            if order is not None
        )
