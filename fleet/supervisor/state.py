"""What a supervisor decides from: a snapshot, each lasting crawl, and its own memory."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

from fleet.context import Context
from fleet.control.controller import require_lock
from fleet.control.lasting import Lasting, Repair, Watch, attempts_so_far, settle
from fleet.crawls.view import CrawlView, view_of, view_of_run
from fleet.fanout import fan_out
from fleet.inventory import Host
from fleet.jobs.snapshot import Snapshot, take_snapshot
from fleet.scrapyd import Scrapyd
from fleet.store.lock import Lock
from fleet.store.project.jobs import Backoff, Rejection
from fleet.store.project.runs import Run
from fleet.store.project.supervision import Memory, ScheduleState

UPLOADS = ""  # In place of a spider, for the back-off of a host that only needs the release.
STUCK = "stuck:"  # Before a job's id, in the memory of since when each problem has lasted.
# A project's first supervisor does not alert on what people have long seen for themselves.
_FIRST_LOOK_BACK_SECONDS = 60


@dataclass(frozen=True)
class SupervisorState:
    """The dicts but `schedules` are by spider. `cut_off` are silent jobs that wait for Redis.

    `started` is the run of each crawl that `start` began. `ended` runs are not yet alerted on.
    Of the finite runs, `running` has the attempts, and `with_runs` the spiders that have any going.
    """

    snapshot: Snapshot
    memory: Memory
    views: dict[str, CrawlView]
    backoffs: dict[str, dict[str, Backoff]]
    crawl_ids: dict[str, str]
    rejections: dict[str, Rejection] = field(default_factory=dict)
    schedules: dict[str, ScheduleState] = field(default_factory=dict)
    cut_off: frozenset[str] = frozenset()
    is_locked: bool = False
    started: dict[str, Run] = field(default_factory=dict)
    ended: list[Run] = field(default_factory=list)
    were_open: list[Run] = field(default_factory=list)  # Just before `ended` was read.
    running: list[CrawlView] = field(default_factory=list)
    with_runs: frozenset[str] = frozenset()

    @cached_property
    def crawls(self) -> dict[str, Lasting]:
        suspected = {key.removeprefix(STUCK): at for key, at in self.memory.since.items()}
        known = Watch(self.memory.watched, suspected, self.cut_off)
        return {
            name: Lasting(
                view,
                self.started.get(name),
                watch=replace(
                    known, backoffs=self.backoffs[name], rejection=self.rejections.get(name)
                ),
            )
            for name, view in self.views.items()
        }

    @cached_property
    def repairs(self) -> list[Repair]:
        """Those of the crawls, and uploads to the hosts that have come back without the release.

        Any other host that lacks it was left out on purpose, with --host or undeploy.
        """
        snapshot, release = self.snapshot, self.snapshot.release
        repairs = [repair for crawl in self.crawls.values() for repair in crawl.repairs]
        returned = set(self.memory.away) - {r.host.name for r in repairs if not r.change}
        for name, host in snapshot.answering.items():
            if release and name in returned and not snapshot.has_release(host, release.name):
                tried = attempts_so_far(self.backoffs[UPLOADS].get(name), release.name)
                repairs.append(Repair(UPLOADS, host, "It lacks the current release.", tried))
        return repairs

    @property
    def due(self) -> list[Repair]:
        return [repair for repair in self.repairs if repair.when(self.snapshot) == "now"]

    @property
    def still_watched(self) -> list[str]:
        in_slots = {slot.job for view in self.views.values() for slot in view.slots}
        listed = {job.id for host in self.snapshot.hosts.values() for job in host.jobs}
        unlisted = set(self.memory.watched) - listed
        return sorted(in_slots & (self.snapshot.workers_by_job.keys() | unlisted))


def read_state(fleet: Context, hosts: Iterable[Host]) -> SupervisorState:
    store = fleet.store
    was_locked = store.is_locked()
    snapshot = take_snapshot(fleet, hosts, confirm=True)
    spiders = snapshot.infos
    return SupervisorState(
        snapshot,
        memory=store.supervision.memory(),
        views={spider: view_of(snapshot, spider) for spider in spiders},
        backoffs={spider: store.slots.backoffs(spider) for spider in (*spiders, UPLOADS)},
        crawl_ids={spider: store.supervision.crawl_identity(spider) for spider in spiders},
        rejections=store.slots.rejections(),
        schedules=store.supervision.schedules(),
        cut_off=_cut_off(snapshot),
        started={run.spider: run for run in map(store.runs.of_crawl, spiders) if run},
        is_locked=was_locked or store.is_locked(),
    )


@contextmanager
def confirmed(earlier: SupervisorState, patience: float) -> Iterator[tuple[SupervisorState, Lock]]:
    """A second look, under the project's lock, as nothing is changed on the strength of one.

    It leaves out the hosts that were down, which would keep the lock held until they time out.
    """
    fleet = earlier.snapshot.fleet
    with fleet.locked("supervise", patience) as lock:
        state = read_state(fleet, earlier.snapshot.answering.values())
        require_lock(lock)
        yield state, lock


def with_endings(state: SupervisorState) -> SupervisorState:
    """Record how the lasting crawls have ended, and find the runs to alert on."""
    snapshot, fleet = state.snapshot, state.snapshot.fleet
    for crawl in () if state.is_locked else state.crawls.values():
        settle(crawl)
    after = state.memory.runs_through or snapshot.now - _FIRST_LOOK_BACK_SECONDS
    were_open = fleet.store.runs.open()
    ended, through = fleet.store.runs.ended_after(after)
    ended_ids = {run.id for run in ended if not run.is_going}
    going = [r for r in were_open if r.is_going and r.kind == "run" and r.id not in ended_ids]
    return replace(
        state,
        memory=replace(state.memory, runs_through=through),
        ended=ended,
        were_open=were_open,
        running=[view_of_run(snapshot, run) for run in going if run.outcome == "running"],
        with_runs=frozenset(run.spider for run in going),
    )


def _cut_off(snapshot: Snapshot) -> frozenset[str]:
    """A worker that can't reach Redis is as silent as a frozen one. Only its host can tell."""
    fleet, silent = snapshot.fleet, [w for w in snapshot.workers if w.heartbeat and not w.beating]

    def waiting_on(api: Scrapyd) -> list[str]:
        return [
            w.job for w in silent if w.host == api.host.name and api.is_cut_off(w.spider, w.job)
        ]

    hosts = [host for host in fleet.inventory.hosts if any(w.host == host.name for w in silent)]
    found = fan_out(fleet, hosts, waiting_on).values()
    return frozenset(job for jobs in found if isinstance(jobs, list) for job in jobs)
