"""What holds a crawl back from a site: rate limits across workers, holds, and rests."""

from __future__ import annotations

import json
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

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

# The settings by which the inventory's `give_up_after` and `ban` reach the workers.
GIVE_UP_SETTING, BAN_SETTING = "FLEET_GIVE_UP_AFTER", "FLEET_BAN"
GIVE_UP_SECONDS = 600
# How long a site rests if its pages may just be broken. It outlasts a server's restart.
GRACE_SECONDS = 20
# Stands in for the site when the crawl's own pipeline is what fails.
WHOLE_CRAWL, PIPELINE_RAISED = "*", "pipeline raised"
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 1, 60
# A rest that no probe has renewed is over. This outlasts a probe that takes DOWNLOAD_TIMEOUT.
_STALE_SECONDS = 300

# An `outage` is an error or a 5xx, a `block` is a 403 or a 429, and a `ban` matches a ban rule.
Kind = Literal["outage", "block", "ban", "pipeline"]
# What becomes of the refused requests: they wait, go on as under plain Scrapy, or fail at once.
Verdict = Literal["rest", "proceed", "give up"]


def rate_for(site: str, limits: Mapping[str, float]) -> float:
    """The limit of the site or its nearest parent domain. Matches `gap_of` in claiming.lua."""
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

    def replace(self, limits: Mapping[str, float]) -> None:
        before = self.throttled()
        for domain, rate in limits.items() - before.items():
            self.throttle(domain, rate)
        for domain in before.keys() - limits.keys():
            self.unthrottle(domain)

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


@dataclass(frozen=True)
class Refusal:
    """`wait` is the seconds that a Retry-After header asked for."""

    kind: Kind
    reason: str
    wait: float = 0

    @property
    def is_denial(self) -> bool:
        """Whether it says no, where other refusals say not now."""
        return self.reason in ("HTTP 403", "HTTP 407")


@dataclass(frozen=True)
class Rest:
    """No `site` is the whole crawl, and no `host` is every host. `until` is the next probe."""

    site: str | None
    host: str | None
    proxy: str | None
    kind: Kind
    reason: str
    since: float
    until: float
    has_retry_after: bool = False


class Rests:
    """Why a site, a route to it or the whole crawl is resting, and since when."""

    def __init__(self, script: CrawlScript) -> None:
        self._script = script
        self._client: Any = script.client

    def report(
        self,
        site: str,
        host: str,
        refusal: Refusal,
        *,
        is_confirmed: bool = False,
        is_likely: bool = False,
        has_answered: bool = False,
        may_be_cut_off: bool = False,
        give_up_after: float = GIVE_UP_SECONDS,
        expected_hosts: tuple[str, ...] = (),
    ) -> Verdict:
        """An outage is confirmed if no page can be at fault, and likely if the site has said so or
        refuses many requests like those that worked. The site has answered if it did so to this
        worker. A host may be cut off if no site has answered it lately. See report_refusal.lua."""
        verdict: Verdict = self._run(
            "crawl/report_refusal",
            site,
            host,
            refusal,
            is_confirmed=is_confirmed,
            is_likely=is_likely,
            has_answered=has_answered,
            grace_ms=GRACE_SECONDS * 1000,
            is_denial=refusal.is_denial,
            may_be_cut_off=may_be_cut_off,
            give_up_ms=int(give_up_after * 1000),
            first_wait_ms=FIRST_WAIT_SECONDS * 1000,
            longest_wait_ms=LONGEST_WAIT_SECONDS * 1000,
            expected_hosts=expected_hosts,
        ).decode()
        return verdict

    def note_proxy(self, site: str, host: str, proxy: str, refusal: Refusal) -> None:
        """Only for people to see: each worker keeps its own requests off a resting proxy."""
        self._run("crawl/note_proxy_rest", site, host, refusal, proxy=proxy)

    def end(self, site: str, host: str, proxy: str = "") -> None:
        self._run("crawl/end_rest", site, host, proxy=proxy)

    def current(self, now: float, limit: int) -> tuple[int, list[Rest]]:
        """How many there are, and those that end last."""
        names, oldest = self._script.names, (now - _STALE_SECONDS) * 1000
        members = self._client.zrevrangebyscore(names.rest_ends, "+inf", oldest, 0, limit)
        if not members:
            return 0, []
        records = [json.loads(each) for each in self._client.hmget(names.rests, members) if each]
        rests = [_rest(r) for r in records if not (r.get("is_dismissed") or r.get("is_tentative"))]
        rests = self._still_relevant(rests, now)
        if len(members) < limit or not rests:
            return len(rests), rests
        return max(len(rests), self._client.zcount(names.rest_ends, now * 1000, "+inf")), rests

    def _still_relevant(self, rests: list[Rest], now: float) -> list[Rest]:
        """No probe ends the rest of a host or a proxy once the others have finished its site."""
        queued = self._script.names.site_queued
        due = [rest for rest in rests if rest.site and rest.host and rest.until < now]
        if not due or not self._client.exists(queued):  # A crawl of one site does not keep it.
            return rests
        counts = self._client.zmscore(queued, [rest.site for rest in due])
        finished = {rest for rest, count in zip(due, counts, strict=True) if not count}
        return [rest for rest in rests if rest not in finished]

    def _run(
        self, script: str, site: str, host: str, refusal: Refusal | None = None, **options: Any
    ) -> Any:
        if refusal:
            options |= {"kind": refusal.kind, "reason": refusal.reason}
            options["wait_ms"] = int(refusal.wait * 1000)
        return self._script.run(
            script, site=site, host=host, stale_ms=_STALE_SECONDS * 1000, **options
        )


def _rest(record: dict[str, Any]) -> Rest:
    return Rest(
        site=None if record["site"] == WHOLE_CRAWL else record["site"],
        host=record["host"] or None,
        proxy=record["proxy"] or None,
        kind=record["kind"],
        reason=record["reason"],
        since=record["since"] / 1000,
        until=record["ends"] / 1000,
        has_retry_after=record.get("has_retry_after", False),
    )
