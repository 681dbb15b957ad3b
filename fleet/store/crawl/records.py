"""Measuring a crawl, and changing it from outside its workers."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from redis import Redis

from ..client import scripts
from ..files import Files
from ..names import CrawlNames
from ..project.spiders import Keys
from .clearing import Clearing
from .coverage import DROPPED_REPEATS, CoverageRecords
from .exclusions import Exclusions
from .failures import CLOSED, Failures, RedirectEnd, close_reasons_in, redirect_ends
from .frontier import Dupefilter, record_field
from .history import TIERS, Backlog, OpenPipelines, Stats, WorkerTotals, backlog_in, opening_times
from .items import ItemList
from .kept import Ledger
from .lines import Lines
from .notes import Notes
from .politeness import RateLimits, Rests
from .script import CrawlScript

# The counter of the items that were scraped and not put in a list.
SCRAPED_ITEMS = "items"
# That of the errors in the spider's start requests, until they have run to their end.
START_ERRORS = "start_errors"
_NO_TOTALS = WorkerTotals(0, 0, 0, 0, 0)


@dataclass(frozen=True)
class WrongType:
    key: str
    found: str
    expected: str


@dataclass(frozen=True)
class Counts:
    """None is a figure that can't be known, such as the entries in a project's own Bloom filter.

    `pages` is those that succeeded or failed. `finished` also counts redirects, retries and seeds.
    `queue` includes what is `parked` in the sites' lines, and a lone worker's `own_requests`.
    A worker of a run may have ended all of it, for Scrapy's `close_reason`, or with a `refusal`
    that says why the spider can't be shared. If it `runs_alone`, one worker is to begin again.
    """

    seeds: int | None
    queue: int | None
    parked: int
    own_requests: int
    dupefilter: int | None
    items: int | None
    drained: int
    wrong_types: list[WrongType]
    in_flight: int
    failed: int
    finished: int
    pages: int
    succeeded: int
    page_limit: int | None
    closes_when_done: bool
    is_anyone_busy: bool
    has_begun: bool
    has_saved_frontier: bool
    has_dupefilter: bool
    dupefilter_shape: Dupefilter
    counters: dict[str, int]
    redirect_ends: list[RedirectEnd]
    backlog: list[Backlog]
    by_workers: WorkerTotals
    pages_at_start: int | None
    open_pipelines: dict[str, float]
    has_rested: bool
    close_reason: str | None = None
    close_error: str | None = None
    close_limit: str | None = None  # Scrapy's reason for the CLOSESPIDER_* limit that it reached.
    refusal: str | None = None
    runs_alone: bool = False
    by_workers_earlier: WorkerTotals = _NO_TOTALS
    repeated: int = 0  # The items that `unique` dropped.

    @property
    def by_workers_this_round(self) -> WorkerTotals:
        return self.by_workers.since(self.by_workers_earlier)

    @property
    def all_pages(self) -> int:
        return self.pages + self.by_workers.pages

    @property
    def remaining(self) -> int:
        return (self.seeds or 0) + (self.queue or 0) + self.in_flight

    @property
    def items_total(self) -> int | None:
        return None if self.items is None else self.items + self.drained

    @property
    def at_page_limit(self) -> bool:
        return self.page_limit is not None and self.pages >= self.page_limit

    @property
    def at_limit(self) -> bool:
        """Its workers close, and only `start` has others go on."""
        return self.at_page_limit or bool(self.close_limit)

    def counters_of(self, kind: str) -> dict[str, int]:
        """Those that are named `kind:subject`, by subject."""
        named = ((*name.partition(":"), count) for name, count in self.counters.items())
        return {subject: count for found, _, subject, count in named if found == kind}


class CrawlRecords:
    def __init__(self, client: Redis, names: CrawlNames, keys: Keys) -> None:
        self._client = client
        self._names = names
        self._script = CrawlScript(client, names, keys)
        self.keys = keys
        self.rests = Rests(self._script)
        self.exclusions = Exclusions(self._script)
        self.coverage = CoverageRecords(self._script)
        self.failures = Failures(self._script)
        self.files = Files(client, names)
        self.clearing = Clearing(client, names, keys)
        self.kept = Ledger(client, names)
        self.lines = Lines(self._script)
        self.rate_limits = RateLimits(self._script)
        self.stats = Stats(client, names)

    @property
    def measured_keys(self) -> list[str]:
        """If none of them exists, the crawl has nothing to measure, and no coverage."""
        keys, names = self.keys, self._names
        spiders = filter(None, (keys.start, keys.queue, keys.dupefilter, keys.items))
        own = [names.state, names.workers, names.failures, names.committed_parts]
        own += [names.drained, names.staged_items, *names.of_coverage[:2]]
        return [*spiders, *keys.more_starts, *own]

    def measure(self) -> Counts:
        drained, staged = self._names.drained, self._names.staged_items
        return self._counts(self._script.run("crawl/measure", drained=drained, staged=staged))

    def blank_counts(self) -> Counts:
        """What `measure` gives if none of the `measured_keys` exists."""
        return self._counts(
            [[(b"none", 0)] * (4 + len(self.keys.more_starts)), 0, 0, 0, 0, [], None]
        )

    def _counts(self, measured: list[Any]) -> Counts:
        found, in_flight, listed, is_anyone_busy, drained, fields, record = measured
        state = dict(zip(fields[::2], fields[1::2], strict=True))
        shape = Dupefilter.load(record) if record else Dupefilter()
        (seeds, queue, dupefilter, items, *more_seeds), wrong_types = self._sizes(found, shape)
        parked, own_requests = (int(state.get(name, 0)) for name in (b"parked", b"own_requests"))
        return Counts(
            seeds=None if seeds is None else seeds + sum(filter(None, more_seeds)),
            queue=None if queue is None else queue + parked + own_requests,
            own_requests=own_requests,
            parked=parked,
            dupefilter=dupefilter,
            items=items,
            drained=drained,
            wrong_types=wrong_types,
            in_flight=in_flight,
            failed=listed + int(state.get(b"unlisted", 0)),
            finished=int(state.get(b"finished", 0)),
            pages=int(state.get(b"pages", 0)),
            succeeded=int(state.get(b"succeeded", 0)) - int(state.get(b"succeeded_earlier", 0)),
            page_limit=int(state[b"page_limit"]) if b"page_limit" in state else None,
            closes_when_done=b"close_when_done" in state,
            is_anyone_busy=bool(is_anyone_busy),
            has_saved_frontier=b"saved" in state,
            repeated=sum(
                int(state.get(name, 0))
                for name in (b"repeated", f"count:{DROPPED_REPEATS}".encode())
            ),
            has_rested=b"has_rested" in state,
            close_reason=state.get(b"close_reason", b"").decode() or None,
            close_error=state.get(b"close_error", b"").decode() or None,
            close_limit=state.get(b"close_limit", b"").decode() or None,
            refusal=state.get(b"refusal", b"").decode() or None,
            runs_alone=b"runs_alone" in state,
            has_begun=state.get(b"start") == b"done",
            has_dupefilter=found[2][0] != b"none",
            dupefilter_shape=shape,
            redirect_ends=redirect_ends(state.get(b"redirects")),
            backlog=backlog_in(state.get(b"backlog")),
            by_workers=_worker_totals(state, "by_workers"),
            by_workers_earlier=_worker_totals(state, "earlier"),
            pages_at_start=int(state[b"pages_at_start"]) if b"pages_at_start" in state else None,
            open_pipelines=opening_times(state),
            counters={
                name.removeprefix(b"count:").decode(): int(count)
                for name, count in state.items()
                if name.startswith(b"count:")
            },
        )

    def steered_by(self) -> list[str]:
        """The commands whose rules hold the crawl back."""
        rules = {
            "throttle": self.rate_limits.throttled().values(),
            "exclude": self.exclusions.rules(),
        }
        return [command for command, each in rules.items() if any(each)]

    def increment(self, counter: str) -> None:
        """For what can't wait for, or do without, the runtime's `WorkResult.increment`."""
        self._client.hincrby(self._names.state, f"count:{counter}", 1)

    def close_run(self, reason: str, *, is_error: bool = False) -> None:
        """Have all of a run's workers close. The first reason stands, and so does any error."""
        if is_error:
            self._client.hset(self._names.state, "close_error", reason)
        self._client.hsetnx(self._names.state, "close_reason", reason)

    def refuse_run(self, sentence: str, *, runs_alone: bool) -> None:
        """If it `runs_alone`, a shared run begins again on one worker. Any other fails."""
        fields: Any = {"refusal": sentence} | ({"runs_alone": "1"} if runs_alone else {})
        self._client.hset(self._names.state, mapping=fields)

    def item_list(self, key: str) -> ItemList:
        return ItemList(self._client, self._names, key)

    def refused_items(self) -> ItemList:
        return ItemList(self._client, self._names, None)

    def trail(self) -> list[Notes]:
        """Of its items, and of its pages."""
        names = self._names
        return [Notes(self._client, names, key) for key in (names.trail_items, names.trail_pages)]

    def drop_trail(self) -> None:
        self._client.unlink(*(key for notes in self.trail() for key in notes.keys))

    def use_dupefilter(self, shape: Dupefilter) -> None:
        """Running workers follow it too. The key must be empty, or able to become this."""
        state, field = self._names.state, record_field(self.keys.dupefilter)
        if shape.record is None:
            self._client.hdel(state, field)
        elif self.measure().dupefilter_shape != shape:  # A full Redis would refuse the write.
            self._client.hset(state, field, shape.record)

    def reopen(self, seconds: int) -> bool:
        """Take seeds and start requests again, if the last round began this long ago."""
        keys = [self._names.state, self._names.accepted]
        if reopened := bool(scripts.run(self._client, "crawl/reopen", keys, [seconds])):
            self.coverage.clear()
        return reopened

    def begin_round(self, before: Counts) -> None:
        """A finished crawl begins again, so what succeeded before says nothing of this time."""
        self._client.hincrby(self._names.state, "succeeded_earlier", before.succeeded)
        if any(before.by_workers):
            earlier = {f"earlier:{name}": n for name, n in before.by_workers._asdict().items()}
            self._client.hset(self._names.state, mapping=earlier)  # type: ignore[arg-type]

    def skips_earlier_pages(self, now: Counts) -> bool:
        """Whether it has fetched pages that a start would not fetch again."""
        remembers = now.has_dupefilter or now.has_begun or self._client.exists(self._names.accepted)
        return bool(now.all_pages and remembers)

    def forget_deaths(self, before: Counts, alive: Collection[str]) -> None:
        """What the pipelines of dead workers lost says nothing of a new round."""
        for job in before.open_pipelines.keys() - set(alive):
            OpenPipelines(self._client, self._names).remove(job)

    def note_start(self, before: Counts) -> None:
        """So that `wait` can tell what a start has fetched from what the crawl already had."""
        self._client.hset(self._names.state, "pages_at_start", before.all_pages)

    def end_when(self, *, done: bool = False, more_pages: int | None = None) -> None:
        """Have workers close once the crawl is done, or after this many more pages."""
        if done:
            self._client.hset(self._names.state, "close_when_done", 1)
        if more_pages is not None:
            self._client.hset(self._names.state, "page_limit", self.measure().pages + more_pages)

    def never_end(self) -> None:
        self._client.hdel(self._names.state, "close_when_done", "page_limit")

    def restart_close_limits(self, now: Counts) -> None:
        """Count for the CLOSESPIDER_* settings from zero, as a new Scrapy process would."""
        self._client.hset(self._names.state, "pages_before_limits", now.pages)
        counted = ("count:scraped", "count:spider_errors", "scraped_before")
        self._client.hdel(self._names.state, "close_limit", *counted)

    def forget_close_reasons(self, counts: Counts) -> None:
        if fields := [f"count:{CLOSED}{reason}" for reason in close_reasons_in(counts.counters)]:
            self._client.hdel(self._names.state, *fields)

    def lease_deadlines(self) -> dict[str, float]:
        """When each worker's lease runs out, by Redis's clock."""
        leases: Any = self._client.zrange(self._names.workers, 0, -1, withscores=True)
        return {job.decode(): deadline / 1000 for job, deadline in leases}

    def own_sample(self) -> list[bytes]:
        """See `WorkerState.own_sample`."""
        leases = (self._names.of_lease(job)[0] for job in self.lease_deadlines())
        samples: Any = [self._client.hget(lease, "own_sample") for lease in leases]
        return [line for sample in samples if sample for line in sample.splitlines()]

    def hand_back(self, jobs: Collection[str]) -> int:
        """Put back what these workers hold. Returns how many seeds and requests that was."""
        count = int(self._script.run("crawl/hand_back", jobs=list(jobs))) if jobs else 0
        self._apply_committed_parts()
        while self.lines.return_some():
            pass
        return count

    def _apply_committed_parts(self) -> None:
        """A worker may have died halfway through a large page, with no other left to go on."""
        key_types = {self.keys.queue: self.keys.queue_type}
        waiting: Any = self._client.llen(self._names.committed_parts)
        for _ in range(waiting):
            if not self._script.run("crawl/apply_part", job="", key_types=key_types):
                return

    def start_over(self) -> None:
        """Forget cookies, and what was queued, held, seen and failed. Items and seeds stay, and so
        do the rules of `throttle` and `exclude`."""
        names = self._names
        self._apply_committed_parts()
        self._client.unlink(names.parts, names.committed_parts, *names.cookies)
        self.lines.drop()
        self.coverage.clear()
        held = [names.held(job) for job in self.lease_deadlines()]
        self._client.unlink(*names.failure_indexes, names.stats, *names.of_sites)
        owned = (*names.for_scripts, names.accepted, names.saved_queue, names.saved_dupefilter)
        self._client.unlink(*filter(None, (self.keys.queue, self.keys.dupefilter)), *owned, *held)

    def delete(self, jobs: Collection[str]) -> None:
        """All of a run's crawl, which shares no key with any other. `jobs` were its workers."""
        names = self._names
        leases = [key for job in (*jobs, *self.lease_deadlines()) for key in names.of_lease(job)]
        self.start_over()
        history = [names.history(tier.step) for tier in TIERS]
        of_items = (*self.item_list(names.items).keys, *self.refused_items().keys)
        self._client.unlink(names.undelivered, names.throttle, names.exclusions)
        self.drop_frontier()
        self.drop_trail()
        expiring: Any = self._client.zrange(names.expiries, 0, -1)
        self._client.unlink(names.expiries, *expiring)
        self._client.unlink(
            names.own_stats, names.spider_info, names.rules_version, *history, *of_items, *leases
        )

    def drop_frontier(self) -> None:
        """For a run's crawl that has nothing left to fetch or retry."""
        names = self._names
        self._client.unlink(names.seeds, names.queue, names.dupefilter, *names.cookies)
        self._client.unlink(names.fetched, names.own_queue, names.own_dupefilter, names.turns)

    def reopen_run(self) -> None:
        if (counts := self.measure()).close_limit:
            self.restart_close_limits(counts)
        self._client.hdel(self._names.state, "close_reason", "close_error", "page_limit")

    def save_frontier(self) -> None:
        """Copy the queue and the dupefilter, in case a closing worker deletes them."""
        scripts.run(self._client, "queue/save_frontier", self._frontier_keys())

    def restore_frontier(self) -> bool:
        """Drop the copies, first putting them back if the originals were deleted."""
        return bool(scripts.run(self._client, "queue/restore_frontier", self._frontier_keys()))

    def _frontier_keys(self) -> list[str]:
        names = self._names
        originals = [self.keys.queue or "", self.keys.dupefilter or ""]
        return [*originals, names.saved_queue, names.saved_dupefilter, names.state]

    def _sizes(
        self, found: list[Any], shape: Dupefilter
    ) -> tuple[list[int | None], list[WrongType]]:
        keys = self.keys
        expected = [
            (keys.start, keys.start_type),
            (keys.queue, keys.queue_type),
            (keys.dupefilter, keys.dupefilter_type and shape.key_type),
            (keys.items, "list"),
            *((key, keys.start_type) for key in keys.more_starts),
        ]
        sizes, wrong_types = [], []
        for (key, wanted), (kind, size) in zip(expected, found, strict=True):
            if key and wanted and kind.decode() not in ("none", wanted):
                wrong_types.append(WrongType(key, kind.decode(), wanted))
                size = None
            sizes.append(size if key else None)
        return sizes, wrong_types


def _worker_totals(state: dict[bytes, bytes], group: str) -> WorkerTotals:
    return WorkerTotals(*(int(state.get(f"{group}:{n}".encode(), 0)) for n in WorkerTotals._fields))
