"""Snapshots for testing decisions, without any process."""

from dataclasses import fields, replace
from pathlib import Path

from fleet import Fleet
from fleet.crawls.crawl import Crawl
from fleet.crawls.snapshot import Snapshot
from fleet.crawls.workers import HostView, Worker
from fleet.inventory import Host, Inventory, Project, RedisServer
from fleet.jobs.slots import Slot
from fleet.scrapyd import HostError, ListedJob
from fleet.specs import version_for
from fleet.store.crawl.dupefilters import Dupefilter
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


class MeasuredCrawl(Crawl):
    """It has its counts already, so it needs no Redis."""

    def __init__(self, snapshot, counts):
        super().__init__(snapshot, "s", snapshot.infos["s"], snapshot.desired["s"])
        vars(self)["counts"] = counts


def scene(*jobs, wanted=1, started=True, down=False, has=(CURRENT,), counts=(), now=NOW, **state):
    """A snapshot and a supervisor's state, for spider s on host a."""
    listed, workers, slots = [], [], []
    for number, (listed_as, stop, silent, heartbeat) in enumerate(jobs):
        name = f"{CURRENT}-{number}"
        record = JobRecord(name, JobSpec("s", "a", "", ""), heartbeat, stop, now - silent, silent)
        slots.append(Slot(name, "a", NOW - 1000, record))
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
    )
    measured = replace(NOTHING, **{"queue": 5, **dict(counts)})
    snapshot.crawls["s"] = MeasuredCrawl(snapshot, measured)
    backoffs = {"s": state.pop("backoffs", {}), UPLOADS: {}}
    return snapshot, replace(
        SupervisorState(Memory(), {"s": slots}, backoffs, {"s": "first"}), **state
    )


def at_time(snapshot, now):
    later = replace(snapshot, now=now)
    later.crawls["s"] = MeasuredCrawl(later, snapshot.crawl("s").counts)
    return later
