"""What a supervisor did or noticed, and sending it to the targets that ask for its kind.

No error quotes a target's URL, which is a secret.
"""

import json
import random
import secrets
import time
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import requests
from redis import RedisError

from fleet.context import Context
from fleet.errors import UsageError
from fleet.fanout import in_background
from fleet.inventory import AlertTarget, Inventory
from fleet.results import Finding
from fleet.store.project.supervision import KEPT_ALERTS, Outgoing
from fleet.store.record import Record

_GOOD_NEWS = ("host_up", "redis_up", "finished", "test")
_BUSY, _OBJECTIONS = (408, 429, 503), (400, 413, 422)
MAX_PAUSE_SECONDS = 60
# Until an alert is this old, a failure that does not blame it is taken for an outage.
_PATIENCE_SECONDS = 10
# In characters. Chat services take about 2,000, push services 500 or more, and a text message 160.
_LENGTHS = (1800, 480, 140)
_TRIED_OTHERS = 5


@dataclass(frozen=True)
class Event(Record):
    """An alert that is sent twice has the same `id` both times."""

    id: str
    time: float
    project: str
    event: str
    subject: str
    message: str

    @property
    def is_good_news(self) -> bool:
        return self.event in _GOOD_NEWS


@dataclass(frozen=True)
class RunsEnded(Event):
    schedule: str | None = None
    counts: dict[str, int] = field(default_factory=dict)
    runs: list[dict[str, Any]] = field(default_factory=list)

    @property
    def is_good_news(self) -> bool:
        return not self.counts.get("broken")


EventHandler = Callable[[Event], None]


def stamp(inventory: Inventory, finding: Finding, now: float) -> Event:
    """The finding's code names the event. Its subject is a host, a spider or a schedule."""
    what = finding.check, finding.subject, inventory.redact(str(finding))
    return Event(secrets.token_hex(8), round(now, 3), inventory.project.name, *what)


def for_targets(
    inventory: Inventory, events: Iterable[Event], covered: Container[Event] = ()
) -> list[Outgoing]:
    """`covered` are those of the events that a `runs_ended` will tell of."""
    return [
        (target.name, event.dump())
        for event in events
        for target in inventory.alerts.values()
        if target.wants(event.event, is_covered=event in covered)
    ]


class Undelivered(NamedTuple):
    """A target that `is_busy` says nothing of the alert, and one that `objects` blames it."""

    cause: str
    is_busy: bool = False
    objects: bool = False


def send(target: AlertTarget, event: Event) -> Undelivered | None:
    sending = in_background(_post if target.kind == "webhook" else _notify, target, event)
    try:
        return sending.result(target.timeout)
    except (TimeoutError, requests.Timeout):
        return Undelivered(f"no answer in {target.timeout:g} s", is_busy=True)
    except Exception as error:  # Apprise has many plugins, and none may end supervision.
        return Undelivered(type(error).__name__)


def _post(target: AlertTarget, event: Event) -> Undelivered | None:
    # A redirect would turn the POST into a GET, and the alert would seem to have arrived.
    with requests.post(
        target.url, json=vars(event), timeout=target.timeout, allow_redirects=False, stream=True
    ) as reply:
        status = reply.status_code
    failure = Undelivered(f"HTTP {status}", status in _BUSY, status in _OBJECTIONS)
    return None if status < 300 else failure


def _notify(target: AlertTarget, event: Event) -> Undelivered | None:
    import apprise  # Slow to import, and most runs send nothing.

    services = apprise.Apprise()
    if not services.add(target.url):
        return Undelivered("Apprise does not accept its URL")
    sent = services.notify(
        title=f"{event.project}: {event.event.replace('_', ' ')} ({event.subject})",
        body=event.message,
        body_format=apprise.NotifyFormat.TEXT,  # So that it is escaped for services that take HTML.
        notify_type=apprise.NotifyType("success" if event.is_good_news else "failure"),
    )
    return None if sent else Undelivered("the service refused it, or could not be reached")


def try_targets(inventory: Inventory) -> dict[str, str | None]:
    """Send each target a test alert. Gives each one's problem, or None."""
    inventory.require("alerts")
    if not inventory.alerts:
        raise UsageError(f"{inventory.file.name} has no alert target.", "Add [alerts.NAME].")
    event = stamp(inventory, Finding("note", "test", "alerts", "This target works."), time.time())
    sending = {name: in_background(send, t, event) for name, t in inventory.alerts.items()}
    failures = {name: future.result() for name, future in sending.items()}
    return {name: failure.cause if failure else None for name, failure in failures.items()}


class Sender:
    """Empties each target's outbox in a thread of its own, so that a bad one delays only itself.

    Few targets say why they refuse an alert. So one is given up only if another gets through.
    """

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
            event = _loaded(alert := alerts.pop(0))
            failure = _send_to_fit(target, event)
            if failure and _may_be_at_fault(event, failure) and (other := _any_of(alerts, target)):
                alerts.remove(other)
                remove(other)
                if (failure := _send_to_fit(target, event)) and not failure.is_busy:
                    fleet.listener.warn(
                        f"alerts.{target.name} takes other alerts but not this one "
                        f"({failure.cause}), so it is set aside: {event.message}"
                    )
                    failure = None
            last_pause, _ = self._pauses.pop(target.name, (0, 0))
            if failure:
                pause = min(last_pause * 2 or 1, MAX_PAUSE_SECONDS)
                self._pauses[target.name] = (pause, time.monotonic() + pause)
                if not last_pause:
                    fleet.listener.warn(f"Cannot send to alerts.{target.name}: {failure.cause}.")
                return False
            remove(alert)
        return True


def _loaded(alert: str) -> Event:
    values = json.loads(alert)
    return (RunsEnded if values["event"] == "runs_ended" else Event).from_fields(values)


def _send_to_fit(target: AlertTarget, event: Event) -> Undelivered | None:
    failure = send(target, event)
    for length in _LENGTHS:
        if failure and _may_be_at_fault(event, failure) and len(event.message) > length:
            half = length // 2 - 2  # A message ends with what to do.
            shorter = f"{event.message[:half]} … {event.message[-half:]}"
            failure = send(target, replace(event, message=shorter))
    return failure


def _may_be_at_fault(event: Event, failure: Undelivered) -> bool:
    is_overdue = time.time() - event.time > _PATIENCE_SECONDS
    return failure.objects or (is_overdue and not failure.is_busy)


def _any_of(alerts: list[str], target: AlertTarget) -> str | None:
    """One that the target has taken. They are drawn at random, as it may refuse several."""
    drawn = sorted(random.sample(alerts, min(len(alerts), _TRIED_OTHERS)), key=alerts.index)
    return next((alert for alert in drawn if not _send_to_fit(target, _loaded(alert))), None)
