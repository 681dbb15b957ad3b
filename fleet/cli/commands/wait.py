from typing import Any

import click

from fleet.api import Fleet
from fleet.cli.check_view import repeats
from fleet.cli.options import example, fleet_command, run_option, seconds_option, spider_argument
from fleet.cli.run_view import RunProgress, ended_runs
from fleet.cli.terminal import Lines, Terminal
from fleet.cli.text import counted, plain
from fleet.commands.wait import Waited, WaitedForRun

timeout_option = seconds_option("--timeout", help="Give up waiting after this many seconds.")


@click.command("wait", epilog=example("fleet wait fbs --timeout 3600 && fleet stop fbs"))
@spider_argument(required=False)
@run_option("Wait for this run, and start it if it is queued.")
@timeout_option
@fleet_command(hosts=False)
def command(fleet: Fleet, terminal: Terminal, **options: Any) -> Waited:
    """Wait until SPIDER has nothing seeded, queued or in flight on any host.

    The exit status is 4 on timeout. It is 1 if no page succeeded, or if work is left and no
    worker is running. It is 5 if the crawl is rejected by a check.
    """
    result = fleet.wait(on_progress=RunProgress(terminal), **options)
    if isinstance(result, WaitedForRun):
        return terminal.show(result, lambda waited: ended_runs([waited.run], terminal.out.width))
    return terminal.show(result, render)


def render(result: Waited) -> Lines:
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
