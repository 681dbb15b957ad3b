import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import click
from rich.text import Text

from fleet.api import Fleet
from fleet.cli.options import count_option, example, fleet_command, spider_argument
from fleet.cli.terminal import Lines, Terminal
from fleet.cli.text import UNKNOWN, counted, duration, number, plain, problems, table
from fleet.commands.jobs import Jobs
from fleet.errors import Exit
from fleet.jobs.history import JobSummary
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


@click.command("jobs", epilog=example("fleet jobs fbs --limit 50"))
@spider_argument(required=False)
@count_option("-n", "--limit", default=20, help="How many ended jobs to list.")
@fleet_command()
def command(fleet: Fleet, terminal: Terminal, **options: Any) -> Jobs:
    """List pending and running jobs, and how the latest ones ended.

    An ended job has finished, was stopped, has crashed, or is lost, which means that neither it
    nor Scrapyd said what became of it. The exit status is 3 if a host or Redis does not answer.
    """
    return terminal.show(fleet.jobs(**options), partial(render, wide=terminal.is_wide))


def render(result: Jobs, *, wide: bool) -> Lines:
    jobs = result.jobs
    if jobs:
        built = table(_HEADERS, (_row(job, wide) for job in jobs))
        for column in built.columns[3:5]:
            column.no_wrap = True
        yield built
        yield from _notes(jobs)
    elif not result.older:
        yield "No jobs." if result.exit == Exit.OK else "No jobs are known."
    if result.older:
        yield plain(f"{counted(result.older, 'ended job')} not shown (see --limit).", "dim")
    yield from problems([("Redis", result.redis.error)])
    yield from problems((host.name, host.error) for host in result.hosts)


def _row(job: JobSummary, wide: bool) -> list[str | Text]:
    never_ran = job.state == "pending"
    figures = [
        _started(job),
        duration(job.duration_seconds),
        number(job.pages, compact=not wide),
        number(job.items, compact=not wide),
    ]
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
        yield plain(f"To read a log: fleet logs --job {short_id(failed.id)}", "dim")
    if any(job.state == "ended" for job in jobs):
        yield plain("ended: neither Redis nor its log says how.", "dim")
    if any(job.started_at is None and job.host_start_time for job in jobs):
        yield plain("* On the host's clock, whose time zone is unknown.", "dim")


def _started(job: JobSummary) -> str:
    if job.started_at is not None:
        return time.strftime(_TIME_FORMAT, time.localtime(job.started_at))
    return f"{job.host_start_time:{_TIME_FORMAT}}*" if job.host_start_time else UNKNOWN
