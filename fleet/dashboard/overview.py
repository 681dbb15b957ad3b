"""All spiders at a glance: how last night's runs ended, and a row for each spider."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from fleet.crawls.status import LatestRuns, SpiderStatus
from fleet.dashboard.runs import RunHistory
from fleet.runs.lookup import broken_among
from fleet.runs.report import RunStatus, Tally, grouped_by_reason, report

# Last night is this long, and ends with the latest run.
NIGHT_SECONDS = 24 * 3600
_GOING = ("running", "queued", "crawling", "stalled")
_FIGURES = (
    *("workers", "start_urls", "queue", "in_flight", "dupefilter"),
    *("pages", "items", "failed", "pages_per_second", "items_per_second"),
)


@dataclass(frozen=True)
class LatestOfEach:
    """The latest run of each spider and arguments, and any that is going. The latest is first."""

    runs: list[RunStatus] = field(default_factory=list)
    broken: list[RunStatus] = field(default_factory=list)
    ended_at: dict[str, float] = field(default_factory=dict)  # By id.

    @classmethod
    def of(cls, history: RunHistory) -> "LatestOfEach":
        fleet, latest = history.snapshot.fleet, history.latest_of_each()
        broken = {run.id for run in broken_among(fleet, latest)}
        going = [run for run in history.live.values() if run.is_going]
        runs = report(fleet, list({run.id: run for run in (*latest, *going)}.values()))
        ends = {run.id: run.ended_at or run.created_at for run in latest if not run.is_going}
        return cls(runs, [run for run in runs if run.id in broken], ends)


# Last night


@dataclass(frozen=True)
class NightRun:
    """`ended_at` is given only for a run that is older than last night."""

    id: str
    spider: str
    args: dict[str, str]
    reason: str | None
    ended_at: float | None


@dataclass(frozen=True)
class Night:
    """`broken` is grouped by reason, and has runs of any age, as they still need someone."""

    counts: Tally
    broken: list[list[NightRun]]
    empty: list[NightRun]
    began_at: float | None
    ended_at: float | None


def last_night(latest: LatestOfEach, now: float) -> Night | None:
    if not latest.runs:
        return None
    going = any(run.is_going for run in latest.runs)
    end = now if going else max(latest.ended_at.values())
    older = {run_id: at for run_id, at in latest.ended_at.items() if at <= end - NIGHT_SECONDS}
    recent = [run for run in latest.runs if run.id not in older]
    empty = [run for run in recent if run.is_empty and not run.broken]

    def listed(runs: Sequence[RunStatus]) -> list[NightRun]:
        return [
            NightRun(run.id, run.spider, run.args, run.reason, older.get(run.id))
            for run in sorted(runs, key=lambda run: run.label)
        ]

    return Night(
        counts=replace(Tally.of(recent), broken=len(latest.broken), empty=len(empty)),
        broken=list(map(listed, grouped_by_reason(latest.broken))),
        empty=listed(empty),
        began_at=min((run.started_at for run in recent if run.started_at), default=None),
        ended_at=None if going else end,
    )


# The spiders


@dataclass(frozen=True)
class SpiderRow:
    """`states` has the most pressing first. `outcomes` and `ended_at` are of its latest runs."""

    name: str
    states: list[str]
    outcomes: dict[str, int]
    ended_at: float | None
    warnings: int
    figures: dict[str, object]


def spider_rows(
    spiders: Sequence[SpiderStatus], latest: LatestOfEach, night: Night | None
) -> list[SpiderRow]:
    """The broken first, then the busy. A spider that is not deployed can be broken too."""
    broken, runs_of = {run.spider for run in latest.broken}, defaultdict(list)
    for run in latest.runs:
        runs_of[run.spider].append(run)
    empty = {name for name, runs in runs_of.items() if runs[0].is_empty and not runs[0].broken}
    empty.update(run.spider for run in (night.empty if night else ()))
    by_name = {name: SpiderStatus(name, 0) for name in broken} | {s.name: s for s in spiders}

    def rank(spider: SpiderStatus) -> tuple[object, ...]:
        name, shown = spider.name, _shown(spider)
        claims = [name in broken, shown.workers, spider.has_lasting_crawl, shown.state == "queued"]
        return *(not claim for claim in (*claims, name in empty, runs_of[name])), name

    def row(spider: SpiderStatus) -> SpiderRow:
        name, shown = spider.name, _shown(spider)
        last = next((run for run in runs_of[name] if not run.is_going), None)
        outcomes, ended_at = ({last.verdict: 1}, latest.ended_at[last.id]) if last else ({}, None)
        if isinstance(shown, LatestRuns):
            outcomes, ended_at = shown.outcomes, shown.ended_at
        states = [shown.state]
        if name in broken:  # Which says more than how its other runs ended.
            states = ["broken", *(state for state in states if state in _GOING)]
        return SpiderRow(
            name,
            states + ["no items"] * (name in empty),
            outcomes,
            ended_at,
            warnings=len(last.warnings) if last and ended_at and name not in broken else 0,
            figures=_figures(shown),
        )

    return list(map(row, sorted(by_name.values(), key=rank)))


def _shown(spider: SpiderStatus) -> SpiderStatus | LatestRuns:
    """Its latest runs if it has no lasting crawl, or while only they have workers."""
    runs = spider.latest_runs
    if runs and (not spider.has_lasting_crawl or (runs.state == "running" and not spider.workers)):
        return runs
    return spider


def _figures(shown: SpiderStatus | LatestRuns) -> dict[str, object]:
    shape = shown.dupefilter_shape if isinstance(shown, SpiderStatus) else None
    is_estimate = shape is not None and shape.kind == "bloom"
    return {name: getattr(shown, name) for name in _FIGURES} | {"is_estimate": is_estimate}
