"""Stop workers and keep the crawl."""

from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from redis import RedisError, ResponseError

from fleet.errors import Exit, UsageError
from fleet.operations.context import Fleet, LockedError
from fleet.operations.ending import Ending, JobEnd
from fleet.operations.job_ids import match_job
from fleet.operations.queue_guard import guard_queues, restore_queues
from fleet.operations.recovery import hand_back_dead
from fleet.operations.roll_call import roll_call
from fleet.operations.status import require_spider
from fleet.operations.survey import Survey, Worker, survey_without_redis
from fleet.scrapyd import HostError

# Stopping is what one does in a hurry, so it does not wait out another operator's command.
LOCK_PATIENCE_SECONDS = 12


@dataclass(frozen=True)
class HostStop:
    name: str
    error: HostError | None


@dataclass(frozen=True)
class Stopped:
    jobs: list[JobEnd]
    hosts: list[HostStop]

    @property
    def exit(self) -> Exit:
        if any(job.outcome == "still running" for job in self.jobs):
            return Exit.TIMEOUT
        gone = [True for job in self.jobs if job.gone]
        return Exit.across_hosts([host.error is None for host in self.hosts] + gone)


def stop(
    fleet: Fleet, spider: str | None, timeout: float, *, job: str | None = None, force: bool = False
) -> Stopped:
    with ExitStack() as held:
        try:
            held.enter_context(fleet.locked("stop", LOCK_PATIENCE_SECONDS))
            survey = roll_call(fleet)
        except LockedError as error:
            fleet.operator.warn(f"{error.cause} Stopping all the same.")
            survey = roll_call(fleet)
        except RedisError as error:
            survey = survey_without_redis(fleet, fleet.explain(error))
        workers = _choose(fleet, survey, spider, job)
        with_redis = survey.redis_error is None
        if survey.redis_error:
            fleet.operator.warn(f"{survey.redis_error.cause} Stopping the jobs that Scrapyd lists.")
        guard_queues(fleet, workers, with_redis=with_redis)
        if with_redis and job is not None:
            _call_off_job(fleet, survey, workers)
        elif with_redis:
            _call_off(fleet, survey, spider)
        ending = Ending(fleet, timeout, force=force, with_redis=with_redis)
        ends, errors = ending.everywhere(workers)
        if with_redis:
            gone = {end.job for end in ends if end.gone}
            restore_queues(fleet, survey, spider, gone)
            hand_back_dead(fleet, survey, spider, gone)
    hosts = [HostStop(name, view.error or errors.get(name)) for name, view in survey.hosts.items()]
    if job is not None and workers:  # The job was found, so other hosts don't matter.
        hosts = [host for host in hosts if any(host.name == worker.host for worker in workers)]
    return Stopped(ends, hosts)


def _choose(fleet: Fleet, survey: Survey, spider: str | None, job: str | None) -> list[Worker]:
    if spider == "":
        raise UsageError("The spider's name is empty.", "Leave it out to stop every spider.")
    workers = survey.workers_of(spider)
    if spider and not workers:
        require_spider(fleet, survey, spider)
    if job is not None:
        ended = [listed.id for view in survey.hosts.values() for listed in view.jobs]
        job = match_job(job, {*ended, *(worker.job for worker in workers)})
        workers = [worker for worker in workers if worker.job == job]
    return [worker for worker in workers if not fleet.narrowed or worker.host in survey.hosts]


def _call_off(fleet: Fleet, survey: Survey, spider: str | None) -> None:
    """Record the stop, also for pending jobs on a host that is down: they outlive its restart."""
    workers = {worker.job for worker in survey.workers}
    for record in survey.records.values():
        order = record.spec
        chosen = order and order.host in survey.hosts and spider in (None, order.spider)
        if chosen and record.id not in workers and not record.heartbeat and not record.stop:
            fleet.store.jobs.mark_stop(record.id, "withdrawn")
    for name in [spider] if spider else fleet.store.spiders.desired_states():
        _unplan(fleet, name, survey.hosts)


def _call_off_job(fleet: Fleet, survey: Survey, chosen: list[Worker]) -> None:
    for worker in chosen:
        if [w for w in survey.workers_of(worker.spider) if w.host == worker.host] == [worker]:
            _unplan(fleet, worker.spider, [worker.host])


def _unplan(fleet: Fleet, spider: str, hosts: Collection[str | None]) -> None:
    if plan := fleet.store.spiders.desired_states().get(spider):
        started = [host for host in plan.started_hosts if host not in hosts]
        with suppress(ResponseError):  # A full Redis must not keep workers from stopping.
            fleet.store.spiders.save_desired_state(spider, replace(plan, started_hosts=started))
