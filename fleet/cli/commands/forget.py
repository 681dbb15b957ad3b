from typing import Any

import click

from fleet.api import Fleet
from fleet.cli.options import example, fleet_command, spider_argument
from fleet.cli.terminal import Lines, Terminal
from fleet.cli.text import counted
from fleet.commands.forget import Forgotten


@click.command("forget", epilog=example("fleet forget fbs https://example.com/news/1"))
@spider_argument()
@click.argument("urls", metavar="URL...", nargs=-1, required=True)
@fleet_command(hosts=False)
def command(fleet: Fleet, terminal: Terminal, **options: Any) -> Forgotten:
    """Remove URLs from SPIDER's dupefilter, so that they can be crawled again.

    It works while workers run. Nothing is queued: each URL is fetched when a page next links to
    it, or when you seed it.
    """
    return terminal.show(fleet.forget(**options), render)


def render(result: Forgotten) -> Lines:
    if result.forgotten:
        yield (
            f"Forgot {counted(len(result.forgotten), 'URL')}. Each is crawled again when a page "
            "links to it, or when it is seeded."
        )
    if result.not_found:
        yield f"Not in the dupefilter, as a GET request: {counted(len(result.not_found), 'URL')}."
        yield from (f"  {url}" for url in result.not_found)
