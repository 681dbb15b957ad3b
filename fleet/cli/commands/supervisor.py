"""`supervise` and `schedules`: what keeps a fleet running unattended."""

import signal
import sys
import time
from dataclasses import replace

import click

from fleet.api import Fleet
from fleet.cli.main import example
from fleet.cli.options import fleet_command, option
from fleet.cli.terminal import Terminal
from fleet.cli.text import UNKNOWN, Lines, green_or_red, plain, problems, table
from fleet.commands.supervisor import ScheduleList, ScheduleRow
from fleet.errors import Exit
from fleet.listener import Listener
from fleet.supervisor.events import Event, try_targets
from fleet.supervisor.loop import Supervisor


class TimedLines(Listener):
    """Lines with times and no progress, for output that goes to a log."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal

    def tell(self, message: str) -> None:
        self._terminal.tell(f"{_now()} {message}")

    def warn(self, message: str) -> None:
        self.tell(f"Warning: {message}")

    def show(self, event: Event) -> None:
        if self._terminal.as_json:
            self._terminal.print_json(event)
        else:
            line = plain(f"{_now()} {event.event}: {event.message}")
            self._terminal.out.print(line, soft_wrap=True)


@click.command("supervise", epilog=example("fleet supervise", "fleet supervise --once"))
@option("--once", help="Check and repair once, and exit, as from cron.")
@option("--test-alerts", help="Only send each target a test alert.")
@fleet_command()
def supervise_command(fleet: Fleet, terminal: Terminal, once: bool, test_alerts: bool) -> Exit:
    """Replace crashed workers, start queued runs, carry out schedules and send alerts.

    It never restarts a lasting crawl that was stopped, has finished or is paused at a page limit.
    You can run several supervisors: one acts, and another takes over if it dies.
    """
    if test_alerts:
        errors = try_targets(fleet.inventory)
        terminal.show(errors, render_test_alerts)
        return Exit.across_hosts(error is None for error in errors.values())
    lines = TimedLines(terminal)
    supervisor = Supervisor(replace(fleet, listener=lines), lines.show)
    if not once:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(Exit.OK))
        supervisor.run_forever()
    return supervisor.run_once()


def render_test_alerts(errors: dict[str, str | None]) -> Lines:
    for name, error in errors.items():
        yield plain(f"{name}: ") + green_or_red(error or "sent", ok=not error)


def _now() -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S")


@click.command("schedules", epilog=example("fleet schedules --json"))
@fleet_command(Fleet.schedules)
def schedules_command(fleet: Fleet, terminal: Terminal) -> ScheduleList:
    """Show how each schedule last went and when it is next due, in its own time zone."""
    result = terminal.show(fleet.schedules(), render_schedules)
    for text in result.warnings:
        terminal.warn(text)
    return result


def render_schedules(result: ScheduleList) -> Lines:
    if not result.schedules:
        yield "There are no schedules. Add [schedules.NAME] to the inventory."
    else:
        never = UNKNOWN if result.redis_error else "never"
        rows = [
            (
                f"{row.name}\n{row.spider}",
                f"{row.cron}\n{row.timezone}",
                f"{_short(row.last_run)}\n{_ending(row)}" if row.last_run else never,
                (_short(row.next_run) if row.next_run else "never") + "\ndue" * row.overdue,
            )
            for row in result.schedules
        ]
        yield table(("Schedule, spider", "When", "Last run", "Next run"), rows)
    for row in result.schedules:
        if row.detail and (row.outcome != "started" or row.left_out):
            yield f"{row.name}: {row.detail}"
        if row.runs and row.runs.broken:
            yield plain(f"`fleet runs --broken --schedule {row.name}` says what is still broken.")
    yield from problems(redis=result.redis_error)
    if result.supervisor:
        yield f"{result.supervisor} is supervising."
    elif result.schedules and not result.redis_error:
        yield "No supervisor is running now. Only `fleet supervise` starts these."


def _ending(row: ScheduleRow) -> str | None:
    return str(row.runs).replace(", ", "\n").replace("; ", "\n") if row.runs else row.outcome


def _short(moment: str) -> str:
    """On two lines, which leaves room at 80 columns for long names and time zones."""
    return moment[:19].replace("T", "\n").removesuffix(":00")
