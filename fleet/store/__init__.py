"""All Redis access. This package ships in the egg: it needs only redis-py, and imports itself
relatively."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from redis import Redis, RedisError, ResponseError

from .client import scripts
from .client.connection import connect
from .client.routing import SINGLE, RoutedRedis, Topology
from .crawl.records import CrawlRecords
from .lock import Lock
from .names import Names
from .project.allowances import Allowances
from .project.blobs import Blobs
from .project.changes import EditionRecords
from .project.jobs import Jobs, Slots
from .project.releases import Releases
from .project.run_records import Runs
from .project.series import Series
from .project.spiders import Keys, Owners, Spiders
from .project.supervision import SupervisorRecords

FORMAT = 1
# Enough keys for some to be on another shard, if there is one.
_SHARD_PROBES = 8


class NewerFormatError(Exception):
    """The project's records were written by a later fleet."""


class Store:
    """One project's records."""

    def __init__(self, client: Redis, project: str, *, cluster: bool = False) -> None:
        self.client = client
        self.names = Names(project, cluster=cluster)
        self.releases = Releases(client, self.names)
        self.spiders = Spiders(client, self.names)
        self.jobs = Jobs(client, self.names)
        self.runs = Runs(client, self.names)
        self.series = Series(client, self.names)
        self.editions = EditionRecords(client, self.names)
        self.supervision = SupervisorRecords(client, self.names)
        self.owners = Owners(client, cluster=cluster)
        self.slots = Slots(client, self.names)
        self.allowances = Allowances(client, self.names)
        self.blobs = Blobs(client, self.names)

    @classmethod
    def open(cls, url: str, project: str, timeout: float, topology: Topology = SINGLE) -> Store:
        names = Names(project, cluster=topology.cluster)
        store = cls(
            connect(url, timeout, topology, names.format), project, cluster=topology.cluster
        )
        # Two keys, so that any Cluster node that is taken for a single server refuses at once.
        stored, _ = store.client.mget(names.format, names.current)
        if stored is not None and int(stored) > FORMAT:
            raise NewerFormatError(
                f"The records of {project} are in format {int(stored)}, "
                f"and this fleet reads format {FORMAT}."
            )
        return store

    def of_project(self, project: str) -> Store:
        """Another project's records in the same Redis."""
        return Store(self.client, project, cluster=self.names.is_cluster)

    def mark_format(self) -> None:
        if not self.client.exists(self.names.format):  # A full Redis refuses even SET NX.
            self.client.set(self.names.format, FORMAT, nx=True)

    def check_scripts(self) -> None:
        """Raise unless a script can reach keys that it does not declare. It changes nothing."""
        key = self.names.format
        exists = self.client.exists(key)
        for n in range(_SHARD_PROBES):
            if scripts.run(self.client, "project/reach_key", [f"{key}:{n}"], [key]) < exists:
                raise ResponseError("a script did not find an undeclared key on another shard")

    def memory_infos(self) -> dict[str, dict[str, Any]]:
        """INFO's section of each master that tells it. On a Cluster, they are named by address."""
        servers, infos = {"": self.client}, {}
        if self.names.is_cluster and isinstance(self.client, RoutedRedis):
            servers = {f"{host}:{port}": n for (host, port), n in self.client.masters().items()}
        for name, server in servers.items():
            with suppress(RedisError):
                infos[name] = dict(server.info("memory"))
        return infos

    def lock(self, holder: str) -> Lock:
        return Lock(self.client, self.names.lock, holder)

    def is_locked(self) -> bool:
        return self.lock("").holder() is not None

    def crawl(self, spider: str, keys: Keys) -> CrawlRecords:
        roles = {role: getattr(keys, role) for role in ("start", "queue", "dupefilter", "items")}
        named: dict[str, Any] = {
            role: self.names.spider_key(key, spider) for role, key in roles.items() if key
        }
        keys = replace(keys, **named)
        return CrawlRecords(self.client, self.names.crawl(spider), keys)

    def are_blank(self, crawls: Iterable[CrawlRecords]) -> list[bool]:
        """Whether each has nothing to measure, in one call."""
        with self.client.pipeline(transaction=False) as calls:
            for crawl in crawls:
                calls.exists(*crawl.measured_keys)
            return [not found for found in calls.execute()]

    def now(self) -> float:
        """Redis's clock: the one that operators and workers share."""
        seconds, microseconds = self.client.time()
        return float(seconds + microseconds / 1e6)
