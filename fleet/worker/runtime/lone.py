"""The scheduler of a run's lone worker. It wraps the project's own, which keeps the requests, so
any spider crawls as it does under `scrapy crawl`. Redis gets the results, and gives only seeds,
retries and tickets.

The project's requests need not be fit to be serialized. Each runs under a claim that Redis does not
know of. One that must wait for its site stays in this process, and a *ticket* waits for it in the
site's line. So rate limits, rests and budgets work as they do for a shared queue.
"""

import hashlib
import json
import logging
import math
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar
from weakref import WeakKeyDictionary, WeakSet

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object
from scrapy_redis.queue import PriorityQueue
from twisted.internet.defer import maybeDeferred

from ...store.crawl.lease import WorkerState
from ...store.crawl.records import START_ERRORS
from ...store.crawl.results import WorkResult
from ...store.project.spiders import SpiderInfo
from ..compat.components import add_component, build_component, is_from_scrapy
from ..compat.engine import got_stop_signal, is_unfiltered, knows_skip_once
from ..compat.redis_components import encode_request
from ..extensions.proxy import Proxy
from ..job import Job
from ..secrets import Secrets
from .claims import STORED_BEFORE, Claim, Claims, Outbox, with_counts_summed
from .dispatcher import Dispatcher
from .links import EarlyDrop, OwnSeen
from .replay import KeptOrder
from .scheduler import RuntimeScheduler
from .sites import site_of
from .syncer import POLL_SECONDS, RoundTrip

# While the worker needs nothing from Redis, a call only reports progress.
REPORT_SECONDS = 1
# The crawl waits while this many results have not reached Redis, which bounds memory in an outage.
MAX_UNSENT = 20_000
# Beyond this many, requests stay in the project's scheduler, which may keep them on disk.
MAX_TICKETS = 10_000
# What `fleet queue` is told of the project's scheduler.
SAMPLED_REQUESTS, SAMPLED_CHARACTERS = 100, 2_000
_LOST_RESULTS = "Redis has lost some of this run's results, or took its worker for dead."

# A callback may go on for hours, so its results are sent once it has this many.
MAX_KEPT_RESULTS = 500
_TICKET = "fleet_ticket"
# Among a million pages, two are taken for one in about one of 40 million runs.
DIGEST_BYTES = 8
_BYTES_PER_ENTRY = 10_000 * DIGEST_BYTES

logger = logging.getLogger("fleet")


@dataclass(frozen=True)
class _Waiting:
    request: Request
    was_started: bool


class OwnClaims(Claims):
    def __init__(self, job: Job, queue: Any) -> None:
        super().__init__(job)
        self._queue = queue
        self.requests: dict[Claim, Request] = {}
        self.waiting: dict[str, _Waiting] = {}
        self.last_parked = 0  # How many results the outbox had taken, up to the latest ticket.

    def commit_with(self, claim: Claim | None, result: WorkResult) -> None:
        super().commit_with(claim, result)
        is_first_attempt = claim in self.requests and not claim.stored_before
        if claim and is_first_attempt and len(claim.results) >= MAX_KEPT_RESULTS:
            results, claim.results = claim.results, []
            claim.stored_early += [each.digest() for each in results]
            self._add(results)

    def hand_back(self, claim: Claim, park_for: str | None = None, slot: str = "") -> None:
        if (request := self.requests.pop(claim, None)) is None:
            super().hand_back(claim, park_for, slot)
            return
        self.held.remove(claim)
        ticket = uuid.uuid4().hex
        if claim.stored_before:
            request.meta[STORED_BEFORE] = claim.stored_before
        self.waiting[ticket] = _Waiting(request, was_started=bool(claim.url))
        fields = {"url": request.url, "method": request.method, _TICKET: ticket}
        payload = self._queue.serializer.dumps(fields)
        parked = WorkResult.park_own(site_of(request), slot, -request.priority, payload)
        self.outbox.add(*self._discard(claim), parked)
        self.last_parked = self.outbox.added

    def _send(self, claim: Claim, results: list[WorkResult]) -> None:
        if (request := self.requests.pop(claim, None)) is None:
            super()._send(claim, results)
            return
        payload = b""
        if claim.failure:
            try:
                payload = encode_request(self._queue, request)
            except Exception:
                reason, detail = claim.failure
                note = "it can't be retried, as its request can't be serialized"
                claim.failure = reason, f"{note}: {detail}" if detail else note
        failure = self._failure_of(claim, results, retryable=bool(payload))
        self._add(results)
        finish = WorkResult.finish_own(claim.outcome, failure, claim.site, payload)
        self.outbox.add(*claim.kept, finish, *self._discard(claim))

    def _add(self, results: list[WorkResult]) -> None:
        """One by one, as they need not be atomic: if this worker dies, its run starts over."""
        for result in with_counts_summed(results):
            self.outbox.add(result)

    def _discard(self, claim: Claim) -> list[WorkResult]:
        return [WorkResult.discard(claim.id)] if claim.id else []


class OwnDispatcher(Dispatcher):
    _claims: OwnClaims

    def start_own(self, request: Request) -> Request | None:
        """Returns None if the request is not to be sent now."""
        if request in self._tracker.running:  # The spider has yielded one object twice.
            request = request.copy()
        claims, claim = self._claims, Claim("", site=site_of(request))
        claim.slot, claim.stored_before = claim.site, request.meta.pop(STORED_BEFORE, [])
        claims.held.add(claim)
        claims.requests[claim] = request
        if (
            self._has_budget
            or self._sites.belongs_in_line(request)
            or self._excluder.matches(request)
        ):
            claim.slot = self._pace.slot_name(request)
            if self._park(claim, request):
                claims.finish(claim)
                return None
        self._tracker.begin(claim, request)
        return request

    def _load(self, claim: Claim) -> Request | None:
        if (ticket := self._queue.serializer.loads(claim.payload).get(_TICKET)) is None:
            return super()._load(claim)
        if (waiting := self._claims.waiting.pop(ticket, None)) is None:
            return None  # A job that was stopped left it.
        # Scrapy may not have let go of the object yet.
        is_in_use = waiting.was_started or waiting.request in self._tracker.running
        request = waiting.request.copy() if is_in_use else waiting.request
        self._claims.requests[claim] = request
        return request


class Fetched:
    """What the worker has fetched. Its dupefilter ends with it, so without this record, the job
    that retries its failures would follow their links through the whole site again."""

    def __init__(self, crawler: Crawler, job: Job, key: str, outbox: Outbox) -> None:
        self._job, self._key, self._outbox = job, key, outbox
        self._fingerprinter: Any = crawler.request_fingerprinter
        self._unsent = bytearray()
        self._earlier: set[bytes] = set()

    def load(self) -> None:
        entries: Any = self._job.store.client.lrange(self._key, 0, -1)
        self._earlier = {
            entry[i : i + DIGEST_BYTES]
            for entry in entries
            for i in range(0, len(entry), DIGEST_BYTES)
        }

    def by_earlier_job(self, request: Request) -> bool:
        if not self._earlier or is_unfiltered(request):
            return False
        return self._digest(request) in self._earlier

    def add(self, request: Request) -> None:
        if not request.dont_filter:
            self._unsent += self._digest(request)
            if len(self._unsent) >= _BYTES_PER_ENTRY:
                self.flush()

    def flush(self) -> None:
        if self._unsent:
            self._outbox.add(WorkResult.item(self._key, bytes(self._unsent)))
            self._unsent.clear()

    def _digest(self, request: Request) -> bytes:
        fingerprint = self._fingerprinter.fingerprint(request)
        return hashlib.blake2b(fingerprint, digest_size=DIGEST_BYTES).digest()


class StartOnce:
    """The spider middleware nearest the engine. A job that fetches retries makes no start."""

    is_due: ClassVar[bool] = True
    has_ended: ClassVar[bool] = False
    on_error: ClassVar[Callable[[Exception], None]]

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        if StartOnce.is_due:
            with self._reporting_errors():
                async for output in start:
                    yield output

    def process_start_requests(self, start_requests: Iterable[Any], spider: Any) -> Iterator[Any]:
        if StartOnce.is_due:
            with self._reporting_errors():
                yield from start_requests

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not isinstance(error, CloseSpider):
                StartOnce.on_error(error)
            raise
        finally:
            StartOnce.has_ended = True


class OwnQueue:
    """The project's scheduler, which can't be looked into, and the requests that it was given.

    It refers to them weakly, so it knows nothing of those that the scheduler keeps on disk.
    """

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._count = 0
        self._queued: WeakKeyDictionary[Request, None] = WeakKeyDictionary()
        self._dropped: WeakSet[Request] = WeakSet()

    def __len__(self) -> int:
        count = len(self._scheduler) if hasattr(self._scheduler, "__len__") else self._count
        return max(count - len(self._dropped), 0)

    def push(self, request: Request) -> bool:
        if is_new := bool(self._scheduler.enqueue_request(request)):
            self._count += 1
            self._queued[request] = None
        return is_new

    def pop(self) -> Request | None:
        while True:
            request: Request | None = self._scheduler.next_request()
            if request is None:
                return None
            self._count = max(self._count - 1, 0)
            self._queued.pop(request, None)
            if request not in self._dropped:
                return request
            self._dropped.remove(request)

    def drop(self, is_unwanted: Callable[[Request], bool]) -> None:
        """They stay in the scheduler until their turn comes, and are then passed over."""
        for request in list(filter(is_unwanted, self._queued)):
            del self._queued[request]
            self._dropped.add(request)

    def sample(self, secrets: Secrets) -> str:
        """The newest first, as Scrapy's own scheduler takes them."""
        newest = (ref() for ref in self._queued.keyrefs()[: -SAMPLED_REQUESTS - 1 : -1])
        return "\n".join(_as_json(request, secrets) for request in newest if request is not None)


def _as_json(request: Request, secrets: Secrets) -> str:
    fields = {
        "url": secrets.excerpt(request.url, SAMPLED_CHARACTERS),
        "method": request.method,
        "callback": getattr(request.callback, "__name__", None),
        "priority": request.priority,
        "meta": {"depth": request.meta.get("depth")},
    }
    return json.dumps(fields, default=str)


class LoneScheduler(RuntimeScheduler):
    own_class: ClassVar[Any]
    seen: ClassVar[OwnSeen | None] = None
    _claims: OwnClaims
    _dispatcher: OwnDispatcher

    @classmethod
    def install(
        cls, settings: BaseSettings, job: Job, info: SpiderInfo, proxy: Proxy | None
    ) -> None:
        cls.own_class = load_object(settings["SCHEDULER"])
        # A replay spends most of its time on links that it has already seen.
        parts = map(settings.get, ("SCHEDULER", "DUPEFILTER_CLASS", "REQUEST_FINGERPRINTER_CLASS"))
        if job.replay and all(is_from_scrapy(load_object(part)) for part in parts):
            cls.seen = OwnSeen()
            EarlyDrop.install(settings)
        super().install(settings, job, info, proxy)
        add_component(settings, "SPIDER_MIDDLEWARES", StartOnce, -100_000)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "LoneScheduler":
        own = build_component(cls.own_class, crawler)
        cls.supports_skip_dupefilter_once = knows_skip_once(own)
        return cls(own)

    def __init__(self, own: Any) -> None:
        self._own, self._own_queue = own, OwnQueue(own)
        self._in_order: KeptOrder | None = None
        self._sample_at = 0.0
        self._is_open = self._has_lease = self._is_held_up = False
        # For the syncer's thread, which must not call the project's scheduler.
        self._has_own_work, self._own_requests = True, 0
        self._unsent_sample: str | None = None

    def __getattr__(self, name: str) -> Any:
        """Projects reach into their scheduler through the engine."""
        return getattr(self._own, name)

    def __len__(self) -> int:
        return len(self._own_queue) + len(self._in_order or ())

    def open(self, spider: Any) -> Any:
        self.spider, crawler, job = spider, spider.crawler, self.job
        queue = PriorityQueue(job.store.client, spider, "")  # Only to serialize requests.
        self._assemble(claims := OwnClaims(job, queue), queue, OwnDispatcher)
        if self._replayer:
            take, is_busy = self._own_queue.pop, self._may_yield_more
            self._in_order = KeptOrder(self._replayer, self._engine, take, is_busy)
        self._fetched = Fetched(crawler, job, job.names(spider.name).fetched, claims.outbox)
        counts = job.despite_outage(self._records.measure)
        limit = math.inf if counts.page_limit is None else counts.page_limit
        self._pages_allowed = limit - counts.pages
        StartOnce.is_due, StartOnce.on_error = not counts.has_begun, self._start_failed
        if counts.has_begun:
            job.despite_outage(self._fetched.load)
        claims.outbox.add(WorkResult.begun())
        crawler.signals.connect(self._engine_started, signals.engine_started)
        self._is_open = True
        self._syncer.start()
        return self._own.open(spider) if hasattr(self._own, "open") else None

    def close(self, reason: str) -> Any:
        if self._is_open:
            self._note_own_work()
            self._fetched.flush()
            self._leave()
        return maybeDeferred(self._own.close, reason) if hasattr(self._own, "close") else None

    def has_pending_requests(self) -> bool:
        has_own = self._own.has_pending_requests() or bool(self._in_order)
        return has_own or super().has_pending_requests()

    def _may_yield_more(self) -> bool:
        return bool(self._tracker.running) or (StartOnce.is_due and not StartOnce.has_ended)

    def next_request(self) -> Request | None:
        claims, request = self._claims, None
        pages = claims.outcomes["succeeded"] + claims.outcomes["failed"]
        self._is_held_up = len(claims.outbox) >= MAX_UNSENT
        if not self._is_held_up and pages + len(self._tracker.running) < self._pages_allowed:
            request = self._next_claimed() or self._next_own()
        is_due = self._work_is_waiting or (claims.outbox and not self._tracker.running)
        if self._prefetch.is_low and is_due:
            self._syncer.hurry()
        return request

    def _next_own(self) -> Request | None:
        queue = self._own_queue if self._in_order is None else self._in_order
        while len(self._claims.waiting) < MAX_TICKETS and not self._limiter.reserves_last_slot:
            if (request := queue.pop()) is None:
                return None
            self._fetched.add(request)
            if started := self._dispatcher.start_own(request):
                return started
            self._syncer.hurry()
        self._is_held_up = True
        return None

    def _enqueue(self, request: Request, parent: Claim | None) -> bool:
        self._has_own_work = True
        push = partial(self._push, request, parent)
        return push() if self._in_order is None else self._in_order.admit(request, push)

    def _push(self, request: Request, parent: Claim | None) -> bool:
        if self.seen:
            self.seen.add(request)
        if not self._fetched.by_earlier_job(request) and self._own_queue.push(request):
            return True
        if parent and parent.if_duplicate:
            self._claims.outbox.add(parent.if_duplicate)
        return False

    def _engine_started(self) -> None:
        self._take_shortcuts(self.seen.is_duplicate if self.seen else None)

    def _start_failed(self, error: Exception) -> None:
        reason = f"start raised {type(error).__name__}"
        failure = self._claims.failure_record("start()", reason, str(error), retryable=False)
        self._claims.outbox.add(WorkResult.lost(failure), WorkResult.increment(START_ERRORS))

    def _note_own_work(self) -> None:
        self._own_requests = len(self) + sum(not claim.id for claim in self._claims.held)
        self._has_own_work = bool(self._own_requests or self._own.has_pending_requests())

    def _state(self) -> WorkerState:
        has_own_work, state = self._has_own_work, super()._state()
        is_busy = has_own_work or state.is_busy or self._has_own_work
        own, sample = self._own_requests, self._unsent_sample
        return replace(state, is_busy=is_busy, own_requests=own, own_sample=sample)

    def _wind_down(self) -> None:
        if got_stop_signal():
            super()._wind_down()
        else:  # As under `scrapy crawl`, what has reached the downloader is still fetched.
            self._prefetch.hand_back()
            self._limiter.hand_back()
            self._outages.hand_back()

    def _advance(self) -> None:
        self._note_own_work()
        if (now := time.monotonic()) >= self._sample_at:
            self._unsent_sample = self._own_queue.sample(self.job.secrets)
            self._sample_at = now + REPORT_SECONDS
        super()._advance()
        if self._is_held_up:
            self._engine.wake()

    def _apply(self, trip: RoundTrip) -> None:
        if trip.answer.earlier_claims_void and self._has_lease:
            logger.critical(_LOST_RESULTS)  # It has no copy of them, so the run must start over.
            self.job.update(error=_LOST_RESULTS)
            self._engine.close("shutdown")
        self._has_lease = True
        if not trip.answer.crawl_has_work and trip.confirmed >= self._claims.last_parked:
            self._claims.waiting.clear()  # Redis dropped their tickets, as for a spent budget.
        is_expecting = trip.answer.crawl_has_work or self._sites.any_limited
        self._syncer.poll_seconds = POLL_SECONDS if is_expecting else REPORT_SECONDS
        if trip.state.own_sample is self._unsent_sample:
            self._unsent_sample = None
        super()._apply(trip)
        if trip.answer.exclusions and trip.answer.exclusions.dropped:
            self._own_queue.drop(self._excluder.drops_new)
            self._note_own_work()
            self._sample_at = 0
            self._syncer.hurry()
