from collections.abc import Iterator

import click
from rich.console import RenderableType

from fleet.cli import completion
from fleet.cli.commands import deploy
from fleet.cli.options import example, fleet_command
from fleet.cli.terminal import Terminal
from fleet.errors import Exit
from fleet.operations.context import Fleet
from fleet.operations.deploy import Deployed
from fleet.operations.releases import rollback


@click.command("rollback", epilog=example("fleet rollback && fleet restart fbs"))
@click.argument("release", required=False, shell_complete=completion.releases)
@fleet_command()
def command(fleet: Fleet, terminal: Terminal, release: str | None) -> Exit:
    """Make RELEASE current, or else the one that the current one replaced.

    It holds for every operator and every later start. Hosts that lack the release get it.
    Running workers go on as they are until `fleet restart`.
    """
    result = rollback(fleet, release)
    terminal.show(result, render)
    return result.exit


def render(result: Deployed) -> Iterator[RenderableType]:
    *details, summary = deploy.render(result)
    yield from details
    if result.exit is Exit.PARTIAL:  # Without the name, a second run would go further back.
        release = result.release
        summary = f"Release {release} is current. For the rest, run `fleet rollback {release}`."
    yield summary
