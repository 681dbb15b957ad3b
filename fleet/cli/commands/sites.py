"""`sites` and `throttle`: each site's figures, and its rate limit."""

from typing import Any

import click

from fleet.api import Fleet
from fleet.cli.main import example
from fleet.cli.options import fleet_command, option, run_option, spider_argument
from fleet.cli.terminal import Terminal
from fleet.cli.text import Cell, Lines, counted, note, plain, table
from fleet.commands.sites import Sites, Throttled
from fleet.inventory.spiders import parse_rate

_STATE_STYLES = {"crawling": "green", "resting": "bold red", "paused": "yellow", "done": "cyan"}
_PAUSES_SHOWN = 20


@click.command("sites", epilog=example("fleet sites fbs --sort failed --limit 50"))
@spider_argument
@run_option("The sites of this run.")
@option("-n", "--limit", help="How many sites to list.")
@option("--sort", help="List the sites with the most of this first.")
@fleet_command(Fleet.sites)
def sites_command(fleet: Fleet, terminal: Terminal, **options: Any) -> Sites:
    """Show each of SPIDER's sites: what it has queued, fetched and failed, and its state."""
    return terminal.show(fleet.sites(**options), render_sites)


def render_sites(result: Sites) -> Lines:
    rows: list[list[Cell]] = [
        [
            site.site,
            plain(site.state, _STATE_STYLES.get(site.state, "")),
            *(site.queued, site.pages, site.failed, site.pages_per_second),
        ]
        for site in result.sites
    ]
    if rows:
        headers = ("Site", "State", ">Queued", ">Pages", ">Failed", ">Pages/s")
        yield table(headers, rows, unwrapped=["State"])
    elif not result.unsorted:
        yield f"{result.spider} has no sites yet."
    if result.has_more:
        yield note(f"These are the first {len(rows):,}. --limit shows more.")
    if result.unsorted:
        yield f"No worker has sorted {counted(result.unsorted, 'queued request')} by site yet."


@click.command(
    "throttle",
    epilog=example(
        "fleet throttle fbs 10",
        "fleet throttle fbs 0.5 --domain example.com",
        "fleet throttle fbs unlimited",
        "fleet throttle --run last 2",
    ),
)
@spider_argument
@click.argument("rate", required=False)
@run_option("Only for this run.")
@option("--domain", metavar="DOMAIN", help="Only this domain and its subdomains.")
@option("--reset", help="Go back to the inventory's limits.")
@fleet_command(Fleet.throttle)
def throttle_command(fleet: Fleet, terminal: Terminal, **options: Any) -> Throttled:
    """Limit each site to RATE requests a second, across all of SPIDER's workers and runs.

    Running workers follow at once, and so do later runs. A RATE of `unlimited` lifts the limit.
    Without RATE, the limits are only shown. To pause a lasting crawl, use `fleet stop`.
    """
    only = options["spider"] if options["run"] and options["rate"] is None else None
    if only and parse_rate(only) is not None:  # With --run, SPIDER can be left out.
        options |= {"spider": None, "rate": only}
    return terminal.show(fleet.throttle(**options), render_throttle)


def render_throttle(result: Throttled) -> Lines:
    general = "Each other site" if len(result.limits) > 1 else "Each site"
    for limit in sorted(result.limits, key=lambda limit: limit.domain is None):
        rate = f"{limit.rate:g} a second" if limit.rate else "no limit"
        only = f" --run {limit.run}" if limit.run else ""
        source = f" (set by `fleet throttle{only}`)" if limit.set_by == "throttle" else ""
        yield f"{limit.domain or general}: {rate}{source}"
    for pause in result.pauses[:_PAUSES_SHOWN]:
        why = "by its Retry-After or an outage"
        yield f"{pause.site} is paused for {pause.seconds_left:.0f} s more, {why}."
    if more := result.pauses[_PAUSES_SHOWN:]:
        yield f"And {counted(len(more), 'more site')}: --json lists all."
    if result.parked:
        yield f"Waiting in the sites' lines: {counted(result.parked, 'request')}."
