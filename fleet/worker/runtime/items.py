"""Commits each item with its request, once it is in the feeds and known to be no repeat."""

import hashlib
import logging
import time
from collections.abc import Callable, Container
from functools import partial
from typing import Any, ClassVar

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DropItem
from scrapy.settings import BaseSettings

from ...store.crawl.coverage import DROPPED_REPEATS
from ...store.crawl.items import Delivery
from ...store.crawl.records import SCRAPED_ITEMS
from ...store.crawl.results import WorkResult
from ...store.project.spiders import SpiderInfo
from ..compat.components import FORCED, orders_of
from ..compat.engine import Engine
from ..compat.items import Feed, RowEncoder, open_feeds
from ..compat.redis_components import ItemDiversion, pipelines_with_own_entry
from ..compat.scraper import item_source
from ..extensions.items import Inspector
from .claims import Claim, Claims
from .tracker import Tracker
from .trail import Trail

_BEFORE_THE_FEEDS = 1_000_000
# Each flush ends a compressed feed's stream, and short streams compress badly.
COMPRESSED_FLUSH_SECONDS = 1

logger = logging.getLogger("fleet")


class Audit:
    """Counts what happens outside the claims, so that a hook that fails quietly is still seen."""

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
            self._outbox.add(WorkResult.increment("unclaimed"))
        return None

    def _item_scraped(self) -> None:
        """Only running a subclass of RedisPipeline shows whether it hands its items on."""
        for pipeline in list(self._doubted):
            if pipeline in self._items.reached_by:
                self._doubted.remove(pipeline)
                self._outbox.add(WorkResult.increment(f"handed_on:{pipeline.__name__}"))
            elif pipeline not in self._reported:
                self._reported.add(pipeline)
                self._outbox.add(WorkResult.increment(f"not_handed_on:{pipeline.__name__}"))


class Items:
    """Commits an item's fields, and the item itself or its count.

    An item from start() is sent at once, as start() may never end. Any other is one result of its
    claim, so that a retry counts only those that are new.
    """

    def __init__(
        self,
        crawler: Crawler,
        claims: Claims,
        audit: Audit,
        info: SpiderInfo,
        inspector: Inspector,
        delivery: Delivery | None,
        trail: Trail | None,
    ) -> None:
        self._claims, self._audit, self._inspector = claims, audit, inspector
        self._delivery, self._trail = delivery, trail
        self._key = (info.keeps_items and info.keys.items) or ""
        self._counter = SCRAPED_ITEMS if info.counts_items else ""
        self._encode = RowEncoder(crawler.settings, info.feed, inspector.note_type).encode

    def store(self, key: str, data: bytes, item: Any) -> None:
        """For a RedisPipeline. The item is counted once it has passed the later pipelines too."""
        identity = self._inspector.identity_of(item, key)
        if self._delivery:
            key, data = self._delivery.key, self._delivery.entry(key, data)
        result = WorkResult.item(key, data, identity)
        if start := self._current_start():
            self._claims.outbox.add(result.from_start(start.id))
        else:
            self._claims.commit_with(self._audit.claim_of_current_item(), result)

    def _current_start(self) -> Claim | None:
        """What start() set going inherits it as its source, and can outlast it: `closed()` does."""
        source = item_source.get()
        return source if isinstance(source, Claim) and self._claims.fence(source) else None

    def passed(self, item: Any) -> None:
        start = self._current_start()
        is_only_inspected = not (self._key or self._counter)
        claim = None if start else self._audit.claim_of_current_item(quietly=is_only_inspected)
        try:
            data = self._encode(item) if self._key else b""
            noted = self._trail.item(item, claim) if self._trail else None
        except Exception as error:  # No pipeline is at fault, and the project's feeds are next.
            if claim is None:
                raise
            logger.exception("Cannot serialize an item of %s", claim.url)
            claim.fail(f"serializer raised {type(error).__name__}", error)
            return
        scraped = self._inspector.inspect(item, claim.url if claim else "", self._key)
        if claim:
            claim.shapes.add(scraped.shape)
        if self._key:
            result = WorkResult.item(self._key, data, *scraped)
            result = result.from_start(start.id) if start else result
        elif start:
            digest = hashlib.blake2b(ascii(item).encode(), digest_size=16).digest()
            result = WorkResult.count_from_start(start.id, self._counter, digest, scraped)
        else:
            result = WorkResult.scraped(self._counter, scraped)
        self._claims.commit_with(claim, result)
        if noted:
            self._claims.commit_with(claim, noted.from_start(start.id) if start else noted)


class Repeat(DropItem):
    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.log_level = "DEBUG"


class Unique:
    """Keeps the items that `unique` calls repeats from the project's own pipelines and feeds.

    Redis drops them from its own list, but gets an item only after those have. So a run's one
    worker also remembers the values itself, in a pipeline before each that stores items, and before
    the feeds. Each place in the chain has a subclass, as a pipeline may change an item's value.
    """

    places: ClassVar[list["Unique"]] = []
    identity_of: Callable[[Any], bytes]
    current_claim: Callable[[], Claim | None]
    claims: Claims

    @classmethod
    def install(cls, settings: BaseSettings, outputs: Container[str]) -> None:
        storing = {
            n for each, n in orders_of(settings, "ITEM_PIPELINES") if each.__name__ in outputs
        }
        for number, order in enumerate({*storing, _BEFORE_THE_FEEDS}):
            place = type(f"{cls.__name__}{number}", (cls,), {"__module__": __name__})
            settings["ITEM_PIPELINES_BASE"].set(place, order - 0.001, FORCED)

    @classmethod
    def open(
        cls,
        claims: Claims,
        current_claim: Callable[[], Claim | None],
        identity_of: Callable[[Any], bytes],
        earlier: set[bytes],
    ) -> None:
        """`earlier` are the values that the run's earlier jobs stored."""
        for place in cls.places:
            place.claims, place.current_claim = claims, current_claim
            place.identity_of, place.seen = identity_of, set(earlier)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "Unique":
        cls.places.append(place := cls())
        for signal in (signals.item_dropped, signals.item_error):
            crawler.signals.connect(place._forget, signal)
        return place

    def __init__(self) -> None:
        self.seen: set[bytes] = set()
        self._under_way: dict[int, bytes] = {}

    def process_item(self, item: Any, spider: Any = None) -> Any:
        if not (identity := self.identity_of(item)):
            return item
        claim = self.current_claim()
        if identity in self.seen:
            self.claims.commit_with(claim, WorkResult.increment(DROPPED_REPEATS))
            raise Repeat("`unique` has seen its value before")
        self.seen.add(identity)
        if claim:
            self._under_way[id(item)] = identity
            claim.when_ended.append(partial(self._settle, item, identity))
        return item

    def _settle(self, item: Any, identity: bytes, is_finished: bool) -> None:
        """A page that goes back to the queue will yield its items again."""
        self._under_way.pop(id(item), None)
        if not is_finished:
            self.seen.discard(identity)

    def _forget(self, item: Any, exception: Any = None) -> None:
        """A later pipeline did not take it, so the next item with its value is no repeat."""
        if not isinstance(exception, Repeat):
            self.seen.discard(self._under_way.pop(id(item), b""))


class FeedFlusher:
    """Gets a request's rows into the local feeds before the request is committed. A claim that is
    waiting for a flush is finished here, but still in flight to Redis."""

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
