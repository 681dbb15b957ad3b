"""Putting a release on hosts, and taking off what is rejected or no longer needed.

A stored release holds the project's files. Each upload wraps them in today's worker code, so new
jobs get that with no new deploy, and running jobs keep the upload that they began with.
"""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from fleet.context import Context
from fleet.egg import rewrap, with_deployment
from fleet.fanout import fan_out
from fleet.inventory import Host
from fleet.jobs.snapshot import Snapshot
from fleet.jobs.workers import is_shared, own_releases
from fleet.names import release_of
from fleet.packages import Lock
from fleet.releases import packages
from fleet.releases.catalog import releases_by_owner
from fleet.releases.guards import PROTECT_HOST, exposed_hosts
from fleet.scrapyd import HostError, NoAnswerError, RejectedError, Scrapyd
from fleet.specs import deployment_for, version_for, version_prefix
from fleet.store.project.releases import Releases

DeployOutcome = Literal[
    "uploaded", "unchanged", "would upload", "rejected", "removed", "unreachable", "unknown"
]
_FIND_THE_SPIDERS = "Check SPIDER_MODULES, and what `fleet deploy --dry-run` leaves out."
_REWRAPPING = threading.Lock()


@dataclass(frozen=True)
class HostDeploy:
    name: str
    outcome: DeployOutcome
    error: HostError | None = None
    spiders: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return self.outcome in ("uploaded", "unchanged", "would upload")


def preview_install(snapshot: Snapshot, host: Host, release: str) -> HostDeploy:
    if error := snapshot.hosts[host.name].error:
        return HostDeploy(host.name, "unreachable", error)
    version = version_for(snapshot.fleet.inventory, host, release)
    has_it = version in snapshot.hosts[host.name].versions
    return HostDeploy(host.name, "unchanged" if has_it else "would upload")


def install(
    snapshot: Snapshot, hosts: Iterable[Host], release: str, egg: bytes, lock: Lock | None
) -> list[HostDeploy]:
    """See that each host has a working copy of the release, and no broken one."""
    fleet = snapshot.fleet
    in_use = {(worker.host, worker.release) for worker in snapshot.workers}

    def install_on(api: Scrapyd) -> HostDeploy:
        host = api.host.name
        if error := snapshot.hosts[host].error:
            return HostDeploy(host, "unreachable", error)
        return _install_on(fleet, api, release, egg, lock, is_in_use=(host, release) in in_use)

    return _rows(fan_out(fleet, hosts, install_on, f"Uploading {release}"))


def ensure_uploaded(snapshot: Snapshot, host: Host, version: str) -> None:
    """Before a job of this version is scheduled. A host that has its release only in another
    fleet's worker code gets it in today's, and one that has lost its packages gets those. One
    that lacks the release is left without."""
    fleet, api, release = snapshot.fleet, snapshot.fleet.apis[host.name], release_of(version)
    if not release:
        return
    if version in snapshot.hosts[host.name].versions:
        if _has_lost_packages(snapshot, api, release, version):
            upload_stored(fleet, api, release)
    elif snapshot.has_release(host, release):
        fleet.listener.progress(f"Uploading {release} to {host.name} with today's worker code")
        upload_stored(fleet, api, release)


def _has_lost_packages(snapshot: Snapshot, api: Scrapyd, release: str, version: str) -> bool:
    record = snapshot.release
    if not (record and record.name == release):
        record = snapshot.fleet.store.releases.all().get(release)
    if not (record and record.packages):
        return False
    try:
        # Scrapyd remembers the answer until it is restarted, as it is for a new Python.
        api.spiders(version, timeout=api.host.timeout * 4)
    except RejectedError as error:
        return packages.are_lacking(error)
    return record.packages not in packages.held_by(api)


def upload_stored(fleet: Context, api: Scrapyd, release: str) -> None:
    if exposed_hosts(fleet, [api.host]):
        raise HostError("exposed", "It has a public address and no password.", PROTECT_HOST)
    egg, lock = stored_egg(fleet, release), packages.stored_lock(fleet, release)
    _install_on(fleet, api, release, egg, lock, is_in_use=True)


def stored_egg(fleet: Context, release: str) -> bytes:
    """In today's worker code. Each host's thread may ask for it, and only the first makes it."""
    with _REWRAPPING:
        return _rewrapped(fleet.store.releases, release)


@lru_cache(maxsize=1)
def _rewrapped(releases: Releases, name: str) -> bytes:
    if (egg := releases.egg(name)) is None:
        raise HostError(
            "no release", f"Redis has lost the egg of {name}.", "Deploy that code again."
        )
    return rewrap(egg)


def _install_on(
    fleet: Context, api: Scrapyd, release: str, egg: bytes, lock: Lock | None, *, is_in_use: bool
) -> HostDeploy:
    host, version = api.host, version_for(fleet.inventory, api.host, release)
    with packages.sole_uploader(fleet, host):
        present = version in api.versions()
        try:
            if not (spiders := put(fleet, api, release, egg, lock)):
                raise RejectedError("The release has no spiders", _FIND_THE_SPIDERS)
        except RejectedError:
            if not (present and is_in_use):
                _remove(fleet, api, version)
            raise
    if lock and lock.late:  # The next host of its kind must get the same.
        fleet.store.releases.amend_lockfile(release, lock.to_json())
    return HostDeploy(host.name, "unchanged" if present else "uploaded", None, tuple(spiders))


def put(fleet: Context, api: Scrapyd, release: str, egg: bytes, lock: Lock | None) -> list[str]:
    """Upload what the host lacks, and return the spiders that it finds. The packages go first,
    so that an interrupted upload leaves no egg that can't run."""
    version = version_for(fleet.inventory, api.host, release)

    def upload_egg() -> list[str]:
        if version not in api.versions():
            deployment = deployment_for(fleet.inventory, api.host, release)
            api.upload(version, with_deployment(egg, deployment))
        # A copy that is there already may be a rejected one, from an upload that timed out.
        return api.spiders(version, timeout=api.host.upload_timeout)

    if lock:
        packages.send_unless_held(fleet, api, lock)
    try:
        return upload_egg()
    except RejectedError as error:
        if not (lock and packages.are_lacking(error)):
            raise
    packages.send(fleet, api, lock)  # What it has is for another Python, or was just removed.
    return upload_egg()


def withdraw(fleet: Context, release: str, rows: list[HostDeploy]) -> list[HostDeploy]:
    """Remove the copies that this run uploaded: Scrapyd would run them by default."""
    never_current = release not in fleet.store.releases.all()
    outcomes = {"uploaded", "unknown", "unchanged"} if never_current else {"uploaded", "unknown"}
    holders = {row.name for row in rows if row.outcome in outcomes}
    removed = fan_out(
        fleet,
        [host for host in fleet.hosts if host.name in holders],
        lambda api: _remove(fleet, api, version_for(fleet.inventory, api.host, release)),
        f"Removing {release}",
    )
    return [
        replace(row, outcome="removed") if row.ok and removed.get(row.name) else row for row in rows
    ]


def _remove(fleet: Context, api: Scrapyd, version: str) -> bool:
    try:
        if version in api.versions():
            api.delete(version)
    except HostError as error:
        fleet.listener.warn(
            f"{api.host.name} may still hold {version} ({error.summary}). fleet never starts it, "
            "but a job that is scheduled there without _version might."
        )
        return False
    return True


def _rows(results: Mapping[str, HostDeploy | HostError]) -> list[HostDeploy]:
    outcomes: dict[type, DeployOutcome] = {RejectedError: "rejected", NoAnswerError: "unknown"}
    return [
        HostDeploy(name, outcomes.get(type(result), "unreachable"), result)
        if isinstance(result, HostError)
        else result
        for name, result in results.items()
    ]


def prune(snapshot: Snapshot, current: str, hosts: set[str]) -> None:
    """Remove old releases from Redis, and from `hosts`, which have the current one.

    Any that a job or a run is using stays, as do another environment's. What fails waits for later.
    """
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
            if not release or release not in unused:
                continue
            todays = version_for(inventory, api.host, release)
            # Another fleet may be about to start jobs on its own upload of the current release.
            wanted = version_prefix(inventory, api.host, release) if release == current else todays
            if release not in kept or (todays in versions and not version.startswith(wanted)):
                api.delete(version)

    fan_out(fleet, [host for host in fleet.hosts if host.name in hosts], prune_host)
    for name in recorded - kept - of_runs - {worker.release for worker in snapshot.workers}:
        releases.forget(name)


def remove_all(fleet: Context, api: Scrapyd) -> int:
    """What fleet did not upload goes too, unless it could be another environment's."""
    versions = api.versions()
    own = own_releases(fleet.inventory, api.host, versions, fleet.store.releases.all())
    if is_shared(versions, own):
        fleet.listener.tell(f"{api.host.name} keeps the releases of another environment.")
        versions = [version for version in versions if release_of(version) in own]
    for version in versions:  # The project goes with its last version.
        api.delete(version)
    packages.remove_all_unused(fleet, api)
    return len(versions)
