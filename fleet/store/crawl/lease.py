"""A worker's side of a crawl: the results that it sends, and the work that it gets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal, NamedTuple

from .failures import Failure
from .rate_limits import Demand, Rules, Turns
from .script import CrawlScript

# passed: it led to another request (a redirect or a retry), or was ignored on purpose.
Outcome = Literal["succeeded", "failed", "passed"]


class Result(NamedTuple):
    """One change to the crawl. With a claim, it is refused unless the worker still holds that."""

    action: Literal[
        "request",
        "start_request",
        "item",
        "start_item",
        "lost",
        "release",
        "finish",
        "park",
        "pause",
    ]
    claim: str = ""
    a: str | bytes = ""
    b: str | bytes | int = ""
    c: str | bytes = ""


class Work(NamedTuple):
    claim: str
    is_seed: bool
    payload: bytes
    is_suspect: bool
    earlier_failure: Failure | None
    was_parked: bool


@dataclass(frozen=True)
class Wishes:
    """`alone` is the claim that the worker is about to run by itself, as it may be a killer."""

    room: int = 0
    is_busy: bool = True
    alone: str = ""
    if_it_dies: str = ""
    pace: Demand = field(default_factory=Demand)


@dataclass(frozen=True)
class Call:
    sequence: int
    results: Sequence[Result]
    wishes: Wishes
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
    turns: dict[str, Turns]
    rules: Rules | None
    parked_work_waits: bool


@dataclass(frozen=True)
class Lease:
    """`job` may end in "~" and a suffix, where several processes can have one job id.

    `dupefilter` is the record to go by if the crawl has lost its own.
    """

    script: CrawlScript
    job: str
    seconds: float
    takes_seeds: bool
    has_start: bool
    dupefilter: str | None = None

    def sync(self, call: Call, *, may_take_over: bool, was_cut_off: bool) -> Answer:
        """After any error, repeat the very same call: Redis may have applied it."""
        keys = self.script.keys
        key_types: dict[Any, Any] = {r.a: "list" for r in call.results if r.action == "item"}
        key_types[keys.queue] = keys.queue_type
        reply = self.script.run(
            "sync",
            chain.from_iterable(call.results),
            job=self.job,
            sequence=call.sequence,
            lease_ms=int(self.seconds * 1000),
            takes_seeds=self.takes_seeds,
            has_start=self.has_start,
            may_take_over=may_take_over,
            was_cut_off=was_cut_off,
            is_leaving=call.is_leaving,
            key_types=key_types,
            dupefilter=self.dupefilter or False,
            **vars(call.wishes) | {"pace": vars(call.wishes.pace)},
        )
        void, claims, won_start, has_work, waiting, close, size, epoch, recrawl, pace = reply
        turns, rules, parked_work_waits = pace
        return Answer(
            earlier_claims_void=bool(void),
            work=[
                Work(
                    claim.decode(),
                    kind == b"s",
                    payload,
                    bool(suspect),
                    note and Failure.load(note),
                    bool(was_parked),
                )
                for claim, kind, payload, suspect, note, was_parked in claims
            ],
            start_claim=f"start:{call.sequence}" if won_start else None,
            crawl_has_work=bool(has_work),
            work_is_waiting=bool(waiting),
            close_reason=close and close.decode(),
            dupefilter_size=size,
            dupefilter_epoch=epoch,
            recrawl_after=recrawl,
            turns=Turns.by_site(turns),
            rules=rules and Rules.from_reply(rules),
            parked_work_waits=bool(parked_work_waits),
        )
