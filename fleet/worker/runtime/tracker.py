"""Follows each started request through Scrapy, until all that it leads to has been handled."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.spidermiddlewares.httperror import HttpError
from twisted.internet.defer import maybeDeferred
from twisted.python.failure import Failure

from ..internals import Engine, item_source
from ..proxy import proxy_for
from .incoming import STORED_BEFORE
from .ledger import Claim, Ledger


class HandedBack(IgnoreRequest):
    """This request went back to Redis before it was sent."""


class Tracker:
    def __init__(self, crawler: Crawler, engine: Engine, ledger: Ledger) -> None:
        self._settings = crawler.settings
        self._engine = engine
        self._ledger = ledger
        self._by_source: dict[int, Claim] = {}
        self.running: dict[Request, Claim] = {}
        self.parent: Claim | None = None
        engine.wrap_download_end(self._download_ended)
        engine.watch_errbacks(self._request_failed)
        engine.route_output(self._schedule_output)
        crawler.signals.connect(self._spider_error, signals.spider_error)
        crawler.signals.connect(self._item_error, signals.item_error)

    def begin(self, claim: Claim, request: Request) -> None:
        claim.url = request.url
        self.running[request] = claim

    def schedule(self, request: Request, parent: Claim | None) -> None:
        """Schedule a request through the engine. The scheduler reads `parent` meanwhile."""
        self._as_parent(parent, lambda: self._engine.crawl(request))

    def claim_of_current_item(self) -> Claim | None:
        return self._by_source.get(id(item_source.get()))

    def hand_back_unsent(self) -> None:
        for request, download in self._engine.take_unsent(self.running):
            self._ledger.release(self.running[request])
            download.errback(HandedBack())

    def give_up(self, request: Request, park_for: str | None = None) -> bool:
        """Return an unsent request to Redis. False for a download that has no claim of its own."""
        claim = self.running.get(request)
        if claim and park_for:
            self._ledger.park(claim, park_for)
        elif claim:
            self._ledger.release(claim)
        return claim is not None

    @property
    def has_abandoned(self) -> bool:
        """Whether Scrapy still waits on a request that was given up, and so never goes idle."""
        return any(claim not in self._ledger.held for claim in self._by_source.values())

    def fail_overdue(self, max_hold: float) -> None:
        """A callback or pipeline that waits forever must not keep the crawl from ending."""
        deadline = time.monotonic() - max_hold
        for request, claim in list(self.running.items()):
            if claim.scraping_since is not None and claim.scraping_since < deadline:
                claim.fail("held too long", f"its callback or items took over {max_hold:g} s")
                self._ledger.finish(self.running.pop(request))

    def _download_ended(self, result: Any, request: Request, proceed: Callable[[], Any]) -> Any:
        claim = self.running.get(request)
        if claim is None:
            return proceed()
        if claim not in self._ledger.held:  # Whatever the middlewares made of it, it is not ours.
            del self.running[request]
            return None

        def finish(outcome: Any) -> Any:
            if isinstance(outcome, Failure):
                claim.fail(f"Scrapy raised {_name(outcome)}", outcome.value)
            self._by_source.pop(id(result), None)
            self.running.pop(request, None)
            self._ledger.finish(claim)
            return outcome

        if isinstance(result, Request):  # A redirect or a retry, which is scheduled at once.
            if claim.stored_before:
                result.meta[STORED_BEFORE] = claim.stored_before
            return maybeDeferred(self._as_parent, claim, proceed).addBoth(finish)
        self._by_source[id(result)] = claim
        claim.outcome, claim.scraping_since = "succeeded", time.monotonic()
        return maybeDeferred(proceed).addBoth(finish)

    def _as_parent(self, claim: Claim | None, action: Callable[[], Any]) -> Any:
        outer, self.parent = self.parent, claim
        try:
            return action()
        finally:
            self.parent = outer

    def _schedule_output(self, request: Request, source: object) -> None:
        claim = self._by_source.get(id(source))
        if claim and claim.awaits_errback and request.dont_filter and request.url == claim.url:
            claim.failure, claim.outcome = None, "passed"  # The errback is retrying it.
        self.schedule(request, claim)

    def _request_failed(self, request: Request, failure: Failure) -> None:
        claim, error = self.running.get(request), failure.value
        if claim is None:
            return
        claim.awaits_errback = True
        if isinstance(error, HttpError):
            claim.fail(f"HTTP {error.response.status}")
        elif not isinstance(error, IgnoreRequest):
            proxy = proxy_for(request, self._settings)
            claim.fail(_name(failure), f"through the proxy {proxy}: {error}" if proxy else error)
        elif "max redirections" in str(error):
            claim.fail("too many redirects")
        elif claim.is_seed:
            claim.fail("seed ignored", error)
        else:  # By robots.txt or a middleware, as the project wants.
            claim.outcome = "passed"

    def _spider_error(self, failure: Failure, response: object) -> None:
        if claim := self._by_source.get(id(response)):
            claim.fail(f"callback raised {_name(failure)}", failure.value)

    def _item_error(self, failure: Failure, response: object) -> None:
        if claim := self._by_source.get(id(response)):
            claim.fail(f"pipeline raised {_name(failure)}", failure.value)


def _name(failure: Failure) -> str:
    return type(failure.value).__name__
