"""Keeping a writer at work for each run that owes its output."""

import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, wait
from threading import Event

from redis import RedisError

from fleet.context import Context
from fleet.errors import FleetError
from fleet.fanout import in_background
from fleet.runs.files import RunFile
from fleet.runs.output import OutputWriter
from fleet.store.project.runs import Run

_RETRY_SECONDS = 5
# Enough to finish a batch and release the locks, so that the next command need not wait for them.
_CLOSING_SECONDS = 3


class Outputs:
    """`urls` are those with a password, by run. `problems` says why an output is not written."""

    def __init__(self, fleet: Context, urls: Mapping[str, str] | None = None) -> None:
        self._fleet, self._urls = fleet, urls or {}
        self._writers: dict[str, Future[None]] = {}
        self._retry_at: dict[str, float] = {}
        self._closing = Event()
        self.problems: dict[str, FleetError] = {}

    def attend_to(self, runs: Iterable[Run]) -> None:
        for run_id in [run_id for run_id, writer in self._writers.items() if writer.done()]:
            self._writers.pop(run_id).result()
        for run in runs:
            is_due = time.monotonic() >= self._retry_at.get(run.id, 0)
            is_idle = run.owes_output and run.outcome != "queued" and run.id not in self._writers
            if is_idle and is_due and self.can_write(run):
                self._writers[run.id] = in_background(self._write, run)

    def can_write(self, run: Run) -> bool:
        if file := RunFile.of(run):
            is_settled = run.output and run.output.step == "drained" and not run.output.written
            return file.is_here or bool(is_settled)
        return run.id in self._urls or not (run.output and run.output.needs_password)

    def await_writers(self, seconds: float | None) -> None:
        wait(self._writers.values(), seconds)

    def close(self) -> None:
        self._closing.set()
        self.await_writers(_CLOSING_SECONDS)

    def _write(self, run: Run) -> None:
        try:
            OutputWriter(self._fleet, run, self._urls.get(run.id), self._closing).write()
        except RedisError:
            self._retry_at[run.id] = time.monotonic() + 1
        except FleetError as error:
            if str(error) != str(self.problems.get(run.id)):
                self._fleet.operator.warn(f"Run {run.id} of {run.spider}: {error.cause}")
            self._retry_at[run.id] = time.monotonic() + _RETRY_SECONDS
            self.problems[run.id] = error
        else:
            self._retry_at.pop(run.id, None)
            self.problems.pop(run.id, None)
