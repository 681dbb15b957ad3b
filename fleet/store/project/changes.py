"""For each series of like runs, what its changes so far add up to. The lines are in storage."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from redis import Redis

from ..client.connection import await_replica
from ..lock import Lock
from ..names import Names
from ..record import Record
from ..trail import Comparison
from .series import KEPT_SECONDS

# Each has a copy of the items, and a name that is new every night would leave one every night.
_PASSING_READERS = 4


@dataclass(frozen=True)
class Reader(Record):
    """Stands for whoever applies the changes that go to a `place`: a hash of its name, less dates.

    `schedule` and `fields` are those of the run that sends them.
    """

    place: str = ""
    schedule: str | None = None
    fields: list[str] = field(default_factory=list)

    def may_follow(self, other: Reader) -> bool:
        """Whether a new place may be the other's under a new name."""
        return self.fields == other.fields and len({self.schedule, other.schedule} - {None}) < 2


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

    `id` is in the names of its blobs. `seen_at` and `to` are those of the latest run that it has
    taken in, and of that run's changes. It `is_regular` if its reader is likely to come again.
    """

    id: str
    sequence: int
    run: str
    seen_at: float
    comparison: Comparison = field(default_factory=Comparison)
    items: int = 0
    pages: int = 0
    to: str = ""
    reader: Reader = field(default_factory=Reader)
    is_regular: bool = False
    is_late: bool = False

    @classmethod
    def from_fields(cls, values: dict[str, Any]) -> Edition:
        comparison = Comparison.from_fields(values["comparison"])
        reader = Reader.from_fields(values["reader"])
        return super().from_fields(values | {"comparison": comparison, "reader": reader})


@dataclass(frozen=True)
class Editions(Record):
    """The last that was `published` to each place, the latest first.

    While one is `pending`, its run's changes are being written, and no other run's may be.
    """

    spider: str
    published: list[Edition] = field(default_factory=list)
    pending: Edition | None = None

    @classmethod
    def from_fields(cls, values: dict[str, Any]) -> Editions:
        published = list(map(Edition.from_fields, values["published"]))
        pending = values["pending"] and Edition.from_fields(values["pending"])
        return super().from_fields(values | {"published": published, "pending": pending})

    @property
    def sequence(self) -> int:
        return self.published[0].sequence if self.published else 0

    @property
    def seen_at(self) -> float:
        return max((each.seen_at for each in self.published), default=0)

    def known_to(self, reader: Reader) -> Edition | None:
        """What its place was last sent. A new place goes on from the latest run."""
        own = [each for each in self.published if each.reader.place == reader.place]
        others = [each for each in self.published if reader.may_follow(each.reader)]
        return max(own or others, key=lambda each: each.seen_at, default=None)

    def after(self, new: Edition) -> Editions:
        """Once that is published."""
        others = [each for each in self.published if each.reader.place != new.reader.place]
        passing = [each for each in others if not each.is_regular][: _PASSING_READERS - 1]
        regular = [e for e in others if e.is_regular and e.seen_at > new.seen_at - KEPT_SECONDS]
        kept = [each for each in others if each in passing + regular]
        return replace(self, published=[new, *kept], pending=None)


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
