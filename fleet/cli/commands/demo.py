from collections.abc import Callable, Iterable
from typing import TypeVar

import click
from rich.console import RenderableType

from fleet.api import Fleet
from fleet.cli.commands import deploy as deploy_command
from fleet.cli.commands import run as run_command
from fleet.cli.commands import start as start_command
from fleet.cli.commands import stop as stop_command
from fleet.cli.commands import wait as wait_command
from fleet.cli.options import example, json_option, reporting
from fleet.cli.status_view import StatusView
from fleet.cli.terminal import Terminal
from fleet.errors import Exit, FleetError
from fleet.local import temporary_fleet
from fleet.results import Result

T = TypeVar("T", bound=Result)
ORDINARY_SPIDER, SPIDER = "prices", "fbs"
CRAWL_SECONDS = 120


@click.command("demo", epilog=example("fleet demo"))
@json_option
def command(as_json: bool) -> None:
    """Deploy, and crawl a local site with `run` and `start`, on a temporary fleet."""
    with reporting(as_json=as_json) as terminal:
        terminal.progress("Starting Redis, three Scrapyd hosts and a site to crawl")
        with temporary_fleet() as (inventory, site):
            _run(Fleet(inventory, inventory.hosts, terminal), terminal, f"{site.rstrip('/')}/")
        terminal.tell("Cleaned up. `fleet local up` starts a fleet that stays.")


def _run(fleet: Fleet, terminal: Terminal, url: str) -> None:
    def announce(command_line: str) -> None:
        terminal.end_progress()
        terminal.err.print(f"\n$ fleet {command_line}", style="bold")

    def show(result: T, render: Callable[[T], Iterable[RenderableType]]) -> None:
        if not terminal.as_json:
            terminal.show(result, render)
        if result.exit is not Exit.OK:
            raise FleetError("The demo could not go on.", "The lines above say why.")

    announce("deploy")
    show(fleet.deploy(), deploy_command.render)
    announce(f"run {ORDINARY_SPIDER} -a site={url}")
    ran = fleet.run(ORDINARY_SPIDER, args={"site": url}, timeout=CRAWL_SECONDS)
    show(ran, lambda result: run_command.render(result, terminal.out.width))
    announce(f"start {SPIDER} --url {url} --wait")
    show(fleet.start(SPIDER, urls=[url]), start_command.render)
    show(fleet.wait(SPIDER, timeout=CRAWL_SECONDS), wait_command.render)
    announce("status")
    terminal.show(fleet.status(), StatusView(terminal.out.width).render)
    announce("stop")
    show(fleet.stop(), stop_command.render)
