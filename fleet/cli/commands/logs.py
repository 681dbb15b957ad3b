from collections.abc import Iterable
from typing import Any

import click

from fleet.api import Fleet
from fleet.cli import completion
from fleet.cli.options import count_option, example, fleet_command, run_option, spider_argument
from fleet.cli.terminal import Terminal
from fleet.cli.text import plain
from fleet.commands.logs import Logs
from fleet.jobs.log_reader import LEVELS, LogRecord
from fleet.jobs.logs import ErrorGroup
from fleet.names import short_id

_HOST_COLOURS = ("cyan", "green", "magenta", "blue", "bright_cyan", "bright_magenta")
_LEVEL_COLOURS = {"WARNING": "yellow", "ERROR": "red", "CRITICAL": "red"}


@click.command(
    "logs",
    epilog=example(
        "fleet logs fbs -f --level warning", "fleet logs --errors", "fleet logs --job c81f02d4"
    ),
)
@spider_argument(required=False)
@run_option("The logs of this run.")
@count_option(
    "-n", "--lines", high=10**9, default=50, help="How many log records to show, or kinds of error."
)
@click.option("-f", "--follow", is_flag=True, help="Keep printing, new workers' logs too.")
@click.option(
    "--level",
    type=click.Choice(LEVELS, case_sensitive=False),
    metavar="LEVEL",
    help="Only this level and above: debug, info, warning, error or critical.",
)
@click.option("--grep", metavar="REGEX", help="Only records with a match, in any of their lines.")
@click.option(
    "--job",
    metavar="ID",
    shell_complete=completion.jobs,
    help="Only this job: its id, or a unique ending of it.",
)
@click.option("--all", is_flag=True, help="Read the logs of all ended jobs too.")
@click.option("--errors", is_flag=True, help="Group equal errors, with counts.")
@count_option(
    "--scan-mb", low=1, default=16, metavar="MB", help="How far back to read in each log, at most."
)
@fleet_command()
def command(fleet: Fleet, terminal: Terminal, **options: Any) -> Logs[Any]:
    """Show the workers' logs, merged by time.

    It reads the logs of the running workers or, if none runs, of those that ended last. --json
    prints JSON Lines.
    """
    fleet = fleet.select(options.pop("hosts"), options.pop("groups"))
    logs: Logs[Any] = fleet.logs(**options)
    printer = Printer(terminal, [host.name for host in fleet.hosts])
    (printer.groups if options["errors"] else printer.records)(logs)
    return logs


class Printer:
    """It writes lines itself: rich would take seconds over a few thousand."""

    def __init__(self, terminal: Terminal, hosts: list[str]) -> None:
        self._terminal = terminal
        self._coloured = terminal.out.color_system is not None and not terminal.out.no_color
        self._width = max(map(len, hosts), default=0)
        self._colours = {
            name: _HOST_COLOURS[i % len(_HOST_COLOURS)] for i, name in enumerate(hosts)
        }

    def records(self, records: Iterable[LogRecord]) -> None:
        for record in records:
            if self._terminal.as_json:
                self._terminal.print_json(record)
                continue
            source = f"{record.host:{self._width}} {short_id(record.job):8} |"
            prefix = self._text(source, self._colours[record.host])
            colour = _LEVEL_COLOURS.get(record.level or "")
            lines = record.text.split("\n")
            click.echo("\n".join(f"{prefix} {self._text(line, colour)}" for line in lines))

    def groups(self, groups: Iterable[ErrorGroup]) -> None:
        for group in groups:
            if self._terminal.as_json:
                self._terminal.print_json(group)
                continue
            click.echo(self._text(f"{group.count:,} x {group.summary}", "red"))
            hosts = ", ".join(f"{host} ({count:,})" for host, count in sorted(group.hosts.items()))
            click.echo(self._text(f"On {hosts}. The latest:"))
            self.records([group.example])
            click.echo()

    def _text(self, text: str, colour: str | None = None) -> str:
        safe = plain(text).plain
        return click.style(safe, fg=colour) if colour and self._coloured else safe
