"""`deploy`, `rollback`, `releases` and `undeploy`: the project's code on the hosts."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from fleet.context import Context
from fleet.control.loop import record_endings
from fleet.crawls.crawl import Crawl
from fleet.crawls.view import view_of
from fleet.egg import Egg, adopt_egg, build_egg
from fleet.egg.settings import SETTINGS_VARIABLE, chosen_settings
from fleet.environment import as_deployed, is_own, refuse_inherited_redis
from fleet.errors import Exit, FleetError, UsageError
from fleet.fanout import fan_out
from fleet.findings.table import Shown, of_inventory, warn_of, warn_of_crawl
from fleet.jobs.snapshot import Snapshot, take_snapshot
from fleet.jobs.stopping import snapshot_without_workers
from fleet.names import release_of
from fleet.packages import Lock, find_requirements
from fleet.releases import packages
from fleet.releases.catalog import find_release, name_release, new_release
from fleet.releases.guards import (
    overshared_passwords,
    refuse_exposed_servers,
    refuse_unpassed_variables,
)
from fleet.releases.uploads import (
    HostDeploy,
    install,
    preview_install,
    prune,
    remove_all,
    stored_egg,
    withdraw,
)
from fleet.results import ResultOnHosts
from fleet.runs.placement import possible_hosts
from fleet.runs.record import ask_to_stop
from fleet.scrapyd import HostError
from fleet.store.project.releases import Release
from fleet.store.project.runs import Run


@dataclass(frozen=True)
class Deployed(ResultOnHosts):
    release: str
    current: str | None
    dry_run: bool
    hosts: list[HostDeploy]

    @property
    def exit(self) -> Exit:
        if self.current != self.release and not self.dry_run:
            return Exit.FAILED
        return Exit.across_hosts(host.ok for host in self.hosts)


def package(fleet: Context, file: Path | None, *, include_dependencies: bool) -> Egg:
    """Build the project's egg, or take a ready-made one from `file`."""
    project = fleet.inventory.project
    if file and include_dependencies:
        raise UsageError("--include-dependencies cannot change a ready-made --egg.", "Drop one.")
    fleet.listener.progress(f"Packaging {project.name}")
    if file:
        egg = adopt_egg(file, project)
    else:
        egg = build_egg(
            project,
            inventory_file=fleet.inventory.file,
            private_files=(*fleet.inventory.extended, *fleet.inventory.env_files),
        )
    refuse_unpassed_variables(fleet.inventory, egg)
    if not project.settings_module and (module := chosen_settings(project)):
        fleet.listener.tell(f"The settings module is {module}, as {SETTINGS_VARIABLE} says.")
    warn_of(fleet, [*egg.notes, *overshared_passwords(fleet.inventory)])
    wanted = include_dependencies or project.include_dependencies
    if wanted and not find_requirements(project.path):
        if not file:
            raise UsageError(
                f"There are no dependencies to include: {project.path} has no requirements.txt, "
                "and no pyproject.toml or lock file that lists any.",
                "List them in one of those, or deploy without including dependencies.",
            )
        wanted = False
    return replace(egg, include_dependencies=wanted)


def preview_deploy(fleet: Context, code: Egg, *, take_over: bool, upgrade: bool) -> Deployed:
    refuse_inherited_redis(fleet.inventory)
    if not take_over:
        fleet.check_owner()
    snapshot = take_snapshot(fleet)
    refuse_exposed_servers(snapshot)
    versions = packages.choose(snapshot, code, fleet.hosts, upgrade=upgrade)
    name = name_release(snapshot, packages.named_in(code, versions))
    rows = [preview_install(snapshot, host, name) for host in fleet.hosts]
    return Deployed(name, snapshot.release.name if snapshot.release else None, True, rows)


def deploy(fleet: Context, code: Egg, *, take_over: bool, upgrade: bool) -> Deployed:
    refuse_inherited_redis(fleet.inventory)
    with fleet.locked("deploy", any_owner=take_over) as lock:
        snapshot = take_snapshot(fleet)
        refuse_exposed_servers(snapshot)
        versions = packages.choose(snapshot, code, fleet.hosts, upgrade=upgrade)
        offered = []
        while True:
            offered.append(versions)
            egg, result = _offer(snapshot, code, versions)
            errors = [row.error for row in result.hosts if row.error]
            if not (
                more := packages.after_rejection(snapshot, code, fleet.hosts, versions, errors)
            ):
                break
            versions = more

        with packages.removing_unused(snapshot, offered):
            accepted = [row for row in result.hosts if row.ok]
            if result.current != result.release or not accepted:
                return result
            if not lock.renew():
                raise FleetError("The lock expired during the upload.", "Run `fleet deploy` again.")
            set_id, lockfile = (versions.digest, versions.to_json()) if versions else (None, None)
            release = new_release(snapshot, result.release, accepted[0].spiders, set_id)
            fleet.store.releases.publish(release, egg.data, lockfile)
            owner = fleet.store.releases.environment()
            # Other addresses of the same hosts would lock the owner's own out.
            if take_over or owner is None or is_own(fleet.inventory, owner):
                fleet.store.releases.save_environment(as_deployed(fleet.inventory, owner))
            prune(snapshot, release.name, {row.name for row in accepted})
        _warn_after_publishing(snapshot, release)
        return result


def _offer(snapshot: Snapshot, code: Egg, versions: Lock | None) -> tuple[Egg, Deployed]:
    """Upload a release. The result's `current` is the one that should be current after that."""
    fleet, egg = snapshot.fleet, packages.named_in(code, versions)
    name, current = name_release(snapshot, egg), snapshot.release.name if snapshot.release else None
    rows = install(snapshot, fleet.hosts, name, egg.data, versions)
    if name != current and any(row.outcome == "rejected" for row in rows):
        return egg, Deployed(name, current, False, withdraw(fleet, name, rows))
    return egg, Deployed(name, name if any(row.ok for row in rows) else current, False, rows)


def rollback(fleet: Context, typed: str | None) -> Deployed:
    with fleet.locked("rollback"):
        snapshot, releases = take_snapshot(fleet), fleet.store.releases
        if snapshot.release is None:
            raise UsageError("There is no release to go back from.", "Run `fleet deploy` first.")
        target = find_release(releases.all(), snapshot.release.name, typed)
        egg = stored_egg(fleet, target.name)
        refuse_exposed_servers(snapshot)
        rows = install(
            snapshot, fleet.hosts, target.name, egg, packages.stored_lock(fleet, target.name)
        )
        if not any(row.ok for row in rows):
            return Deployed(target.name, snapshot.release.name, False, rows)
        releases.publish(target, egg)
        _warn_after_publishing(snapshot, target)
        return Deployed(target.name, target.name, False, rows)


def _warn_after_publishing(before: Snapshot, release: Release) -> None:
    # What the hosts had before the upload no longer holds.
    snapshot = replace(before, release=release, hosts={})
    for spider in sorted({worker.spider for worker in snapshot.workers if not worker.run}):
        warn_of_crawl(view_of(snapshot, spider), Shown.DEPLOY)
    warn_of(snapshot.fleet, of_inventory(snapshot.fleet, Shown.DEPLOY))


@dataclass(frozen=True)
class ReleaseRow:
    """One that is not `stored` has no egg in Redis, so it can't be rolled back to.

    `packages` are the versions that it brings. `package_changes` has the old and the new version
    of each that differs from the stored release before it, with None for none.
    """

    name: str
    current: bool
    stored: bool
    deployed_at: float | None
    deployed_by: str | None
    commit: str | None
    hosts: list[str]
    workers: int
    packages: dict[str, str]
    package_changes: dict[str, tuple[str | None, str | None]]


@dataclass(frozen=True)
class HostReleases:
    name: str
    releases: list[str] | None
    error: HostError | None


@dataclass(frozen=True)
class ReleaseList(ResultOnHosts):
    current: str | None
    releases: list[ReleaseRow]
    hosts: list[HostReleases]
    redis_error: FleetError | None

    @property
    def exit(self) -> Exit:
        unanswered = self.redis_error or any(host.error for host in self.hosts)
        return Exit.PARTIAL if unanswered else Exit.OK

    def _errors(self) -> Iterator[FleetError]:
        yield from filter(None, [self.redis_error, *super()._errors()])


def list_releases(fleet: Context) -> ReleaseList:
    """Newest first, with any version that another tool uploaded."""
    snapshot = take_snapshot(fleet, redis_optional=True)
    stored = {} if snapshot.redis_error else fleet.store.releases.all()
    current = snapshot.release.name if snapshot.release else None
    held = {
        name: sorted({release_of(version) or version for version in view.versions}, reverse=True)
        for name, view in snapshot.hosts.items()
        if view.error is None
    }
    locks = {name: packages.stored_lock(fleet, name) for name in stored if stored[name].packages}
    changes = {
        new: packages.changes(locks.get(old), locks.get(new)) for old, new in pairwise(stored)
    }
    rows = []
    for name in sorted(set(stored).union(*held.values()), reverse=True):
        release = stored.get(name, Release(name))
        rows.append(
            ReleaseRow(
                name=name,
                current=name == current,
                stored=name in stored,
                deployed_at=release.deployed_at,
                deployed_by=release.deployed_by,
                commit=release.commit,
                hosts=[host for host, names in held.items() if name in names],
                workers=sum(worker.release == name for worker in snapshot.workers),
                packages=packages.versions_in(locks.get(name)),
                package_changes=changes.get(name, {}),
            )
        )
    hosts = [
        HostReleases(name, held.get(name), view.error) for name, view in snapshot.hosts.items()
    ]
    return ReleaseList(current, rows, hosts, snapshot.redis_error)


@dataclass(frozen=True)
class HostUndeploy:
    name: str
    removed: int
    error: HostError | None


@dataclass(frozen=True)
class Undeployed(ResultOnHosts):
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
        f"with any caches that it keeps there.{of_runs} Queues and items stay in Redis, and pages "
        "and files in storage."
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
