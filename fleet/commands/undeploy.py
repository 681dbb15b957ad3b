"""Remove the project from hosts."""

from dataclasses import dataclass, field
from functools import partial

from fleet.context import Context
from fleet.control.loop import record_endings
from fleet.crawls.crawl import Crawl
from fleet.errors import Exit
from fleet.fanout import fan_out
from fleet.jobs.snapshot import take_snapshot
from fleet.jobs.stopping import snapshot_without_workers
from fleet.releases.uploads import remove_all
from fleet.results import Result
from fleet.runs.placement import possible_hosts
from fleet.runs.record import ask_to_stop
from fleet.scrapyd import HostError
from fleet.store.project.runs import Run


@dataclass(frozen=True)
class HostUndeploy:
    name: str
    removed: int
    error: HostError | None


@dataclass(frozen=True)
class Undeployed(Result):
    """`runs` were stopped, as no other host could run them."""

    hosts: list[HostUndeploy]
    runs: list[str] = field(default_factory=list)

    @property
    def exit(self) -> Exit:
        return Exit.across_hosts(host.error is None for host in self.hosts)


def undeploy(fleet: Context) -> Undeployed:
    fleet.require_own_project()
    snapshot_without_workers(fleet)
    where = ", ".join(host.name for host in fleet.hosts) if fleet.narrowed else "every host"
    count = len(_runs_that_need_the_hosts(fleet))
    of_runs = f" It stops {count:,} run(s) that no other host can run." * bool(count)
    fleet.confirm(
        f"This removes every release of {fleet.inventory.project.name} from {where}, "
        f"with any caches that it keeps there.{of_runs} Queues and items stay in Redis."
    )
    with fleet.locked("undeploy"):
        snapshot = snapshot_without_workers(fleet)  # Again, as the answer may have taken long.
        runs = ask_to_stop(fleet, _runs_that_need_the_hosts(fleet))
        stopped = [run.id for run in record_endings(fleet, runs) if run.outcome == "stopped"]
        removed = fan_out(fleet, fleet.hosts, partial(remove_all, fleet), "Removing")
        rows = [
            HostUndeploy(name, 0, result)
            if isinstance(result, HostError)
            else HostUndeploy(name, result, None)
            for name, result in removed.items()
        ]
        cleared = {row.name for row in rows if row.error is None}
        for spider in snapshot.desired:
            Crawl.of(snapshot, spider).want_no_workers_on(cleared)
        if len(cleared) == len(fleet.inventory.hosts):
            fleet.store.releases.forget_all()
    return Undeployed(rows, stopped)


def _runs_that_need_the_hosts(fleet: Context) -> list[Run]:
    runs = fleet.store.runs.going()
    if not (runs and fleet.narrowed):
        return runs
    chosen, snapshot = {h.name for h in fleet.hosts}, take_snapshot(fleet, fleet.inventory.hosts)
    at_work = {worker.run for worker in snapshot.workers}
    options = ((run, possible_hosts(snapshot, run)) for run in runs if run.id not in at_work)
    return [run for run, hosts in options if hosts and hosts <= chosen]
