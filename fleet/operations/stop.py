"""Stop workers and keep the crawl."""

from contextlib import ExitStack
from dataclasses import dataclass, replace

from redis import RedisError

from fleet.errors import Exit
from fleet.operations.context import Fleet, LockedError
from fleet.operations.ending import Ending, JobEnd
from fleet.operations.keys import are_guessed, keys_for
from fleet.operations.recovery import hand_back_dead
from fleet.operations.roll_call import roll_call
from fleet.operations.status import require_spider
from fleet.operations.survey import Survey, Worker
from fleet.scrapyd import HostError
from fleet.store.crawl import Crawl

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


def stop(fleet: Fleet, spider: str | None, timeout: float, *, force: bool = False) -> Stopped:
    with ExitStack() as held:
        try:
            held.enter_context(fleet.locked("stop", LOCK_PATIENCE_SECONDS))
        except LockedError as error:
            fleet.operator.warn(f"{error.cause} Stopping all the same.")
        except RedisError:
            pass  # The survey says what is wrong.
        survey = roll_call(fleet)
        workers = _choose(fleet, survey, spider)
        with_redis = survey.redis_error is None
        if survey.redis_error:
            fleet.operator.warn(f"{survey.redis_error.cause} Stopping the jobs that Scrapyd lists.")
        at_risk = _guard_queues(fleet, workers, with_redis=with_redis)
        if with_redis:
            _call_off(fleet, survey, spider)
        ends, errors = Ending(fleet, timeout, force=force, with_redis=with_redis).everywhere(
            workers
        )

    for name, crawl in at_risk.items():
        if all(end.gone for end in ends if end.spider == name) and crawl.restore_frontier():
            fleet.operator.warn(f"A closing {name} job deleted the queue. The copy was put back.")
    if with_redis:
        hand_back_dead(fleet, survey, spider, [end.job for end in ends if end.gone])
    hosts = [HostStop(name, view.error or errors.get(name)) for name, view in survey.hosts.items()]
    return Stopped(ends, hosts)


def _choose(fleet: Fleet, survey: Survey, spider: str | None) -> list[Worker]:
    workers = survey.workers_of(spider)
    if spider and not workers:
        require_spider(fleet, survey, spider)
    return [worker for worker in workers if not fleet.narrowed or worker.host in survey.hosts]


def _guard_queues(fleet: Fleet, workers: list[Worker], *, with_redis: bool) -> dict[str, Crawl]:
    """A job that fleet did not prepare deletes the queue as it closes, unless it persists."""
    foreign = [worker for worker in workers if worker.foreign and worker.state == "running"]
    spiders = {worker.spider for worker in foreign}
    profiles = fleet.store.spiders.profiles() if with_redis and foreign else {}
    named = {name: fleet.inventory.spider(name) for name in sorted(spiders)}
    crawls = {
        name: fleet.store.crawl(name, keys_for(spider, profiles.get(name)))
        for name, spider in named.items()
        if with_redis
    }
    if unwarned := sorted({worker.spider for worker in foreign if not worker.stopping}):
        guessed = any(are_guessed(named[name], profiles.get(name)) for name in unwarned)
        where = " (under Scrapy-Redis's default key names)" if guessed else ""
        remedy = (
            f"fleet will copy both first{where} and put them back if that happens, but links "
            "found on the last pages in flight would be lost."
        )
        fleet.operator.confirm(
            f"fleet did not start the jobs of {', '.join(unwarned)}. Unless the project sets "
            "SCHEDULER_PERSIST = True, a job wipes the shared queue and dupefilter as it closes. "
            + (remedy if with_redis else "Without Redis, fleet cannot protect them.")
        )
        for name in crawls.keys() & unwarned:
            crawls[name].restore_frontier()
            crawls[name].save_frontier()
    return crawls


def _call_off(fleet: Fleet, survey: Survey, spider: str | None) -> None:
    """Record the stop, also for pending jobs on a host that is down: they outlive its restart."""
    workers = {worker.job for worker in survey.workers}
    for record in survey.records.values():
        order = record.order
        chosen = order and order.host in survey.hosts and spider in (None, order.spider)
        if chosen and record.id not in workers and not record.report and not record.stop:
            fleet.store.jobs.mark_stop(record.id, "withdrawn")
    for name, plan in fleet.store.spiders.plans().items():
        if spider in (None, name):
            hosts = [h for h in plan.started_hosts if fleet.narrowed and h not in survey.hosts]
            fleet.store.spiders.save_plan(name, replace(plan, started_hosts=hosts))
