"""Scrapy-Redis's scheduler, with leases. It keeps the keys, fingerprints and serialization."""

from __future__ import annotations

import logging
import time
import uuid
from functools import partial
from typing import Any, ClassVar

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings
from scrapy_redis.scheduler import Scheduler

from ...store.crawl.lease import Lease, Result, Wishes
from ...store.crawl.script import MAX_FAILURES, CrawlScript
from ...store.project.spiders import SpiderInfo
from ..internals import Engine, item_source
from ..job import Job
from ..meter import waiting_for_a_turn
from .backlog import Backlog
from .courier import Courier, Delivery
from .dispatcher import Dispatcher
from .gate import Gate
from .idleness import Idleness
from .incoming import url_of
from .items import ItemDiversion
from .ledger import Claim, Ledger
from .outgoing import Outgoing
from .shortcuts import EarlyDrop, take_shortcuts
from .sites import Sites
from .starter import Starter
from .tracker import Tracker

# With the wait for the next call, survivors take over well within 30 s.
LEASE_SECONDS = 15
MIN_LEASE_SECONDS = 1
MAX_HOLD_SECONDS = 900
# Stands in for CONCURRENT_REQUESTS = 0, which is no limit.
UNLIMITED_CONCURRENCY = 256

logger = logging.getLogger("fleet")


class LeasingScheduler(Scheduler):  # type: ignore[misc]
    job: ClassVar[Job]
    profile: ClassVar[SpiderInfo]
    items: ClassVar[ItemDiversion]

    @classmethod
    def install(cls, settings: BaseSettings, job: Job, profile: SpiderInfo, priority: int) -> None:
        cls.job, cls.profile, cls.items = job, profile, ItemDiversion(job.store.client)
        settings.set("SCHEDULER", _path_of(cls), priority)
        settings["SPIDER_MIDDLEWARES_BASE"].set(_path_of(EarlyDrop), 100_000, priority)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Any:
        return cls.job.despite_outage(partial(super().from_crawler, crawler))

    def open(self, spider: Any) -> None:
        self.job.despite_outage(partial(super().open, spider))
        crawler: Crawler = spider.crawler
        settings = crawler.settings
        self._engine = engine = Engine(crawler)
        self._ledger = ledger = Ledger(self.job)
        concurrency = settings.getint("CONCURRENT_REQUESTS") or UNLIMITED_CONCURRENCY
        self._backlog = Backlog(ledger, concurrency)
        self._tracker = Tracker(crawler, engine, ledger)
        self._outgoing = Outgoing(ledger, self.queue, self.df)
        self._idleness = Idleness(crawler, engine, ledger)
        self._starter = Starter(engine, ledger, self._tracker) if self.profile.starts_once else None
        self._work_is_waiting = True
        self._announced_alone = ""
        self._max_hold = settings.getfloat("FLEET_MAX_HOLD_SECONDS", MAX_HOLD_SECONDS)
        self._courier = Courier(
            self._lease(crawler),
            ledger.outbox,
            self._wishes,
            lambda: engine.call_from_thread(self._tick),
            self._max_hold,
        )
        sites = Sites(settings, ledger)
        self._dispatcher = Dispatcher(spider, self.queue, ledger, self._tracker, sites)
        self._gate = Gate(engine, sites, self._tracker, concurrency, self._courier.hurry)
        self.items.store = self._store_item
        self.job.sources.append(self._figures)
        if self.profile.takes_seeds:
            spider.fetch_data = lambda key, count: []
            spider.count_size = lambda key: 0  # It asks only on going idle, when there are none.
        elif hasattr(spider, "schedule_next_requests"):
            self._idleness.be_busy_during("schedule_next_requests", self._courier.announce)
        crawler.signals.connect(self._take_shortcuts, signals.engine_started)
        self._courier.start()

    def close(self, reason: str) -> None:
        if hasattr(self, "_courier"):
            self._courier.leave()

    def has_pending_requests(self) -> bool:
        return self._idleness.has_work

    def enqueue_request(self, request: Request) -> bool:
        parent = self._tracker.parent
        if parent:
            parent.has_children = True
        if parent and request is self._dispatcher.lone_seed_request:
            self._tracker.begin(parent, request)
            return True
        is_start = self._starter is not None and parent is self._starter.claim
        accepted = self._outgoing.add(request, parent, is_start=is_start)
        if accepted:
            self.stats.inc_value("scheduler/enqueued/redis")
        return accepted

    def next_request(self) -> Request | None:
        request = None
        while request is None and self._backlog and not self._gate.keeps_last_place:
            request = self._dispatcher.start(self._backlog.pop())
        if self._backlog.is_low and (self._work_is_waiting or self._ledger.outbox):
            self._courier.hurry()
        return request

    def _take_shortcuts(self) -> None:
        take_shortcuts(self.spider.crawler, self._outgoing.is_repeat)

    def _store_item(self, key: str, data: bytes) -> None:
        if isinstance(source := item_source.get(), Claim):  # start() may never end.
            self._ledger.send(Result("start_item", source.id, key, data))
        else:
            claim = self._tracker.claim_of_current_item()
            self._ledger.commit_with(claim, Result("item", "", key, data))

    def _lease(self, crawler: Crawler) -> Lease:
        store, profile, settings = self.job.store, self.profile, crawler.settings
        max_failures = settings.getint("FLEET_MAX_FAILURES", MAX_FAILURES)
        names = store.names.crawl(self.spider.name)
        seconds = max(settings.getfloat("FLEET_LEASE_SECONDS", LEASE_SECONDS), MIN_LEASE_SECONDS)
        script = CrawlScript(store.client, names, profile.keys, max_failures)
        # People reuse the job ids that they give to curl.
        holder = self.job.id if self.job.spec else f"{self.job.id}~{uuid.uuid4().hex[:8]}"
        dupefilter = self.job.spec.dupefilter if self.job.spec else None
        return Lease(script, holder, seconds, profile.takes_seeds, profile.starts_once, dupefilter)

    def _figures(self) -> dict[str, Any]:
        outcomes = self._ledger.outcomes
        counts = {"succeeded": outcomes["succeeded"], "failed": outcomes["failed"]}
        return counts | {"waiting_for": self._courier.trouble}

    def _wishes(self) -> Wishes:
        """Called from the courier's thread, so it only reads."""
        engine, alone = self._engine, self._backlog.alone
        if_it_dies = alone and self._ledger.describe(
            url_of(alone, self.queue), "killed its worker", "it died or froze three times"
        )
        return Wishes(
            room=self._backlog.room(engine.downloads) if engine.takes_requests else 0,
            is_busy=self._idleness.is_busy,
            alone=alone.id if alone else "",
            if_it_dies=if_it_dies or "",
            pace=self._gate.demand,
        )

    def _tick(self) -> None:
        """On the reactor, after each of the courier's calls."""
        courier = self._courier
        courier.reactor_seen = time.monotonic()
        while courier.inbox:
            self._unpack(courier.inbox[0])
            courier.inbox.popleft()  # Only now, as the courier claims more once the inbox is empty.
        if self._engine.is_closing:
            self._backlog.release_all()
            self._tracker.hand_back_unsent()
            self._gate.hand_back()
            return
        if self._gate.is_only_waiting and not self._courier.trouble:
            self.spider.crawler.signals.send_catch_log(waiting_for_a_turn)
        self._tracker.fail_overdue(self._max_hold)
        self._backlog.isolate(
            self._announced_alone, is_anything_running=bool(self._tracker.running)
        )
        self._backlog.measure_pace()
        self._idleness.tick(can_go_idle=not self._tracker.has_abandoned)
        if self._starter:
            self._starter.resume(work_is_waiting=self._work_is_waiting)
        if self._backlog:
            self._engine.wake()

    def _unpack(self, delivery: Delivery) -> None:
        answer = delivery.answer
        if answer.earlier_claims_void:
            self._give_up_claims()
        self._outgoing.seen.follow_dupefilter(
            answer.dupefilter_size, answer.dupefilter_epoch, answer.recrawl_after
        )
        self._idleness.hear(crawl_has_work=answer.crawl_has_work, confirmed=delivery.confirmed)
        self._work_is_waiting = answer.work_is_waiting
        self._announced_alone = delivery.wishes.alone
        self._gate.hear(delivery)
        for work in answer.work:
            self._backlog.add(work)
        if answer.start_claim and self._starter:
            self._starter.begin(answer.start_claim)
        if answer.close_reason and not self._engine.is_closing:
            self._engine.close(answer.close_reason)

    def _give_up_claims(self) -> None:
        """This worker was taken for dead, or Redis went back in time."""
        if count := len(self._ledger.held):
            logger.warning("The lease was lost. %d pages in flight will be fetched again.", count)
        self._ledger.held.clear()
        self._backlog.release_all()
        self._tracker.hand_back_unsent()
        self._gate.hand_back()
        self._outgoing.seen.clear()


def _path_of(component: type) -> str:
    return f"{component.__module__}.{component.__name__}"
