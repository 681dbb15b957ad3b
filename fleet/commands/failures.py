"""`failed` and `retry`: the seeds and requests that failed."""

from dataclasses import dataclass, replace

from fleet.context import Context
from fleet.control.loop import record_endings
from fleet.crawls.crawl import Crawl, refuse_wrong_types
from fleet.crawls.failures import Reason, reasons_of
from fleet.crawls.view import view_of_run
from fleet.errors import UsageError, suggest
from fleet.results import Result
from fleet.runs.lookup import chosen_crawl, refuse_without_run, shown_crawl
from fleet.runs.output import refuse_namesakes, reopened_changes, resumed_output
from fleet.runs.pages import pages_of, run_of_crawl
from fleet.store.crawl.failures import matches
from fleet.store.project.runs import Run


@dataclass(frozen=True)
class Failed(Result):
    spider: str
    total: int
    reasons: list[Reason]
    retryable: int = 0
    run: str | None = None
    kept_pages: int = 0


def failed(
    fleet: Context,
    spider: str | None,
    reason: str | None = None,
    limit: int | None = None,
    run: str | None = None,
) -> Failed:
    crawl = shown_crawl(fleet, spider, run, for_failures=True).crawl
    reasons = reasons_of(crawl, reason, limit)
    retryable = sum(group.retryable for group in reasons)
    total = sum(group.count for group in reasons)
    latest = run_of_crawl(crawl)
    kept = pages_of(fleet, latest).count()[0] if latest else 0
    return Failed(crawl.name, total, reasons, retryable, crawl.run_id, kept)


@dataclass(frozen=True)
class Retried(Result):
    """A run that had ended is `resumed` with so many requests, the `retried` ones among them."""

    spider: str
    retried: int
    not_retryable: int
    has_workers: bool
    unlisted: int = 0
    run: str | None = None
    resumed: int = 0


def retry(
    fleet: Context, spider: str | None, reason: str | None = None, run: str | None = None
) -> Retried:
    fleet.require_own_project()
    view = chosen_crawl(fleet, spider, run)
    refuse_without_run(view, f"retry {view.name}")
    if latest := view.crawl.run:
        [latest] = record_endings(fleet, [latest])
        refuse_unless_resumable(fleet, latest)
        view = view_of_run(view.snapshot, latest)
    refuse_wrong_types(view.counts)
    reasons = {key: failure.reason for key, failure in view.crawl.records.failures.listed()}
    ids = [key for key, name in reasons.items() if matches(name, reason)]
    counted = view.crawl.records.failures.unlisted()
    unlisted = sum(count for name, count in counted.items() if matches(name, reason))
    if reason and (known := {*reasons.values(), *counted}) and not (ids or unlisted):
        raise UsageError(f"Nothing failed with '{reason}'.", suggest(reason, known))
    retried = view.crawl.records.failures.retry(ids)
    resumed = resume(view.crawl, latest) if latest else 0
    left, has_workers = len(ids) - retried, bool(view.workers)
    return Retried(view.name, retried, left, has_workers, unlisted, view.crawl.run_id, resumed)


def refuse_unless_resumable(fleet: Context, run: Run) -> None:
    if run.is_going and run.workers == 1:
        raise UsageError(
            f"Run {run.id} is still going, and its one worker keeps its queue to itself.",
            f"Retry after `fleet wait --run {run.id}`.",
        )
    if not (run.is_going or run.can_resume):
        raise UsageError(
            f"Run {run.id} ended before its queue was empty, and that queue is gone.",
            "Run it again with `fleet run`.",
        )
    if not run.is_going and run.owes_output:
        raise UsageError(
            f"Run {run.id} has yet to write its output.",
            f"First run `fleet wait --run {run.id}` where the run was begun.",
        )
    if not run.is_going:
        refuse_namesakes(fleet, run)


def resume(crawl: Crawl, run: Run) -> int:
    """Queue an attempt that has ended again, if it has requests left. Returns how many."""
    if run.is_going or not (remaining := crawl.records.measure().remaining):
        return 0
    output, changes = resumed_output(crawl.fleet, run), reopened_changes(crawl.fleet, run)
    crawl.fleet.store.runs.update(
        run.id,
        lambda latest: replace(
            latest,
            outcome="queued",
            detail=None,
            resumes=True,
            stop_asked=False,
            retries=0,  # A new attempt would begin again from nothing.
            is_exported=False,
            is_accepted=False,
            is_dismissed=False,
            repaired_by=None,
            was_reopened=True,
            write_error=None,
            output=output,
            changes=changes,
        ),
    )
    return remaining
