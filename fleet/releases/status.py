"""Which release each host has, and what is running there."""

from dataclasses import dataclass

from fleet.inventory import Host
from fleet.jobs.snapshot import Snapshot
from fleet.naming import release_of
from fleet.scrapyd import HostError


@dataclass(frozen=True)
class HostStatus:
    """`drift` says that it lacks the release that it should have."""

    name: str
    url: str
    reachable: bool
    release: str | None = None
    drift: bool | None = None
    running: int | None = None
    pending: int | None = None
    error: HostError | None = None


def host_status(snapshot: Snapshot, host: Host, spider: str | None) -> HostStatus:
    view = snapshot.hosts[host.name]
    if view.error:
        return HostStatus(host.name, host.url, reachable=False, error=view.error)
    release = _latest(view.versions)
    drift: bool | None
    if current := snapshot.release:
        drift = not snapshot.has_release(host, current.name)
        if not drift:
            release = current.name
            drift = False if snapshot.fleet.inventory.knows_secrets else None
    else:
        newest = max(_latest(other.versions) or "" for other in snapshot.hosts.values())
        drift = None if snapshot.redis_error else (release or "") != newest
    states = [worker.state for worker in snapshot.workers_of(spider) if worker.host == host.name]
    pending = states.count("pending")
    return HostStatus(host.name, host.url, True, release, drift, len(states) - pending, pending)


def _latest(versions: list[str]) -> str | None:
    return (release_of(versions[-1]) or versions[-1]) if versions else None
