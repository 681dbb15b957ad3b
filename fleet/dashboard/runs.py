"""What the page shows of runs: a line for each spider, one spider's history, and one run."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleet.crawls.status import SpiderStatus, crawl_figures
from fleet.crawls.view import view_of_run
from fleet.dashboard.run_history import RunHistory
from fleet.runs.placement import in_turn
from fleet.runs.record import with_details_so_far
from fleet.runs.report import RunStatus, report
from fleet.store.project.runs import Run

ENDED_RUNS = 100
GOING_RUNS = 20


@dataclass(frozen=True)
class RunRow:
    """A run without its checks and fields. Its `verdict` is its outcome, or "rejected"."""

    id: str
    spider: str
    args: dict[str, str]
    verdict: str
    started_at: float | None
    seconds: float | None
    pages: int | None
    items: int | None
    items_change: int | None
    failed: int | None
    remaining: int | None
    warnings: int

    @classmethod
    def of(cls, run: RunStatus) -> "RunRow":
        return cls(
            *(run.id, run.spider, run.args, run.verdict, run.started_at, run.seconds),
            *(run.pages, run.items, run.items_change, run.failed, run.remaining),
            warnings=len(run.warnings),
        )


@dataclass(frozen=True)
class SpiderRuns:
    """`running` has the crawls of the runs that `fleet run` began, by id."""

    running: dict[str, SpiderStatus]
    queued: int
    last: RunRow | None


@dataclass(frozen=True)
class RunsView:
    """`alike` are the ended runs with the arguments of `run`, the oldest first."""

    rows: list[RunRow]
    has_more: bool
    run: RunStatus | None
    alike: list[RunRow]


def overview(history: RunHistory) -> dict[str, SpiderRuns]:
    snapshot = history.snapshot
    ids = [each for spider in snapshot.spiders for each in history.ended_ids(spider, 1)]
    last = {row.spider: row for row in _rows(history, history.get(ids))}

    def of_spider(spider: str) -> SpiderRuns:
        going = [run for run in history.going(spider) if run.kind == "run"]
        running = [run for run in going if run.outcome == "running"]
        crawls = {run.id: crawl_figures(view_of_run(snapshot, run)) for run in running}
        return SpiderRuns(crawls, len(going) - len(running), last.get(spider))

    return {spider: of_spider(spider) for spider in snapshot.spiders}


def shown_run(history: RunHistory, spider: str, asked: str | None) -> Run | None:
    """The one that was asked for. If none was, one that is running, or else the last."""
    if asked:
        run = history.find(asked)
        return run if run and run.spider == spider else None
    going = in_turn(history.going(spider))
    running = sorted((r for r in going if r.outcome == "running"), key=lambda r: r.kind != "start")
    return next(iter(running or history.get(history.ended_ids(spider, 1)) or going), None)


def runs_view(history: RunHistory, spider: str, shown: Run | None) -> RunsView:
    going, arguments = in_turn(history.going(spider)), history.arguments(spider)
    listed = [*(run.id for run in going[:GOING_RUNS]), *list(arguments)[:ENDED_RUNS]]
    alike = [each for each, args in arguments.items() if shown and args == shown.args][:ENDED_RUNS]
    rows = {row.id: row for row in _rows(history, history.get({*listed, *alike}))}
    began = [rows[each] for each in alike if each in rows and rows[each].started_at]
    return RunsView(
        rows=[rows[each] for each in listed if each in rows],
        has_more=len(going) + len(arguments) > len(listed),
        run=in_detail(history, [shown])[0] if shown else None,
        alike=sorted(began, key=lambda row: row.started_at or 0),
    )


def in_detail(history: RunHistory, runs: Sequence[Run]) -> list[RunStatus]:
    """With the coverage so far of those that are running."""
    snapshot = history.snapshot
    return report(snapshot.fleet, [with_details_so_far(snapshot, run) for run in runs])


def _rows(history: RunHistory, runs: Sequence[Run]) -> list[RunRow]:
    return list(map(RunRow.of, report(history.snapshot.fleet, runs)))
