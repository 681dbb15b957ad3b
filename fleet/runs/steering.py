"""Stopping runs, and putting one that has ended back in the queue."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace

from fleet.context import SHORT_LOCK_WAIT_SECONDS, Context
from fleet.errors import LockedError, UsageError
from fleet.runs.crawl import RunCrawl
from fleet.runs.dispatcher import Dispatcher, runs_locked
from fleet.runs.files import RunFile
from fleet.runs.outputs import Outputs
from fleet.store.project.runs import Run


def ask_to_stop(fleet: Context, runs: Sequence[Run]) -> None:
    """From then on they get no new worker."""
    for run in runs:
        fleet.store.runs.update(run.id, lambda latest: replace(latest, stop_asked=latest.is_going))


def record_endings(fleet: Context, runs: Sequence[Run]) -> list[Run]:
    """Without starting anything. Outputs that this machine can write are finished too."""
    if any(run.is_going for run in runs):
        with suppress(LockedError), runs_locked(fleet, SHORT_LOCK_WAIT_SECONDS) as lock:
            Dispatcher(fleet).advance(lock, starts=False)
    ids = [run.id for run in runs]
    with closing(Outputs(fleet)) as outputs:
        outputs.attend_to(run for run in fleet.store.runs.get(ids).values() if not run.is_going)
        outputs.await_writers(None)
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


def resume(crawl: RunCrawl) -> None:
    """Queue the same attempt again, to fetch what is in its queue and add to its output."""
    fleet, run, file = crawl.fleet, crawl.run, RunFile.of(crawl.run)
    output = run.output and replace(run.output, step="open", written=None, stamp=None)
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
            output=output,
        ),
    )
