"""The runs as of one snapshot. Of the thousands that may be kept, only those in view are read."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from fleet.control.loop import up_to_date
from fleet.jobs.snapshot import Snapshot
from fleet.results import values_of
from fleet.runs.placement import in_turn
from fleet.runs.record import Series, with_details_so_far
from fleet.runs.report import ChangesStatus, RunStatus, report
from fleet.store.project.runs import Run, Totals

# How far back a spider's runs are searched for those with certain arguments.
SEARCHED_RUNS = 1000
# How many of them are listed.
ENDED_RUNS, GOING_RUNS = 100, 20

Arguments = dict[str, str]


@dataclass
class Known:
    """It outlives snapshots, so that a search reads only new runs."""

    arguments: dict[str, dict[str, Arguments]] = field(default_factory=dict)  # By spider and id.
    unnoted: dict[str, str] = field(default_factory=dict)  # What the index of series lacks.


@dataclass(frozen=True)
class RunHistory:
    """`live` are the runs whose records can be behind, brought up to date. The oldest is first."""

    snapshot: Snapshot
    live: dict[str, Run]
    known: Known

    @classmethod
    def of(cls, snapshot: Snapshot, lasting: Iterable[str], known: Known) -> "RunHistory":
        """`lasting` are the spiders that have a lasting crawl."""
        stored = snapshot.fleet.store.runs
        started = filter(None, map(stored.of_crawl, lasting))
        runs = {run.id: run for run in (*stored.open(), *started)}
        return cls(snapshot, {run.id: run for run in up_to_date(snapshot, runs.values())}, known)

    def going(self, spider: str) -> list[Run]:
        return self._going.get(spider, [])

    @cached_property
    def _going(self) -> dict[str, list[Run]]:
        by_spider = defaultdict(list)
        for run in self.live.values():
            if run.is_going:
                by_spider[run.spider].append(run)
        return by_spider

    def ended_ids(self, spider: str, limit: int) -> list[str]:
        """The latest first."""
        going = {run.id for run in self.going(spider)}
        ids = self.snapshot.fleet.store.runs.ids(spider, limit + len(going), self.snapshot.now)
        return [run_id for run_id in ids if run_id not in going][:limit]

    def get(self, ids: Collection[str]) -> list[Run]:
        stored = self.snapshot.fleet.store.runs.get(each for each in ids if each not in self.live)
        return [run for each in ids if (run := self.live.get(each) or stored.get(each))]

    def find(self, run_id: str) -> Run | None:
        runs = self.snapshot.fleet.store.runs
        return next(filter(runs.is_kept, self.get([run_id.lower()])), None)

    def arguments(self, spider: str) -> dict[str, Arguments]:
        """Of the spider's ended runs, by id. The latest first."""
        ids, known = self.ended_ids(spider, SEARCHED_RUNS), self.known.arguments.get(spider, {})
        # A crawl can be resumed with other arguments.
        unsure = [each for each in ids if each not in known or each in self.live]
        found = known | {run.id: run.args_as_written for run in self.get(unsure)}
        self.known.arguments[spider] = {each: found[each] for each in ids if each in found}
        return self.known.arguments[spider]

    def latest_of_each(self) -> list[Run]:
        """Of each spider and arguments. The latest first."""
        sure = {each: note for each, note in self.known.unnoted.items() if each not in self.live}
        series = Series(self.snapshot.fleet.store, unnoted=sure)
        self.known.unnoted = series.unnoted
        return [self.live.get(run.id, run) for run in series.latest()]


@dataclass(frozen=True)
class RunRow(Totals):
    """A run without its checks and fields. Its `verdict` is its outcome, or "rejected"."""

    id: str
    spider: str
    args: dict[str, str]
    verdict: str
    started_at: float | None
    seconds: float | None
    items_change: int | None
    warnings: int
    broken: bool
    is_empty: bool
    replay_of: str | None
    repaired_by: str | None
    changes: ChangesStatus | None

    @classmethod
    def of(cls, run: RunStatus) -> "RunRow":
        return cls(
            *(run.id, run.spider, run.args, run.verdict, run.started_at, run.seconds),
            items_change=run.items_change,
            warnings=len(run.warnings),
            broken=run.broken,
            is_empty=run.is_empty,
            replay_of=run.replay_of,
            repaired_by=run.repaired_by,
            changes=run.changes,
            **values_of(Totals, run),
        )


@dataclass(frozen=True)
class RunsView:
    """`alike` are the ended runs with the arguments of `run`, the oldest first."""

    rows: list[RunRow]
    has_more: bool
    run: RunStatus | None
    alike: list[RunRow]


def default_run(history: RunHistory, spider: str, broken: Sequence[str]) -> Run | None:
    """One that is running, or else the first of the `broken`, or else the last."""
    going = in_turn(history.going(spider))
    running = sorted((r for r in going if r.outcome == "running"), key=lambda r: r.kind != "start")
    ended = history.get(broken[:1] or history.ended_ids(spider, 1))
    return next(iter(running or ended or going), None)


def runs_view(history: RunHistory, spider: str, shown: Run | None) -> RunsView:
    going, arguments = in_turn(history.going(spider)), history.arguments(spider)
    listed = [*(run.id for run in going[:GOING_RUNS]), *list(arguments)[:ENDED_RUNS]]
    series = shown and shown.args_as_written
    alike = [each for each, args in arguments.items() if args == series][:ENDED_RUNS]
    if shown and shown.id not in listed:
        listed.append(shown.id)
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
