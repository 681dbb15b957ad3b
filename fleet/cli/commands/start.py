from collections.abc import Iterator
from typing import Any

import click
from rich.console import RenderableType

from fleet.cli.commands import wait as wait_command
from fleet.cli.options import example, fleet_command, pairs_option, spider_argument
from fleet.cli.seed_options import (
    left_out,
    reporting_partial_seeding,
    seed_options,
)
from fleet.cli.terminal import Terminal
from fleet.cli.text import counted, number, plain, problems, table
from fleet.errors import Exit, UsageError
from fleet.inventory.load import MAX_WORKERS
from fleet.operations.context import Fleet
from fleet.operations.start import Started, StartOptions, start
from fleet.operations.wait import wait


@click.command("start", epilog=example("fleet start fbs --url https://example.com/ -n 2"))
@spider_argument()
@click.option(
    "-n",
    "--workers-per-host",
    type=click.IntRange(0, MAX_WORKERS),
    metavar="N",
    help="Default: as at the last start, or else the inventory's.",
)
@pairs_option("-a", "--arg", "args", help="A spider argument.")
@pairs_option("-s", "--set", "settings", help="A Scrapy setting.")
@click.option("--fresh", is_flag=True, help="Clear the queue and the dupefilter first.")
@click.option("--close-when-done", is_flag=True, help="Have workers exit when the crawl is done.")
@click.option(
    "--max-pages", type=click.IntRange(min=1), metavar="N", help="Pause after N more pages."
)
@click.option("--wait", "waits", is_flag=True, help="Return only when the crawl is done.")
@wait_command.timeout_option
@seed_options
@fleet_command()
@reporting_partial_seeding
def command(
    fleet: Fleet,
    terminal: Terminal,
    spider: str,
    waits: bool,
    timeout: float | None,
    **options: Any,
) -> Exit:
    """Seed SPIDER and have workers on each host.

    It returns once the workers are alive. Running it again doubles neither workers nor seeds,
    and after `fleet stop` it resumes the crawl.
    """
    if timeout is not None and not waits:
        raise UsageError("--timeout is how long --wait waits.", "Add --wait.")
    started = start(fleet, spider, StartOptions(**options))
    if not waits or started.exit is Exit.FAILED:
        terminal.show(started, render)
        return started.exit

    if not terminal.as_json:
        terminal.show(started, render)
    waited = wait(fleet, spider, timeout)
    terminal.show(vars(started) | {"wait": waited}, lambda _: wait_command.render(waited))
    return waited.exit or started.exit


def render(result: Started) -> Iterator[RenderableType]:
    rows = [
        (
            host.name,
            plain(host.error.summary, "red") if host.error else plain("ok", "green"),
            number(host.wanted),
            number(host.workers),
            number(host.started),
            number(host.stopped),
        )
        for host in result.hosts
    ]
    yield table(("Host", "Result", ">Wanted", ">Alive", ">Started", ">Stopped"), rows)
    yield from problems((host.name, host.error) for host in result.hosts)
    if result.seeded:
        yield f"Added {counted(result.seeded, 'start URL')}."
    if result.skipped:
        yield (
            f"Skipped {counted(result.skipped, 'start URL')} that this crawl has already "
            "accepted. --fresh starts over."
        )
    yield from left_out(
        already_waiting=result.already_waiting, repeats=result.repeats, invalid=result.invalid
    )
    if closed := sum(host.wanted - (host.workers or 0) for host in result.hosts if not host.error):
        yield f"{counted(closed, 'worker')} ran and closed already. `fleet jobs` says why."
    alive = counted(sum(host.workers or 0 for host in result.hosts), "worker")
    yield f"{result.spider} has {alive} on these hosts. The current release is {result.release}."
