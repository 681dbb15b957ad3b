"""Workers, found by joining what each Scrapyd lists with the heartbeats in Redis.

Two environments can share hosts. This one's jobs and uploads are those that its Redis has a record
of. An upload's name also hashes the Redis connection and the secrets, which still tells when Redis
is down or has lost its records.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from fleet.context import Context
from fleet.fanout import fan_out
from fleet.inventory import Host, Inventory
from fleet.names import is_probe, release_of, run_of
from fleet.scrapyd import HostError, ListedJob, Scrapyd
from fleet.specs import version_prefix
from fleet.store.project.jobs import Heartbeat, JobRecord, JobSpec


@dataclass(frozen=True)
class HostView:
    """What one Scrapyd lists, or why it did not answer.

    `of_others` are the ids of the jobs that have this project's name in another environment.
    """

    jobs: list[ListedJob] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)
    error: HostError | None = None
    of_others: frozenset[str] = frozenset()

    def jobs_of(self, project: str) -> list[ListedJob]:
        return [job for job in self.jobs if job.project == project and job.id not in self.of_others]


@dataclass(frozen=True)
class Worker:
    """A job that is pending or alive.

    It is `orphaned` if its Scrapyd has restarted and no longer lists it. It is `heard` if only its
    heartbeats are known, because its host was not asked or did not answer.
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
    def run(self) -> str | None:
        """The id of the run that it works for."""
        return run_of(self.job)

    @property
    def crawl(self) -> str | None:
        """The id of the crawl that it works for. Only its spec tells which attempt at a run."""
        if self.run:
            return self.spec.run if self.spec else None
        return self.spider

    @property
    def beating(self) -> bool:
        return self.record is not None and self.record.beating

    @property
    def listed(self) -> bool:
        return self.state in ("pending", "running")

    @property
    def stopping(self) -> bool:
        told = self.record is not None and self.record.stop is not None
        return told or (self.heartbeat is not None and self.heartbeat.phase in ("closing", "ended"))

    @property
    def foreign(self) -> bool:
        """Whether it runs an egg that fleet did not build, so that it sends no heartbeats."""
        return self.release is None


def find_workers(
    project: str, views: dict[str, HostView], records: dict[str, JobRecord]
) -> list[Worker]:
    listed = [(host, job) for host, view in views.items() for job in view.jobs_of(project)]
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


def total_over(workers: list[Worker], figure: str, zero: float = 0) -> Any:
    """A heartbeat figure, summed over the workers that still send one. None if any never does."""
    if any(worker.foreign for worker in workers):
        return None
    return round(sum((getattr(w.heartbeat, figure) for w in workers if w.beating), zero), 1)


def own_releases(
    inventory: Inventory, host: Host, versions: Collection[str], recorded: Collection[str]
) -> set[str]:
    """Those that Redis has `recorded`, and any that were uploaded to the host with its name."""
    if not inventory.knows_secrets:
        return set(recorded)
    unrecorded = set(filter(None, map(release_of, versions))).difference(recorded)
    prefixes = tuple(version_prefix(inventory, host, release) for release in unrecorded)
    named = (release_of(version) for version in versions if version.startswith(prefixes))
    return {*recorded, *filter(None, named)}


def is_shared(versions: Collection[str], own: Collection[str]) -> bool:
    return any(release not in own for release in filter(None, map(release_of, versions)))


def with_neighbours(
    fleet: Context,
    views: Mapping[str, HostView],
    known: Collection[str] | None,
    *,
    ended: bool = False,
) -> dict[str, HostView]:
    """With the live jobs that are another environment's, and if asked, also the `ended` ones.

    `known` are jobs that Redis has a record of, or None if it is down.
    """
    inventory = fleet.inventory
    doubted = {
        job.id
        for view in views.values()
        for job in view.jobs_of(inventory.project.name)
        if (ended or job.state != "finished") and job.id not in (known or ())
    }
    recorded: Collection[str] = ()
    if doubted and known is not None:
        recorded = fleet.store.releases.all()
        doubted = {job for job in doubted if release_of(job) not in recorded}
        doubted.difference_update(fleet.store.jobs.get(doubted))

    def others_on(api: Scrapyd) -> frozenset[str]:
        view = views[api.host.name]
        versions = view.versions or api.versions()
        own = own_releases(inventory, api.host, versions, recorded)
        if known is None and not (own or inventory.lineage.shares_hosts):
            return frozenset()  # Nothing tells them apart, and `stop` must work without Redis.
        # A job that fleet did not start has no release in its id, and could be anyone's.
        allowed = own if is_shared(versions, own) else {*own, None}
        listed = doubted.intersection(job.id for job in view.jobs)
        return frozenset(job for job in listed if release_of(job) not in allowed)

    unsure = [name for name, view in views.items() if any(j.id in doubted for j in view.jobs)]
    found = fan_out(fleet, [fleet.apis[name].host for name in unsure], others_on)
    return dict(views) | {
        name: HostView(error=ids)
        if isinstance(ids, HostError)
        else replace(views[name], of_others=ids)
        for name, ids in found.items()
    }


@dataclass(frozen=True)
class FeedFile:
    host: str
    job: str
    uri: str


def feed_files(records: list[JobRecord]) -> list[FeedFile]:
    return [
        FeedFile(record.spec.host, record.id, uri)
        for record in records
        if record.spec and record.heartbeat
        for uri in record.heartbeat.feeds
    ]
