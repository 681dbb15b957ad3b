"""Tells a site's outage or ban from a broken page, and has the site or the route to it rest.

A refused request is kept back from its retry, callback and errback until that is known. Any later
answer over the same route shows that the page is broken. Without one, a *check* fetches a page
that has worked before, and the route rests if that is refused too.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from ...store.crawl.rests import Refusal, Verdict
from ..compat.engine import Engine
from ..compat.scraper import wrap_download_end
from ..extensions.proxy import PINNED_PROXY
from .attempts import Attempt, Attempts, Route
from .claims import Claim, Claims
from .errbacks import Errbacks
from .recent import Recent
from .refusals import Refusals
from .reporter import Reporter
from .sites import Sites, referrer_of, site_of
from .tracker import CHECK, HandedBack, Tracker

CHECK_AFTER_REFUSALS, CHECK_AFTER_SECONDS = 5, 1
# An overloaded site may leave the check hanging, and refuse the rest at once.
MAX_REFUSALS_DURING_CHECK = 100
# A page that is put back more often than this is itself what the site refuses.
MAX_RETURNS = 5
# A Retry-After can ask for minutes, and Scrapy's own retries still follow.
MAX_RETURNS_FOR_RETRY_AFTER = 2


class _Refused(NamedTuple):
    request: Request
    claim: Claim
    refusal: Refusal
    at: float
    decided: Deferred[None]


@dataclass
class _Doubt:
    """The refused requests of one route, and what they are waiting for."""

    refused: list[_Refused] = field(default_factory=list)
    is_checking: bool = False
    is_reporting: bool = False


class Outages:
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
        self._errbacks = Errbacks()
        self._doubts: dict[Route, _Doubt] = {}
        self._good_pages: Recent[str] = Recent()
        self._returns: Recent[int] = Recent()
        # By site: the page that worked, if this worker's last probe was one that may be broken.
        self._next_probes: Recent[str] = Recent()
        wrap_download_end(crawler, self._download_ended)

    def tick(self) -> None:
        for route in list(self._doubts):
            self._advance(route)

    def hand_back(self) -> None:
        for route in list(self._doubts):
            self._settle(route, "rest")

    def probes_in_place_of(self, claim: Claim, request: Request) -> bool:
        """Every second probe is a page that has worked, as all that are left may be broken."""
        if not (url := self._next_probes.pop(site := site_of(request), None)):
            return False
        del self._tracker.running[request]
        self._claims.put_back_in_line(claim)

        self._check(request, url, None, partial(self._probed, site))
        return True

    def _probed(self, site: str, refusal: Refusal | None) -> None:
        if refusal:
            self._reporter.refused(site, refusal, False, lambda verdict: None)
        else:
            self._reporter.recovered(site)

    def _download_ended(self, result: Any, request: Request, proceed: Callable[[], Any]) -> Any:
        claim, attempt = self._tracker.running.get(request), self._attempts.take(request)
        if claim is None or claim not in self._claims.held:
            return proceed()
        # What the middlewares made of it comes first: they unpack it, and may have mended it.
        outcome = result if isinstance(result, Response) else attempt.outcome if attempt else None
        refusal = self._refusals.of(outcome)
        is_ban = refusal is not None and refusal.kind == "ban"
        if attempt and not refusal and isinstance(attempt.outcome, Response):
            self._answered(claim, request, attempt)
        elif not refusal:
            return proceed()
        elif not is_ban and (
            self._refusals.is_handled(request, outcome) or self._errbacks.handles(request, result)
        ):
            if claim.is_probe:
                self._reporter.recovered(site_of(request))
        elif not is_ban and self._is_for_errback(claim, request, result):
            self._errbacks.watch(claim, request, result, partial(self._tried, claim, refusal))
        elif attempt and attempt.route and self._may_return(claim, request, attempt, refusal):
            return self._keep_back(claim, request, attempt, refusal).addCallback(
                lambda _: proceed()
            )
        elif is_ban:  # Over the project's own proxy, the next attempt may take another.
            if attempt and not attempt.route and self._may_return(claim, request, attempt, refusal):
                self._return(claim, request)
            else:
                self._fail(claim, refusal, "it matched `ban`, and nothing rested for it")
        return proceed()

    def _is_for_errback(self, claim: Claim, request: Request, result: object) -> bool:
        is_shut_out = claim.is_probe and self._sites.held_for_all.get(claim.site, False)
        return is_shut_out and self._errbacks.is_untried(request, result)

    def _tried(self, claim: Claim, refusal: Refusal, is_handled: bool) -> None:
        if not is_handled:
            self._claims.put_back_in_line(claim)
        self._probed(claim.site, None if is_handled else refusal)

    def _answered(self, claim: Claim, request: Request, attempt: Attempt) -> None:
        self._reporter.note_answer()
        if claim.is_probe:
            self._next_probes.pop(site_of(request), None)
            self._reporter.recovered(site_of(request))
        if (route := attempt.route) is None:
            return
        if request.method == "GET" and 200 <= attempt.status < 300:
            self._good_pages.put(route.site, request.url)
        self._attempts.note_answer(route)
        if route in self._doubts:
            self._settle(route, "proceed", before=attempt.sent_at)

    def _may_return(
        self, claim: Claim, request: Request, attempt: Attempt, refusal: Refusal
    ) -> bool:
        if claim.is_probe:
            return True
        most = MAX_RETURNS_FOR_RETRY_AFTER if attempt.retry_after else MAX_RETURNS
        if self._returns.get(request.url, 0) >= most + self._attempts.proxy_count:
            return False
        if refusal.kind == "ban" or not request.meta.get("retry_times"):
            return True
        # It failed before while its site was well, so it is no sign of an outage by itself.
        route = attempt.route
        return route is not None and (route in self._doubts or self._attempts.is_resting(route))

    def _keep_back(
        self, claim: Claim, request: Request, attempt: Attempt, refusal: Refusal
    ) -> Deferred[None]:
        assert attempt.route
        refusal = replace(refusal, wait=attempt.retry_after)
        refused = _Refused(request, claim, refusal, time.monotonic(), Deferred())
        self._doubts.setdefault(attempt.route, _Doubt()).refused.append(refused)
        self._advance(attempt.route)
        return refused.decided

    def _advance(self, route: Route) -> None:
        if (doubt := self._doubts.get(route)) is None:
            return
        is_held = self._sites.pause_left(route.site) > 0
        # These need no check: the site has said what it thinks of this route.
        telling = [r for r in doubt.refused if r.refusal.kind == "ban" or r.refusal.wait]
        if self._engine.is_closing or (is_held and not telling):
            self._settle(route, "rest")
        if doubt.is_reporting or not doubt.refused:
            return
        last = (telling or doubt.refused)[-1]
        page, refusal = self._good_page(last.request), last.refusal
        if any(each.claim.is_probe for each in doubt.refused):
            if page:
                self._next_probes.put(route.site, page)
            self._refuse(route, refusal, is_confirmed=refusal.kind == "ban")
        elif telling or not page or self._attempts.is_bypassed(route):
            self._refuse(route, refusal, is_confirmed=refusal.kind == "ban" or bool(page))
        elif doubt.is_checking:
            if len(doubt.refused) >= MAX_REFUSALS_DURING_CHECK:
                self._refuse(route, refusal, is_confirmed=True)
        elif (
            len(doubt.refused) >= CHECK_AFTER_REFUSALS
            or time.monotonic() - doubt.refused[0].at >= CHECK_AFTER_SECONDS
        ):
            doubt.is_checking = True
            checked = partial(self._checked, route, doubt, time.monotonic())
            self._check(last.request, page, route.proxy, checked)

    def _good_page(self, request: Request) -> str | None:
        site = site_of(request)
        if page := self._good_pages.get(site):
            return page
        # Another worker may have fetched the page that linked here.
        referrer = referrer_of(request) or ""
        is_link = referrer.startswith(("http://", "https://"))
        return referrer if is_link and site_of(Request(referrer)) == site else None

    def _check(
        self, like: Request, url: str, proxy: int | None, then: Callable[[Refusal | None], None]
    ) -> None:
        """It has the headers and meta of a refused request, so also its cookie jar and handler."""
        meta = like.meta | {CHECK: True, PINNED_PROXY: proxy}
        meta |= dict.fromkeys(("dont_retry", "dont_cache", "dont_redirect"), True)
        check = like.replace(url=url, method="GET", body=b"", meta=meta)

        def ended(result: Response | Failure) -> None:
            outcome = result.value if isinstance(result, Failure) else result
            if isinstance(outcome, HandedBack):  # The site began to rest before it could be sent.
                self._settle(Route(site_of(check), proxy), "rest")
            else:
                then(self._refusals.of(outcome))

        self._engine.download(check).addBoth(ended)

    def _checked(self, route: Route, doubt: _Doubt, began: float, refusal: Refusal | None) -> None:
        if self._doubts.get(route) is not doubt or doubt.is_reporting:  # It came too late.
            return
        doubt.is_checking = False
        if refusal:
            self._refuse(route, refusal, is_confirmed=True)
        else:
            self._attempts.note_answer(route)
            self._settle(route, "proceed", before=began)
            self._advance(route)

    def _refuse(self, route: Route, refusal: Refusal, *, is_confirmed: bool) -> None:
        doubt = self._doubts[route]
        is_plain = is_confirmed or refusal.kind == "block"
        if self._attempts.rest_proxy(route, refusal, is_plain=is_plain):
            # What may be a dead domain does not try each proxy, but must meet one that works.
            most = MAX_RETURNS if self._attempts.proxy_may_be_down(route) else 1
            is_new = all(self._returns.get(each.request.url, 0) < most for each in doubt.refused)
            self._settle(route, "rest" if is_plain or is_new else "proceed")
            return
        doubt.is_reporting = True
        if route.proxy is not None:
            refusal = replace(refusal, wait=self._attempts.wait_for_a_proxy(route.site))

        def decided(verdict: Verdict) -> None:
            if self._doubts.get(route) is doubt:
                self._settle(route, verdict)

        self._reporter.refused(route.site, refusal, is_confirmed, decided)

    def _settle(self, route: Route, verdict: Verdict, before: float = float("inf")) -> None:
        """Act on the requests that were refused before that time."""
        if (doubt := self._doubts.get(route)) is None:
            return
        settled = [each for each in doubt.refused if each.at < before]
        doubt.refused = doubt.refused[len(settled) :]
        if not doubt.refused:
            del self._doubts[route]
        for request, claim, refusal, _, decided in settled:
            if verdict == "give up":
                self._fail(claim, refusal, "the site did not come back within give_up_after")
            elif verdict == "rest" or refusal.kind == "ban":
                self._return(claim, request)
            decided.callback(None)

    def _return(self, claim: Claim, request: Request) -> None:
        """It goes back as it was queued, so this attempt spends none of its retries."""
        if not claim.is_probe:
            self._returns.put(request.url, self._returns.get(request.url, 0) + 1)
        self._claims.put_back_in_line(claim)

    def _fail(self, claim: Claim, refusal: Refusal, detail: str) -> None:
        claim.fail(refusal.reason, detail)
        self._claims.finish(claim)
