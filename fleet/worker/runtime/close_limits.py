"""Counts for the CLOSESPIDER_* settings of a whole crawl, which lua/shared/closing.lua applies."""

from scrapy import signals
from scrapy.crawler import Crawler

from ...store.crawl.results import Result
from .claims import Claims
from .tracker import Tracker


class CloseCounts:
    """They are committed with their page, so one that is fetched again counts once."""

    def __init__(self, crawler: Crawler, claims: Claims, tracker: Tracker) -> None:
        self._claims, self._tracker = claims, tracker
        crawler.signals.connect(self._item_scraped, signals.item_scraped)
        crawler.signals.connect(self._spider_error, signals.spider_error)

    def _item_scraped(self, response: object) -> None:
        self._claims.commit_with(self._tracker.claim_of(response), Result.increment("scraped"))

    def _spider_error(self, response: object) -> None:
        claim = self._tracker.claim_of(response)
        self._claims.commit_with(claim, Result.increment("spider_errors"))
