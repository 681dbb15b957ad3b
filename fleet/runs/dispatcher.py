"""Starting runs that wait, replacing their dead workers, and recording how they end.

`fleet run`, `fleet wait --run` and the supervisor each do rounds of this, one at a time under a
lock. All that a round knows is in Redis, so any of them can go on where another left off.
"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace

from redis import RedisError

from fleet.context import Context, this_process
from fleet.crawls.snapshot import Snapshot, take_snapshot
from fleet.errors import FleetError, LockedError
from fleet.fanout import fan_out, in_background
from fleet.inventory import Host
from fleet.jobs.reconciler import Change, apply_change, plan_change
from fleet.jobs.stopping import Stopper
from fleet.runs.attempt import Ending, RunJob, ended, ending_of, jobs_of, vacated
from fleet.runs.crawl import SEEDS_ATTEMPT, RunCrawl
from fleet.runs.figures import note_as_baseline
from fleet.runs.losses import give_up_attempt, has_lost_results
from fleet.runs.placement import FreeSlots, fit_hosts, in_turn, is_stranded
from fleet.runs.planning import release_for_runs
from fleet.scrapyd import HostError, ListedJob, Scrapyd
from fleet.specs import wanted_dupefilter
from fleet.store.lock import Lock
from fleet.store.project.jobs import SILENT_AFTER_SECONDS
from fleet.store.project.runs import Run

# How long a retry waits for a host where it has not yet gone wrong.
_ELSEWHERE_SECONDS = 30
_LOCK_POLL_SECONDS = 0.05


class Dispatcher:
    def __init__(self, fleet: Context) -> None:
        self._fleet = fleet
        self._down: dict[str, Future[list[ListedJob]]] = {}
        self._hands_off_until = 0.0
        self._warned_of: set[str] = set()

    def round(self, patience: float = 0) -> None:
        """Does nothing if another's round lasts for longer than `patience` seconds."""
        if time.monotonic() < self._hands_off_until:
            return
        try:
            with suppress(LockedError), runs_locked(self._fleet, patience) as lock:
                self.advance(lock, starts=True)
        except RedisError:
            # Workers that Scrapyd does not list look dead until they have found Redis again.
            self._hands_off_until = time.monotonic() + SILENT_AFTER_SECONDS
            raise

    def advance(self, lock: Lock, *, starts: bool) -> None:
        """Without `starts`, it only records what has ended."""
        if going := self._fleet.store.runs.going():
            self._fleet = self._fleet.rediscovered()
            snapshot = take_snapshot(self._fleet, self._hosts_to_ask(), confirm=True)
            self._down |= {name: self._ask_again(name) for name in snapshot.host_errors}
            for problem in _Round(snapshot, lock, starts=starts).carry_out(going):
                if problem not in self._warned_of:
                    self._warned_of.add(problem)
                    self._fleet.operator.warn(problem)

    def _hosts_to_ask(self) -> list[Host]:
        """A frozen host would make every round wait for its timeout."""
        for name, asked in list(self._down.items()):
            if asked.done() and asked.exception() and name in self._fleet.apis:
                self._down[name] = self._ask_again(name)
            elif asked.done():
                del self._down[name]
        return [host for host in self._fleet.inventory.hosts if host.name not in self._down]

    def _ask_again(self, name: str) -> Future[list[ListedJob]]:
        return in_background(self._fleet.apis[name].jobs)


@contextmanager
def runs_locked(fleet: Context, patience: float) -> Iterator[Lock]:
    lock, deadline = fleet.store.runs.lock(this_process()), time.monotonic() + patience
    while holder := lock.acquire():
        if time.monotonic() >= deadline:
            raise LockedError(f"{holder} is busy with the project's runs.", "Try again.")
        time.sleep(_LOCK_POLL_SECONDS)
    try:
        yield lock
    finally:
        lock.release()


class _Round:
    def __init__(self, snapshot: Snapshot, lock: Lock, *, starts: bool) -> None:
        self._snapshot, self._lock, self._starts = snapshot, lock, starts
        self._fleet, self._store = snapshot.fleet, snapshot.fleet.store
        self._free = FreeSlots(snapshot)
        self._changes: list[tuple[RunCrawl, Change]] = []
        self._problems: list[str] = []
        self._fit: dict[tuple[str, ...], list[Host]] = {}

    def carry_out(self, runs: Sequence[Run]) -> list[str]:
        """Returns what keeps runs from starting."""
        for run in in_turn(runs):
            if run.outcome == "running":
                self._follow(run)
            elif run.stop_asked:
                self._store.runs.save(replace(run, outcome="stopped", ended_at=self._snapshot.now))
            elif self._starts:
                self._begin(run)
        if self._changes:
            self._store.runs.make_durable()
            self._require_lock()
            hosts = {change.host.name: change.host for _, change in self._changes}
            for name, error in fan_out(self._fleet, hosts.values(), self._apply_on).items():
                if error:
                    self._problems.append(f"{name}: {error.cause}")
        return self._problems

    def _begin(self, run: Run) -> None:
        snapshot, release = self._snapshot, self._snapshot.release
        if not (release and release.supports_runs and run.spider in release.spiders):
            return self._give_up(run)
        hosts = self._fit_hosts(run, release.name)
        if untried := [host for host in hosts if host.name not in run.avoided]:
            is_patient = snapshot.now - (run.ended_at or 0) < _ELSEWHERE_SECONDS
            hosts = untried if is_patient or self._free.has_any_on(untried) else hosts
        if not (placement := self._free.take(hosts, run.workers)):
            return self._explain_wait(run, hosts, release.name)
        begun = replace(
            run,
            outcome="running",
            detail=None,
            release=release.name,
            attempts=run.attempts + (not run.resumes),
            placement=dict(placement),
            false_starts=0,
            started_at=run.started_at or snapshot.now,
            ended_at=None,
        )
        self._require_lock()
        self._prepare(run, RunCrawl.of(snapshot, begun))
        return self._place(begun, placement, [], [])

    def _explain_wait(self, run: Run, hosts: list[Host], release: str) -> None:
        """Unless it waits for other runs, whose slots will come free."""
        of = f" of {', '.join(run.hosts)}" * bool(run.hosts)
        if not hosts:
            cause = f"No host{of} answers and has release {release}"
        elif not self._free.has_runs_on(hosts):
            cause = f"No host{of} has a slot that other jobs leave free"
        else:
            return
        self._problems.append(f"{cause}, so runs are waiting. See `fleet status`.")

    def _fit_hosts(self, run: Run, release: str) -> list[Host]:
        """It hashes each host's deployment, and thousands of waiting runs ask the same."""
        if (asked := (release, *run.hosts)) not in self._fit:
            self._fit[asked] = fit_hosts(self._snapshot, run, release)
        return self._fit[asked]

    def _prepare(self, before: Run, crawl: RunCrawl) -> None:
        """Safe to repeat, as no job works for the attempt until the run has been saved."""
        run, records = crawl.run, crawl.records
        if run.resumes:
            self._store.slots.forget(crawl.id, before.placement)
            records.reopen_run()
        else:
            if before.attempts:
                RunCrawl.of(self._snapshot, before).delete()
            if crawl.counts.finished or records.lease_deadlines():
                crawl.delete()  # Redis has lost the record of its having begun.
            self._store.runs.copy_seeds(run.crawl_of(SEEDS_ATTEMPT), crawl.id)
            records.use_dupefilter(wanted_dupefilter(crawl.config))
        records.end_when(done=True, more_pages=run.max_pages)

    def _give_up(self, run: Run) -> None:
        """The project was undeployed, or a release came that can't run it."""
        try:
            release_for_runs(self._fleet, run.spider)
        except FleetError as error:
            now = self._snapshot.now
            self._store.runs.save(replace(run, outcome="failed", detail=error.cause, ended_at=now))

    def _follow(self, run: Run) -> None:
        crawl = RunCrawl.of(self._snapshot, run)
        jobs = jobs_of(crawl)
        if has_lost_results(crawl, jobs):
            give_up_attempt(self._fleet, run, may_retry=True)
            return
        if run.stop_asked:  # These were scheduled just as `stop` looked for its workers.
            for record in (job.slot.record for job in jobs if job.is_live):
                if record and not (record.stop or record.ended):
                    self._store.jobs.mark_stop(record.id, "close")
            jobs = jobs_of(crawl)  # One that no host lists has now ended.
        if len(jobs) == run.workers and all(job.is_live for job in jobs):
            return
        if ending := ending_of(run, jobs, crawl.counts, crawl.items_total or 0):
            self._end(crawl, jobs, ending)
        elif self._starts and not run.stop_asked:
            self._fill(crawl, jobs)

    def _fill(self, crawl: RunCrawl, jobs: list[RunJob]) -> None:
        run, gone = crawl.run, vacated(crawl.run, jobs, crawl.counts)
        staying = [job for job in jobs if job not in gone]
        hosts = self._fit_hosts(run, crawl.release)
        is_ending = any(job.status.state == "finished" for job in staying)
        taken = self._free.take(hosts, 0 if is_ending else run.workers - len(staying))
        if not (taken or staying):
            if is_stranded(self._snapshot, run):
                detail = f"Its workers are gone, and no host can still run release {run.release}."
                self._end(crawl, jobs, Ending("failed", detail, may_retry=True))
                return
            self._explain_wait(run, hosts, crawl.release)
        if not (taken or gone):
            return
        placement = Counter(job.slot.host for job in staying) + taken
        changed = replace(
            run,
            placement=dict.fromkeys(run.placement, 0) | placement,
            false_starts=run.false_starts + sum(not job.pages for job in gone),
        )
        self._place(changed, taken, staying, gone)

    def _place(
        self, run: Run, taken: Counter[str], staying: list[RunJob], gone: list[RunJob]
    ) -> None:
        if (saved := self._store.runs.save(run)) is None:
            return  # It was told to stop meanwhile.
        crawl = RunCrawl.of(self._snapshot, saved)
        for job in gone:
            self._store.slots.leave(crawl.id, job.slot.host, [job.slot.job])
        self._put_down(crawl, gone)
        for name in taken:
            change = plan_change(
                crawl,
                self._snapshot.answering[name],
                occupied=[job.slot.job for job in staying if job.slot.host == name],
                replacing=[job.slot.job for job in gone if job.slot.host == name],
            )
            self._changes.append((crawl, change))

    def _apply_on(self, api: Scrapyd) -> None:
        for crawl, change in self._changes:
            if change.host.name == api.host.name:
                apply_change(crawl, change, Stopper(self._fleet, 0, force=True))

    def _end(self, crawl: RunCrawl, jobs: list[RunJob], ending: Ending) -> None:
        run = ended(crawl, jobs, ending)
        if self._store.runs.save(run) is None:
            return
        self._put_down(crawl, [job for job in jobs if job.has_died])
        if ending.runs_alone:
            if crawl.counts.finished:  # So that later runs give no pipeline its items twice.
                self._store.spiders.save_why_alone(run.spider, crawl.release, run.why_alone or "")
            return
        if run.is_going:
            self._fleet.operator.warn(f"Run {run.id} of {run.spider} is retried. {run.detail}")
            return
        note_as_baseline(self._store, run)
        RunCrawl.of(self._snapshot, replace(run, placement={}), SEEDS_ATTEMPT).delete()
        if not (run.can_resume and (run.failed or run.remaining)):
            crawl.records.drop_frontier()

    def _put_down(self, crawl: RunCrawl, jobs: list[RunJob]) -> None:
        """A job that is given up for lost must not go on, should it thaw or its host come back."""
        for job in jobs:
            record = job.slot.record
            if job.status.state == "lost" and record and not (record.ended or record.stop):
                self._store.jobs.mark_stop(record.id, "kill" if record.heartbeat else "withdrawn")
                with suppress(HostError):
                    if job.slot.host in self._snapshot.answering:
                        self._fleet.apis[job.slot.host].cancel(record.id, "KILL")
        crawl.hand_back([job.slot.job for job in jobs])

    def _require_lock(self) -> None:
        if not self._lock.renew():
            raise LockedError("The lock expired.", "The next round tries again.")
