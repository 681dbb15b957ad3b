"""What is resting, why and until when, in the same words from `status`, `wait` and alerts."""

import math
import time
from collections.abc import Iterator

from fleet.crawls.view import CrawlView
from fleet.store.crawl.politeness import Rest

_DESCRIBED, _ANNOUNCED = 5, 20


def current_rests(view: CrawlView) -> list[Rest]:
    return view.rests if view.has_work else []


def rest_warnings(view: CrawlView) -> Iterator[str]:
    if rests := current_rests(view):
        now = view.crawl.fleet.store.now()
        for rest in rests[:_DESCRIBED]:
            yield f"{describe(rest)} {_outlook(rest, now, view.config.give_up_after)}"
        if (more := view.resting - _DESCRIBED) > 0:
            yield f"{more:,} more are resting. See `fleet sites {view.name}`."


class RestAnnouncer:
    """For a command that waits: says once, as it begins, why the crawl has slowed down."""

    def __init__(self) -> None:
        self._told: set[str] = set()

    def tell(self, view: CrawlView) -> None:
        for rest in current_rests(view):
            if len(self._told) < _ANNOUNCED and (text := describe(rest)) not in self._told:
                self._told.add(text)
                outlook = _outlook(rest, view.crawl.fleet.store.now(), view.config.give_up_after)
                view.crawl.fleet.operator.warn(f"{view.name}: {text} {outlook}")


def describe(rest: Rest) -> str:
    if rest.proxy:
        return (
            f"The proxy {rest.proxy} of host {rest.host} is resting for {rest.site}: {rest.reason}."
        )
    if rest.host:
        where = f" for {rest.site}" if rest.site else ""
        return f"Host {rest.host} is resting{where}: {rest.reason}."
    return f"{rest.site or 'The whole view'} is resting: {rest.reason}."


def _outlook(rest: Rest, now: float, give_up_after: float) -> str:
    probe = "A probe is due"
    if rest.until > now:
        probe = f"It rests until {_clock(rest.until)}, in {math.ceil(rest.until - now)} s"
    if rest.host or rest.proxy:
        return f"{probe}."
    latest = _clock(rest.since + give_up_after)
    return f"{probe}. If it stays down, its work fails by {latest} at the latest."


def _clock(moment: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(moment))
