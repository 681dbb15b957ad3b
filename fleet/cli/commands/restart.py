from typing import Any

import click

from fleet.api import Fleet
from fleet.cli.options import (
    count_option,
    example,
    fleet_command,
    pairs_option,
    seconds_option,
    spider_argument,
)
from fleet.cli.terminal import Lines, Terminal
from fleet.cli.text import counted, number, plain, problems, table
from fleet.commands.restart import Restarted
from fleet.control.rollout import RestartOptions


@click.command("restart", epilog=example("fleet deploy && fleet restart fbs --batch 5"))
@spider_argument()
@pairs_option("-a", "--arg", "args", help="Change a spider argument.")
@pairs_option("-s", "--set", "settings", help="Change a Scrapy setting.")
@count_option("--batch", low=1, help="Hosts at a time. Default: a quarter.")
@seconds_option(
    "--observe", default=RestartOptions.observe, help="Seconds to watch new workers for, at most."
)
@seconds_option(
    "--timeout", default=RestartOptions.timeout, help="Seconds to wait for old workers to stop."
)
@click.option("--force", is_flag=True, help="Kill old workers that run past the timeout.")
@click.option("--all", is_flag=True, help="Restart up-to-date workers too.")
@fleet_command()
def command(fleet: Fleet, terminal: Terminal, **options: Any) -> Restarted:
    """Move SPIDER's workers to the current release, a few hosts at a time.

    The crawl goes on and loses nothing. If the new workers die, fail every page, or leave an
    expected field empty, the restart halts and puts the old ones back on those hosts.
    """
    return terminal.show(fleet.restart(**options), render)


def render(result: Restarted) -> Lines:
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
            "Fix the cause and restart again, or run `fleet rollback`."
        )
    elif all(host.outcome == "up to date" for host in result.hosts):
        yield f"Every worker already runs {result.release}. --all restarts them anyway."
    else:
        moved = counted(sum(host.ok for host in result.hosts), "host")
        yield f"{result.spider} runs {result.release} on {moved}."
