"""One look at the fleet: what each Scrapyd lists, joined with what workers say through Redis."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from threading import Semaphore
from typing import Literal

from redis import RedisError

from fleet.errors import FleetError
from fleet.inventory import Host
from fleet.operations.context import Fleet
from fleet.operations.fanout import fan_out, in_background
from fleet.operations.naming import is_probe, release_of
from fleet.scrapyd import HostError, ListedJob, Scrapyd
from fleet.store.project.jobs import Heartbeat, JobRecord, JobSpec


@dataclass(frozen=True)
class HostView:
    jobs: list[ListedJob] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)
    error: HostError | None = None


@dataclass(frozen=True)
class Worker:
    """A job that is pending or alive.

    An orphan lives on, unlisted, after its Scrapyd restarted. A worker is only `heard` when its
    host was not asked or did not answer.
    """

    job: str
    spider: str
    host: str | None
    state: Literal["pending", "running", "orphaned", "heard"]
    record: JobRecord | None

    @property
    def heartbeat(self) -> Heartbeat | None:
        return self.record.heartbeat if self.record else None

    @property
    def spec(self) -> JobSpec | None:
        return self.record.spec if self.record else None

    @property
    def release(self) -> str | None:
        return self.heartbeat.release if self.heartbeat else release_of(self.job)

    @property
    def listed(self) -> bool:
        return self.state in ("pending", "running")

    @property
    def stopping(self) -> bool:
        told = self.record is not None and self.record.stop is not None
        return told or (self.heartbeat is not None and self.heartbeat.phase in ("closing", "ended"))

    @property
    def foreign(self) -> bool:
        """Running without fleet's bootstrap, so nothing is known of its settings."""
        return self.release is None


@dataclass(frozen=True)
class Survey:
    hosts: dict[str, HostView]
    records: dict[str, JobRecord]
    workers: list[Worker]
    redis_error: FleetError | None

    def workers_of(self, spider: str | None) -> list[Worker]:
        return [worker for worker in self.workers if spider in (None, worker.spider)]


def take_survey(fleet: Fleet, hosts: Iterable[Host] | None = None) -> Survey:
    """Of the chosen hosts, unless others are given. Heartbeats come from the whole fleet."""
    looking = in_background(_look_at_hosts, fleet, fleet.hosts if hosts is None else hosts)
    try:
        records, redis_error = fleet.store.jobs.open(), None
    except RedisError as error:
        records, redis_error = {}, fleet.explain(error)
    views = looking.result()
    workers = _join(fleet.inventory.project.name, views, records)
    return Survey(views, records, workers, redis_error)


def survey_without_redis(fleet: Fleet, redis_error: FleetError) -> Survey:
    views = _look_at_hosts(fleet, fleet.hosts)
    return Survey(views, {}, _join(fleet.inventory.project.name, views, {}), redis_error)


def _look_at_hosts(fleet: Fleet, hosts: Iterable[Host]) -> dict[str, HostView]:
    hosts = list(hosts)
    # Second calls wait until every host has had its first, so that a silent host's timeout starts
    # early and runs while they do. An Event would wake all threads to fight for the GIL.
    all_asked = Semaphore(0)

    def look(api: Scrapyd) -> HostView:
        if api.host.name == hosts[-1].name:
            all_asked.release()
        jobs = api.jobs()
        all_asked.acquire()
        all_asked.release()
        return HostView(jobs, api.versions())

    return {
        name: HostView(error=result) if isinstance(result, HostError) else result
        for name, result in fan_out(fleet, hosts, look).items()
    }


def _join(project: str, views: dict[str, HostView], records: dict[str, JobRecord]) -> list[Worker]:
    listed = [
        (host, job) for host, view in views.items() for job in view.jobs if job.project == project
    ]
    workers = [
        Worker(job.id, job.spider, host, job.state, records.get(job.id))
        for host, job in listed
        if job.state != "finished"
    ]
    listed_ids = {job.id for _, job in listed}
    for record in records.values():
        if record.beating and record.spider and record.id not in listed_ids:
            host = record.spec.host if record.spec else None
            answered = host in views and views[host].error is None
            state: Literal["orphaned", "heard"] = "orphaned" if answered else "heard"
            workers.append(Worker(record.id, record.spider, host, state, record))
    return [worker for worker in workers if not is_probe(worker.job)]
