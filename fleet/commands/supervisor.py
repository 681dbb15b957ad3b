"""`schedules`: what keeps a fleet running unattended."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from redis import RedisError

from fleet.commands.runs import as_they_stand
from fleet.context import Context
from fleet.errors import Exit, FleetError, UsageError
from fleet.findings.table import Shown, of_inventory
from fleet.inventory import Inventory, Schedule
from fleet.results import Finding, Result, as_warnings
from fleet.runs.record import schedule_command
from fleet.runs.report import Tally, report
from fleet.seeds.urls import trimmed, url_problem
from fleet.store.project.supervision import ScheduleState


@dataclass(frozen=True)
class ScheduleRow:
    """Times are in the schedule's zone. `next_run` is in the past while a run is overdue.

    `runs` counts those that it made when it was last due.
    """

    name: str
    spider: str
    cron: str
    timezone: str
    last_run: str | None
    outcome: str | None
    detail: str | None
    next_run: str | None
    overdue: bool
    runs: Tally | None = None
    left_out: int = 0

    @classmethod
    def of(
        cls, schedule: Schedule, state: ScheduleState, now: float, runs: Tally | None = None
    ) -> Self:
        after = max(state.through, now - schedule.catch_up) if state.rule == schedule.rule else now
        upcoming = next(schedule.times_after(after), None)
        return cls(
            name=schedule.name,
            spider=schedule.spider,
            cron=schedule.cron,
            timezone=schedule.timezone,
            last_run=schedule.local(state.due) if state.due else None,
            outcome="starting" if state.unfinished else state.outcome,
            detail=state.detail,
            next_run=schedule.local(upcoming) if upcoming else None,
            overdue=upcoming is not None and upcoming < now,
            runs=runs,
            left_out=state.left_out,
        )


@dataclass(frozen=True)
class ScheduleList(Result):
    supervisor: str | None
    schedules: list[ScheduleRow]
    redis_error: FleetError | None
    warnings: list[str]
    findings: list[Finding]

    @property
    def exit(self) -> Exit:
        return Exit.PARTIAL if self.redis_error else Exit.OK

    def _errors(self) -> Iterator[FleetError]:
        yield from filter(None, [self.redis_error])


def list_schedules(fleet: Context) -> ScheduleList:
    check_urls(fleet.inventory)
    try:
        states, leader = fleet.store.supervision.schedules(), fleet.store.supervision.leader()
        tallies = {name: _last_tally(fleet, name, state) for name, state in states.items()}
        now, findings, problem = fleet.store.now(), of_inventory(fleet, Shown.SCHEDULES), None
    except RedisError as error:
        states, leader, tallies = {}, None, {}
        now, findings, problem = time.time(), [], fleet.explain(error)
    rows = [
        ScheduleRow.of(s, states.get(name, ScheduleState()), now, tallies.get(name))
        for name, s in fleet.inventory.schedules.items()
    ]
    return ScheduleList(leader, rows, problem, as_warnings(findings), findings)


def _last_tally(fleet: Context, name: str, state: ScheduleState) -> Tally | None:
    schedule, stored = fleet.inventory.schedules.get(name), fleet.store.runs
    if not (schedule and state.due):
        return None
    command = schedule_command(name)
    if schedule.command == "run":
        runs = stored.of_batch(command, state.due)
    else:
        started = stored.latest(schedule.spider)
        runs = [run for run in started if (run.command, run.batch) == (command, state.due)][:1]
    return Tally.of(report(fleet, as_they_stand(fleet, runs))) if runs else None


def check_urls(inventory: Inventory) -> None:
    """Now, rather than at night when a schedule is due."""
    inventory.require("schedules")
    for name, schedule in inventory.schedules.items():
        for number, url in enumerate(schedule.urls, start=1):
            if problem := url_problem(trimmed(url)):
                raise UsageError(
                    f"{inventory.file.name}: URL {number} of schedules.{name}.urls is not a start "
                    f"URL: {problem}.",
                    "Give a whole URL, such as https://example.com/.",
                )
