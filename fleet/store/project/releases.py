"""The kept releases, their eggs (Scrapyd offers no download), and which one is current."""

import json
from dataclasses import dataclass, field
from typing import cast

from redis import Redis

from ..client.connection import await_replica
from ..names import Names
from ..record import Record


@dataclass(frozen=True)
class Release(Record):
    name: str
    spiders: list[str] = field(default_factory=list)
    deployed_at: float | None = None
    deployed_by: str | None = None
    commit: str | None = None
    replaced: str | None = None
    # The workers of an earlier fleet would take a run's job for one of the spider's own crawl.
    supports_runs: bool = False


class Releases:
    def __init__(self, client: Redis, names: Names) -> None:
        self._client = client
        self._names = names

    def all(self) -> dict[str, Release]:
        """By name, oldest first."""
        return dict(sorted(Release.load_all(self._client.hgetall(self._names.releases)).items()))

    def current(self) -> Release | None:
        name = self._client.get(self._names.current)
        stored = name and self._client.hget(self._names.releases, name)
        return Release.load(stored) if stored else None

    def egg(self, name: str) -> bytes | None:
        return cast("bytes | None", self._client.get(self._names.egg(name)))

    def publish(self, release: Release, egg: bytes) -> None:
        """Make a release current. One that is already kept keeps its record."""
        with self._client.pipeline() as transaction:
            transaction.set(self._names.egg(release.name), egg)
            transaction.hsetnx(self._names.releases, release.name, release.dump())
            transaction.set(self._names.current, release.name)
            transaction.execute()
        await_replica(self._client, self._names.current)

    def hosts(self) -> list[str]:
        """The URLs in the inventory that deployed last."""
        return list(json.loads(self._client.get(self._names.deployed_hosts) or "[]"))

    def save_hosts(self, urls: list[str]) -> None:
        self._client.set(self._names.deployed_hosts, json.dumps(urls))

    def forget(self, name: str) -> None:
        with self._client.pipeline() as transaction:
            transaction.hdel(self._names.releases, name)
            transaction.unlink(self._names.egg(name))
            transaction.execute()

    def forget_all(self) -> None:
        names = self._names
        self._client.unlink(
            names.current, names.releases, names.deployed_hosts, *map(names.egg, self.all())
        )
