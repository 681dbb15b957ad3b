"""Sending one alert to one target. No error quotes the target's URL, which is a secret."""

import time
from typing import NamedTuple

import requests

from fleet.errors import UsageError
from fleet.fanout import in_background
from fleet.inventory import AlertTarget, Inventory
from fleet.supervisor.events import Event, News, stamp

_GOOD_NEWS = ("host_up", "redis_up", "finished", "test")
_BUSY, _OBJECTIONS = (408, 429, 503), (400, 413, 422)


class Failure(NamedTuple):
    """A target that `is_busy` says nothing of the alert, and one that `objects` blames it."""

    cause: str
    is_busy: bool = False
    objects: bool = False


def send(target: AlertTarget, event: Event) -> Failure | None:
    sending = in_background(_post if target.kind == "webhook" else _notify, target, event)
    try:
        return sending.result(target.timeout)
    except (TimeoutError, requests.Timeout):
        return Failure(f"no answer in {target.timeout:g} s", is_busy=True)
    except Exception as error:  # Apprise has many plugins, and none may end supervision.
        return Failure(type(error).__name__)


def _post(target: AlertTarget, event: Event) -> Failure | None:
    # A redirect would turn the POST into a GET, and the alert would seem to have arrived.
    with requests.post(
        target.url, json=vars(event), timeout=target.timeout, allow_redirects=False, stream=True
    ) as reply:
        status = reply.status_code
    failure = Failure(f"HTTP {status}", status in _BUSY, status in _OBJECTIONS)
    return None if status < 300 else failure


def _notify(target: AlertTarget, event: Event) -> Failure | None:
    import apprise  # Slow to import, and most runs send nothing.

    services = apprise.Apprise()
    if not services.add(target.url):
        return Failure("Apprise does not accept its URL")
    sent = services.notify(
        title=f"{event.project}: {event.event.replace('_', ' ')} ({event.subject})",
        body=event.message,
        body_format=apprise.NotifyFormat.TEXT,  # So that it is escaped for services that take HTML.
        notify_type=apprise.NotifyType("success" if event.event in _GOOD_NEWS else "failure"),
    )
    return None if sent else Failure("the service refused it, or could not be reached")


def try_targets(inventory: Inventory) -> dict[str, str | None]:
    """Send each target a test alert. Gives each one's problem, or None."""
    inventory.require("alerts")
    if not inventory.alerts:
        raise UsageError(f"{inventory.file.name} has no alert target.", "Add [alerts.NAME].")
    event = stamp(inventory, News("test", "alerts", "This target works."), time.time())
    sending = {name: in_background(send, t, event) for name, t in inventory.alerts.items()}
    failures = {name: future.result() for name, future in sending.items()}
    return {name: failure.cause if failure else None for name, failure in failures.items()}
