"""Snapshots for testing decisions, without any process."""

from dataclasses import fields, replace
from pathlib import Path

from fleet import Fleet
from fleet.crawls.crawl import Crawl
from fleet.crawls.view import CrawlView
from fleet.inventory import Host, Inventory, Project, RedisServer
from fleet.jobs.snapshot import Snapshot
from fleet.jobs.status import Slot
from fleet.jobs.workers import HostView, Worker
from fleet.scrapyd import HostError, ListedJob
from fleet.specs import version_for
from fleet.store.crawl.frontier import Dupefilter
from fleet.store.crawl.history import WorkerTotals
from fleet.store.crawl.records import Counts
from fleet.store.project.jobs import Heartbeat, JobRecord, JobSpec
from fleet.store.project.releases import Release
from fleet.store.project.spiders import DesiredState, Keys, SpiderInfo
from fleet.store.project.supervision import Memory
from fleet.supervisor.state import UPLOADS, SupervisorState

NOW = 1_800_000_000
OLD, CURRENT = "1700000000-0123456789", "1700000001-abcdefabcd"
HOST = Host("a", "http://127.0.0.1:1")
INVENTORY = Inventory(Path("inventory.toml"), Project("p", Path()), RedisServer("", ""), (HOST,))
FLEET = Fleet(INVENTORY, INVENTORY.hosts)
NOTHING = Counts(
    **{field.name: 0 for field in fields(Counts)}
    | {
        "wrong_types": [],
        "counters": {},
        "open_pipelines": {},
        "by_workers": WorkerTotals(0, 0, 0, 0, 0),
        "by_workers_earlier": WorkerTotals(0, 0, 0, 0, 0),
        "page_limit": None,
        "dupefilter_shape": Dupefilter(),
    }
)
DONE = {"queue": 0, "finished": 9, "pages": 9, "succeeded": 9}


def job(listed="running", stop=None, silent=0, **report):
    """`listed` is how Scrapyd lists it, if at all."""
    ended = {"phase": "ended"} if "close_reason" in report else {}
    values = {"phase": "running", "leases": True} | ended | report
    return listed, stop, silent, Heartbeat("s", CURRENT, "a", 1, NOW - 1000, **values)


def scene(*jobs, wanted=1, started=True, down=False, has=(CURRENT,), counts=(), now=NOW, **state):
    """A supervisor's state, for spider s on host a."""
    listed, workers, records = [], [], []
    for number, (listed_as, stop, silent, heartbeat) in enumerate(jobs):
        name = f"{CURRENT}-{number}"
        record = JobRecord(name, JobSpec("s", "a", "", ""), heartbeat, stop, now - silent, silent)
        records.append(record)
        if listed_as:
            listed.append(ListedJob(id=name, project="p", spider="s", state=listed_as))
        if listed_as == "running":
            workers.append(Worker(name, "s", "a", listed_as, record))
    versions = [version_for(INVENTORY, HOST, release) for release in has]
    view = HostView(error=HostError("down", "Refused.")) if down else HostView(listed, versions)
    snapshot = Snapshot(
        FLEET,
        {"a": view},
        workers,
        now,
        release=Release(CURRENT, ["s"]),
        infos={"s": SpiderInfo("", Keys(), leases=True)},
        desired={"s": DesiredState(workers={"a": wanted}, started_hosts=["a"] * started)},
        began=now,
    )
    measured = replace(NOTHING, **{"queue": 5, **dict(counts)})
    slots = [Slot.of(snapshot, record.id, "a", now - 1000, record) for record in records]
    view = CrawlView(Crawl.of(snapshot, "s"), snapshot, snapshot.desired["s"], measured, slots)
    backoffs = {"s": state.pop("backoffs", {}), UPLOADS: {}}
    seen = SupervisorState(snapshot, Memory(), {"s": view}, backoffs, {"s": "first"})
    return replace(seen, **state)


def with_view(state, **changes):
    return replace(state, views={"s": replace(state.views["s"], **changes)})


def with_snapshot(state, **changes):
    snapshot = replace(state.snapshot, **changes)
    return with_view(replace(state, snapshot=snapshot), snapshot=snapshot)
