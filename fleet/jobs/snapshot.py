"""One look at the hosts and Redis. A command takes one, and decides from it."""

import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from threading import Semaphore

from redis import RedisError

from fleet.context import Context
from fleet.errors import FleetError, UsageError, suggest
from fleet.fanout import fan_out, in_background
from fleet.inventory import Host
from fleet.jobs.workers import HostView, Worker, find_workers, with_neighbours
from fleet.names import is_trial, release_of
from fleet.scrapyd import HostError, Scrapyd
from fleet.specs import holds_release
from fleet.store.project.jobs import SILENT_AFTER_SECONDS, Capacity, JobRecord
from fleet.store.project.releases import Release
from fleet.store.project.spiders import DesiredState, SpiderInfo


@dataclass(frozen=True)
class Snapshot:
    """`jobs` are those not yet seen to end. With a `redis_error`, only what hosts list is known.

    It was taken between `began` and `now`, by Redis's clock.
    """

    fleet: Context
    hosts: dict[str, HostView]
    workers: list[Worker]
    now: float
    began: float = 0
    jobs: dict[str, JobRecord] = field(default_factory=dict)
    release: Release | None = None
    infos: dict[str, SpiderInfo] = field(default_factory=dict)
    desired: dict[str, DesiredState] = field(default_factory=dict)
    capacities: dict[str, Capacity] = field(default_factory=dict)
    redis_error: FleetError | None = None

    def workers_of(self, spider: str | None) -> list[Worker]:
        return [worker for worker in self.workers if spider in (None, worker.spider)]

    def workers_for(self, crawl: str) -> list[Worker]:
        """By a crawl's id. A spider's name is that of its lasting crawl."""
        return self._workers_by_crawl.get(crawl, [])

    @cached_property
    def _workers_by_crawl(self) -> dict[str | None, list[Worker]]:
        by_crawl = defaultdict(list)
        for worker in self.workers:
            by_crawl[worker.crawl].append(worker)
        return by_crawl

    @cached_property
    def workers_by_job(self) -> dict[str, Worker]:
        return {worker.job: worker for worker in self.workers}

    @property
    def host_errors(self) -> dict[str, HostError]:
        return {name: view.error for name, view in self.hosts.items() if view.error}

    @cached_property
    def answering(self) -> dict[str, Host]:
        return {name: self.fleet.apis[name].host for name, v in self.hosts.items() if not v.error}

    def has_release(self, host: Host, release: str) -> bool:
        """In any fleet's worker code, as `ensure_uploaded` sees to that."""
        return holds_release(self.fleet.inventory, host, release, self.hosts[host.name].versions)

    def why_unfit(self, host: Host, release: str) -> HostError | None:
        """What keeps this host from running the release, if anything."""
        view = self.hosts[host.name]
        if view.error or self.has_release(host, release):
            return view.error
        cause = f"It lacks release {release}."
        if release in map(release_of, view.versions):
            cause = f"It has release {release} with another Redis, storage or other secrets."
        return HostError("no release", cause, f"Run `{self.way_to_upload(release)}`.")

    def way_to_upload(self, release: str) -> str:
        """A deploy would undo a rollback."""
        is_latest = release == max(self.fleet.store.releases.all(), default=release)
        return "fleet deploy" if is_latest else f"fleet rollback {release}"

    @cached_property
    def spiders(self) -> list[str]:
        """Those that are deployed or running."""
        deployed = self.release.spiders if self.release else self._spiders_on_a_host()
        return sorted({*deployed, *(worker.spider for worker in self.workers)})

    def require_spider(self, spider: str) -> str:
        """Refuse a misspelled name, where the right ones can be known."""
        known = self.spiders
        if not known or spider in (*known, *self.infos, *self.fleet.inventory.spiders):
            return spider
        if self.redis_error or not self.fleet.store.runs.ids(spider, 1):
            raise UsageError(f"There is no spider '{spider}'.", suggest(spider, known))
        return spider

    def _spiders_on_a_host(self) -> list[str]:
        for name, view in self.hosts.items():
            if view.versions:
                with suppress(HostError):
                    listed = self.fleet.apis[name].spiders(view.versions[-1])
                    # Scrapyd also lists whatever the project prints as it is imported.
                    return [spider for spider in listed if " " not in spider]
                break
        return list(self.fleet.inventory.spiders)


def take_snapshot(
    fleet: Context,
    hosts: Iterable[Host] | None = None,
    *,
    confirm: bool = False,
    redis_optional: bool = False,
) -> Snapshot:
    """Look at the chosen hosts, or at `hosts`. Heartbeats come from the whole fleet.

    A command that acts on workers asks to `confirm` that each is alive, which can take seconds.
    """
    looking = in_background(_look_at_hosts, fleet, fleet.hosts if hosts is None else hosts)
    try:
        store = fleet.store
        began, jobs, views = store.now(), store.jobs.open(), looking.result()
        views = with_neighbours(fleet, views, jobs)
        workers = find_workers(fleet.inventory.project.name, views, jobs)
        if confirm:
            workers = _without_the_dead(fleet, workers)
            _close_ended_jobs(fleet, views, jobs, workers)
        # Read last, as `stop` changes the desired state before it ends any worker.
        infos, desired = store.spiders.infos(), store.spiders.desired_states()
        release, capacities = store.releases.current(), store.slots.capacities()
        return Snapshot(
            fleet, views, workers, store.now(), began, jobs, release, infos, desired, capacities
        )
    except RedisError as error:
        if not redis_optional:
            raise
        return snapshot_without_redis(fleet, fleet.explain(error), looking.result())


def snapshot_without_redis(
    fleet: Context, error: FleetError, views: dict[str, HostView] | None = None
) -> Snapshot:
    views = _look_at_hosts(fleet, fleet.hosts) if views is None else views
    views = with_neighbours(fleet, views, None)
    workers = find_workers(fleet.inventory.project.name, views, {})
    return Snapshot(fleet, views, workers, time.time(), redis_error=error)


def _look_at_hosts(fleet: Context, hosts: Iterable[Host]) -> dict[str, HostView]:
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
        return HostView(jobs, [version for version in api.versions() if not is_trial(version)])

    return {
        name: HostView(error=result) if isinstance(result, HostError) else result
        for name, result in fan_out(fleet, hosts, look).items()
    }


def _without_the_dead(fleet: Context, workers: list[Worker]) -> list[Worker]:
    """A worker that died with its host looks like an orphan, until it misses its next heartbeat."""
    unsure = {w.job: w.record.seen_at for w in workers if not w.listed and w.record}
    dead = set()
    deadline = time.monotonic() + SILENT_AFTER_SECONDS
    while unsure and time.monotonic() < deadline:
        time.sleep(0.1)
        for job, latest in fleet.store.jobs.get(unsure).items():
            if not latest.beating:
                dead.add(job)
            if not latest.beating or latest.seen_at != unsure[job]:
                del unsure[job]
    return [worker for worker in workers if worker.job not in dead and worker.job not in unsure]


def _close_ended_jobs(
    fleet: Context, views: dict[str, HostView], jobs: dict[str, JobRecord], workers: list[Worker]
) -> None:
    """A job that crashed could not close its own record."""
    finished = {job.id for view in views.values() for job in view.jobs if job.state == "finished"}
    for job in jobs.keys() - {worker.job for worker in workers}:
        if job in finished or jobs[job].heartbeat:
            fleet.store.jobs.close(job)
