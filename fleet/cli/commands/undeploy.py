from collections.abc import Iterator

import click
from rich.console import RenderableType

from fleet.cli.options import example, fleet_command
from fleet.cli.terminal import Terminal
from fleet.cli.text import counted, plain, problems, table
from fleet.errors import Exit
from fleet.operations.context import Fleet
from fleet.operations.releases import Undeployed, undeploy


@click.command("undeploy", epilog=example("fleet undeploy --host c --yes"))
@fleet_command(asks=True)
def command(fleet: Fleet, terminal: Terminal) -> Exit:
    """Remove the project from hosts. It asks first, and refuses while jobs run there."""
    result = undeploy(fleet)
    terminal.show(result, render)
    return result.exit


def render(result: Undeployed) -> Iterator[RenderableType]:
    rows = [
        (
            host.name,
            plain(host.error.summary, "red")
            if host.error
            else f"removed {counted(host.removed, 'version')}",
        )
        for host in result.hosts
    ]
    yield table(("Host", "Result"), rows)
    yield from problems((host.name, host.error) for host in result.hosts)
