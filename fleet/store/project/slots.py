"""Which jobs fill each host's worker slots, and a supervisor's attempts to refill them.

A job keeps its slot after it has ended, until another replaces it. So one that was stopped or that
finished leaves no vacancy, and one that crashed can be told from those of earlier starts.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from redis import Redis

from ..names import Names
from ..record import Record


@dataclass(frozen=True)
class Capacity(Record):
    """The cores that a host's jobs may use, and Scrapyd's `max_proc`, as its last job saw them."""

    cores: int
    slots: int


@dataclass(frozen=True)
class Backoff(Record):
    """How often in a row a supervisor has tried this release on a host, and when last."""

    release: str
    attempts: int
    last_at: float


@dataclass(frozen=True)
class Rejection(Record):
    """A release that `restart` did not get through, and the one that workers had `before`."""

    release: str
    before: str


class Slots:
    def __init__(self, client: Redis, names: Names) -> None:
        self._client = client
        self._names = names

    def of(self, spider: str, hosts: Collection[str]) -> dict[str, dict[str, float]]:
        """For each host, its jobs and when each took its slot."""
        with self._client.pipeline(transaction=False) as reads:
            for host in hosts:
                reads.zrange(self._names.slots(spider, host), 0, -1, withscores=True)
            rows = zip(hosts, reads.execute(), strict=True)
        return {host: {job.decode(): at for job, at in taken} for host, taken in rows}

    def take(self, spider: str, host: str, job: str, now: float) -> None:
        self._client.zadd(self._names.slots(spider, host), {job: now})

    def leave(self, spider: str, host: str, jobs: Collection[str]) -> None:
        if jobs:
            self._client.zrem(self._names.slots(spider, host), *jobs)

    def forget(self, spider: str, hosts: Collection[str]) -> None:
        if hosts:
            self._client.unlink(*(self._names.slots(spider, host) for host in hosts))

    def reset(self, spider: str, host: str, jobs: Collection[str], now: float) -> None:
        with self._client.pipeline() as transaction:
            transaction.unlink(self._names.slots(spider, host))
            transaction.hdel(self._names.backoffs, f"{spider}/{host}")
            if jobs:
                transaction.zadd(self._names.slots(spider, host), dict.fromkeys(jobs, now))
            transaction.execute()

    def forget_host(self, spider: str, host: str) -> None:
        self.reset(spider, host, (), 0)
        self._client.hdel(self._names.capacities, host)

    def capacities(self) -> dict[str, Capacity]:
        return Capacity.load_all(self._client.hgetall(self._names.capacities))

    def save_capacity(self, host: str, capacity: Capacity) -> None:
        self._client.hset(self._names.capacities, host, capacity.dump())

    def backoffs(self, spider: str) -> dict[str, Backoff]:
        """By host. Those of the spider "" are for uploads alone."""
        stored: Any = self._client.hgetall(self._names.backoffs)
        prefix, every = f"{spider}/", Backoff.load_all(stored)
        return {k.removeprefix(prefix): v for k, v in every.items() if k.startswith(prefix)}

    def save_backoff(self, spider: str, host: str, backoff: Backoff) -> None:
        self._client.hset(self._names.backoffs, f"{spider}/{host}", backoff.dump())

    def clear_backoff(self, spider: str, host: str) -> None:
        self._client.hdel(self._names.backoffs, f"{spider}/{host}")

    def rejections(self) -> dict[str, Rejection]:
        return Rejection.load_all(self._client.hgetall(self._names.rejections))

    def reject_release(self, spider: str, rejection: Rejection) -> None:
        self._client.hset(self._names.rejections, spider, rejection.dump())

    def accept_release(self, spider: str) -> None:
        self._client.hdel(self._names.rejections, spider)
