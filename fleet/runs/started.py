"""The run that records a crawl that `start` began.

Such a crawl outlives its runs, and is paused, resumed and seeded again from anywhere. So its latest
run is always read from the crawl, and is saved by whoever sees that its outcome has changed.
"""

from contextlib import suppress
from dataclasses import replace

from redis import ResponseError

from fleet.context import Context
from fleet.crawls.crawl import Crawl
from fleet.crawls.snapshot import find_crawl
from fleet.crawls.watcher import Waited, WaitOutcome, cause_of_failure, outcome_of
from fleet.errors import FleetError
from fleet.jobs.slots import slots_of
from fleet.naming import new_run_id
from fleet.runs.figures import note_as_baseline, totals, with_counts, with_findings
from fleet.runs.report import rejection, rounded
from fleet.store.project.runs import Run, RunOutcome

_ENDINGS: dict[WaitOutcome, tuple[RunOutcome, str | None]] = {
    "done": ("done", None),
    "page limit": ("page limit", None),
    "nothing succeeded": ("failed", "No page succeeded."),
    "failed": ("failed", None),
    "no workers": ("failed", "Its workers ended before they had finished."),
}


def next_run(crawl: Crawl, earlier: Run | None, *, fresh: bool) -> Run:
    """The run that a `start` belongs to. Call it before anything is cleared or seeded."""
    asked = crawl.desired
    is_paused = crawl.counts.remaining and not crawl.counts.close_limit
    if earlier and not fresh and (earlier.is_going or is_paused or earlier.pages == 0):
        run = earlier
    else:
        base = {name: total or 0 for name, total in totals(crawl).items()}
        if fresh:  # Which keeps only the item list.
            base = {"items": crawl.counts.items_total or 0}
        now = crawl.fleet.store.now()
        run = Run(new_run_id(), crawl.name, now, "start", attempts=1, started_at=now, base=base)
    return replace(
        run,
        outcome="running",
        detail=None,
        ended_at=None,
        release=crawl.release,
        args=asked.args,
        placement=dict.fromkeys({*run.placement, *asked.started_hosts}, 0),
    )


def record_start(crawl: Crawl, run: Run) -> None:
    runs = crawl.fleet.store.runs
    if run.revision:
        runs.update(run.id, lambda last: replace(run, revision=last.revision, output=last.output))
    else:
        for other in runs.open():
            if (other.kind, other.spider) == ("start", run.spider) and other.is_going:
                runs.save(replace(other, outcome="stopped", ended_at=run.started_at))
        crawl.records.stats.clear()
        runs.save(run)
    runs.attach(run)


def record_failed_start(crawl: Crawl, run: Run, error: FleetError) -> None:
    failed = replace(with_counts(run, replace(crawl)), outcome="failed", detail=error.cause)
    crawl.fleet.store.runs.update(
        run.id, lambda last: replace(failed, revision=last.revision, ended_at=last.started_at)
    )


def as_crawled(crawl: Crawl, run: Run, *, is_deserted: bool) -> Run:
    """The run's record, with what its crawl has done since it was saved."""
    counted, outcome = with_counts(run, crawl), outcome_of(crawl, is_deserted=is_deserted)
    is_at_work = outcome == "timeout" and crawl.workers and crawl.has_work
    if not run.is_going and counted.pages == run.pages and not is_at_work:
        return run
    if outcome == "timeout":
        return replace(counted, outcome="running", detail=None, ended_at=None)
    ending, detail = _ENDINGS[outcome]
    if outcome == "failed":
        detail = cause_of_failure(crawl.counts)
    was_told_to_stop = not crawl.desired.started_hosts
    if was_told_to_stop and (outcome == "no workers" or (ending == "failed" and not counted.pages)):
        ending, detail = "stopped", None
    elif outcome == "no workers" and counted.remaining:
        ending, detail = "stopped", "It has work left and no workers. `fleet start` resumes it."
    jobs = [slot.record for slot in slots_of(crawl, run.placement) if slot.record]
    last_busy = [j.seen_at - j.heartbeat.idle_seconds for j in jobs if j.seen_at and j.heartbeat]
    ended_at = max(last_busy, default=crawl.snapshot.now)
    return with_findings(
        replace(run, outcome=ending, detail=detail, ended_at=ended_at), crawl, jobs
    )


def settle(crawl: Crawl, *, is_deserted: bool | None = None) -> Run | None:
    """Save how the crawl's run has ended, or that it goes again. Returns that run, if it has one.

    By default the crawl is deserted if it has no worker, as under the project's lock.
    """
    store = crawl.fleet.store
    if (run := store.runs.of_crawl(crawl.name)) is None:
        return None
    is_deserted = not crawl.workers if is_deserted is None else is_deserted
    latest = as_crawled(crawl, run, is_deserted=is_deserted)
    if latest == run or (latest.is_going and run.is_going):
        return latest
    with suppress(ResponseError):  # A full Redis must not keep workers from stopping.
        if saved := store.runs.save(latest):
            note_as_baseline(store, saved)
            return saved
    return latest


def with_verdict(fleet: Context, waited: Waited) -> Waited:
    """With what the crawl's run was found to be like."""
    if (run := _judged_run(find_crawl(fleet, waited.spider))) is None:
        return waited
    return replace(
        waited,
        fields=rounded(run.fields),
        checks=run.checks,
        rejection=rejection(run.spider, run.id, run.checks) if run.is_rejected else None,
    )


def _judged_run(crawl: Crawl) -> Run | None:
    """The run whose checks stand for the crawl. A start that fetched nothing changes no verdict."""
    run = settle(crawl, is_deserted=expects_no_workers(crawl))
    if run and run.ended_well and not run.has_fetched and run.base.get("pages"):
        earlier = crawl.fleet.store.runs.latest(crawl.name)
        run = next((each for each in earlier if each.kind == "start" and each.has_fetched), None)
    return run if run and run.ended_well and run.has_fetched else None


def expects_no_workers(crawl: Crawl) -> bool:
    """For one who only looks: neither a command nor a supervisor is about to start one."""
    store = crawl.fleet.store
    is_supervised = crawl.desired.started_hosts and store.supervision.leader()
    return not (crawl.workers or is_supervised or store.is_locked())
