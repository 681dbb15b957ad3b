"""What all of a project's crawls share of each site: its permits, and its Retry-After.

On a Cluster these are in the project's slot, so they can't be part of a crawl's call to sync.lua.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from redis import Redis

from ..client import scripts
from ..names import Names

NO_PAUSE_YET = "0"


class Ask(NamedTuple):
    """For permits that are `gap` seconds apart. An allowance's users take turns.

    `missed` is the id of a permit that went unused. If it was the last, another can take its place.
    """

    allowance: str
    user: str
    gap: float
    wanted: int
    missed: str = ""


class Permits(NamedTuple):
    """The seconds until each permit that was given, and until the first that was not. The allowance
    had been `unused` for so many seconds, and it is no use asking again before a `backoff`."""

    given: list[float]
    following: float
    last_id: str
    unused: float
    backoff: float


class Allowances:
    def __init__(self, client: Redis, names: Names) -> None:
        self._client: Any = client
        self._names = names

    def permits(self, asks: Sequence[Ask]) -> list[Permits]:
        keys = [*(self._names.allowance(ask.allowance) for ask in asks), self._names.expiries]
        values = [v for ask in asks for v in (ask.user, ask.gap * 1000, ask.wanted, ask.missed)]
        replies = scripts.run(self._client, "project/give_permits", keys, values)
        return [
            Permits(_seconds(given), following / 1000, last_id.decode(), *_seconds(more))
            for given, following, last_id, *more in replies
        ]

    def pause(self, site: str, seconds: float) -> None:
        keys = [self._names.site_pauses, self._names.expiries]
        scripts.run(self._client, "project/announce_pause", keys, [site, math.ceil(seconds * 1000)])

    def pauses(self, after: str, wait: float = 0) -> tuple[str, dict[str, float]]:
        """The id of the latest pause, and the seconds that each site has left of the pauses that
        came `after` that id. It returns as soon as there is one, or else after `wait` seconds."""
        block = int(wait * 1000) or None
        streams = self._client.xread({self._names.site_pauses: after}, block=block)
        if not streams:
            return after, {}
        [(_, entries)], (seconds, microseconds) = streams, self._client.time()
        left: dict[str, float] = {}
        for entry_id, fields in entries:
            site, after = fields[b"site"].decode(), entry_id.decode()
            ends = (int(after.partition("-")[0]) + int(fields[b"ms"])) / 1000
            left[site] = max(ends - seconds - microseconds / 1e6, left.get(site, 0))
        return after, left


def _seconds(milliseconds: Sequence[int]) -> list[float]:
    return [ms / 1000 for ms in milliseconds]
