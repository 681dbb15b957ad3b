"""Return when a crawl is done across the fleet, or when a run has ended."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from redis import RedisError

from fleet.context import Context
from fleet.crawls.warnings import warn_of
from fleet.crawls.watcher import Waited, WaitOutcome, Watcher
from fleet.errors import Exit, FleetError
from fleet.runs.crawl import find_run, point_to_runs
from fleet.runs.report import RunStatus, report
from fleet.runs.started import with_verdict
from fleet.runs.waiting import OnProgress, await_runs, interruption

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class WaitedForRun(Waited):
    run: RunStatus = field(kw_only=True)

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
    began, run = time.monotonic(), find_run(fleet, spider, typed)
    current = fleet.store.runs.of_crawl(run.spider)
    if current and current.id == run.id:
        return wait(fleet, run.spider, timeout)
    if run.is_going:  # Waiting for it may mean starting its workers.
        fleet.inventory.require("workers")
    try:
        runs = await_runs(fleet, [run], timeout=timeout, on_progress=on_progress)
    except KeyboardInterrupt:
        raise interruption([run], f"Run `fleet wait --run {run.id}` again") from None
    [status] = report(fleet, runs)
    outcome: WaitOutcome = "timeout" if status.outcome in ("queued", "running") else status.outcome
    return WaitedForRun(
        run.spider,
        outcome,
        round(time.monotonic() - began, 1),
        status.pages,
        status.items,
        status.failed,
        status.remaining,
        status.warnings,
        fetched=status.pages,
        repeated=status.repeated,
        may_lack_rows=status.may_lack_rows,
        fields=status.fields,
        checks=status.checks,
        rejection=status.problem if status.rejected else None,
        run=status,
    )


def wait(fleet: Context, spider: str, timeout: float | None = None) -> Waited:
    began = time.monotonic()
    with fleet.explaining_redis():
        point_to_runs(fleet, spider)
        watcher = Watcher(fleet, spider)
    latest = Waited(spider, "timeout")
    while True:
        try:
            latest = watcher.look()
        except RedisError as error:
            fleet.wait_out(error)
        seconds = time.monotonic() - began
        if latest.outcome != "timeout" or (timeout is not None and seconds >= timeout):
            if latest.outcome != "timeout":
                with suppress(RedisError):
                    latest = with_verdict(fleet, latest)
            warn_of(fleet, latest.warnings, about=spider)
            return replace(latest, seconds=round(seconds, 1))
        time.sleep(_POLL_SECONDS)
