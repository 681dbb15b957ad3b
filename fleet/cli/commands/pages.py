"""`pages`: what the site sent."""

import re
import sys
from typing import Any

import click

from fleet.api import Fleet
from fleet.cli.main import example
from fleet.cli.options import fleet_command, option, run_option, spider_argument
from fleet.cli.terminal import Terminal
from fleet.cli.text import Lines, counted, note, plain, size, warning
from fleet.commands.pages import KeptPage, Pages

SHOWN_PAGES = 40


@click.command(
    "pages",
    epilog=example(
        "fleet pages books",
        "fleet pages books --url https://books.example/7 > page.html",
        "fleet pages --run last -o books.warc.gz",
    ),
)
@spider_argument
@run_option("The pages of this run. Default: the latest that has any.")
@option("--url", metavar="URL", help="Print the body of this page, as the spider got it.")
@option("--id", metavar="ID", help="The same, for one of several pages of a URL.")
@option("-o", "--output", metavar="FILE", help="Write all pages to a .warc.gz or .warc file.")
@option("--overwrite", help="Replace that file.")
@option("-n", "--limit", help=f"Pages to list. Default: {SHOWN_PAGES}; with --json, all.")
@fleet_command(Fleet.pages)
def pages_command(
    fleet: Fleet, terminal: Terminal, limit: int | None, **options: Any
) -> Pages | KeptPage:
    """List the pages that a run of SPIDER has kept, show one, or export them.

    With --url or --id, --json adds the page's status and headers.
    """
    shown = None if terminal.as_json else SHOWN_PAGES
    result: Pages | KeptPage = fleet.pages(limit=limit or shown, **options)
    if isinstance(result, Pages):
        return terminal.show(result, render_pages)
    if terminal.as_json:
        terminal.print_json(result, indent=2)
        return result
    if not 200 <= (result.status or 0) < 300:
        to = "".join(f", to {url}" for url in result.headers.get("Location", ()))
        terminal.tell(f"Its status is {result.status}{to}.")
    if sys.stdout.isatty():
        terminal.print_lines(result.text.replace("\r\n", "\n").removesuffix("\n"))
    else:
        click.echo(result.content, nl=False)
    return result


def render_pages(result: Pages) -> Lines:
    if result.output:
        yield f"Wrote {counted(result.written or 0, 'page')} to {result.output}."
        if errors := result.kept - (result.written or 0):
            yield f"WARC has no place for the {counted(errors, 'download')} that gave no response."
    elif result.pages:
        yield from _listing(result)
    elif not result.not_kept:
        yield "No page is kept. Without keep_pages, a run keeps only a few that went wrong."
        yield "With it, or with incremental, only a spider's latest runs keep all of theirs."
    if result.not_kept:
        yield warning(
            f"{counted(result.not_kept, 'page')} could not be kept, gave way to newer ones, or "
            "are still being stored."
        )


def _listing(result: Pages) -> Lines:
    """A table would fold the URLs, which are there to be copied."""
    ids, why = max(len(page.id) for page in result.pages), None
    yield f"{'Id':<{ids}}  Status    Size  Request"
    for page in result.pages:
        if page.why != why:
            why = page.why
            yield plain(f"{why or 'the rest'}:", "bold")
        method = "" if page.method == "GET" else f"{page.method} "
        figures = f"{page.status or 'error':>6} {re.sub('bytes?', 'B', size(page.size)):>7}"
        yield note(f"{page.id:<{ids}}") + plain(f"  {figures}  {method}{page.url}")
    if more := result.kept - len(result.pages):
        yield f"and {more:,} more (see --limit)"
    yield (
        f"{counted(result.kept, 'page')} kept. "
        f"`fleet pages --run {result.run} --url URL` prints one."
    )
