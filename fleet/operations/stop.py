"""Stop workers and keep the crawl."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from redis import RedisError

from fleet.context import SHORT_LOCK_WAIT_SECONDS, Context
from fleet.crawls.queue_guard import back_up_queues, restore_queue
from fleet.crawls.snapshot import Snapshot, snapshot_without_redis, take_snapshot
from fleet.errors import Exit, FleetError, LockedError
from fleet.jobs.choosing import choose_workers, withdraw_jobs, withdraw_spider
from fleet.jobs.stopping import JobEnd, Stopper
from fleet.results import Result
from fleet.scrapyd import HostError


@dataclass(frozen=True)
class HostStop:
    name: str
    error: HostError | None


@dataclass(frozen=True)
class Stopped(Result):
    jobs: list[JobEnd]
    hosts: list[HostStop]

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
) -> Stopped:
    with _snapshot_in_any_case(fleet) as snapshot:
        workers = choose_workers(snapshot, spider, job)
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

    errors |= snapshot.host_errors
    job_hosts = {worker.host for worker in workers if job is not None}
    names = [name for name in snapshot.hosts if name in job_hosts or not job_hosts]
    return Stopped(ends, [HostStop(name, errors.get(name)) for name in names])


@contextmanager
def _snapshot_in_any_case(fleet: Context) -> Iterator[Snapshot]:
    """People stop in a hurry, so neither the lock nor a Redis that is down may prevent it."""
    with ExitStack() as held:
        try:
            held.enter_context(fleet.locked("stop", SHORT_LOCK_WAIT_SECONDS))
        except LockedError as error:
            fleet.operator.warn(f"{error.cause} Stopping all the same.")
        except RedisError as error:
            yield snapshot_without_redis(fleet, fleet.explain(error))
            return
        yield take_snapshot(fleet, confirm=True, redis_optional=True)
