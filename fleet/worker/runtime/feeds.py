"""Gets a request's rows into the local feeds before the request is committed."""

import logging
import time

from scrapy import signals
from scrapy.crawler import Crawler

from ..compat.feeds import Feed, open_feeds
from .claims import Claim, Claims

# Each flush ends a compressed feed's stream, and short streams compress badly.
COMPRESSED_FLUSH_SECONDS = 1

logger = logging.getLogger("fleet")


class FeedFlusher:
    """A claim that is waiting for a flush is finished here, but still in flight to Redis."""

    def __init__(self, crawler: Crawler, claims: Claims) -> None:
        self._crawler, self._claims = crawler, claims
        self._flushed_rows: dict[Feed, int] = {}
        self._waiting: list[Claim] = []
        self._due = self._interval = 0.0
        crawler.signals.connect(self._spider_opened, signals.spider_opened)

    def flush_if_due(self) -> None:
        # With nothing else in flight, no more rows would come of waiting.
        if self._waiting and (time.monotonic() >= self._due or not self._claims.held):
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        try:
            for feed, rows in self._flushed_rows.items():
                if feed.rows != rows:
                    feed.flush()
            self._flushed_rows = {feed: feed.rows for feed in self._local_feeds()}
        except OSError as error:
            logger.error("A feed could not be written: %s", error)
            for claim in waiting:
                claim.fail(f"feed raised {type(error).__name__}", error)
        self._due = time.monotonic() + self._interval
        for claim in waiting:
            self._claims.commit(claim)

    def _spider_opened(self) -> None:
        self._note_feeds()
        if any(feed.is_compressed for feed in self._flushed_rows):
            self._interval = COMPRESSED_FLUSH_SECONDS
        if self._flushed_rows:
            self._claims.on_finish = self._commit_once_flushed
            self._crawler.signals.connect(self._note_feeds, signals.item_scraped)

    def _note_feeds(self) -> None:
        """A full batch is replaced at once, but its file is closed a little later."""
        for feed in self._local_feeds():
            self._flushed_rows.setdefault(feed, 0)

    def _local_feeds(self) -> list[Feed]:
        return [feed for feed in open_feeds(self._crawler) if feed.is_local]

    def _commit_once_flushed(self, claim: Claim) -> None:
        if any(feed.rows != rows for feed, rows in self._flushed_rows.items()):
            self._waiting.append(claim)
            self.flush_if_due()
        else:
            self._claims.commit(claim)
