"""The crawl of one attempt at a run, and finding the run that an operator means."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from fleet.context import Context
from fleet.crawls.crawl import Crawl
from fleet.crawls.snapshot import Snapshot, find_crawl, take_snapshot
from fleet.crawls.workers import Worker
from fleet.errors import UsageError
from fleet.inventory import Host
from fleet.jobs.slots import slots_of
from fleet.store.crawl.records import CrawlRecords
from fleet.store.project.jobs import JobSpec
from fleet.store.project.runs import Run
from fleet.store.project.spiders import DesiredState, Keys

LAST = "last"
# No worker crawls this attempt. It holds the seeds, of which each real one gets a copy.
SEEDS_ATTEMPT = 0


@dataclass(frozen=True)
class RunCrawl(Crawl):
    run: Run
    attempt: int

    @classmethod
    def of(cls, snapshot: Snapshot, run: Run, attempt: int | None = None) -> Self:
        attempt = max(1, run.attempts) if attempt is None else attempt
        desired = DesiredState(run.args, run.settings, run.placement)
        return cls(snapshot, run.spider, None, desired, run, attempt).refreshed()

    @property
    def id(self) -> str:
        return self.run.crawl_of(self.attempt)

    @property
    def run_id(self) -> str:
        return self.run.id

    @property
    def release(self) -> str:
        """An attempt keeps the release that it began with."""
        is_waiting = self.run.outcome == "queued"
        return super().release if is_waiting or not self.run.release else self.run.release

    def refreshed(self) -> Self:
        return replace(self, info=self.fleet.store.runs.info(self.id))

    @cached_property
    def records(self) -> CrawlRecords:
        store = self.fleet.store
        keys = self.info.keys if self.info else Keys.of_run(store.names.crawl(self.id))
        return store.crawl(self.id, keys)

    @property
    def keys_guessed(self) -> bool:
        return False

    @cached_property
    def workers(self) -> list[Worker]:
        own = (worker for worker in self.snapshot.workers if worker.run == self.run.id)
        return [worker for worker in own if worker.spec and worker.spec.run == self.id]

    @property
    def begins_with_one_worker(self) -> bool:
        """Another job of the spider may be writing a feed of the same name."""
        others = (w for w in self.snapshot.workers_of(self.name) if w.record and not w.stopping)
        return self.run.workers == 1 and not (self.run.resumes or self.run.siblings or any(others))

    def spec_for(self, host: Host, release: str | None = None) -> JobSpec:
        return replace(super().spec_for(host, release), run=self.id, shared=self.run.workers > 1)

    def delete(self) -> None:
        self.records.delete([slot.job for slot in slots_of(self, self.run.placement)])
        self.fleet.store.slots.forget(self.id, self.run.placement)
        if self.attempt == SEEDS_ATTEMPT:  # Which lasts for as long as another may follow.
            self.fleet.store.runs.forget_deliveries(self.id)


def crawl_of(snapshot: Snapshot, run: Run) -> Crawl:
    return RunCrawl.of(snapshot, run) if run.kind == "run" else snapshot.crawl(run.spider)


def find_run(fleet: Context, spider: str | None, typed: str) -> Run:
    """By its id, or the spider's last."""
    runs = fleet.store.runs
    if typed.lower() == LAST:
        if latest := runs.latest(spider, 1):
            return latest[0]
        whose = find_crawl(fleet, spider).name if spider else fleet.inventory.project.name
        raise UsageError(f"{whose} has no runs yet.", "Begin one with `fleet run`.")
    run = runs.find(typed.lower())
    if run is None or not runs.is_kept(run):
        raise UsageError(
            f"There is no run '{typed}'.",
            "`fleet runs` lists those that were neither pruned nor lost in a restart of Redis.",
        )
    if spider not in (None, run.spider):
        raise UsageError(
            f"Run {run.id} is of the spider {run.spider}, not {spider}.", "Leave the spider out."
        )
    return run


def chosen_crawl(fleet: Context, spider: str | None, run: str | None) -> Crawl:
    """What SPIDER and --run name, as Redis alone shows it."""
    if run is None:
        point_to_runs(fleet, spider := required(spider))
        return find_crawl(fleet, spider)
    found = find_run(fleet, spider, run)
    if found.kind == "run":
        return RunCrawl.of(take_snapshot(fleet, ()), found)
    current = fleet.store.runs.of_crawl(found.spider)
    if current is None or current.id != found.id:
        raise UsageError(
            f"Run {found.id} was begun by `fleet start`, and only its counts outlive its crawl.",
            f"`fleet runs --run {found.id}` shows them. Leave --run out for today's crawl.",
        )
    return find_crawl(fleet, found.spider)


def point_to_runs(fleet: Context, spider: str) -> None:
    """Without --run, a command looks at the spider's own crawl, which its runs leave empty."""
    if fleet.store.runs.ids(spider, 1) and spider not in fleet.store.spiders.desired_states():
        fleet.operator.warn(
            f"`fleet start` has begun no crawl of {spider}. For its latest run, add --run last."
        )


def required(spider: str | None) -> str:
    if spider is None:
        raise UsageError("No spider was named.", "Name one, or give --run ID.")
    return spider
