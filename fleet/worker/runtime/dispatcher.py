"""Gives the engine its work: a request for each claim, the spider's own start requests, and
`spider_idle` when the whole crawl has none."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred

from ...store.crawl.failures import SITE_BUDGET
from ...store.crawl.records import START_ERRORS
from ...store.crawl.results import WorkResult
from ..compat.downloader import reset_attempts
from ..compat.engine import Engine, StartRequests
from ..compat.redis_components import decode_request, guard_reading_seeds, restart_idle_timer
from ..compat.scraper import item_source
from .claims import STORED_BEFORE, Claim, Claims
from .links import Excluder
from .pace import Pace
from .sites import Sites, site_of
from .tracker import Tracker

# A long start() pauses after this many outputs until they are sent, which bounds memory.
MAX_UNSENT = 2000

logger = logging.getLogger("fleet")


class Dispatcher:
    """Turns a claim into a request. A bad seed or queue entry fails only itself.

    A seed usually makes one `dont_filter` request. That is the `lone_seed_request`, which skips the
    queue and runs under the seed's claim. Any other requests from a seed are queued.
    """

    def __init__(
        self,
        queue: Any,
        claims: Claims,
        tracker: Tracker,
        sites: Sites,
        pace: Pace,
        excluder: Excluder,
    ) -> None:
        self._spider, self._queue = queue.spider, queue
        self._claims, self._tracker, self._sites = claims, tracker, sites
        self._pace, self._excluder = pace, excluder
        self._has_budget = bool(self._spider.crawler.settings.getint(SITE_BUDGET))
        self.lone_seed_request: Request | None = None

    def start(self, claim: Claim) -> Request | None:
        """Returns None if the claim leaves nothing to download."""
        request = self._start_seed(claim) if claim.is_seed else self._start_request(claim)
        if request is None:
            self._claims.finish(claim)
        return request

    def url_of(self, claim: Claim) -> str:
        """Works without building the request, which may fail."""
        if claim.is_seed:
            return claim.payload.decode(errors="replace")
        try:
            return str(self._queue.serializer.loads(claim.payload)["url"])
        except Exception:
            return "(unreadable)"

    def _start_request(self, claim: Claim) -> Request | None:
        try:
            request = self._load(claim)
        except Exception as error:  # Such as a callback that this release no longer has.
            claim.url = self.url_of(claim)
            logger.error("Cannot load the queued request for %s: %s", claim.url, error)
            claim.fail("cannot be loaded", f"{type(error).__name__}: {error}")
            return None
        if request is None:
            return None
        carried = request.meta.pop(STORED_BEFORE, [])
        claim.stored_before = claim.stored_before or carried
        if claim.is_retry:
            reset_attempts(request)
        if self._park(claim, request):
            return None
        self._tracker.begin(claim, request)
        self._spider.crawler.stats.inc_value("scheduler/dequeued/redis")
        return request

    def _load(self, claim: Claim) -> Request | None:
        request: Request = decode_request(self._queue, claim.payload)
        return request

    def _start_seed(self, claim: Claim) -> Request | None:
        spider, claim.url = self._spider, self.url_of(claim)
        try:
            made = spider.make_request_from_data(spider.server.get_encoder().decode(claim.payload))
            requests = list(made) if isinstance(made, Iterable) else [made] if made else []
            if not all(isinstance(request, Request) for request in requests):
                raise TypeError("make_request_from_data gave something other than requests")
        except Exception as error:
            logger.error("Bad seed %.200r", claim.payload, exc_info=True)
            claim.fail("bad seed", f"{type(error).__name__}: {error}")
            return None
        if not requests:
            claim.fail("bad seed", "make_request_from_data made no request of it")
        lone = requests[0] if len(requests) == 1 and requests[0].dont_filter else None
        if lone and self._park(claim, lone):
            return None
        self.lone_seed_request = lone
        for request in requests:
            self._tracker.schedule(request, claim)
        self.lone_seed_request = None
        if not claim.has_children:
            claim.fail("seed ignored", "dropped before it was scheduled, as offsite requests are")
        return lone if lone in self._tracker.running else None

    def _park(self, claim: Claim, request: Request) -> bool:
        """Returns True if the request is not to be sent now. Redis can only guess at a site and a
        download slot, so work that it guessed wrong may have to go to another line."""
        sites, site, slot = self._sites, site_of(request), self._pace.slot_name(request)
        is_from_its_line, claim.site = claim.was_parked and claim.site == site, site
        if self._excluder.drops_claimed(claim, request):
            return True
        if not is_from_its_line:
            claim.fails_as = ""
        elif claim.fails_as:
            return False
        if claim.is_probe and is_from_its_line:
            sites.end_pause(site)  # This worker's clock may lag.
            return False
        is_held = sites.belongs_in_line(request) and (
            not is_from_its_line or sites.pause_left(site)
        )
        # Only a site's own line counts a request against its budget.
        is_held = is_held or (self._has_budget and not is_from_its_line)
        if not is_held and (slot == claim.slot or self._pace.has_room_for(request)):
            return False
        self._claims.hand_back(claim, park_for=site, slot="" if slot == site else slot)
        return True


class Starter:
    """Runs the spider's own start requests, on the one worker that Redis chose for that."""

    def __init__(self, crawler: Crawler, engine: Engine, claims: Claims, tracker: Tracker) -> None:
        self._engine, self._claims, self._tracker = engine, claims, tracker
        self._requests = StartRequests(crawler)
        self._waiting: list[Deferred[None]] = []
        self.claim: Claim | None = None

    def begin(self, claim_id: str) -> None:
        self.claim = Claim(claim_id, url="start()")
        self._claims.held.add(self.claim)
        deferred_from_coro(self._run(self.claim))

    def resume(self, *, work_is_waiting: bool) -> None:
        is_due = not (work_is_waiting and self._requests.are_lazy)
        if is_due and len(self._claims.outbox) < MAX_UNSENT:
            waiting, self._waiting = self._waiting, []
            for deferred in waiting:
                deferred.callback(None)

    async def _run(self, claim: Claim) -> None:
        sent = 0
        item_source.set(claim)
        try:
            async for output in await self._requests.outputs():
                if claim not in self._claims.held or self._engine.is_closing:
                    return  # Another worker will run start() again from the top.
                if isinstance(output, Request):
                    self._tracker.schedule(output, claim)
                elif output is not None:
                    await self._requests.process_item(output)
                sent += 1
                if sent % MAX_UNSENT == 0:
                    self._waiting.append(Deferred())
                    await maybe_deferred_to_future(self._waiting[-1])
        except CloseSpider as closing:
            self._claims.fail_as_closed(claim, closing.reason)
            self._claims.finish(claim)  # First, as an older Scrapy may close at once.
            self._engine.close(closing.reason, is_error=getattr(closing, "error", False))
        except Exception as error:
            logger.exception("Error while reading start requests")
            self._claims.outbox.add(WorkResult.increment(START_ERRORS).under(claim.id))
            claim.fail(f"start raised {type(error).__name__}", error)
        self._claims.finish(claim)


class Idleness:
    """Lets `spider_idle` fire only when the whole crawl is idle, and not just this worker.

    A `spider_idle` handler may add work, so the worker tells Redis that it is *busy* until the
    handlers have run after its latest result. A crawl is not done while any worker is busy.
    """

    def __init__(self, crawler: Crawler, engine: Engine, claims: Claims) -> None:
        self._spider, self._engine, self._claims = crawler.spider, engine, claims
        self._crawl_has_work = True
        # How many results Redis has confirmed: by now, and by the last `spider_idle`.
        self._confirmed = 0
        self._confirmed_when_idle: int | None = None
        crawler.signals.connect(self._spider_idle, signals.spider_idle)

    @property
    def has_work(self) -> bool:
        claims = self._claims
        return self._crawl_has_work or bool(claims.held) or claims.outbox.added > self._confirmed

    @property
    def is_busy(self) -> bool:
        return bool(self._claims.held) or self._confirmed_when_idle != self._claims.outbox.added

    def update(self, *, crawl_has_work: bool, confirmed: int) -> None:
        self._crawl_has_work, self._confirmed = crawl_has_work, confirmed

    def tick(self, *, can_go_idle: bool) -> None:
        if self.has_work:
            restart_idle_timer(self._spider)
        elif not can_go_idle:
            self._confirmed_when_idle = self._confirmed
        elif self.is_busy:
            # Only once. Extensions count idle signals, and rely on Scrapy's 5 s between them.
            self._engine.wake()

    def stay_busy_while_reading_seeds(self, announce: Callable[[], bool]) -> None:
        """For a spider that pops its own seeds: the crawl must not look done while it has them."""

        def become_busy() -> bool:
            self._confirmed_when_idle = None
            return announce()

        guard_reading_seeds(self._spider, become_busy)

    def _spider_idle(self) -> None:
        confirmed = self._confirmed

        def after_all_handlers() -> None:
            self._confirmed_when_idle = confirmed

        self._engine.call_from_thread(after_all_handlers)
