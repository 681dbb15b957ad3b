"""`completion`, on its own because every new shell runs it, so it must import nothing slow."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from fleet.cli.main import example

SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command(
    "completion",
    epilog=example(
        'eval "$(fleet completion bash)"     # in ~/.bashrc',
        "fleet completion fish | source      # in ~/.config/fish/config.fish",
    ),
)
@click.argument("shell", type=click.Choice(list(SHELLS)))
@click.pass_context
def completion_command(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, spiders, hosts, groups and releases."""
    click.echo(SHELLS[shell](context.find_root().command, {}, "fleet", "_FLEET_COMPLETE").source())
