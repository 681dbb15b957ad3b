"""Bringing each host to the number of workers that a plan asks for."""

from dataclasses import dataclass, field

from fleet.inventory import Host
from fleet.operations.context import Fleet
from fleet.operations.ending import STOP_SECONDS, Ending
from fleet.operations.fanout import fan_out
from fleet.operations.launch import await_start, schedule, why_unfit
from fleet.operations.orders import order_for
from fleet.operations.survey import Survey, Worker
from fleet.scrapyd import HostError, Scrapyd
from fleet.store.project.spiders import DesiredState


@dataclass(frozen=True)
class HostStart:
    name: str
    wanted: int
    workers: int | None
    started: int = 0
    stopped: int = 0
    error: HostError | None = None


@dataclass(frozen=True)
class Crew:
    """`kept` gathers the workers that were there before, and stay."""

    fleet: Fleet
    survey: Survey
    spider: str
    release: str
    plan: DesiredState
    kept: list[Worker] = field(default_factory=list)

    @property
    def has_a_fit_host(self) -> bool:
        return not all(map(self._why_unfit, self.fleet.hosts))

    def muster(self) -> list[HostStart]:
        fleet = self.fleet
        if self.has_a_fit_host:
            self._reseat()
        results = fan_out(fleet, fleet.hosts, self._muster_host, f"Starting {self.spider}")
        return [
            HostStart(host.name, self._wanted(host), None, error=result)
            if isinstance(result, HostError)
            else result
            for host, result in zip(fleet.hosts, results.values(), strict=True)
        ]

    def _reseat(self) -> None:
        """Asking anew leaves behind how earlier workers ended, also on hosts that are down."""
        store = self.fleet.store
        store.slots.accept_release(self.spider)
        for host in self.fleet.hosts:
            kept = [worker.job for worker in self._present(host)[: self._wanted(host)]]
            store.slots.reset(self.spider, host.name, kept, store.now())

    def _present(self, host: Host) -> list[Worker]:
        here = [w for w in self.survey.workers_of(self.spider) if w.host == host.name]
        return sorted((w for w in here if not w.stopping), key=self._sooner_stopped)

    def _muster_host(self, api: Scrapyd) -> HostStart:
        fleet, host, wanted = self.fleet, api.host, self._wanted(api.host)
        if error := self._why_unfit(host):
            raise error
        present = self._present(host)
        kept, surplus = present[:wanted], present[wanted:]
        self.kept.extend(kept)
        stopped, problems = self._stop(api, surplus)

        order = order_for(fleet.inventory, host, self.spider, self.release, self.plan)
        new = [schedule(fleet, api, order) for _ in range(wanted - len(kept))]
        outcomes = await_start(fleet, api, self.spider, new + [w.job for w in kept if w.listed])
        failed = {job for job, problem in outcomes.items() if problem}
        problems += filter(None, outcomes.values())
        records = fleet.store.jobs.get(outcomes)
        over = {job for job, r in records.items() if r.heartbeat and r.heartbeat.close_reason}
        alive = len(present) - stopped + len(new) - len(failed | over)
        started = len(set(new) - failed)
        return HostStart(host.name, wanted, alive, started, stopped, next(iter(problems), None))

    def _stop(self, api: Scrapyd, surplus: list[Worker]) -> tuple[int, list[HostError]]:
        """Jobs that fleet did not prepare are left: they may wipe the queue as they close."""
        ours = [worker for worker in surplus if not worker.foreign]
        ends = Ending(self.fleet, STOP_SECONDS, force=False, with_redis=True).on_host(api, ours)
        stopped = sum(end.gone for end in ends)
        if stopped == len(surplus):
            return stopped, []
        cause = f"{len(surplus) - stopped} worker(s) too many are still running."
        return stopped, [HostError("too many", cause, "`fleet stop` can end them.")]

    def _sooner_stopped(self, worker: Worker) -> tuple[bool, ...]:
        return not worker.foreign, worker.state != "running", worker.release != self.release

    def _wanted(self, host: Host) -> int:
        return self.plan.workers.get(host.name, host.workers)

    def _why_unfit(self, host: Host) -> HostError | None:
        view = self.survey.hosts[host.name]
        return why_unfit(self.fleet, self.fleet.apis[host.name], view, self.release)
