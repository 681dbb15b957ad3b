"""Each site's rate limit and the holds on it, and this worker's use of what the project's crawls
share: a site's permits and its Retry-After."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Hashable, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import NamedTuple, TypeVar

from redis import RedisError
from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.httpobj import urlparse_cached

from ...store.crawl.politeness import LIMITS_SETTING, HoldChanges, Rules, rate_for
from ...store.crawl.results import WorkResult
from ...store.project.allowances import NO_PAUSE_YET, Ask
from ..compat.engine import Engine
from ..job import Job
from .claims import Outbox

# The meta key of a request that a kept page is expected to answer, and which so waits in no site's
# line. lua/shared/work.lua has it too.
UNSENT = "_fleet_unsent"
_MAX_ENTRIES = 10_000
T = TypeVar("T")
# Below FLEET_MAX_HOLD_SECONDS, as a pipeline may be waiting for a download from the paused site.
MAX_RETRY_AFTER_SECONDS = 600
_BUSY_STATUSES = (429, 503)
_PRUNE_SECONDS = 30
# A crawl also hears of its own pauses, which then seem to end this much later at most.
_HEARD_LATE_SECONDS = 0.5

# A permit expires after this long, or a stall would end in a burst. It is 5% of a 5 s window.
LATE_SECONDS = 0.25
# Below the timeout of a worker's connections.
_LISTEN_SECONDS = 3

logger = logging.getLogger("fleet")


class Recent(OrderedDict[Hashable, T]):
    """A mapping that forgets its oldest entries, as a crawl has no bound on its sites and pages."""

    def put(self, key: Hashable, value: T) -> None:
        self[key] = value
        self.move_to_end(key)
        if len(self) > _MAX_ENTRIES:
            self.popitem(last=False)


class Sites:
    def __init__(
        self, settings: BaseSettings, outbox: Outbox, host: str = "", *, is_replay: bool = False
    ) -> None:
        self._outbox, self._host = outbox, host
        # Kept pages must not wait in a line, so limits hold only as a request is really sent.
        self.uses_lines = not is_replay
        self._configured: dict[str, float] = settings.getdict(LIMITS_SETTING)
        self._max_pause = settings.getfloat("FLEET_MAX_RETRY_AFTER", MAX_RETRY_AFTER_SECONDS)
        # By site, and whether the hold is only for this host.
        self._paused_until: dict[tuple[str, bool], float] = {}
        # A Retry-After that any crawl has seen. It becomes a hold only if this one has the site.
        self._heard_until: dict[str, float] = {}
        # Those that this worker has seen, for the syncer to tell the other crawls of.
        self.unannounced: deque[tuple[str, float]] = deque()
        self._prune_at = 0.0
        # Whether each site's latest hold on every host has yet to be lifted.
        self.held_for_all: Recent[bool] = Recent()
        self.holds_since = 0
        self.limits = self._configured
        self.version = ""

    @property
    def any_limited(self) -> bool:
        return bool(self.limits or self._paused_until)

    def limited(self, request: Request) -> str | None:
        """The request's site, if that has a limit or is paused."""
        if not (self.any_limited or self._heard_until):
            return None
        site = site_of(request)
        return site if site and self.is_limited(site) else None

    def belongs_in_line(self, request: Request) -> bool:
        return self.uses_lines and self.limited(request) is not None and UNSENT not in request.meta

    @property
    def limits_of_lines(self) -> dict[str, float]:
        return self.limits if self.uses_lines else {}

    def is_limited(self, site: str) -> bool:
        return self.pause_left(site) > 0 or self.gap(site) > 0

    def gap(self, site: str) -> float:
        """The seconds between its permits, or 0 if it has no limit."""
        return 1 / rate if site and (rate := rate_for(site, self.limits)) else 0

    def pause_left(self, site: str) -> float:
        if site in self._heard_until:
            self._pause(site, self._heard_until.pop(site) - time.monotonic())
        ends = self._paused_until
        latest = max(ends.get((site, False), 0), ends.get((site, True), 0))
        return max(latest - time.monotonic(), 0)

    def hold(self, site: str, seconds: float, *, only_here: bool = False) -> None:
        """See WorkResult.pause. This worker obeys at once."""
        self._extend((site, only_here), seconds)
        self._outbox.add(WorkResult.pause(site, seconds, self._host if only_here else ""))

    def hear_of(self, pauses: Mapping[str, float]) -> None:
        for site, seconds in pauses.items():
            ends = time.monotonic() + min(seconds, self._max_pause)
            self._heard_until[site] = max(ends, self._heard_until.get(site, 0))

    def end_pause(self, site: str) -> None:
        if self._heard_until.get(site, 0) < time.monotonic() + _HEARD_LATE_SECONDS:
            self._heard_until.pop(site, None)
        for only_here in (False, True):
            self._paused_until.pop((site, only_here), None)

    def follow(self, rules: Rules | None, holds: HoldChanges | None) -> None:
        if rules:
            self.limits, self.version = self._configured | rules.throttle, rules.version
        if holds:
            self.holds_since = holds.latest
            for hold, seconds in holds.seconds_left.items():
                site, only_here = hold
                if not only_here:
                    self.held_for_all.put(site, seconds > 0)
                if seconds:
                    self._extend(hold, seconds)
                else:
                    self._paused_until.pop(hold, None)
        if (now := time.monotonic()) >= self._prune_at:
            self._paused_until = {h: end for h, end in self._paused_until.items() if end > now}
            self._heard_until = {s: end for s, end in self._heard_until.items() if end > now}
            self._prune_at = now + _PRUNE_SECONDS

    def _extend(self, hold: tuple[str, bool], seconds: float) -> None:
        """It never shortens a hold: this worker's own may not have reached Redis yet."""
        ends = time.monotonic() + seconds
        self._paused_until[hold] = max(ends, self._paused_until.get(hold, 0))

    def asked_to_wait(self, response: Response) -> float:
        is_busy = response.status in _BUSY_STATUSES
        return min(retry_after(response), self._max_pause) if is_busy else 0

    def obey_retry_after(self, site: str, seconds: float) -> None:
        if seconds > self.pause_left(site):
            self.unannounced.append((site, seconds))
            self._pause(site, seconds)

    def _pause(self, site: str, seconds: float) -> None:
        if seconds > (left := self.pause_left(site)):
            if not left:
                logger.info("Pausing %s for %.0f s, as its Retry-After asks", site, seconds)
            self.hold(site, seconds)


def site_of(request: Request) -> str:
    """Empty for a URL that names no host, such as `data:`."""
    return (urlparse_cached(request).hostname or "").rstrip(".")


def referrer_of(request: Request) -> str | None:
    """The page that linked to it. A start request's Referer is only what the project made up."""
    header = request.headers.get(b"Referer") if request.meta.get("depth") else None
    return header.decode(errors="replace") if header else None


def retry_after(response: Response) -> float:
    """The seconds to wait, or 0. A date is compared with the response's Date header, if any."""
    text, date = (
        (response.headers.get(name) or b"").decode("latin-1") for name in ("Retry-After", "Date")
    )
    with suppress(ValueError):
        return seconds if (seconds := float(text)) > 0 else 0
    until = timestamp_of(text)
    return max(0, until - (timestamp_of(date) or time.time())) if until else 0


def timestamp_of(text: str) -> float | None:
    try:
        parts = parsedate_tz(text)
        return mktime_tz(parts) if parts else None
    except (ValueError, OverflowError, IndexError):
        return None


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
