from typing import Any

import click

from fleet.api import Fleet
from fleet.cli import completion
from fleet.cli.commands import deploy
from fleet.cli.options import example, fleet_command
from fleet.cli.terminal import Lines, Terminal
from fleet.commands.deploy import Deployed
from fleet.errors import Exit


@click.command("rollback", epilog=example("fleet rollback && fleet restart fbs"))
@click.argument("release", required=False, shell_complete=completion.releases)
@fleet_command()
def command(fleet: Fleet, terminal: Terminal, **options: Any) -> Deployed:
    """Make RELEASE current, or else the release that the current one replaced.

    Hosts that lack the release get it, and every later start uses it. Running workers go on as
    they are until `fleet restart`.
    """
    return terminal.show(fleet.rollback(**options), render)


def render(result: Deployed) -> Lines:
    *details, summary = deploy.render(result)
    yield from details
    if result.exit is Exit.PARTIAL:  # Without the name, a second run would go further back.
        release = result.release
        summary = f"Release {release} is current. For the rest, run `fleet rollback {release}`."
    yield summary
