"""Follows each started request through Scrapy, until its callback and pipelines are done."""

import re
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.spidermiddlewares.httperror import HttpError
from scrapy.utils.httpobj import urlparse_cached
from twisted.internet.defer import maybeDeferred
from twisted.python.failure import Failure

from ...store.crawl.failures import DropCause
from ...store.crawl.results import WorkResult
from ..compat.browser import network_error
from ..compat.downloader import Downloader
from ..compat.engine import Engine, is_unfiltered
from ..compat.scraper import drop_cause, failure_behind, item_source, reason_to_close
from ..extensions.proxy import Proxy
from .claims import STORED_BEFORE, Claim, Claims
from .refusals import kind_of
from .sites import referrer_of

_MAX_DESTINATION_LENGTH = 150
_SIGN_IN_PATH = re.compile(r"/(log|sign)[-_]?(in|on)(\.\w+)?/?$", re.IGNORECASE)
# A session id or a token in a path: long, and with both letters and digits.
_TOKEN = re.compile(r"(?=[\w=]*\d)(?=[\w=]*[a-z])[\w=]{20,}", re.IGNORECASE)


class HandedBack(IgnoreRequest):
    """This request went back to Redis before it was sent."""


class Tracker:
    """While a request is being scheduled, `parent` is the claim that led to it."""

    def __init__(
        self, crawler: Crawler, engine: Engine, claims: Claims, proxy: Proxy | None
    ) -> None:
        self._proxy, self._engine, self._claims = proxy, engine, claims
        self.finish: Callable[[Claim], None] = claims.finish
        self.on_begin: Callable[[Claim, Request], None] = lambda claim, request: None
        self._by_source: dict[int, Claim] = {}  # By the id of a response or a failure.
        self.running: dict[Request, Claim] = {}
        self.parent: Claim | None = None
        crawler.signals.connect(self._spider_error, signals.spider_error)
        crawler.signals.connect(self._item_error, signals.item_error)
        crawler.signals.connect(self._item_ended, signals.item_scraped)
        crawler.signals.connect(self._item_ended, signals.item_dropped)

    def begin(self, claim: Claim, request: Request) -> None:
        claim.url, claim.referrer, claim.kind = request.url, referrer_of(request), kind_of(request)
        self.running[request] = claim
        self.on_begin(claim, request)

    def schedule(self, request: Request, parent: Claim | None) -> None:
        self._as_parent(parent, lambda: self._engine.crawl(request))

    def claim_of_current_item(self) -> Claim | None:
        return self.claim_of(item_source.get())

    def claim_of(self, source: object) -> Claim | None:
        """By the response or failure that its callback or errback was given."""
        return self._by_source.get(id(source))

    def hand_back_queued(self, downloader: Downloader, server: str = "") -> None:
        among = {each for each in self.running if server in ("", urlparse_cached(each).netloc)}
        for request, download in downloader.take_queued(among):
            self.hand_back(request)
            download.errback(HandedBack())

    def hand_back(self, request: Request, park_for: str | None = None) -> bool:
        """Return an unsent request to Redis. False for a download that the project awaits."""
        if claim := self.running.get(request):
            self._claims.hand_back(claim, park_for)
        return claim is not None

    @property
    def has_abandoned(self) -> bool:
        """Whether Scrapy still works on a request whose claim has ended, and so can't go idle."""
        return any(claim not in self._claims.held for claim in self._by_source.values())

    def fail_overdue(self, max_hold: float) -> None:
        """A callback or pipeline that waits forever must not keep the crawl from ending."""
        deadline = time.monotonic() - max_hold
        for request, claim in list(self.running.items()):
            if claim.scraping_since is not None and claim.scraping_since < deadline:
                claim.fail("held too long", f"its callback or items took over {max_hold:g} s")
                self._claims.finish(self.running.pop(request))

    def download_ended(self, result: Any, request: Request, proceed: Callable[[], Any]) -> Any:
        claim = self.running.get(request)
        if claim is None:
            return proceed()
        if isinstance(result, Failure) and self._engine.is_dropping_downloads:
            self._claims.hand_back(claim)
        if claim not in self._claims.held:  # It was handed back, or the lease was lost.
            del self.running[request]
            return None

        def finish(outcome: Any) -> Any:
            if isinstance(outcome, Failure):
                claim.fail(f"Scrapy raised {_name(outcome)}", outcome.value)
            self._by_source.pop(id(result), None)
            self.running.pop(request, None)
            if claim.before_finish:
                claim.before_finish()
            self.finish(claim)
            return outcome

        if isinstance(result, Request):  # A redirect or a retry, which is scheduled at once.
            if claim.stored_before:
                result.meta[STORED_BEFORE] = claim.stored_before
            claim.if_duplicate = self._drop_of(result, request)
            return maybeDeferred(self._as_parent, claim, proceed).addBoth(finish)
        if was_sent_to_sign_in(request) and (url := self._destination(request)):
            self._claims.outbox.add(WorkResult.sent_to_sign_in(url).under(claim.id))
        self._by_source[id(result)] = claim
        claim.outcome, claim.scraping_since = "succeeded", time.monotonic()
        if reason := reason_to_close(result):
            claim.outcome = "passed"
            self.spider_closing(reason, result)
        return maybeDeferred(proceed).addBoth(finish)

    def _drop_of(self, successor: Request, request: Request) -> WorkResult:
        if successor.meta.get("redirect_urls") == request.meta.get("redirect_urls"):
            return WorkResult.dropped("middleware")  # It sent it again without dont_filter.
        return WorkResult.dropped("duplicate_redirect", self._destination(successor))

    def _destination(self, request: Request) -> str:
        return self._claims.excerpt(destination(request) or "", _MAX_DESTINATION_LENGTH)

    def _as_parent(self, claim: Claim | None, action: Callable[[], Any]) -> Any:
        outer, self.parent = self.parent, claim
        try:
            return action()
        finally:
            self.parent = outer

    def schedule_output(self, request: Request, source: object) -> None:
        claim = self._by_source.get(id(source))
        if claim is None:
            self._claims.outbox.add(WorkResult.increment("unclaimed"))
        elif claim.awaits_errback and is_unfiltered(request) and request.url == claim.url:
            claim.failure, claim.outcome = None, "passed"  # The errback is retrying it.
        self.schedule(request, claim)

    def request_failed(self, request: Request, failure: Failure) -> None:
        claim, error = self.running.get(request), failure.value
        if claim is None:
            return
        if isinstance(error, HttpError):
            claim.fail(f"HTTP {error.response.status}")
        elif not isinstance(error, IgnoreRequest):
            proxy = self._proxy and self._proxy.address_for(request)
            claim.fail(_name(failure), f"through the proxy {proxy}: {error}" if proxy else error)
        elif reason := failure_behind(error):
            claim.fail(reason, error)
        elif claim.is_seed:
            claim.fail("seed ignored", error)
        else:  # Ignored on purpose, by robots.txt or a middleware.
            claim.outcome = "passed"
            self._claims.drops[claim.filtered_as or drop_cause(error)] += 1
        claim.awaits_errback = True

    def _item_ended(self, response: object) -> None:
        """A page whose errback gave an item has had its result. A retry would give it two."""
        if (claim := self.claim_of(response)) and claim.awaits_errback:
            claim.failure = None

    def filtered(self, request: Request, cause: DropCause) -> None:
        if claim := self.running.get(request):  # Its errback is next.
            claim.filtered_as = cause
        else:
            self._claims.drops[cause] += 1

    def spider_closing(self, reason: str, source: object) -> None:
        if claim := self.claim_of(source):
            self._claims.fail_as_closed(claim, reason)

    def invalid_sitemap(self, response: object) -> None:
        if claim := self.claim_of(response):
            claim.fail("invalid sitemap", "it is no sitemap, or unpacks past DOWNLOAD_MAXSIZE")

    def feed_error(self, error: Exception, response: object) -> None:
        if claim := self.claim_of(response):
            claim.fail(f"feed raised {type(error).__name__}", error)

    def _spider_error(self, failure: Failure, response: object) -> None:
        if claim := self.claim_of(response):
            claim.fail(f"callback raised {_name(failure)}", failure.value)

    def _item_error(self, failure: Failure, response: object) -> None:
        if claim := self.claim_of(response):
            claim.fail(f"pipeline raised {_name(failure)}", failure.value)


def _name(failure: Failure) -> str:
    return network_error(failure.value) or type(failure.value).__name__


def destination(request: Request) -> str | None:
    """Its URL without the parts that vary or may be secret.

    None unless it was redirected to another page. A change of scheme, host or last slash is none.
    """
    if not (earlier := request.meta.get("redirect_urls")):
        return None
    first, last = urlsplit(earlier[0]), urlsplit(request.url)
    if (first.path.rstrip("/"), first.query) == (last.path.rstrip("/"), last.query):
        return None
    path = _TOKEN.sub("***", last.path.partition(";")[0])
    return f"{last.scheme}://{last.netloc.rpartition('@')[2]}{path}"


def was_sent_to_sign_in(request: Request) -> bool:
    """Going by the page's name, or by a query that leads back, such as `?next=/wanted`."""
    if not (earlier := request.meta.get("redirect_urls")):
        return False
    wanted, last = unquote(urlsplit(earlier[0]).path), urlsplit(request.url)
    leads_back = wanted.strip("/") != "" and wanted in unquote(unquote(last.query))
    return leads_back or _SIGN_IN_PATH.search(last.path.partition(";")[0]) is not None
