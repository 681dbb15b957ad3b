"""Tells a pipeline that is down from a few bad items, and has the crawl rest while it is."""

import time
from collections import Counter

from scrapy import signals
from scrapy.crawler import Crawler
from twisted.python.failure import Failure

from ...store.crawl.politeness import PIPELINE_RAISED, WHOLE_CRAWL, Refusal, Verdict
from .claims import Claim, Claims
from .reporter import Reporter
from .sites import Sites
from .tracker import Tracker

# How many pages in a row must fail, with no item passing, before the crawl rests.
PAGES_IN_A_ROW, PAGES_IN_A_ROW_FOR_BAD_ITEMS = 5, 50
# How long a failed page waits for other pages to show whose fault it was, and if none is due.
MAX_WAIT_SECONDS, IDLE_SECONDS = 30, 1
_BAD_ITEM_ERRORS = (LookupError, ValueError, TypeError, AttributeError, ArithmeticError)
# What database drivers and validators call them.
_BAD_ITEM_NAMES = {"IntegrityError", "DataError", "WriteError", "ValidationError", "AssertionError"}


def means_bad_item(error: BaseException) -> bool:
    names = {cls.__name__ for cls in type(error).__mro__}
    return isinstance(error, _BAD_ITEM_ERRORS) or not names.isdisjoint(_BAD_ITEM_NAMES)


class PipelineOutages:
    """A page whose item raised is kept back until an item passes, or enough other pages fail."""

    def __init__(
        self, crawler: Crawler, claims: Claims, tracker: Tracker, sites: Sites, reporter: Reporter
    ) -> None:
        self._claims, self._tracker = claims, tracker
        self._sites, self._reporter = sites, reporter
        # The pages with an item that raised since the last one passed, until they finish.
        self._errors: dict[Claim, BaseException] = {}
        self._kept: list[Claim] = []
        self._kept_since = self._busy_at = 0.0
        self._in_a_row: Counter[bool] = Counter()  # By whether the error means a bad item.
        self._is_asking = False
        tracker.finish = self._finish
        crawler.signals.connect(self._item_error, signals.item_error)
        crawler.signals.connect(self._item_scraped, signals.item_scraped)

    def tick(self, *, more_may_come: bool) -> None:
        now = time.monotonic()
        if more_may_come:
            self._busy_at = now
        if not self._kept or self._is_asking:
            return
        if self._sites.pause_left(WHOLE_CRAWL):
            self._settle("rest")
        elif now - self._busy_at > IDLE_SECONDS or now - self._kept_since > MAX_WAIT_SECONDS:
            self._settle("proceed")

    def hand_back(self) -> None:
        self._settle("rest")

    def _item_error(self, failure: Failure, response: object) -> None:
        if (claim := self._tracker.claim_of(response)) and failure.value is not None:
            self._errors.setdefault(claim, failure.value)

    def _item_scraped(self, response: object) -> None:
        if self._in_a_row or self._errors:
            self._in_a_row.clear()
            self._errors.clear()
            if not self._is_asking:
                self._settle("proceed")
        if (claim := self._tracker.claim_of(response)) and claim.is_probe:
            claim.is_probe = False  # Once is enough for a page with many items.
            self._reporter.recovered(WHOLE_CRAWL)

    def _finish(self, claim: Claim) -> None:
        if (error := self._errors.pop(claim, None)) is None or claim not in self._claims.held:
            self._claims.finish(claim)
            return
        is_bad_item = means_bad_item(error)
        self._in_a_row[is_bad_item] += 1
        enough = PAGES_IN_A_ROW_FOR_BAD_ITEMS if is_bad_item else PAGES_IN_A_ROW
        is_confirmed = self._in_a_row[is_bad_item] >= enough
        if is_bad_item and not is_confirmed:
            self._claims.finish(claim)
            return
        if not self._kept:
            self._kept_since = self._busy_at = time.monotonic()
        self._kept.append(claim)
        if (is_confirmed or claim.is_probe) and not self._is_asking:
            self._is_asking = True
            refusal = Refusal("pipeline", f"{PIPELINE_RAISED} {type(error).__name__}")
            self._reporter.refused(WHOLE_CRAWL, refusal, self._decided, is_confirmed=is_confirmed)

    def _decided(self, verdict: Verdict) -> None:
        self._is_asking = False
        self._settle(verdict)

    def _settle(self, verdict: Verdict) -> None:
        kept, self._kept = self._kept, []
        for claim in kept:
            if verdict == "rest":
                self._claims.put_back_in_line(claim)
            else:
                self._claims.finish(claim)
