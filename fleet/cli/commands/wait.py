from collections.abc import Iterator

import click
from rich.console import RenderableType

from fleet.cli.options import Seconds, example, fleet_command, spider_argument
from fleet.cli.terminal import Terminal
from fleet.cli.text import counted, number
from fleet.errors import Exit
from fleet.operations.context import Fleet
from fleet.operations.wait import Waited, wait

timeout_option = click.option(
    "--timeout", type=Seconds(min=0), metavar="S", help="Give up waiting after this long."
)


@click.command("wait", epilog=example("fleet wait fbs --timeout 3600 && fleet stop fbs"))
@spider_argument()
@timeout_option
@fleet_command(hosts=False)
def command(fleet: Fleet, terminal: Terminal, spider: str, timeout: float | None) -> Exit:
    """Return when nothing of SPIDER's is seeded, queued or in flight anywhere.

    It exits with 4 on timeout, and with 1 when no page succeeded or when work remains and no
    worker does.
    """
    result = wait(fleet, spider, timeout)
    terminal.show(result, render)
    return result.exit


def render(result: Waited) -> Iterator[RenderableType]:
    name, left = result.spider, number(result.remaining)
    yield {
        "done": f"{name} is done.",
        "page limit": f"{name} is paused at its page limit, with {left} left. "
        f"`fleet start {name}` resumes it.",
        "nothing succeeded": f"{name} has no work, and no page succeeded.",
        "no workers": f"{name} has {left} left to crawl, and no workers. Run `fleet start {name}`.",
        "timeout": f"{name} is not done after {result.seconds:g} s: "
        + (f"{left} left." if result.remaining else "nothing is queued, but more may come."),
    }[result.outcome]
    figures = {"page": result.pages, "item": result.items, "failure": result.failed}
    if known := [counted(count, noun) for noun, count in figures.items() if count is not None]:
        yield ", ".join(known) + (f". See `fleet failed {name}`." if result.failed else ".")
