"""The claims that this worker holds, those that wait to be started, and the results that wait to
be sent to Redis."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...store.crawl.failures import DROPPED, MAX_REASON_LENGTH, DropCause, Failure
from ...store.crawl.lease import Work
from ...store.crawl.results import (
    BYTES_PER_CALL,
    RESULTS_PER_CALL,
    ClaimOutcome,
    WorkResult,
    commit_groups,
)
from ..job import Job

# The meta key that carries `Claim.stored_before` across a redirect or a retry.
STORED_BEFORE = "_fleet_stored_before"
_MAX_URL_LENGTH = 2100
_MAX_DETAIL_LENGTH = 300
# Prefetch only enough work to last until the next call to Redis. More would keep it from idle
# workers, and let it overtake requests of a higher priority.
PREFETCH_SECONDS = 0.1
_RATE_WINDOW_SECONDS = 0.5


class RequestKind(NamedTuple):
    """Requests that a site may be expected to treat alike: those with the same credentials, headers
    and callback, in one `broad` part of it. The `narrow` kind also has one folder and query."""

    broad: int = 0
    narrow: int = 0


@dataclass(eq=False)
class Claim:
    """One seed or request, or the spider's start(), that only this worker may run.

    `stored_before` has digests of the results that an earlier, failed attempt already committed,
    and `stored_early` of those that this attempt has sent ahead of its end.
    `if_duplicate` is the drop to count if the redirect or retry that replaces it is a duplicate.
    While it `awaits_errback`, only its request has failed, and the errback may make up for that.
    `slot` is the download slot that Redis gave it for. See Work in lease.py for the like fields.
    By its items' `shapes`, keeper.py may make a `page` of its `download`, which `kept` commits.
    """

    id: str
    payload: bytes = b""
    is_seed: bool = False
    was_parked: bool = False
    site: str = ""
    slot: str = ""
    is_probe: bool = False
    fails_as: str = ""
    is_retry: bool = False
    stored_before: list[str] = field(default_factory=list)
    stored_early: list[str] = field(default_factory=list)
    url: str = ""
    referrer: str | None = None
    kind: RequestKind = field(default_factory=RequestKind)
    results: list[WorkResult] = field(default_factory=list)
    failure: tuple[str, str] | None = None
    outcome: ClaimOutcome = "passed"
    has_children: bool = False
    awaits_errback: bool = False
    scraping_since: float | None = None
    if_duplicate: WorkResult | None = None
    filtered_as: DropCause | None = None
    is_void: bool = False
    when_ended: list[Callable[[bool], None]] = field(default_factory=list)
    before_finish: Callable[[], None] | None = None
    download: Any = None
    shapes: set[str] = field(default_factory=set)
    yielded: Counter[str] | None = None  # The shapes of its items before any pipeline.
    page: str | None = None
    kept: list[WorkResult] = field(default_factory=list)

    @property
    def own_slot(self) -> str:
        return "" if self.slot == self.site else self.slot

    def end(self, *, is_finished: bool) -> None:
        while self.when_ended:
            self.when_ended.pop()(is_finished)

    def fail(self, reason: str, detail: object = "") -> None:
        """Only the first failure is kept, as it caused any others."""
        self.failure = self.failure or (reason, str(detail))
        self.awaits_errback = False

    def new_results(self) -> list[WorkResult]:
        unmatched, new = Counter(self.stored_before), []
        for result in self.results:
            if unmatched and unmatched[digest := result.digest()] > 0:
                unmatched[digest] -= 1
            else:
                new.append(result)
        return new


class Outbox:
    """The reactor fills it and the syncer empties it. Results added together are sent together."""

    def __init__(self) -> None:
        self._groups: deque[tuple[WorkResult, ...]] = deque()
        self.added = self.taken = 0
        self._was_full = False

    def __len__(self) -> int:
        return self.added - self.taken

    @property
    def is_backed_up(self) -> bool:
        return len(self) >= (1 if self._was_full else RESULTS_PER_CALL)

    def add(self, *group: WorkResult) -> None:
        self.added += len(group)  # First, or the syncer could take more than was added.
        self._groups.append(group)

    def take(self) -> list[WorkResult]:
        """As many groups as fit in one call, and at least one."""
        results: list[WorkResult] = []
        size = 0
        while self._groups:
            group = self._groups[0]
            size += sum([result.size for result in group])
            self._was_full = size > BYTES_PER_CALL or len(results) + len(group) > RESULTS_PER_CALL
            if results and self._was_full:
                break
            results += self._groups.popleft()
        self.taken += len(results)
        return results


class Claims:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.outbox = Outbox()
        self.held: set[Claim] = set()
        self.outcomes: Counter[ClaimOutcome] = Counter()
        # A page can drop hundreds of links, so these are sent as sums, when a claim finishes.
        self.drops: Counter[DropCause] = Counter()
        self.excerpt = job.secrets.excerpt
        self.on_finish: Callable[[Claim], None] = self.commit
        self.keep_page: Callable[[Claim], None] = lambda claim: None
        self.note_page: Callable[[Claim], list[WorkResult]] = lambda claim: []

    def commit_with(self, claim: Claim | None, result: WorkResult) -> None:
        """Keep back a result that must not happen twice, until its claim is finished."""
        if claim is None:
            self.outbox.add(result)
        else:
            claim.results.append(result.under(claim.id))

    def fence(self, claim: Claim | None) -> str:
        """The id to send a result under at once, so that it is refused if the lease was lost."""
        return claim.id if claim and (claim in self.held or claim.is_void) else ""

    def void_all(self) -> None:
        for claim in self.held:
            claim.is_void = True
            claim.end(is_finished=False)
        self.held.clear()

    def finish(self, claim: Claim) -> None:
        if claim in self.held:
            self.held.remove(claim)
            claim.end(is_finished=True)
            self.on_finish(claim)

    def commit(self, claim: Claim) -> None:
        results = claim.new_results()
        if claim.failure:
            claim.outcome = "failed"
        self.outcomes[claim.outcome] += 1
        while self.drops:
            cause, count = self.drops.popitem()
            self.outbox.add(WorkResult.increment(DROPPED + cause, count))
        self.keep_page(claim)
        claim.kept += self.note_page(claim)
        self._send(claim, results)

    def _send(self, claim: Claim, results: list[WorkResult]) -> None:
        failure = self._failure_of(claim, results)
        finish = WorkResult.finish(claim.id, claim.outcome, failure, claim.site)
        for group in commit_groups(with_counts_summed(results) + claim.kept, finish):
            self.outbox.add(*group)

    def _failure_of(self, claim: Claim, results: list[WorkResult], **fields: Any) -> str:
        if claim.failure is None:
            return ""
        stored = claim.stored_before + claim.stored_early + [result.digest() for result in results]
        return self.failure_record(
            claim.url, *claim.failure, claim.referrer, stored=stored, page=claim.page, **fields
        )

    def fail_as_closed(self, claim: Claim, reason: object) -> None:
        """CloseSpider cut its callback short, so the rest of its output is still to be had.

        Not so in a run, which ends there as a crawl in one process does.
        """
        if not self._job.run:
            reason = self.excerpt(str(reason), MAX_REASON_LENGTH)
            claim.fail(reason, "the spider raised CloseSpider")

    def hand_back(self, claim: Claim, park_for: str | None = None, slot: str = "") -> None:
        """Return work that was not run to its queue, or park it if a site is given."""
        if claim in self.held:
            self.held.remove(claim)
            claim.end(is_finished=False)
            self.outbox.add(
                WorkResult.release(claim.id)
                if park_for is None
                else WorkResult.park(claim.id, park_for, slot)
            )

    def put_back_in_line(self, claim: Claim) -> None:
        """Return work as it was queued, behind its site's other work, and drop what it yielded."""
        self.hand_back(claim, claim.site, claim.own_slot)

    def failure_record(
        self, url: str, reason: str, detail: str, referrer: str | None = None, **fields: Any
    ) -> str:
        url, detail = self.excerpt(url, _MAX_URL_LENGTH), self.excerpt(detail, _MAX_DETAIL_LENGTH)
        fields["referrer"] = referrer and self.excerpt(referrer, _MAX_URL_LENGTH)
        job = self._job
        return Failure(url, reason, detail, job.host, job.id, time.time(), **fields).dump()


def with_counts_summed(results: list[WorkResult]) -> list[WorkResult]:
    """A page's many items cost Redis one count for each shape that they have."""
    others = []
    counts: dict[tuple[Any, ...], int] = defaultdict(int)
    for result in results:
        action, arguments, claim, _ = result
        if action == "count":
            counts[claim, arguments[0], arguments[2:]] += int(arguments[1])
        elif action == "item" and len(arguments) > 3 and not arguments[2]:  # It is no repeat.
            counts[claim, "", arguments[2:]] += 1
            others.append(WorkResult(action, arguments[:2], claim))
        else:
            others.append(result)
    return others + [
        WorkResult("count", (name, amount, *scraped), claim)
        for (claim, name, scraped), amount in counts.items()
    ]


class PrefetchQueue:
    """Claims that wait to be started, and how many more the worker should ask for.

    A *suspect* is a request that was in flight at two crashes. It is `isolated`: it runs with
    nothing else in flight, and only once Redis knows that, so a third crash can be blamed on it.
    """

    def __init__(self, claims: Claims, concurrency: int) -> None:
        self._claims, self._concurrency = claims, concurrency
        self._ready: deque[Claim] = deque()
        self._suspects: deque[Claim] = deque()
        self._started, self._counted_since = 0, time.monotonic()
        self._extra = 0
        self.isolated: Claim | None = None

    def __bool__(self) -> bool:
        return bool(self._ready)

    @property
    def is_low(self) -> bool:
        return len(self._ready) <= self._extra // 2

    def free_slots(self, downloads: int) -> int:
        if self._suspects or self.isolated:
            return 0
        return max(0, self._concurrency + self._extra - downloads - len(self._ready))

    def add(self, work: Work) -> None:
        claim = Claim(work.claim, work.payload, work.is_seed, work.was_parked, work.site, work.slot)
        claim.is_probe, claim.fails_as = work.is_probe, work.fails_as
        if work.earlier_failure:
            claim.is_retry, claim.stored_before = True, work.earlier_failure.stored
        self._claims.held.add(claim)
        (self._suspects if work.is_suspect else self._ready).append(claim)

    def pop(self) -> Claim:
        self._started += 1
        return self._ready.popleft()

    def isolate_next_suspect(self, announced: str, *, is_anything_running: bool) -> None:
        """`announced` is the id of the claim that Redis knows to be isolated."""
        if self.isolated not in self._claims.held:
            self.isolated = None
        if not self._suspects or self._ready or is_anything_running:
            return
        if self.isolated is None:
            self.isolated = self._suspects[0]
        elif self.isolated is self._suspects[0] and announced == self.isolated.id:
            self._ready.append(self._suspects.popleft())

    def resize(self) -> None:
        """Prefetch in proportion to the rate at which claims are being started."""
        now = time.monotonic()
        if (elapsed := now - self._counted_since) >= _RATE_WINDOW_SECONDS:
            wanted = int(self._started / elapsed * PREFETCH_SECONDS)
            self._extra = min(wanted, 2 * (self._concurrency - 1))
            self._started, self._counted_since = 0, now

    def hand_back(self) -> None:
        for waiting in (self._suspects, self._ready):
            while waiting:  # The last goes first, as each returns to the front of the queue.
                self._claims.hand_back(waiting.pop())
        self.isolated = None
