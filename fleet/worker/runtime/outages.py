"""Tells an outage or a ban from a broken page, and a pipeline that is down from a few bad items.
The site, the route to it or the whole crawl then rests."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from ...store.crawl.politeness import PIPELINE_RAISED, WHOLE_CRAWL, Refusal, Verdict
from ...store.crawl.results import WorkResult
from ..compat.engine import Engine
from .attempts import Attempt, Attempts, Reporter, RetryLog, Route
from .claims import Claim, Claims
from .refusals import IN_A_ROW, Errbacks, Evidence, HttpCache, Refusals, is_unreachable
from .sites import Recent, Sites, site_of
from .tracker import Tracker

# How long a refused request waits for others to show whose fault it was, and if none is due.
MAX_WAIT_SECONDS, IDLE_SECONDS = 10, 0.3
# An overloaded site may leave a few requests hanging, and refuse the rest at once.
MAX_REFUSALS_WHILE_ONE_HANGS = 40
# How many waiting requests are looked at in search of a probe that is unlike the refused ones.
MAX_PASSED_OVER = 20
# A page that is put back more often than this is itself what the site refuses.
MAX_RETURNS = 5
# A Retry-After can ask for minutes, and Scrapy's own retries still follow.
MAX_RETURNS_FOR_RETRY_AFTER = 2
# The meta key of a retry whose page was found to be at fault. It has the retry's number.
_IS_BROKEN = "_fleet_is_broken"
# How many pages in a row must fail, with no item passing, before the crawl rests.
PAGES_IN_A_ROW, PAGES_IN_A_ROW_FOR_BAD_ITEMS = 5, 50
# How long a failed page waits for other pages to show whose fault it was, and if none is due.
PIPELINE_WAIT_SECONDS, PIPELINE_IDLE_SECONDS = 30, 1
_BAD_ITEM_ERRORS = (LookupError, ValueError, TypeError, AttributeError, ArithmeticError)
# What database drivers and validators call them.
_BAD_ITEM_NAMES = {"IntegrityError", "DataError", "WriteError", "ValidationError", "AssertionError"}


class _Refused(NamedTuple):
    """`retry` is the request that a middleware has made to try again, if any."""

    request: Request
    retry: Request | None
    claim: Claim
    refusal: Refusal
    sent_at: float
    at: float
    decided: Deferred[None]


@dataclass
class _Doubt:
    """The refused requests of one route that are kept back."""

    refused: list[_Refused] = field(default_factory=list)
    is_reporting: bool = False


class Outages:
    """It goes only by the crawl's own requests. A refused one is kept back from its retry, callback
    and errback. An answer to a later request over the same route shows that the page is broken. If
    many more are refused first, or there is nothing else to try, Redis decides whether it rests."""

    def __init__(
        self,
        crawler: Crawler,
        engine: Engine,
        claims: Claims,
        tracker: Tracker,
        sites: Sites,
        attempts: Attempts,
        reporter: Reporter,
    ) -> None:
        assert crawler.spider
        self._engine, self._claims, self._tracker = engine, claims, tracker
        self._sites, self._attempts, self._reporter = sites, attempts, reporter
        self._refusals = Refusals(crawler.settings, crawler.spider)
        self.cache = HttpCache(engine, tracker.running, self._refusals)
        self._errbacks, self._evidence = Errbacks(), Evidence()
        self._retry_log = RetryLog(attempts)
        self._doubts: dict[Route, _Doubt] = {}
        self._returns: Recent[int] = Recent()
        self._passed_over: Recent[set[tuple[int, str]]] = Recent()  # By site.
        self._busy_at = 0.0

    def tick(self, *, work_is_waiting: bool) -> None:
        kept = sum(len(doubt.refused) for doubt in self._doubts.values())
        if work_is_waiting or len(self._tracker.running) > kept:
            self._busy_at = time.monotonic()
        for route in list(self._doubts):
            self._advance(route)

    def hand_back(self) -> None:
        for route in list(self._doubts):
            self._settle(route, "rest")

    def withholds(self, claim: Claim, request: Request) -> bool:
        """Ends the claim if its site was given up, or if another request may be a better probe."""
        if claim.fails_as:
            is_hopeless = self._evidence.in_a_row(claim.kind) >= IN_A_ROW
            if not (is_hopeless or claim.fails_as.startswith(PIPELINE_RAISED)):
                return False
            claim.fail(claim.fails_as, "it was not sent")
            self._claims.finish(claim)
        elif claim.is_probe and self._passes_over(claim):
            self._claims.put_back_in_line(claim)
            self._ask_for_next_probe(claim)
        else:
            return False
        del self._tracker.running[request]
        return True

    def _passes_over(self, claim: Claim) -> bool:
        seen = self._passed_over.pop(claim.site, set())
        is_search_over = _page(claim) in seen or len(seen) >= MAX_PASSED_OVER
        if is_search_over or not self._evidence.in_a_row(claim.kind):
            return False
        self._passed_over.put(claim.site, seen | {_page(claim)})
        return True

    def _ask_for_next_probe(self, claim: Claim) -> None:
        self._claims.outbox.add(WorkResult.next_probe(claim.site, claim.own_slot))

    def download_ended(self, result: Any, request: Request, proceed: Callable[[], Any]) -> Any:
        def log_and_proceed() -> Any:
            self._retry_log.release(request)
            return proceed()

        return self._judge(result, request, log_and_proceed)

    def _judge(self, result: Any, request: Request, proceed: Callable[[], Any]) -> Any:
        claim, attempt = self._tracker.running.get(request), self._attempts.take(request)
        # What the middlewares made of it comes first: they unpack it, and may have mended it.
        outcome = result if isinstance(result, Response) else attempt.outcome if attempt else None
        refusal = self._refusals.of(outcome)
        is_ban = refusal is not None and refusal.kind == "ban"
        is_handled = not is_ban and self._refusals.is_handled(request, outcome)
        self.cache.download_ended(request, may_store=is_handled or not refusal)
        if claim is None or claim not in self._claims.held:
            return proceed()
        is_broken = _take_mark(request)
        if isinstance(result, Request):
            _take_mark(result)
        if not attempt or not (refusal or attempt.is_answer_in(result)):
            if refusal and is_ban:
                self._fail(claim, refusal, "it matched `ban`, and nothing rested for it")
            if claim.is_probe:  # It says nothing of the site, as when the HTTP cache answered it.
                self._ask_for_next_probe(claim)
        elif not refusal:
            self._answered(claim, request, attempt)
        elif is_handled or (not is_ban and self._errbacks.handles(request, result)):
            if claim.is_probe:
                self._reporter.recovered(site_of(request))
        elif not is_ban and self._is_for_errback(claim, request, result):
            self._errbacks.watch(claim, request, result, partial(self._tried, claim, refusal))
        else:
            retry = result if isinstance(result, Request) else None
            refusal = replace(refusal, wait=attempt.retry_after)
            times = attempt.sent_at, time.monotonic()
            refused = _Refused(request, retry, claim, refusal, *times, Deferred())
            self._refused(refused, attempt.route, is_broken=is_broken)
            return refused.decided.addCallback(lambda _: proceed())
        return proceed()

    def _is_for_errback(self, claim: Claim, request: Request, result: object) -> bool:
        is_shut_out = claim.is_probe and self._sites.held_for_all.get(claim.site, False)
        return is_shut_out and self._errbacks.is_untried(request, result)

    def _tried(self, claim: Claim, refusal: Refusal, is_handled: bool) -> None:
        if is_handled:
            self._reporter.recovered(claim.site)
        else:
            self._claims.put_back_in_line(claim)
            self._reporter.refused(claim.site, refusal, lambda verdict: None)

    def _answered(self, claim: Claim, request: Request, attempt: Attempt) -> None:
        self._reporter.note_answer()
        if claim.is_probe or claim.fails_as:
            self._reporter.recovered(site_of(request))
        if (route := attempt.route) is None:
            return
        self._returns.pop(_page(claim), None)
        self._evidence.note_answer(route.site, route, claim.kind, attempt.sent_at)
        self._attempts.note_answer(route)
        self._settle(route, "proceed", before=attempt.sent_at)

    def _refused(self, refused: _Refused, route: Route | None, *, is_broken: bool) -> None:
        claim, refusal = refused.claim, refused.refusal
        is_ban, returns = refusal.kind == "ban", self._returns.get(_page(claim), 0)
        most = MAX_RETURNS_FOR_RETRY_AFTER if refusal.wait else MAX_RETURNS
        may_return = returns < most + self._attempts.proxy_count and not claim.fails_as
        if route is None:  # Over the project's own proxy, the next attempt may take another.
            self._act(refused, "rest" if is_ban and may_return else "proceed")
            return
        is_broken = is_broken or self._evidence.is_broken(route, claim.kind)
        self._evidence.note_refusal(route, claim.kind, claim.url, is_new=not (returns or is_broken))
        # What failed while its site was well is no sign of an outage by itself.
        is_sign = is_ban or refusal.wait or not is_broken or self._attempts.is_resting(route)
        if claim.is_probe or (may_return and is_sign):
            self._doubts.setdefault(route, _Doubt()).refused.append(refused)
            self._advance(route)
        else:
            self._act(refused, "proceed")

    def _advance(self, route: Route) -> None:
        if (doubt := self._doubts.get(route)) is None:
            return
        is_held = self._sites.pause_left(route.site) > 0
        # With these, the site has said what it thinks of this route.
        telling = [r for r in doubt.refused if r.refusal.kind == "ban" or r.refusal.wait]
        if self._engine.is_closing or (is_held and not telling):
            self._settle(route, "rest")
        if doubt.is_reporting or not doubt.refused:
            return
        first, last, now = doubt.refused[0], (telling or doubt.refused)[-1], time.monotonic()
        if telling or self._needs_no_more_evidence(route, doubt):
            self._refuse(route, last)
        elif now - max(last.at, self._busy_at) > IDLE_SECONDS or now - first.at > MAX_WAIT_SECONDS:
            # Scrapy's own retries come first. Work that `fleet retry` put back has had its rest.
            if all(each.retry or each.claim.is_retry for each in doubt.refused):
                self._settle(route, None)
            else:
                self._refuse(route, last)

    def _needs_no_more_evidence(self, route: Route, doubt: _Doubt) -> bool:
        if not self._evidence.has_answered(route.site) or self._attempts.is_bypassed(route):
            return True
        # A site is often slower to answer than to refuse.
        may_answer = self._attempts.is_awaiting(route.site, sent_before=doubt.refused[-1].sent_at)
        enough = MAX_REFUSALS_WHILE_ONE_HANGS if may_answer else IN_A_ROW
        has_probe = any(each.claim.is_probe for each in doubt.refused)
        return has_probe or self._evidence.in_a_row(route) >= enough

    def _refuse(self, route: Route, last: _Refused) -> None:
        doubt, evidence, refusal = self._doubts[route], self._evidence, last.refusal
        has_answered = evidence.has_answered(route.site)
        is_plain = has_answered or refusal.kind != "outage"
        if self._attempts.rest_proxy(route, refusal, is_plain=is_plain):
            # What may be a dead domain does not try each proxy, but must meet one that works.
            most = MAX_RETURNS if self._attempts.proxy_may_be_down(route) else 1
            is_new = all(self._returns.get(_page(each.claim), 0) < most for each in doubt.refused)
            self._settle(route, "rest" if is_plain or is_new else "proceed")
            return
        doubt.is_reporting = True
        has_worked = any(evidence.may_have_worked(route.site, r.claim.kind) for r in doubt.refused)
        is_many = evidence.in_a_row(route) >= IN_A_ROW
        is_likely = refusal.kind == "ban" or refusal.wait > 0 or (has_worked and is_many)
        if route.proxy is not None:
            refusal = replace(refusal, wait=self._attempts.wait_for_a_proxy(route.site))

        def decided(verdict: Verdict) -> None:
            if self._doubts.get(route) is doubt:
                self._settle(route, verdict)

        self._reporter.refused(
            route.site,
            refusal,
            decided,
            has_answered=has_answered,
            is_likely=is_likely,
            is_confirmed=has_answered and has_worked and is_unreachable(refusal),
        )

    def _settle(self, route: Route, verdict: Verdict | None, before: float = float("inf")) -> None:
        """Act on the requests that were refused before that time."""
        if (doubt := self._doubts.get(route)) is None:
            return
        settled = [each for each in doubt.refused if each.at < before]
        doubt.refused = doubt.refused[len(settled) :]
        if not doubt.refused:
            del self._doubts[route]
        for refused in settled:
            self._act(refused, verdict)

    def _act(self, refused: _Refused, verdict: Verdict | None) -> None:
        """With no verdict, it goes on to its retry, which is then doubted in turn."""
        claim, refusal, retry = refused.claim, refused.refusal, refused.retry
        if verdict == "rest":
            if not claim.is_probe:
                self._returns.put(_page(claim), self._returns.get(_page(claim), 0) + 1)
            self._claims.put_back_in_line(claim)  # As it was queued, so this spends no retry.
            self._retry_log.drop(refused.request)
        elif verdict == "give up":
            self._fail(claim, refusal, "the site did not come back within give_up_after")
        elif refusal.kind == "ban":
            self._fail(claim, refusal, "it matched `ban`, and resting did not help")
        elif retry and (verdict or claim.is_retry):
            retry.meta[_IS_BROKEN] = retry.meta.get("retry_times", 0)
        refused.decided.callback(None)

    def _fail(self, claim: Claim, refusal: Refusal, detail: str) -> None:
        claim.fail(refusal.reason, detail)
        self._claims.finish(claim)


def _page(claim: Claim) -> tuple[int, str]:
    return claim.kind.narrow, claim.url


def _take_mark(request: Request) -> bool:
    """It is not for the spider to see, and `fleet retry` voids it by resetting the count."""
    return bool(request.meta.pop(_IS_BROKEN, None) == request.meta.get("retry_times", 0))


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
        elif now > min(
            self._busy_at + PIPELINE_IDLE_SECONDS, self._kept_since + PIPELINE_WAIT_SECONDS
        ):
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
