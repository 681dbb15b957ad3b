"""The last step before a request is sent. If its site has a rate limit, or its shared run a delay,
it waits here for a permit: a time to send it at, which Redis gives out to all workers in turn."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from twisted.internet.defer import Deferred

from ...store.crawl.politeness import DELAYED, Demand
from ...store.crawl.results import WorkResult
from ...store.project.allowances import Ask
from ..compat.downloader import Downloader, DownloadSlot
from ..compat.engine import Engine
from .claims import Outbox
from .pace import Downloads, Pace, Slots
from .sites import Lane, Permit, Recent, Sites, site_of
from .syncer import RoundTrip
from .tracker import HandedBack, Tracker

# A request that would wait longer for a permit goes back to Redis, to be parked.
MAX_WAIT_SECONDS = 2
# A request that takes longer to get here is stuck in a middleware, as when it awaits robots.txt.
STUCK_SECONDS = 0.5


class SharedDelays:
    """An ordinary project was written for one process. So in a shared run, each slot's delay holds
    for the run as a whole, unless the site has a rate limit to take its place."""

    def __init__(
        self, crawler: Crawler, downloader: Downloader, sites: Sites, outbox: Outbox, job: str
    ) -> None:
        self._downloader, self._sites, self._outbox = downloader, sites, outbox
        self.job, settings = job, crawler.settings
        of_spider = float(getattr(crawler.spider, "download_delay", 0))
        self._default = max(settings.getfloat("DOWNLOAD_DELAY"), of_spider)
        self._slots = settings.getdict("DOWNLOAD_SLOTS")
        self._dropped: Recent[float] = Recent()
        if sites.limits:
            crawler.signals.connect(self._give_way_to_limit, signals.request_reached_downloader)
            # AutoThrottle has just put the delay back.
            crawler.signals.connect(self._give_way_to_limit, signals.response_downloaded)

    def of(self, slot: DownloadSlot) -> float:
        """As AutoThrottle has it now. It may have given way for another site in the same slot."""
        return slot.delay or self._dropped.get(slot.name, 0)

    def note_held(self, requests: int) -> None:
        self._outbox.add(WorkResult.increment(DELAYED, requests))

    def _give_way_to_limit(self, request: Request) -> None:
        """A delay that AutoThrottle has raised for a slow site stays."""
        slot = self._downloader.slot_for(request)
        configured = max(self._slots.get(slot.name, {}).get("delay", 0), self._default)
        if 0 < slot.delay <= configured and self._sites.gap(site_of(request)):
            self._dropped.put(slot.name, slot.delay)
            slot.drop_delay()


class _Waiter(NamedTuple):
    request: Request
    may_go: Deferred[None]


@dataclass
class _Queue:
    waiters: deque[_Waiter] = field(default_factory=deque)
    permits: deque[Permit] = field(default_factory=deque)
    missed: str = ""

    def receive(self, permits: list[Permit]) -> None:
        self.permits.extend(permits)
        self.missed = ""

    def miss_permit(self) -> None:
        self.missed = self.permits.popleft().id


class RateLimiter:
    """Waiting requests don't count against CONCURRENT_REQUESTS, so other sites go on."""

    def __init__(
        self,
        engine: Engine,
        downloader: Downloader,
        sites: Sites,
        pace: Pace,
        tracker: Tracker,
        concurrency: int,
        hurry: Callable[[], None],
        crawl: str,
        delays: SharedDelays | None,
    ) -> None:
        self._engine, self._downloader = engine, downloader
        self._sites, self._tracker, self._hurry = sites, tracker, hurry
        self._slots = Slots(concurrency)
        self._pace, self._crawl, self._delays = pace, crawl, delays
        self.downloads = Downloads(pace.ended)
        self._sent_at: dict[Request, float] = {}
        self._queues: dict[Lane, _Queue] = {}
        self._timer: Any = None
        self._needs_a_slot = False
        self._at_their_share: set[Lane] = set()
        self._parked_work_waits = False
        self.demand = Demand(limits=sites.limits_of_lines)
        self.asks: dict[Lane, Ask] = {}

    @property
    def is_only_waiting(self) -> bool:
        is_sending = self._slots.free < self._slots.count
        return not is_sending and (self._parked_work_waits or bool(self._queues))

    @property
    def reserves_last_slot(self) -> bool:
        """Whether a request got its permit when no slot was free, and so must have the next."""
        return self._needs_a_slot and len(self.downloads) >= self._slots.count - 1

    def update(self, trip: RoundTrip) -> None:
        answer, sites = trip.answer, self._sites
        self._parked_work_waits = answer.parked_work_waits
        sites.follow(answer.rules, answer.holds)
        self._free_slots_of_stuck_requests()
        for lane, queue in self._queues.items():
            if grant := trip.grants.get(lane):
                queue.receive(grant.permits)
                if self._delays and lane.slot is not None and grant.permits and grant.is_tight:
                    self._delays.note_held(len(grant.permits))
            if sites.pause_left(lane.site):
                self._park(lane, queue, keep=0)
            elif not sites.uses_lines:
                continue
            elif grant and grant.short and lane.slot is None and (gap := sites.gap(lane.site)):
                in_time = max(math.floor((MAX_WAIT_SECONDS - grant.following) / gap) + 1, 0)
                self._park(lane, queue, keep=len(queue.permits) + in_time)
        self._advance()
        if self.asks.keys() - {lane for lane, grant in trip.grants.items() if grant.short}:
            self._hurry()

    def reached_slot(self, request: Request) -> None:
        """A request gives up its slot while it waits for its site's delay or concurrency."""
        self.downloads.en_route.pop(request, None)
        if self._pace.reached_slot(request):
            self.downloads.waiting.add(request)
            self._engine.wake()

    def hand_back(self) -> None:
        """Return waiting requests to Redis, except downloads that a callback or pipeline awaits."""
        for queue in list(self._queues.values()):
            for waiter in list(queue.waiters):
                request = waiter.request
                is_idle_robots = self._engine.is_closing and request.url.endswith("/robots.txt")
                if self._tracker.hand_back(request) or is_idle_robots:
                    self._cancel(queue, waiter)

    def before_sending(self, request: Request) -> Deferred[None] | None:
        lane = self._lane_of(request)
        site, has_claim = lane.site, request in self._tracker.running
        self._pace.sending(request)
        is_limited = lane.slot is not None or self._sites.limited(request)
        if is_limited or has_claim:
            self._slots.note_site(site)
        # Scrapy lets robots.txt and the downloads of pipelines go beyond CONCURRENT_REQUESTS.
        needs_slot = has_claim or request in self.downloads.waiting
        is_crowded = self._slots.free <= 0 or lane in self._queues or self._has_its_share(site)
        if not (is_limited or (needs_slot and is_crowded)):
            self._slots.take(site)
            self.downloads.waiting.discard(request)
            self._sent_at[request] = time.monotonic()
            return None
        waiter = _Waiter(request, Deferred())
        self._queues.setdefault(lane, _Queue()).waiters.append(waiter)
        self.downloads.waiting.add(request)
        self._engine.wake()
        if self._engine.is_closing:
            self.hand_back()
        self._advance()
        self._hurry()
        return waiter.may_go

    def after_sending(self, request: Request, response: Response | None) -> None:
        now = time.monotonic()
        seconds = now - self._sent_at.pop(request, now)
        self._slots.release(site_of(request), seconds)
        self._pace.sent(request, seconds)
        if self._needs_a_slot or self._at_their_share:
            self._advance()
        if self._sites.unannounced:
            self._hurry()

    def _lane_of(self, request: Request) -> Lane:
        site = site_of(request)
        if self._delays and not self._sites.gap(site):
            slot = self._downloader.slot_for(request)
            if self._delays.of(slot):
                return Lane(site, slot.name)
        return Lane(site)

    def _gap(self, lane: Lane, queue: _Queue) -> float:
        """The seconds between its permits, or 0 if it needs none."""
        if self._delays and lane.slot is not None and queue.waiters:
            return self._delays.of(self._downloader.slot_for(queue.waiters[0].request))
        return self._sites.gap(lane.site)

    def _ask(self, lane: Lane, queue: _Queue) -> Ask | None:
        gap, wanted = self._gap(lane, queue), len(queue.waiters) - len(queue.permits)
        if wanted <= 0 or not gap or self._sites.pause_left(lane.site):
            return None
        if self._delays and lane.slot is not None:  # The run's workers take turns.
            return Ask(f"{self._crawl} {lane.slot}", self._delays.job, gap, wanted, queue.missed)
        return Ask(lane.site, self._crawl, gap, wanted, queue.missed)

    def _has_its_share(self, site: str) -> bool:
        if not self._slots.has_its_share(site):
            return False
        return site not in self._slots.quick or self._sites.is_limited(site)

    def _advance(self) -> None:
        """Send the requests whose permits are due, and work out what to ask Redis for."""
        going = [waiter for lane in list(self._queues) for waiter in self._take_due(lane)]
        self._at_their_share = {lane for lane in self._queues if self._has_its_share(lane.site)}
        queues = {k: queue for k, queue in self._queues.items() if k not in self._at_their_share}
        self._needs_a_slot = self._needs_a_slot and bool(queues)
        sites = self._sites
        self.demand = Demand(sites.version, sites.limits_of_lines, holds_since=sites.holds_since)
        self.asks = {lane: ask for lane, queue in queues.items() if (ask := self._ask(lane, queue))}
        self._set_timer([queue.permits[0].begins for queue in queues.values() if queue.permits])
        for waiter in going:
            self.downloads.waiting.discard(waiter.request)
            self._sent_at[waiter.request] = time.monotonic()
            self._downloader.slot_for(waiter.request).restart_delay()
            waiter.may_go.callback(None)

    def _take_due(self, lane: Lane) -> list[_Waiter]:
        site, queue, now, due = lane.site, self._queues[lane], time.monotonic(), []
        is_paused = self._sites.pause_left(site)
        is_free = not (is_paused or self._gap(lane, queue))
        while queue.permits and (
            is_paused or queue.permits[0].ends < max(now, queue.permits[0].begins)
        ):
            queue.miss_permit()
        while queue.waiters and (is_free or (queue.permits and queue.permits[0].begins <= now)):
            if self._has_its_share(site):
                break
            self._needs_a_slot = self._slots.free <= 0
            if self._needs_a_slot:
                break
            self._slots.take(site)
            due.append(queue.waiters.popleft())
            if queue.permits:
                queue.permits.popleft()
        if not queue.waiters:
            del self._queues[lane]
        return due

    def _free_slots_of_stuck_requests(self) -> None:
        """Only of those behind their site's robots.txt, and not in a middleware that is working."""
        long_ago = time.monotonic() - STUCK_SECONDS
        waiting = {lane.site for lane in self._queues}
        for request, since in self.downloads.en_route.items():
            if since >= long_ago:
                break
            site = site_of(request)
            if site in waiting or site in self._slots.held:
                self.downloads.waiting.add(request)

    def _set_timer(self, permits_begin: list[float]) -> None:
        if self._timer is not None:
            self._timer.cancel()
        is_full = self._needs_a_slot and self._slots.free <= 0
        self._timer = None
        if permits_begin and not is_full:
            wait = max(0, min(permits_begin) - time.monotonic())
            self._timer = self._engine.call_later(wait, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self._advance()

    def _park(self, lane: Lane, queue: _Queue, *, keep: int) -> None:
        for waiter in list(queue.waiters)[keep:]:
            if self._tracker.hand_back(waiter.request, park_for=lane.site):
                self._cancel(queue, waiter)

    def _cancel(self, queue: _Queue, waiter: _Waiter) -> None:
        queue.waiters.remove(waiter)
        self._engine.call_later(0, lambda: waiter.may_go.errback(HandedBack()))
