"""Commits each item together with its request: the item itself, or else only its count."""

import hashlib
from typing import Any

from scrapy.crawler import Crawler

from ...store.crawl.lease import Result
from ...store.crawl.records import SCRAPED_ITEMS
from ...store.project.spiders import SpiderInfo
from ..compat.pipelines import watch_passed_items
from ..compat.scraper import item_source
from ..extensions.kept_items import keep_items
from .audit import Audit
from .claims import Claim, Claims


class Items:
    def __init__(self, crawler: Crawler, claims: Claims, audit: Audit, info: SpiderInfo) -> None:
        self._claims, self._audit = claims, audit
        if info.keeps_items and info.keys.items:
            keep_items(crawler, info.keys.items, self.store)
        elif info.counts_items:
            watch_passed_items(crawler, self._count)

    def store(self, key: str, data: bytes) -> None:
        if isinstance(source := item_source.get(), Claim):
            # An item from start() is sent at once, as start() may never end.
            self._claims.outbox.add(Result.item(key, data).from_start(source.id))
        else:
            self._claims.commit_with(self._audit.claim_of_current_item(), Result.item(key, data))

    def _count(self, item: Any) -> None:
        if isinstance(source := item_source.get(), Claim):
            digest = hashlib.blake2b(ascii(item).encode(), digest_size=16).digest()
            self._claims.outbox.add(Result.count_from_start(source.id, SCRAPED_ITEMS, digest))
        else:
            # One result for each item, so that a retry counts only those that are new.
            claim = self._audit.claim_of_current_item()
            self._claims.commit_with(claim, Result.increment(SCRAPED_ITEMS))
