import click

from fleet.cli.commands import deploy as deploy_command
from fleet.cli.commands import start as start_command
from fleet.cli.commands import stop as stop_command
from fleet.cli.commands import wait as wait_command
from fleet.cli.options import example, explaining_redis, json_option, reporting
from fleet.cli.status_view import StatusView
from fleet.cli.terminal import Terminal
from fleet.egg import build_egg
from fleet.errors import Exit, FleetError
from fleet.local import temporary_fleet
from fleet.operations.context import Fleet
from fleet.operations.deploy import deploy
from fleet.operations.ending import STOP_SECONDS
from fleet.operations.start import StartOptions, start
from fleet.operations.status import status
from fleet.operations.stop import stop
from fleet.operations.wait import wait

SPIDER = "fbs"
CRAWL_SECONDS = 120


@click.command("demo", epilog=example("fleet demo"))
@json_option
def command(as_json: bool) -> None:
    """Deploy, crawl a local site, show the status and stop, on a temporary fleet."""
    with reporting(as_json=as_json) as terminal:
        terminal.progress("Starting Redis, three Scrapyd hosts and a site to crawl")
        with temporary_fleet() as (inventory, site):
            fleet = Fleet(inventory, inventory.hosts, terminal)
            with explaining_redis(fleet):
                _run(fleet, terminal, f"{site.rstrip('/')}/")
        terminal.tell("Cleaned up. `fleet local up` starts a fleet that stays.")


def _run(fleet: Fleet, terminal: Terminal, url: str) -> None:
    def announce(command_line: str) -> None:
        terminal.end_progress()
        terminal.err.print(f"\n$ fleet {command_line}", style="bold")

    def check(exit_status: Exit) -> None:
        if exit_status is not Exit.OK:
            raise FleetError("The demo could not go on.", "The lines above say why.")

    show = terminal.show if not terminal.as_json else lambda result, render: None
    announce("deploy")
    deployed = deploy(fleet, build_egg(fleet.inventory.project))
    show(deployed, deploy_command.render)
    check(deployed.exit)

    announce(f"start {SPIDER} --url {url} --wait")
    started = start(fleet, SPIDER, StartOptions(urls=(url,)))
    show(started, start_command.render)
    check(started.exit)
    waited = wait(fleet, SPIDER, CRAWL_SECONDS)
    show(waited, wait_command.render)
    check(waited.exit)

    announce("status")
    terminal.show(status(fleet), StatusView(terminal.out.width).render)

    announce("stop")
    stopped = stop(fleet, None, STOP_SECONDS)
    show(stopped, stop_command.render)
    check(stopped.exit)
