"""List the releases, and which hosts have each."""

from dataclasses import dataclass

from fleet.context import Context
from fleet.errors import Exit, FleetError
from fleet.jobs.snapshot import take_snapshot
from fleet.names import release_of
from fleet.results import Result
from fleet.scrapyd import HostError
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
class ReleaseList(Result):
    current: str | None
    releases: list[ReleaseRow]
    hosts: list[HostReleases]
    redis_error: FleetError | None

    @property
    def exit(self) -> Exit:
        unanswered = self.redis_error or any(host.error for host in self.hosts)
        return Exit.PARTIAL if unanswered else Exit.OK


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
            )
        )
    hosts = [
        HostReleases(name, held.get(name), view.error) for name, view in snapshot.hosts.items()
    ]
    return ReleaseList(current, rows, hosts, snapshot.redis_error)
