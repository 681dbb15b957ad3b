"""The controller: it records how a crawl has ended, and replaces the workers that it has lost.

A step does both for any number of crawls, from one snapshot. All that it knows is in Redis, so
any process can go on where another left off. A `Policy` holds what differs between a lasting
crawl and a finite run.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from fleet.context import Context
from fleet.crawls.view import CrawlView
from fleet.errors import LockedError
from fleet.fanout import fan_out
from fleet.findings.table import Shown, of_crawl
from fleet.inventory import Host
from fleet.jobs.launch import record_job, schedule
from fleet.jobs.status import JobStatus, Slot, status_in_log
from fleet.jobs.stopping import JobEnd, Stopper
from fleet.jobs.workers import Worker
from fleet.releases.uploads import ensure_uploaded
from fleet.runs.record import note_as_baseline, with_counts, with_verdict, wrap_up
from fleet.runs.report import with_findings
from fleet.scrapyd import HostError, Scrapyd
from fleet.store.crawl.records import START_ERRORS, Counts
from fleet.store.lock import Lock
from fleet.store.project.jobs import Backoff, JobSpec
from fleet.store.project.runs import Run, RunOutcome

# At the default stall_after, this outlasts Scrapy's own DOWNLOAD_TIMEOUT of 180 s.
STALLS_BEFORE_REPLACING = 4
SHUT_DOWN = "It was shut down with its host."


@dataclass(frozen=True)
class Ending:
    """With `can_resume`, a later job can go on with this attempt's queue and leave no gap.

    `cause` is set where `fleet wait` has a word of its own for it.
    """

    outcome: RunOutcome
    detail: str | None = None
    cause: Literal["nothing succeeded", "no workers"] | None = None
    may_retry: bool = False
    can_resume: bool = False
    close_reason: str | None = None


NOTHING_SUCCEEDED = Ending("failed", "No page succeeded.", "nothing succeeded", may_retry=True)
START_RAISED = Ending(
    "failed",
    "Its start requests raised an error, so the rest of them were never made.",
    may_retry=True,
)


@dataclass(frozen=True)
class Change:
    """What a crawl needs on one host. `vacated` are the jobs, alive or not, that give up slots.

    A supervisor's repair has how often it was `tried`, which counts once it is really tried again.
    """

    view: CrawlView
    host: Host
    keep: Sequence[Worker] = ()
    stop: Sequence[Worker] = ()
    start: Sequence[JobSpec] = ()
    vacated: Collection[str] = ()
    tried: Backoff | None = None


@dataclass(frozen=True)
class Applied:
    """How the stopped jobs ended, and the ids of the new ones, which may not run yet."""

    change: Change
    ends: list[JobEnd]
    new: list[str]


@dataclass(frozen=True)
class Policy(ABC):
    """What one crawl is owed. Only `place` and `clean_up` write anything."""

    view: CrawlView

    @cached_property
    def slots(self) -> list[Slot]:
        """With the jobs that the policy gives up for lost."""
        return [
            replace(slot, status=JobStatus("lost", why)) if (why := self.why_lost(slot)) else slot
            for slot in self.view.slots
        ]

    @abstractmethod
    def why_lost(self, slot: Slot) -> str | None:
        """For a job that is not known to be dead, but is not to be counted on."""

    @abstractmethod
    def open_run(self) -> Run | None:
        """The run whose outcome the crawl still decides, if there is one."""

    @abstractmethod
    def ending(self) -> Ending | None:
        """None while the crawl goes on."""

    @abstractmethod
    def after(self, run: Run, ending: Ending) -> Run:
        """What becomes of a run that has been given this ending, such as a retry."""

    @abstractmethod
    def clean_up(self, run: Run) -> None:
        """Once what became of the run has been saved."""

    @abstractmethod
    def place(self) -> list[Change]:
        """Decide which workers to start now, and store what must outlive a crash in doing so."""


def step(
    fleet: Context, policies: Iterable[Policy], stopper: Stopper, lock: Lock, activity: str = ""
) -> dict[str, list[Applied] | HostError]:
    """Record the crawls that have ended, and staff the rest. Gives each changed host's result."""
    changes: dict[str, list[Change]] = defaultdict(list)
    for policy in policies:
        record(policy)
        for change in policy.place():
            changes[change.host.name].append(change)
    if not changes:
        return {}
    fleet.store.runs.make_durable()
    require_lock(lock)

    def on_host(api: Scrapyd) -> list[Applied]:
        return [apply_change(change, stopper) for change in changes[api.host.name]]

    return fan_out(fleet, [fleet.apis[name].host for name in changes], on_host, activity)


def require_lock(lock: Lock) -> None:
    if not lock.renew():
        raise LockedError("The lock expired.", "Try again.")


# Endings


def verdict(counts: Counts, close_reason: str | None, *, needs_a_page: bool) -> Ending:
    """Of a crawl that has run out of work, or has been closed by its spider or by a limit."""
    has_none = needs_a_page and not (
        counts.succeeded or counts.by_workers_this_round.have_succeeded
    )
    if counts.counters.get(START_ERRORS):
        return START_RAISED
    if close_reason == "closespider_errorcount":
        return Ending("failed", "It reached CLOSESPIDER_ERRORCOUNT.", may_retry=has_none)
    if error := counts.close_error:
        return Ending("failed", f"The spider closed with the error '{error}'.", may_retry=has_none)
    if has_none:
        return NOTHING_SUCCEEDED
    if close_reason == "page_limit":
        return Ending("page limit")
    early = close_reason and f"The spider closed early, with the reason '{close_reason}'."
    return Ending("done", early, close_reason=close_reason)


def as_it_stands(policy: Policy, run: Run) -> Run:
    """The run's record, with what nobody has written into it yet."""
    if policy.open_run() is None:
        return run
    if policy.ending():
        policy = _told_by_log(policy)
    view, redact = policy.view, policy.view.inventory.redact
    if (ending := policy.ending()) is None:
        return replace(so_far(run, view), outcome="running", detail=None, ended_at=None)
    ended = replace(
        with_counts(run, view),
        outcome=ending.outcome,
        detail=ending.detail and redact(ending.detail),
        can_resume=ending.can_resume,
        close_reason=ending.close_reason and redact(ending.close_reason),
    )
    judged = with_verdict(ended, view)
    return policy.after(with_findings(judged, of_crawl(view, Shown.RECORD)), ending)


def so_far(run: Run, view: CrawlView) -> Run:
    """Of one that is running."""
    return with_findings(with_counts(run, view), of_crawl(view, Shown.RUNNING))


def record(policy: Policy) -> Run | None:
    """Save how the crawl's run has ended, or that it goes again. Returns it if that was news."""
    if (run := policy.open_run()) is None or (run.is_going and not policy.ending()):
        return None
    latest, store = as_it_stands(policy, run), policy.view.crawl.fleet.store
    if latest == run:
        return None
    if saved := store.runs.save(latest):
        note_as_baseline(store, saved)
        wrap_up(policy.view.crawl.fleet, saved)
        policy.clean_up(saved)
    return saved


def _told_by_log(policy: Policy) -> Policy:
    """With the reason that its log gives for the latest crash, which an ending quotes.

    A log can't make a clean end of it: without its last heartbeat, a job's counts may not be whole.
    """
    view, crashed = policy.view, (s for s in policy.slots if s.status.state == "crashed")
    last = max(crashed, key=lambda slot: slot.since, default=None)
    if last and last.status.ask_log and last.host in view.snapshot.answering:
        with suppress(HostError):
            tail = view.crawl.fleet.apis[last.host].log_tail(view.name, last.job)
            if (told := status_in_log(tail or "", last.status)).state == "crashed":
                slots = [replace(s, status=told) if s.job == last.job else s for s in view.slots]
                return replace(policy, view=replace(view, slots=slots))
    return policy


# Workers


def plan_change(
    view: CrawlView,
    host: Host,
    *,
    wanted: int | None = None,
    release: str | None = None,
    replacing: Collection[str] = (),
    occupied: Collection[str] = (),
) -> Change:
    """Jobs in `replacing` make way for new ones. Those in `occupied` fill a slot even if ended."""
    wanted = view.wanted_on(host) if wanted is None else wanted
    release, here = release or view.release, view.workers_on(host)
    staying = [worker for worker in here if not worker.stopping and worker.job not in replacing]
    staying.sort(key=lambda w: (not w.foreign, w.state != "running", w.release != release))
    keep = staying[:wanted]
    # A job that fleet did not deploy may wipe the queue as it closes, so only `stop` ends one.
    surplus = [worker for worker in staying[wanted:] if not worker.foreign]
    missing = wanted - len({*(worker.job for worker in keep), *occupied} - set(replacing))
    return Change(
        view,
        host,
        keep,
        stop=[worker for worker in here if worker.job in replacing] + surplus,
        start=[view.spec_for(host, release)] * missing if missing > 0 else [],
        vacated=[*replacing, *(worker.job for worker in surplus)],
    )


def refill(
    view: CrawlView, host: Host, slots: Iterable[Slot], gone: Collection[Slot], release: str
) -> Change:
    """New jobs for a host's empty slots, and for those of the jobs that are `gone`."""
    here = [slot for slot in slots if slot.host == host.name]
    replacing = [slot.job for slot in here if slot in gone]
    return plan_change(
        view, host, release=release, replacing=replacing, occupied=[slot.job for slot in here]
    )


def apply_change(change: Change, stopper: Stopper) -> Applied:
    view, host = change.view, change.host.name
    crawl, fleet = view.crawl, view.crawl.fleet
    if change.tried:
        count_attempt(fleet, view.name, host, change.tried)
    if change.start:  # While the workers that it replaces still run, in case this fails.
        _upload_for(change)
    # Before any stop, so that dying halfway leaves a vacancy, not a job stopped on purpose.
    fleet.store.slots.leave(crawl.id, host, change.vacated)
    ends = stopper.on_host(fleet.apis[host], change.stop)
    # Only these: on other hosts, workers that the snapshot doesn't know may be starting.
    crawl.hand_back([end.job for end in ends if end.gone])
    was_wanted = host in view.desired.started_hosts
    if change.start and was_wanted and host not in crawl.latest_desired().started_hosts:
        raise HostError("stopped", "`fleet stop` was run meanwhile.", "`fleet start` resumes.")
    is_alone = len(change.start) == 1 and _begins_with_one_worker(view)
    specs = [replace(spec, keeps_feed_names=is_alone) for spec in change.start]
    return Applied(change, ends, [schedule(fleet, fleet.apis[host], spec) for spec in specs])


def count_attempt(fleet: Context, spider: str, host: str, tried: Backoff) -> None:
    counted = replace(tried, attempts=tried.attempts + 1, last_at=fleet.store.now())
    fleet.store.slots.save_backoff(spider, host, counted)


def _upload_for(change: Change) -> None:
    fleet, spec = change.view.crawl.fleet, change.start[0]
    try:
        ensure_uploaded(change.view.snapshot, change.host, spec.version)
    except HostError:
        if spec.run:  # It counts as a false start, or the run would try for ever.
            fleet.store.jobs.mark_stop(record_job(fleet, spec), "withdrawn")
        raise


def _begins_with_one_worker(view: CrawlView) -> bool:
    """That worker has no other to share a feed with, and no earlier rows to overwrite."""
    if run := view.crawl.run:  # Another job of the spider may be writing a feed of the same name.
        others = (w for w in view.snapshot.workers_of(view.name) if w.record and not w.stopping)
        return run.workers == 1 and not (run.resumes or run.siblings or any(others))
    hosts = [host for host in view.inventory.hosts if host.name in view.desired.started_hosts]
    return not (view.workers or view.counts.all_pages) and sum(map(view.wanted_on, hosts)) == 1
