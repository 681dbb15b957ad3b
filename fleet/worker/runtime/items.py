"""Commits each item together with its request: its fields, and the item itself or its count."""

import hashlib
import logging
from typing import Any

from scrapy.crawler import Crawler

from ...store.crawl.items import Delivery
from ...store.crawl.records import SCRAPED_ITEMS
from ...store.crawl.results import Result
from ...store.project.spiders import SpiderInfo
from ..compat.exporters import RowEncoder
from ..compat.pipelines import watch_passed_items
from ..compat.scraper import item_source
from ..extensions.coverage import Inspector
from .audit import Audit
from .claims import Claim, Claims

logger = logging.getLogger("fleet")


class Items:
    """An item from start() is sent at once, as start() may never end. Any other is one result of
    its claim, so that a retry counts only those that are new."""

    def __init__(
        self,
        crawler: Crawler,
        claims: Claims,
        audit: Audit,
        info: SpiderInfo,
        inspector: Inspector,
        delivery: Delivery | None,
    ) -> None:
        self._claims, self._audit, self._inspector = claims, audit, inspector
        self._delivery = delivery
        self._key = (info.keeps_items and info.keys.items) or ""
        self._counter = SCRAPED_ITEMS if info.counts_items else ""
        self._encode = RowEncoder(crawler.settings, info.feed).encode
        watch_passed_items(crawler, self._passed)

    def store(self, key: str, data: bytes, item: Any) -> None:
        """For a RedisPipeline. The item is counted once it has passed the later pipelines too."""
        identity = self._inspector.identity_of(item, key)
        if self._delivery:
            key, data = self._delivery.key, self._delivery.entry(key, data)
        result = Result.item(key, data, identity)
        if start := self._current_start():
            self._claims.outbox.add(result.from_start(start.id))
        else:
            self._claims.commit_with(self._audit.claim_of_current_item(), result)

    def _current_start(self) -> Claim | None:
        """What start() set going inherits it as its source, and can outlast it: `closed()` does."""
        source = item_source.get()
        return source if isinstance(source, Claim) and self._claims.fence(source) else None

    def _passed(self, item: Any) -> None:
        start = self._current_start()
        is_only_inspected = not (self._key or self._counter)
        claim = None if start else self._audit.claim_of_current_item(quietly=is_only_inspected)
        try:
            data = self._encode(item) if self._key else b""
        except Exception as error:  # No pipeline is at fault, and the project's feeds are next.
            if claim is None:
                raise
            logger.exception("Cannot serialize an item of %s", claim.url)
            claim.fail(f"serializer raised {type(error).__name__}", error)
            return
        scraped = self._inspector.inspect(item, claim.url if claim else "", self._key)
        if self._key:
            result = Result.item(self._key, data, *scraped)
            result = result.from_start(start.id) if start else result
        elif start:
            digest = hashlib.blake2b(ascii(item).encode(), digest_size=16).digest()
            result = Result.count_from_start(start.id, self._counter, digest, scraped)
        else:
            result = Result.scraped(self._counter, scraped)
        self._claims.commit_with(claim, result)
