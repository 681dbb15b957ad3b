"""Move running workers to the current release a few hosts at a time, while the crawl goes on."""

from dataclasses import dataclass

from fleet.context import LOCK_WAIT_SECONDS, Context
from fleet.control.rollout import HostRestart, RestartOptions, Rollout
from fleet.crawls.starting import refuse_reserved_settings
from fleet.crawls.view import view_of
from fleet.errors import Exit, FleetError
from fleet.jobs.snapshot import take_snapshot
from fleet.results import Result


@dataclass(frozen=True)
class Restarted(Result):
    spider: str
    release: str
    halted: bool
    retried: int
    hosts: list[HostRestart]

    @property
    def exit(self) -> Exit:
        return Exit.FAILED if self.halted else Exit.across_hosts(host.ok for host in self.hosts)


def restart(fleet: Context, spider: str, options: RestartOptions) -> Restarted:
    refuse_reserved_settings(options.settings)
    with fleet.locked(f"restart {spider}", LOCK_WAIT_SECONDS):
        release = fleet.release_with(spider).name
        snapshot = take_snapshot(fleet, confirm=True)
        rollout = Rollout(view := view_of(snapshot, spider), options)
        if not rollout.hosts and any(worker.run for worker in snapshot.workers_of(spider)):
            raise FleetError(
                f"{spider} has only the workers of runs, which keep what they began with.",
                "Stop a run with `fleet stop --run ID`, and run it again.",
            )
        # At its limit, new workers would close at once.
        if not rollout.hosts or (view.counts.at_limit and not view.workers):
            raise FleetError(f"{spider} has no workers.", f"Run `fleet start {spider}`.")
        rollout.check()
        halted = not rollout.run()
        retried = rollout.retry_failures()
        return Restarted(spider, release, halted, retried, list(rollout.hosts.values()))
