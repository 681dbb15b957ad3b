from typing import Any

import click

from fleet.api import Fleet
from fleet.cli.options import example, fleet_command, spider_argument
from fleet.cli.terminal import Lines, Terminal
from fleet.cli.text import counted, number, table
from fleet.commands.exclude import Excluded


@click.command(
    "exclude",
    epilog=example(
        "fleet exclude fbs --match '/calendar/'",
        "fleet exclude fbs --domain example.com",
        "fleet exclude fbs --domain example.com --undo",
    ),
)
@spider_argument()
@click.option("--domain", metavar="DOMAIN", help="Drop this domain and its subdomains.")
@click.option("--match", metavar="REGEX", help="Drop the URLs that have this anywhere in them.")
@click.option("--undo", is_flag=True, help="Remove that rule. What it dropped stays dropped.")
@fleet_command(hosts=False)
def command(fleet: Fleet, terminal: Terminal, **options: Any) -> Excluded:
    """Drop SPIDER's seeds and requests that match a rule, both queued and future.

    Running workers follow within a second. The rule holds until --undo or `reset`. Without a rule,
    the rules are only listed. Rules do not reach the runs of `fleet run`.
    """
    return terminal.show(fleet.exclude(**options), render)


def render(result: Excluded) -> Lines:
    if result.dropped is not None:
        yield f"Dropped {counted(result.dropped, 'request')}. Later ones will be dropped too."
    if result.undone is not None:
        yield "Removed the rule." if result.undone else "There is no such rule."
    if not result.rules:
        yield f"{result.spider} excludes nothing."
        return
    rows = [
        ("--domain" if r.domain else "--match", r.domain or r.match or "", number(r.dropped))
        for r in result.rules
    ]
    yield table(("Rule", "Excludes", ">Dropped"), rows)
