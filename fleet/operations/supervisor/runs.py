"""Carrying out a schedule's run, in steps that another supervisor can take up."""

from dataclasses import replace

from fleet.errors import Exit, FleetError
from fleet.inventory import Schedule
from fleet.operations.context import Fleet, Operator
from fleet.operations.seed import SeedingStoppedError
from fleet.operations.start import StartOptions, start
from fleet.operations.stop import stop
from fleet.operations.supervisor.events import Listener, News, address, stamp
from fleet.operations.supervisor.scene import records_of
from fleet.seeds import SeedInput, read_seeds
from fleet.store.project.spiders import DesiredState
from fleet.store.project.supervision import Mark

# The workers are idle, so they have only their pipelines to close.
STOP_SECONDS = 20


def record(fleet: Fleet, schedule: Schedule, mark: Mark, listener: Listener) -> None:
    """Store what became of a run, and tell of it."""
    due = schedule.local(mark.due or 0)
    message = f"Schedule {schedule.name}, due {due}: {mark.outcome}. {mark.detail}"
    news = News(f"schedule_{mark.outcome}", schedule.name, message)
    event = stamp(fleet.inventory, news, fleet.store.now())
    if records_of(fleet).mark(schedule.name, mark, address(fleet.inventory, [event])):
        listener(event)


def run(fleet: Fleet, schedule: Schedule, mark: Mark, listener: Listener) -> None:
    """The caller holds the project's lock."""
    records = records_of(fleet)
    owned = records.mark(schedule.name, mark)
    if owned is None:
        return
    try:
        if owned.outcome == "claimed":
            _prepare(fleet, schedule)
            owned = records.mark(schedule.name, replace(owned, outcome="prepared"))
            if owned is None:
                return
        ended = replace(owned, outcome="started", detail=_start(fleet, schedule))
    except SeedingStoppedError:
        raise  # By Redis or Ctrl-C. The run stays unfinished, so the next look adds the rest.
    except FleetError as error:
        assert owned is not None
        ended = replace(owned, outcome="failed", detail=fleet.inventory.redact(str(error)))
    record(fleet, schedule, ended, listener)


def _prepare(fleet: Fleet, schedule: Schedule) -> None:
    fleet.release_with(schedule.spider)
    # A bad file must fail the run before any worker is stopped.
    with read_seeds(SeedInput(schedule.urls, _files(fleet, schedule)), Operator()) as spool:
        has_seeds = spool.count > 0
    plan = _plan(fleet, schedule)
    asked = (dict(schedule.args) or plan.args, dict(schedule.settings) or plan.settings)
    if schedule.fresh or asked != (plan.args, plan.settings):
        stop(fleet, schedule.spider, STOP_SECONDS, force=True)
    if schedule.fresh:  # `stop` leaves the hosts that are no longer in the inventory.
        fleet.store.spiders.save_desired_state(schedule.spider, replace(plan, started_hosts=[]))
    if has_seeds:
        records_of(fleet).accept_seeds_again(schedule.spider)


def _start(fleet: Fleet, schedule: Schedule) -> str:
    options = StartOptions(
        urls=schedule.urls,
        files=_files(fleet, schedule),
        workers_per_host=schedule.workers,
        args=schedule.args,
        settings=schedule.settings,
        # `start` records its hosts once it has cleared and seeded, so this never clears twice.
        fresh=schedule.fresh and not _plan(fleet, schedule).started_hosts,
        close_when_done=schedule.close_when_done,
        max_pages=schedule.max_pages,
    )
    hosts = fleet.inventory.select(schedule.hosts, schedule.groups)
    started = start(replace(fleet, hosts=hosts), schedule.spider, options)
    problems = " ".join(f"{host.name}: {host.error.cause}" for host in started.hosts if host.error)
    if started.exit is Exit.FAILED:
        raise FleetError(problems)
    summary = f"Added {started.seeded:,} start URL(s) for {schedule.spider}. {problems}"
    return fleet.inventory.redact(summary.strip())


def _files(fleet: Fleet, schedule: Schedule) -> tuple[str, ...]:
    return tuple(str(fleet.inventory.file.parent / name) for name in schedule.files)


def _plan(fleet: Fleet, schedule: Schedule) -> DesiredState:
    return fleet.store.spiders.desired_states().get(schedule.spider, DesiredState())
