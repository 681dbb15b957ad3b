import os
from typing import Any

import click

from fleet.api import Fleet
from fleet.arguments import Names
from fleet.cli.options import count_option, example, fleet_command, seconds_option
from fleet.cli.terminal import Terminal
from fleet.dashboard import PASSWORD_VARIABLE, Dashboard
from fleet.errors import Exit

PORT = 8800


@click.command("dashboard", epilog=example("fleet dashboard --port 8080"))
@click.option(
    "--bind", default="127.0.0.1", metavar="ADDRESS", help="Where to listen. Default: 127.0.0.1."
)
@count_option("--port", high=65535, default=PORT, metavar="PORT", help="0 takes any free one.")
@click.option(
    "--allow-host",
    "allowed_hosts",
    multiple=True,
    metavar="NAME",
    help="Accept this Host header too, as behind a proxy.",
)
@seconds_option("--interval", low=0.1, high=3600, default=2, help="Seconds between updates.")
@fleet_command()
def command(
    fleet: Fleet,
    terminal: Terminal,
    hosts: Names,
    groups: Names,
    **options: Any,
) -> Exit:
    """Serve a read-only page with charts, /api/status and /metrics, until Ctrl-C.

    FLEET_DASHBOARD_PASSWORD sets a password. Any address but loopback needs one.
    """
    password = os.environ.get(PASSWORD_VARIABLE)
    dashboard = Dashboard(fleet.select(hosts, groups), password=password, **options)
    if terminal.as_json:
        terminal.print_json({"url": dashboard.url})
    else:
        terminal.show(dashboard.url, lambda url: [f"The dashboard is at {url}"])
    if not dashboard.is_loopback:
        terminal.warn("Plain HTTP shows the password to the network. Put a TLS proxy in front.")
    terminal.tell("Ctrl-C ends it.")
    dashboard.serve()
    return Exit.INTERRUPTED
