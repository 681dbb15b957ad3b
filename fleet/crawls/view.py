"""How a crawl stood at one moment. `look` reads all of it, so that no decision has to ask Redis."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Literal

from fleet.context import Context
from fleet.crawls.crawl import Crawl
from fleet.crawls.dates import dated, with_dates_of
from fleet.crawls.fields import Shortfall, shortfalls, with_examples
from fleet.inventory import Host, Inventory, Spider
from fleet.inventory.hosts import Workers
from fleet.jobs.snapshot import Snapshot, take_snapshot
from fleet.jobs.status import Slot, slots_of
from fleet.jobs.workers import HostView, Worker
from fleet.names import is_probe, selector
from fleet.placeholders import Times
from fleet.results import values_of
from fleet.specs import inputs_of, spec_for
from fleet.store.crawl.coverage import Coverage
from fleet.store.crawl.exclusions import Matcher, Rule
from fleet.store.crawl.failures import FATAL_CLOSE_REASONS
from fleet.store.crawl.frontier import KeySize
from fleet.store.crawl.lines import Hold
from fleet.store.crawl.politeness import WHOLE_CRAWL, Rest
from fleet.store.crawl.records import SCRAPED_ITEMS, Counts
from fleet.store.project.jobs import SILENT_AFTER_SECONDS, JobSpec
from fleet.store.project.runs import Run
from fleet.store.project.spiders import Arguments, DesiredState, Keys, SpiderInfo

CrawlState = Literal["crawling", "stalled", "paused", "done", "idle", "unknown"]
MAX_RESTS = 100


class Mode(Enum):
    """How a crawl, or one of its workers, is run."""

    SHARED = "by the worker runtime, from a queue in Redis"
    LONE = "by the worker runtime, as the only worker of a run"
    PLAIN = "from a release, but without the runtime"
    FOREIGN = "from an egg that fleet did not build, if at all: no release has loaded the spider"

    @property
    def has_runtime(self) -> bool:
        """On which every guarantee rests."""
        return self in (Mode.SHARED, Mode.LONE)


@dataclass(frozen=True)
class CrawlView:
    """Decide from this, act through its `crawl`, and look again to see what that did.

    `rests` are up to `MAX_RESTS` of the `resting` sites and routes. `pauses` are the sites that
    only a Retry-After holds, among as many of all `holds`. `may_lack_rows` are the pipelines and
    feeds that may have held rows when a worker died, or failed to close. `recent_coverage` is read
    only for a spider with `expect.filled`, whose `shortfalls` it shows.
    """

    crawl: Crawl
    snapshot: Snapshot
    desired: DesiredState
    counts: Counts
    slots: list[Slot] = field(default_factory=list)
    resting: int = 0
    rests: list[Rest] = field(default_factory=list)
    holds: int = 0
    pauses: list[Hold] = field(default_factory=list)
    abandoned_patterns: list[str] = field(default_factory=list)
    may_lack_rows: list[str] = field(default_factory=list)
    refused_items: int = 0
    recent_coverage: Coverage = field(default_factory=Coverage)
    shortfalls: list[Shortfall] = field(default_factory=list)
    is_blank: bool = False  # It was found to have nothing in Redis, so none of that was read.

    @property
    def name(self) -> str:
        return self.crawl.name

    @property
    def selector(self) -> str:
        """What names it on the command line."""
        return selector(self.name, self.crawl.run_id)

    @property
    def info(self) -> SpiderInfo | None:
        return self.crawl.info

    @property
    def keys(self) -> Keys:
        return self.crawl.keys

    @property
    def config(self) -> Spider:
        return self.crawl.config

    @property
    def inventory(self) -> Inventory:
        return self.crawl.fleet.inventory

    # What it runs

    @property
    def mode(self) -> Mode:
        if self.info is None:
            return Mode.FOREIGN if self.inventory.project.runtime else Mode.PLAIN
        return self._with_runtime if self.info.leases else Mode.PLAIN

    def mode_of(self, worker: Worker) -> Mode:
        """Its host may differ from the one that the spider info is from."""
        if worker.foreign:
            return Mode.FOREIGN
        if worker.heartbeat and worker.heartbeat.phase != "starting":
            return self._with_runtime if worker.heartbeat.leases else Mode.PLAIN
        return self.mode

    @property
    def _with_runtime(self) -> Mode:
        return Mode.LONE if self.crawl.run and self.crawl.run.workers == 1 else Mode.SHARED

    @property
    def is_ordinary(self) -> bool:
        """It takes no work from Redis, so each worker that `start` gives it crawls everything."""
        return self.info is not None and not (self.keys.start or self.keys.queue)

    @property
    def was_started(self) -> bool:
        """By `start`, which may be this command, or by hand."""
        return self.name in self.snapshot.desired or any((self.desired.started_hosts, self.workers))

    @property
    def is_vacant(self) -> bool:
        """The spider has no lasting crawl: none was begun or seeded, or `reset` has cleared it.

        Items are no sign of one. They outlive a reset, and runs can add to the spider's list.
        """
        counts = self.counts
        is_wanted = self.desired.started_hosts and counts.pages_at_start is not None
        has_data = counts.remaining or self._has_crawled or self._is_unclear
        return not (self.crawl.run or self.workers or is_wanted or has_data)

    @property
    def is_only_for_runs(self) -> bool:
        """An ordinary spider that nobody has started needs no queue in Redis."""
        return self.is_ordinary and not (self.crawl.run or self.was_started)

    @property
    def needs_keep_items(self) -> bool:
        """The inventory asks for that, and no RedisPipeline keeps them anyway."""
        info = self.info
        return bool(self.config.keep_items and info and (info.keeps_items or not info.keys.items))

    @property
    def is_deployed(self) -> bool:
        return self.snapshot.release is not None and self.name in self.snapshot.release.spiders

    @property
    def release(self) -> str:
        """That of a new worker. An attempt at a run keeps the one that it began with."""
        run = self.crawl.run
        if run and run.release and run.outcome != "queued":
            return run.release
        return (self.snapshot.release or self.crawl.fleet.require_release()).name

    @property
    def inputs(self) -> str:
        """A hash of the code, arguments and settings that a new worker would have."""
        return inputs_of(self.inventory, self.name, self.release, self.desired)

    @property
    def has_current_info(self) -> bool:
        """A failed self-test is tried again, as the hosts may have another Scrapy by now."""
        info = self.info
        return info is not None and info.inputs == self.inputs and not info.untrusted_scrapy

    def spec_for(self, host: Host, release: str | None = None) -> JobSpec:
        # It may never have been started, or the inventory may have gained a date since.
        texts, times = self.config.args.values(), Times(self.snapshot.now)
        desired = with_dates_of(self.crawl.fleet, self.name, self.desired, texts, times)
        spec = spec_for(self.inventory, host, self.name, release or self.release, desired)
        spec = spec if desired is self.desired else replace(spec, inputs=self.inputs)
        run = self.crawl.run
        return replace(spec, run=self.crawl.id, shared=run.workers > 1) if run else spec

    def desired_with(self, written: Mapping[str, str], anew: Times | None = None) -> DesiredState:
        """With these arguments. It keeps the dates that it has, unless they are to be `anew`."""
        asked = replace(self.desired, args=dict(written), written_args=None)
        if anew:
            asked = replace(asked, dates={}, dated_at=None)
        times = anew or Times(self.snapshot.now)
        return dated(self.crawl.fleet, self.name, asked, times)

    # The workers that it has, and should have

    @property
    def workers(self) -> list[Worker]:
        return self.snapshot.workers_for(self.crawl.id)

    @property
    def started_workers(self) -> list[Worker]:
        return [worker for worker in self.workers if worker.state != "pending"]

    @property
    def plain_workers(self) -> list[Worker]:
        """The started ones that lack the runtime."""
        return [worker for worker in self.started_workers if not self.mode_of(worker).has_runtime]

    @property
    def has_closing_workers(self) -> bool:
        """Of a crawl that is over: those that exit by themselves may yet write or send items."""
        must_close = self.counts.closes_when_done or self.counts.at_limit
        return any(
            must_close or not (self.keys.start or _stays_idle(worker))
            for worker in self.started_workers
            if self.mode_of(worker).has_runtime and _was_just_heard(worker)
        )

    def workers_on(self, host: Host) -> list[Worker]:
        return [worker for worker in self.workers if worker.host == host.name]

    @property
    def fit_hosts(self) -> list[Host]:
        """The chosen hosts that answer and have the release."""
        return [h for h in self.crawl.fleet.hosts if not self.snapshot.why_unfit(h, self.release)]

    def asked_of(self, host: Host) -> Workers:
        if (given := given_count(self.desired, host)) is not None:
            return given
        return 1 if self.is_ordinary and host.workers else host.workers

    def wanted_on(self, host: Host) -> int:
        asked = self.asked_of(host)
        return self._room_on(host) if asked == "auto" else asked

    def _room_on(self, host: Host) -> int:
        """One worker per core, within the slots that other jobs leave.

        It is at least one. That worker reports the host's capacity, or shows that it is full.
        """
        if (capacity := self.snapshot.capacities.get(host.name)) is None:
            return 1
        own = {worker.job: worker.state for worker in self.workers_on(host)}
        listed = self.snapshot.hosts.get(host.name, HostView()).jobs
        others = [
            j for j in listed if j.state != "finished" and not (j.id in own or is_probe(j.id))
        ]
        # Jobs that wait for a slot get none from a worker that has started.
        started = sum(state != "pending" for state in own.values())
        return max(1, min(capacity.cores, max(started, capacity.slots - len(others))))

    # How far it has got

    @property
    def items(self) -> int | None:
        """Those in its list, or if it has none, those that were scraped."""
        counts = self.counts
        if counts.items is not None:
            return counts.items
        if any(counts.by_workers) or (self.info and self.info.counts_items):
            return counts.counters.get(SCRAPED_ITEMS, 0) + counts.by_workers.items
        return None

    @property
    def items_total(self) -> int | None:
        return self.items if self.counts.items is None else self.counts.items_total

    @property
    def pages(self) -> int | None:
        """Without the runtime, only the workers' heartbeats count them."""
        is_known = self.mode.has_runtime or any(self.counts.by_workers)
        return self.counts.all_pages if is_known else None

    @property
    def has_work(self) -> bool:
        must_begin = self.info is not None and self.info.starts_once and not self.counts.has_begun
        return self.counts.remaining > 0 or must_begin

    @property
    def current_rests(self) -> list[Rest]:
        return self.rests if self.has_work else []

    @property
    def was_cut_short(self) -> bool:
        """Without a queue in Redis, work that is left shows only in how the workers ended."""
        if self.mode is not Mode.PLAIN or self.keys.queue:
            return False
        alive = self.snapshot.workers_by_job
        ended = [slot.record for slot in self.slots if slot.record and slot.job not in alive]
        reasons = [record.heartbeat and record.heartbeat.close_reason for record in ended]
        return any(reason in (None, "shutdown", *FATAL_CLOSE_REASONS) for reason in reasons)

    def entries_in(self, size: KeySize) -> int | None:
        """Redis sees a Bloom filter as one string, but the filter counts its own entries."""
        is_bloom = size.key == self.keys.dupefilter and self.counts.dupefilter_shape.kind == "bloom"
        return self.counts.dupefilter if is_bloom else size.entries

    def state(self, among: Iterable[Worker] | None = None) -> CrawlState:
        """Going by all of its workers, or only by those given."""
        state = self.state_in_redis(among)
        return "idle" if state == "done" and self.was_cut_short else state

    def state_in_redis(self, among: Iterable[Worker] | None = None) -> CrawlState:
        counts, workers = self.counts, list(self.workers if among is None else among)
        if self.has_work:
            if not workers:
                return "paused"
            return "stalled" if all(map(self._is_stuck, workers)) else "crawling"
        if self._is_unclear or not all(self.mode_of(worker).has_runtime for worker in workers):
            return "unknown"
        # Items outlive a reset, so they are a sign of a crawl only where there is no other.
        if not (self._has_crawled or (counts.items and not self.mode.has_runtime)):
            return "idle"
        return "crawling" if workers and counts.is_anyone_busy else "done"

    @property
    def _has_crawled(self) -> bool:
        counts = self.counts
        return any([counts.finished, counts.dupefilter, counts.failed, *counts.by_workers])

    @property
    def _is_unclear(self) -> bool:
        return bool(self.counts.wrong_types) or self.counts.has_saved_frontier

    def _is_stuck(self, worker: Worker) -> bool:
        if (beat := worker.heartbeat) is None:
            return False
        is_quiet = beat.quiet_seconds > self.config.stall_after
        return is_quiet or bool(beat.waiting_for) or not worker.beating


def look(
    crawl: Crawl, snapshot: Snapshot, desired: DesiredState | None = None, *, is_blank: bool = False
) -> CrawlView:
    """`desired` is what is about to be asked of it, in place of what has been."""
    if run := crawl.run:
        stored = DesiredState(run.settings, run.placement, **values_of(Arguments, run))
        if run.replay:  # The inventory may have changed since.
            stored = replace(stored, args=run.inherited_args | run.args)
        hosts = [*run.placement]
    else:
        stored, hosts = snapshot.desired.get(crawl.name, DesiredState()), []
        if desired or crawl.name in snapshot.desired:  # A host that was stopped keeps its slots.
            hosts = sorted({*stored.started_hosts, *crawl.fleet.apis})
    # First, so that the counts have all that was done by a job that has ended.
    slots = slots_of(snapshot, crawl.id, hosts)
    records = crawl.records
    counts = records.blank_counts() if is_blank else records.measure()
    # Each further read is made only where the counts show that it can find something.
    resting, rests = _rests(crawl, snapshot.now) if counts.has_rested else (0, [])
    holds, pauses = _pauses(crawl, snapshot.now, rests) if counts.parked else (0, [])
    expected = crawl.config.expect.filled
    coverage = records.coverage.recent() if expected and not is_blank else Coverage()
    return CrawlView(
        crawl,
        snapshot,
        desired or stored,
        counts,
        slots,
        resting=resting,
        rests=rests,
        holds=holds,
        pauses=pauses,
        abandoned_patterns=_abandoned_patterns(crawl, counts),
        may_lack_rows=_outputs_lacking_rows(snapshot, counts),
        refused_items=records.refused_items().count() if counts.drained else 0,
        recent_coverage=coverage,
        shortfalls=[with_examples(crawl, each) for each in shortfalls(coverage, expected)],
        is_blank=is_blank,
    )


def look_again(view: CrawlView) -> CrawlView:
    """At Redis, but not at the hosts."""
    return look(view.crawl.reloaded(), view.snapshot, view.desired)


def view_of(snapshot: Snapshot, spider: str) -> CrawlView:
    """Of the spider's lasting crawl."""
    return look(Crawl.of(snapshot, spider), snapshot)


def views_of(snapshot: Snapshot, spiders: Iterable[str]) -> list[CrawlView]:
    """Quicker than `view_of` for each, as in a project of many spiders most have only runs."""
    crawls = [Crawl.of(snapshot, spider) for spider in spiders]
    blank = snapshot.fleet.store.are_blank(crawl.records for crawl in crawls)
    return [
        # One with workers must be measured after its slots have been read.
        look(crawl, snapshot, is_blank=is_blank and crawl.name not in snapshot.desired)
        for crawl, is_blank in zip(crawls, blank, strict=True)
    ]


def view_of_run(snapshot: Snapshot, run: Run, attempt: int | None = None) -> CrawlView:
    return look(Crawl.of_run(snapshot.fleet, run, attempt), snapshot)


def find_crawl(fleet: Context, spider: str) -> CrawlView:
    """A lasting crawl as Redis alone shows it. No host is asked."""
    snapshot = take_snapshot(fleet, ())
    if snapshot.release:  # Without one, only a host could tell which spiders there are.
        snapshot.require_spider(spider)
    return view_of(snapshot, spider)


def given_count(desired: DesiredState, host: Host) -> Workers | None:
    """The -n of this or an earlier `start`."""
    for name in host.names:
        if name in desired.auto_hosts:
            return "auto"
        if name in desired.workers:
            return desired.workers[name]
    return None


def excluded_domains(crawl: Crawl) -> Matcher:
    return Matcher(rule for rule in crawl.records.exclusions.rules() if rule.kind == "domain")


def _rests(crawl: Crawl, now: float) -> tuple[int, list[Rest]]:
    (count, found), excluded = crawl.records.rests.current(now, MAX_RESTS), excluded_domains(crawl)
    rests = [rest for rest in found if excluded.rule_for_site(rest.site or "") is None]
    return count - len(found) + len(rests), rests


def _pauses(crawl: Crawl, now: float, rests: list[Rest]) -> tuple[int, list[Hold]]:
    """Rests are holds too, and so is each host's turn to probe."""
    count, holds = crawl.records.lines.held(now, MAX_RESTS)
    resting = {rest.site or WHOLE_CRAWL for rest in rests if not rest.has_retry_after}
    if not (pauses := [hold for hold in holds if not (hold.host or hold.site in resting)]):
        return count, []
    excluded = excluded_domains(crawl)
    return count, [pause for pause in pauses if not excluded.rule_for_site(pause.site)]


def _abandoned_patterns(crawl: Crawl, counts: Counts) -> list[str]:
    """Those of `fleet exclude --match` that workers found too slow, unless they were undone."""
    slow = counts.counters_of("slow_rule")
    rules = crawl.records.exclusions.rules() if slow else {}
    return [pattern for pattern in slow if Rule("match", pattern) in rules]


def _outputs_lacking_rows(snapshot: Snapshot, counts: Counts) -> list[str]:
    alive, opened = snapshot.workers_by_job, counts.open_pipelines
    # The counts can be newer than the snapshot, which knows of no worker that began after it.
    if not (dead := [job for job, at in opened.items() if job not in alive and at < snapshot.now]):
        return []
    beats = (record.heartbeat for record in snapshot.fleet.store.jobs.get(dead).values())
    names = {name for beat in beats if beat for name in beat.open_pipelines}
    return sorted(map(snapshot.fleet.inventory.redact, names)) or ["Its pipelines"]


def _stays_idle(worker: Worker) -> bool:
    """As when a `spider_idle` handler raises DontCloseSpider."""
    return not worker.stopping and bool(worker.heartbeat and worker.heartbeat.idle_seconds)


def _was_just_heard(worker: Worker) -> bool:
    """Scrapyd lists a job for as long as any process that it started, such as a browser."""
    silent = worker.record.silent_seconds if worker.record else None
    return silent is not None and silent < SILENT_AFTER_SECONDS
