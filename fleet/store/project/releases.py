"""The kept releases, their eggs (Scrapyd offers no download), and which one is current."""

import json
from dataclasses import dataclass, field
from typing import Any, cast

from redis import Redis

from ..client.connection import await_replica
from ..lock import Lock
from ..names import Names
from ..record import Record


@dataclass(frozen=True)
class Release(Record):
    """`packages` is the id of the set that it brings."""

    name: str
    spiders: list[str] = field(default_factory=list)
    deployed_at: float | None = None
    deployed_by: str | None = None
    commit: str | None = None
    replaced: str | None = None
    packages: str | None = None


@dataclass(frozen=True)
class Environment(Record):
    """The one that a project in this Redis belongs to: the URLs of its hosts at the last deploy,
    those that it had before, and the paths at which the file that lists them has been seen."""

    hosts: list[str]
    former_hosts: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)


class Releases:
    def __init__(self, client: Redis, names: Names) -> None:
        self._client = client
        self._names = names
        self._environment_keys = [names.deployed_hosts, names.environment]

    def all(self) -> dict[str, Release]:
        """By name, oldest first."""
        return dict(sorted(Release.load_all(self._client.hgetall(self._names.releases)).items()))

    def current(self) -> Release | None:
        name = self._client.get(self._names.current)
        stored = name and self._client.hget(self._names.releases, name)
        return Release.load(stored) if stored else None

    def egg(self, name: str) -> bytes | None:
        return cast("bytes | None", self._client.get(self._names.egg(name)))

    def lockfile(self, name: str) -> str | None:
        """The versions of its packages, and where each comes from."""
        stored = cast("bytes | None", self._client.get(self._names.lockfile(name)))
        return stored.decode() if stored else None

    def amend_lockfile(self, name: str, lockfile: str) -> None:
        self._client.set(self._names.lockfile(name), lockfile, xx=True)

    def upload_lock(self, host: str, holder: str) -> Lock:
        return Lock(self._client, self._names.upload_lock(host), holder)

    def publish(self, release: Release, egg: bytes, lockfile: str | None = None) -> None:
        """Make a release current. One that is already kept keeps its record."""
        with self._client.pipeline() as transaction:
            transaction.set(self._names.egg(release.name), egg)
            if lockfile:
                transaction.set(self._names.lockfile(release.name), lockfile)
            transaction.hsetnx(self._names.releases, release.name, release.dump())
            transaction.set(self._names.current, release.name)
            transaction.execute()
        await_replica(self._client, self._names.current)

    def environment(self) -> Environment | None:
        """Of one that an earlier fleet recorded, only the hosts are known."""
        hosts, stored = cast(Any, self._client.mget(self._environment_keys))
        if not hosts:
            return None
        return Environment.from_fields(json.loads(stored or "{}") | {"hosts": json.loads(hosts)})

    def save_environment(self, environment: Environment) -> None:
        values = json.dumps(environment.hosts), environment.dump()
        self._client.mset(dict(zip(self._environment_keys, values, strict=True)))

    def forget(self, name: str) -> None:
        with self._client.pipeline() as transaction:
            transaction.hdel(self._names.releases, name)
            transaction.unlink(self._names.egg(name), self._names.lockfile(name))
            transaction.execute()

    def forget_all(self) -> None:
        names = self._names
        of_releases = (key(name) for name in self.all() for key in (names.egg, names.lockfile))
        self._client.unlink(names.current, names.releases, *self._environment_keys, *of_releases)
