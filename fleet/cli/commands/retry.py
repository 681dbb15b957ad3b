from typing import Any

import click

from fleet.api import Fleet
from fleet.cli.commands.failed import reason_option
from fleet.cli.options import example, fleet_command, run_option, spider_argument
from fleet.cli.terminal import Lines, Terminal
from fleet.cli.text import counted
from fleet.commands.retry import Retried


@click.command("retry", epilog=example("fleet retry fbs --reason Timeout"))
@spider_argument(required=False)
@run_option("The failures of this run.")
@reason_option
@fleet_command(hosts=False)
def command(fleet: Fleet, terminal: Terminal, **options: Any) -> Retried:
    """Put SPIDER's failed seeds and requests back in the queue."""
    return terminal.show(fleet.retry(**options), render)


def render(result: Retried) -> Lines:
    yield f"Put back {counted(result.retried, 'request')}."
    if result.not_retryable:
        yield f"{result.not_retryable:,} stay listed: they are files, or could never be serialized."
    if result.unlisted:
        yield f"{result.unlisted:,} were only counted, as the list was full, and can't be put back."
    if result.resumed > result.retried:
        yield f"The run is resumed, with {counted(result.resumed, 'request')} in its queue."
    if result.run and (result.retried or result.resumed):
        yield f"`fleet wait --run {result.run}` fetches them, and so does a supervisor."
    elif result.retried and not result.has_workers:
        yield f"No worker is running: `fleet start {result.spider}` crawls them."
