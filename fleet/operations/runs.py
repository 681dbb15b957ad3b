"""List runs, latest first, or show one. Looking changes nothing."""

from dataclasses import dataclass, replace

from fleet.context import Context
from fleet.crawls.snapshot import find_crawl, take_snapshot
from fleet.results import Result
from fleet.runs.crawl import crawl_of, find_run
from fleet.runs.figures import summed_stats
from fleet.runs.looking import up_to_date
from fleet.runs.report import RunStatus, report
from fleet.store.project.runs import Run


@dataclass(frozen=True)
class RunList(Result):
    """`older` runs are kept too, beyond the limit."""

    runs: list[RunStatus]
    older: int = 0


def list_runs(fleet: Context, spider: str | None, limit: int | None) -> RunList:
    ids = fleet.store.runs.ids(spider)
    if spider and not ids:
        find_crawl(fleet, spider)  # Which refuses a misspelled name.
    runs = _as_they_stand(fleet, list(fleet.store.runs.get(ids[:limit]).values()))
    return RunList(report(fleet, runs), len(ids) - len(runs))


def show_run(fleet: Context, spider: str | None, typed: str) -> RunList:
    [run] = _as_they_stand(fleet, [find_run(fleet, spider, typed)])
    if run.outcome == "running":
        by_job = crawl_of(take_snapshot(fleet, ()), run).records.stats.by_job()
        run = replace(run, stats=summed_stats(by_job.values()))
    return RunList(report(fleet, [run], with_stats=True))


def _as_they_stand(fleet: Context, runs: list[Run]) -> list[Run]:
    hosts = fleet.hosts if any(run.outcome == "running" for run in runs) else ()
    return up_to_date(take_snapshot(fleet, hosts), runs)
