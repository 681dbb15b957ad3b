"""What both of the runtime's schedulers do: start the work that Redis gives, and report on it."""

import time
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings

from ...store.crawl.coverage import UNIQUE
from ...store.crawl.failures import KILLED, SITE_BUDGET
from ...store.crawl.items import Delivery
from ...store.crawl.kept import keeps_all
from ...store.crawl.lease import MAX_COOKIE_BYTES, Lease, WorkerState
from ...store.crawl.politeness import SHARED_DELAY
from ...store.crawl.script import MAX_FAILURES, CrawlScript
from ...store.project.spiders import TRIAL, SpiderInfo
from ...store.project.trust import INCREMENTAL
from ...store.trail import Tracking
from ..compat.components import FORCED, add_component, path_of
from ..compat.downloader import (
    Downloader,
    downloader_middlewares,
    fetch_robots_txt_apart,
    wrap_cache_store,
    wrap_sending,
)
from ..compat.engine import Engine
from ..compat.items import (
    ChangeEncoder,
    watch_export_errors,
    watch_passed_items,
    watch_yielded_items,
)
from ..compat.media import watch_media_failures
from ..compat.redis_components import ItemDiversion, stop_reading_seeds
from ..compat.scraper import (
    route_output,
    watch_close_spider,
    watch_errbacks,
    watch_filters,
    watch_sitemaps,
    wrap_download_end,
)
from ..compat.self_test import Group
from ..extensions.browser import Browsers
from ..extensions.files import SavedFiles
from ..extensions.items import Inspector
from ..extensions.proxy import Proxy
from ..extensions.reports import waiting_for_permit
from ..job import Job
from .attempts import Attempts, Reporter
from .claims import Claim, Claims, PrefetchQueue
from .dispatcher import Dispatcher, Idleness
from .files import FailedFiles
from .incremental import Incremental
from .items import Audit, Items, Unique
from .keeper import Keeper
from .links import Excluder, take_shortcuts
from .outages import Outages
from .pace import DEFAULT_ROOM, Pace
from .pages import Pages
from .rate_limiter import RateLimiter, SharedDelays
from .refusals import RobotsWatch
from .replay import Replayer
from .sites import AllowanceClient, Sites
from .syncer import RoundTrip, Syncer
from .tracker import Tracker
from .trail import Trail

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
    diversion: ClassVar[ItemDiversion]
    proxy: ClassVar[Proxy | None]
    browsers: ClassVar[Browsers | None] = None
    saved_files: ClassVar[SavedFiles | None] = None
    supports_skip_dupefilter_once: ClassVar[bool] = True
    spider: Any

    @classmethod
    def install(
        cls, settings: BaseSettings, job: Job, info: SpiderInfo, proxy: Proxy | None
    ) -> None:
        """Before the engine is built. What needs an engine is in `_install_hooks`."""
        cls.job, cls.info, cls.proxy = job, info, proxy
        cls.diversion = ItemDiversion(job.store.client)
        settings.set("SCHEDULER", path_of(cls), FORCED)
        # Or the requests that wait for their sites would count as responses, and hold up the rest.
        settings.set("RESPONSE_ROUGH_SIZE", 0, "default")
        if settings.get(UNIQUE) and info.own_outputs:
            Unique.install(settings, info.own_outputs)
        Keeper.install(settings)
        if cls._is_incremental(settings):
            Incremental.install(settings)
        if job.replay:
            Replayer.install(settings)
        elif settings.getbool("ROBOTSTXT_OBEY") and cls._works("robots"):
            add_component(settings, "DOWNLOADER_MIDDLEWARES", RobotsWatch, -1000)

    @classmethod
    def _works(cls, hooks: Group) -> bool:
        return hooks not in cls.info.failed_hooks

    @classmethod
    def _is_incremental(cls, settings: BaseSettings) -> bool:
        """A lasting crawl is not, as it could not begin again if a site had lied."""
        is_fit = cls.job.run and not cls.job.replay and TRIAL not in cls.job.settings
        has_hooks = cls._works("reuse") and (
            cls._works("cache") or not settings.getbool("HTTPCACHE_ENABLED")
        )
        return bool(is_fit and has_hooks and settings.getbool(INCREMENTAL) and keeps_all(settings))

    def _assemble(self, claims: Claims, queue: Any, dispatcher: type[Dispatcher]) -> None:
        job, info, crawler = self.job, self.info, self.spider.crawler
        settings = crawler.settings
        concurrency = settings.getint("CONCURRENT_REQUESTS") or UNLIMITED_CONCURRENCY
        self._max_hold = settings.getfloat("FLEET_MAX_HOLD_SECONDS", MAX_HOLD_SECONDS)
        crawl = job.crawl_id(self.spider.name)
        self._records = records = job.store.crawl(crawl, info.keys)
        delivery = Delivery(job.store.client, job.store.names, crawl)
        self._delivery = delivery if info.delivers_items else None
        self._engine = engine = Engine(crawler)
        self._downloader = downloader = Downloader(crawler)
        self._work_is_waiting, self._announced_isolated = True, ""

        # From Redis to the engine
        self._claims, self._prefetch = claims, PrefetchQueue(claims, concurrency)
        self._tracker = tracker = Tracker(crawler, engine, claims, self.proxy)
        self._idleness = Idleness(crawler, engine, claims)
        self._excluder = Excluder(claims)
        self._pace = pace = Pace(downloader, concurrency)
        self._sites = sites = Sites(settings, claims.outbox, job.host, is_replay=bool(job.replay))
        self._dispatcher = dispatcher(queue, claims, tracker, sites, pace, self._excluder)
        self._failed_files = FailedFiles(queue, claims, self.saved_files)
        self._syncer = self._new_syncer(crawler)

        # To the site and back
        hurry, delays = self._syncer.hurry, None
        if settings.getbool(SHARED_DELAY):
            delays = SharedDelays(crawler, downloader, sites, claims.outbox, job.id)
        self._limiter = RateLimiter(
            engine, downloader, sites, pace, tracker, concurrency, hurry, crawl, delays
        )
        reporter = Reporter(job, self.spider.name, records.rests, settings, engine, hurry)
        self._reporter = reporter
        self._attempts = Attempts(tracker.running, sites, reporter, self.proxy)
        self._outages = Outages(crawler, engine, claims, tracker, sites, self._attempts, reporter)
        self._pages = Pages(crawler, tracker, self.browsers) if self.browsers else None
        self._replayer = job.replay and Replayer(
            crawler, job, job.replay, claims, tracker, self._limiter.downloads
        )
        keeping = job.despite_outage(records.kept.keeping)
        self._incremental = None
        if self._is_incremental(settings):
            self._incremental = Incremental(crawler, job, claims, tracker, keeping.run)
        self._keeper = Keeper(crawler, job, claims, tracker, keeping, self._incremental)

        # Items
        starts_unclaimed = info.own_scheduler or settings.getbool("FLEET_START_PER_WORKER")
        audit = Audit(crawler, engine, claims, tracker, self.diversion, starts_unclaimed)
        inspector = Inspector(crawler, job, records.coverage)
        self._trail = None
        if tracking := Tracking.of(settings):
            names = job.names(self.spider.name)
            encoder = ChangeEncoder(settings, info.feed, inspector.note_type)
            self._trail = Trail(crawler, tracking, names, claims, tracker, encoder)
        self._items = Items(crawler, claims, audit, info, inspector, self._delivery, self._trail)
        if Unique.places:
            earlier = job.despite_outage(records.coverage.identities)
            identity_of = partial(inspector.identity_of, key=info.keys.items or "")
            Unique.open(claims, tracker.claim_of_current_item, identity_of, earlier)

        self._install_hooks(crawler)
        job.metrics.append(self._metrics)

    def _install_hooks(self, crawler: Crawler) -> None:
        """Each hook is installed once, here, in the order that a request meets them."""
        tracker, limiter, outages = self._tracker, self._limiter, self._outages
        if self.info.takes_seeds:
            stop_reading_seeds(self.spider)
        else:
            self._idleness.stay_busy_while_reading_seeds(self._syncer.announce)
        self._downloader.replace_active_set(limiter.downloads)
        fetch_robots_txt_apart(crawler)
        for middleware in downloader_middlewares(crawler):
            if isinstance(middleware, RobotsWatch):
                middleware.hand_back_queued = self._hand_back_queued
        crawler.signals.connect(limiter.reached_slot, signals.request_reached_downloader)
        # An attempt begins only when its permit has come, and a proxy is chosen only then.
        proxy = [self.proxy] if self.proxy else []
        elsewhere: list[Any] = [self._replayer, *proxy] if self._replayer else proxy
        last: list[Any] = [self._keeper, self._incremental] if self._incremental else [self._keeper]
        wrap_sending(crawler, [limiter, self._attempts, *proxy, *last], elsewhere)
        if self._works("cache"):
            wrap_cache_store(crawler, outages.cache.storing)
            if self._incremental:
                wrap_cache_store(crawler, self._incremental.caching)
        # A refused request may go back to Redis, and its callback must then never run.
        stages: list[Any] = [outages.download_ended, tracker.download_ended]
        if self._trail:
            stages.insert(1, self._trail.download_ended)
        if pages := self._pages:
            stages = [pages.close_unused, *stages, pages.confirm]
        if self._replayer:
            stages.append(self._replayer.download_ended)
        wrap_download_end(crawler, stages)
        watch_errbacks(crawler, tracker.request_failed)
        if self._works("sitemaps"):
            watch_sitemaps(self.spider, tracker.invalid_sitemap)
        watch_close_spider(crawler, tracker.spider_closing)
        if self._works("filters"):
            watch_filters(crawler, tracker.filtered)
        route_output(crawler, tracker.schedule_output)
        if self._works("media"):
            watch_media_failures(crawler, self._failed_files.add)
        self.diversion.store = self._items.store
        watch_passed_items(crawler, self._items.passed)
        if keeps_all(crawler.settings) or (self._replayer and TRIAL in self.job.settings):
            watch_yielded_items(crawler, self._keeper.note_item)
        if self._works("feeds"):
            watch_export_errors(crawler, tracker.feed_error)
        crawler.signals.connect(self._send_last_results, signals.engine_stopped)

    def _new_syncer(self, crawler: Crawler) -> Syncer:
        job, engine = self.job, self._engine
        return Syncer(
            self._lease(crawler),
            self._claims.outbox,
            self._state,
            self._pace.take_changes,
            lambda: self._limiter.asks,
            AllowanceClient(job, self._sites, engine).exchange,
            lambda: engine.call_from_thread(self._tick),
            job.fail,
            self._max_hold,
        )

    def _lease(self, crawler: Crawler) -> Lease:
        job, info, settings = self.job, self.info, crawler.settings
        max_failures = settings.getint("FLEET_MAX_FAILURES", MAX_FAILURES)
        return Lease(
            CrawlScript(job.store.client, job.names(self.spider.name), info.keys, max_failures),
            # A job that was scheduled with curl may share its id with another.
            job=job.id if job.spec else f"{job.id}~{uuid.uuid4().hex[:8]}",
            seconds=max(settings.getfloat("FLEET_LEASE_SECONDS", LEASE_SECONDS), MIN_LEASE_SECONDS),
            takes_seeds=info.takes_seeds,
            has_start=info.starts_once and not info.own_scheduler,
            dupefilter=job.spec.dupefilter if job.spec else None,
            max_cookie_bytes=settings.getint("FLEET_MAX_COOKIE_BYTES", MAX_COOKIE_BYTES),
            host=job.host,
            site_budget=settings.getint(SITE_BUDGET),
            closes_when_done=bool(job.run and info.keys.start),
            delivery=self._delivery,
        )

    def _enqueue(self, request: Request, parent: Claim | None) -> bool:
        raise NotImplementedError

    def _take_shortcuts(self, is_duplicate: Callable[[Request], bool] | None) -> None:
        """A duplicate that the trail has yet to note must reach the scheduler."""
        if self._trail and is_duplicate:
            is_duplicate = partial(self._trail.can_do_without, is_duplicate)
        take_shortcuts(self.spider.crawler, is_duplicate)

    def _leave(self) -> None:
        self._keeper.flush()
        self._syncer.leave()
        self._keeper.wait()
        self._reporter.close()
        self._claims.held.clear()  # Or an unfinished start() would seem to send later items.

    def _send_last_results(self) -> None:
        """Scrapy closes its scheduler before `spider_closed`, whose handlers may send items."""
        self._keeper.flush()
        if self._claims.outbox:
            self._syncer.leave()
        self._keeper.wait()

    def has_pending_requests(self) -> bool:
        return self._idleness.has_work

    def enqueue_request(self, request: Request) -> bool:
        parent = self._tracker.parent
        if parent:
            parent.has_children = True
        if parent and request is self._dispatcher.lone_seed_request:
            self._tracker.begin(parent, request)
            return True
        if self._replayer and self._replayer.is_unwanted(parent):
            return False
        if self._incremental:
            self._incremental.note_listed(request, parent)
        is_queued = not self._excluder.drops_new(request) and self._enqueue(request, parent)
        if is_queued and self._trail:
            self._trail.queued(request, parent)
        elif self._trail:
            self._trail.repeated(request, parent)
        return is_queued

    def _next_claimed(self) -> Request | None:
        request = None
        while request is None and self._prefetch and not self._limiter.reserves_last_slot:
            claim = self._prefetch.pop()
            request = None if self._failed_files.takes(claim) else self._dispatcher.start(claim)
            if request and self._outages.withholds(claim, request):
                request = None
            self._pace.started(claim.slot, request)
        return request

    def _metrics(self) -> dict[str, Any]:
        outcomes = self._claims.outcomes
        counts = {"succeeded": outcomes["succeeded"], "failed": outcomes["failed"]}
        return counts | {"waiting_for": self._syncer.error}

    def _state(self) -> WorkerState:
        """Runs on the syncer's thread, so it only reads."""
        isolated, failure = self._prefetch.isolated, ""
        if isolated:
            url, detail = self._dispatcher.url_of(isolated), "it died or froze three times"
            failure = self._claims.failure_record(url, KILLED, detail, isolated.referrer)
        free_slots = self._prefetch.free_slots(len(self._limiter.downloads))
        return WorkerState(
            free_slots=free_slots if self._engine.takes_requests else 0,
            is_busy=self._idleness.is_busy or (not self.job.run and self._keeper.is_writing),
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
        self._keeper.follow(answer.keeping)
        if not (self.job.run or answer.crawl_has_work):  # Its run ends, and its workers stay.
            self._keeper.flush()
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
        self._hand_back_queued()
        self._limiter.hand_back()
        self._outages.hand_back()

    def _hand_back_queued(self, server: str = "") -> None:
        if self._works("queues"):
            self._tracker.hand_back_queued(self._downloader, server)
