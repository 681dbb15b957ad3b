"""Carrying out a schedule's run, in steps that another supervisor can take up."""

from dataclasses import replace

from fleet.api import Fleet
from fleet.crawls.seeding import SeedingStoppedError
from fleet.crawls.snapshot import find_crawl
from fleet.errors import Exit, FleetError, StoreError
from fleet.inventory import Schedule
from fleet.listener import Listener
from fleet.seeds import SeedInput, read_seeds
from fleet.store.project.supervision import ScheduleState
from fleet.supervisor.events import EventHandler, News, for_targets, stamp

# The workers are idle, so they have only their pipelines to close.
STOP_SECONDS = 20


def record(fleet: Fleet, schedule: Schedule, state: ScheduleState, on_event: EventHandler) -> None:
    """Store what became of a run, and report it."""
    due = schedule.local(state.due or 0)
    message = f"Schedule {schedule.name}, due {due}: {state.outcome}. {state.detail}"
    news = News(f"schedule_{state.outcome}", schedule.name, message)
    event = stamp(fleet.inventory, news, fleet.store.now())
    alerts = for_targets(fleet.inventory, [event])
    if fleet.store.supervision.save_schedule(schedule.name, state, alerts):
        on_event(event)


def run(fleet: Fleet, schedule: Schedule, state: ScheduleState, on_event: EventHandler) -> None:
    """The caller holds the project's lock. A save that fails means that another took the run."""
    save = fleet.store.supervision.save_schedule
    if (owned := save(schedule.name, state)) is None:
        return
    try:
        if owned.outcome == "claimed":
            _prepare(fleet, schedule)
            if (prepared := save(schedule.name, replace(owned, outcome="prepared"))) is None:
                return
            owned = prepared
        ended = replace(owned, outcome="started", detail=_start(fleet, schedule))
    except (SeedingStoppedError, StoreError):
        raise  # The run stays unfinished, so the next round does the rest.
    except FleetError as error:
        ended = replace(owned, outcome="failed", detail=fleet.inventory.redact(str(error)))
    record(fleet, schedule, ended, on_event)


def _prepare(fleet: Fleet, schedule: Schedule) -> None:
    fleet.release_with(schedule.spider)
    # A bad file must fail the run before any worker is stopped.
    with read_seeds(SeedInput(schedule.urls, _files(fleet, schedule)), Listener()) as spool:
        has_seeds = spool.count > 0
    crawl = find_crawl(fleet, schedule.spider)
    running_with = crawl.desired.args, crawl.desired.settings
    if schedule.fresh or (schedule.args, schedule.settings) != running_with:
        fleet.stop(schedule.spider, timeout=STOP_SECONDS, force=True)
    if schedule.fresh:  # `stop` leaves out the hosts that are no longer in the inventory.
        crawl.want_no_workers_on(crawl.desired.started_hosts)
    if has_seeds:
        fleet.store.supervision.accept_seeds_again(schedule.spider)


def _start(fleet: Fleet, schedule: Schedule) -> str:
    # `start` records its hosts once it has cleared and seeded, so this never clears twice.
    has_begun = find_crawl(fleet, schedule.spider).desired.started_hosts
    started = fleet.start(
        schedule.spider,
        urls=schedule.urls,
        files=_files(fleet, schedule),
        workers_per_host=schedule.workers,
        args=schedule.args,
        settings=schedule.settings,
        fresh=schedule.fresh and not has_begun,
        close_when_done=schedule.close_when_done,
        max_pages=schedule.max_pages,
        hosts=schedule.hosts or None,
        groups=schedule.groups or None,
    )
    problems = " ".join(f"{host.name}: {host.error.cause}" for host in started.hosts if host.error)
    if started.exit is Exit.FAILED:
        raise FleetError(problems, "See `fleet doctor`.")
    summary = f"Added {started.seeded:,} start URL(s) for {schedule.spider}. {problems}"
    return fleet.inventory.redact(summary.strip())


def _files(fleet: Fleet, schedule: Schedule) -> tuple[str, ...]:
    return tuple(str(fleet.inventory.file.parent / name) for name in schedule.files)
