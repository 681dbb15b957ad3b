"""What supervisors remember, so that any of them can go on where another left off."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from redis import Redis

from ..client import scripts
from ..lock import Lock
from ..names import Names
from ..record import Record

KEPT_ALERTS = 200
KEPT_SECONDS = 86_400

# claimed: this run is to happen. prepared: the crawl is ready for its `start`.
Outcome = Literal["claimed", "prepared", "started", "skipped", "missed", "failed"]
# A target's name, and an alert as JSON.
Letter = tuple[str, str]


@dataclass(frozen=True)
class Memory(Record):
    """`since` is when each trouble was first seen, and `said` what each last alert was about.

    `windows` has each spider's crawl, pages and successes when its failure rate was last taken.
    `watched` are jobs that were alive when last seen. `away` are hosts that were down, and have
    not been seen with the current release since.
    """

    revision: int = 0
    since: dict[str, float] = field(default_factory=dict)
    said: dict[str, str] = field(default_factory=dict)
    windows: dict[str, list[Any]] = field(default_factory=dict)
    watched: list[str] = field(default_factory=list)
    away: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Mark(Record):
    """A schedule's times have been dealt with `through` this one. The rest is its last run."""

    revision: int = 0
    rule: str = ""
    through: float = 0
    due: float | None = None
    outcome: Outcome | None = None
    detail: str | None = None

    @property
    def unfinished(self) -> bool:
        return self.outcome in ("claimed", "prepared")


class SupervisorRecords:
    def __init__(self, client: Redis, names: Names) -> None:
        self._client = client
        self._names = names

    def lead(self, holder: str) -> Lock:
        return Lock(self._client, self._names.supervisor, holder)

    def leader(self) -> str | None:
        token: Any = self._client.get(self._names.supervisor)
        return token.decode().partition(" ")[2] if token else None

    def touch(self, now: float) -> None:
        """Fails on a Redis that answers, but is full or read-only."""
        self._client.hset(self._names.supervision, "touched", str(now))

    def memory(self) -> Memory:
        stored: Any = self._client.hget(self._names.supervision, "memory")
        return Memory.load(stored) if stored else Memory()

    def remember(self, memory: Memory, letters: Sequence[Letter]) -> bool:
        """False if it has changed since it was read. Nothing is then written."""
        return self._revise(self._names.supervision, "memory", memory, letters)

    def marks(self) -> dict[str, Mark]:
        return Mark.load_all(self._client.hgetall(self._names.schedules))

    def mark(self, schedule: str, mark: Mark, letters: Sequence[Letter] = ()) -> Mark | None:
        """The mark as it is now stored, or None if it has changed since it was read."""
        if self._revise(self._names.schedules, schedule, mark, letters):
            return replace(mark, revision=mark.revision + 1)
        return None

    def forget_mark(self, schedule: str) -> None:
        self._client.hdel(self._names.schedules, schedule)

    def letters(self, target: str) -> list[str]:
        stored: Any = self._client.lrange(self._names.outbox(target), 0, -1)
        return [alert.decode() for alert in stored]

    def delivered(self, target: str, alert: str) -> None:
        self._client.lrem(self._names.outbox(target), 1, alert)

    def crawl_identity(self, spider: str) -> tuple[str, bool]:
        """A name that lasts until the crawl is cleared, and whether it is to close when done."""
        state = self._names.crawl(spider).state
        with self._client.pipeline() as transaction:
            transaction.hsetnx(state, "identity", secrets.token_hex(4))
            transaction.hmget(state, ["identity", "close_when_done"])
            _, (identity, closes) = transaction.execute()
        return identity.decode(), bool(closes)

    def accept_seeds_again(self, spider: str) -> None:
        self._client.unlink(self._names.crawl(spider).accepted)

    def _revise(
        self, key: str, name: str, record: Memory | Mark, letters: Sequence[Letter]
    ) -> bool:
        keys = [key, *(self._names.outbox(target) for target, _ in letters)]
        revised = replace(record, revision=record.revision + 1).dump()
        args = [name, record.revision, revised, KEPT_ALERTS, KEPT_SECONDS]
        return bool(
            scripts.run(self._client, "project/revise", keys, args + [a for _, a in letters])
        )
