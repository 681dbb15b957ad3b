from collections.abc import Iterator

import click
from rich.console import RenderableType

from fleet.cli.options import example, fleet_command, spider_argument
from fleet.cli.terminal import Terminal
from fleet.cli.text import counted
from fleet.operations.context import Fleet
from fleet.operations.throttle import Throttled, throttle

_PAUSES_SHOWN = 20


@click.command(
    "throttle",
    epilog=example("fleet throttle fbs 10", "fleet throttle fbs 0.5 --domain example.com"),
)
@spider_argument()
@click.argument("rate", required=False)
@click.option("--domain", metavar="DOMAIN", help="Only this domain and its subdomains.")
@click.option("--reset", is_flag=True, help="Go back to the inventory's limits.")
@fleet_command(hosts=False)
def command(
    fleet: Fleet, terminal: Terminal, spider: str, rate: str | None, domain: str | None, reset: bool
) -> None:
    """Cap each site at RATE requests a second across all of SPIDER's workers.

    Running workers follow at once. RATE may be `off`. Without it, the limits are only shown.
    """
    terminal.show(throttle(fleet, spider, rate, domain, reset=reset), render)


def render(result: Throttled) -> Iterator[RenderableType]:
    general = "Each other site" if len(result.limits) > 1 else "Each site"
    for limit in sorted(result.limits, key=lambda limit: limit.domain is None):
        rate = f"{limit.rate:g} a second" if limit.rate else "no limit"
        source = " (set by `fleet throttle`)" if limit.set_by == "throttle" else ""
        yield f"{limit.domain or general}: {rate}{source}"
    for pause in result.pauses[:_PAUSES_SHOWN]:
        yield f"{pause.site} is paused for {pause.seconds_left:.0f} s more, by its Retry-After."
    if more := result.pauses[_PAUSES_SHOWN:]:
        yield f"And {counted(len(more), 'more site')}: --json lists all."
    if result.parked:
        yield f"Waiting for a turn: {counted(result.parked, 'request')}."
