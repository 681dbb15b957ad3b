"""The policy for a lasting crawl, which `start` begins and only a supervisor repairs.

Such a crawl outlives its runs, and is paused, resumed and seeded again from anywhere. So its latest
run is always read from the crawl, and is saved by whoever sees that its outcome has changed.
"""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

from redis import ResponseError

from fleet.control.controller import (
    NOTHING_SUCCEEDED,
    SHUT_DOWN,
    STALLS_BEFORE_REPLACING,
    Change,
    Ending,
    Policy,
    plan_change,
    record,
    refill,
    verdict,
)
from fleet.crawls.view import CrawlView
from fleet.findings.crawl import deaths
from fleet.inventory import Host
from fleet.jobs.snapshot import Snapshot
from fleet.jobs.status import Slot
from fleet.jobs.workers import Worker
from fleet.runs.record import with_counts
from fleet.store.project.jobs import Backoff, Rejection
from fleet.store.project.runs import Run

MAX_BACKOFF_SECONDS = 300
# A crash that comes after this much good work is a new one, and not part of a loop.
STEADY_SECONDS = 300
# A worker without the runtime looks for work every 5 s, so after longer it has found none.
_PLAIN_IDLE_SECONDS = 7


@dataclass(frozen=True)
class Watch:
    """What only a supervisor knows of a crawl, as it has watched it for a while.

    The `watched` jobs were alive when it last saw them, and the `suspected` ones have looked stuck
    since the time given. `cut_off` are silent jobs that wait for Redis. `backoffs` are by host.
    """

    watched: Collection[str] = ()
    suspected: Mapping[str, float] = field(default_factory=dict)
    cut_off: Collection[str] = ()
    backoffs: Mapping[str, Backoff] = field(default_factory=dict)
    rejection: Rejection | None = None


@dataclass(frozen=True)
class Repair:
    """A host needs this change, or without one, the release. `tried` counts the attempts."""

    spider: str
    host: Host
    reason: str
    tried: Backoff
    change: Change | None = None

    @property
    def release(self) -> str:
        return self.tried.release

    def when(self, snapshot: Snapshot) -> Literal["now", "later", "never"]:
        limits, tried = snapshot.fleet.inventory.supervisor, self.tried
        if tried.attempts >= limits.max_restarts:
            return "never"
        longest = max(MAX_BACKOFF_SECONDS, limits.backoff)
        pause = min(limits.backoff * 2 ** (tried.attempts - 1), longest)
        return "later" if tried.attempts and snapshot.now < tried.last_at + pause else "now"


@dataclass(frozen=True)
class Lasting(Policy):
    """`run` is the crawl's latest. It `expects_workers` if someone else may be about to start one.

    Without a supervisor's `watch`, an operator is asking for workers, and gets them all at once.
    """

    run: Run | None = None
    expects_workers: bool = False
    watch: Watch | None = None

    @classmethod
    def observed(cls, view: CrawlView, run: Run | None) -> Self:
        """For one who only looks, and does not hold the project's lock."""
        store = view.crawl.fleet.store
        is_supervised = view.desired.started_hosts and store.supervision.leader()
        return cls(view, run, bool(is_supervised or store.is_locked()))

    def why_lost(self, slot: Slot) -> str | None:
        if self.watch is None:
            return None
        # A cancel and a reboot send the same signal, but Scrapyd goes on listing what it cancelled.
        if slot.is_forgotten and slot.job in self.watch.watched:
            return SHUT_DOWN
        # It must have been seen stuck before: just after an outage of Redis, every worker looks so.
        now, stall_after = self.view.snapshot.now, self.view.config.stall_after
        is_old = now - self.watch.suspected.get(slot.job, now) >= stall_after
        has_stalled = self.stuck.get(slot.job, 0) > stall_after * STALLS_BEFORE_REPLACING
        return "It has stalled." if is_old and has_stalled else None

    @cached_property
    def stuck(self) -> dict[str, float]:
        """For how long each job has done nothing though it could have, if past stall_after."""
        view, cut_off = self.view, self.watch.cut_off if self.watch else ()
        idle = {w.job: _stuck_seconds(view, w) for w in view.workers if w.job not in cut_off}
        return {job: seconds for job, seconds in idle.items() if seconds > view.config.stall_after}

    # Its end

    def open_run(self) -> Run | None:
        """One that has ended goes again when its crawl does."""
        view, run = self.view, self.run
        if run is None or run.is_going or with_counts(run, view).pages != run.pages:
            return run
        return run if view.workers and view.has_work and self.ending() is None else None

    def ending(self) -> Ending | None:
        view, counts = self.view, self.view.counts
        # A worker without the runtime that is still starting may yet bring start requests.
        plain = [worker for worker in view.workers if not view.mode_of(worker).has_runtime]
        others = [worker for worker in view.started_workers if view.mode_of(worker).has_runtime]
        is_done = all(map(_has_long_been_idle, plain)) and view.state_in_redis(others) == "done"
        if (is_done or counts.at_limit) and view.has_closing_workers:
            return None
        if counts.close_limit:
            return verdict(counts, counts.close_limit, needs_a_page=True)
        if is_done and view.was_cut_short:
            return self._without_workers()
        if is_done:
            tried = counts.finished and not plain
            was_counted = tried if view.mode.has_runtime else any(counts.by_workers_this_round)
            return verdict(counts, None, needs_a_page=bool(was_counted))
        if counts.at_page_limit and not counts.in_flight:
            return Ending("page limit")
        if view.workers or self.expects_workers or self.awaits_repair:
            return None
        return self._without_workers() if view.has_work else NOTHING_SUCCEEDED

    def _without_workers(self) -> Ending:
        view, name = self.view, self.view.name
        if not view.desired.started_hosts:
            return Ending("stopped", cause="no workers")
        for finding in deaths(view, self.slots):
            return Ending("failed", str(finding), "no workers")
        if view.counts.remaining:
            detail = f"Its workers ended with work left. `fleet start {name}` resumes it."
            return Ending("stopped", detail, "no workers")
        return Ending("failed", "Its workers ended before they had finished.", "no workers")

    def after(self, run: Run, ending: Ending) -> Run:
        if run.outcome == "failed" and not (run.pages or self.view.desired.started_hosts):
            run = replace(run, outcome="stopped", detail=None)
        jobs = [slot.record for slot in self.slots if slot.record and slot.host in run.placement]
        busy = [j.seen_at - j.heartbeat.idle_seconds for j in jobs if j.seen_at and j.heartbeat]
        return replace(run, ended_at=max(busy, default=self.view.snapshot.now))

    def clean_up(self, run: Run) -> None:
        """Its crawl stays, to be resumed."""

    # Its workers

    def place(self) -> list[Change]:
        view, fleet = self.view, self.view.crawl.fleet
        if self.watch is None:
            changes, fit = [plan_change(view, host) for host in fleet.hosts], view.fit_hosts
            fleet.store.slots.accept_release(view.name)
            for change in changes:  # Also for hosts that are down, as they may come back.
                reset_slots(change)
            return [change for change in changes if change.host in fit]
        due = (repair for repair in self.repairs if repair.when(view.snapshot) == "now")
        if changes := [replace(r.change, tried=r.tried) for r in due if r.change]:
            view.crawl.recover_work(view.snapshot)
        return changes

    @property
    def awaits_repair(self) -> bool:
        snapshot = self.view.snapshot
        return self.view.has_work and any(r.when(snapshot) != "never" for r in self.repairs)

    @cached_property
    def repairs(self) -> list[Repair]:
        """What a supervisor owes it, whether or not that is due yet."""
        view, snapshot = self.view, self.view.snapshot
        is_over = view.counts.closes_when_done and view.state_in_redis() == "done"
        if self.watch is None or is_over or view.counts.at_limit:
            return []
        release, started = _release_for(view, self.watch.rejection), set(view.desired.started_hosts)
        slots = [slot for slot in self.slots if slot.host in started]
        has_wound_down = not view.workers and any(s.status.state == "finished" for s in slots)
        if release is None or (has_wound_down and not view.has_work):
            return []
        repairs = []
        for name, host in snapshot.answering.items():
            dead = [slot for slot in slots if slot.host == name and slot.has_died]
            if name not in started or (has_wound_down and not dead):
                continue
            if (change := refill(view, host, slots, dead, release)).start:
                reason = "It has fewer workers than were asked for."
                if dead:
                    reason = f"Job {dead[-1].job}: {dead[-1].status.reason}"
                tried = attempts_so_far(self.watch.backoffs.get(name), release, dead)
                has_release = snapshot.has_release(host, release)
                repairs.append(
                    Repair(view.name, host, reason, tried, change if has_release else None)
                )
        return repairs


def settle(policy: Lasting) -> Run | None:
    with suppress(ResponseError):  # A full Redis must not keep workers from stopping.
        return record(policy)
    return None


def settle_locked(view: CrawlView) -> None:
    """For one who holds the project's lock, so that nobody else is about to start a worker."""
    settle(Lasting(view, view.crawl.fleet.store.runs.of_crawl(view.name)))


def reset_slots(change: Change) -> None:
    """Forget how the host's earlier workers ended, and a supervisor's attempts to replace them."""
    store, kept = change.view.crawl.fleet.store, [worker.job for worker in change.keep]
    store.slots.reset(change.view.name, change.host.name, kept, store.now())


def attempts_so_far(backoff: Backoff | None, release: str, dead: Iterable[Slot] = ()) -> Backoff:
    if backoff and backoff.release == release:
        worked_until = max(map(_worked_until, dead), default=0)
        if worked_until - backoff.last_at < STEADY_SECONDS:
            return backoff
    return Backoff(release, 0, 0)


def _release_for(view: CrawlView, rejection: Rejection | None) -> str | None:
    current = view.snapshot.release
    if current and rejection and rejection.release == current.name:
        return rejection.before
    return view.release if view.is_deployed else None


def _worked_until(slot: Slot) -> float:
    job = slot.record
    if not (job and job.heartbeat and job.seen_at) or job.heartbeat.phase == "starting":
        return 0
    return job.seen_at - job.heartbeat.quiet_seconds


def _stuck_seconds(view: CrawlView, worker: Worker) -> float:
    job, beat, counts = worker.record, worker.heartbeat, view.counts
    if not (job and beat and worker.spec) or worker.stopping or beat.waiting_for:
        return 0
    if not job.beating:
        return job.silent_seconds or 0
    if beat.phase == "starting":
        return view.snapshot.now - beat.started_at
    # Near a page limit, what is queued may be out of its reach.
    could_claim = (counts.queue or counts.seeds) and (
        counts.page_limit is None or counts.pages + counts.in_flight < counts.page_limit
    )
    return beat.quiet_seconds if beat.in_flight or could_claim else 0


def _has_long_been_idle(worker: Worker) -> bool:
    beat = worker.heartbeat
    return worker.beating and beat is not None and beat.idle_seconds > _PLAIN_IDLE_SECONDS
