"""`status` and `wait`: how crawls and runs stand, now or once they are over."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal, Self, cast

from redis import RedisError

from fleet.context import Context
from fleet.control.controller import Ending, as_it_stands
from fleet.control.lasting import Lasting, settle
from fleet.control.loop import CrawlFollower, OnProgress, await_runs, interruption, up_to_date
from fleet.crawls.status import (
    SpiderStatus,
    crawl_figures,
    describe_time,
    time_left,
    with_item_rate,
    workers_only,
)
from fleet.crawls.view import CrawlView, find_crawl, view_of_run, views_of
from fleet.errors import Exit, FleetError
from fleet.findings.table import Shown, of_crawl, warn_of
from fleet.jobs.snapshot import Snapshot, snapshot_without_redis, take_snapshot
from fleet.jobs.workers import total_over
from fleet.releases.catalog import HostStatus, host_status
from fleet.results import Result, ResultOnHosts, as_warnings, values_of
from fleet.runs.broken import rows_lost
from fleet.runs.lookup import find_run, latest_runs, latest_runs_of, point_to_runs
from fleet.runs.placement import in_turn
from fleet.runs.report import Assessment, RunStatus, rejection, report, rounded, summed
from fleet.store.crawl.politeness import Rest
from fleet.store.project.runs import Run

# Only a run ends as `stopped`.
WaitOutcome = Literal[
    "done", "page limit", "nothing succeeded", "no workers", "timeout", "failed", "stopped"
]

_EXITS: dict[WaitOutcome, Exit] = {"done": Exit.OK, "page limit": Exit.OK, "timeout": Exit.TIMEOUT}


@dataclass(frozen=True)
class RedisStatus:
    url: str
    reachable: bool
    error: FleetError | None


@dataclass(frozen=True)
class Status(ResultOnHosts):
    project: str
    time: float
    release: str | None
    redis: RedisStatus
    hosts: list[HostStatus]
    spiders: list[SpiderStatus]
    runs: list[RunStatus] = field(default_factory=list)

    @classmethod
    def of(cls, snapshot: Snapshot, spider: str | None) -> Self:
        fleet, error = snapshot.fleet, snapshot.redis_error
        spiders = [snapshot.require_spider(spider)] if spider else snapshot.spiders
        runs = [] if error else _unfinished_runs(snapshot, spider)
        return cls(
            project=fleet.inventory.project.name,
            time=time.time(),
            release=snapshot.release.name if snapshot.release else None,
            redis=RedisStatus(fleet.inventory.redis.address, error is None, error),
            hosts=[host_status(snapshot, host, spider) for host in fleet.hosts],
            spiders=_spider_statuses(snapshot, spiders, runs),
            runs=[] if error else report(fleet, in_turn(run for run in runs if run.is_going)),
        )

    @property
    def exit(self) -> Exit:
        answered = self.redis.reachable and all(host.reachable for host in self.hosts)
        return Exit.OK if answered else Exit.PARTIAL

    def _errors(self) -> Iterator[FleetError]:
        yield from filter(None, [self.redis.error, *super()._errors()])


def status(fleet: Context, spider: str | None = None) -> Status:
    return status_in(take_snapshot(fleet, redis_optional=True), spider)


def status_in(snapshot: Snapshot, spider: str | None = None) -> Status:
    fleet = snapshot.fleet
    try:
        return Status.of(snapshot, spider)
    except RedisError as error:
        return Status.of(
            snapshot_without_redis(fleet, fleet.explain(error), snapshot.hosts), spider
        )


def watch(fleet: Context, spider: str | None, interval: float) -> Iterator[Status]:
    yield (earlier := status(fleet, spider))
    while True:
        time.sleep(interval)
        fleet = fleet.rediscovered()
        latest, before = status(fleet, spider), {each.name: each for each in earlier.spiders}
        seconds = latest.time - earlier.time
        spiders = [with_item_rate(each, before.get(each.name), seconds) for each in latest.spiders]
        yield replace(latest, spiders=spiders)
        earlier = latest


def _spider_statuses(
    snapshot: Snapshot, spiders: list[str], unfinished: list[Run]
) -> list[SpiderStatus]:
    if snapshot.redis_error:
        return [workers_only(snapshot, name, snapshot.workers_for(name)) for name in spiders]
    views = views_of(snapshot, spiders)
    runs = latest_runs_of(snapshot.fleet, views, unfinished)
    return [_spider_status(view, runs[view.name]) for view in views]


def _spider_status(view: CrawlView, runs: list[Run]) -> SpiderStatus:
    snapshot = view.snapshot
    running = [run for run in runs if run.outcome == "running"]
    crawls = {run.id: crawl_figures(view_of_run(snapshot, run)) for run in running}
    is_unused = view.is_blank and not (view.info or view.workers)
    findings = [] if is_unused else of_crawl(view, Shown.STATUS)
    return replace(
        crawl_figures(view),
        warnings=as_warnings(findings),
        findings=findings,
        latest_runs=summed(runs, crawls, snapshot.now) if runs else None,
    )


def _unfinished_runs(snapshot: Snapshot, spider: str | None) -> list[Run]:
    """Those of `fleet run` that are on record as going, as they stand now."""
    runs = [run for run in snapshot.fleet.store.runs.going() if spider in (None, run.spider)]
    return up_to_date(snapshot, runs)


@dataclass(frozen=True)
class Waited(Assessment, Result):
    """The counts are the whole crawl's, except that `fetched` is the pages since its last start."""

    spider: str
    outcome: WaitOutcome
    seconds: float = 0
    fetched: int | None = None
    seconds_left: int | None = None
    resting: list[Rest] = field(default_factory=list)
    rejection: FleetError | None = None
    detail: str | None = None  # Why it has `failed`, or has `no workers`.

    @property
    def exit(self) -> Exit:
        status = Exit.CHECK_FAILED if self.rejection else _EXITS.get(self.outcome, Exit.FAILED)
        return status or (Exit.PARTIAL if self.may_lack_rows else Exit.OK)

    @property
    def was_already_done(self) -> bool:
        return self.outcome == "done" and self.fetched == 0 and bool(self.pages)

    @property
    def summary(self) -> str:
        name, left = self.spider, f"{self.remaining or 0:,}"
        eta = f", which will take {describe_time(self.seconds_left)}" if self.seconds_left else ""
        if self.was_already_done:
            return (
                f"{name} is done, but nothing was fetched since it was last started: an earlier "
                "crawl had finished. --fresh starts over."
            )
        if self.outcome == "no workers" and self.detail:
            work = f"{left} left to crawl, and " * bool(self.remaining)
            return f"{name} has {work}no workers. {self.detail}"
        if self.outcome == "no workers" and not self.remaining:
            return f"{name}'s workers ended before they had finished. See `fleet jobs {name}`."
        return {
            "done": f"{name} is done.",
            "page limit": f"{name} is paused at its page limit, with {left} left. "
            f"`fleet start {name}` resumes it.",
            "failed": f"{name} failed. {self.detail} See `fleet failed {name}`, and `fleet retry`.",
            "nothing succeeded": f"{name} has no work, and no page succeeded.",
            "no workers": f"{name} has {left} left to crawl, and no workers. "
            f"Run `fleet start {name}`.",
            "timeout": f"{name} is not done after {self.seconds:g} s: "
            + (f"{left} left{eta}." if self.remaining else "nothing is queued, but more may come."),
        }[self.outcome]

    def _errors(self) -> Iterator[FleetError]:
        cause = rows_lost(self.may_lack_rows) if self.exit is Exit.PARTIAL else self.summary
        yield self.rejection or FleetError(cause, f"See `fleet status {self.spider}`.")


@dataclass(frozen=True)
class WaitedForRun(Waited):
    """Of several runs that were waited for, `run` is the one that went worst."""

    run: RunStatus = field(kw_only=True)
    others: list[RunStatus] = field(default_factory=list)

    @property
    def exit(self) -> Exit:
        if self.run.is_done:
            return Exit.OK if self.run.is_whole else Exit.PARTIAL
        return super().exit or Exit.FAILED

    @property
    def summary(self) -> str:
        problem = self.run.problem
        return str(problem) if problem else f"Run {self.run.id} of {self.run.label} is done."

    def _errors(self) -> Iterator[FleetError]:
        yield from filter(None, [self.run.problem])


def wait_for_run(
    fleet: Context,
    spider: str | None,
    typed: str,
    timeout: float | None,
    on_progress: OnProgress | None = None,
) -> Waited:
    run = find_run(fleet, spider, typed)
    current = fleet.store.runs.of_crawl(run.spider)
    if current and current.id == run.id:
        return wait(fleet, run.spider, timeout)
    return _wait_for_runs(fleet, [run], f"--run {run.id}", timeout, on_progress)


def _wait_for_runs(
    fleet: Context,
    runs: list[Run],
    named: str,
    timeout: float | None,
    on_progress: OnProgress | None,
) -> Waited:
    began = time.monotonic()
    if any(run.is_going for run in runs):  # Waiting for one may mean starting its workers.
        fleet.inventory.require("workers")
    try:
        runs = await_runs(fleet, runs, timeout=timeout, on_progress=on_progress)
    except KeyboardInterrupt:
        raise interruption(runs, f"Run `fleet wait {named}` again") from None
    *others, status = sorted(
        report(fleet, runs), key=lambda r: (r.is_going, r.rejected, not r.is_done, not r.is_whole)
    )
    outcome: WaitOutcome = "timeout" if status.outcome in ("queued", "running") else status.outcome
    return WaitedForRun(
        status.spider,
        outcome,
        round(time.monotonic() - began, 1),
        **values_of(Assessment, status),
        fetched=status.pages,
        rejection=status.problem if status.rejected else None,
        run=status,
        others=others,
    )


def wait(
    fleet: Context, spider: str, timeout: float | None = None, on_progress: OnProgress | None = None
) -> Waited:
    """For its lasting crawl, or if it has none, for all of its latest runs."""
    began = time.monotonic()
    with fleet.explaining_redis():
        follower = CrawlFollower(fleet, spider, _show_progress)
    runs = latest_runs(follower.view)
    if not follower.view.is_vacant:
        point_to_runs(follower.view, runs)
    if not (follower.view.is_vacant and any(run.is_going for run in runs)):
        follower.follow(timeout)  # Which allows a moment for a `start` that is just beginning.
    if follower.view.is_vacant and (runs := latest_runs(follower.view)):
        left = timeout and max(0, timeout - (time.monotonic() - began))
        return _wait_for_runs(fleet, runs, spider, left, on_progress)
    waited = _waited(follower.view, follower.ending, round(time.monotonic() - began, 1))
    with suppress(RedisError):
        # Redis has the latest figures, but only the hosts know what became of dead workers.
        view = follower.view if waited.outcome == "no workers" else find_crawl(fleet, spider)
        if follower.ending and (run := _judged_run(view)):
            missed = rejection(spider, run.id, run.checks) if run.is_rejected else None
            waited = replace(
                waited, fields=rounded(run.fields), checks=run.checks, rejection=missed
            )
    warn_of(fleet, waited.findings, spider)
    return waited


def _waited(view: CrawlView, ending: Ending | None, seconds: float) -> Waited:
    counts, pages, at_start = view.counts, view.pages, view.counts.pages_at_start
    outcome = cast(WaitOutcome, ending.cause or ending.outcome if ending else "timeout")
    is_explained = ending and ending.outcome == "failed" and outcome != "nothing succeeded"
    findings = of_crawl(view, Shown.WAIT)
    return Waited(
        view.name,
        outcome,
        seconds,
        pages=pages,
        items=view.items,
        failed=counts.failed if view.mode.has_runtime else None,
        remaining=counts.remaining,
        warnings=as_warnings(findings),
        findings=findings,
        resting=view.current_rests,
        fetched=None if pages is None or at_start is None else max(0, pages - at_start),
        seconds_left=time_left(view),
        repeated=counts.repeated,
        may_lack_rows=view.may_lack_rows,
        detail=view.inventory.redact(ending.detail or "") if ending and is_explained else None,
    )


def _show_progress(view: CrawlView) -> None:
    progress = view.crawl.fleet.listener.progress
    done = view.items or 0 if view.pages is None else view.pages
    if not (total := done + view.counts.remaining):
        progress(f"Waiting for {view.name} to have work")
        return
    figures = {
        "pages/s": total_over(view.started_workers, "pages_per_second", 0.0),
        "items": view.items_total,
        "failed": view.counts.failed if view.mode.has_runtime else None,
    }
    known = ", ".join(f"{n:,} {name}" for name, n in figures.items() if n is not None)
    if seconds := time_left(view):
        known += f", {describe_time(seconds)} left"
    if view.current_rests:
        known += f", {view.resting:,} resting"
    progress(f"Crawling {view.name}", done, total, known)


def _judged_run(view: CrawlView) -> Run | None:
    """The run whose checks stand for the crawl. A start that fetched nothing changes no verdict."""
    runs = view.crawl.fleet.store.runs
    if (run := runs.of_crawl(view.name)) is None:
        return None
    policy = Lasting.observed(view, run)
    run = settle(policy) or as_it_stands(policy, run)
    if run.ended_well and not run.has_fetched and run.base.get("pages"):
        run = next((r for r in runs.latest(view.name) if r.kind == "start" and r.has_fetched), None)
    return run if run and run.ended_well and run.has_fetched else None
