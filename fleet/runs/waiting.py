"""Waiting for runs, and meanwhile starting them and writing their outputs."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from redis import RedisError

from fleet.context import Context
from fleet.crawls.snapshot import take_snapshot
from fleet.crawls.warnings import limited_by_delay, warn_of
from fleet.errors import Exit, FleetError
from fleet.runs.crawl import crawl_of
from fleet.runs.dispatcher import Dispatcher
from fleet.runs.figures import with_counts
from fleet.runs.losses import refreshed
from fleet.runs.pruning import prune
from fleet.runs.report import RunStatus, report
from fleet.runs.writer_pool import WriterPool
from fleet.store.project.runs import Run

OnProgress = Callable[[list[RunStatus]], None]

# Rounds come quickly while runs begin and end, and slow down while nothing does.
_SHORTEST_PAUSE, _LONGEST_PAUSE, _SLOWING = 0.2, 1.0, 1.05
_WRITING_PAUSE = 0.02


class RunsInterruptedError(FleetError):
    exit = Exit.INTERRUPTED


def await_runs(
    fleet: Context,
    runs: Sequence[Run],
    *,
    timeout: float | None = None,
    urls: Mapping[str, str] | None = None,
    on_progress: OnProgress | None = None,
) -> list[Run]:
    """Returns them as they stand once all have ended, or after the timeout."""
    deadline = None if timeout is None else time.monotonic() + timeout
    latest, dispatcher, pause = {run.id: run for run in runs}, Dispatcher(fleet), _SHORTEST_PAUSE
    with closing(WriterPool(fleet, urls)) as writers:
        while True:
            before = [(run.outcome, run.attempts) for run in latest.values()]
            try:
                if any(run.is_going for run in latest.values()):
                    dispatcher.round()
                latest |= refreshed(fleet, latest.values())
                writers.attend_to(latest.values())
                if on_progress:
                    on_progress(report(fleet, _with_live_counts(fleet, list(latest.values()))))
            except RedisError as error:
                fleet.wait_out(error)
            awaited = [run for run in latest.values() if _is_awaited(run, writers)]
            if not awaited or (deadline is not None and time.monotonic() >= deadline):
                break
            has_moved = before != [(run.outcome, run.attempts) for run in latest.values()]
            pause = _SHORTEST_PAUSE if has_moved else min(pause * _SLOWING, _LONGEST_PAUSE)
            time.sleep(pause if any(run.is_going for run in awaited) else _WRITING_PAUSE)
    warn_of(fleet, prune(fleet, (run.spider for run in runs)))
    return _with_live_counts(fleet, list(latest.values()))


def interruption(runs: Sequence[Run], how_to_wait: str) -> RunsInterruptedError:
    if len(runs) == 1:
        what, stop = f"Run {runs[0].id} goes on", f"`fleet stop --run {runs[0].id}` stops it"
    else:
        spiders = {run.spider for run in runs}
        which = f" {runs[0].spider}" if len(spiders) == 1 else ""
        what, stop = "The runs go on", f"`fleet stop{which}` stops them, with any other workers"
    return RunsInterruptedError(
        f"Interrupted. {what}, but only a waiting command or a supervisor starts runs and writes "
        "their output.",
        f"{how_to_wait} to wait. {stop}.",
    )


def _is_awaited(run: Run, writers: WriterPool) -> bool:
    return run.kind == "run" if run.is_going else writers.will_finish(run)


def _with_live_counts(fleet: Context, runs: list[Run]) -> list[Run]:
    if not any(run.outcome == "running" for run in runs):
        return runs
    snapshot = take_snapshot(fleet, ())

    def live(run: Run) -> Run:
        crawl = crawl_of(snapshot, run)
        return replace(with_counts(run, crawl), warnings=list(limited_by_delay(crawl)))

    return [live(run) if run.outcome == "running" else run for run in runs]
