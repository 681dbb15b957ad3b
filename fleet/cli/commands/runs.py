from typing import Any

import click
from rich.table import Table
from rich.text import Text

from fleet.api import Fleet
from fleet.cli import completion
from fleet.cli.check_view import check_results, coverage
from fleet.cli.options import count_option, example, fleet_command, run_option, spider_argument
from fleet.cli.run_view import change, ended_runs, notes, outcome, runs_table, started
from fleet.cli.terminal import Lines, Terminal
from fleet.cli.text import counted, duration, number, plain, table
from fleet.commands.runs import RunList
from fleet.runs.report import RunStatus

SHOWN = 20


@click.command("runs", epilog=example("fleet runs books", "fleet runs books --run last"))
@spider_argument(required=False)
@run_option("Show this run, with its coverage, checks and stats.")
@click.option(
    "--accept",
    metavar="ID",
    shell_complete=completion.runs,
    help="Publish this run's rejected output, and compare later runs with it.",
)
@count_option("-n", "--limit", low=1, help=f"Runs to list. Default: {SHOWN}; with --json, all.")
@fleet_command(hosts=False)
def command(fleet: Fleet, terminal: Terminal, limit: int | None, **options: Any) -> RunList:
    """List the runs of SPIDER or of all spiders, latest first.

    Change is how many more items a run has than the last good one with the same spider and
    arguments.
    """
    result = fleet.runs(limit=limit or (None if terminal.as_json else SHOWN), **options)
    if options["accept"] is not None:
        return terminal.show(result, lambda listed: ended_runs(listed.runs, terminal.out.width))
    if options["run"] is not None:
        return terminal.show(result, lambda listed: render_one(listed.runs[0]))
    return terminal.show(result, lambda listed: render(listed, terminal.out.width))


def render(result: RunList, width: int) -> Lines:
    if result.runs:
        yield runs_table(result.runs, width, history=True)
    else:
        yield "There are no runs yet. Begin one with `fleet run`."
    if result.older:
        yield plain(f"{counted(result.older, 'older run')} not shown (see --limit).", "dim")


def render_one(run: RunStatus) -> Lines:
    since = f" ({change(run)} since run {run.previous})" if run.items_change is not None else ""
    has_begun = run.started_at is not None
    facts: dict[str, str | Text | None] = {
        "Run": f"{run.id}, begun by `fleet {run.command}`",
        "Spider": run.label,
        "Outcome": outcome(run),
        "Release": run.release,
        "Hosts": ", ".join(run.hosts),
        "Started": started(run, "%Y-%m-%d %H:%M:%S"),
        "Time": duration(run.seconds) if has_begun else None,
        "Pages": number(run.pages) if has_begun else None,
        "Items": number(run.items) + since if has_begun else None,
        "Repeats": f"{run.repeated:,} dropped by unique" if run.repeated else None,
        "Failed": number(run.failed) if has_begun else None,
        "Output": run.output,
        "Feeds": "\n".join(run.feeds),
    }
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, fact in facts.items():
        if fact:
            grid.add_row(name, plain(fact) if isinstance(fact, str) else fact)
    yield grid
    if not run.is_going:
        yield from notes([run])
    yield from check_results(run.checks)
    yield from coverage(run.fields, run.previous, run.previous_fields)
    if run.stats:
        yield Text()
        yield table(("Scrapy's stat", "Value"), ((name, _stat(v)) for name, v in run.stats.items()))


def _stat(value: object) -> str:
    return number(value) if type(value) is int or type(value) is float else str(value)
