"""The last step before a request is sent. If its site has a rate limit, it waits here for a
permit: a time to send it at, which Redis gives out so that the limit holds across workers."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.http import Response
from twisted.internet.defer import Deferred

from ...store.crawl.rate_limits import Demand
from ..compat.downloader import Downloader
from ..compat.engine import Engine
from .pace import Pace
from .sites import Sites, site_of
from .slots import Downloads, Slots
from .syncer import RoundTrip
from .tracker import HandedBack, Tracker

# A permit expires after this long, or a stall would end in a burst. It is 5% of a 5 s window.
LATE_SECONDS = 0.25
# A request that would wait longer for a permit goes back to Redis, to be parked.
MAX_WAIT_SECONDS = 2
# A request that takes longer to get here is stuck in a middleware, as when it awaits robots.txt.
STUCK_SECONDS = 0.5


class _Permit(NamedTuple):
    """Redis takes back only a site's last permit, so only the last of an answer has an `id`."""

    begins: float
    ends: float
    id: str = ""


class _Waiter(NamedTuple):
    request: Request
    may_go: Deferred[None]
    since: float


@dataclass
class _SiteQueue:
    waiters: deque[_Waiter] = field(default_factory=deque)
    permits: deque[_Permit] = field(default_factory=deque)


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
    ) -> None:
        self._engine, self._downloader = engine, downloader
        self._sites, self._tracker, self._hurry = sites, tracker, hurry
        self._slots = Slots(concurrency)
        self._pace = pace
        self.downloads = Downloads(pace.ended)
        self._sent_at: dict[Request, float] = {}
        self._queues: dict[str, _SiteQueue] = {}
        self._timer: Any = None
        self._round_trip = float("inf")
        self._needs_a_slot = False
        self._at_their_share: set[str] = set()
        self._parked_work_waits = False
        self.demand = Demand(limits=sites.limits)
        downloader.replace_active_set(self.downloads)
        downloader.wrap_sending(self._arrive, self._sent)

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
        self._round_trip = min(self._round_trip, trip.answered_at - trip.asked_at)
        sites.follow(answer.rules, answer.holds)
        self._free_slots_of_stuck_requests()
        refused = set()
        for site, (given, following, last_id) in answer.permits.items():
            if queue := self._queues.get(site):
                # Redis read its clock at an unknown time in the call: begin late and end early.
                latest = trip.asked_at + self._round_trip + LATE_SECONDS
                queue.permits.extend(_Permit(trip.answered_at + s, latest + s) for s in given)
                if given:
                    queue.permits[-1] = queue.permits[-1]._replace(id=last_id)
                if len(given) < trip.state.demand.permits[site]:
                    refused.add(site)
                    self._park_the_rest(site, queue, following)
        self._advance()
        if self.demand.permits.keys() - refused:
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

    def _arrive(self, request: Request) -> Deferred[None] | None:
        site = site_of(request)
        self._pace.sending(request)
        is_limited, has_claim = self._sites.limited(request), request in self._tracker.running
        if is_limited or has_claim:
            self._slots.note_site(site)
        # Scrapy lets robots.txt and the downloads of pipelines go beyond CONCURRENT_REQUESTS.
        needs_slot = has_claim or request in self.downloads.waiting
        is_crowded = self._slots.free <= 0 or site in self._queues or self._has_its_share(site)
        if not (is_limited or (needs_slot and is_crowded)):
            self._slots.take(site)
            self.downloads.waiting.discard(request)
            self._sent_at[request] = time.monotonic()
            return None
        waiter = _Waiter(request, Deferred(), time.monotonic())
        self._queues.setdefault(site, _SiteQueue()).waiters.append(waiter)
        self.downloads.waiting.add(request)
        self._engine.wake()
        if self._engine.is_closing:
            self.hand_back()
        self._advance()
        self._hurry()
        return waiter.may_go

    def _sent(self, request: Request, response: Response | None) -> None:
        now = time.monotonic()
        seconds = now - self._sent_at.pop(request, now)
        self._slots.release(site_of(request), seconds)
        self._pace.sent(request, seconds)
        if self._needs_a_slot or self._at_their_share:
            self._advance()

    def _has_its_share(self, site: str) -> bool:
        if not self._slots.has_its_share(site):
            return False
        return site not in self._slots.quick or self._sites.is_limited(site)

    def _advance(self) -> None:
        """Send the requests whose permits are due, and work out what to ask Redis for."""
        going = [waiter for site in list(self._queues) for waiter in self._take_due(site)]
        self._at_their_share = set(filter(self._has_its_share, self._queues))
        queues = {s: queue for s, queue in self._queues.items() if s not in self._at_their_share}
        self._needs_a_slot = self._needs_a_slot and bool(queues)
        short = {site: len(queue.waiters) - len(queue.permits) for site, queue in queues.items()}
        self.demand = Demand(
            version=self._sites.version,
            limits=self._sites.limits,
            permits={s: n for s, n in short.items() if n > 0 and self._sites.is_limited(s)},
            holds_since=self._sites.holds_since,
        )
        self._set_timer([queue.permits[0].begins for queue in queues.values() if queue.permits])
        for waiter in going:
            self.downloads.waiting.discard(waiter.request)
            self._sent_at[waiter.request] = time.monotonic()
            self._downloader.slot_for(waiter.request).restart_delay()
            waiter.may_go.callback(None)

    def _take_due(self, site: str) -> list[_Waiter]:
        queue, now, due = self._queues[site], time.monotonic(), []
        is_free, is_paused = not self._sites.is_limited(site), self._sites.pause_left(site)
        while queue.permits and (
            is_paused or queue.permits[0].ends < max(now, queue.permits[0].begins)
        ):
            if missed := queue.permits.popleft().id:
                self._sites.return_permit(site, missed)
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
            del self._queues[site]
        return due

    def _free_slots_of_stuck_requests(self) -> None:
        """Only of those behind their site's robots.txt, and not in a middleware that is working."""
        long_ago = time.monotonic() - STUCK_SECONDS
        for request, since in self.downloads.en_route.items():
            if since >= long_ago:
                break
            site = site_of(request)
            if site in self._queues or site in self._slots.held:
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

    def _park_the_rest(self, site: str, queue: _SiteQueue, following: float) -> None:
        """Park those that would wait too long, as the next permit is `following` seconds away."""
        max_wait = 0 if self._sites.pause_left(site) else MAX_WAIT_SECONDS
        too_early = time.monotonic() + following - max_wait
        for waiter in list(queue.waiters)[len(queue.permits) :]:
            if waiter.since < too_early and self._tracker.hand_back(waiter.request, park_for=site):
                self._cancel(queue, waiter)

    def _cancel(self, queue: _SiteQueue, waiter: _Waiter) -> None:
        queue.waiters.remove(waiter)
        self._engine.call_later(0, lambda: waiter.may_go.errback(HandedBack()))
