"""Stopping runs, putting one that has ended back in the queue, and accepting a rejected one."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace

from fleet.context import SHORT_LOCK_WAIT_SECONDS, Context
from fleet.crawls.snapshot import take_snapshot
from fleet.errors import LockedError, UsageError
from fleet.runs.crawl import RunCrawl, crawl_of
from fleet.runs.destinations import is_file
from fleet.runs.dispatcher import Dispatcher, runs_locked
from fleet.runs.figures import note_as_baseline
from fleet.runs.files import RunFile
from fleet.runs.writer_pool import WriterPool
from fleet.store.project.runs import Output, Run

_WHY_NOT_ACCEPTED = {
    "queued": "has not begun",
    "running": "is still running",
    "failed": "failed",
    "stopped": "was stopped",
}


def ask_to_stop(fleet: Context, runs: Sequence[Run]) -> list[Run]:
    """From then on they get no new worker, and queued ones have ended. Returns them as they are."""
    now = fleet.store.now()

    def stopping(run: Run) -> Run:
        if run.outcome == "queued":
            return replace(run, stop_asked=True, outcome="stopped", ended_at=now)
        return replace(run, stop_asked=run.is_going)

    return [fleet.store.runs.change(run, stopping) or run for run in runs]


def record_endings(fleet: Context, runs: Sequence[Run]) -> list[Run]:
    """Without starting anything. Outputs that this machine can write are finished too."""
    if any(run.is_going for run in runs):
        with suppress(LockedError), runs_locked(fleet, SHORT_LOCK_WAIT_SECONDS) as lock:
            Dispatcher(fleet).advance(lock, starts=False)
    ids = [run.id for run in runs]
    with closing(WriterPool(fleet)) as writers:
        writers.attend_to(run for run in fleet.store.runs.get(ids).values() if not run.is_going)
        writers.await_writers(None)
    return list(fleet.store.runs.get(ids).values())


def refuse_unless_resumable(run: Run) -> None:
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


def resume(crawl: RunCrawl) -> int:
    """Queue an attempt that has ended again, if it has requests left. Returns how many."""
    fleet, run, file = crawl.fleet, crawl.run, RunFile.of(crawl.run)
    if run.is_going or not (remaining := crawl.records.measure().remaining):
        return 0
    output = run.output and replace(run.output, step="open", written=None, stamp=None)
    fleet.store.runs.note_stamp(run)
    if output and (output.needs_password or (file and not file.reopen())):
        fleet.operator.warn(
            f"{output.to} can't be added to from here, so the new items stay in Redis for "
            f"`fleet items --run {run.id}`."
        )
        output = None
    fleet.store.runs.update(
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
            output=output,
        ),
    )
    return remaining


def accept(fleet: Context, run: Run) -> None:
    """Its output is then ready to be written under its own name."""
    if not run.ended_well or run.owes_output:
        state = _WHY_NOT_ACCEPTED.get(run.outcome, "has yet to write its output")
        raise UsageError(
            f"Run {run.id} {state}, so it can't be accepted.", f"See `fleet runs --run {run.id}`."
        )
    accepted = replace(run, is_accepted=True)
    if run.output and (run.is_rejected if is_file(run.output) else run.withholds_rows):
        accepted = replace(accepted, output=_to_publish(fleet, accepted, run.output))
    fleet.store.runs.update(run.id, lambda latest: replace(accepted, revision=latest.revision))
    note_as_baseline(fleet.store, accepted)


def _to_publish(fleet: Context, run: Run, output: Output) -> Output:
    file = RunFile.of(run)
    if is_file(output) and not output.written:  # It had no items, and FEED_STORE_EMPTY is off.
        return output
    if run.items and not (is_file(output) or crawl_of(take_snapshot(fleet, ()), run).items):
        fleet.operator.warn(f"Its items are no longer in Redis, so {output.to} gets no rows.")
        return output
    if output.needs_password:
        raise UsageError(
            f"The password for {output.to} was not stored, so run {run.id} can't be written there.",
            f"Write its items with `fleet items --run {run.id} -o URL`.",
        )
    if file and not file.reopen():
        raise UsageError(
            f"{output.written} is not here, or has been changed.",
            "Accept the run on the machine that wrote that file.",
        )
    if file and is_file(output):
        return replace(file.as_drained(), step="drained")
    return replace(output, step="open")
