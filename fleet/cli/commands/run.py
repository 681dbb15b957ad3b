import csv
from typing import Any

import click

from fleet.api import Fleet
from fleet.cli import completion
from fleet.cli.commands.wait import timeout_option
from fleet.cli.options import count_option, example, export_options, fleet_command, pairs_option
from fleet.cli.run_view import RunProgress, ended_runs, runs_table
from fleet.cli.seed_options import input_options, priority_option
from fleet.cli.terminal import Lines, Terminal
from fleet.cli.text import counted
from fleet.commands.run import Ran
from fleet.inventory.hosts import MAX_WORKERS
from fleet.inventory.supervision import MAX_RETRIES


def _values(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    each: dict[str, list[str]] = {}
    for name, sign, text in (pair.partition("=") for pair in given):
        if not (name and sign):
            raise click.BadParameter("write it as NAME=A,B,C.")
        rows = csv.reader(text.splitlines(), skipinitialspace=True)
        each.setdefault(name, []).extend(value for row in rows for value in row if value)
    return each


@click.command(
    "run",
    epilog=example(
        "fleet run books -o books.csv",
        "fleet run --all -o 'out/{spider}/{date}.jsonl'",
        "fleet run prices --each region=eu,us,jp --retries 2 -o '{region}.csv'",
        "fleet run books --workers 6 -o books.csv",
    ),
)
@click.argument("spiders", nargs=-1, metavar="[SPIDER]...", shell_complete=completion.spiders)
@click.option("--all", is_flag=True, help="Run every spider of the project.")
@click.option(
    "-o",
    "--output",
    metavar="DEST",
    help="A file or a database, as for `fleet items`. It can have {spider}, {run}, {date}, {time} "
    "and any argument's name in braces.",
)
@pairs_option("-a", "--arg", "args", help="Set a spider argument.")
@click.option(
    "--each",
    multiple=True,
    metavar="NAME=A,B",
    callback=_values,
    help="Make a run for each of these values of an argument.",
)
@pairs_option("-s", "--set", "settings", help="Set a Scrapy setting.")
@count_option(
    "--workers", low=1, high=MAX_WORKERS, default=1, help="Share each run among N workers in all."
)
@count_option("--max-pages", low=1, help="End each run after N pages.")
@count_option(
    "--retries",
    high=MAX_RETRIES,
    default=0,
    help="Try again up to N times if a run crashes, loses its host or has no page succeed.",
)
@priority_option("Runs with a higher one get a slot first.", default=0)
@click.option("--detach", is_flag=True, help="Return at once, and leave the runs to a supervisor.")
@timeout_option
@export_options
@click.option("--overwrite", is_flag=True, help="Replace the file even if no run wrote it.")
@click.option("--append", is_flag=True, help="Add to the file, once the run is done.")
@input_options
@fleet_command()
def command(fleet: Fleet, terminal: Terminal, **options: Any) -> Ran:
    """Run each SPIDER to its end on the least busy host, and wait.

    Any spider that works under `scrapy crawl` can be run. The exit status is 0 if all runs are
    done, 3 if some are, and 1 if none is. It is 5 if one is rejected by a check. Ctrl-C
    leaves them going, and the same command joins them again.
    """
    result = fleet.run(on_progress=RunProgress(terminal), **options)
    return terminal.show(result, lambda ran: render(ran, terminal.out.width))


def render(result: Ran, width: int) -> Lines:
    if result.detached:
        yield runs_table(result.runs, width)
        which = result.runs[0].id if len(result.runs) == 1 else "ID"
        yield f"Queued {counted(len(result.runs), 'run')}. `fleet wait --run {which}` waits."
    else:
        yield from ended_runs(result.runs, width)
