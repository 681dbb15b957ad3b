from typing import Any, get_args

import click
from rich.text import Text

from fleet.api import Fleet
from fleet.cli.options import count_option, example, fleet_command, run_option, spider_argument
from fleet.cli.terminal import Lines, Terminal
from fleet.cli.text import counted, number, plain, table
from fleet.commands.sites import MAX_SITES, Sites
from fleet.store.crawl.lines import Sort

_STATE_STYLES = {"crawling": "green", "resting": "bold red", "paused": "yellow", "done": "cyan"}


@click.command("sites", epilog=example("fleet sites fbs --sort failed --limit 50"))
@spider_argument(required=False)
@run_option("The sites of this run.")
@count_option("-n", "--limit", low=1, high=MAX_SITES, default=50, help="How many sites to list.")
@click.option(
    "--sort",
    type=click.Choice(get_args(Sort)),
    default="queued",
    show_default=True,
    help="List the sites with the most of this first.",
)
@fleet_command(hosts=False)
def command(fleet: Fleet, terminal: Terminal, **options: Any) -> Sites:
    """Show each of SPIDER's sites: what it has queued, fetched and failed, and its state."""
    return terminal.show(fleet.sites(**options), render)


def render(result: Sites) -> Lines:
    rows: list[list[str | Text]] = [
        [
            site.site,
            plain(site.state, _STATE_STYLES.get(site.state, "")),
            *map(number, (site.queued, site.pages, site.failed, site.pages_per_second)),
        ]
        for site in result.sites
    ]
    if rows:
        built = table(("Site", "State", ">Queued", ">Pages", ">Failed", ">Pages/s"), rows)
        built.columns[1].no_wrap = True
        yield built
    elif not result.unsorted:
        yield f"{result.spider} has no sites yet."
    if result.has_more:
        yield plain(f"These are the first {len(rows):,}. --limit shows more.", "dim")
    if result.unsorted:
        yield f"No worker has sorted {counted(result.unsorted, 'queued request')} by site yet."
