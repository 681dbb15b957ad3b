"""How much this worker can send: soon in each of Scrapy's download slots, and at once in all."""

from __future__ import annotations

import heapq
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from scrapy import Request

from ..compat.downloader import Downloader, DownloadSlot
from .sites import UNSENT

# Spans several polls, so that a request is at hand when its delay ends.
SOON_SECONDS = 0.5
# A slot whose downloads are quick gets this much work ahead, to last until the next call to Redis.
AHEAD_SECONDS = 0.1
# The room in a slot that Redis knows nothing of. The first request shows what the slot is like.
DEFAULT_ROOM = 1
# Requests that are not expected to be sent need no room. A slot that holds this many for each of
# CONCURRENT_REQUESTS shows that they are being sent after all.
HELD_IF_UNSENT = 4
_IDLE_SECONDS = 5
# A site gets no more slots once it holds this many for each one that is free.
HELD_PER_FREE_SLOT = 2
# A site may have every slot once no other site has been seen for this long.
SHARING_SECONDS = 60
# A site that answers within this time frees its slots soon enough for the others.
QUICK_SECONDS = 0.5


@dataclass(eq=False)
class _Load:
    """`coming` counts the claims that are yet to reach the slot. `unsent_streak` counts the latest
    that never did, as when the HTTP cache answers them."""

    name: str
    slot: DownloadSlot | None = None
    coming: int = 0
    unsent_streak: int = 0
    latency: float = math.inf
    reported: int | None = None
    busy_at: float = 0
    review_at: float = math.inf


class Pace:
    """How many more requests can be sent soon in each download slot. Redis gives the worker no more
    than that, so the rest stays there for other workers, and blocks no other site."""

    def __init__(self, downloader: Downloader, concurrency: int) -> None:
        self._downloader, self._concurrency = downloader, concurrency
        self._loads: dict[str, _Load] = {}
        self._en_route: dict[Request, _Load] = {}
        self._reviews: list[tuple[float, str]] = []
        self._changes: dict[str, int] = {}

    def take_changes(self) -> dict[str, int]:
        """Runs on the syncer's thread. A room of -1 stands for the default."""
        return dict(self._changes.popitem() for _ in range(len(self._changes)))

    def slot_name(self, request: Request) -> str:
        return self._downloader.slot_for(request).name

    def has_room_for(self, request: Request) -> bool:
        load = self._loads.get(self.slot_name(request))
        if load and UNSENT in request.meta:
            return _held(load) < HELD_IF_UNSENT * self._concurrency
        return load is None or self._room(load)[0] > 0

    def claimed(self, name: str) -> None:
        load = self._load(name)
        load.coming += 1
        self._review(load)

    def started(self, name: str, request: Request | None) -> None:
        """A claim that Redis gave for the slot `name` has become this request, or none."""
        claimed_for = load = self._load(name)
        if request is not None:
            slot = self._downloader.slot_for(request)
            self._en_route[request] = load = self._load(slot.name)
            load.slot = slot
            load.coming += 1
            if load is not claimed_for:
                self._review(load)
        claimed_for.coming -= 1
        if request is not None and load is claimed_for:
            self._review(load)
        else:
            self._bypassed(claimed_for)

    def reached_slot(self, request: Request) -> bool:
        """Returns whether the request will wait there, in room that was kept for it."""
        load = self._en_route.pop(request, None)
        if load is None:
            return False
        slot = self._downloader.slot_for(request)
        load.coming -= 1
        if slot.name != load.name:  # A middleware chose another slot.
            self._bypassed(load)
            return False
        load.slot, load.unsent_streak = slot, 0
        return slot.is_busy

    def sending(self, request: Request) -> None:
        if load := self._load_of(request):
            self._review(load)

    def sent(self, request: Request, seconds: float) -> None:
        if load := self._load_of(request):
            load.latency = seconds

    def ended(self, request: Request) -> None:
        if load := self._en_route.pop(request, None):
            load.coming -= 1
            self._bypassed(load)
        elif load := self._load_of(request):
            self._review(load)

    def start_over(self) -> None:
        """The claims that were not started have gone, and Redis has forgotten each slot's room."""
        for load in self._loads.values():
            load.coming, load.reported = 0, None
        for load in self._en_route.values():
            load.coming += 1
        for load in self._loads.values():
            self._review(load)

    def tick(self) -> bool:
        """Follow the delays as they run out. Returns whether that made room."""
        now, has_new_room = time.monotonic(), False
        while self._reviews and self._reviews[0][0] <= now:
            at, name = heapq.heappop(self._reviews)
            load = self._loads.get(name)
            if load is None or load.review_at != at:
                continue
            load.review_at, before = math.inf, load.reported
            self._review(load, is_event=False)
            has_new_room |= not before and bool(load.reported)
            if load.reported and not _held(load) and now - load.busy_at >= _IDLE_SECONDS:
                del self._loads[name]
                self._changes[name] = -1
        return has_new_room

    def _load(self, name: str) -> _Load:
        return self._loads.get(name) or self._loads.setdefault(name, _Load(name))

    def _load_of(self, request: Request) -> _Load | None:
        return self._loads.get(str(request.meta.get("download_slot")))

    def _bypassed(self, load: _Load) -> None:
        load.unsent_streak = min(load.unsent_streak + 1, self._concurrency)
        self._review(load)

    def _review(self, load: _Load, *, is_event: bool = True) -> None:
        now = time.monotonic()
        if is_event:
            load.busy_at = now
        room, grows_in = self._room(load)
        if room != load.reported:
            load.reported = self._changes[load.name] = room
        if (at := now + min(grows_in, _IDLE_SECONDS)) < load.review_at:
            load.review_at = at
            heapq.heappush(self._reviews, (at, load.name))

    def _room(self, load: _Load) -> tuple[int, float]:
        """Also returns the seconds until a delay will allow more."""
        slot, grows_in = load.slot, math.inf
        if slot is None:
            return max(DEFAULT_ROOM - load.coming, 0), grows_in
        room = slot.concurrency - _held(load)
        if load.latency < SOON_SECONDS:
            ahead = slot.concurrency * AHEAD_SECONDS / max(load.latency, 0.001)
            room += min(math.ceil(ahead), 2 * self._concurrency)
        if slot.delay > 0:
            wait = slot.least_wait
            sendable = math.floor((SOON_SECONDS - wait) / slot.delay) + 1
            room = min(room, max(sendable, 0) - load.coming - slot.queued)
            if wait > 0:
                grows_in = max(wait - SOON_SECONDS, 0) or wait
        return max(room + load.unsent_streak, 0), grows_in


def _held(load: _Load) -> int:
    return load.coming + (load.slot.active if load.slot else 0)


class Downloads(set[Request]):
    """Replaces the downloader's set of active requests, whose length Scrapy limits. The length
    leaves out those `waiting` for their site. `en_route` has when each request entered the
    downloader, until it reaches its download slot."""

    def __init__(self, on_end: Callable[[Request], None]) -> None:
        self._on_end = on_end
        self.waiting: set[Request] = set()
        self.en_route: dict[Request, float] = {}

    def __len__(self) -> int:
        return max(0, super().__len__() - len(self.waiting))

    def add(self, request: Request) -> None:
        super().add(request)
        self.en_route[request] = time.monotonic()

    def remove(self, request: Request) -> None:
        super().remove(request)
        self.en_route.pop(request, None)
        self.waiting.discard(request)
        self._on_end(request)


class Slots:
    """Those that CONCURRENT_REQUESTS allows. Sites share them, so a slow one can't take all."""

    def __init__(self, count: int) -> None:
        self.count = self.free = count
        self.held: Counter[str] = Counter()
        self.quick: set[str] = set()
        self._latest_site: str | None = None
        self._shared_until = -math.inf

    def note_site(self, site: str) -> None:
        if self._latest_site not in (None, site):
            self._shared_until = time.monotonic() + SHARING_SECONDS
        self._latest_site = site

    def has_its_share(self, site: str) -> bool:
        held, is_shared = self.held[site], time.monotonic() < self._shared_until
        return is_shared and held > 0 and held >= self.free * HELD_PER_FREE_SLOT

    def take(self, site: str) -> None:
        self.free -= 1
        self.held[site] += 1

    def release(self, site: str, seconds: float) -> None:
        self.free += 1
        self.held[site] -= 1
        if self.held[site] and seconds < QUICK_SECONDS:
            self.quick.add(site)
        else:
            self.quick.discard(site)
        if not self.held[site]:
            del self.held[site]
