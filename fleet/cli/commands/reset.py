from typing import Any

import click

from fleet.api import Fleet
from fleet.cli.options import example, fleet_command, run_option, spider_argument
from fleet.cli.terminal import Lines, Terminal
from fleet.cli.text import number, plain, table
from fleet.commands.reset import Reset


@click.command("reset", epilog=example("fleet reset fbs", "fleet reset fbs --dupefilter --yes"))
@spider_argument(required=False)
@run_option("Discard this run, with its items.")
@click.option("--seeds", is_flag=True, help="Clear the start URLs that still wait.")
@click.option("--queue", is_flag=True, help="Clear the queued requests.")
@click.option("--dupefilter", is_flag=True, help="Clear the dupefilter.")
@click.option("--failed", is_flag=True, help="Clear the list of failures.")
@click.option("--items", is_flag=True, help="Clear the scraped items.")
@click.option("--all", is_flag=True, help="Clear all of these, items too.")
@click.option("--ignore-unreachable", is_flag=True, help="Go on even if a host does not answer.")
@fleet_command(hosts=False, asks=True)
def command(fleet: Fleet, terminal: Terminal, **options: Any) -> Reset:
    """Clear SPIDER's seeds, queue, dupefilter and failures, or only the parts that you name.

    It shows the counts and asks first, and it refuses while workers run.
    """
    return terminal.show(fleet.reset(**options), render)


def render(result: Reset) -> Lines:
    outcomes = ((result.cleared, plain("cleared", "green")), (result.kept, plain("kept")))
    rows = [
        (size.part, number(size.count), outcome, size.key or "")
        for sizes, outcome in outcomes
        for size in sizes
    ]
    yield table(("Part", ">Entries", "Result", "Key"), rows)
