"""What a supervisor did or noticed. Targets are sent the kinds that they ask for."""

import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fleet.inventory import Inventory
from fleet.store.project.supervision import Outgoing
from fleet.store.record import Record


@dataclass(frozen=True)
class News:
    """`subject` names a host, a spider or a schedule."""

    event: str
    subject: str
    message: str


@dataclass(frozen=True)
class Event(Record):
    """An alert that is sent twice has the same `id` both times."""

    id: str
    time: float
    project: str
    event: str
    subject: str
    message: str


EventHandler = Callable[[Event], None]


def stamp(inventory: Inventory, news: News, now: float) -> Event:
    message = inventory.redact(news.message)
    project = inventory.project.name
    return Event(secrets.token_hex(8), round(now, 3), project, news.event, news.subject, message)


def for_targets(inventory: Inventory, events: Iterable[Event]) -> list[Outgoing]:
    return [
        (target.name, event.dump())
        for event in events
        for target in inventory.alerts.values()
        if event.event in target.events
    ]
