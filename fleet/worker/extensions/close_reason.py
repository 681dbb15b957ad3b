"""Tells the crawl why this worker closes, if the project or Scrapy decided that."""

from contextlib import suppress

from redis import RedisError
from scrapy.crawler import Crawler

from ...store.crawl.drops import CLOSED, MAX_REASON_LENGTH
from ..compat.engine import watch_closing
from ..job import Job

_ORDINARY_REASONS = ("finished", "shutdown", "page_limit")


def report_close_reason(crawler: Crawler, job: Job, spider: str) -> None:
    """It is sent as closing begins. By `spider_closed`, the crawl may already be seen as done."""

    def report(reason: str) -> None:
        if reason not in _ORDINARY_REASONS:
            name = CLOSED + job.secrets.excerpt(reason, MAX_REASON_LENGTH)
            with suppress(RedisError):  # The job's heartbeat has the reason too.
                job.store.client.hincrby(job.store.names.crawl(spider).state, f"count:{name}")

    watch_closing(crawler, report)
