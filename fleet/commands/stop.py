"""Stop workers and keep the crawl."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from redis import RedisError

from fleet.context import Context
from fleet.crawls.queue_guard import back_up_queues, restore_queue
from fleet.crawls.snapshot import take_snapshot
from fleet.errors import Exit, FleetError
from fleet.jobs.choosing import choose_workers, withdraw_jobs, withdraw_spider
from fleet.jobs.stopping import JobEnd, Stopper, snapshot_to_stop
from fleet.results import Result
from fleet.runs.crawl import chosen_crawl, find_run
from fleet.runs.started import settle
from fleet.runs.steering import ask_to_stop, record_endings
from fleet.scrapyd import HostError
from fleet.store.project.runs import Run


@dataclass(frozen=True)
class HostStop:
    name: str
    error: HostError | None


@dataclass(frozen=True)
class Stopped(Result):
    """`not_resumable` are the spiders that have no queue in Redis."""

    jobs: list[JobEnd]
    hosts: list[HostStop]
    runs: list[str] = field(default_factory=list)
    not_resumable: list[str] = field(default_factory=list)

    @property
    def exit(self) -> Exit:
        if any(job.outcome == "still running" for job in self.jobs):
            return Exit.TIMEOUT
        gone = [True for job in self.jobs if job.gone]
        return Exit.across_hosts([host.error is None for host in self.hosts] + gone)

    def _errors(self) -> Iterator[FleetError]:
        if late := [job.job for job in self.jobs if job.outcome == "still running"]:
            yield FleetError(f"Still running: {', '.join(late)}.", "Stop again, or use force.")
        yield from super()._errors()


def stop(
    fleet: Context,
    spider: str | None,
    timeout: float,
    *,
    job: str | None = None,
    force: bool = False,
    with_runs: bool = True,
) -> Stopped:
    runs: list[Run] = []
    with suppress(RedisError):  # The snapshot meets it too, and says so.
        fleet.require_own_project()
        if with_runs and job is None and not fleet.narrowed:
            going = fleet.store.runs.going()
            runs = ask_to_stop(fleet, [run for run in going if spider in (None, run.spider)])
    with snapshot_to_stop(fleet) as snapshot:
        workers = [w for w in choose_workers(snapshot, spider, job) if with_runs or not w.run]
        with_redis = snapshot.redis_error is None
        if error := snapshot.redis_error:
            fleet.operator.warn(f"{error.cause} Stopping the jobs that Scrapyd lists.")
        back_up_queues(snapshot, workers)
        if with_redis and job is None:
            withdraw_spider(snapshot, spider)
        elif with_redis:
            withdraw_jobs(snapshot, workers)

        stopper = Stopper(fleet, timeout, force=force, with_redis=with_redis)
        ends, errors = stopper.everywhere(workers)

        if with_redis:
            gone = {end.job for end in ends if end.gone}
            for name in [spider] if spider else sorted({*snapshot.spiders, *snapshot.infos}):
                restore_queue(snapshot.crawl(name), gone)
                snapshot.crawl(name).recover_work(gone)
            for crawl in snapshot.after_stopping(gone).crawls.values():
                if spider in (None, crawl.name):
                    settle(crawl)
            of_workers = fleet.store.runs.get({w.run for w in workers if w.run})
            runs = record_endings(fleet, [*runs, *of_workers.values()])

    errors |= snapshot.host_errors
    job_hosts = {worker.host for worker in workers if job is not None}
    names = [name for name in snapshot.hosts if name in job_hosts or not job_hosts]
    stopped = [run.id for run in runs if run.outcome == "stopped"]
    spiders = {worker.spider for worker in workers if not worker.run} & snapshot.infos.keys()
    unshared = sorted(name for name in spiders if not snapshot.crawl(name).keys.queue)
    return Stopped(ends, [HostStop(name, errors.get(name)) for name in names], stopped, unshared)


def stop_run(
    fleet: Context, spider: str | None, typed: str, timeout: float, *, force: bool = False
) -> Stopped:
    fleet.require_own_project()
    if (run := find_run(fleet, spider, typed)).kind == "start":
        name = chosen_crawl(fleet, spider, run.id).name
        return stop(fleet, name, timeout, force=force, with_runs=False)
    if not run.is_going:
        return Stopped([], [])
    ask_to_stop(fleet, [run])
    workers = [w for w in take_snapshot(fleet, confirm=True).workers if w.run == run.id]
    ends, errors = Stopper(fleet, timeout, force=force).everywhere(workers)
    stopped = [each.id for each in record_endings(fleet, [run]) if each.outcome == "stopped"]
    hosts = dict.fromkeys(worker.host for worker in workers if worker.host)
    return Stopped(ends, [HostStop(name, errors.get(name)) for name in hosts], stopped)
