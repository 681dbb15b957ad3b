"""What both of the runtime's schedulers do: start the work that Redis gives, and report on it."""

import time
import uuid
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings

from ...store.crawl.coverage import UNIQUE
from ...store.crawl.failures import SITE_BUDGET
from ...store.crawl.items import Delivery
from ...store.crawl.lease import MAX_COOKIE_BYTES, Lease, WorkerState
from ...store.crawl.politeness import SHARED_DELAY
from ...store.crawl.script import MAX_FAILURES, CrawlScript
from ...store.project.spiders import SpiderInfo
from ..compat.downloader import Downloader, downloader_middlewares
from ..compat.engine import Engine
from ..compat.redis_components import ItemDiversion, stop_reading_seeds
from ..extensions.items import Inspector
from ..extensions.proxy import Proxy
from ..extensions.reports import waiting_for_permit
from ..job import Job
from .attempts import Attempts, Reporter
from .claims import Claim, Claims, PrefetchQueue
from .dispatcher import Dispatcher, Idleness
from .items import Audit, Items, Unique
from .links import Excluder
from .outages import Outages
from .pace import DEFAULT_ROOM, Pace
from .rate_limiter import RateLimiter, SharedDelays
from .refusals import RobotsWatch
from .sites import AllowanceClient, Sites
from .syncer import RoundTrip, Syncer
from .tracker import Tracker

# Short enough that other workers take over a dead one's requests well within 30 s.
LEASE_SECONDS = 15
MIN_LEASE_SECONDS = 1
MAX_HOLD_SECONDS = 900
# Stands in for CONCURRENT_REQUESTS = 0, which is no limit.
UNLIMITED_CONCURRENCY = 256


class RuntimeScheduler:
    """A subclass calls `_assemble` as it opens, adds its own parts, and starts the syncer."""

    job: ClassVar[Job]
    info: ClassVar[SpiderInfo]
    items: ClassVar[ItemDiversion]
    proxy: ClassVar[Proxy | None]
    spider: Any

    @classmethod
    def install(
        cls, settings: BaseSettings, job: Job, info: SpiderInfo, proxy: Proxy | None, priority: int
    ) -> None:
        cls.job, cls.info, cls.items = job, info, ItemDiversion(job.store.client)
        cls.proxy = proxy
        if settings.get(UNIQUE) and info.own_outputs:
            Unique.install(settings, info.own_outputs, priority)
        settings.set("SCHEDULER", f"{cls.__module__}.{cls.__name__}", priority)
        RobotsWatch.install(settings, priority)

    def _assemble(self, spider: Any, claims: Claims) -> None:
        crawler: Crawler = spider.crawler
        settings, info = crawler.settings, self.info
        self._crawl = self.job.crawl_id(spider.name)
        self._records = self.job.store.crawl(self._crawl, info.keys)
        self._engine = engine = Engine(crawler)
        self._downloader = downloader = Downloader(crawler)
        self._claims = claims
        concurrency = settings.getint("CONCURRENT_REQUESTS") or UNLIMITED_CONCURRENCY
        self._prefetch = PrefetchQueue(claims, concurrency)
        self._tracker = tracker = Tracker(crawler, engine, claims, self.proxy)
        self._excluder = Excluder(claims)
        self._idleness = Idleness(crawler, engine, claims)
        self._work_is_waiting = True
        self._announced_isolated = ""
        self._max_hold = settings.getfloat("FLEET_MAX_HOLD_SECONDS", MAX_HOLD_SECONDS)
        client, names = self.job.store.client, self.job.store.names
        self._delivery = Delivery(client, names, self._crawl) if info.delivers_items else None
        self._pace = pace = Pace(downloader, concurrency)
        self._sites = sites = Sites(settings, claims.outbox, self.job.host)
        self._syncer = Syncer(
            self._lease(crawler),
            claims.outbox,
            self._state,
            pace.take_changes,
            lambda: self._limiter.asks,
            AllowanceClient(self.job, sites, engine).exchange,
            lambda: engine.call_from_thread(self._tick),
            self.job.fail,
            self._max_hold,
        )
        self._watch_for_outages(crawler, sites)
        self._dispatcher = self._new_dispatcher(claims, tracker, sites, pace, self._excluder)
        delays, hurry = None, self._syncer.hurry
        if settings.getbool(SHARED_DELAY):
            delays = SharedDelays(crawler, downloader, sites, claims.outbox, self.job.id)
        self._limiter = RateLimiter(
            engine, downloader, sites, pace, tracker, concurrency, hurry, self._crawl, delays
        )
        crawler.signals.connect(self._limiter.reached_slot, signals.request_reached_downloader)
        starts_unclaimed = info.own_scheduler or settings.getbool("FLEET_START_PER_WORKER")
        audit = Audit(crawler, engine, claims, tracker, self.items, starts_unclaimed)
        inspector = Inspector(crawler, self.job, self._records.coverage)
        self.items.store = Items(crawler, claims, audit, info, inspector, self._delivery).store
        crawler.signals.connect(self._send_last_results, signals.engine_stopped)
        if Unique.places:
            earlier = self.job.despite_outage(self._records.coverage.identities)
            identity_of = partial(inspector.identity_of, key=info.keys.items or "")
            Unique.open(claims, tracker.claim_of_current_item, identity_of, earlier)
        self.job.metrics.append(self._metrics)
        if info.takes_seeds:
            stop_reading_seeds(spider)
        else:
            self._idleness.stay_busy_while_reading_seeds(self._syncer.announce)

    def _new_dispatcher(self, *parts: Any) -> Dispatcher:
        raise NotImplementedError

    def _enqueue(self, request: Request, parent: Claim | None) -> bool:
        raise NotImplementedError

    def _leave(self) -> None:
        self._syncer.leave()
        self._reporter.close()
        self._claims.held.clear()  # Or an unfinished start() would seem to send later items.

    def _send_last_results(self) -> None:
        """Scrapy closes its scheduler before `spider_closed`, whose handlers may send items."""
        if self._claims.outbox:
            self._syncer.leave()

    def has_pending_requests(self) -> bool:
        return self._idleness.has_work

    def enqueue_request(self, request: Request) -> bool:
        parent = self._tracker.parent
        if parent:
            parent.has_children = True
        if parent and request is self._dispatcher.lone_seed_request:
            self._tracker.begin(parent, request)
            return True
        return not self._excluder.drops_new(request) and self._enqueue(request, parent)

    def _next_claimed(self) -> Request | None:
        request = None
        while request is None and self._prefetch and not self._limiter.reserves_last_slot:
            claim = self._prefetch.pop()
            request = self._dispatcher.start(claim)
            if request and self._outages.withholds(claim, request):
                request = None
            self._pace.started(claim.slot, request)
        return request

    def _watch_for_outages(self, crawler: Crawler, sites: Sites) -> None:
        job, engine, claims, tracker = self.job, self._engine, self._claims, self._tracker
        name, hurry = self.spider.name, self._syncer.hurry
        rests = self._records.rests
        self._reporter = reporter = Reporter(job, name, rests, crawler.settings, engine, hurry)
        attempts = Attempts(self._downloader, tracker.running, sites, reporter, self.proxy)
        self._outages = Outages(crawler, engine, claims, tracker, sites, attempts, reporter)
        for middleware in downloader_middlewares(crawler):
            if isinstance(middleware, RobotsWatch):
                middleware.hand_back_queued = partial(tracker.hand_back_queued, self._downloader)

    def _lease(self, crawler: Crawler) -> Lease:
        store, info, settings = self.job.store, self.info, crawler.settings
        max_failures = settings.getint("FLEET_MAX_FAILURES", MAX_FAILURES)
        names = store.names.crawl(self._crawl)
        seconds = max(settings.getfloat("FLEET_LEASE_SECONDS", LEASE_SECONDS), MIN_LEASE_SECONDS)
        script = CrawlScript(store.client, names, info.keys, max_failures)
        # A job that was scheduled with curl may share its id with another.
        holder = self.job.id if self.job.spec else f"{self.job.id}~{uuid.uuid4().hex[:8]}"
        dupefilter = self.job.spec.dupefilter if self.job.spec else None
        has_start = info.starts_once and not info.own_scheduler
        lease = Lease(script, holder, seconds, info.takes_seeds, has_start, dupefilter)
        return replace(
            lease,
            host=self.job.host,
            site_budget=settings.getint(SITE_BUDGET),
            max_cookie_bytes=settings.getint("FLEET_MAX_COOKIE_BYTES", MAX_COOKIE_BYTES),
            closes_when_done=bool(self.job.run and info.keys.start),
            delivery=self._delivery,
        )

    def _metrics(self) -> dict[str, Any]:
        outcomes = self._claims.outcomes
        counts = {"succeeded": outcomes["succeeded"], "failed": outcomes["failed"]}
        return counts | {"waiting_for": self._syncer.error}

    def _state(self) -> WorkerState:
        """Runs on the syncer's thread, so it only reads."""
        isolated, failure = self._prefetch.isolated, ""
        if isolated:
            url, detail = self._dispatcher.url_of(isolated), "it died or froze three times"
            failure = self._claims.failure_record(
                url, "killed its worker", detail, isolated.referrer
            )
        free_slots = self._prefetch.free_slots(len(self._limiter.downloads))
        return WorkerState(
            free_slots=free_slots if self._engine.takes_requests else 0,
            is_busy=self._idleness.is_busy,
            isolated_claim=isolated.id if isolated else "",
            crash_failure=failure,
            demand=self._limiter.demand,
            default_room=DEFAULT_ROOM,
            exclusions_version=self._excluder.version,
        )

    def _tick(self) -> None:
        """Runs on the reactor, after each of the syncer's calls."""
        syncer = self._syncer
        syncer.reactor_seen = time.monotonic()
        while syncer.inbox:
            self._apply(syncer.inbox[0])
            syncer.inbox.popleft()  # Only now, as the syncer claims more once the inbox is empty.
        if self._engine.is_closing:
            self._wind_down()
        elif self._engine.is_running:  # If woken before that, it could close as idle.
            self._advance()

    def _wind_down(self) -> None:
        self._hand_back_unsent()

    def _advance(self) -> None:
        syncer = self._syncer
        if self._limiter.is_only_waiting and not self._syncer.error:
            self.spider.crawler.signals.send_catch_log(waiting_for_permit)
        if self._pace.tick() and self._work_is_waiting:
            syncer.hurry()
        self._outages.tick(work_is_waiting=self._work_is_waiting or self._limiter.is_only_waiting)
        self._prefetch.isolate_next_suspect(
            self._announced_isolated, is_anything_running=bool(self._tracker.running)
        )
        self._prefetch.resize()
        self._idleness.tick(can_go_idle=not self._tracker.has_abandoned)
        if self._prefetch:
            self._engine.wake()

    def _apply(self, trip: RoundTrip) -> None:
        answer = trip.answer
        self._idleness.update(crawl_has_work=answer.crawl_has_work, confirmed=trip.confirmed)
        self._work_is_waiting = answer.work_is_waiting
        self._announced_isolated = trip.state.isolated_claim
        self._limiter.update(trip)
        if answer.exclusions:
            self._excluder.follow(answer.exclusions)
            if any(map(self._excluder.matches, self._tracker.running)):
                self._hand_back_unsent()  # They may be waiting for a delay or a permit.
        for work in answer.work:
            self._prefetch.add(work)
            self._pace.claimed(work.slot)
        # An engine that is closed before it runs never stops. The next answer repeats the reason.
        if answer.close_reason and self._engine.is_running:
            self._engine.close(answer.close_reason)

    def _hand_back_unsent(self) -> None:
        self._prefetch.hand_back()
        self._tracker.hand_back_queued(self._downloader)
        self._limiter.hand_back()
        self._outages.hand_back()
