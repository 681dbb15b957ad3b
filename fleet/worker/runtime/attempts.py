"""What came back for each request before any middleware saw it, over which route, and what Redis
is told of that."""

import logging
import sys
import time
from collections.abc import Callable, Container
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple

from redis import RedisError
from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings

from ...store.client.connection import is_outage
from ...store.crawl.politeness import (
    GIVE_UP_SECONDS,
    GIVE_UP_SETTING,
    WHOLE_CRAWL,
    Refusal,
    Rests,
    Verdict,
)
from ..compat.downloader import has_own_proxy
from ..compat.engine import Engine
from ..extensions.proxy import Proxy
from ..job import Job
from .sites import Sites, site_of

# Scrapyd starts a job up to 5 s late, so at first some hosts have no worker yet.
_STARTING_SECONDS = 15
# A worker may be cut off until its first answer, and after this many refusals with none.
_REFUSALS_TO_DOUBT = 20

logger = logging.getLogger("fleet")


class Reporter:
    """Tells Redis of refusals and recoveries, from a thread, and brings its verdicts back. These
    calls are rare and need an answer, so they don't travel with the syncer's."""

    def __init__(
        self,
        job: Job,
        spider: str,
        rests: Rests,
        settings: BaseSettings,
        engine: Engine,
        hurry: Callable[[], None],
    ) -> None:
        self._job, self._spider, self._rests = job, spider, rests
        self._engine, self._hurry = engine, hurry
        self._give_up_after = settings.getfloat(GIVE_UP_SETTING, GIVE_UP_SECONDS)
        self._thread = ThreadPoolExecutor(1, "fleet-reporter")
        self._started = time.monotonic()
        self._refusals_in_a_row = _REFUSALS_TO_DOUBT

    def note_answer(self) -> None:
        self._refusals_in_a_row = 0

    def refused(
        self, site: str, refusal: Refusal, then: Callable[[Verdict], None], **evidence: bool
    ) -> None:
        """See Rests.report for the evidence."""
        self._refusals_in_a_row += 1
        may_be_cut_off = site != WHOLE_CRAWL and self._refusals_in_a_row > _REFUSALS_TO_DOUBT

        def report() -> Verdict:
            return self._rests.report(
                site,
                self._job.host,
                refusal,
                may_be_cut_off=may_be_cut_off,
                give_up_after=self._give_up_after,
                expected_hosts=self._expected_hosts(),
                **evidence,
            )

        def answered(verdict: Verdict | None) -> None:
            name = "the crawl" if site == WHOLE_CRAWL else site
            if verdict == "rest":
                logger.info("Resting %s: %s", name, refusal.reason)
            elif verdict == "give up":
                # Only an outage would have added to log_count/ERROR under `scrapy crawl`.
                level = logging.ERROR if refusal.kind == "outage" else logging.WARNING
                logger.log(level, "Giving up on %s: %s", name, refusal.reason)
            then(verdict or "rest")  # Without Redis, putting the requests back loses nothing.

        self._call(report, answered)

    def proxy_refused(self, site: str, proxy: str, refusal: Refusal) -> None:
        logger.info("Resting the proxy %s for %s: %s", proxy, site, refusal.reason)
        self._call(partial(self._rests.note_proxy, site, self._job.host, proxy, refusal))

    def recovered(self, site: str, proxy: str = "") -> None:
        self._call(partial(self._rests.end, site, self._job.host, proxy))

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _expected_hosts(self) -> tuple[str, ...]:
        if self._job.run or time.monotonic() - self._started > _STARTING_SECONDS:
            return ()
        desired = self._job.store.spiders.desired_states().get(self._spider)
        return tuple(desired.started_hosts) if desired else ()

    def _call(self, action: Callable[[], Any], then: Callable[[Any], None] | None = None) -> None:
        def finish(call: Future[Any]) -> None:
            if (error := call.exception()) is None:
                verdict = call.result()
            elif isinstance(error, RedisError) and is_outage(error):
                verdict = None
            else:
                logger.error("Could not report a refusal", exc_info=error)
                verdict = "proceed"
            if then:
                then(verdict)
            self._hurry()  # The next answer brings the change to the holds.

        self._engine.when_done(self._thread.submit(action), finish)


class Route(NamedTuple):
    """`proxy` is a position in the inventory's list of proxies, if that has several."""

    site: str
    proxy: int | None


class Attempt(NamedTuple):
    """It has no `route` if the project chose its proxy, as the next attempt may take any other."""

    route: Route | None
    sent_at: float
    outcome: Response | BaseException | None
    retry_after: float

    def is_answer_in(self, result: object) -> bool:
        """Not so for an error that the HTTP cache has replaced with an old page."""
        if not isinstance(self.outcome, Response):
            return False
        is_cached = isinstance(result, Response) and "cached" in result.flags
        return not is_cached or self.outcome.status == HTTPStatus.NOT_MODIFIED


class Attempts:
    def __init__(
        self, running: Container[Request], sites: Sites, reporter: Reporter, proxy: Proxy | None
    ) -> None:
        self._running, self._sites, self._reporter = running, sites, reporter
        self._proxy = proxy if proxy and len(proxy.pool) > 1 else None
        self.proxy_count = len(self._proxy.pool) if self._proxy else 0
        self._sent_at: dict[Request, float] = {}
        self._ended: dict[Request, Attempt] = {}

    def take(self, request: Request) -> Attempt | None:
        return self._ended.pop(request, None)

    def has_ended(self, request: Request) -> bool:
        """Whether its response or error is on its way through the downloader middlewares."""
        return request in self._ended

    def is_awaiting(self, site: str, sent_before: float) -> bool:
        return any(at < sent_before and site_of(each) == site for each, at in self._sent_at.items())

    def is_resting(self, route: Route) -> bool:
        return self._sites.pause_left(route.site) > 0 or self.is_bypassed(route)

    def is_bypassed(self, route: Route) -> bool:
        """Whether its proxy is resting, and another stands in for it."""
        if self._proxy is None or route.proxy is None:
            return False
        pool = self._proxy.pool
        return pool.is_resting(route.site, route.proxy) and pool.has_other(route.site, route.proxy)

    def proxy_may_be_down(self, route: Route) -> bool:
        if self._proxy is None or route.proxy is None:
            return False
        return self._proxy.pool.may_be_down(route.proxy)

    def rest_proxy(self, route: Route, refusal: Refusal, *, is_plain: bool) -> bool:
        """Returns whether the site has another proxy to try. Only a plain refusal is reported."""
        if self._proxy is None or route.proxy is None:
            return False
        wait = self._proxy.pool.rest(route.site, route.proxy)
        if is_plain:
            address = self._proxy.addresses[route.proxy]
            self._reporter.proxy_refused(route.site, address, replace(refusal, wait=wait))
        return self._proxy.pool.has_other(route.site, route.proxy)

    def note_answer(self, route: Route) -> None:
        if self._proxy is None or route.proxy is None:
            return
        if self._proxy.pool.recover(route.site, route.proxy):
            self._reporter.recovered(route.site, self._proxy.addresses[route.proxy])

    def wait_for_a_proxy(self, site: str) -> float:
        return self._proxy.pool.wait_for_any(site) if self._proxy else 0

    def before_sending(self, request: Request) -> None:
        self._sent_at[request] = time.monotonic()

    def after_sending(self, request: Request, response: Response | None) -> None:
        route = self._route_of(request)
        wait = self._sites.asked_to_wait(response) if route and response is not None else 0
        if route and wait:
            self._obey_retry_after(route, wait)
        sent_at = self._sent_at.pop(request, 0)
        if request in self._running:
            # Without a response, this runs while the download's error is being raised.
            outcome = sys.exc_info()[1] if response is None else response
            self._ended[request] = Attempt(route, sent_at, outcome, wait)

    def _route_of(self, request: Request) -> Route | None:
        if (has_own_proxy(request) and request.meta["proxy"]) or not (site := site_of(request)):
            return None
        return Route(site, self._proxy.used_for(request) if self._proxy else None)

    def _obey_retry_after(self, route: Route, seconds: float) -> None:
        if self._proxy is None or route.proxy is None:
            self._sites.obey_retry_after(route.site, seconds)
            return
        self._proxy.pool.rest(route.site, route.proxy, at_least=seconds)
        if wait := self.wait_for_a_proxy(route.site):
            self._sites.hold(route.site, wait, only_here=True)


class RetryLog:
    """Scrapy logs an error as it gives up retrying a request. If that is then put back, it has not
    failed yet, and must not add to log_count/ERROR. So the record waits until this is known."""

    def __init__(self, attempts: Attempts) -> None:
        self._attempts = attempts
        self._held: dict[Request, logging.LogRecord] = {}
        self._logger = logging.getLogger("scrapy.downloadermiddlewares.retry")
        self._logger.addFilter(self)

    def filter(self, record: logging.LogRecord) -> bool:
        args = record.args if record.levelno > logging.DEBUG else None
        request = args.get("request") if isinstance(args, dict) else None
        if isinstance(request, Request) and self._attempts.has_ended(request):
            self._held[request] = record
            return False
        return True

    def release(self, request: Request) -> None:
        if record := self._held.pop(request, None):
            self._logger.callHandlers(record)

    def drop(self, request: Request) -> None:
        self._held.pop(request, None)
