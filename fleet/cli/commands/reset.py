from collections.abc import Iterator

import click
from rich.console import RenderableType

from fleet.cli.options import example, fleet_command, spider_argument
from fleet.cli.terminal import Terminal
from fleet.cli.text import number, plain, table
from fleet.operations.context import Fleet
from fleet.operations.reset import ALL_PARTS, DEFAULT_PARTS, Reset, reset


@click.command("reset", epilog=example("fleet reset fbs", "fleet reset fbs --dupefilter --yes"))
@spider_argument()
@click.option("--seeds", is_flag=True, help="The start URLs that still wait.")
@click.option("--queue", is_flag=True, help="The queued requests.")
@click.option("--dupefilter", is_flag=True, help="The record of what was seen.")
@click.option("--failed", is_flag=True, help="The list of failures.")
@click.option("--items", is_flag=True, help="The scraped items.")
@click.option("--all", "everything", is_flag=True, help="All of these, items too.")
@click.option("--ignore-unreachable", is_flag=True, help="Go on though a host does not answer.")
@fleet_command(hosts=False, asks=True)
def command(
    fleet: Fleet,
    terminal: Terminal,
    spider: str,
    everything: bool,
    ignore_unreachable: bool,
    **named: bool,
) -> None:
    """Clear SPIDER's seeds, queue, dupefilter and failures, or only the parts named.

    It shows the counts and asks first, and refuses while workers run.
    """
    parts = [part for part in ALL_PARTS if everything or named[part]] or DEFAULT_PARTS
    terminal.show(reset(fleet, spider, parts, ignore_unreachable=ignore_unreachable), render)


def render(result: Reset) -> Iterator[RenderableType]:
    outcomes = ((result.cleared, plain("cleared", "green")), (result.kept, plain("kept")))
    rows = [
        (size.part, number(size.count), outcome, size.key or "")
        for sizes, outcome in outcomes
        for size in sizes
    ]
    yield table(("Part", ">Entries", "Result", "Key"), rows)
