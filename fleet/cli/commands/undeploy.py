from typing import Any

import click

from fleet.api import Fleet
from fleet.cli.options import example, fleet_command
from fleet.cli.terminal import Lines, Terminal
from fleet.cli.text import counted, plain, problems, table
from fleet.commands.undeploy import Undeployed


@click.command("undeploy", epilog=example("fleet undeploy --host c --yes"))
@fleet_command(asks=True)
def command(fleet: Fleet, terminal: Terminal, **options: Any) -> Undeployed:
    """Remove the project from hosts. It asks first, and it refuses while jobs run there."""
    return terminal.show(fleet.undeploy(**options), render)


def render(result: Undeployed) -> Lines:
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
    if result.runs:
        yield f"Stopped {counted(len(result.runs), 'run')}."
    yield from problems((host.name, host.error) for host in result.hosts)
