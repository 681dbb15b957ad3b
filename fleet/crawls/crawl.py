"""The handle of a crawl: where its records are, and the changes that are made from outside it."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from redis import ResponseError

from fleet.context import Context
from fleet.errors import UsageError
from fleet.inventory import Spider
from fleet.jobs.snapshot import Snapshot
from fleet.storage.pages import KeptPages
from fleet.store.crawl.records import Counts, CrawlRecords
from fleet.store.files import parcels_of
from fleet.store.project.runs import Run
from fleet.store.project.spiders import DesiredState, FeedOptions, Keys, SpiderInfo

# No worker crawls this attempt. It holds the seeds, of which each real one gets a copy.
SEEDS_ATTEMPT = 0


@dataclass(frozen=True)
class Crawl:
    """A spider's lasting crawl, or one attempt at a finite `run`. A `CrawlView` says how it stands.

    `info` names its keys, and is None until the spider has been built on a host.
    """

    fleet: Context
    name: str
    info: SpiderInfo | None = None
    run: Run | None = None
    attempt: int = 0

    @classmethod
    def of(cls, snapshot: Snapshot, spider: str) -> Self:
        return cls(snapshot.fleet, spider, snapshot.infos.get(spider))

    @classmethod
    def of_run(cls, fleet: Context, run: Run, attempt: int | None = None) -> Self:
        """Its latest attempt, unless one is given. A run of `start` has the lasting crawl."""
        if run.kind == "start":
            return cls(fleet, run.spider).reloaded()
        attempt = max(1, run.attempts) if attempt is None else attempt
        return cls(fleet, run.spider, None, run, attempt).reloaded()

    def reloaded(self) -> Self:
        """With the spider info that Redis has now."""
        store = self.fleet.store
        info = store.runs.info(self.id) if self.run else store.spiders.info(self.name)
        return replace(self, info=info)

    @property
    def id(self) -> str:
        """What its records in Redis are named by."""
        return self.run.crawl_of(self.attempt) if self.run else self.name

    @property
    def run_id(self) -> str | None:
        return self.run.id if self.run else None

    @property
    def config(self) -> Spider:
        """The spider's table in the inventory."""
        return self.fleet.inventory.spider(self.name)

    @cached_property
    def keys(self) -> Keys:
        """Those in the spider info, or else the inventory, or else the default names."""
        if self.run:
            return (
                self.info.keys if self.info else Keys.of_run(self.fleet.store.names.crawl(self.id))
            )
        named = _keys_in(self.config)
        weak, strong = (named, self.info.keys) if self.info else (Keys.default(self.name), named)
        return replace(weak, **{role: key for role, key in vars(strong).items() if key})

    @property
    def keys_guessed(self) -> bool:
        is_named = replace(_keys_in(self.config), start_type=None) != Keys()
        return not (self.run or self.info or is_named)

    @cached_property
    def records(self) -> CrawlRecords:
        return self.fleet.store.crawl(self.id, self.keys)

    def latest_feed(self) -> FeedOptions:
        """The spider's export settings, which are in Redis before its first item is."""
        info = self.reloaded().info
        return replace(info.feed if info else FeedOptions(), types=self.records.coverage.types())

    def latest_desired(self) -> DesiredState:
        """`stop` does not wait long for the lock, so it can change this under any command."""
        return self.fleet.store.spiders.desired_states().get(self.name, DesiredState())

    def save_desired(self, desired: DesiredState) -> None:
        self.fleet.store.spiders.save_desired_state(self.name, desired)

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
            with suppress(ResponseError):  # A full Redis must not keep workers from stopping.
                self.save_desired(replace(desired, started_hosts=left, pools=pools))

    def jobs_holding_work(self) -> set[str]:
        return set(map(_job_of, self.records.lease_deadlines())) if self.info else set()

    def hand_back(self, jobs: Collection[str]) -> None:
        """Put the work that these ended jobs held back in the queue."""
        if jobs and self.info:
            holders = self.records.lease_deadlines()
            self.records.hand_back([holder for holder in holders if _job_of(holder) in jobs])

    def recover_work(self, snapshot: Snapshot, ended: Collection[str] = ()) -> None:
        """Hand back the work of every dead worker now, without waiting for its lease to expire."""
        if self.info is None:
            return
        store, deadlines = self.fleet.store, self.records.lease_deadlines()
        alive = snapshot.workers_by_job.keys() - set(ended)
        records, answering = store.jobs.get(map(_job_of, deadlines)), snapshot.answering
        # A host that answered has listed its live jobs, but not one that has started since.
        unlisted = {
            job
            for job, record in records.items()
            if record.spec and record.spec.host in answering
            if (record.seen_at or 0) < snapshot.began
        }
        gone, now = {*ended, *unlisted}, store.now()
        dead = [h for h, deadline in deadlines.items() if _job_of(h) in gone or deadline < now]
        self.records.hand_back([holder for holder in dead if _job_of(holder) not in alive])

    def forget_files(self) -> None:
        """Those that have not been delivered. They stay on the hosts' disks."""
        self.records.files.delete()
        if parcels := self.fleet.storage.list(parcels_of(self.id)):
            self.fleet.storage.delete(parcels)

    def delete(self) -> None:
        """All of an attempt at a run, which shares no key with any other."""
        store, hosts = self.fleet.store, self.run.placement if self.run else {}
        self.records.delete(
            [job for jobs in store.slots.of(self.id, hosts).values() for job in jobs]
        )
        self.forget_files()
        store.slots.forget(self.id, hosts)
        if self.run:
            KeptPages(store, self.fleet.storage, self.id, self.run.id).delete()
        if self.attempt == SEEDS_ATTEMPT:  # Which lasts for as long as another may follow.
            store.runs.forget_deliveries(self.id)


def _keys_in(config: Spider) -> Keys:
    return Keys(
        start=config.start_key,
        start_type=config.start_key_type,
        queue=config.queue_key,
        dupefilter=config.dupefilter_key,
        items=config.items_key,
    )


def _job_of(holder: str) -> str:
    """Where processes can share a job id, each adds a suffix to hold a lease of its own."""
    return holder.partition("~")[0]


def refuse_wrong_types(counts: Counts) -> None:
    for wrong in counts.wrong_types:
        raise wrong_type_error(wrong.key, wrong.found, wrong.expected)


def wrong_type_error(key: str, found: str | None, expected: str) -> UsageError:
    cause, fix = describe_wrong_type(key, found, expected)
    return UsageError(f"{cause} Nothing was written.", fix)


def describe_wrong_type(key: str, found: str | None, expected: str) -> tuple[str, str]:
    return (
        f"The Redis key {key} is a {found}, and the spider needs a {expected} there.",
        "Rename or delete that key, or change the spider's settings to match it.",
    )
