"""Each schedule's last and next run. Looking changes nothing."""

import time
from dataclasses import dataclass

from redis import RedisError

from fleet.errors import Exit, FleetError, UsageError, suggest
from fleet.inventory import Inventory, Schedule
from fleet.operations.context import Fleet
from fleet.operations.supervisor.scene import records_of
from fleet.seeds.urls import trimmed, url_problem
from fleet.store.project.supervision import Mark


@dataclass(frozen=True)
class ScheduleRow:
    """Times are in the schedule's zone. `next_run` is in the past while a run is overdue."""

    name: str
    spider: str
    cron: str
    timezone: str
    last_run: str | None
    outcome: str | None
    detail: str | None
    next_run: str | None
    overdue: bool


@dataclass(frozen=True)
class ScheduleList:
    supervisor: str | None
    schedules: list[ScheduleRow]
    redis_error: FleetError | None
    warnings: list[str]

    @property
    def exit(self) -> Exit:
        return Exit.PARTIAL if self.redis_error else Exit.OK


def list_schedules(fleet: Fleet) -> ScheduleList:
    check_urls(fleet.inventory)
    try:
        records = records_of(fleet)
        marks, leader, now, problem = records.marks(), records.leader(), fleet.store.now(), None
        warnings = unknown_spiders(fleet)
    except RedisError as error:
        marks, leader, now, problem = {}, None, time.time(), fleet.explain(error)
        warnings = []
    rows = [_row(s, marks.get(name, Mark()), now) for name, s in fleet.inventory.schedules.items()]
    return ScheduleList(leader, rows, problem, warnings)


def unknown_spiders(fleet: Fleet) -> list[str]:
    """Only warnings, as the next deploy may bring the spider."""
    schedules = fleet.inventory.schedules
    release = fleet.store.releases.current() if schedules else None
    return [
        f"schedules.{name} would fail: release {release.name} has no spider '{schedule.spider}'. "
        + suggest(schedule.spider, release.spiders)
        for name, schedule in schedules.items()
        if release and schedule.spider not in release.spiders
    ]


def check_urls(inventory: Inventory) -> None:
    """Now, rather than at night when the run is due."""
    for name, schedule in inventory.schedules.items():
        for number, url in enumerate(schedule.urls, start=1):
            if problem := url_problem(trimmed(url)):
                raise UsageError(
                    f"{inventory.file.name}: URL {number} of schedules.{name}.urls is not a start "
                    f"URL: {problem}.",
                    "Give a whole URL, such as https://example.com/.",
                )


def _row(schedule: Schedule, mark: Mark, now: float) -> ScheduleRow:
    after = max(mark.through, now - schedule.catch_up) if mark.rule == schedule.rule else now
    upcoming = next(schedule.times_after(after), None)
    return ScheduleRow(
        name=schedule.name,
        spider=schedule.spider,
        cron=schedule.cron,
        timezone=schedule.timezone,
        last_run=schedule.local(mark.due) if mark.due else None,
        outcome="starting" if mark.unfinished else mark.outcome,
        detail=mark.detail,
        next_run=schedule.local(upcoming) if upcoming else None,
        overdue=upcoming is not None and upcoming < now,
    )
