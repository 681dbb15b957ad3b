"""Queue a run for each spider and combination of arguments, and see them to their end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fleet.context import LOCK_WAIT_SECONDS, Context
from fleet.control.loop import OnProgress, Rounds, await_runs, interruption
from fleet.errors import Exit, FleetError
from fleet.jobs.snapshot import take_snapshot
from fleet.results import Result
from fleet.runs.destinations import is_file
from fleet.runs.planning import Occasion, RunOptions, plan_runs
from fleet.runs.report import RunStatus, report
from fleet.runs.submitting import (
    Submitted,
    joinable,
    refuse_without_hosts,
    submit,
    urls_with_passwords,
)
from fleet.seeds import read_seeds
from fleet.store.project.runs import Run


@dataclass(frozen=True)
class Ran(Result):
    """`joined` of the runs had been begun by the same command before."""

    runs: list[RunStatus]
    joined: int = 0
    detached: bool = False

    @property
    def exit(self) -> Exit:
        if self.detached:
            return Exit.OK
        if any(run.is_going for run in self.runs):
            return Exit.TIMEOUT
        if any(run.rejected for run in self.runs):
            return Exit.CHECK_FAILED
        is_whole = all(run.is_whole for run in self.runs)
        return Exit.across_hosts([run.is_done for run in self.runs] + [False] * (not is_whole))

    def _errors(self) -> Iterator[FleetError]:
        yield from filter(None, (run.problem for run in self.runs))


def run(
    fleet: Context,
    options: RunOptions,
    *,
    detach: bool = False,
    timeout: float | None = None,
    on_progress: OnProgress | None = None,
) -> Ran:
    queued = queue_runs(
        fleet, options, Occasion(fleet.store.now(), Path.cwd()), attended=not detach
    )
    if queued.joined:
        fleet.operator.tell(f"Joining {queued.joined:,} run(s) that the same command began.")
    if detach:
        if not fleet.store.supervision.leader():
            fleet.operator.warn(
                "No supervisor is running, so nothing will start these runs. Run `fleet "
                "supervise`, or this command without --detach."
            )
        return Ran(report(fleet, queued.runs), queued.joined, detached=True)
    try:
        ended = await_runs(
            fleet, queued.runs, timeout=timeout, urls=queued.urls, on_progress=on_progress
        )
    except KeyboardInterrupt:
        raise interruption(queued.runs, "Run the same command again") from None
    return Ran(report(fleet, ended), queued.joined)


def queue_runs(
    fleet: Context, options: RunOptions, occasion: Occasion, *, attended: bool
) -> Submitted:
    with read_seeds(options.seeds, fleet.operator) as seeds:
        fleet.require_own_project()
        planned = plan_runs(fleet, options, seeds, occasion)
        finish_earlier(fleet, planned, attended=attended)
        if attended and not any(
            run.command == planned[0].command for run in fleet.store.runs.open()
        ):
            refuse_without_hosts(take_snapshot(fleet), planned[0])
        return submit(fleet, planned, seeds, attended=attended)


def finish_earlier(fleet: Context, planned: Sequence[Run], *, attended: bool) -> None:
    """Write what runs that are not to be joined still owe to this command, or to its files."""
    first, files = planned[0], {r.output.to for r in planned if r.output and is_file(r.output)}

    def in_the_way(run: Run) -> bool:
        return run.command == first.command or bool(run.output and run.output.to in files)

    if not any(map(in_the_way, fleet.store.runs.open())):
        return
    Rounds(fleet).step(LOCK_WAIT_SECONDS, starts=False)  # They may have ended unobserved.
    is_joinable = joinable(fleet, first, attended=attended)
    earlier = filter(in_the_way, fleet.store.runs.open())
    if not (owing := [run for run in earlier if not (run.is_going or is_joinable(run))]):
        return
    for run in await_runs(fleet, owing, urls=urls_with_passwords(owing, planned)):
        if (file := run.output and run.output.written) and not run.owes_output:
            fleet.operator.tell(f"The earlier run {run.id} has now written its items to {file}.")
