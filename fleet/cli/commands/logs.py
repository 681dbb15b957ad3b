from collections.abc import Iterable

import click

from fleet.cli import completion
from fleet.cli.options import example, fleet_command, spider_argument
from fleet.cli.terminal import Terminal
from fleet.cli.text import counted, plain
from fleet.errors import Exit, UsageError
from fleet.operations.context import Fleet
from fleet.operations.job_ids import short_id
from fleet.operations.logs.errors import ErrorGroup, group_errors
from fleet.operations.logs.follow import follow
from fleet.operations.logs.records import LEVELS, Filter, Record
from fleet.operations.logs.selection import Query, Selection
from fleet.operations.logs.tail import tail

_HOST_COLOURS = ("cyan", "green", "magenta", "blue", "bright_cyan", "bright_magenta")
_LEVEL_COLOURS = {"WARNING": "yellow", "ERROR": "red", "CRITICAL": "red"}


@click.command(
    "logs",
    epilog=example(
        "fleet logs fbs -f --level warning", "fleet logs --errors", "fleet logs --job c81f02d4"
    ),
)
@spider_argument(required=False)
@click.option(
    "-n",
    "--lines",
    "count",
    type=click.IntRange(0, 10**9),
    default=50,
    metavar="N",
    help="Records to show, or kinds of error. A traceback is part of its record. Default: 50.",
)
@click.option("-f", "--follow", "live", is_flag=True, help="Go on, and pick up new workers.")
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
@click.option("--all", "with_ended", is_flag=True, help="Read the logs of all ended jobs too.")
@click.option("--errors", is_flag=True, help="Group equal errors, with counts.")
@click.option(
    "--scan-mb",
    type=click.IntRange(min=1),
    default=16,
    metavar="MB",
    help="How far back to read in each log, at most. Default: 16.",
)
@fleet_command()
def command(
    fleet: Fleet,
    terminal: Terminal,
    spider: str | None,
    count: int,
    live: bool,
    level: str | None,
    grep: str | None,
    job: str | None,
    with_ended: bool,
    errors: bool,
    scan_mb: int,
) -> Exit:
    """Show the workers' logs, merged by time.

    It reads the logs of running workers or, when none runs, of the last to end. --json prints
    JSON Lines.
    """
    if errors and live:
        raise UsageError("--errors can't be followed.", "Use `fleet logs -f --level error`.")
    wanted = Filter.parse(level or ("ERROR" if errors else None), grep)
    selection = Selection(fleet, Query(spider, job, with_ended, wanted, scan_mb * 1_000_000))
    printer = Printer(terminal, [host.name for host in fleet.hosts])
    hint = " Add --all to read ended jobs too." * selection.skips_ended_jobs
    if errors:
        groups = group_errors(selection)
        printer.groups(groups[:count])
        if left := len(groups[count:]):
            terminal.tell(f"{counted(left, 'rarer kind')} of error not shown (see -n).")
        elif not groups and selection.readers:
            terminal.tell(f"No errors in what was read.{hint}")
        return selection.exit

    records = tail(selection, count, to_follow=live)
    printer.records(records)
    if live:
        printer.records(follow(selection))
    elif count and not records and selection.readers and (level or grep):
        terminal.tell(f"Nothing matches in what was read.{hint}")
    return selection.exit


class Printer:
    """It writes lines itself: rich would take seconds over a few thousand."""

    def __init__(self, terminal: Terminal, hosts: list[str]) -> None:
        self._terminal = terminal
        self._coloured = terminal.out.color_system is not None and not terminal.out.no_color
        self._width = max(map(len, hosts), default=0)
        self._colours = {
            name: _HOST_COLOURS[i % len(_HOST_COLOURS)] for i, name in enumerate(hosts)
        }

    def records(self, records: Iterable[Record]) -> None:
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
