"""Rate limits that hold across workers, and the work that is parked while its site must wait."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..client import scripts
from ..client.connection import await_replica
from .script import CrawlScript

# Limits map a domain to requests a second, where 0 is no limit. This key matches all other domains.
EVERY_SITE = "*"
_SITES_PER_CALL = 500


def rate_for(site: str, limits: Mapping[str, float]) -> float:
    """The limit of the site or its nearest parent domain. Matches `gap_of` in permits.lua."""
    while site and site not in limits:
        site = site.partition(".")[2]
    return limits.get(site or EVERY_SITE, 0)


@dataclass(frozen=True)
class Demand:
    """How many `permits` a worker wants for each site, and the `version` of the rules it knows.

    It gets no parked work for a site that is `backed_up`: one whose requests it can't yet send.
    """

    version: str = ""
    limits: Mapping[str, float] = field(default_factory=dict)
    permits: Mapping[str, int] = field(default_factory=dict)
    backed_up: Mapping[str, bool] = field(default_factory=dict)


class Permits(NamedTuple):
    """The seconds until each permit that was given, and until the first that was not."""

    given: list[float]
    following: float

    @classmethod
    def by_site(cls, reply: Any) -> dict[str, Permits]:
        return {
            site.decode(): cls([ms / 1000 for ms in given], following / 1000)
            for site, given, following in reply
        }


class Rules(NamedTuple):
    """What `fleet throttle` has set, and how many seconds each paused site has left."""

    version: str
    throttle: dict[str, float]
    pauses: dict[str, float]

    @classmethod
    def from_reply(cls, reply: Any) -> Rules:
        version, throttle, pauses, now = reply
        left = {site: (end - now) / 1000 for site, end in _numbers(pauses).items()}
        return cls(version.decode(), _numbers(throttle), left)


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
        ends = self._client.zrangebyscore(self._names.pauses, now * 1000, "+inf", withscores=True)
        return {site.decode(): end / 1000 - now for site, end in ends}

    def reconsider(self) -> None:
        """Have workers look at each parked site again, as its limit may have been raised."""
        self._client.zunionstore(self._names.parked_sites, {self._names.parked_sites: 0})

    def return_parked(self) -> None:
        """Once no worker is left, put parked work where plain Scrapy-Redis would find it."""
        while self._script.run("crawl/return_parked"):
            pass

    def drop_parked(self) -> None:
        names = self._names
        while sites := self._client.zrange(names.parked_sites, 0, _SITES_PER_CALL):
            self._client.unlink(*(names.parked(site.decode()) for site in sites))
            self._client.zrem(names.parked_sites, *sites)

    def _change(self, domain: str, rate: str) -> None:
        keys = [self._names.throttle, self._names.rules_version, self._names.parked_sites]
        scripts.run(self._client, "crawl/throttle", keys, [uuid.uuid4().hex, domain, rate])
        await_replica(self._client, self._names.throttle)


def _numbers(pairs: list[bytes]) -> dict[str, float]:
    return {name.decode(): float(n) for name, n in zip(pairs[::2], pairs[1::2], strict=True)}
