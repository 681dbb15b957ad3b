"""Putting a release on hosts, and taking it off again if one of them rejects it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from fleet.context import Context
from fleet.egg import with_deployment
from fleet.fanout import fan_out
from fleet.inventory import Host
from fleet.jobs.snapshot import Snapshot
from fleet.scrapyd import HostError, NoAnswerError, RejectedError, Scrapyd
from fleet.specs import deployment_for, version_for

DeployOutcome = Literal[
    "uploaded", "unchanged", "would upload", "rejected", "removed", "unreachable", "unknown"
]
_FIND_THE_SPIDERS = "Check SPIDER_MODULES, and what `fleet deploy --dry-run` leaves out."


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
    has_it = snapshot.has_release(host, release)
    return HostDeploy(host.name, "unchanged" if has_it else "would upload")


def install(
    snapshot: Snapshot, hosts: Iterable[Host], release: str, egg: bytes
) -> list[HostDeploy]:
    """See that each host has a working copy of the release, and no broken one."""
    fleet = snapshot.fleet
    in_use = {(worker.host, worker.release) for worker in snapshot.workers}

    def install_on(api: Scrapyd) -> HostDeploy:
        host, view = api.host, snapshot.hosts[api.host.name]
        if view.error:
            return HostDeploy(host.name, "unreachable", view.error)
        version = version_for(fleet.inventory, host, release)
        present = version in view.versions
        try:
            if not present:
                deployment = deployment_for(fleet.inventory, host, release)
                api.upload(version, with_deployment(egg, deployment))
            # A copy that is there already may be a rejected one, from an upload that timed out.
            spiders = api.spiders(version, timeout=host.upload_timeout)
            if not spiders:
                raise RejectedError("The release has no spiders", _FIND_THE_SPIDERS)
        except RejectedError:
            if not present or (host.name, release) not in in_use:
                _remove(fleet, api, version)
            raise
        return HostDeploy(host.name, "unchanged" if present else "uploaded", None, tuple(spiders))

    return _rows(fan_out(fleet, hosts, install_on, f"Uploading {release}"))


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
        fleet.operator.warn(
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
