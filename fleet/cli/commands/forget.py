from collections.abc import Iterator

import click
from rich.console import RenderableType

from fleet.cli.options import example, fleet_command, spider_argument
from fleet.cli.terminal import Terminal
from fleet.cli.text import counted
from fleet.operations.context import Fleet
from fleet.operations.forget import Forgotten, forget


@click.command("forget", epilog=example("fleet forget fbs https://example.com/news/1"))
@spider_argument()
@click.argument("urls", metavar="URL...", nargs=-1, required=True)
@fleet_command(hosts=False)
def command(fleet: Fleet, terminal: Terminal, spider: str, urls: tuple[str, ...]) -> None:
    """Let SPIDER crawl these URLs again, also on workers that are running.

    Nothing is queued: each is fetched when a page next links to it, or when it is seeded.
    """
    terminal.show(forget(fleet, spider, urls), render)


def render(result: Forgotten) -> Iterator[RenderableType]:
    if result.forgotten:
        yield (
            f"Forgot {counted(len(result.forgotten), 'URL')}. Each is crawled again when a page "
            "links to it, or when it is seeded."
        )
    if result.not_found:
        yield f"Not in the dupefilter, as a GET request: {counted(len(result.not_found), 'URL')}."
        yield from (f"  {url}" for url in result.not_found)
