"""The last step before a request is sent. One for a limited site waits here for its turn."""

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
from ..internals import Engine
from .courier import Delivery
from .places import Downloads, Places
from .sites import Sites, site_of
from .tracker import HandedBack, Tracker

# A turn that is missed by more is dropped, or a stall would end in a burst. It is 5% of 5 s.
LATE_SECONDS = 0.25
# A request that would wait longer for a turn goes back to Redis, to be parked.
PATIENCE_SECONDS = 2
# One that takes longer to get here is held up in a middleware, as behind robots.txt.
HELD_UP_SECONDS = 0.5


class _Turn(NamedTuple):
    begins: float
    ends: float


class _Waiter(NamedTuple):
    request: Request
    may_go: Deferred[None]
    since: float


@dataclass
class _Line:
    waiters: deque[_Waiter] = field(default_factory=deque)
    turns: deque[_Turn] = field(default_factory=deque)


class Gate:
    """Waiting requests don't count against CONCURRENT_REQUESTS, so other sites go on."""

    def __init__(
        self,
        engine: Engine,
        sites: Sites,
        tracker: Tracker,
        concurrency: int,
        hurry: Callable[[], None],
    ) -> None:
        self._engine = engine
        self._sites = sites
        self._tracker = tracker
        self._places = Places(concurrency)
        self._downloads = Downloads()
        self._hurry = hurry
        self._lines: dict[str, _Line] = {}
        self._timer: Any = None
        self._round_trip = float("inf")
        self._needs_a_place = False
        self._at_their_share: set[str] = set()
        self._parked_work_waits = False
        self.demand = Demand(limits=sites.limits)
        engine.count_downloads_in(self._downloads)
        engine.wrap_sending(self._arrive, self._sent)

    @property
    def is_only_waiting(self) -> bool:
        is_sending = self._places.free < self._places.count
        return not is_sending and (self._parked_work_waits or bool(self._lines))

    @property
    def keeps_last_place(self) -> bool:
        """For a request whose turn came when every place was taken."""
        return self._needs_a_place and self._engine.downloads >= self._places.count - 1

    def hear(self, delivery: Delivery) -> None:
        answer, sites = delivery.answer, self._sites
        self._parked_work_waits = answer.parked_work_waits
        self._round_trip = min(self._round_trip, delivery.answered_at - delivery.asked_at)
        if answer.rules:
            sites.follow(answer.rules)
        refused = set()
        for site, (given, following) in answer.turns.items():
            if line := self._lines.get(site):
                # Redis read its clock at some time during the call, so both ends are cautious.
                latest = delivery.asked_at + self._round_trip + LATE_SECONDS
                line.turns.extend(_Turn(delivery.answered_at + s, latest + s) for s in given)
                if len(given) < delivery.wishes.pace.turns[site]:
                    refused.add(site)
                    self._park_the_rest(site, line, following)
        self._advance()
        if self.demand.turns.keys() - refused:
            self._hurry()

    def hand_back(self) -> None:
        """Downloads for a callback or a pipeline stay, as the page in hand needs them."""
        for line in list(self._lines.values()):
            for waiter in list(line.waiters):
                request = waiter.request
                is_idle_robots = self._engine.is_closing and request.url.endswith("/robots.txt")
                if self._tracker.give_up(request) or is_idle_robots:
                    self._turn_away(line, waiter)

    def _arrive(self, request: Request) -> Deferred[None] | None:
        site = site_of(request)
        self._downloads.short_of_the_gate.pop(request, None)
        self._places.meet(site)
        # One that gave up its place on the way must wait for another, limit or not.
        if not self._sites.limited(request) and request not in self._downloads.waiting:
            self._places.take(site)
            return None
        waiter = _Waiter(request, Deferred(), time.monotonic())
        self._lines.setdefault(site, _Line()).waiters.append(waiter)
        self._downloads.waiting.add(request)
        self._engine.wake()
        if self._engine.is_closing:
            self.hand_back()
        self._advance()
        self._hurry()
        return waiter.may_go

    def _sent(self, request: Request, response: Response | None) -> None:
        self._places.leave(site_of(request))
        if response is not None:
            self._sites.heed(request, response)
        if self._needs_a_place or self._at_their_share:
            self._advance()

    def _advance(self) -> None:
        """Send those whose turn has come, and say what the others need."""
        going = [waiter for site in list(self._lines) for waiter in self._take_due(site)]
        self._at_their_share = set(filter(self._places.has_its_share, self._lines))
        lines = {s: line for s, line in self._lines.items() if s not in self._at_their_share}
        self._needs_a_place = self._needs_a_place and bool(lines)
        short = {site: len(line.waiters) - len(line.turns) for site, line in lines.items()}
        self.demand = Demand(
            version=self._sites.version,
            limits=self._sites.limits,
            turns={site: count for site, count in short.items() if count > 0},
            crowded=dict.fromkeys(self._at_their_share | self._excuse_held_up(), True),
        )
        self._set_timer([line.turns[0].begins for line in lines.values() if line.turns])
        for waiter in going:
            self._downloads.waiting.discard(waiter.request)
            waiter.may_go.callback(None)

    def _take_due(self, site: str) -> list[_Waiter]:
        line, now, due = self._lines[site], time.monotonic(), []
        is_free, is_paused = not self._sites.is_limited(site), self._sites.pause_left(site)
        while line.turns and (is_paused or line.turns[0].ends < max(now, line.turns[0].begins)):
            line.turns.popleft()
        while line.waiters and (is_free or (line.turns and line.turns[0].begins <= now)):
            if self._places.has_its_share(site):
                break
            self._needs_a_place = self._places.free <= 0
            if self._needs_a_place:
                break
            self._places.take(site)
            due.append(line.waiters.popleft())
            if line.turns:
                line.turns.popleft()
        if not line.waiters:
            del self._lines[site]
        return due

    def _excuse_held_up(self) -> set[str]:
        """The limited sites with requests that are stuck on their way here. Those that wait for
        the site itself give up their places too."""
        if not self._sites.any_limited:
            return set()
        long_ago, on_the_way = time.monotonic() - HELD_UP_SECONDS, self._downloads.short_of_the_gate
        stuck = [request for request, since in on_the_way.items() if since < long_ago]
        stuck += [request for request in self._engine.queued_for_a_slot() if request in on_the_way]
        limited = {request: site for request in stuck if (site := self._sites.limited(request))}
        self._downloads.waiting.update(r for r, site in limited.items() if self._waits_for(site, r))
        return set(limited.values())

    def _waits_for(self, site: str, request: Request) -> bool:
        """In its own slot, or behind its robots.txt. Not in a middleware that is doing the work."""
        if slot := request.meta.get("download_slot"):
            return bool(slot == site)
        return site in self._lines or self._places.is_sending_to(site)

    def _set_timer(self, turns_begin: list[float]) -> None:
        if self._timer is not None:
            self._timer.cancel()
        is_full = self._needs_a_place and self._places.free <= 0
        self._timer = None
        if turns_begin and not is_full:
            wait = max(0, min(turns_begin) - time.monotonic())
            self._timer = self._engine.call_later(wait, self._ring)

    def _ring(self) -> None:
        self._timer = None
        self._advance()

    def _park_the_rest(self, site: str, line: _Line, following: float) -> None:
        too_early = time.monotonic() + following - PATIENCE_SECONDS
        for waiter in list(line.waiters)[len(line.turns) :]:
            if waiter.since < too_early and self._tracker.give_up(waiter.request, park_for=site):
                self._turn_away(line, waiter)

    def _turn_away(self, line: _Line, waiter: _Waiter) -> None:
        line.waiters.remove(waiter)
        self._engine.call_later(0, lambda: waiter.may_go.errback(HandedBack()))
