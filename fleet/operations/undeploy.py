"""Remove the project from hosts."""

from dataclasses import dataclass

from fleet.context import Context
from fleet.errors import Exit
from fleet.fanout import fan_out
from fleet.jobs.stopping import snapshot_without_workers
from fleet.releases.prune import remove_all
from fleet.results import Result
from fleet.scrapyd import HostError


@dataclass(frozen=True)
class HostUndeploy:
    name: str
    removed: int
    error: HostError | None


@dataclass(frozen=True)
class Undeployed(Result):
    hosts: list[HostUndeploy]

    @property
    def exit(self) -> Exit:
        return Exit.across_hosts(host.error is None for host in self.hosts)


def undeploy(fleet: Context) -> Undeployed:
    snapshot_without_workers(fleet)
    where = ", ".join(host.name for host in fleet.hosts) if fleet.narrowed else "every host"
    fleet.confirm(
        f"This removes every release of {fleet.inventory.project.name} from {where}, "
        "with any caches that it keeps there. Queues and items stay in Redis."
    )
    with fleet.locked("undeploy"):
        snapshot = snapshot_without_workers(fleet)  # Again, as the answer may have taken long.
        rows = [
            HostUndeploy(name, 0, result)
            if isinstance(result, HostError)
            else HostUndeploy(name, result, None)
            for name, result in fan_out(fleet, fleet.hosts, remove_all, "Removing").items()
        ]
        cleared = {row.name for row in rows if row.error is None}
        for spider in snapshot.desired:
            snapshot.crawl(spider).want_no_workers_on(cleared)
        if len(cleared) == len(fleet.inventory.hosts):
            fleet.store.releases.forget_all()
    return Undeployed(rows)
