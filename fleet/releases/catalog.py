"""The project's releases: naming a new one, finding an earlier one, and which each host has."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from fleet.context import whoami
from fleet.egg import Egg
from fleet.errors import UsageError, suggest
from fleet.inventory import Host
from fleet.jobs.snapshot import Snapshot
from fleet.jobs.workers import own_releases
from fleet.names import new_release_name, release_of
from fleet.scrapyd import HostError
from fleet.store.project.releases import Release


def name_release(snapshot: Snapshot, egg: Egg) -> str:
    """Unchanged code keeps its name, also when only the hosts still know that name."""
    own, others = releases_by_owner(snapshot)
    known = sorted(own | others)
    for name in ([snapshot.release.name] if snapshot.release else []) + known[-1:]:
        if name in own and name.endswith(f"-{egg.digest}"):
            return name
    return new_release_name(egg.digest, snapshot.now, known)


def releases_by_owner(snapshot: Snapshot) -> tuple[set[str], set[str]]:
    """This environment's releases, and the others that are on its hosts."""
    fleet = snapshot.fleet
    own, on_hosts = set(fleet.store.releases.all()), set[str]()
    for host in fleet.hosts:
        versions = snapshot.hosts[host.name].versions
        own = own_releases(fleet.inventory, host, versions, own)
        on_hosts.update(filter(None, map(release_of, versions)))
    return own, on_hosts - own


def new_release(
    snapshot: Snapshot, name: str, spiders: tuple[str, ...], packages: str | None
) -> Release:
    fleet, replaced = snapshot.fleet, snapshot.release.name if snapshot.release else None
    commit = _commit_of(fleet.inventory.project.path)
    now = fleet.store.now()
    return Release(name, list(spiders), now, whoami(), commit, replaced, packages)


def find_release(stored: dict[str, Release], current: str, typed: str | None) -> Release:
    """By the start of its name or of its hash, or else the one that `current` replaced."""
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
