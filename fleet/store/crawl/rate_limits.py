"""Rate limits that hold across workers, and what a worker hears of holds."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..client import scripts
from ..client.connection import await_replica
from .lines import Lines
from .script import CrawlScript

# The setting by which the inventory's limits reach the workers.
LIMITS_SETTING = "FLEET_RATE_LIMITS"
# Limits map a domain to requests a second, where 0 is no limit. This key matches all other domains.
EVERY_SITE = "*"
# The setting that marks a shared run of an ordinary project, and the counter of the requests that
# its delay has held back.
SHARED_DELAY, DELAYED = "FLEET_SHARED_DELAY", "delayed"
_HOLDS_PER_CALL = 1000


def rate_for(site: str, limits: Mapping[str, float]) -> float:
    """The limit of the site or its nearest parent domain. Matches `gap_of` in permits.lua."""
    while site and site not in limits:
        site = site.partition(".")[2]
    return limits.get(site or EVERY_SITE, 0)


@dataclass(frozen=True)
class Demand:
    """How many `permits` a worker still wants for each site, the seconds until the `next_permits`,
    and the `version` of the rules that it knows.

    It is told of the holds that have changed after the change numbered `holds_since`.
    """

    version: str = ""
    limits: Mapping[str, float] = field(default_factory=dict)
    permits: Mapping[str, int] = field(default_factory=dict)
    next_permits: Mapping[str, float] = field(default_factory=dict)
    holds_since: int = 0


class Rules(NamedTuple):
    """What `fleet throttle` has set."""

    version: str
    throttle: dict[str, float]

    @classmethod
    def from_reply(cls, reply: Any) -> Rules:
        version, pairs = reply
        rates = zip(pairs[::2], pairs[1::2], strict=True)
        return cls(version.decode(), {domain.decode(): float(rate) for domain, rate in rates})


class HoldChanges(NamedTuple):
    """The seconds left of each hold, by its site and whether it is only for this host."""

    latest: int
    seconds_left: dict[tuple[str, bool], float]

    @classmethod
    def from_reply(cls, reply: Any) -> HoldChanges:
        latest, holds = reply
        return cls(latest, {(site.decode(), bool(here)): ms / 1000 for site, here, ms in holds})


class RateLimits:
    def __init__(self, script: CrawlScript) -> None:
        self._script = script
        self._client: Any = script.client
        self._names = script.names

    def throttled(self) -> dict[str, float]:
        stored = self._client.hgetall(self._names.throttle)
        return {domain.decode(): float(rate) for domain, rate in stored.items()}

    def throttle(self, domain: str, rate: float) -> None:
        self._change(domain, repr(rate))

    def unthrottle(self, domain: str | None = None) -> None:
        self._change(domain or "", "")

    def pauses(self, now: float) -> dict[str, float]:
        """How many seconds each paused site has left."""
        ends = self._client.zscan_iter(self._names.pauses, count=_HOLDS_PER_CALL)
        left = {name.decode(): end / 1000 - now for name, end in ends if b"@" not in name}
        return {site: seconds for site, seconds in left.items() if seconds > 0}

    def _change(self, domain: str, rate: str) -> None:
        keys = [self._names.throttle, self._names.rules_version]
        scripts.run(self._client, "crawl/throttle", keys, [uuid.uuid4().hex, domain, rate])
        Lines(self._script).reconsider()
        await_replica(self._client, self._names.throttle)
