"""Emptying each target's outbox in a thread of its own, so that a bad one delays only itself."""

import time
from collections import defaultdict, deque
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress

from redis import RedisError

from fleet.context import Context
from fleet.fanout import in_background
from fleet.inventory import AlertTarget
from fleet.store.project.supervision import KEPT_ALERTS, Outgoing
from fleet.supervisor.events import Event
from fleet.supervisor.targets import send

MAX_PAUSE_SECONDS = 60


class Delivery:
    def __init__(self) -> None:
        self._in_memory: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=KEPT_ALERTS))
        self._rounds: dict[str, Future[None]] = {}
        # For each target that is failing, the last pause and when it ends.
        self._pauses: dict[str, tuple[float, float]] = {}
        # Sent, but still in Redis because it failed just then.
        self._sent: set[Outgoing] = set()

    def hand_over(self, alerts: Iterable[Outgoing]) -> None:
        """For alerts about Redis, which can't wait in it."""
        for target, alert in alerts:
            self._in_memory[target].append(alert)

    def begin(self, fleet: Context, *, from_redis: bool) -> None:
        for name, target in fleet.inventory.alerts.items():
            is_busy = name in self._rounds and not self._rounds[name].done()
            if not is_busy and time.monotonic() >= self._pauses.get(name, (0, 0))[1]:
                self._rounds[name] = in_background(self._deliver, fleet, target, from_redis)

    def finish(self) -> None:
        for sending in self._rounds.values():
            sending.result()

    def _deliver(self, fleet: Context, target: AlertTarget, from_redis: bool) -> None:
        in_memory = self._in_memory[target.name]
        while in_memory:
            if not self._send(fleet, target, in_memory[0]):
                return
            in_memory.popleft()
        if not from_redis:
            return
        with suppress(RedisError):
            records = fleet.store.supervision
            for alert in records.outbox(target.name):
                outgoing = (target.name, alert)
                if outgoing not in self._sent and not self._send(fleet, target, alert):
                    return
                self._sent.add(outgoing)
                records.delivered(*outgoing)
                self._sent.remove(outgoing)

    def _send(self, fleet: Context, target: AlertTarget, alert: str) -> bool:
        problem = send(target, Event.load(alert))
        last_pause, _ = self._pauses.pop(target.name, (0, 0))
        if problem:
            pause = min(last_pause * 2 or 1, MAX_PAUSE_SECONDS)
            self._pauses[target.name] = (pause, time.monotonic() + pause)
            if not last_pause:
                fleet.operator.warn(f"Cannot send to alerts.{target.name}: {problem}.")
        return problem is None
