"""Deciding whether a schedule is due, and whether it is to run, be skipped or be missed."""

from dataclasses import replace
from itertools import takewhile

from fleet.crawls.crawl import Crawl
from fleet.crawls.snapshot import Snapshot
from fleet.inventory import Schedule
from fleet.store.project.supervision import ScheduleState
from fleet.supervisor.state import SupervisorState
from fleet.supervisor.vacancies import repairs_for

# Two of Scrapy's idle ticks, at each of which a worker without the runtime looks for work.
IDLE_SECONDS = 10


def next_state(
    schedule: Schedule, snapshot: Snapshot, state: SupervisorState
) -> ScheduleState | None:
    """None if it stays as it is. An unfinished one is a run to carry out."""
    last, now = state.schedules.get(schedule.name, ScheduleState()), snapshot.now
    hosts = snapshot.fleet.inventory.select(schedule.hosts, schedule.groups)
    can_run = any(host.name in snapshot.answering for host in hosts)

    def claim(run: ScheduleState) -> ScheduleState | None:
        if schedule.command == "run":  # Runs wait for a host by themselves.
            return replace(run, outcome="claimed", detail=None)
        if is_going(snapshot.crawl(schedule.spider), state):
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
        return claim(replace(last, through=due, due=due))
    first = next(schedule.times_after(last.through), None)
    if first is None or first > now:
        return None
    detail = f"It could not be started within {schedule.catch_up:g} s."
    return replace(last, through=now, due=first, outcome="missed", detail=detail)


def is_going(crawl: Crawl, state: SupervisorState) -> bool:
    if crawl.info is None:
        return bool(crawl.workers)
    if not crawl.workers:
        repairs = repairs_for(crawl.snapshot, state)
        return crawl.has_work and any(r.spider == crawl.name and r.when != "never" for r in repairs)
    if crawl.state() == "unknown":
        beats = (worker.heartbeat for worker in crawl.workers)
        return not all(beat and beat.idle_seconds >= IDLE_SECONDS for beat in beats)
    return crawl.state() not in ("done", "idle")
