from typing import Any

import click
from rich.console import Group
from rich.live import Live

from fleet.api import Fleet
from fleet.cli.options import example, fleet_command, seconds_option, spider_argument
from fleet.cli.status_view import StatusView
from fleet.cli.terminal import Terminal
from fleet.commands.status import Status


@click.command("status", epilog=example("fleet status fbs --watch"))
@spider_argument(required=False)
@click.option("-w", "--watch", is_flag=True, help="Keep it up to date, until Ctrl-C.")
@seconds_option("--interval", low=0.1, default=1, help="Seconds between updates.")
@click.option("--by-worker", is_flag=True, help="Add a row for each worker.")
@fleet_command()
def command(
    fleet: Fleet, terminal: Terminal, watch: bool, interval: float, by_worker: bool, **options: Any
) -> Status | None:
    """Show hosts, workers, start URLs, queues, dupefilters and items.

    The exit status is 3 if a host or Redis does not answer.
    """
    console = terminal.out
    if not watch:
        return terminal.show(fleet.status(**options), StatusView(console.width, by_worker).render)

    updates = fleet.watch(interval=interval, **options)
    if terminal.as_json:
        for result in updates:
            terminal.print_json(result)
    elif not console.is_terminal:
        for result in updates:
            terminal.show(result, StatusView(console.width, by_worker).render)
    else:
        with Live(console=console, auto_refresh=False) as screen:
            for result in updates:
                view = StatusView(console.width, by_worker, console.height)
                screen.update(Group(*view.render(result)), refresh=True)
    return None
