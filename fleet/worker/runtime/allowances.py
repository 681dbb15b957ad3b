"""This worker's use of what the project's crawls share: each site's permits and its Retry-After."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from redis import RedisError

from ...store.project.allowances import NO_PAUSE_YET, Ask
from ..compat.engine import Engine
from ..job import Job
from .sites import Sites

# A permit expires after this long, or a stall would end in a burst. It is 5% of a 5 s window.
LATE_SECONDS = 0.25
# Below the timeout of a worker's connections.
_LISTEN_SECONDS = 3


class Lane(NamedTuple):
    """Requests that wait for the same permits: those of their site's rate limit, or with a download
    `slot`, those of its delay in a shared run."""

    site: str
    slot: str | None = None


class Permit(NamedTuple):
    """Redis takes back only a user's last permit, so only the last of an answer has an `id`."""

    begins: float
    ends: float
    id: str = ""


class Grant(NamedTuple):
    """`short` is how many more were wanted, and the next is `following` seconds away. It `is_tight`
    if the allowance is being used about as fast as it may be."""

    permits: list[Permit]
    short: int
    following: float
    is_tight: bool


class _Backoff(NamedTuple):
    """After a refusal. A new limit ends it, as that has another `gap`."""

    ends: float
    gap: float
    next_permit: float


class AllowanceClient:
    def __init__(self, job: Job, sites: Sites, engine: Engine) -> None:
        self._store, self._sites, self._engine = job.store.allowances, sites, engine
        self._round_trip = math.inf
        self._backoffs: dict[Lane, _Backoff] = {}
        latest, pauses = job.despite_outage(partial(self._store.pauses, NO_PAUSE_YET))
        sites.hear_of(pauses)
        threading.Thread(
            target=self._listen, args=[latest], name="fleet-pauses", daemon=True
        ).start()

    def exchange(self, asks: Mapping[Lane, Ask]) -> dict[Lane, Grant]:
        """Runs on the syncer's thread. With nothing to tell or to ask, it makes no call."""
        while unannounced := self._sites.unannounced:
            self._store.pause(*unannounced[0])
            unannounced.popleft()
        now = time.monotonic()
        self._backoffs = backoffs = {
            lane: backoff
            for lane, backoff in self._backoffs.items()
            if lane in asks and now < backoff.ends and backoff.gap == asks[lane].gap
        }
        refused = {
            lane: Grant([], asks[lane].wanted, max(backoff.next_permit - now, 0), is_tight=True)
            for lane, backoff in backoffs.items()
        }
        due = {lane: ask for lane, ask in asks.items() if lane not in backoffs}
        return refused | self._ask(due) if due else refused

    def _ask(self, asks: Mapping[Lane, Ask]) -> dict[Lane, Grant]:
        asked_at = time.monotonic()
        replies = self._store.permits(list(asks.values()))
        answered_at, grants = time.monotonic(), {}
        self._round_trip = min(self._round_trip, answered_at - asked_at)
        # Redis read its clock at an unknown time in the call: begin late and end early.
        latest = asked_at + self._round_trip + LATE_SECONDS
        for (lane, ask), reply in zip(asks.items(), replies, strict=True):
            permits = [Permit(answered_at + seconds, latest + seconds) for seconds in reply.given]
            if permits:
                permits[-1] = permits[-1]._replace(id=reply.last_id)
            is_tight = reply.unused < ask.gap / 2  # Scrapy lengthens a delay by up to this much.
            grants[lane] = Grant(permits, ask.wanted - len(permits), reply.following, is_tight)
            self._backoffs[lane] = _Backoff(
                asked_at + reply.backoff, ask.gap, asked_at + reply.following
            )
        return grants

    def _listen(self, latest: str) -> None:
        """A read that blocks hears of a pause at once, and costs next to nothing without any."""
        while True:
            try:
                latest, pauses = self._store.pauses(latest, _LISTEN_SECONDS)
            except RedisError:  # The syncer reports an outage.
                time.sleep(1)
                continue
            if pauses:
                self._engine.call_from_thread(partial(self._sites.hear_of, pauses))
