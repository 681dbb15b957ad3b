"""The requests of a lone worker's own scheduler, which need not be fit to be serialized.

Each runs under a claim that Redis does not know of. One that must wait for its site stays in this
process, and a *ticket* waits for it in the site's line. So rate limits, rests and budgets work as
they do for a shared queue.
"""

import uuid
from dataclasses import dataclass
from typing import Any

from scrapy import Request

from ...store.crawl.results import Result
from ..compat.redis_spider import encode_request
from ..job import Job
from .claims import STORED_BEFORE, Claim, Claims, with_counts_summed
from .dispatcher import Dispatcher
from .sites import site_of

# A callback may go on for hours, so its results are sent once it has this many.
MAX_KEPT_RESULTS = 500
_TICKET = "fleet_ticket"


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

    def commit_with(self, claim: Claim | None, result: Result) -> None:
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
        payload = self._queue.serializer.dumps({"url": request.url, _TICKET: ticket})
        parked = Result.park_own(site_of(request), slot, -request.priority, payload)
        self.outbox.add(*self._discard(claim), parked)
        self.last_parked = self.outbox.added

    def _send(self, claim: Claim, results: list[Result]) -> None:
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
        finish = Result.finish_own(claim.outcome, failure, claim.site, payload)
        self.outbox.add(finish, *self._discard(claim))

    def _add(self, results: list[Result]) -> None:
        """One by one, as they need not be atomic: if this worker dies, its run starts over."""
        for result in with_counts_summed(results):
            self.outbox.add(result)

    def _discard(self, claim: Claim) -> list[Result]:
        return [Result.discard(claim.id)] if claim.id else []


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
        if self._has_budget or self._sites.limited(request) or self._excluder.matches(request):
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
