"""One look at the fleet at a time, shared by every reader, and none while nobody reads."""

import threading
import time
from dataclasses import dataclass, field

from redis import RedisError

from fleet.api import Fleet
from fleet.crawls.status import SpiderStatus
from fleet.dashboard.activity import Activity, activity
from fleet.errors import FleetError
from fleet.operations.status import Status
from fleet.store.project.spiders import Keys

# A spider, and the span of its charts.
View = tuple[str, int | None]


@dataclass(frozen=True)
class Reading:
    status: Status
    taken: float = field(default_factory=time.monotonic)
    activities: dict[View, Activity | None] = field(default_factory=dict)
    locks: dict[View, threading.Lock] = field(default_factory=dict)

    @property
    def age(self) -> float:
        return time.monotonic() - self.taken


class Feed:
    """`problem` is why the last look gave no reading. A host or Redis being down is no problem."""

    def __init__(self, fleet: Fleet, interval: float) -> None:
        self.interval = interval
        # A look that waits for a silent host and a silent Redis is slow, but not yet stale.
        slowest_host = max((host.timeout for host in fleet.hosts), default=0)
        self.stale_after = 2 * interval + slowest_host + fleet.inventory.redis.timeout
        self.problem: str | None = None
        self._fleet = fleet
        self._reading: Reading | None = None
        self._next_look = time.monotonic()
        self._is_wanted = False
        self._changed = threading.Condition()
        self._unreadable: set[str] = set()
        threading.Thread(target=self._keep_looking, name="fleet-feed", daemon=True).start()

    def latest(self, patience: float) -> Reading | None:
        """If a new look is due, wait up to `patience` seconds for it."""
        with self._changed:
            if (due := self._next_look) <= time.monotonic():
                self._is_wanted = True
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._next_look != due, patience)
            return self._reading

    def activity(self, reading: Reading, spider: SpiderStatus, span: int | None) -> Activity | None:
        """Read from Redis at most once for each reading. None if it can't be read."""
        if spider.keys is None:
            return None
        view = (spider.name, span)
        with reading.locks.setdefault(view, threading.Lock()):
            if view not in reading.activities:
                reading.activities[view] = self._read(spider.name, spider.keys, span)
            return reading.activities[view]

    def _read(self, spider: str, keys: Keys, span: int | None) -> Activity | None:
        try:
            return activity(self._fleet, spider, keys, span)
        except RedisError:
            return None
        except Exception as error:  # Such as a damaged record. The rest of the page is still true.
            if spider not in self._unreadable:
                self._unreadable.add(spider)
                self._fleet.operator.warn(f"Cannot read {spider}'s activity: {self._said(error)}")
            return None

    def _keep_looking(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._is_wanted)
            self._look()
            with self._changed:
                self._is_wanted = False
                self._next_look = time.monotonic() + self.interval
                self._changed.notify_all()

    def _look(self) -> None:
        try:
            self._fleet = self._fleet.rediscovered()
            self._reading, self.problem = Reading(self._fleet.status()), None
        except Exception as error:  # Whatever it was, the next look may succeed.
            problem = self._said(error)
            if problem != self.problem:
                self._fleet.operator.warn(problem)
            self.problem = problem

    def _said(self, error: Exception) -> str:
        said = str(error) if isinstance(error, FleetError) else repr(error)
        return self._fleet.inventory.redact(said)
