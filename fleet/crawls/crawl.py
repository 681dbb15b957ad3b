"""One spider's crawl: its keys, its guarantees, its desired state and its workers."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal, Self

from redis import ResponseError

from fleet.context import Context
from fleet.crawls.workers import Worker
from fleet.errors import UsageError
from fleet.inventory import Host, Spider
from fleet.inventory.workers import Workers
from fleet.specs import inputs_of, spec_for
from fleet.store.crawl.coverage import Coverage
from fleet.store.crawl.drops import FATAL_CLOSE_REASONS
from fleet.store.crawl.exclusions import Matcher
from fleet.store.crawl.peek import KeySize
from fleet.store.crawl.records import SCRAPED_ITEMS, Counts, CrawlRecords
from fleet.store.crawl.rests import Rest
from fleet.store.project.jobs import SILENT_AFTER_SECONDS, JobSpec
from fleet.store.project.spiders import DesiredState, FeedOptions, Keys, SpiderInfo

if TYPE_CHECKING:
    from fleet.crawls.snapshot import Snapshot

CrawlState = Literal["crawling", "stalled", "paused", "done", "idle", "unknown"]
MAX_RESTS = 100


@dataclass(frozen=True)
class Crawl:
    """A crawl as one snapshot saw it. `info` is None until the spider has been built on a host."""

    snapshot: "Snapshot"
    name: str
    info: SpiderInfo | None
    desired: DesiredState

    @property
    def id(self) -> str:
        """What its records in Redis are named by."""
        return self.name

    @property
    def run_id(self) -> str | None:
        """Of the run that it is an attempt at."""
        return None

    @property
    def fleet(self) -> Context:
        return self.snapshot.fleet

    @property
    def config(self) -> Spider:
        """The spider's table in the inventory."""
        return self.fleet.inventory.spider(self.name)

    @property
    def release(self) -> str:
        return (self.snapshot.release or self.fleet.release_with(self.name)).name

    @property
    def is_deployed(self) -> bool:
        return self.snapshot.release is not None and self.name in self.snapshot.release.spiders

    @property
    def was_started(self) -> bool:
        """By `start`, or by hand."""
        return self.name in self.snapshot.desired or bool(self.workers)

    @property
    def is_ordinary(self) -> bool:
        """It takes no work from Redis, so each worker that `start` gives it crawls everything."""
        return self.info is not None and not (self.keys.start or self.keys.queue)

    @property
    def is_only_for_runs(self) -> bool:
        """An ordinary spider that nobody has started needs no queue in Redis."""
        return self.is_ordinary and self.run_id is None and not self.was_started

    def refreshed(self) -> Self:
        """With the spider info and the counts that Redis has now."""
        return replace(self, info=self.fleet.store.spiders.infos().get(self.name))

    def latest_feed(self) -> FeedOptions:
        """The spider's export settings, which are in Redis before its first item is."""
        info = self.refreshed().info
        return info.feed if info else FeedOptions()

    # Keys

    @cached_property
    def records(self) -> CrawlRecords:
        """Under the keys in the spider info, or else the inventory, or else the default names."""
        named = self._keys_in_inventory
        weak, strong = (named, self.info.keys) if self.info else (Keys.default(self.name), named)
        keys = replace(weak, **{role: key for role, key in vars(strong).items() if key})
        return self.fleet.store.crawl(self.name, keys)

    @property
    def keys(self) -> Keys:
        return self.records.keys

    @property
    def keys_guessed(self) -> bool:
        return self.info is None and replace(self._keys_in_inventory, start_type=None) == Keys()

    @property
    def _keys_in_inventory(self) -> Keys:
        config = self.config
        return Keys(
            start=config.start_key,
            start_type=config.start_key_type,
            queue=config.queue_key,
            dupefilter=config.dupefilter_key,
            items=config.items_key,
        )

    @property
    def inputs(self) -> str:
        """A hash of the code, arguments and settings that a new worker would have."""
        return inputs_of(self.fleet.inventory, self.name, self.release, self.desired)

    @property
    def has_current_info(self) -> bool:
        """A failed self-test is tried again, as the hosts may have another Scrapy by now."""
        info = self.info
        return info is not None and info.inputs == self.inputs and not info.untrusted_scrapy

    # Guarantees

    @property
    def has_leases(self) -> bool:
        """Whether the worker runtime runs it, on which every guarantee rests."""
        return self.info is not None and self.info.leases

    @property
    def lacks_runtime(self) -> bool:
        """Known for certain. A spider that has never been loaded may yet have it."""
        has_none = self.info is not None and not self.has_leases
        return has_none or not self.fleet.inventory.project.runtime

    def holds_leases(self, worker: Worker) -> bool:
        if worker.heartbeat and worker.heartbeat.phase != "starting":
            return worker.heartbeat.leases
        return self.has_leases and not worker.foreign

    # Workers

    @cached_property
    def workers(self) -> list[Worker]:
        return [worker for worker in self.snapshot.workers_of(self.name) if not worker.run]

    @property
    def started_workers(self) -> list[Worker]:
        return [worker for worker in self.workers if worker.state != "pending"]

    @property
    def has_closing_workers(self) -> bool:
        """Of a crawl that is over: those that exit by themselves may yet write or send items."""
        must_close = self.counts.closes_when_done or self.counts.at_limit
        return any(
            must_close or not (self.keys.start or _stays_idle(worker))
            for worker in self.started_workers
            if self.holds_leases(worker) and _was_just_heard(worker)
        )

    def workers_on(self, host: Host) -> list[Worker]:
        return [worker for worker in self.workers if worker.host == host.name]

    @property
    def fit_hosts(self) -> list[Host]:
        """The chosen hosts that answer and have the release."""
        return [h for h in self.fleet.hosts if not self.snapshot.why_unfit(h, self.release)]

    def given_count(self, host: Host) -> Workers | None:
        """The -n of this or an earlier `start`."""
        for name in host.names:
            if name in self.desired.auto_hosts:
                return "auto"
            if name in self.desired.workers:
                return self.desired.workers[name]
        return None

    def asked_of(self, host: Host) -> Workers:
        if (given := self.given_count(host)) is not None:
            return given
        return 1 if self.is_ordinary and host.workers else host.workers

    def wanted_on(self, host: Host) -> int:
        asked = self.asked_of(host)
        return self.snapshot.room_for(self.name, host) if asked == "auto" else asked

    @cached_property
    def begins_with_one_worker(self) -> bool:
        """That worker has no other to share a feed with, and no earlier rows to overwrite."""
        started = set(self.desired.started_hosts)
        hosts = [host for host in self.fleet.inventory.hosts if host.name in started]
        is_alone = not self.workers and sum(map(self.wanted_on, hosts)) == 1
        return is_alone and not self.records.measure().all_pages

    def spec_for(self, host: Host, release: str | None = None) -> JobSpec:
        release = release or self.release
        return spec_for(self.fleet.inventory, host, self.name, release, self.desired)

    def save_desired(self) -> None:
        self.fleet.store.spiders.save_desired_state(self.name, self.desired)

    def latest_desired(self) -> DesiredState:
        """`stop` does not wait long for the lock, so it can change this under any command."""
        return self.fleet.store.spiders.desired_states().get(self.name, self.desired)

    def want_no_workers_on(self, hosts: Collection[str | None]) -> None:
        desired = self.latest_desired()
        left = [host for host in desired.started_hosts if host not in hosts]
        members = self.fleet.inventory.pools
        pools = {
            pool: sorted({*known, *members[pool].intersection(hosts)})
            for pool, known in desired.pools.items()
            # One whose hosts are all stopped gives no workers to a host that joins it.
            if any(h in left or h not in known for h in members.get(pool, set()).difference(hosts))
        }
        if (left, pools) != (desired.started_hosts, desired.pools):
            desired = replace(desired, started_hosts=left, pools=pools)
            with suppress(ResponseError):  # A full Redis must not keep workers from stopping.
                replace(self, desired=desired).save_desired()

    def hand_back(self, jobs: Collection[str]) -> None:
        """Put the work that these ended jobs held back in the queue."""
        if jobs and self.info:
            holders = self.records.lease_deadlines()
            self.records.hand_back([holder for holder in holders if _job_of(holder) in jobs])

    def recover_work(self, ended: Collection[str] = ()) -> None:
        """Hand back the work of every dead worker now, without waiting for its lease to expire."""
        if self.info is None:
            return
        store, deadlines = self.fleet.store, self.records.lease_deadlines()
        alive = {worker.job for worker in self.workers} - set(ended)
        records, answering = store.jobs.get(map(_job_of, deadlines)), self.snapshot.answering
        # A host that answered has listed its live jobs, but not one that has started since.
        unlisted = {
            job
            for job, record in records.items()
            if record.spec and record.spec.host in answering
            if (record.seen_at or 0) < self.snapshot.began
        }
        gone, now = {*ended, *unlisted}, store.now()
        dead = [h for h, deadline in deadlines.items() if _job_of(h) in gone or deadline < now]
        self.records.hand_back([holder for holder in dead if _job_of(holder) not in alive])

    def jobs_holding_work(self) -> set[str]:
        return set(map(_job_of, self.records.lease_deadlines())) if self.info else set()

    # State

    @cached_property
    def counts(self) -> Counts:
        """Read from Redis when first asked for."""
        return self.records.measure()

    @cached_property
    def recent_coverage(self) -> Coverage:
        return self.records.coverage.recent()

    @cached_property
    def rests(self) -> tuple[int, list[Rest]]:
        """How many sites and routes are resting, and up to `MAX_RESTS` of them."""
        if not self.counts.has_rested:
            return 0, []
        count, found = self.records.rests.current(self.snapshot.now, MAX_RESTS)
        rests = [rest for rest in found if not self.excludes(rest.site or "")]
        return count - len(found) + len(rests), rests

    def excludes(self, site: str) -> bool:
        return self._excluded_domains.rule_for_site(site) is not None

    @cached_property
    def _excluded_domains(self) -> Matcher:
        return Matcher(rule for rule in self.records.exclusions.rules() if rule.kind == "domain")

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

    def entries_in(self, size: KeySize) -> int | None:
        """Redis sees a Bloom filter as one string, but the filter counts its own entries."""
        is_bloom = size.key == self.keys.dupefilter and self.counts.dupefilter_shape.kind == "bloom"
        return self.counts.dupefilter if is_bloom else size.entries

    @property
    def pages(self) -> int | None:
        """Without leases, only the workers count them, and those of an earlier fleet did not."""
        is_known = self.has_leases or any(self.counts.by_workers)
        return self.counts.all_pages if is_known else None

    @property
    def has_work(self) -> bool:
        must_begin = self.info is not None and self.info.starts_once and not self.counts.has_begun
        return self.counts.remaining > 0 or must_begin

    def state(self, among: Iterable[Worker] | None = None) -> CrawlState:
        """Going by all of its workers, or only by those given."""
        state = self.state_in_redis(among)
        return "idle" if state == "done" and self.was_cut_short else state

    @cached_property
    def was_cut_short(self) -> bool:
        """Without a queue in Redis, work that is left shows only in how the workers ended."""
        if self.info is None or self.has_leases or self.keys.queue:
            return False
        store, hosts = self.fleet.store, [host.name for host in self.fleet.inventory.hosts]
        jobs = {job for slots in store.slots.of(self.name, hosts).values() for job in slots}
        ended = store.jobs.get(jobs - {worker.job for worker in self.workers}).values()
        reasons = [record.heartbeat and record.heartbeat.close_reason for record in ended]
        return any(reason in (None, "shutdown", *FATAL_CLOSE_REASONS) for reason in reasons)

    def state_in_redis(self, among: Iterable[Worker] | None = None) -> CrawlState:
        counts, workers = self.counts, list(self.workers if among is None else among)
        if self.has_work:
            if not workers:
                return "paused"
            return "stalled" if all(map(self._is_stuck, workers)) else "crawling"
        is_unclear = counts.wrong_types or counts.has_saved_frontier
        if is_unclear or not all(map(self.holds_leases, workers)):
            return "unknown"
        # Items outlive a reset, so they are a sign of a crawl only where there is no other.
        items = None if self.has_leases else counts.items
        if not (
            counts.finished or counts.dupefilter or counts.failed or items or any(counts.by_workers)
        ):
            return "idle"
        return "crawling" if workers and counts.is_anyone_busy else "done"

    def _is_stuck(self, worker: Worker) -> bool:
        if (beat := worker.heartbeat) is None:
            return False
        is_quiet = beat.quiet_seconds > self.config.stall_after
        return is_quiet or bool(beat.waiting_for) or not worker.beating


def _stays_idle(worker: Worker) -> bool:
    """As when a `spider_idle` handler raises DontCloseSpider."""
    return not worker.stopping and bool(worker.heartbeat and worker.heartbeat.idle_seconds)


def _was_just_heard(worker: Worker) -> bool:
    """Scrapyd lists a job for as long as any process that it started, such as a browser."""
    silent = worker.record.silent_seconds if worker.record else None
    return silent is not None and silent < SILENT_AFTER_SECONDS


def _job_of(holder: str) -> str:
    """Where processes can share a job id, each adds a suffix to hold a lease of its own."""
    return holder.partition("~")[0]


def refuse_wrong_types(counts: Counts) -> None:
    for wrong in counts.wrong_types:
        raise wrong_type_error(wrong.key, wrong.found, wrong.expected)


def wrong_type_error(key: str, found: str | None, expected: str) -> UsageError:
    return UsageError(
        f"The Redis key {key} is a {found}, and the spider needs a {expected} there. "
        "Nothing was written.",
        "Rename or delete that key, or change the spider's settings to match it.",
    )
