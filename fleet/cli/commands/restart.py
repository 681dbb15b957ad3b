from collections.abc import Iterator
from typing import Any

import click
from rich.console import RenderableType

from fleet.cli.options import Seconds, example, fleet_command, pairs_option, spider_argument
from fleet.cli.terminal import Terminal
from fleet.cli.text import counted, number, plain, problems, table
from fleet.errors import Exit
from fleet.operations.context import Fleet
from fleet.operations.restart import Restarted, RestartOptions, restart


@click.command("restart", epilog=example("fleet deploy && fleet restart fbs --batch 5"))
@spider_argument()
@pairs_option("-a", "--arg", "args", help="Change a spider argument.")
@pairs_option("-s", "--set", "settings", help="Change a Scrapy setting.")
@click.option(
    "--batch", type=click.IntRange(min=1), metavar="N", help="Hosts at a time. Default: a quarter."
)
@click.option(
    "--observe",
    type=Seconds(min=0),
    default=RestartOptions.observe,
    metavar="S",
    help=f"The longest time to watch new workers. Default: {RestartOptions.observe}.",
)
@click.option(
    "--timeout",
    type=Seconds(min=0),
    default=RestartOptions.timeout,
    metavar="S",
    help=f"Time to wait for old workers. Default: {RestartOptions.timeout}.",
)
@click.option("--force", is_flag=True, help="Kill old workers that run past the timeout.")
@click.option("--all", "even_if_current", is_flag=True, help="Also those that are up to date.")
@fleet_command()
def command(fleet: Fleet, terminal: Terminal, spider: str, **options: Any) -> Exit:
    """Move SPIDER's workers to the current release, a few hosts at a time.

    The crawl goes on and loses nothing. If the new workers die or only fail, it halts and puts
    the old ones back on those hosts.
    """
    result = restart(fleet, spider, RestartOptions(**options))
    terminal.show(result, render)
    return result.exit


def render(result: Restarted) -> Iterator[RenderableType]:
    rows = [
        (host.name, plain(host.outcome, "green" if host.ok else "red"), number(host.workers))
        for host in result.hosts
    ]
    yield table(("Host", "Result", ">Workers"), rows)
    yield from problems((host.name, host.error) for host in result.hosts)
    if result.retried:
        yield f"Put back {counted(result.retried, 'request')} that the new workers had failed."
    if result.halted:
        yield (
            f"Halted. {result.release} is still current. "
            "Mend the cause and restart again, or run `fleet rollback`."
        )
    elif all(host.outcome == "up to date" for host in result.hosts):
        yield f"Every worker already runs {result.release}. --all restarts them anyway."
    else:
        moved = counted(sum(host.ok for host in result.hosts), "host")
        yield f"{result.spider} runs {result.release} on {moved}."
