"""Counts what happens outside the claims, so that a hook that fails quietly is still seen."""

from typing import Any

from scrapy import signals
from scrapy.crawler import Crawler

from ...store.crawl.results import Result
from ..compat.engine import Engine
from ..compat.redis_pipeline import ItemDiversion, pipelines_with_own_entry
from ..compat.scraper import item_source
from .claims import Claim, Claims
from .tracker import Tracker


class Audit:
    def __init__(
        self,
        crawler: Crawler,
        engine: Engine,
        claims: Claims,
        tracker: Tracker,
        items: ItemDiversion,
        starts_unclaimed: bool,
    ) -> None:
        self._outbox, self._tracker, self._items = claims.outbox, tracker, items
        self._engine, self._starts_unclaimed = engine, starts_unclaimed
        self._doubted = pipelines_with_own_entry(crawler.settings)
        self._reported: set[Any] = set()
        if self._doubted:
            crawler.signals.connect(self._item_scraped, signals.item_scraped)

    def claim_of_current_item(self, *, quietly: bool = False) -> Claim | None:
        if claim := self._tracker.claim_of_current_item():
            return claim
        if self._engine.is_closing and not self._tracker.running:
            return None  # It was sent as the spider closed, maybe with an old response.
        # An item that has no source while no page is running comes from a signal's handler.
        may_be_from_a_page = self._tracker.running and not self._starts_unclaimed
        if not quietly and (item_source.get() is not None or may_be_from_a_page):
            self._outbox.add(Result.increment("unclaimed"))
        return None

    def _item_scraped(self) -> None:
        """Only running a subclass of RedisPipeline shows whether it hands its items on."""
        for pipeline in list(self._doubted):
            if pipeline in self._items.reached_by:
                self._doubted.remove(pipeline)
                self._outbox.add(Result.increment(f"handed_on:{pipeline.__name__}"))
            elif pipeline not in self._reported:
                self._reported.add(pipeline)
                self._outbox.add(Result.increment(f"not_handed_on:{pipeline.__name__}"))
