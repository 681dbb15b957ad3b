"""A worker's call to lua/crawl/sync.lua: the results that it sends, and the work that it gets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .exclusions import RuleSet
from .failures import Failure
from .items import Delivery
from .kept import Keeping
from .politeness import Demand, HoldChanges, Rules
from .results import WorkResult, flattened, key_types_of
from .script import CrawlScript

# About 50,000 sites with one cookie each.
MAX_COOKIE_BYTES = 16_000_000


class Work(NamedTuple):
    """A newly claimed seed or request. A suspect was in flight at two crashes.

    `site` and `slot` are what Redis took them to be. `fails_as` is why its site was given up.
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
    how many a lone worker has queued or in flight, unknown to Redis. `own_sample` has the newest
    that are queued, as lines of JSON, or is None if Redis has that already.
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
    own_sample: str | None = None


@dataclass(frozen=True)
class Call:
    sequence: int
    results: Sequence[WorkResult]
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
    rules: Rules | None
    parked_work_waits: bool
    parts_are_left: bool
    cookies: CookieUpdate | None
    holds: HoldChanges | None
    is_sorting: bool
    exclusions: RuleSet | None
    keeping: Keeping


@dataclass(frozen=True)
class Lease:
    """One worker's hold on the work that it has claimed. It expires unless `sync` renews it.

    `job` is the job id, followed by "~" and a suffix where several processes may share that id.
    `dupefilter` is the dupefilter's record, to use if Redis has lost the crawl's own copy.
    `closes_when_done` is for a run's spider that would wait for more seeds. A shared run
    `keeps_repeats` of a `dont_filter` request. For `close_limits`, see lua/shared/closing.lua.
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
    delivery: Delivery | None = None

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
        if self.delivery:
            self.delivery.deliver(at_once=call.is_leaving)
        void, claims, won_start, has_work, waiting, close, *rest = reply
        size, epoch, recrawl_after, rules, parked_work_waits, *rest = rest
        parts_are_left, cookies, holds, is_sorting, exclusions, keeping = rest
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
            rules=rules and Rules.from_reply(rules),
            parked_work_waits=bool(parked_work_waits),
            parts_are_left=bool(parts_are_left),
            cookies=cookies
            and CookieUpdate(cookies[0], cookies[1], bool(cookies[2]), *cookies[3:]),
            holds=holds and HoldChanges.from_reply(holds),
            is_sorting=bool(is_sorting),
            exclusions=None if exclusions is None else RuleSet.from_reply(exclusions),
            keeping=Keeping.from_reply(keeping),
        )
