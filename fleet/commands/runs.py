"""List runs, latest first, show one, or accept one. Looking changes nothing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from fleet.context import Context
from fleet.control.lasting import Lasting, settle
from fleet.control.loop import record_endings, up_to_date
from fleet.crawls.view import find_crawl, view_of_run
from fleet.errors import Exit, FleetError, UsageError
from fleet.jobs.snapshot import Snapshot, take_snapshot
from fleet.results import Result
from fleet.runs.destinations import is_file
from fleet.runs.files import RunFile
from fleet.runs.record import find_run, note_as_baseline, with_details_so_far
from fleet.runs.report import RunStatus, report
from fleet.store.project.runs import Output, Run

_WHY_NOT_ACCEPTED = {
    "queued": "has not begun",
    "running": "is still running",
    "failed": "failed",
    "stopped": "was stopped",
}


@dataclass(frozen=True)
class RunList(Result):
    """`older` runs are kept too, beyond the limit."""

    runs: list[RunStatus]
    older: int = 0


class AcceptedRun(RunList):
    @property
    def exit(self) -> Exit:
        return Exit.OK if self.runs[0].is_done else Exit.FAILED

    def _errors(self) -> Iterator[FleetError]:
        yield from filter(None, [self.runs[0].problem])


def list_runs(fleet: Context, spider: str | None, limit: int | None) -> RunList:
    ids = fleet.store.runs.ids(spider)
    if spider and not ids:
        find_crawl(fleet, spider)  # Which refuses a misspelled name.
    stored = list(fleet.store.runs.get(ids[:limit]).values())
    runs = up_to_date(snapshot_for(fleet, stored), stored)
    return RunList(report(fleet, runs), len(ids) - len(runs))


def show_run(fleet: Context, spider: str | None, typed: str) -> RunList:
    stored = [find_run(fleet, spider, typed)]
    snapshot = snapshot_for(fleet, stored)
    [run] = up_to_date(snapshot, stored)
    return RunList(report(fleet, [with_details_so_far(snapshot, run)], with_stats=True))


def accept_run(fleet: Context, spider: str | None, typed: str) -> RunList:
    fleet.require_own_project()
    run = find_run(fleet, spider, typed)
    if run.kind == "start":
        view = find_crawl(fleet, run.spider)
        settle(Lasting.observed(view, fleet.store.runs.of_crawl(run.spider)))
    accept(fleet, *record_endings(fleet, [run]))
    return AcceptedRun(report(fleet, record_endings(fleet, [find_run(fleet, spider, run.id)])))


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
    if run.items and not (is_file(output) or view_of_run(take_snapshot(fleet, ()), run).items):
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


def snapshot_for(fleet: Context, runs: list[Run]) -> Snapshot:
    """The hosts are asked only if one of the runs is running."""
    hosts = fleet.hosts if any(run.outcome == "running" for run in runs) else ()
    return take_snapshot(fleet, hosts)
