"""What supervisors remember, so that any of them can go on where another left off."""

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
ScheduleOutcome = Literal["claimed", "prepared", "started", "skipped", "missed", "failed"]
# A target's name, and an alert as JSON.
Outgoing = tuple[str, str]


@dataclass(frozen=True)
class Memory(Record):
    """`since` is when each trouble was first seen, and `said` what each last alert was about.

    `windows` has each spider's crawl, pages and successes when its failure rate was last taken.
    `watched` are jobs that were alive when last seen. `away` are hosts that were down or are new,
    and have not been seen with the current release since. `pooled` are the hosts of every pool.
    Runs that ended up to `runs_through` have been alerted on, but for those that are `awaited`:
    by command, the ids of those that wait for its other runs.
    """

    revision: int = 0
    since: dict[str, float] = field(default_factory=dict)
    said: dict[str, str] = field(default_factory=dict)
    windows: dict[str, list[Any]] = field(default_factory=dict)
    watched: list[str] = field(default_factory=list)
    away: list[str] = field(default_factory=list)
    runs_through: float = 0
    pooled: list[str] = field(default_factory=list)
    awaited: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class ScheduleState(Record):
    """A schedule's last run. `through` is the time up to which all its runs are dealt with."""

    revision: int = 0
    rule: str = ""
    through: float = 0
    due: float | None = None
    outcome: ScheduleOutcome | None = None
    detail: str | None = None
    left_out: int = 0  # Runs that it did not make, as the last time's were still going.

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
        return self.lead("").holder()

    def check_writable(self, now: float) -> None:
        """Fails on a Redis that answers, but is full or read-only."""
        self._client.hset(self._names.supervision, "touched", str(now))

    def memory(self) -> Memory:
        stored: Any = self._client.hget(self._names.supervision, "memory")
        return Memory.load(stored) if stored else Memory()

    def remember(self, memory: Memory, alerts: Sequence[Outgoing]) -> bool:
        """False if it has changed since it was read. Nothing is then written."""
        return self._revise(self._names.supervision, "memory", memory, alerts)

    def schedules(self) -> dict[str, ScheduleState]:
        return ScheduleState.load_all(self._client.hgetall(self._names.schedules))

    def save_schedule(
        self, schedule: str, state: ScheduleState, alerts: Sequence[Outgoing] = ()
    ) -> ScheduleState | None:
        """The state as it is now stored, or None if it has changed since it was read."""
        if self._revise(self._names.schedules, schedule, state, alerts):
            return replace(state, revision=state.revision + 1)
        return None

    def forget_schedule(self, schedule: str) -> None:
        self._client.hdel(self._names.schedules, schedule)

    def outbox(self, target: str) -> list[str]:
        stored: Any = self._client.lrange(self._names.outbox(target), 0, -1)
        return [alert.decode() for alert in stored]

    def delivered(self, target: str, alert: str) -> None:
        self._client.lrem(self._names.outbox(target), 1, alert)

    def crawl_identity(self, spider: str) -> str:
        """A random name that lasts until the crawl is cleared."""
        state = self._names.crawl(spider).state
        self._client.hsetnx(state, "identity", secrets.token_hex(4))
        identity: Any = self._client.hget(state, "identity")
        return (identity or b"").decode()

    def accept_seeds_again(self, spider: str) -> None:
        self._client.unlink(self._names.crawl(spider).accepted)

    def _revise(
        self, key: str, name: str, record: Memory | ScheduleState, alerts: Sequence[Outgoing]
    ) -> bool:
        keys = [key, self._names.expiries, *(self._names.outbox(target) for target, _ in alerts)]
        revised = replace(record, revision=record.revision + 1).dump()
        args = [name, record.revision, revised, KEPT_ALERTS, KEPT_SECONDS]
        return bool(
            scripts.run(self._client, "project/revise", keys, args + [a for _, a in alerts])
        )
