"""Listing releases, going back to one, and removing them all."""

from dataclasses import dataclass, replace

from fleet.errors import Exit, FleetError, UsageError, suggest
from fleet.operations.context import Fleet
from fleet.operations.deploy import Deployed, install
from fleet.operations.fanout import fan_out
from fleet.operations.naming import release_of
from fleet.operations.roll_call import roll_call
from fleet.operations.survey import take_survey
from fleet.operations.warnings import warn_of_older_code
from fleet.scrapyd import HostError, Scrapyd
from fleet.store.project.releases import Release


@dataclass(frozen=True)
class ReleaseRow:
    """One that is not `stored` has no egg in Redis, so it can't be rolled back to."""

    name: str
    current: bool
    stored: bool
    deployed_at: float | None
    deployed_by: str | None
    commit: str | None
    hosts: list[str]
    workers: int


@dataclass(frozen=True)
class HostReleases:
    name: str
    releases: list[str] | None
    error: HostError | None


@dataclass(frozen=True)
class ReleaseList:
    current: str | None
    releases: list[ReleaseRow]
    hosts: list[HostReleases]
    redis_error: FleetError | None

    @property
    def exit(self) -> Exit:
        unanswered = self.redis_error or any(host.error for host in self.hosts)
        return Exit.PARTIAL if unanswered else Exit.OK


@dataclass(frozen=True)
class HostUndeploy:
    name: str
    removed: int
    error: HostError | None


@dataclass(frozen=True)
class Undeployed:
    hosts: list[HostUndeploy]

    @property
    def exit(self) -> Exit:
        return Exit.across_hosts(host.error is None for host in self.hosts)


def list_releases(fleet: Fleet) -> ReleaseList:
    """Newest first, with any version that another tool uploaded."""
    survey = take_survey(fleet)
    stored = {} if survey.redis_error else fleet.store.releases.all()
    record = None if survey.redis_error else fleet.store.releases.current()
    current = record.name if record else None
    held = {
        name: sorted({release_of(version) or version for version in view.versions}, reverse=True)
        for name, view in survey.hosts.items()
        if view.error is None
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
                workers=sum(worker.release == name for worker in survey.workers),
            )
        )
    hosts = [HostReleases(name, held.get(name), view.error) for name, view in survey.hosts.items()]
    return ReleaseList(current, rows, hosts, survey.redis_error)


def rollback(fleet: Fleet, typed: str | None) -> Deployed:
    """Old code, with today's connection and secrets. Running workers are left as they are."""
    with fleet.locked("rollback"):
        releases = fleet.store.releases
        previous = releases.current()
        if previous is None:
            raise UsageError("There is no release to go back from.", "Run `fleet deploy` first.")
        target = _target(releases.all(), previous.name, typed)
        egg = releases.egg(target.name)
        if egg is None:
            raise FleetError(f"Redis has lost the egg of {target.name}.", "Deploy that code again.")
        survey = take_survey(fleet)
        rows = install(fleet, survey, target.name, egg)
        if not any(row.ok for row in rows):
            return Deployed(target.name, previous.name, False, rows)
        releases.publish(target, egg)
        warn_of_older_code(fleet, survey.workers, target.name)
        return Deployed(target.name, target.name, False, rows)


def undeploy(fleet: Fleet) -> Undeployed:
    project = fleet.inventory.project.name
    _refuse_while_running(fleet)
    where = ", ".join(host.name for host in fleet.hosts) if fleet.narrowed else "every host"
    fleet.operator.confirm(
        f"This removes every release of {project} from {where}. Queues and items stay in Redis."
    )

    def remove_all(api: Scrapyd) -> int:
        versions = api.versions()
        for version in versions:  # The project goes with its last version.
            api.delete(version)
        return len(versions)

    with fleet.locked("undeploy"):
        _refuse_while_running(fleet)  # Again, as the question may have stood for a while.
        rows = [
            HostUndeploy(name, 0, result)
            if isinstance(result, HostError)
            else HostUndeploy(name, result, None)
            for name, result in fan_out(fleet, fleet.hosts, remove_all, "Removing").items()
        ]
        cleared = {row.name for row in rows if row.error is None}
        for spider, plan in fleet.store.spiders.desired_states().items():
            hosts = [host for host in plan.started_hosts if host not in cleared]
            fleet.store.spiders.save_desired_state(spider, replace(plan, started_hosts=hosts))
        if len(cleared) == len(fleet.inventory.hosts):
            fleet.store.releases.forget_all()
    return Undeployed(rows)


def _refuse_while_running(fleet: Fleet) -> None:
    survey = roll_call(fleet)
    if survey.redis_error:
        raise survey.redis_error
    if workers := [w for w in survey.workers if not fleet.narrowed or w.host in survey.hosts]:
        spiders = ", ".join(sorted({worker.spider for worker in workers}))
        raise UsageError(
            f"{len(workers)} job(s) of {spiders} still run.", "Run `fleet stop` first."
        )


def _target(stored: dict[str, Release], current: str, typed: str | None) -> Release:
    if typed is None:
        # Not simply the one before it, which may be a bad one that was rolled back.
        if replaced := stored.get(stored[current].replaced or ""):
            return replaced
        if earlier := [name for name in stored if name < current]:
            return stored[earlier[-1]]
        raise UsageError(f"No release before {current} is kept.", "See `fleet releases`.")
    matches = [n for n in stored if n.startswith(typed) or n.partition("-")[2].startswith(typed)]
    if len(matches) == 1:
        return stored[matches[0]]
    if matches:
        raise UsageError(f"'{typed}' fits several releases.", f"Choose from: {', '.join(matches)}.")
    raise UsageError(f"No release '{typed}' is kept.", suggest(typed, stored))
