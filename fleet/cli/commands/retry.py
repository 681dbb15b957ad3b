from collections.abc import Iterator

import click
from rich.console import RenderableType

from fleet.cli.commands.failed import reason_option
from fleet.cli.options import example, fleet_command, spider_argument
from fleet.cli.terminal import Terminal
from fleet.cli.text import counted
from fleet.operations.context import Fleet
from fleet.operations.failures import Retried, retry


@click.command("retry", epilog=example("fleet retry fbs --reason Timeout"))
@spider_argument()
@reason_option
@fleet_command(hosts=False)
def command(fleet: Fleet, terminal: Terminal, spider: str, reason: str | None) -> None:
    """Put SPIDER's failed seeds and requests back in line."""
    terminal.show(retry(fleet, spider, reason), render)


def render(result: Retried) -> Iterator[RenderableType]:
    yield f"Put back {counted(result.retried, 'request')}."
    if result.not_retryable:
        yield f"{result.not_retryable:,} could never be serialized, so they stay listed."
    if result.retried and not result.has_workers:
        yield f"No worker is running: `fleet start {result.spider}` crawls them."
