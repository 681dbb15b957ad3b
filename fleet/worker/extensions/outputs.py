"""Reports where this worker writes items, and which of those places would lose some if it died."""

import re
from contextlib import suppress
from typing import Any

from redis import RedisError
from scrapy import signals
from scrapy.crawler import Crawler

from ...store.crawl.history import OpenPipelines
from ...store.names import CrawlNames
from ...store.project.spiders import SpiderInfo
from ..compat.feeds import Feed, has_failed_upload, open_feeds
from ..compat.pipelines import own_pipelines, watch_failure_to_close
from ..job import Job

_LOGIN_OR_QUERY = re.compile(r"(?<=://)[^/]*@|\?.*")


class Outputs:
    def __init__(self, crawler: Crawler, job: Job, info: SpiderInfo, names: CrawlNames) -> None:
        self._crawler, self._job, self._info = crawler, job, info
        self._record = OpenPipelines(job.store.client, names)
        self._feeds: list[str] = []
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
        return {"feeds": self._feeds, "open_pipelines": names}

    def _spider_opened(self) -> None:
        crawler, info = self._crawler, self._info
        feeds = open_feeds(crawler)
        self._feeds = [self._location(feed) for feed in feeds]
        # Only the runtime flushes feeds.
        exposed = [feed for feed in feeds if not (info.leases and feed.is_whole_once_flushed)]
        self._open = info.may_hold_back + [self._location(feed) for feed in exposed]
        if pipelines := own_pipelines(crawler):
            watch_failure_to_close(crawler, lambda: self._unclosed.extend(pipelines))

    def _engine_stopped(self) -> None:
        self._open = self._unclosed + (self._feeds if has_failed_upload(self._crawler) else [])
        self._job.update()

    def _location(self, feed: Feed) -> str:
        location = feed.batch_location or feed.location
        return location if feed.is_local else _LOGIN_OR_QUERY.sub("", location)
