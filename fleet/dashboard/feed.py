"""One look at the fleet at a time, shared by every reader, and none while nobody reads."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar, cast

from redis import RedisError

from fleet.api import Fleet
from fleet.crawls.status import SpiderStatus
from fleet.dashboard.activity import Activity, activity
from fleet.errors import FleetError
from fleet.operations.sites import Sites, list_sites
from fleet.operations.status import Status
from fleet.store.crawl.lines import Sort

T = TypeVar("T")


@dataclass(frozen=True)
class Reading:
    status: Status
    taken: float = field(default_factory=time.monotonic)
    details: dict[Hashable, object] = field(default_factory=dict)
    locks: dict[Hashable, threading.Lock] = field(default_factory=dict)

    @property
    def age(self) -> float:
        return time.monotonic() - self.taken

    def once(self, key: Hashable, read: Callable[[], T]) -> T:
        """Every reader of this reading shares what the first one read."""
        with self.locks.setdefault(key, threading.Lock()):
            if key not in self.details:
                self.details[key] = read()
        return cast("T", self.details[key])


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
        if spider.keys is None:
            return None
        read = partial(activity, self._fleet, spider.name, spider.keys, span)
        return reading.once(("activity", spider.name, span), lambda: self._try(spider.name, read))

    def sites(self, reading: Reading, spider: SpiderStatus, limit: int, sort: Sort) -> Sites | None:
        """Only the worker runtime counts by site, and only it knows how many requests `failed`."""
        if spider.failed is None:
            return None
        read = partial(list_sites, self._fleet, spider.name, limit, sort)
        key = ("sites", spider.name, limit, sort)
        return reading.once(key, lambda: self._try(spider.name, read))

    def _try(self, spider: str, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except (RedisError, FleetError):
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
