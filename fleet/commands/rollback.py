"""Make an earlier release current, with today's connection and secrets."""

from fleet.commands.deploy import Deployed
from fleet.context import Context
from fleet.crawls.warnings import outdated_workers, warn_of
from fleet.errors import FleetError, UsageError
from fleet.jobs.snapshot import take_snapshot
from fleet.releases.catalog import find_release
from fleet.releases.guards import refuse_exposed_servers
from fleet.releases.uploads import install


def rollback(fleet: Context, typed: str | None) -> Deployed:
    with fleet.locked("rollback"):
        snapshot, releases = take_snapshot(fleet), fleet.store.releases
        if snapshot.release is None:
            raise UsageError("There is no release to go back from.", "Run `fleet deploy` first.")
        target = find_release(releases.all(), snapshot.release.name, typed)
        egg = releases.egg(target.name)
        if egg is None:
            raise FleetError(f"Redis has lost the egg of {target.name}.", "Deploy that code again.")
        refuse_exposed_servers(snapshot)
        rows = install(snapshot, fleet.hosts, target.name, egg)
        if not any(row.ok for row in rows):
            return Deployed(target.name, snapshot.release.name, False, rows)
        releases.publish(target, egg)
        warn_of(fleet, outdated_workers(fleet.inventory, snapshot.workers, target.name))
        return Deployed(target.name, target.name, False, rows)
