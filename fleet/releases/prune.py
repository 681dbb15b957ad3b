"""Removing old releases, and never one that a job or a run is using, or another environment's."""

from fleet.context import Context
from fleet.fanout import fan_out
from fleet.jobs.snapshot import Snapshot
from fleet.jobs.workers import is_shared, own_releases
from fleet.naming import release_of
from fleet.releases.catalog import releases_by_owner
from fleet.scrapyd import Scrapyd
from fleet.specs import version_for


def prune(snapshot: Snapshot, current: str, hosts: set[str]) -> None:
    """On `hosts`, which have the current release, and in Redis. What fails is left for later."""
    fleet = snapshot.fleet
    inventory, releases = fleet.inventory, fleet.store.releases
    recorded = releases.all().keys()
    own, _ = releases_by_owner(snapshot)
    # A later one that was never recorded is what an interrupted deploy left, and may be broken.
    real = recorded | {name for name in own if name < current}
    newest = sorted(real - {current}, reverse=True)[: inventory.project.keep_releases - 1]
    kept = {current, *newest}
    # An attempt that has lost its workers gets new ones of the release that it began with.
    of_runs = {run.release for run in fleet.store.runs.going() if run.outcome == "running"}

    def prune_host(api: Scrapyd) -> None:
        workers = [worker for worker in snapshot.workers if worker.host in (api.host.name, None)]
        if any(worker.foreign and worker.state == "pending" for worker in workers):
            return  # It may be waiting for any version.
        unused = own - (of_runs - {current}) - {worker.release for worker in workers}
        versions = {
            *snapshot.hosts[api.host.name].versions,
            version_for(inventory, api.host, current),
        }
        for version in versions:
            release = release_of(version)
            if release and release in unused:
                with_todays_secrets = version_for(inventory, api.host, release)
                superseded = version != with_todays_secrets and with_todays_secrets in versions
                if release not in kept or superseded:
                    api.delete(version)

    fan_out(fleet, [host for host in fleet.hosts if host.name in hosts], prune_host)
    for name in recorded - kept - of_runs - {worker.release for worker in snapshot.workers}:
        releases.forget(name)


def remove_all(fleet: Context, api: Scrapyd) -> int:
    """What fleet did not upload goes too, unless it could be another environment's."""
    versions = api.versions()
    own = own_releases(fleet.inventory, api.host, versions, fleet.store.releases.all())
    if is_shared(versions, own):
        fleet.operator.tell(f"{api.host.name} keeps the releases of another environment.")
        versions = [version for version in versions if release_of(version) in own]
    for version in versions:  # The project goes with its last version.
        api.delete(version)
    return len(versions)
