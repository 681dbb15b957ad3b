"""Keeps a copy of Scrapy's stats in Redis, where they are summed over a crawl's workers."""

import time
from contextlib import suppress
from typing import Any

from redis import RedisError
from scrapy import signals
from scrapy.crawler import Crawler

from ...store.crawl.history import Stats
from ..job import Job

SAVE_SECONDS = 5


class SavedStats:
    def __init__(self, crawler: Crawler, job: Job, record: Stats) -> None:
        self._crawler, self._job, self._record = crawler, job, record
        self._due = time.monotonic() + SAVE_SECONDS
        self._is_closed = False
        # Scrapy adds the finish time and reason at `spider_closed`.
        crawler.signals.connect(self._engine_stopped, signals.engine_stopped)

    def read(self) -> dict[str, Any]:
        if not self._is_closed and time.monotonic() >= self._due:
            self._due = time.monotonic() + SAVE_SECONDS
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
