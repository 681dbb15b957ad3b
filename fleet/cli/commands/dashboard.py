"""`dashboard`, on its own so that no other command waits for Flask to be imported."""

import os
from typing import Annotated

import click

from fleet.api import Fleet
from fleet.arguments import Count, Names, Seconds
from fleet.cli.main import example
from fleet.cli.options import fleet_command, option
from fleet.cli.terminal import Terminal
from fleet.dashboard import PASSWORD_VARIABLE, Dashboard
from fleet.errors import Exit


@click.command("dashboard", epilog=example("fleet dashboard --port 8080"))
@option("--bind", metavar="ADDRESS", help="Where to listen.")
@option("--port", metavar="PORT", help="0 takes any free one.")
@option(
    "--allow-host",
    "allowed_hosts",
    multiple=True,
    metavar="NAME",
    help="Accept this Host header too, as behind a proxy.",
)
@option("--interval", help="Seconds between updates.")
@fleet_command()
def dashboard_command(
    fleet: Fleet,
    terminal: Terminal,
    hosts: Names,
    groups: Names,
    allowed_hosts: tuple[str, ...],
    bind: str = "127.0.0.1",
    port: Annotated[int, Count(0, 65535)] = 8800,
    interval: Annotated[float, Seconds(0.1, 3600)] = 2,
) -> Exit:
    """Serve a read-only page with charts, /api/status and /metrics, until Ctrl-C.

    FLEET_DASHBOARD_PASSWORD sets a password. Any address but loopback needs one.
    """
    password = os.environ.get(PASSWORD_VARIABLE)
    dashboard = Dashboard(
        fleet.select(hosts, groups),
        bind=bind,
        port=port,
        interval=interval,
        password=password,
        allowed_hosts=allowed_hosts,
    )
    if terminal.as_json:
        terminal.print_json({"url": dashboard.url})
    else:
        terminal.show(dashboard.url, lambda url: [f"The dashboard is at {url}"])
    if not dashboard.is_loopback:
        terminal.warn("Plain HTTP shows the password to the network. Put a TLS proxy in front.")
    terminal.tell("Ctrl-C ends it.")
    dashboard.serve()
    return Exit.INTERRUPTED
