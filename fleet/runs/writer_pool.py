"""Keeping a writer at work for each run that owes its output."""

import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, wait
from threading import Event

from redis import RedisError

from fleet.context import Context
from fleet.errors import FleetError
from fleet.fanout import Pool, in_background
from fleet.runs.destinations import is_delivered
from fleet.runs.files import RunFile
from fleet.runs.output_writer import OutputWriter, close_unused_output
from fleet.store.client.connection import is_outage
from fleet.store.project.runs import Run

_RETRY_SECONDS = 5
# Enough to finish a batch and release the locks, so that the next command need not wait for them.
_CLOSING_SECONDS = 3
# For runs that have ended. One that is running has its own, and the hosts' slots bound those.
_THREADS = 4


class WriterPool:
    """`urls` are those with a password, by run."""

    def __init__(self, fleet: Context, urls: Mapping[str, str] | None = None) -> None:
        self._fleet, self._urls = fleet, urls or {}
        self._writers: dict[str, Future[None]] = {}
        self._retry_at: dict[str, float] = {}
        self._closing, self._for_ended = Event(), Pool(_THREADS)
        self._problems: dict[str, str] = {}
        self._failed_at_end: set[str] = set()

    def attend_to(self, runs: Iterable[Run]) -> None:
        for run_id in [run_id for run_id, writer in self._writers.items() if writer.done()]:
            self._writers.pop(run_id).result()
        for run in runs:
            is_due = time.monotonic() >= self._retry_at.get(run.id, 0)
            is_idle = run.owes_output and run.outcome != "queued" and run.id not in self._writers
            if is_idle and is_due and self._can_write(run):
                start = in_background if run.is_going else self._for_ended.submit
                self._writers[run.id] = start(self._write, run)

    def will_finish(self, run: Run) -> bool:
        """Whether its output is worth waiting for. One that failed in mid-run gets another try."""
        if not run.owes_output or run.id in self._failed_at_end:
            return False
        try:  # The hidden file also goes when it gets its name, which only a later record tells.
            return self._can_write(run) or self._is_outdated(run)
        except RedisError:
            return True

    def await_writers(self, seconds: float | None) -> None:
        wait(self._writers.values(), seconds)

    def close(self) -> None:
        self._closing.set()
        self._for_ended.close()
        self.await_writers(_CLOSING_SECONDS)

    def _can_write(self, run: Run) -> bool:
        if run.output is None or is_delivered(run.output):
            return True
        if file := RunFile.of(run):
            return file.is_here
        return run.id in self._urls or not run.output.needs_password

    def _is_outdated(self, run: Run) -> bool:
        return (self._fleet.store.runs.find(run.id) or run).revision != run.revision

    def _write(self, run: Run) -> None:
        try:
            if not (run.attempts or run.is_going):
                close_unused_output(self._fleet, run)
            elif not self._closing.is_set():
                OutputWriter(self._fleet, run, self._urls.get(run.id), self._closing).write()
        except RedisError as error:
            if is_outage(error):
                self._retry_at[run.id] = time.monotonic() + 1
            else:
                self._failed(run, self._fleet.explain(error))
        except FleetError as error:
            self._failed(run, error)
        else:
            self._retry_at.pop(run.id, None)
            self._problems.pop(run.id, None)
            self._failed_at_end.discard(run.id)

    def _failed(self, run: Run, error: FleetError) -> None:
        if str(error) != self._problems.get(run.id):
            self._fleet.operator.warn(f"Run {run.id} of {run.spider}: {error.cause}")
        self._retry_at[run.id] = time.monotonic() + _RETRY_SECONDS
        self._problems[run.id] = str(error)
        if not run.is_going:
            self._failed_at_end.add(run.id)
