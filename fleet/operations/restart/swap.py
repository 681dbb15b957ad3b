"""Swapping one host's workers for new ones, and back again if those are no good."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fleet.inventory import Host
from fleet.operations.context import Fleet
from fleet.operations.ending import Ending
from fleet.operations.launch import await_start, schedule, why_unfit
from fleet.operations.orders import order_for
from fleet.operations.restart.model import HostRestart, RestartOptions
from fleet.operations.restart.probation import is_proven, watch_new_workers
from fleet.operations.survey import Survey, Worker, take_survey
from fleet.scrapyd import HostError, Scrapyd
from fleet.store.project.jobs import JobSpec
from fleet.store.project.spiders import DesiredState


@dataclass(frozen=True)
class Swap:
    """`bad_jobs` gathers the new workers that were taken out again."""

    fleet: Fleet
    survey: Survey
    spider: str
    release: str
    plan: DesiredState
    options: RestartOptions
    former: Mapping[str, JobSpec]
    bad_jobs: set[str] = field(default_factory=set)

    def wanted(self, host: Host) -> int:
        """A started host is short of workers after a crash, or after an interrupted restart."""
        started = host.name in self.plan.started_hosts
        planned = self.plan.workers.get(host.name, host.workers) if started else 0
        return max(len(self._workers(host)), planned)

    def before(self, host: Host) -> HostRestart:
        """A host that is due is "not reached"."""
        fleet, workers = self.fleet, self._workers(host)
        error = why_unfit(fleet, fleet.apis[host.name], self.survey.hosts[host.name], self.release)
        if not error and any(worker.spec is None for worker in workers):
            error = HostError(
                "not fleet's",
                "fleet did not start its workers, so it can't know their arguments.",
                "Use `fleet stop` and `fleet start`.",
            )
        if error:
            is_known = self.survey.hosts[host.name].error is None
            return HostRestart(host.name, "left out", len(workers) if is_known else None, error)
        # An interrupted run leaves new workers that nobody has watched.
        unwatched = host.name in self.former and not any(is_proven(w.heartbeat) for w in workers)
        is_due = self._lacking(host) or unwatched
        return HostRestart(host.name, "not reached" if is_due else "up to date", len(workers))

    def on_host(self, api: Scrapyd) -> HostRestart:
        host, fleet, seats = api.host, self.fleet, self.fleet.store.slots
        workers, old, lacking = self._workers(host), self._outdated(host), self._lacking(host)
        here = [w for w in self.survey.workers_of(self.spider) if w.host == host.name]
        leaving = [worker for worker in here if worker.record and worker.record.stop]
        if lacking > len(old):  # The seats of those that are gone must not be filled twice.
            kept = [worker.job for worker in workers if worker not in old]
            seats.reset(self.spider, host.name, kept, fleet.store.now())
        else:
            seats.leave(self.spider, host.name, [worker.job for worker in old])
        self._end(api, old + leaving, force=self.options.force)
        new = self._schedule(api, [self._order(host)] * lacking) or [w.job for w in workers]
        problem = next(filter(None, await_start(fleet, api, self.spider, new).values()), None)
        problem = problem or watch_new_workers(fleet, api, self.spider, new, self.options.observe)
        if problem:
            return self._put_back(api, old, new, problem)
        return HostRestart(host.name, "restarted" if lacking else "up to date", self.wanted(host))

    def latest_plan(self) -> DesiredState:
        """`stop` does not wait out the lock, so it can change the plan meanwhile."""
        return self.fleet.store.spiders.desired_states().get(self.spider, self.plan)

    def _put_back(
        self, api: Scrapyd, old: list[Worker], new: list[str], problem: HostError
    ) -> HostRestart:
        host, fleet = api.host, self.fleet
        self.bad_jobs.update(new)
        fleet.store.slots.leave(self.spider, host.name, new)
        self._end(api, [w for w in take_survey(fleet, [host]).workers if w.job in new], force=True)
        former = [self.former[host.name]] * len(new) if host.name in self.former else []
        back = self._schedule(api, [worker.spec for worker in old if worker.spec] or former)
        lost = sum(map(bool, await_start(fleet, api, self.spider, back).values()))
        alive = self.wanted(host) - len(new) + len(back) - lost
        return HostRestart(host.name, "put back" if back and not lost else "failed", alive, problem)

    def _workers(self, host: Host) -> list[Worker]:
        return [
            w for w in self.survey.workers_of(self.spider) if w.host == host.name and not w.stopping
        ]

    def _outdated(self, host: Host) -> list[Worker]:
        order, always = self._order(host), self.options.even_if_current
        return [worker for worker in self._workers(host) if always or worker.spec != order]

    def _lacking(self, host: Host) -> int:
        return self.wanted(host) - len(self._workers(host)) + len(self._outdated(host))

    def _order(self, host: Host) -> JobSpec:
        return order_for(self.fleet.inventory, host, self.spider, self.release, self.plan)

    def _schedule(self, api: Scrapyd, orders: list[JobSpec]) -> list[str]:
        if api.host.name in {*self.plan.started_hosts} - {*self.latest_plan().started_hosts}:
            raise HostError("stopped", "`fleet stop` was run meanwhile.", "`fleet start` resumes.")
        return [schedule(self.fleet, api, order) for order in orders]

    def _end(self, api: Scrapyd, workers: list[Worker], *, force: bool) -> None:
        ending = Ending(self.fleet, self.options.timeout, force=force, with_redis=True)
        for end in ending.on_host(api, workers):
            if not end.gone:
                self.fleet.operator.warn(f"{end.job} on {end.host} is still finishing its pages.")
