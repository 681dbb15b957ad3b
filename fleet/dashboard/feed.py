"""One look at the fleet at a time, shared by every reader, and none while nobody reads."""

import threading
import time
from dataclasses import dataclass, field

from redis import RedisError

from fleet.errors import FleetError
from fleet.operations.activity import Activity, activity
from fleet.operations.context import Fleet
from fleet.operations.spider_status import SpiderStatus
from fleet.operations.status import Status, status


@dataclass(frozen=True)
class Snapshot:
    status: Status
    taken: float = field(default_factory=time.monotonic)
    activities: dict[tuple[str, int | None], Activity | None] = field(default_factory=dict)

    @property
    def age(self) -> float:
        return time.monotonic() - self.taken


class Feed:
    """`problem` is why the last look gave no snapshot. A host or Redis being down is no problem."""

    def __init__(self, fleet: Fleet, interval: float) -> None:
        self.interval = interval
        # A look that waits for a silent host and a silent Redis is slow, but not yet stale.
        slowest_host = max((host.timeout for host in fleet.hosts), default=0)
        self.stale_after = 2 * interval + slowest_host + fleet.inventory.redis.timeout
        self.problem: str | None = None
        self._fleet = fleet
        self._snapshot: Snapshot | None = None
        self._next_look = time.monotonic()
        self._is_wanted = False
        self._changed = threading.Condition()
        self._reading = threading.Lock()
        threading.Thread(target=self._keep_looking, name="fleet-feed", daemon=True).start()

    def latest(self, patience: float) -> Snapshot | None:
        """If a new look is due, wait up to `patience` seconds for it."""
        with self._changed:
            if (due := self._next_look) <= time.monotonic():
                self._is_wanted = True
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._next_look != due, patience)
            return self._snapshot

    def activity(
        self, snapshot: Snapshot, spider: SpiderStatus, span: int | None
    ) -> Activity | None:
        """Read from Redis at most once for each snapshot. None if Redis does not answer."""
        if spider.keys is None:
            return None
        view = (spider.name, span)
        with self._reading:
            if view not in snapshot.activities:
                try:
                    snapshot.activities[view] = activity(
                        self._fleet, spider.name, spider.keys, span
                    )
                except RedisError:
                    snapshot.activities[view] = None
            return snapshot.activities[view]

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
            self._snapshot, self.problem = Snapshot(status(self._fleet)), None
        except Exception as error:  # Whatever it was, the next look may succeed.
            said = str(error) if isinstance(error, FleetError) else repr(error)
            problem = self._fleet.inventory.redact(said)
            if problem != self.problem:
                self._fleet.operator.warn(problem)
            self.problem = problem
