"""Scrapy-Redis's scheduler, with leases. It keeps the keys, fingerprints and serialization."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

from scrapy import Request, signals
from scrapy import __version__ as scrapy_version
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings
from scrapy_redis.scheduler import Scheduler

from ...store.advice import NEWEST_TESTED_SCRAPY, on_one_worker
from ...store.crawl.cookies import NOT_SHARED, PER_WORKER
from ...store.crawl.lease import Lease, WorkerState
from ...store.crawl.results import WorkResult
from ...store.project.spiders import SpiderInfo
from ..compat.downloader import Jars, go_on_if_start_is_forbidden
from ..compat.redis_components import decode_request
from ..compat.scraper import ask_for_robots_sitemaps
from ..extensions.proxy import Proxy
from ..job import Job
from ..probe.spider_info import close_limits
from ..probe.state import state_of
from .claims import Claim, Claims
from .cookies import CookieGuard, CookieWatch, SharedCookies, may_keep_other_cookies
from .dispatcher import Dispatcher, Starter
from .items import FeedFlusher
from .links import EarlyDrop, Outgoing
from .outages import PipelineOutages
from .scheduler import RuntimeScheduler
from .syncer import RoundTrip
from .tracker import Tracker
from .watcher import Watcher

logger = logging.getLogger("fleet")


class CloseCounts:
    """For the CLOSESPIDER_* settings of a whole crawl, which closing.lua applies. They are
    committed with their page, so one that is fetched again counts once."""

    def __init__(self, crawler: Crawler, claims: Claims, tracker: Tracker) -> None:
        self._claims, self._tracker = claims, tracker
        crawler.signals.connect(self._item_scraped, signals.item_scraped)
        crawler.signals.connect(self._spider_error, signals.spider_error)

    def _item_scraped(self, response: object) -> None:
        self._claims.commit_with(self._tracker.claim_of(response), WorkResult.increment("scraped"))

    def _spider_error(self, response: object) -> None:
        claim = self._tracker.claim_of(response)
        self._claims.commit_with(claim, WorkResult.increment("spider_errors"))


class LeasingScheduler(RuntimeScheduler, Scheduler):  # type: ignore[misc]
    @classmethod
    def install(
        cls, settings: BaseSettings, job: Job, info: SpiderInfo, proxy: Proxy | None
    ) -> None:
        super().install(settings, job, info, proxy)
        EarlyDrop.install(settings)
        CookieWatch.install(settings)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Any:
        return cls.job.despite_outage(partial(super().from_crawler, crawler))

    def open(self, spider: Any) -> None:
        self.job.despite_outage(partial(super().open, spider))
        crawler, claims = spider.crawler, Claims(self.job)
        self._assemble(claims, self.queue, Dispatcher)
        engine, tracker, sites = self._engine, self._tracker, self._sites
        self._watcher = watcher = self._new_watcher(crawler, claims)
        if watcher and self._pages:
            self._pages.watch(watcher.found)
        self._cookies = self._open_cookies(crawler)
        self._outgoing = Outgoing(claims, self.queue, self.df, watcher, self.job.is_shared_run)
        if self._replayer:  # In about their first order, which is also how they are stored.
            self._outgoing.score_of = self._replayer.rank_of
        self._starter = Starter(crawler, engine, claims, tracker) if self.info.starts_once else None
        self._pipeline_outages = PipelineOutages(crawler, claims, tracker, sites, self._reporter)
        self._feeds = FeedFlusher(crawler, claims)
        if self.job.shares_limits and close_limits(crawler.settings):
            self._close_counts = CloseCounts(crawler, claims, tracker)
        if self._works("sitemaps"):
            ask_for_robots_sitemaps(spider)
        go_on_if_start_is_forbidden(crawler)
        crawler.signals.connect(self._engine_started, signals.engine_started)
        self._syncer.start()

    def close(self, reason: str) -> None:
        if hasattr(self, "_syncer") and self._syncer.is_alive():
            self._pipeline_outages.hand_back()
            self._feeds.flush()
            if self._watcher:
                self._watcher.look()
            self._leave()

    def next_request(self) -> Request | None:
        if self._lacks_cookies:
            return None
        request = self._next_claimed()
        if request and self._watcher:
            self._watcher.started(request, self._tracker.running[request])
        if self._prefetch.is_low and (self._work_is_waiting or self._claims.outbox):
            self._syncer.hurry()
        return request

    def _new_watcher(self, crawler: Crawler, claims: Claims) -> Watcher | None:
        if not self.info.is_watched:
            return None
        state = state_of(self.spider, self.job.folder)
        return Watcher(crawler, state, claims, partial(decode_request, self.queue))

    def _open_cookies(self, crawler: Crawler) -> SharedCookies | None:
        parts = self._claims, self._tracker, self._cookies_not_shared
        if not ((watch := CookieWatch.of(crawler)) and (jars := Jars.of(crawler))):
            if may_keep_other_cookies(crawler):
                self._cookies_not_shared()
            return None
        if self._works("cookies"):
            watch.cookies = SharedCookies(jars, *parts)
            crawler.signals.connect(watch.cookies.sending, signals.request_reached_downloader)
        elif not self.job.is_lone:
            watch.cookies = CookieGuard(*parts, self._leave_for_cookies, is_run=bool(self.job.run))
        return watch.cookies

    def _leave_for_cookies(self) -> None:
        why = f"it has cookies, which fleet can't share on Scrapy {scrapy_version}"
        install = f"install Scrapy {NEWEST_TESTED_SCRAPY} on the hosts, or upgrade fleet."
        if self.job.run:
            sentence = on_one_worker(self.spider.name, why, f"To share it, {install}")
            self._claims.outbox.add(WorkResult.run_alone(sentence))
        elif not self._engine.is_closing:
            error = f'This worker left, as {why}. Set cookies = "{PER_WORKER}", {install}'
            logger.critical(error)
            self.job.update(error=error)
            self._engine.close("shutdown")

    def _cookies_not_shared(self) -> None:
        if self._watcher:
            self._watcher.found("it keeps cookies where other workers can't get them")
        else:
            self._claims.outbox.add(WorkResult.increment(NOT_SHARED))

    def _lease(self, crawler: Crawler) -> Lease:
        lease = super()._lease(crawler)
        limits = close_limits(crawler.settings) if self.job.shares_limits else {}
        return replace(lease, keeps_repeats=self.job.is_shared_run, close_limits=limits)

    def _enqueue(self, request: Request, parent: Claim | None) -> bool:
        is_start = self._starter is not None and parent is self._starter.claim
        if not (is_start or (parent and parent.is_seed and not parent.download)):
            self._keeper.note_follower(request)
        if self._cookies:
            self._cookies.share_changes(request, parent)
        has_cookies = bool(self._cookies and self._cookies.replica)
        accepted = self._outgoing.add(request, parent, is_start=is_start, has_cookies=has_cookies)
        if accepted:
            self.stats.inc_value("scheduler/enqueued/redis")
        return accepted

    @property
    def _lacks_cookies(self) -> bool:
        return self._cookies is not None and not self._cookies.replica.is_current

    def _engine_started(self) -> None:
        self._take_shortcuts(self._outgoing.is_duplicate)
        if self._watcher:
            self._watcher.begin()

    def _state(self) -> WorkerState:
        since = self._cookies.replica.version if self._cookies else None
        return replace(super()._state(), cookies_since=since)

    def _wind_down(self) -> None:
        self._feeds.flush_if_due()
        super()._wind_down()

    def _advance(self) -> None:
        self._feeds.flush_if_due()
        if self._lacks_cookies:
            self._syncer.hurry()
        is_working = self._work_is_waiting or bool(self._tracker.running)
        self._pipeline_outages.tick(more_may_come=is_working or self._limiter.is_only_waiting)
        self._tracker.fail_overdue(self._max_hold)
        if self._watcher:
            self._watcher.tick()
        super()._advance()
        if self._starter:
            self._starter.resume(work_is_waiting=self._work_is_waiting)

    def _apply(self, trip: RoundTrip) -> None:
        answer = trip.answer
        if answer.earlier_claims_void:  # The lease was revoked, or Redis lost writes.
            if count := len(self._claims.held):
                logger.warning(
                    "The lease was lost. %d pages in flight will be fetched again.", count
                )
            self._claims.void_all()
            self._hand_back_unsent()
            self._outgoing.seen.clear()
            self._pace.start_over()
            self._sites.holds_since = 0
        self._outgoing.seen.follow_dupefilter(
            answer.dupefilter_size, answer.dupefilter_epoch, answer.recrawl_after
        )
        if self._cookies:
            self._cookies.follow(trip)
        super()._apply(trip)
        if answer.start_claim and self._starter:
            self._starter.begin(answer.start_claim)

    def _hand_back_unsent(self) -> None:
        super()._hand_back_unsent()
        self._pipeline_outages.hand_back()
