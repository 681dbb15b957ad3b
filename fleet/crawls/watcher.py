"""Telling when a crawl is done across the fleet, and never before."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Literal

from redis import RedisError

from fleet.context import Context
from fleet.crawls.crawl import Crawl
from fleet.crawls.estimate import describe, time_left
from fleet.crawls.losses import signs_of_loss
from fleet.crawls.outputs import outputs_lacking_rows, rows_lost
from fleet.crawls.rests import RestAnnouncer, current_rests
from fleet.crawls.snapshot import Snapshot, find_crawl, take_snapshot
from fleet.crawls.workers import Worker, total_over
from fleet.errors import Exit, FleetError
from fleet.fanout import in_background
from fleet.results import Result
from fleet.store.crawl.records import START_ERRORS, Counts
from fleet.store.crawl.rests import Rest
from fleet.store.project.runs import Check

START_RAISED = "Its start requests raised an error, so the rest of them were never made."
TOO_MANY_ERRORS = "It reached CLOSESPIDER_ERRORCOUNT."
# Only a run ends as `stopped`.
WaitOutcome = Literal[
    "done", "page limit", "nothing succeeded", "no workers", "timeout", "failed", "stopped"
]

_SNAPSHOT_SECONDS = 1
# Workers are missed for a moment after an outage, until their next heartbeat.
_NO_WORKERS_SECONDS = 3
# A worker without the runtime looks for work every 5 s, so after longer it has found none.
_PLAIN_IDLE_SECONDS = 7
_EXITS: dict[WaitOutcome, Exit] = {"done": Exit.OK, "page limit": Exit.OK, "timeout": Exit.TIMEOUT}


@dataclass(frozen=True)
class Waited(Result):
    """The counts are the whole crawl's, except that `fetched` is the pages since its last start."""

    spider: str
    outcome: WaitOutcome
    seconds: float = 0
    pages: int | None = None
    items: int | None = None
    failed: int | None = None
    remaining: int | None = None
    warnings: list[str] = field(default_factory=list)
    fetched: int | None = None
    seconds_left: int | None = None
    resting: list[Rest] = field(default_factory=list)
    fields: dict[str, float] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    rejection: FleetError | None = None
    repeated: int | None = None
    may_lack_rows: list[str] = field(default_factory=list)
    detail: str | None = None  # Why it has `failed`.

    @property
    def exit(self) -> Exit:
        status = Exit.CHECK_FAILED if self.rejection else _EXITS.get(self.outcome, Exit.FAILED)
        return status or (Exit.PARTIAL if self.may_lack_rows else Exit.OK)

    @property
    def was_already_done(self) -> bool:
        return self.outcome == "done" and self.fetched == 0 and bool(self.pages)

    @property
    def summary(self) -> str:
        name, left = self.spider, f"{self.remaining or 0:,}"
        eta = f", which will take {describe(self.seconds_left)}" if self.seconds_left else ""
        if self.was_already_done:
            return (
                f"{name} is done, but nothing was fetched since it was last started: an earlier "
                "crawl had finished. --fresh starts over."
            )
        if self.outcome == "no workers" and not self.remaining:
            return f"{name}'s workers ended before they had finished. See `fleet jobs {name}`."
        return {
            "done": f"{name} is done.",
            "page limit": f"{name} is paused at its page limit, with {left} left. "
            f"`fleet start {name}` resumes it.",
            "failed": f"{name} failed. {self.detail} See `fleet failed {name}`, and `fleet retry`.",
            "nothing succeeded": f"{name} has no work, and no page succeeded.",
            "no workers": f"{name} has {left} left to crawl, and no workers. "
            f"Run `fleet start {name}`.",
            "timeout": f"{name} is not done after {self.seconds:g} s: "
            + (f"{left} left{eta}." if self.remaining else "nothing is queued, but more may come."),
        }[self.outcome]

    def _errors(self) -> Iterator[FleetError]:
        cause = rows_lost(self.may_lack_rows) if self.exit is Exit.PARTIAL else self.summary
        yield self.rejection or FleetError(cause, f"See `fleet status {self.spider}`.")


class Watcher:
    """Asks Redis often, and the hosts in the background, as a frozen one must not delay the end."""

    def __init__(self, fleet: Context, spider: str) -> None:
        self._fleet = fleet
        self._snapshot = take_snapshot(fleet, fleet.inventory.hosts)
        self._spider = self._snapshot.require_spider(spider)
        self._next = in_background(self._later_snapshot)
        self._workers_seen = time.monotonic()
        self._announcer = RestAnnouncer()
        if any(worker.foreign for worker in self._snapshot.crawl(spider).workers):
            fleet.operator.warn(
                "fleet can't see inside jobs that it did not deploy, so it waits until they end."
            )

    def look(self) -> Waited:
        """How the wait ends if it ends now."""
        if self._next.done():
            self._snapshot, self._next = self._next.result(), in_background(self._later_snapshot)
        crawl = self._snapshot.crawl(self._spider).refreshed()
        # While the project is locked, someone may be replacing the workers.
        if crawl.workers or self._snapshot.redis_error or self._fleet.store.is_locked():
            self._workers_seen = time.monotonic()
        counts, pages, items = crawl.counts, crawl.pages, crawl.items
        failed = counts.failed if crawl.has_leases else None
        self._show_progress(crawl, items or 0 if pages is None else pages, failed)
        self._announcer.tell(crawl)
        at_start, deserted_seconds = counts.pages_at_start, time.monotonic() - self._workers_seen
        return Waited(
            crawl.name,
            outcome_of(crawl, is_deserted=deserted_seconds > _NO_WORKERS_SECONDS),
            pages=pages,
            items=items,
            failed=failed,
            remaining=counts.remaining,
            resting=current_rests(crawl),
            warnings=list(signs_of_loss(crawl)),
            fetched=None if pages is None or at_start is None else max(0, pages - at_start),
            seconds_left=time_left(crawl),
            repeated=counts.repeated,
            may_lack_rows=outputs_lacking_rows(crawl),
            detail=cause_of_failure(counts),
        )

    def _show_progress(self, crawl: Crawl, done: int, failed: int | None) -> None:
        progress, total = self._fleet.operator.progress, done + crawl.counts.remaining
        if not total:
            progress(f"Waiting for {crawl.name} to have work")
            return
        figures = {
            "pages/s": total_over(crawl.started_workers, "pages_per_second", 0.0),
            "items": crawl.items_total,
            "failed": failed,
        }
        known = ", ".join(f"{n:,} {name}" for name, n in figures.items() if n is not None)
        if seconds := time_left(crawl):
            known += f", {describe(seconds)} left"
        if current_rests(crawl):
            known += f", {crawl.rests[0]:,} resting"
        progress(f"Crawling {crawl.name}", done, total, known)

    def _later_snapshot(self) -> Snapshot:
        time.sleep(_SNAPSHOT_SECONDS)
        fleet = self._snapshot.fleet.rediscovered()
        return take_snapshot(fleet, fleet.inventory.hosts, redis_optional=True)


def outcome_of(crawl: Crawl, *, is_deserted: bool) -> WaitOutcome:
    """How a wait ends if it ends now. A deserted crawl has no worker, and expects none."""
    counts = crawl.counts
    # A worker without the runtime that is still starting may yet bring start requests.
    plain = [worker for worker in crawl.workers if not crawl.holds_leases(worker)]
    is_clear = crawl.snapshot.redis_error is None and all(map(_has_long_been_idle, plain))
    leased = filter(crawl.holds_leases, crawl.started_workers)
    is_done = is_clear and crawl.state_in_redis(leased) == "done"
    if (is_done or counts.at_limit) and crawl.has_closing_workers:
        return "timeout"
    if (is_done or counts.close_limit) and cause_of_failure(counts):
        return "failed"
    if counts.close_limit:
        return "done" if counts.succeeded else "nothing succeeded"
    if is_done:
        if crawl.was_cut_short:
            return "no workers"
        own = counts.by_workers_this_round
        if not crawl.has_leases:
            return "done" if own.have_succeeded or not any(own) else "nothing succeeded"
        all_failed = counts.finished > 0 and counts.succeeded == 0 and not plain
        return "nothing succeeded" if all_failed else "done"
    if counts.at_page_limit and not counts.in_flight:
        return "page limit"
    if is_deserted:
        return "no workers" if crawl.has_work else "nothing succeeded"
    return "timeout"


def cause_of_failure(counts: Counts) -> str | None:
    """Of a crawl that is over, whatever its pages gave."""
    if counts.close_limit == "closespider_errorcount":
        return TOO_MANY_ERRORS
    return START_RAISED if counts.counters.get(START_ERRORS) else None


class BackgroundWatcher:
    """Tells an export that follows a crawl when that is over, without holding up the items.

    A crawl that was over from the first look counts only if `has_result`. Otherwise the export is
    between two crawls, and follows the next.
    """

    def __init__(self, fleet: Context, spider: str, has_result: Callable[[], bool]) -> None:
        self._operator, self._has_result = fleet.operator, has_result
        self._has_seen_it_go = self._has_told = False
        self._fleet = Context(fleet.inventory, fleet.inventory.hosts)  # It shows no progress.
        self._spider = spider
        self._look: Future[bool] | None = None

    def is_over(self) -> bool:
        if self._look and self._look.done():
            if not self._look.result():
                self._has_seen_it_go = True
            elif self._has_seen_it_go or self._has_result():
                return True
            elif not self._has_told:
                self._has_told = True
                self._operator.tell(
                    f"{self._spider}'s last crawl is over and left no items. Following the next."
                )
        if self._look is None or self._look.done():
            self._look = in_background(self._look_later)
        return False

    def _look_later(self) -> bool:
        time.sleep(_SNAPSHOT_SECONDS)
        try:
            counts = find_crawl(self._fleet, self._spider).counts
            # Items alone don't show that a crawl has begun, so one can follow before `start`.
            has_begun = counts.finished or counts.dupefilter
            if not counts.at_limit and (counts.remaining or not has_begun):
                return False
            return Watcher(self._fleet, self._spider).look().outcome != "timeout"
        except (RedisError, FleetError):
            return False


def _has_long_been_idle(worker: Worker) -> bool:
    beat = worker.heartbeat
    return worker.beating and beat is not None and beat.idle_seconds > _PLAIN_IDLE_SECONDS
