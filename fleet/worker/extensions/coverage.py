"""A worker's part in field coverage and `unique`."""

import json
import logging
from collections import Counter, deque
from contextlib import suppress
from typing import Any

from redis import RedisError
from scrapy import signals
from scrapy.crawler import Crawler

from ...store.crawl.coverage import (
    CUT,
    EXPECTED_FIELDS,
    UNIQUE,
    Coverage,
    CoverageRecords,
    Scraped,
)
from ...store.crawl.items import Delivery
from ...store.project.spiders import SpiderInfo
from ..compat.exporters import RowEncoder
from ..compat.pipelines import watch_passed_items
from ..compat.redis_pipeline import ItemDiversion
from ..job import Job
from .item_fields import ItemFields

# `restart` compares old and new workers by this many of each one's latest items.
LATEST_ITEMS = 200
_MAX_URL_LENGTH = 500

logger = logging.getLogger("fleet")


class Inspector:
    """An item that can't be read must not fail its page, so it is kept, and has no fields."""

    def __init__(self, crawler: Crawler, job: Job, records: CoverageRecords) -> None:
        self._job, self._records = job, records
        expected, unique = (
            json.loads(crawler.settings.get(name, "[]")) for name in (EXPECTED_FIELDS, UNIQUE)
        )
        self._fields = ItemFields(expected, unique)
        self._latest: deque[str] = deque(maxlen=LATEST_ITEMS)
        self._has_news = self._has_warned = False
        self._url = self._masked_url = ""
        if not job.run:
            job.metrics.append(self._save_latest)

    def inspect(self, item: Any, url: str, key: str = "") -> Scraped:
        """For an item that has passed the pipelines. `key` is the list that is to get it."""
        if url != self._url:
            self._url, self._masked_url = url, self._job.secrets.excerpt(url, _MAX_URL_LENGTH)
        try:
            shape = self._fields.shape_of(item)
        except Exception:
            shape = f"{CUT}\n"
            self._warn()
        self._latest.append(shape)
        self._has_news = True
        return Scraped(self.identity_of(item, key), shape, self._masked_url)

    def identity_of(self, item: Any, key: str) -> bytes:
        try:
            return self._fields.identity_of(item, key)
        except Exception:
            self._warn()
            return b""

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning("Cannot read an item's fields, so it is kept unchecked", exc_info=True)

    def _save_latest(self) -> dict[str, Any]:
        if self._has_news:
            self._has_news = False
            with suppress(RedisError):
                self._records.save_of_worker(self._job.id, Coverage.of_shapes(self._latest.copy()))
        return {}


class DirectItems:
    """For a worker without a lease. It stores each item at once, and counts them with its next
    heartbeat, so a crash loses the counts of its last second."""

    def __init__(
        self, crawler: Crawler, job: Job, info: SpiderInfo, records: CoverageRecords
    ) -> None:
        self._crawler, self._job, self._info, self._records = crawler, job, info, records
        self._inspector = Inspector(crawler, job, records)
        self._new: deque[Scraped] = deque()
        self._unsent: Counter[Scraped] = Counter()
        if crawler.settings.get(UNIQUE) and not info.untrusted_scrapy:
            ItemDiversion(job.store.client).store = (
                self._deliver if info.delivers_items else self._store
            )
        crawler.signals.connect(self._spider_opened, signals.spider_opened)
        crawler.signals.connect(self._item_scraped, signals.item_scraped)

    def read(self) -> dict[str, Any]:
        self._unsent.update(self._new.popleft() for _ in range(len(self._new)))
        if self._unsent:
            with suppress(RedisError):
                self._records.count(self._unsent)
                self._unsent.clear()
        return {}

    def _spider_opened(self) -> None:
        if self._info.keeps_items and (key := self._info.keys.items):
            encode = RowEncoder(self._crawler.settings, self._info.feed).encode
            watch_passed_items(self._crawler, lambda i: self._store(key, encode(i), i))

    def _deliver(self, key: str, data: bytes, item: Any) -> None:
        store, identity = self._job.store, self._inspector.identity_of(item, key)
        delivery = Delivery(store.client, store.names, str(self._job.run))
        self._records.store(delivery.key, delivery.entry(key, data), identity)
        delivery.deliver(at_once=True)

    def _store(self, key: str, data: bytes, item: Any) -> None:
        if identity := self._inspector.identity_of(item, key):
            self._records.store(key, data, identity)
        else:
            self._job.store.client.rpush(key, data)

    def _item_scraped(self, item: Any, response: Any) -> None:
        if item is not None:  # A pipeline did not return it.
            self._new.append(self._inspector.inspect(item, getattr(response, "url", "")))
