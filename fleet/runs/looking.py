"""Runs as they stand now, though nobody may have recorded that yet. Looking changes nothing."""

from collections.abc import Iterable
from dataclasses import replace

from fleet.context import Context
from fleet.crawls.fields import field_warnings
from fleet.crawls.snapshot import Snapshot, take_snapshot
from fleet.runs.attempt import as_it_stands
from fleet.runs.crawl import RunCrawl, crawl_of
from fleet.runs.figures import with_details
from fleet.runs.placement import in_turn
from fleet.runs.started import as_crawled, expects_no_workers
from fleet.store.project.runs import Run


def snapshot_for(fleet: Context, runs: list[Run]) -> Snapshot:
    """The hosts are asked only if one of the runs is running."""
    hosts = fleet.hosts if any(run.outcome == "running" for run in runs) else ()
    return take_snapshot(fleet, hosts)


def up_to_date(snapshot: Snapshot, runs: Iterable[Run]) -> list[Run]:
    runs, store = list(runs), snapshot.fleet.store
    spiders = {run.spider for run in runs if run.kind == "start"}
    current = {run.id for run in map(store.runs.of_crawl, spiders) if run}
    return [_up_to_date(snapshot, run, is_current=run.id in current) for run in runs]


def going_runs(snapshot: Snapshot, spider: str | None) -> list[Run]:
    """A crawl that `start` began has its row among the spiders."""
    runs = [run for run in snapshot.fleet.store.runs.going() if spider in (None, run.spider)]
    going = [_with_warnings(snapshot, run) for run in up_to_date(snapshot, runs) if run.is_going]
    return in_turn(going)


def with_details_so_far(snapshot: Snapshot, run: Run) -> Run:
    """A run that has ended has them on record."""
    return with_details(run, crawl_of(snapshot, run)) if run.outcome == "running" else run


def _up_to_date(snapshot: Snapshot, run: Run, *, is_current: bool) -> Run:
    if run.kind == "run":
        return as_it_stands(RunCrawl.of(snapshot, run)) if run.outcome == "running" else run
    if is_current:
        crawl = snapshot.crawl(run.spider)
        return as_crawled(crawl, run, is_deserted=expects_no_workers(crawl))
    # Its crawl was cleared by something that knows nothing of runs.
    return replace(run, outcome="stopped", ended_at=run.started_at) if run.is_going else run


def _with_warnings(snapshot: Snapshot, run: Run) -> Run:
    if run.outcome != "running" or not snapshot.fleet.inventory.spider(run.spider).expect.filled:
        return run
    return replace(run, warnings=[*run.warnings, *field_warnings(RunCrawl.of(snapshot, run))])
