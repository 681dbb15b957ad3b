"""`supervise`, `schedules` and `dashboard`: what keeps a fleet running unattended."""

import os
import signal
import sys
import time
from dataclasses import replace
from typing import Any

import click

from fleet.api import Fleet
from fleet.arguments import Names
from fleet.cli.options import count_option, example, fleet_command, seconds_option
from fleet.cli.terminal import Lines, Terminal
from fleet.cli.text import UNKNOWN, plain, problems, table
from fleet.commands.supervisor import ScheduleList
from fleet.dashboard import PASSWORD_VARIABLE, Dashboard
from fleet.errors import Exit
from fleet.listener import Listener
from fleet.supervisor.events import Event
from fleet.supervisor.loop import Supervisor
from fleet.supervisor.targets import try_targets

PORT = 8800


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
@click.option("--once", is_flag=True, help="Check and repair once, and exit, as from cron.")
@click.option("--test-alerts", is_flag=True, help="Only send each target a test alert.")
@fleet_command(hosts=False)
def supervise_command(fleet: Fleet, terminal: Terminal, once: bool, test_alerts: bool) -> Exit:
    """Replace crashed workers, start queued runs, carry out schedules and send alerts.

    It never restarts a crawl that was stopped, has finished or is paused at a page limit. You can
    run several supervisors: one acts, and another takes over if it dies.
    """
    if test_alerts:
        problems = try_targets(fleet.inventory)
        terminal.show(problems, render_trial)
        return Exit.across_hosts(problem is None for problem in problems.values())
    lines = TimedLines(terminal)
    supervisor = Supervisor(replace(fleet, operator=lines), lines.show)
    if not once:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(Exit.OK))
        supervisor.run_forever()
    return supervisor.run_once()


def render_trial(problems: dict[str, str | None]) -> Lines:
    for name, problem in problems.items():
        yield plain(f"{name}: ") + plain(problem or "sent", "red" if problem else "green")


def _now() -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S")


@click.command("schedules", epilog=example("fleet schedules --json"))
@fleet_command(hosts=False)
def schedules_command(fleet: Fleet, terminal: Terminal) -> ScheduleList:
    """Show when each schedule was last due and is next due, in its own time zone."""
    result = terminal.show(fleet.schedules(), render_schedules)
    for warning in result.warnings:
        terminal.warn(warning)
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
                f"{_short(row.last_run)}\n{row.outcome}" if row.last_run else never,
                (_short(row.next_run) if row.next_run else "never") + "\ndue" * row.overdue,
            )
            for row in result.schedules
        ]
        yield table(("Schedule, spider", "When", "Last run", "Next run"), rows)
    for row in result.schedules:
        if row.detail and row.outcome != "started":
            yield f"{row.name}: {row.detail}"
    yield from problems([("Redis", result.redis_error)])
    if result.supervisor:
        yield f"{result.supervisor} is supervising."
    elif result.schedules and not result.redis_error:
        yield "No supervisor is running now. Only `fleet supervise` starts these."


def _short(moment: str) -> str:
    """On two lines, which leaves room at 80 columns for long names and time zones."""
    return moment[:19].replace("T", "\n").removesuffix(":00")


@click.command("dashboard", epilog=example("fleet dashboard --port 8080"))
@click.option(
    "--bind", default="127.0.0.1", metavar="ADDRESS", help="Where to listen. Default: 127.0.0.1."
)
@count_option("--port", high=65535, default=PORT, metavar="PORT", help="0 takes any free one.")
@click.option(
    "--allow-host",
    "allowed_hosts",
    multiple=True,
    metavar="NAME",
    help="Accept this Host header too, as behind a proxy.",
)
@seconds_option("--interval", low=0.1, high=3600, default=2, help="Seconds between updates.")
@fleet_command()
def dashboard_command(
    fleet: Fleet,
    terminal: Terminal,
    hosts: Names,
    groups: Names,
    **options: Any,
) -> Exit:
    """Serve a read-only page with charts, /api/status and /metrics, until Ctrl-C.

    FLEET_DASHBOARD_PASSWORD sets a password. Any address but loopback needs one.
    """
    password = os.environ.get(PASSWORD_VARIABLE)
    dashboard = Dashboard(fleet.select(hosts, groups), password=password, **options)
    if terminal.as_json:
        terminal.print_json({"url": dashboard.url})
    else:
        terminal.show(dashboard.url, lambda url: [f"The dashboard is at {url}"])
    if not dashboard.is_loopback:
        terminal.warn("Plain HTTP shows the password to the network. Put a TLS proxy in front.")
    terminal.tell("Ctrl-C ends it.")
    dashboard.serve()
    return Exit.INTERRUPTED
