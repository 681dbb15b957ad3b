"""Build once, upload to every host, and make the release current only if no host rejects it."""

from dataclasses import dataclass
from pathlib import Path

from fleet.context import Context
from fleet.crawls.warnings import outdated_workers, unused_tables, warn_of
from fleet.egg import Egg, adopt_egg, build_egg
from fleet.egg.settings import SETTINGS_VARIABLE, chosen_settings
from fleet.environment import as_deployed, is_own, refuse_inherited_redis
from fleet.errors import Exit, FleetError, UsageError
from fleet.jobs.snapshot import take_snapshot
from fleet.releases.catalog import name_release, new_release
from fleet.releases.guards import (
    overshared_passwords,
    refuse_exposed_servers,
    refuse_unpassed_variables,
)
from fleet.releases.uploads import HostDeploy, install, preview_install, prune, withdraw
from fleet.results import Result


@dataclass(frozen=True)
class Deployed(Result):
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
    fleet.operator.progress(f"Packaging {project.name}")
    if file:
        egg = adopt_egg(file, project)
    else:
        egg = build_egg(
            project,
            inventory_file=fleet.inventory.file,
            include_dependencies=include_dependencies,
            private_files=(*fleet.inventory.extended, *fleet.inventory.env_files),
        )
    refuse_unpassed_variables(fleet.inventory, egg)
    if not project.settings_module and (module := chosen_settings(project)):
        fleet.operator.tell(f"The settings module is {module}, as {SETTINGS_VARIABLE} says.")
    warn_of(fleet, egg.notes, overshared_passwords(fleet.inventory))
    return egg


def preview_deploy(fleet: Context, egg: Egg, *, take_over: bool) -> Deployed:
    refuse_inherited_redis(fleet.inventory)
    if not take_over:
        fleet.check_owner()
    snapshot = take_snapshot(fleet)
    refuse_exposed_servers(snapshot)
    name = name_release(snapshot, egg)
    rows = [preview_install(snapshot, host, name) for host in fleet.hosts]
    return Deployed(name, snapshot.release.name if snapshot.release else None, True, rows)


def deploy(fleet: Context, egg: Egg, *, take_over: bool) -> Deployed:
    refuse_inherited_redis(fleet.inventory)
    with fleet.locked("deploy", any_owner=take_over) as lock:
        snapshot = take_snapshot(fleet)
        refuse_exposed_servers(snapshot)
        current = snapshot.release.name if snapshot.release else None
        name = name_release(snapshot, egg)
        rows = install(snapshot, fleet.hosts, name, egg.data)
        if name != current and any(row.outcome == "rejected" for row in rows):
            return Deployed(name, current, False, withdraw(fleet, name, rows))
        if not (accepted := [row for row in rows if row.ok]):
            return Deployed(name, current, False, rows)

        if not lock.renew():
            raise FleetError("The lock expired during the upload.", "Run `fleet deploy` again.")
        release = new_release(snapshot, name, accepted[0].spiders)
        fleet.store.releases.publish(release, egg.data)
        owner = fleet.store.releases.environment()
        # Other addresses of the same hosts would lock the owner's own out.
        if take_over or owner is None or is_own(fleet.inventory, owner):
            fleet.store.releases.save_environment(as_deployed(fleet.inventory, owner))
        prune(snapshot, name, {row.name for row in accepted})
        warn_of(
            fleet,
            outdated_workers(fleet.inventory, snapshot.workers, name),
            unused_tables(fleet.inventory, release),
        )
        return Deployed(name, name, False, rows)
