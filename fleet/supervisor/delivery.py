"""Emptying each target's outbox in a thread of its own, so that a bad one delays only itself.

Few targets say why they refuse an alert. So one is given up only if another gets through.
"""

import random
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace

from redis import RedisError

from fleet.context import Context
from fleet.fanout import in_background
from fleet.inventory import AlertTarget
from fleet.store.project.supervision import KEPT_ALERTS, Outgoing
from fleet.supervisor.events import Event
from fleet.supervisor.targets import Failure, send

MAX_PAUSE_SECONDS = 60
# Until an alert is this old, a failure that does not blame it is taken for an outage.
_PATIENCE_SECONDS = 10
# In characters. Chat services take about 2,000, push services 500 or more, and a text message 160.
_LENGTHS = (1800, 480, 140)
_TRIED_OTHERS = 5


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
        if not self._empty(fleet, target, list(in_memory), in_memory.remove) or not from_redis:
            return
        with suppress(RedisError):
            records = fleet.store.supervision

            def remove(alert: str) -> None:
                self._sent.add((target.name, alert))
                records.delivered(target.name, alert)
                self._sent.remove((target.name, alert))

            for name, alert in list(self._sent):
                if name == target.name:
                    remove(alert)
            self._empty(fleet, target, records.outbox(target.name), remove)

    def _empty(
        self, fleet: Context, target: AlertTarget, alerts: list[str], remove: Callable[[str], None]
    ) -> bool:
        """False if the target is failing."""
        while alerts:
            event = Event.load(alert := alerts.pop(0))
            failure = _send_to_fit(target, event)
            if failure and _may_be_at_fault(event, failure) and (other := _any_of(alerts, target)):
                alerts.remove(other)
                remove(other)
                if (failure := _send_to_fit(target, event)) and not failure.is_busy:
                    fleet.operator.warn(
                        f"alerts.{target.name} takes other alerts but not this one "
                        f"({failure.cause}), so it is set aside: {event.message}"
                    )
                    failure = None
            last_pause, _ = self._pauses.pop(target.name, (0, 0))
            if failure:
                pause = min(last_pause * 2 or 1, MAX_PAUSE_SECONDS)
                self._pauses[target.name] = (pause, time.monotonic() + pause)
                if not last_pause:
                    fleet.operator.warn(f"Cannot send to alerts.{target.name}: {failure.cause}.")
                return False
            remove(alert)
        return True


def _send_to_fit(target: AlertTarget, event: Event) -> Failure | None:
    failure = send(target, event)
    for length in _LENGTHS:
        if failure and _may_be_at_fault(event, failure) and len(event.message) > length:
            half = length // 2 - 2  # A message ends with what to do.
            shorter = f"{event.message[:half]} … {event.message[-half:]}"
            failure = send(target, replace(event, message=shorter))
    return failure


def _may_be_at_fault(event: Event, failure: Failure) -> bool:
    is_overdue = time.time() - event.time > _PATIENCE_SECONDS
    return failure.objects or (is_overdue and not failure.is_busy)


def _any_of(alerts: list[str], target: AlertTarget) -> str | None:
    """One that the target has taken. They are drawn at random, as it may refuse several."""
    drawn = sorted(random.sample(alerts, min(len(alerts), _TRIED_OTHERS)), key=alerts.index)
    return next((alert for alert in drawn if not _send_to_fit(target, Event.load(alert))), None)
