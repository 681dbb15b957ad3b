"""`status` and `wait`: how crawls and runs stand, now or once they are over."""

from typing import Any

import click
from rich.console import Group
from rich.live import Live

from fleet.api import Fleet
from fleet.cli.main import example
from fleet.cli.options import fleet_command, option, run_option, spider_argument, timeout_option
from fleet.cli.run_view import RunProgress, ended_runs, repeats
from fleet.cli.status_view import StatusView
from fleet.cli.terminal import Terminal
from fleet.cli.text import Lines, counted, plain
from fleet.commands.status import Status, Waited, WaitedForRun


@click.command("status", epilog=example("fleet status fbs --watch"))
@spider_argument
@option("-w", "--watch", help="Keep it up to date, until Ctrl-C.")
@option("--interval", help="Seconds between updates.")
@option("--by-worker", help="Add a row for each worker.")
@option("--all", "show_all", help="Give every spider a row, and not only the 60 most pressing.")
@fleet_command(Fleet.status, Fleet.watch)
def status_command(
    fleet: Fleet,
    terminal: Terminal,
    watch: bool,
    interval: float,
    by_worker: bool,
    show_all: bool,
    **options: Any,
) -> Status | None:
    """Show the hosts, and each spider's latest runs or lasting crawl.

    The exit status is 3 if a host or Redis does not answer.
    """
    console = terminal.out

    def view(height: int | None = None) -> StatusView:
        return StatusView(console.width, by_worker, height, show_all)

    if not watch:
        return terminal.show(fleet.status(**options), view().render)

    updates = fleet.watch(interval=interval, **options)
    if terminal.as_json:
        for result in updates:
            terminal.print_json(result)
    elif not console.is_terminal:
        for result in updates:
            terminal.show(result, view().render)
    else:
        with Live(console=console, auto_refresh=False) as screen:
            for result in updates:
                screen.update(Group(*view(console.height).render(result)), refresh=True)
    return None


@click.command("wait", epilog=example("fleet wait fbs --timeout 3600 && fleet stop fbs"))
@spider_argument
@run_option("Wait for this run, and start it if it is queued.")
@timeout_option
@fleet_command(Fleet.wait)
def wait_command(fleet: Fleet, terminal: Terminal, **options: Any) -> Waited:
    """Wait until SPIDER's lasting crawl is done, or if it has none, its latest runs.

    The exit status is 1 if the crawl has failed, or has work left and no workers. It is 4 on
    timeout, and 5 if a check rejects the crawl.
    """
    result = fleet.wait(on_progress=RunProgress(terminal), **options)
    if isinstance(result, WaitedForRun):
        runs = [*result.others, result.run]
        return terminal.show(result, lambda _: ended_runs(runs, terminal.width))
    return terminal.show(result, render_wait)


def render_wait(result: Waited) -> Lines:
    yield result.summary
    if result.rejection:
        yield from (plain(result.rejection.cause, "red"), result.rejection.next_step)
    if result.was_already_done and not result.failed:
        return
    figures = {"page": result.pages, "item": result.items, "failure": result.failed}
    if known := [counted(count, noun) for noun, count in figures.items() if count is not None]:
        yield ", ".join(known) + (
            f". See `fleet failed {result.spider}`." if result.failed else "."
        )
    yield from repeats(result.repeated)
