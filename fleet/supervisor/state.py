"""What a supervisor decides from besides the snapshot: worker slots, and its own memory."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from fleet.context import Context
from fleet.crawls.snapshot import Snapshot, take_snapshot
from fleet.fanout import fan_out
from fleet.inventory import Host
from fleet.jobs.slots import Slot, slots_of
from fleet.runs.crawl import RunCrawl
from fleet.scrapyd import Scrapyd
from fleet.store.project.runs import Run
from fleet.store.project.slots import Backoff, Rejection
from fleet.store.project.supervision import Memory, ScheduleState

UPLOADS = ""  # In place of a spider, for the back-off of a host that only needs the release.


@dataclass(frozen=True)
class SupervisorState:
    """All but `schedules` and `ended` are by spider. `cut_off` are silent jobs that wait for Redis.

    `started` is the run of each crawl that `start` began. `ended` runs are not yet alerted on.
    `running` has the runs whose fields are watched.
    """

    memory: Memory
    slots: dict[str, list[Slot]]
    backoffs: dict[str, dict[str, Backoff]]
    crawl_ids: dict[str, str]
    rejections: dict[str, Rejection] = field(default_factory=dict)
    schedules: dict[str, ScheduleState] = field(default_factory=dict)
    cut_off: frozenset[str] = frozenset()
    is_locked: bool = False
    started: dict[str, Run] = field(default_factory=dict)
    ended: list[Run] = field(default_factory=list)
    running: list[RunCrawl] = field(default_factory=list)


def look(fleet: Context, hosts: Iterable[Host]) -> tuple[Snapshot, SupervisorState]:
    store = fleet.store
    was_locked = store.is_locked()
    snapshot = take_snapshot(fleet, hosts, confirm=True)
    crawls = snapshot.crawls
    for crawl in crawls.values():
        _ = crawl.counts  # Read now, so that no decision has to ask Redis.
    return snapshot, SupervisorState(
        memory=store.supervision.memory(),
        slots={name: slots_of(c, c.desired.started_hosts) for name, c in crawls.items()},
        backoffs={spider: store.slots.backoffs(spider) for spider in (*crawls, UPLOADS)},
        crawl_ids={spider: store.supervision.crawl_identity(spider) for spider in crawls},
        rejections=store.slots.rejections(),
        schedules=store.supervision.schedules(),
        cut_off=_cut_off(snapshot),
        is_locked=was_locked or store.is_locked(),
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
