"""For each series of like runs, what its changes so far add up to. The lines are in storage."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from redis import Redis

from ..client.connection import await_replica
from ..lock import Lock
from ..names import Names
from ..record import Record
from ..trail import Comparison


@dataclass(frozen=True, kw_only=True)
class ChangeCounts(Record):
    """`unconfirmed` items were not found, and yet nothing shows that they are gone."""

    added: int = 0
    changed: int = 0
    removed: int = 0
    unconfirmed: int = 0

    @property
    def records(self) -> int:
        return self.added + self.changed + self.removed


@dataclass(frozen=True)
class Edition(ChangeCounts):
    """The `items` and `pages` that are known once a run's changes are applied, and those changes.

    `id` is in the names of its blobs. `as_of` and `to` are those of the latest run that it has
    taken in, and of that run's changes.
    """

    id: str
    sequence: int
    run: str
    as_of: float
    comparison: Comparison = field(default_factory=Comparison)
    items: int = 0
    pages: int = 0
    to: str = ""

    @classmethod
    def from_fields(cls, values: dict[str, Any]) -> Edition:
        comparison = Comparison.from_fields(values["comparison"])
        return super().from_fields(values | {"comparison": comparison})


@dataclass(frozen=True)
class Editions(Record):
    """While one is `pending`, its run's changes are being written, and no other run's may be."""

    spider: str
    published: Edition | None = None
    pending: Edition | None = None

    @classmethod
    def from_fields(cls, values: dict[str, Any]) -> Editions:
        stored = {name: values[name] for name in ("published", "pending") if values[name]}
        return super().from_fields(values | {n: Edition.from_fields(e) for n, e in stored.items()})


class EditionRecords:
    def __init__(self, client: Redis, names: Names) -> None:
        self._client: Any = client
        self._key = names.editions

    def lock(self, series: str, holder: str) -> Lock:
        return Lock(self._client, f"{self._key}:{series}:lock", holder)

    def of(self, series: str) -> Editions | None:
        stored = self._client.hget(self._key, series)
        return Editions.load(stored) if stored else None

    def all(self) -> dict[str, Editions]:
        return Editions.load_all(self._client.hgetall(self._key))

    def save(self, series: str, editions: Editions) -> None:
        self._client.hset(self._key, series, editions.dump())
        await_replica(self._client, self._key)

    def forget(self, series: str) -> None:
        self._client.hdel(self._key, series)
