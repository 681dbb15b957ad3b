"""Taking the controller's steps: once, to see how runs stand, or until they have ended."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import replace

from redis import RedisError

from fleet.context import SHORT_LOCK_WAIT_SECONDS, Context
from fleet.control.controller import Ending, as_it_stands, so_far, step
from fleet.control.finite import Finite, attempts
from fleet.control.lasting import Lasting
from fleet.crawls.crawl import Crawl
from fleet.crawls.view import CrawlView, look, view_of, view_of_run
from fleet.errors import Exit, FleetError, LockedError
from fleet.fanout import in_background
from fleet.findings.table import Shown, of_crawl, warn_of
from fleet.inventory import Host
from fleet.jobs.snapshot import Snapshot, take_snapshot
from fleet.jobs.stopping import Stopper
from fleet.listener import Reminders
from fleet.runs.losses import refreshed
from fleet.runs.placement import FreeSlots
from fleet.runs.record import prune, runs_locked
from fleet.runs.report import RunStatus, report
from fleet.runs.writer import WriterPool
from fleet.scrapyd import HostError, ListedJob
from fleet.store.project.jobs import SILENT_AFTER_SECONDS
from fleet.store.project.runs import Run

OnProgress = Callable[[list[RunStatus]], None]

# Rounds come quickly while runs begin and end, and slow down while nothing does.
_SHORTEST_PAUSE, _LONGEST_PAUSE, _SLOWING = 0.2, 1.0, 1.05
_WRITING_PAUSE = 0.02
_CRAWL_PAUSE = 0.1
_SNAPSHOT_SECONDS = 1
# Workers are missed for a moment after an outage, until their next heartbeat.
_NO_WORKERS_SECONDS = 3
_MOST_ANNOUNCED = 20


def up_to_date(snapshot: Snapshot, runs: Iterable[Run]) -> list[Run]:
    """As they stand, though nobody may have recorded that yet. It changes nothing."""
    runs, store = list(runs), snapshot.fleet.store
    spiders = {run.spider for run in runs if run.kind == "start"}
    current = {run.id for run in map(store.runs.of_crawl, spiders) if run}

    def as_now(run: Run) -> Run:
        if run.id in current:
            return as_it_stands(Lasting.observed(view_of(snapshot, run.spider), run), run)
        if run.outcome != "running":
            return run
        if run.kind == "start":  # Its crawl was cleared.
            return replace(run, outcome="stopped", ended_at=run.started_at)
        return as_it_stands(Finite(view_of_run(snapshot, run), run), run)

    return list(map(as_now, runs))


class Grace:
    """After an outage, workers that Scrapyd does not list look dead until they find Redis again."""

    def __init__(self) -> None:
        self._until = 0.0

    def begin(self) -> None:
        self._until = time.monotonic() + SILENT_AFTER_SECONDS

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self._until


class Rounds:
    """Steps for all of the project's finite runs, taken by one process at a time under a lock."""

    def __init__(self, fleet: Context) -> None:
        self._fleet = fleet
        self._down: dict[str, Future[list[ListedJob]]] = {}
        self._grace, self._reminders = Grace(), Reminders(fleet.listener)

    def take(self, patience: float = 0) -> None:
        """Does nothing if another's round lasts for longer than `patience` seconds."""
        if not self._grace.is_over:
            return
        try:
            with suppress(LockedError):
                self.step(patience, starts=True)
        except RedisError:
            self._grace.begin()
            raise

    def step(self, patience: float, *, starts: bool) -> None:
        """Without `starts`, it only records what has ended."""
        with runs_locked(self._fleet, patience) as lock:
            if not (going := self._fleet.store.runs.going()):
                return
            fleet = self._fleet = self._fleet.rediscovered()
            snapshot = take_snapshot(fleet, self._hosts_to_ask(), confirm=True)
            self._down |= {name: self._ask_again(name) for name in snapshot.host_errors}
            free = FreeSlots(snapshot)
            policies = attempts(snapshot, going, lock, free if starts else None)
            by_host = step(fleet, policies, Stopper(fleet, 0, force=True), lock)
        errors = [f"{name}: {r.cause}" for name, r in by_host.items() if isinstance(r, HostError)]
        for problem in (*free.shortages, *errors):
            self._reminders.warn(problem)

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


def record_endings(fleet: Context, runs: Sequence[Run]) -> list[Run]:
    """Without starting anything. Outputs that this machine can write are finished too."""
    if any(run.is_going for run in runs):
        with suppress(LockedError):
            Rounds(fleet).step(SHORT_LOCK_WAIT_SECONDS, starts=False)
    ids = [run.id for run in runs]
    with closing(WriterPool(fleet)) as writers:
        writers.attend_to(run for run in fleet.store.runs.get(ids).values() if not run.is_going)
        writers.await_writers(None)
    return list(fleet.store.runs.get(ids).values())


class Follower(ABC):
    """Stays until something has ended, through outages of Redis, and says what slows it down."""

    def __init__(self, fleet: Context) -> None:
        self._fleet = fleet
        self._announced: set[tuple[str, str]] = set()

    def follow(self, timeout: float | None) -> None:
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            try:
                for view in self.advance():
                    self._announce(view)
            except RedisError as error:
                self._fleet.wait_out(error)
            pause = self.pause()
            if pause is None or (deadline is not None and time.monotonic() >= deadline):
                return
            time.sleep(pause)

    def _announce(self, view: CrawlView) -> None:
        for finding in of_crawl(view, Shown.AT_ONCE):
            key = view.name, finding.cause
            if key not in self._announced and len(self._announced) < _MOST_ANNOUNCED:
                self._announced.add(key)
                warn_of(self._fleet, [finding], view.name)

    @abstractmethod
    def advance(self) -> list[CrawlView]:
        """Returns the crawls that are at work."""

    @abstractmethod
    def pause(self) -> float | None:
        """Until the next advance. None once there is nothing left to wait for."""


class RunsFollower(Follower):
    """Meanwhile it starts runs, replaces their workers and writes their outputs."""

    def __init__(
        self,
        fleet: Context,
        runs: Iterable[Run],
        writers: WriterPool,
        on_progress: OnProgress | None,
    ) -> None:
        super().__init__(fleet)
        self._runs = {run.id: run for run in runs}
        self._live: dict[str, CrawlView] = {}
        self._rounds, self._writers, self._on_progress = Rounds(fleet), writers, on_progress
        self._pause = _SHORTEST_PAUSE

    @property
    def runs(self) -> list[Run]:
        """With the counts and findings so far of those that are running."""
        return [
            so_far(run, view)
            if run.outcome == "running" and (view := self._live.get(run.id))
            else run
            for run in self._runs.values()
        ]

    def advance(self) -> list[CrawlView]:
        fleet, runs = self._fleet, self._runs.values()
        before = [(run.outcome, run.attempts) for run in runs]
        if any(run.is_going for run in runs):
            self._rounds.take()
        self._runs |= refreshed(fleet, runs)
        self._writers.attend_to(runs)
        has_moved = before != [(run.outcome, run.attempts) for run in runs]
        self._pause = _SHORTEST_PAUSE if has_moved else min(self._pause * _SLOWING, _LONGEST_PAUSE)
        self._live = {}
        if running := [run for run in runs if run.outcome == "running"]:
            snapshot = take_snapshot(fleet, ())
            self._live = {run.id: view_of_run(snapshot, run) for run in running}
        if self._on_progress:
            self._on_progress(report(fleet, self.runs))
        return list(self._live.values())

    def pause(self) -> float | None:
        if any(run.is_going and run.kind == "run" for run in self._runs.values()):
            return self._pause
        ended = (run for run in self._runs.values() if not run.is_going)
        if not any(map(self._writers.will_finish, ended)):
            return None
        self._writers.await_writers(_SHORTEST_PAUSE)  # Each look takes time from them.
        return _WRITING_PAUSE


class CrawlFollower(Follower):
    """Asks Redis often, and the hosts in the background, as a frozen one must not delay the end.

    It starts nothing: only a supervisor repairs a lasting crawl.
    """

    def __init__(
        self, fleet: Context, spider: str, on_look: Callable[[CrawlView], None] | None = None
    ) -> None:
        super().__init__(fleet)
        self._snapshot = take_snapshot(fleet, fleet.inventory.hosts)
        self.view = view_of(self._snapshot, self._snapshot.require_spider(spider))
        self.ending: Ending | None = None
        self._next = in_background(self._later_snapshot)
        self._workers_seen, self._on_look = time.monotonic(), on_look

    def advance(self) -> list[CrawlView]:
        if self._next.done():
            self._snapshot, self._next = self._next.result(), in_background(self._later_snapshot)
        if self._snapshot.redis_error:  # Which knows nothing of the workers.
            self._fleet.store.now()
            self._workers_seen = time.monotonic()
            return []
        crawl = Crawl(self._snapshot.fleet, self.view.name).reloaded()
        view = self.view = look(crawl, self._snapshot)
        # While the project is locked, someone may be replacing the workers.
        if view.workers or self._fleet.store.is_locked():
            self._workers_seen = time.monotonic()
        expects_workers = time.monotonic() - self._workers_seen <= _NO_WORKERS_SECONDS
        self.ending = Lasting(view, expects_workers=expects_workers).ending()
        if self._on_look:
            self._on_look(view)
        return [view]

    def pause(self) -> float | None:
        return None if self.ending else _CRAWL_PAUSE

    def _later_snapshot(self) -> Snapshot:
        time.sleep(_SNAPSHOT_SECONDS)
        fleet = self._snapshot.fleet.rediscovered()
        return take_snapshot(fleet, fleet.inventory.hosts, redis_optional=True)


def await_runs(
    fleet: Context,
    runs: Sequence[Run],
    *,
    timeout: float | None = None,
    urls: Mapping[str, str] | None = None,
    on_progress: OnProgress | None = None,
) -> list[Run]:
    """Returns them as they stand once all have ended, or after the timeout."""
    with closing(WriterPool(fleet, urls)) as writers:
        follower = RunsFollower(fleet, runs, writers, on_progress)
        follower.follow(timeout)
    warn_of(fleet, prune(fleet, (run.spider for run in runs)))
    return follower.runs


class RunsInterruptedError(FleetError):
    exit = Exit.INTERRUPTED


def interruption(runs: Sequence[Run], how_to_wait: str) -> RunsInterruptedError:
    if len(runs) == 1:
        what, stop = f"Run {runs[0].id} goes on", f"`fleet stop --run {runs[0].id}` stops it"
    else:
        spiders = {run.spider for run in runs}
        which = f" {runs[0].spider}" if len(spiders) == 1 else ""
        what, stop = "The runs go on", f"`fleet stop{which}` stops them, with any other workers"
    return RunsInterruptedError(
        f"Interrupted. {what}, but only a waiting command or a supervisor starts runs and writes "
        "their output.",
        f"{how_to_wait} to wait. {stop}.",
    )
