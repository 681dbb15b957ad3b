"""Deciding whether a schedule is due, and carrying it out in steps that another can take up."""

from dataclasses import replace
from functools import partial
from itertools import takewhile
from zoneinfo import ZoneInfo

from fleet.api import Fleet
from fleet.commands.runs import queue_runs
from fleet.commands.start import start
from fleet.commands.stop import stop
from fleet.control.start import StartOptions
from fleet.crawls.dates import dated_run
from fleet.crawls.seeding import SeedingStoppedError
from fleet.crawls.view import find_crawl
from fleet.errors import Exit, FleetError, StoreError
from fleet.inventory import Schedule
from fleet.listener import Listener
from fleet.names import new_run_id
from fleet.results import Finding, Severity
from fleet.runs.output import attach_output, check_outputs, with_output
from fleet.runs.queue import Occasion, RunOptions
from fleet.runs.record import schedule_command
from fleet.runs.report import report, some_labels
from fleet.seeds import SeedInput, read_seeds
from fleet.store.crawl.kept import KEEP_PAGES
from fleet.store.project.runs import Changes, Output, Run
from fleet.store.project.supervision import ScheduleOutcome, ScheduleState
from fleet.store.project.trust import FULL
from fleet.supervisor.events import EventHandler, for_targets, stamp
from fleet.supervisor.state import SupervisorState, confirmed

# Two of Scrapy's idle ticks, at each of which a worker without the runtime looks for work.
IDLE_SECONDS = 10
# The workers are idle, so they have only their pipelines to close.
STOP_SECONDS = 20
_NAMES_LENGTH = 100


def follow_schedules(
    fleet: Fleet, state: SupervisorState, patience: float, on_event: EventHandler
) -> None:
    """Waits up to `patience` seconds for the project's lock, if one is due."""
    schedules, supervision = fleet.inventory.schedules, fleet.store.supervision
    for name in state.schedules.keys() - schedules.keys():
        supervision.forget_schedule(name)
    for schedule in schedules.values():
        new, stored = next_state(schedule, state), state.schedules.get(schedule.name)
        if new and not new.unfinished and (stored is None or stored.rule != new.rule):
            supervision.save_schedule(schedule.name, new)
        elif new:
            with confirmed(state, patience) as (latest, lock):
                if new := next_state(schedule, latest):
                    act = run if new.unfinished else record
                    act(replace(fleet, held=lock), schedule, new, on_event)


def next_state(schedule: Schedule, state: SupervisorState) -> ScheduleState | None:
    """None if it stays as it is. An unfinished one is a run to carry out."""
    snapshot = state.snapshot
    last, now = state.schedules.get(schedule.name, ScheduleState()), snapshot.now
    hosts = snapshot.fleet.inventory.select(schedule.hosts, schedule.groups)
    can_run = any(host.name in snapshot.answering for host in hosts)

    def claim(run: ScheduleState) -> ScheduleState | None:
        if schedule.command == "run":  # Runs wait for a host by themselves.
            return replace(run, outcome="claimed", detail=None)
        if _is_going(schedule.spider, state):
            detail = f"{schedule.spider} was still going, and a spider has one crawl at a time."
            return replace(run, outcome="skipped", detail=detail)
        return replace(run, outcome="claimed", detail=None) if can_run else None

    if last.unfinished and now - last.through > schedule.catch_up:
        detail = f"It was interrupted, and could not be finished within {schedule.catch_up:g} s."
        return replace(last, outcome="failed", detail=detail)
    if last.outcome == "prepared":
        return last if can_run else None
    if last.outcome == "claimed":
        return claim(last)
    if last.rule != schedule.rule:  # New or changed, so nothing before now was asked for.
        return replace(last, rule=schedule.rule, through=now)

    too_late = max(last.through, now - schedule.catch_up)
    if due := max(takewhile(lambda t: t <= now, schedule.times_after(too_late)), default=None):
        return claim(replace(last, through=due, due=due, left_out=0))
    first = next(schedule.times_after(last.through), None)
    if first is None or first > now:
        return None
    detail = f"It could not be started within {schedule.catch_up:g} s."
    return replace(last, through=now, due=first, outcome="missed", detail=detail, left_out=0)


def _is_going(spider: str, state: SupervisorState) -> bool:
    if (crawl := state.crawls.get(spider)) is None:
        return bool(state.snapshot.workers_for(spider))
    if not (workers := crawl.view.workers):
        return crawl.awaits_repair
    if crawl.view.state() == "unknown":
        return not all(w.heartbeat and w.heartbeat.idle_seconds >= IDLE_SECONDS for w in workers)
    return crawl.view.state() not in ("done", "idle")


def record(fleet: Fleet, schedule: Schedule, state: ScheduleState, on_event: EventHandler) -> None:
    """Store what became of a run, and report it."""
    due = schedule.local(state.due or 0)
    message = f"Schedule {schedule.name}, due {due}: {state.outcome}. {state.detail}"
    severity: Severity = "note" if state.outcome == "started" else "problem"
    finding = Finding(severity, f"schedule_{state.outcome}", schedule.name, message)
    event = stamp(fleet.inventory, finding, fleet.store.now())
    alerts = for_targets(fleet.inventory, [event])
    if fleet.store.supervision.save_schedule(schedule.name, state, alerts):
        on_event(event)


def run(fleet: Fleet, schedule: Schedule, state: ScheduleState, on_event: EventHandler) -> None:
    """The caller holds the project's lock. A save that fails means that another took the run."""
    save = fleet.store.supervision.save_schedule
    if (owned := save(schedule.name, state)) is None:
        return
    try:
        if schedule.command == "run":
            record(fleet, schedule, _queue_runs(fleet, schedule, owned), on_event)
            return
        planned = _planned(fleet, schedule, owned)
        if owned.outcome == "claimed":
            _prepare(fleet, schedule, planned)
            if (prepared := save(schedule.name, replace(owned, outcome="prepared"))) is None:
                return
            owned = prepared
        ended = replace(owned, outcome="started", detail=_start(fleet, schedule, owned, planned))
    except (SeedingStoppedError, StoreError):
        raise  # The run stays unfinished, so the next round does the rest.
    except FleetError as error:
        ended = replace(owned, outcome="failed", detail=fleet.inventory.redact(str(error)))
    record(fleet, schedule, ended, on_event)


def _queue_runs(fleet: Fleet, schedule: Schedule, state: ScheduleState) -> ScheduleState:
    """Safe to repeat: the runs of one due time are queued once."""
    options = RunOptions(
        spiders=schedule.spiders,
        args=schedule.args,
        settings=_settings(schedule),
        each=schedule.each,
        workers=int(schedule.workers or 1),
        max_pages=schedule.max_pages,
        retries=schedule.retries,
        priority=schedule.priority,
        time_limit=schedule.time_limit,
        output=_output(schedule),
        changes=_changes(schedule),
        seeds=SeedInput(schedule.urls, _files(fleet, schedule)),
    )
    chosen = fleet.select(schedule.hosts or None, schedule.groups or None)
    runs = queue_runs(chosen, options, _occasion(fleet, schedule, state), attended=False).runs
    late = [run for run in runs if run.batch != state.due]
    queued = len(runs) - len(late)
    detail = f"Queued {queued:,} run(s)." * bool(queued)
    if late:
        names = some_labels(report(fleet, late), _NAMES_LENGTH)
        detail += f" Left out {len(late):,} that were still going from the last time: {names}."
    outcome: ScheduleOutcome = "started" if queued else "skipped"
    return replace(state, outcome=outcome, detail=detail.strip(), left_out=len(late))


def _occasion(fleet: Fleet, schedule: Schedule, state: ScheduleState) -> Occasion:
    folder = fleet.inventory.file.parent
    return Occasion(state.due or 0, folder, ZoneInfo(schedule.timezone), schedule.name)


def _prepare(fleet: Fleet, schedule: Schedule, planned: Run) -> None:
    fleet.release_with(schedule.spider)
    fleet.require_fit_redis()
    fleet.require_storage_client()
    check_outputs(fleet, [planned], attended=False)
    # A bad file must fail the run before any worker is stopped.
    with read_seeds(SeedInput(schedule.urls, _files(fleet, schedule)), Listener()) as spool:
        has_seeds = spool.count > 0
    view = find_crawl(fleet, schedule.spider)
    running_with = view.desired.args_as_written, view.desired.settings
    has_old_dates = not view.desired.dates.items() <= planned.dates.items()
    if schedule.fresh or has_old_dates or (schedule.args, planned.settings) != running_with:
        with fleet.explaining_redis():
            stop(fleet, schedule.spider, STOP_SECONDS, force=True, with_runs=False)
    if schedule.fresh:  # `stop` leaves out the hosts that are no longer in the inventory.
        view.crawl.want_no_workers_on(view.desired.started_hosts)
    if has_seeds:
        fleet.store.supervision.accept_seeds_again(schedule.spider)


def _start(fleet: Fleet, schedule: Schedule, state: ScheduleState, planned: Run) -> str:
    # `start` records its hosts once it has cleared and seeded, so this never clears twice.
    has_begun = find_crawl(fleet, schedule.spider).desired.started_hosts
    options = StartOptions(
        seeds=SeedInput(schedule.urls, _files(fleet, schedule)),
        priority=None,
        workers_per_host=schedule.workers,
        args=schedule.args,
        settings=planned.settings,
        fresh=schedule.fresh and not has_begun,
        close_when_done=schedule.close_when_done,
        max_pages=schedule.max_pages,
        due=_occasion(fleet, schedule, state).times,
    )
    chosen = fleet.select(schedule.hosts or None, schedule.groups or None)
    fleet.inventory.require("workers")
    with fleet.explaining_redis():
        started = start(chosen, schedule.spider, options)
    problems = " ".join(f"{host.name}: {host.error.cause}" for host in started.hosts if host.error)
    if started.exit is Exit.FAILED:
        raise FleetError(problems, "See `fleet doctor`.")
    run = fleet.store.runs.of_crawl(schedule.spider)
    if run:
        mark = partial(replace, command=schedule_command(schedule.name), batch=state.due or 0)
        fleet.store.runs.update(run.id, mark)
    # A run that is resumed while it owes an output keeps that one.
    if run and planned.output and not run.owes_output:
        attach_output(fleet, _with_output(fleet, schedule, state, run))  # {run} is known only now.
    summary = f"Added {started.seeded:,} start URL(s) for {schedule.spider}. {problems}"
    return fleet.inventory.redact(summary.strip())


def _settings(schedule: Schedule) -> dict[str, str]:
    keep = {} if schedule.keep_pages is None else {KEEP_PAGES: str(schedule.keep_pages)}
    return {**schedule.settings, **keep} | ({FULL: "True"} if schedule.full else {})


def _output(schedule: Schedule) -> Output | None:
    if not schedule.output:
        return None
    how = list(schedule.fields), schedule.key, schedule.table
    return Output(schedule.output, *how, overwrite=schedule.overwrite, append=schedule.append)


def _changes(schedule: Schedule) -> Changes | None:
    if not schedule.changes:
        return None
    return Changes(
        schedule.changes, table=schedule.table, overwrite=schedule.overwrite, append=schedule.append
    )


def _planned(fleet: Fleet, schedule: Schedule, state: ScheduleState) -> Run:
    """Like the run that `start` is going to make, with its output and the settings for that."""
    args, settings = dict(schedule.args), _settings(schedule)
    like = Run(new_run_id(), schedule.spider, 0, args=args, settings=settings)
    like = dated_run(fleet, like, _occasion(fleet, schedule, state).times)
    return _with_output(fleet, schedule, state, like)


def _with_output(fleet: Fleet, schedule: Schedule, state: ScheduleState, run: Run) -> Run:
    occasion = _occasion(fleet, schedule, state)
    return with_output(fleet, run, _output(schedule), occasion.times, occasion.folder)


def _files(fleet: Fleet, schedule: Schedule) -> tuple[str, ...]:
    return tuple(str(fleet.inventory.file.parent / name) for name in schedule.files)
