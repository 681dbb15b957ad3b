"""Tells the crawl why this worker closes, if the project or Scrapy decided that."""

from contextlib import suppress
from typing import Any

from redis import RedisError
from scrapy import signals
from scrapy.crawler import Crawler

from ...store.crawl.failures import CLOSED, MAX_REASON_LENGTH
from ...store.crawl.records import CrawlRecords
from ..compat.engine import watch_closing
from ..job import Job

_ORDINARY_REASONS = ("finished", "shutdown", "page_limit")


class CloseReason:
    """It is sent as closing begins. By `spider_closed`, the crawl may already be seen as done."""

    def __init__(self, crawler: Crawler, job: Job, records: CrawlRecords) -> None:
        self._crawler, self._job, self._records = crawler, job, records
        self._unsent: str | None = None
        crawler.signals.connect(self._spider_opened, signals.spider_opened)

    def read(self) -> dict[str, Any]:
        """Each heartbeat repeats a run's write that failed."""
        if reason := self._unsent:
            with suppress(RedisError):
                self._records.close_run(reason)
                self._unsent = None
        return {}

    def _spider_opened(self) -> None:
        watch_closing(self._crawler, self._report)

    def _report(self, reason: str) -> None:
        job, reason = self._job, self._job.secrets.excerpt(reason, MAX_REASON_LENGTH)
        if reason == "finished":  # `wait` tells it by this from a worker that stays.
            job.update(phase="closing")
        if job.run:
            if reason not in (*_ORDINARY_REASONS, "refused") or (
                reason == "page_limit" and job.is_lone
            ):
                self._unsent = reason
                self.read()
        elif reason not in _ORDINARY_REASONS:
            with suppress(RedisError):  # The job's heartbeat has the reason too.
                self._records.increment(CLOSED + reason)
