import os

import click

from fleet.cli.options import Seconds, example, fleet_command
from fleet.cli.terminal import Terminal
from fleet.dashboard import PASSWORD_VARIABLE, Dashboard
from fleet.errors import Exit
from fleet.operations.context import Fleet

PORT = 8800


@click.command("dashboard", epilog=example("fleet dashboard --port 8080"))
@click.option(
    "--bind", default="127.0.0.1", metavar="ADDRESS", help="Where to listen. Default: 127.0.0.1."
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=PORT,
    metavar="PORT",
    help=f"0 takes any free one. Default: {PORT}.",
)
@click.option(
    "--allow-host",
    "allowed_hosts",
    multiple=True,
    metavar="NAME",
    help="Answer to this name too, as behind a proxy.",
)
@click.option(
    "--interval",
    type=Seconds(min=0.1, max=3600),
    default=2,
    metavar="S",
    help="Between looks at the fleet. Default: 2.",
)
@fleet_command()
def command(
    fleet: Fleet,
    terminal: Terminal,
    bind: str,
    port: int,
    allowed_hosts: tuple[str, ...],
    interval: float,
) -> Exit:
    """Serve a read-only page with charts, /api/status and /metrics, until Ctrl-C.

    FLEET_DASHBOARD_PASSWORD sets a password. Any address but loopback needs one.
    """
    dashboard = Dashboard(
        fleet,
        bind=bind,
        port=port,
        interval=interval,
        password=os.environ.get(PASSWORD_VARIABLE),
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
