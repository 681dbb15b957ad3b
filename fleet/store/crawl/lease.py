"""A worker's call to lua/crawl/sync.lua: the results that it sends, and the work that it gets."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal, NamedTuple

from .coverage import Scraped
from .drops import DropCause
from .exclusions import Rule, RuleSet
from .failures import Failure
from .rate_limits import Demand, HoldChanges, Permits, Rules
from .script import CrawlScript

# "passed" counts as no page: the request was redirected or retried, or was ignored on purpose.
ClaimOutcome = Literal["succeeded", "failed", "passed"]
# One item or request can't be split over calls, and Redis refuses any value over 512 MiB.
MAX_RESULT_BYTES = 256_000_000
# About 50,000 sites with one cookie each.
MAX_COOKIE_BYTES = 16_000_000


class TooLarge(ValueError):
    pass


class Result(NamedTuple):
    """One change to the crawl. Each constructor matches an action in lua/shared/results.lua.

    If it names a claim, Redis ignores it unless the worker still holds that claim.
    """

    action: str
    arguments: tuple[str | bytes | int, ...]
    claim: str = ""

    @classmethod
    def request(cls, fingerprint: str, score: int, payload: bytes) -> Result:
        """Queue a request. With an empty fingerprint, it bypasses the dupefilter."""
        return cls("request", (fingerprint, score, _limited(payload)))

    @classmethod
    def item(cls, key: str, data: bytes, *scraped: bytes | str) -> Result:
        """Store an item. `scraped` is only its identity, or all of a Scraped to count it too."""
        return cls("item", (key, _limited(data), *scraped))

    @classmethod
    def scraped(cls, counter: str, scraped: Scraped) -> Result:
        """Count an item's fields. Unless it is a repeat, it also adds to `counter`, if named."""
        return cls("count", (counter, 1, *scraped))

    @classmethod
    def finish(cls, claim: str, outcome: ClaimOutcome, failure: str = "", site: str = "") -> Result:
        """End a claim. A failed one needs `failure`, which is a dumped Failure."""
        return cls("finish", (outcome, failure, site), claim)

    @classmethod
    def finish_own(cls, outcome: ClaimOutcome, failure: str, site: str, payload: bytes) -> Result:
        """Count a request from a lone worker's own scheduler. `payload` is for retrying it."""
        return cls("finish_own", (outcome, failure, site, payload))

    @classmethod
    def park_own(cls, site: str, slot: str, score: int, ticket: bytes) -> Result:
        """Put a ticket for such a request in its site's line."""
        return cls("park_own", (site, slot, score, ticket))

    @classmethod
    def discard(cls, claim: str) -> Result:
        """End a claim without counting it."""
        return cls("discard", (), claim)

    @classmethod
    def begun(cls) -> Result:
        """A lone worker makes the start requests itself, and no later worker is to."""
        return cls("begun", ())

    @classmethod
    def refusal(cls, sentence: str) -> Result:
        """End a run, as its spider can't be shared."""
        return cls("refusal", (sentence,))

    @classmethod
    def release(cls, claim: str) -> Result:
        """Put a claim's work back at the front of the queue that it came from."""
        return cls("release", (), claim)

    @classmethod
    def park(cls, claim: str, site: str, slot: str = "") -> Result:
        """Put a claim's work in its site's line. `slot` is its download slot, if not the site."""
        return cls("park", (site, slot), claim)

    @classmethod
    def lost(cls, failure: str) -> Result:
        """List a failure that has no work to retry."""
        return cls("lost", (failure,))

    @classmethod
    def increment(cls, name: str, amount: int = 1) -> Result:
        """Add to one of the crawl's counters. Every status reads them all, so names must be few."""
        return cls("count", (name, amount))

    @classmethod
    def dropped(cls, cause: DropCause, redirected_to: str = "") -> Result:
        return cls("dropped", (cause, redirected_to))

    @classmethod
    def excluded(cls, rule: Rule) -> Result:
        return cls("excluded", (rule.field,))

    @classmethod
    def sent_to_sign_in(cls, url: str) -> Result:
        """Count a request that was redirected to what looks like a sign-in page, and got it."""
        return cls("sent_to_sign_in", (url,))

    @classmethod
    def count_from_start(cls, claim: str, name: str, digest: bytes, scraped: Scraped) -> Result:
        """Count an item of start(), unless an earlier run counted one with this digest."""
        return cls("start_count", (name, digest, *scraped), claim)

    @classmethod
    def pause(cls, site: str, seconds: float, host: str = "", probe_seconds: float = 0) -> Result:
        """Have every worker, or one host's, stop sending to a site for a while. The site "*" is the
        whole crawl. With `probe_seconds`, only one request in each such time goes out after that,
        until the hold is lifted."""
        return cls("pause", (site, int(seconds * 1000), host, int(probe_seconds * 1000)))

    @classmethod
    def return_permit(cls, site: str, permit_id: str) -> Result:
        return cls("return_permit", (site, permit_id))

    @classmethod
    def lift(cls, site: str, host: str = "") -> Result:
        return cls("lift", (site, host))

    @classmethod
    def give_up(cls, site: str, reason: str) -> Result:
        """Have workers fail all that is queued for a site, without sending it."""
        return cls("give_up", (site, reason))

    @classmethod
    def cookies(cls, group: str, signs_in: bool, changes: str) -> Result:
        """See CookieReplica in cookies.py."""
        return cls("cookies", (group, int(signs_in), changes))

    def under(self, claim: str) -> Result:
        """This request or item, to take effect only if the worker still holds the claim."""
        return Result(self.action, self.arguments, claim)

    def or_else(self, dropped: Result) -> Result:
        """This request, or if it is a duplicate, that drop."""
        return Result("request_or_dropped", (*self.arguments, *dropped.arguments))

    def from_start(self, claim: str) -> Result:
        """This request or item as output of start(). Redis skips it if an earlier run sent it."""
        return Result(f"start_{self.action}", self.arguments, claim)

    @property
    def size(self) -> int:
        """About how many bytes it adds to a call."""
        return sum([len(each) for each in self.arguments if not isinstance(each, int)])

    def digest(self) -> str:
        """Failure records store these, so the hashed form (always three arguments) can't change."""
        arguments = self.arguments[:2] if self.action in ("item", "count") else self.arguments
        content = repr((self.action, *(*arguments, "")[:3])).encode()
        return hashlib.blake2b(content, digest_size=8).hexdigest()


def _limited(data: bytes) -> bytes:
    if len(data) > MAX_RESULT_BYTES:
        raise TooLarge(f"it takes {len(data):,} bytes, and the limit is {MAX_RESULT_BYTES:,}")
    return data


def flattened(results: Iterable[Result]) -> list[str | bytes | int]:
    """Each argument costs Redis time, so a run of requests states what they share only once."""
    values: list[str | bytes | int] = []
    for shared, run in groupby(
        results, lambda r: r.action == "request" and (r.claim, r.arguments[1])
    ):
        if shared:
            pairs = [value for result in run for value in result.arguments[::2]]
            values += "requests", shared[0], 1 + len(pairs), shared[1], *pairs
        else:
            for action, arguments, claim in run:
                values += action, claim, len(arguments), *arguments
    return values


def key_types_of(results: Iterable[Result]) -> dict[Any, Any]:
    """The Redis type of each key that the results name."""
    return {r.arguments[0]: "list" for r in results if r.action in ("item", "start_item")}


class Work(NamedTuple):
    """A newly claimed seed or request. A suspect was in flight at two crashes.

    `site` and `slot` are what Redis took them to be. Work that `fails_as` is not to be sent.
    """

    claim: str
    is_seed: bool
    payload: bytes
    is_suspect: bool
    earlier_failure: Failure | None
    was_parked: bool
    site: str
    slot: str
    is_probe: bool
    fails_as: str

    @classmethod
    def from_reply(cls, reply: Any) -> Work:
        claim, kind, payload, is_suspect, failure, was_parked, site, slot, is_probe, reason = reply
        return cls(
            claim.decode(),
            kind == b"s",
            payload,
            bool(is_suspect),
            failure and Failure.load(failure),
            bool(was_parked),
            site.decode(),
            slot.decode(),
            bool(is_probe),
            (reason or b"").decode(),
        )


@dataclass(frozen=True)
class CookieUpdate:
    """The id, version and content of the groups that changed, up to `version`.

    Groups before `oldest` have been dropped. Those before `renew_before` soon will be, unless they
    are used. None leaves that as it was.
    """

    groups: list[tuple[bytes, int, bytes]] = field(repr=False)
    version: int
    is_complete: bool
    oldest: int
    renew_before: int | None


@dataclass(frozen=True)
class WorkerState:
    """What a worker says of itself in each call.

    `isolated_claim` is a suspect that it runs with nothing else in flight, and `crash_failure` is
    the dumped Failure to list for that suspect if the worker then crashes. `cookies_since` asks
    for the cookies that changed after that version. `room` has the download slots in which the
    room for more requests has changed, where -1 stands for `default_room`. `own_requests` is
    how many a lone worker has queued or in flight, unknown to Redis.
    """

    free_slots: int = 0
    is_busy: bool = True
    isolated_claim: str = ""
    crash_failure: str = ""
    demand: Demand = field(default_factory=Demand)
    cookies_since: int | None = None
    room: Mapping[str, int] = field(default_factory=dict)
    default_room: int = 1_000_000
    exclusions_version: str = ""
    own_requests: int | None = None


@dataclass(frozen=True)
class Call:
    sequence: int
    results: Sequence[Result]
    state: WorkerState = field(default_factory=WorkerState)
    is_leaving: bool = False


@dataclass(frozen=True)
class Answer:
    earlier_claims_void: bool
    work: list[Work]
    start_claim: str | None
    crawl_has_work: bool
    work_is_waiting: bool
    close_reason: str | None
    dupefilter_size: int
    dupefilter_epoch: int
    recrawl_after: int
    permits: dict[str, Permits]
    rules: Rules | None
    parked_work_waits: bool
    parts_are_left: bool
    cookies: CookieUpdate | None
    holds: HoldChanges | None
    is_sorting: bool
    exclusions: RuleSet | None


@dataclass(frozen=True)
class Lease:
    """One worker's hold on the work that it has claimed. It expires unless `sync` renews it.

    `job` is the job id, followed by "~" and a suffix where several processes may share that id.
    `dupefilter` is the dupefilter's record, to use if Redis has lost the crawl's own copy.
    `closes_when_done` is for a run's spider that would wait for more seeds. A shared run
    `keeps_repeats` of a `dont_filter` request, and has `close_limits`: see lua/shared/closing.lua.
    """

    script: CrawlScript
    job: str
    seconds: float
    takes_seeds: bool
    has_start: bool
    dupefilter: str | None = None
    max_cookie_bytes: int = MAX_COOKIE_BYTES
    host: str = ""
    site_budget: int = 0
    closes_when_done: bool = False
    keeps_repeats: bool = False
    close_limits: Mapping[str, float] = field(default_factory=dict)

    def sync(self, call: Call, *, may_take_over: bool = False, was_cut_off: bool = False) -> Answer:
        """After any error, repeat the very same call, as Redis may have applied it.

        `may_take_over` lets it revoke other workers' expired leases. `was_cut_off` says that this
        worker could not reach Redis, so the loss of its own lease was no crash.
        """
        keys = self.script.keys
        key_types = key_types_of(call.results) | {keys.queue: keys.queue_type}
        reply = self.script.run(
            "crawl/sync",
            flattened(call.results),
            job=self.job,
            host=self.host,
            site_budget=self.site_budget,
            closes_when_done=self.closes_when_done,
            keeps_repeats=self.keeps_repeats,
            close_limits=self.close_limits,
            sequence=call.sequence,
            lease_ms=int(self.seconds * 1000),
            takes_seeds=self.takes_seeds,
            has_start=self.has_start,
            may_take_over=may_take_over,
            was_cut_off=was_cut_off,
            is_leaving=call.is_leaving,
            key_types=key_types,
            dupefilter=self.dupefilter or False,
            max_cookie_bytes=self.max_cookie_bytes,
            **vars(call.state) | {"demand": vars(call.state.demand)},
        )
        void, claims, won_start, has_work, waiting, close, *rest = reply
        size, epoch, recrawl_after, permits, rules, parked_work_waits, *rest = rest
        parts_are_left, cookies, holds, is_sorting, exclusions = rest
        return Answer(
            earlier_claims_void=bool(void),
            work=[Work.from_reply(claim) for claim in claims],
            start_claim=f"start:{call.sequence}" if won_start else None,
            crawl_has_work=bool(has_work),
            work_is_waiting=bool(waiting),
            close_reason=close and close.decode(),
            dupefilter_size=size,
            dupefilter_epoch=epoch,
            recrawl_after=recrawl_after,
            permits=Permits.by_site(permits),
            rules=rules and Rules.from_reply(rules),
            parked_work_waits=bool(parked_work_waits),
            parts_are_left=bool(parts_are_left),
            cookies=cookies
            and CookieUpdate(cookies[0], cookies[1], bool(cookies[2]), *cookies[3:]),
            holds=holds and HoldChanges.from_reply(holds),
            is_sorting=bool(is_sorting),
            exclusions=None if exclusions is None else RuleSet.from_reply(exclusions),
        )
