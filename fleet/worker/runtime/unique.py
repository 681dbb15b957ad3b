"""Keeps the items that `unique` calls repeats from the project's own pipelines and feeds.

Redis drops them from its own list, but gets an item only after those have. So a run's one worker
also remembers the values itself, in a pipeline before each that stores items, and before the feeds.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, ClassVar

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DropItem
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from ...store.crawl.coverage import DROPPED_REPEATS
from ...store.crawl.results import Result
from .claims import Claim, Claims

_BEFORE_THE_FEEDS = 1_000_000


class Repeat(DropItem):
    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.log_level = "DEBUG"


class Unique:
    """Each place in the chain has a subclass, as a pipeline may change an item's value."""

    places: ClassVar[list["Unique"]] = []
    identity_of: Callable[[Any], bytes]
    current_claim: Callable[[], Claim | None]
    claims: Claims

    @classmethod
    def install(cls, settings: BaseSettings, outputs: Iterable[str], priority: int) -> None:
        orders = settings.getwithbase("ITEM_PIPELINES").items()
        storing = {
            n for path, n in orders if n is not None and load_object(path).__name__ in outputs
        }
        for number, order in enumerate({*storing, _BEFORE_THE_FEEDS}):
            place = type(f"{cls.__name__}{number}", (cls,), {"__module__": __name__})
            settings["ITEM_PIPELINES_BASE"].set(place, order - 0.001, priority)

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
            self.claims.commit_with(claim, Result.increment(DROPPED_REPEATS))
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
