"""Show the fleet at one moment. Looking changes nothing, and what can't be known is None."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

from redis import RedisError

from fleet.context import Context
from fleet.control.loop import up_to_date
from fleet.crawls.fields import field_warnings
from fleet.crawls.status import SpiderStatus, spider_status, with_item_rate, workers_only
from fleet.crawls.view import view_of, view_of_run
from fleet.errors import Exit, FleetError
from fleet.jobs.snapshot import Snapshot, snapshot_without_redis, take_snapshot
from fleet.releases.catalog import HostStatus, host_status
from fleet.results import Result
from fleet.runs.placement import in_turn
from fleet.runs.report import RunStatus, report
from fleet.store.project.runs import Run


@dataclass(frozen=True)
class RedisStatus:
    url: str
    reachable: bool
    error: FleetError | None


@dataclass(frozen=True)
class Status(Result):
    project: str
    time: float
    release: str | None
    redis: RedisStatus
    hosts: list[HostStatus]
    spiders: list[SpiderStatus]
    runs: list[RunStatus] = field(default_factory=list)

    @classmethod
    def of(cls, snapshot: Snapshot, spider: str | None) -> Self:
        fleet, error = snapshot.fleet, snapshot.redis_error
        spiders = [snapshot.require_spider(spider)] if spider else snapshot.spiders
        return cls(
            project=fleet.inventory.project.name,
            time=time.time(),
            release=snapshot.release.name if snapshot.release else None,
            redis=RedisStatus(fleet.inventory.redis.address, error is None, error),
            hosts=[host_status(snapshot, host, spider) for host in fleet.hosts],
            spiders=[_spider_status(snapshot, name) for name in spiders],
            runs=[] if error else report(fleet, _going_runs(snapshot, spider)),
        )

    @property
    def exit(self) -> Exit:
        answered = self.redis.reachable and all(host.reachable for host in self.hosts)
        return Exit.OK if answered else Exit.PARTIAL


def status(fleet: Context, spider: str | None = None) -> Status:
    return status_in(take_snapshot(fleet, redis_optional=True), spider)


def status_in(snapshot: Snapshot, spider: str | None = None) -> Status:
    fleet = snapshot.fleet
    try:
        return Status.of(snapshot, spider)
    except RedisError as error:
        return Status.of(
            snapshot_without_redis(fleet, fleet.explain(error), snapshot.hosts), spider
        )


def watch(fleet: Context, spider: str | None, interval: float) -> Iterator[Status]:
    yield (earlier := status(fleet, spider))
    while True:
        time.sleep(interval)
        fleet = fleet.rediscovered()
        latest, before = status(fleet, spider), {each.name: each for each in earlier.spiders}
        seconds = latest.time - earlier.time
        spiders = [with_item_rate(each, before.get(each.name), seconds) for each in latest.spiders]
        yield replace(latest, spiders=spiders)
        earlier = latest


def _spider_status(snapshot: Snapshot, spider: str) -> SpiderStatus:
    if snapshot.redis_error:
        return workers_only(snapshot, spider, snapshot.lasting_workers(spider))
    return spider_status(view_of(snapshot, spider))


def _going_runs(snapshot: Snapshot, spider: str | None) -> list[Run]:
    """A crawl that `start` began has its row among the spiders."""
    runs = [run for run in snapshot.fleet.store.runs.going() if spider in (None, run.spider)]
    going = [_with_warnings(snapshot, run) for run in up_to_date(snapshot, runs) if run.is_going]
    return in_turn(going)


def _with_warnings(snapshot: Snapshot, run: Run) -> Run:
    if run.outcome != "running" or not snapshot.fleet.inventory.spider(run.spider).expect.filled:
        return run
    return replace(run, warnings=[*run.warnings, *field_warnings(view_of_run(snapshot, run))])
