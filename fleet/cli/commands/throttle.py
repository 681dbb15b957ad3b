from typing import Any

import click

from fleet.api import Fleet
from fleet.cli.options import example, fleet_command, spider_argument
from fleet.cli.terminal import Lines, Terminal
from fleet.cli.text import counted
from fleet.commands.throttle import Throttled

_PAUSES_SHOWN = 20


@click.command(
    "throttle",
    epilog=example(
        "fleet throttle fbs 10",
        "fleet throttle fbs 0.5 --domain example.com",
        "fleet throttle fbs unlimited",
    ),
)
@spider_argument()
@click.argument("rate", required=False)
@click.option("--domain", metavar="DOMAIN", help="Only this domain and its subdomains.")
@click.option("--reset", is_flag=True, help="Go back to the inventory's limits.")
@fleet_command(hosts=False)
def command(fleet: Fleet, terminal: Terminal, **options: Any) -> Throttled:
    """Limit each site to RATE requests a second, across the workers that `start` began.

    Running workers follow at once. A RATE of `unlimited` lifts the limit. Without RATE, the
    limits are only shown. To pause a crawl, use `fleet stop`.
    """
    return terminal.show(fleet.throttle(**options), render)


def render(result: Throttled) -> Lines:
    general = "Each other site" if len(result.limits) > 1 else "Each site"
    for limit in sorted(result.limits, key=lambda limit: limit.domain is None):
        rate = f"{limit.rate:g} a second" if limit.rate else "no limit"
        source = " (set by `fleet throttle`)" if limit.set_by == "throttle" else ""
        yield f"{limit.domain or general}: {rate}{source}"
    for pause in result.pauses[:_PAUSES_SHOWN]:
        why = "by its Retry-After or an outage"
        yield f"{pause.site} is paused for {pause.seconds_left:.0f} s more, {why}."
    if more := result.pauses[_PAUSES_SHOWN:]:
        yield f"And {counted(len(more), 'more site')}: --json lists all."
    if result.parked:
        yield f"Waiting in the sites' lines: {counted(result.parked, 'request')}."
