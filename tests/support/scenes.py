"""Scenes for the supervisor's decisions, without any process."""

from dataclasses import fields, replace
from pathlib import Path

from fleet.inventory import Host, Inventory, Project, RedisServer
from fleet.operations.orders import version_for
from fleet.operations.supervisor.scene import CrawlScene, Scene, Seat
from fleet.operations.survey import HostView, Survey, Worker
from fleet.scrapyd import HostError, ListedJob
from fleet.store.crawl.dupefilters import Dupefilter
from fleet.store.crawl.records import Counts
from fleet.store.project.jobs import Heartbeat, JobRecord, JobSpec
from fleet.store.project.releases import Release
from fleet.store.project.spiders import DesiredState, Keys, SpiderInfo
from fleet.store.project.supervision import Memory

NOW = 1_800_000_000
OLD, CURRENT = "1700000000-0123456789", "1700000001-abcdefabcd"
HOST = Host("a", "http://127.0.0.1:1")
INVENTORY = Inventory(Path("inventory.toml"), Project("p", Path()), RedisServer("", ""), (HOST,))
NOTHING = Counts(
    **{field.name: 0 for field in fields(Counts)}
    | {"wrong_types": [], "page_limit": None, "dupefilter_shape": Dupefilter()}
)
DONE = {"queue": 0, "finished": 9, "pages": 9, "succeeded": 9}


def job(listed="running", stop=None, silent=0, **report):
    """`listed` is how Scrapyd lists it, if at all."""
    ended = {"phase": "ended"} if "close_reason" in report else {}
    values = {"phase": "running", "leases": True} | ended | report
    return listed, stop, silent, Heartbeat("s", CURRENT, "a", 1, NOW - 1000, **values)


def scene(*jobs, wanted=1, started=True, down=False, has=(CURRENT,), counts=(), crawl=(), **rest):
    now, listed, workers, seats = rest.get("now", NOW), [], [], []
    for number, (state, stop, silent, report) in enumerate(jobs):
        name = f"{CURRENT}-{number}"
        record = JobRecord(name, JobSpec("s", "a", "", ""), report, stop, now - silent, silent)
        seats.append(Seat(name, NOW - 1000, record))
        if state:
            listed.append(ListedJob(id=name, project="p", spider="s", state=state))
        if state == "running":
            workers.append(Worker(name, "s", "a", state, record))
    versions = [version_for(INVENTORY, HOST, release) for release in has]
    view = HostView(error=HostError("down", "Refused.")) if down else HostView(listed, versions)
    seen = CrawlScene(
        spider="s",
        identity="first",
        plan=DesiredState(workers={"a": wanted}, started_hosts=["a"] * started),
        profile=SpiderInfo("", Keys(), leases=True),
        counts=replace(NOTHING, **{"queue": 5, **dict(counts)}),
        seats={"a": seats},
    )
    survey = Survey({"a": view}, {}, workers, None)
    crawls = {"s": replace(seen, **dict(crawl))}
    return replace(Scene(INVENTORY, NOW, survey, Release(CURRENT, ["s"]), crawls, Memory()), **rest)
