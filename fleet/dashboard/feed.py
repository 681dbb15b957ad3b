"""One look at the fleet at a time, shared by every reader, and none while nobody reads."""

import threading
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import TypeVar, cast

from redis import RedisError

from fleet.api import Fleet
from fleet.commands.status import status_in
from fleet.dashboard.failures import FailureLists
from fleet.dashboard.runs import Known, RunHistory
from fleet.errors import FleetError
from fleet.jobs.snapshot import Snapshot, take_snapshot

T = TypeVar("T")


class Reading:
    """One look at the fleet. `runs` is None if they can't be known."""

    def __init__(
        self, snapshot: Snapshot, known: Known, on_error: Callable[[Exception], None]
    ) -> None:
        self._on_error = on_error
        self._details: dict[Hashable, object] = {}
        self._locks: dict[Hashable, threading.Lock] = {}
        self.snapshot, self.fleet, self.status = snapshot, snapshot.fleet, status_in(snapshot)
        self.runs: RunHistory | None = None
        if self.status.redis.reachable:
            lasting = [spider.name for spider in self.status.spiders if spider.has_lasting_crawl]
            self.runs = self._try(partial(RunHistory.of, snapshot, lasting, known))
        self._taken = time.monotonic()

    @property
    def age(self) -> float:
        return time.monotonic() - self._taken

    def once(self, key: Hashable, read: Callable[[], T]) -> T | None:
        """Every reader of this reading shares what the first one read. None if that failed."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._details:
                self._details[key] = self._try(read)
        return cast("T | None", self._details[key])

    def _try(self, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except (RedisError, FleetError):
            return None
        except Exception as error:  # Such as a damaged record. The rest of the page is still true.
            self._on_error(error)
            return None


class Feed:
    """`problem` is why the last look gave no reading. A host or Redis being down is no problem."""

    def __init__(self, fleet: Fleet, interval: float) -> None:
        self.interval = interval
        # A look that waits for a silent host and a silent Redis is slow, but not yet stale.
        slowest_host = max((host.timeout for host in fleet.hosts), default=0)
        self.stale_after = 2 * interval + slowest_host + fleet.inventory.redis.timeout
        self.problem: str | None = None
        self.failure_lists = FailureLists()
        self.fleet = fleet
        self._reading: Reading | None = None
        self._next_look = time.monotonic()
        self._is_wanted = False
        self._changed = threading.Condition()
        self._unreadable: set[str] = set()
        self._known = Known()
        threading.Thread(target=self._keep_looking, name="fleet-feed", daemon=True).start()

    @property
    def is_stale(self) -> bool:
        return self._reading is None or self._reading.age > self.stale_after

    def latest(self, patience: float) -> Reading | None:
        """If a new look is due, wait up to `patience` seconds for it."""
        with self._changed:
            if (due := self._next_look) <= time.monotonic():
                self._is_wanted = True
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._next_look != due, patience)
            return self._reading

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
            self.fleet = self.fleet.rediscovered()
            with self.fleet.explaining_redis():
                snapshot = take_snapshot(self.fleet, redis_optional=True)
                self._reading = Reading(snapshot, self._known, self._warn_once)
            self.problem = None
        except Exception as error:  # Whatever it was, the next look may succeed.
            problem = self._said(error)
            if problem != self.problem:
                self.fleet.listener.warn(problem)
            self.problem = problem

    def _warn_once(self, error: Exception) -> None:
        # Not its text, which can differ each time.
        if (kind := type(error).__name__) not in self._unreadable:
            self._unreadable.add(kind)
            self.fleet.listener.warn(f"Cannot read a part of the page: {self._said(error)}")

    def _said(self, error: Exception) -> str:
        said = str(error) if isinstance(error, FleetError) else repr(error)
        return self.fleet.inventory.redact(said)
