"""`jobs` and `logs`: Scrapyd's processes, and what they wrote."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import click
from rich.text import Text

from fleet.api import Fleet
from fleet.cli import completion
from fleet.cli.main import example
from fleet.cli.options import fleet_command, option, run_option, spider_argument
from fleet.cli.terminal import Terminal
from fleet.cli.text import (
    UNKNOWN,
    WIDE,
    Cell,
    Lines,
    counted,
    duration,
    moment,
    note,
    plain,
    problems,
    table,
)
from fleet.commands.jobs import Jobs, Logs
from fleet.errors import Exit
from fleet.jobs.history import JobSummary
from fleet.jobs.log_reader import LogRecord
from fleet.jobs.logs import ErrorGroup
from fleet.names import short_id

_STATE_STYLES = {
    "pending": "yellow",
    "running": "green",
    "finished": "cyan",
    "crashed": "bold red",
    "lost": "bold red",
}
_HEADERS = ("Job", "Host", "Spider", "State", "Started", ">Duration", ">Pages", ">Items")
_TIME_FORMAT = "%m-%d %H:%M"
_HOST_COLOURS = ("cyan", "green", "magenta", "blue", "bright_cyan", "bright_magenta")
_LEVEL_COLOURS = {"WARNING": "yellow", "ERROR": "red", "CRITICAL": "red"}


@click.command("jobs", epilog=example("fleet jobs fbs --limit 50"))
@spider_argument
@option("-n", "--limit", help="How many ended jobs to list.")
@fleet_command(Fleet.jobs)
def jobs_command(fleet: Fleet, terminal: Terminal, **options: Any) -> Jobs:
    """List pending and running jobs, and how the latest ones ended.

    An ended job has finished, was stopped, has crashed, or is lost, which means that neither it
    nor Scrapyd said what became of it. The exit status is 3 if a host or Redis does not answer.
    """
    return terminal.show(fleet.jobs(**options), render_jobs, terminal.width)


def render_jobs(result: Jobs, width: int) -> Lines:
    jobs, wide = result.jobs, width >= WIDE
    if jobs:
        rows = (_row(job, wide) for job in jobs)
        yield table(_HEADERS, rows, unwrapped=("State", "Started"), compact=not wide)
        yield from _notes(jobs)
    elif not result.older:
        yield "No jobs." if result.exit == Exit.OK else "No jobs are known."
    if result.older:
        yield note(f"{counted(result.older, 'ended job')} not shown (see --limit).")
    yield from problems(result.hosts, redis=result.redis.error)


def _row(job: JobSummary, wide: bool) -> list[Cell]:
    never_ran = job.state == "pending"
    figures: list[Cell] = [_started(job), duration(job.duration_seconds), job.pages, job.items]
    return [
        job.id if wide else short_id(job.id),
        job.host or UNKNOWN,
        job.spider + " (probe)" * job.probe,
        plain(job.state, _STATE_STYLES.get(job.state, "")),
        *("-" if never_ran else figure for figure in figures),
    ]


def _notes(jobs: list[JobSummary]) -> Iterator[Text]:
    by_reason: dict[tuple[str, str], list[str]] = defaultdict(list)
    for job in jobs:
        if job.reason:
            by_reason[job.state, " ".join(job.reason.split())].append(short_id(job.id))
    if by_reason:
        yield Text()
    for (state, reason), ids in by_reason.items():
        label = plain(f"{', '.join(ids)} {state}: ", _STATE_STYLES.get(state, ""))
        yield label + plain(reason)
    if failed := next((job for job in jobs if job.state in ("crashed", "lost")), None):
        yield note(f"To read a log: fleet logs --job {short_id(failed.id)}")
    if any(job.state == "ended" for job in jobs):
        yield note("ended: neither Redis nor its log says how.")
    if any(job.started_at is None and job.host_start_time for job in jobs):
        yield note("* On the host's clock, whose time zone is unknown.")


def _started(job: JobSummary) -> str:
    if job.started_at is None and job.host_start_time:
        return f"{job.host_start_time:{_TIME_FORMAT}}*"
    return moment(job.started_at, _TIME_FORMAT)


@click.command(
    "logs",
    epilog=example(
        "fleet logs fbs -f --level warning", "fleet logs --errors", "fleet logs --job c81f02d4"
    ),
)
@spider_argument
@run_option("The logs of this run.")
@option("-n", "--lines", help="How many log records to show, or kinds of error.")
@option("-f", "--follow", help="Keep printing, new workers' logs too.")
@option(
    "--level",
    metavar="LEVEL",
    help="Only this level and above: debug, info, warning, error or critical.",
)
@option("--grep", metavar="REGEX", help="Only records with a match, in any of their lines.")
@option(
    "--job",
    metavar="ID",
    shell_complete=completion.jobs,
    help="Only this job: its id, or a unique ending of it.",
)
@option("--all", help="Read the logs of all ended jobs too.")
@option("--errors", help="Group equal errors, with counts.")
@option("--scan-mb", metavar="MB", help="How far back to read in each log, at most.")
@fleet_command(Fleet.logs)
def logs_command(fleet: Fleet, terminal: Terminal, **options: Any) -> Logs[Any]:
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
