"""`run` and `runs`: crawls that have an end."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fleet.context import LOCK_WAIT_SECONDS, Context
from fleet.control.lasting import Lasting, settle
from fleet.control.loop import (
    OnProgress,
    Rounds,
    await_runs,
    interruption,
    record_endings,
    up_to_date,
)
from fleet.crawls.view import find_crawl, view_of
from fleet.errors import Exit, FleetError, UsageError, suggest
from fleet.findings.table import Shown, warn_of_crawl
from fleet.inventory.spider_tables import is_glob, matching
from fleet.jobs.snapshot import Snapshot, take_snapshot
from fleet.results import Finding, Result
from fleet.runs.lookup import broken_among, find_run
from fleet.runs.output import (
    accepted_output,
    by_output,
    is_withheld,
    is_within_reach,
    own_files,
    refuse_namesakes,
    reopened_changes,
)
from fleet.runs.queue import (
    Occasion,
    RunOptions,
    Submitted,
    chosen_spiders,
    joinable,
    plan_runs,
    refuse_without_hosts,
    submit,
    urls_with_passwords,
)
from fleet.runs.record import (
    Series,
    note_as_baseline,
    schedule_command,
    with_details_so_far,
    wrap_up,
)
from fleet.runs.repeat import lacks_password, lent_output, plan_repeats
from fleet.runs.report import RunStatus, report
from fleet.seeds import Spool, read_seeds
from fleet.store.project.runs import Run

_WHY_NOT_ACCEPTED = {
    "queued": "has not begun",
    "running": "is still running",
    "failed": "failed",
    "stopped": "was stopped",
}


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
    return _see_through(fleet, queued, detach, timeout, on_progress)


@dataclass(frozen=True)
class Repeated(Ran):
    not_repeated: list[Finding] = field(default_factory=list)

    @property
    def exit(self) -> Exit:
        own = super().exit if self.runs else Exit.OK
        return own or (Exit.PARTIAL if self.not_repeated else Exit.OK)

    def _errors(self) -> Iterator[FleetError]:
        yield from super()._errors()
        yield from (FleetError(each.cause, each.fix) for each in self.not_repeated)


def repeat_broken(
    fleet: Context,
    options: RunOptions,
    *,
    detach: bool = False,
    timeout: float | None = None,
    on_progress: OnProgress | None = None,
) -> Repeated:
    """Of the options, it takes the spiders and `lent_output`. It joins repeats that are going."""
    spiders, lent = options.spiders, lent_output(fleet, options)
    fleet.require_own_project()
    # An output that can be written from here needs no second crawl.
    listed = _broken_of(fleet, spiders)
    owing = {run.id for run in listed if run.owes_output}
    _tell_written(fleet, (run for run in record_endings(fleet, listed) if run.id in owing))
    broken = _broken_of(fleet, spiders)
    planned, left_out = plan_repeats(fleet, broken, lent, attended=not detach)
    going = [
        run
        for run in fleet.store.runs.open()
        if run.repeat_of and all(run.id != each.id for each in broken)
        if not spiders or any(matching(pattern, [run.spider]) for pattern in spiders)
        if run.is_going or is_within_reach(run, with_password=bool(lent.to))
    ]
    if not (planned or going):
        if left_out:
            raise UsageError("\n".join(map(str, left_out)))
        return Repeated([], detached=detach)
    for finding in left_out:
        fleet.listener.warn(str(finding))
    new = Submitted([], 0, {})
    if planned:
        if not (detach or going):
            refuse_without_hosts(take_snapshot(fleet), replace(planned[0], hosts=[]))
        new = submit(fleet, planned, Spool(is_raw=False), attended=not detach)
    urls = {
        run.id: lent.to
        for run in by_output(going)
        if lent.to and lacks_password(fleet, run, lent.to)
    }
    queued = Submitted(going + new.runs, len(going) + new.joined, urls | new.urls)
    ran = _see_through(fleet, queued, detach, timeout, on_progress)
    return Repeated(**vars(ran), not_repeated=left_out)


def _broken_of(fleet: Context, spiders: Sequence[str]) -> list[Run]:
    found = [] if spiders else broken_runs(fleet)
    for each in spiders:
        runs = broken_runs(fleet, each)
        if not (runs or fleet.store.runs.ids(each, 1)):
            chosen_spiders(fleet, [each])  # Which refuses a misspelled name.
        found += runs
    return list({run.id: run for run in found}.values())


def _see_through(
    fleet: Context,
    queued: Submitted,
    detach: bool,
    timeout: float | None,
    on_progress: OnProgress | None,
) -> Ran:
    snapshot = take_snapshot(fleet, ())
    for spider in dict.fromkeys(run.spider for run in queued.runs):
        warn_of_crawl(view_of(snapshot, spider), Shown.RUN)
    if queued.joined:
        fleet.listener.tell(f"Joining {queued.joined:,} run(s) that the same command began.")
    if detach:
        if not fleet.store.supervision.leader():
            fleet.listener.warn(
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
    with read_seeds(options.seeds, fleet.listener) as seeds:
        fleet.require_own_project()
        planned = plan_runs(fleet, options, seeds, occasion)
        if finish_earlier(fleet, planned, attended=attended) and any(r.dates for r in planned):
            planned = plan_runs(fleet, options, seeds, occasion)  # One may be the last success.
        if attended and planned[0].command not in {run.command for run in fleet.store.runs.open()}:
            refuse_without_hosts(take_snapshot(fleet), planned[0])
        return submit(fleet, planned, seeds, attended=attended)


def finish_earlier(fleet: Context, planned: Sequence[Run], *, attended: bool) -> bool:
    """Write what runs that are not to be joined still owe to this command, or to its files.

    Returns whether any run was in the way.
    """
    first, files = planned[0], {file for run in planned for file in own_files(run)}

    def in_the_way(run: Run) -> bool:
        return run.command == first.command or not files.isdisjoint(own_files(run))

    if not any(map(in_the_way, fleet.store.runs.open())):
        return False
    Rounds(fleet).step(LOCK_WAIT_SECONDS, starts=False)  # They may have ended unobserved.
    is_joinable = joinable(fleet, planned, attended=attended)
    earlier = filter(in_the_way, fleet.store.runs.open())
    if not (owing := [run for run in earlier if not (run.is_going or is_joinable(run))]):
        return True
    _tell_written(fleet, await_runs(fleet, owing, urls=urls_with_passwords(owing, planned)))
    return True


def _tell_written(fleet: Context, owing: Iterable[Run]) -> None:
    for run in owing:
        if (file := run.output and run.output.written) and not run.owes_output:
            fleet.listener.tell(f"The earlier run {run.id} has now written its items to {file}.")
        if (file := run.changes and run.changes.written) and not run.owes_output:
            fleet.listener.tell(f"The earlier run {run.id} has now written its changes to {file}.")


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


@dataclass(frozen=True)
class RunQuery:
    """One `run`, or else those that began `since`, or if `broken`, that ended since."""

    spider: str | None = None
    run: str | None = None
    limit: int | None = None
    broken: bool = False
    since: float | None = None
    schedule: str | None = None


def query_runs(fleet: Context, query: RunQuery, accept: str | None, dismiss: bool) -> RunList:
    is_filtered = query.broken or query.since is not None or query.schedule is not None
    if accept is not None and (query.run is not None or dismiss):
        raise UsageError("--accept names the run itself.", "Leave --run and --dismiss out.")
    if is_filtered and (accept, query.run) != (None, None):
        raise UsageError("--broken, --since and --schedule can't go with a run's id.", "Drop one.")
    if dismiss and not query.broken and query.run is None:
        raise UsageError("--dismiss needs to know which runs.", "Add --run ID or --broken.")
    if accept is not None:
        return accept_run(fleet, query.spider, accept)
    if query.run is None:
        listed = list_runs(fleet, query)
    else:
        listed = show_run(fleet, query.spider, query.run)
    return dismiss_runs(fleet, listed) if dismiss else listed


def list_runs(fleet: Context, query: RunQuery) -> RunList:
    stored, spider, schedule = fleet.store.runs, query.spider, query.schedule
    names = _spiders_listed(fleet, spider) if spider else None
    scheduled = None if schedule is None else _ids_of_schedule(fleet, schedule)
    if query.broken:
        if going := sum(not names or run.spider in names for run in stored.going()):
            fleet.listener.tell(f"{going:,} run(s) are queued or running. See `fleet status`.")
        found = broken_runs(fleet, spider, schedule)
        found = [run for run in found if (run.ended_at or run.created_at) >= (query.since or 0)]
        return RunList(report(fleet, shown := found[: query.limit]), len(found) - len(shown))
    ids = stored.ids(since=query.since or 0)
    if names:
        theirs = {each for name in names for each in stored.ids(name)}
        ids = [each for each in ids if each in theirs]
    ids = [each for each in ids if scheduled is None or each in scheduled]
    shown = as_they_stand(fleet, list(stored.get(ids[: query.limit]).values()))
    return RunList(report(fleet, shown), len(ids) - len(shown))


def _spiders_listed(fleet: Context, typed: str) -> list[str]:
    """Those of a name or a glob, even if they are disabled. It refuses one that has none."""
    if fleet.store.runs.ids(typed, 1):
        return [typed]
    if is_glob(typed):
        return matching(typed, fleet.require_release().spiders) or chosen_spiders(fleet, [typed])
    return [find_crawl(fleet, typed).name]


def _ids_of_schedule(fleet: Context, name: str) -> set[str]:
    """One that has left the inventory may still have runs."""
    commands, wanted = Series(fleet.store).commands, schedule_command(name)
    ids = {run_id for run_id, command in commands.items() if command == wanted}
    if not (ids or name in (known := fleet.inventory.schedules)):
        raise UsageError(f"There is no schedule '{name}'.", suggest(name, known))
    return ids


def broken_runs(
    fleet: Context, spider: str | None = None, schedule: str | None = None
) -> list[Run]:
    """The latest run of each spider and arguments, as it stands now, if that is broken.

    With a `schedule`, of those that it has run, though a repeat by hand may be the latest. As
    with `run`, a glob leaves out the spiders that are disabled, and a name does not.
    """
    name = None if spider and is_glob(spider) else spider
    latest = Series(fleet.store, name).latest(schedule and schedule_command(schedule))
    latest = [run for run in latest if not spider or matching(spider, [run.spider])]
    return broken_among(fleet, as_they_stand(fleet, latest), named=bool(name))


def dismiss_runs(fleet: Context, listed: RunList) -> RunList:
    """They keep their outcome, their items and their files."""
    fleet.require_own_project()
    for status in listed.runs:
        if status.is_going or (status.is_done and status.is_whole):
            raise UsageError(f"Run {status.id} is not broken.", "See `fleet runs --broken`.")
    stored = fleet.store.runs
    ended = record_endings(fleet, list(stored.get(run.id for run in listed.runs).values()))
    dismissed = (
        stored.change(run, lambda r: replace(r, is_dismissed=not r.is_going)) for run in ended
    )
    return replace(listed, runs=report(fleet, list(filter(None, dismissed))))


def show_run(fleet: Context, spider: str | None, typed: str) -> RunList:
    stored = [find_run(fleet, spider, typed)]
    snapshot = snapshot_for(fleet, stored)
    [run] = up_to_date(snapshot, stored)
    return RunList(report(fleet, [with_details_so_far(snapshot, run)], with_stats=True))


def accept_run(fleet: Context, spider: str | None, typed: str) -> RunList:
    fleet.require_own_project()
    run = find_run(fleet, spider, typed)
    if run.kind == "start":
        view = view_of(snapshot_for(fleet, [run]), run.spider)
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
    if is_withheld(run):
        refuse_namesakes(fleet, run)
    accepted = replace(run, is_accepted=True, output=accepted_output(fleet, run))
    if run.is_rejected:
        accepted = replace(accepted, changes=reopened_changes(fleet, run))
    fleet.store.runs.update(run.id, lambda latest: replace(accepted, revision=latest.revision))
    note_as_baseline(fleet.store, accepted)
    wrap_up(fleet, accepted)


def as_they_stand(fleet: Context, runs: list[Run]) -> list[Run]:
    return up_to_date(snapshot_for(fleet, runs), runs)


def snapshot_for(fleet: Context, runs: list[Run]) -> Snapshot:
    """The hosts are asked only if one of the runs is running, or its lasting crawl seems to be.

    To Redis alone, a worker that has just died seems alive, and would reopen the run that it ended.
    """
    if not any(run.outcome == "running" for run in runs):
        snapshot, started = take_snapshot(fleet, ()), {r.spider for r in runs if r.kind == "start"}
        if not any(worker.spider in started for worker in snapshot.workers):
            return snapshot
    return take_snapshot(fleet, fleet.hosts)
