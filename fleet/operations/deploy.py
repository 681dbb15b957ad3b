"""Build once, upload to every host, and make the release current only if no host rejects it."""

import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from fleet.egg import Egg, with_deployment
from fleet.errors import Exit, FleetError
from fleet.operations.context import Fleet, whoami
from fleet.operations.fanout import fan_out
from fleet.operations.naming import new_release_name, release_of
from fleet.operations.orders import deployment_for, version_for
from fleet.operations.prune import prune
from fleet.operations.survey import Survey, take_survey
from fleet.operations.warnings import unused_tables, warn_of_older_code
from fleet.scrapyd import HostError, NoAnswerError, RejectedError, Scrapyd
from fleet.store.project.releases import Release

Outcome = Literal[
    "uploaded", "unchanged", "would upload", "rejected", "removed", "unreachable", "unknown"
]


@dataclass(frozen=True)
class HostDeploy:
    name: str
    outcome: Outcome
    error: HostError | None = None
    spiders: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return self.outcome in ("uploaded", "unchanged", "would upload")


@dataclass(frozen=True)
class Deployed:
    release: str
    current: str | None
    dry_run: bool
    hosts: list[HostDeploy]

    @property
    def exit(self) -> Exit:
        if self.current != self.release and not self.dry_run:
            return Exit.FAILED
        return Exit.across_hosts(host.ok for host in self.hosts)


def preview_deploy(fleet: Fleet, egg: Egg) -> Deployed:
    current = fleet.store.releases.current()
    survey = take_survey(fleet)
    release = _name_release(fleet, egg, survey)
    rows = []
    for host in fleet.hosts:
        view = survey.hosts[host.name]
        has_it = version_for(fleet.inventory, host, release) in view.versions
        outcome: Outcome = "unchanged" if has_it else "would upload"
        rows.append(HostDeploy(host.name, "unreachable" if view.error else outcome, view.error))
    return Deployed(release, current.name if current else None, True, rows)


def deploy(fleet: Fleet, egg: Egg) -> Deployed:
    with fleet.locked("deploy") as lock:
        releases = fleet.store.releases
        previous = releases.current()
        current = previous.name if previous else None
        survey = take_survey(fleet)
        release = _name_release(fleet, egg, survey)
        rows = install(fleet, survey, release, egg.data)

        if release != current and any(row.outcome == "rejected" for row in rows):
            rows = withdraw(fleet, release, rows)
        elif accepted := next((row for row in rows if row.ok), None):
            if not lock.renew():
                raise FleetError("The lock expired during the upload.", "Run `fleet deploy` again.")
            commit = _commit_of(fleet.inventory.project.path)
            spiders = list(accepted.spiders)
            record = Release(release, spiders, fleet.store.now(), whoami(), commit, current)
            releases.publish(record, egg.data)
            current = release
            prune(fleet, survey, release, {row.name for row in rows if row.ok})
            warn_of_older_code(fleet, survey.workers, release)
            for warning in unused_tables(fleet.inventory, record):
                fleet.operator.warn(warning)
        return Deployed(release, current, False, rows)


def install(fleet: Fleet, survey: Survey, release: str, egg: bytes) -> list[HostDeploy]:
    """See that each chosen host has a working copy of the release, and no broken one."""
    in_use = {(worker.host, worker.release) for worker in survey.workers}

    def install_on(api: Scrapyd) -> HostDeploy:
        host, view = api.host, survey.hosts[api.host.name]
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
        except RejectedError:
            if not present or (host.name, release) not in in_use:
                _remove(fleet, api, version)
            raise
        return HostDeploy(host.name, "unchanged" if present else "uploaded", None, tuple(spiders))

    return _rows(fan_out(fleet, fleet.hosts, install_on, f"Uploading {release}"))


def withdraw(fleet: Fleet, release: str, rows: list[HostDeploy]) -> list[HostDeploy]:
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


def _remove(fleet: Fleet, api: Scrapyd, version: str) -> bool:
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
    outcomes: dict[type, Outcome] = {RejectedError: "rejected", NoAnswerError: "unknown"}
    return [
        HostDeploy(name, outcomes.get(type(result), "unreachable"), result)
        if isinstance(result, HostError)
        else result
        for name, result in results.items()
    ]


def _name_release(fleet: Fleet, egg: Egg, survey: Survey) -> str:
    """Unchanged code keeps its name, also when only the hosts still know that name."""
    releases = fleet.store.releases
    on_hosts = {release_of(v) or "" for view in survey.hosts.values() for v in view.versions}
    known = sorted(on_hosts | releases.all().keys())
    current = releases.current()
    for name in ([current.name] if current else []) + known[-1:]:
        if name.endswith(f"-{egg.digest}"):
            return name
    return new_release_name(egg.digest, fleet.store.now(), known)


def _commit_of(folder: Path) -> str | None:
    """The checked-out commit, with -dirty if the project's files differ from it."""

    def git(*args: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(folder), *args]
        return subprocess.run(command, capture_output=True, check=True, timeout=10).stdout.decode()

    try:
        commit = git("rev-parse", "--short=10", "HEAD").strip()
        return commit + ("-dirty" if git("status", "--porcelain", ".") else "")
    except (OSError, subprocess.SubprocessError):
        return None
