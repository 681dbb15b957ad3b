import signal
import sys
import time
from dataclasses import replace

import click

from fleet.api import Fleet
from fleet.cli.options import example, fleet_command
from fleet.cli.terminal import Lines, Terminal
from fleet.cli.text import plain
from fleet.errors import Exit
from fleet.listener import Listener
from fleet.supervisor.events import Event
from fleet.supervisor.loop import Supervisor
from fleet.supervisor.targets import try_targets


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
def command(fleet: Fleet, terminal: Terminal, once: bool, test_alerts: bool) -> Exit:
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
