"""What `seed`, `start` and `run` share: the options for reading seeds, and their report."""

from collections.abc import Iterator

import click

from fleet.cli.options import Decorator, count_option, pairs_option, with_options
from fleet.cli.text import counted
from fleet.seeds import FORMATS, SCHEMES
from fleet.store.crawl.frontier import MAX_PRIORITY

_OPTIONS = (
    click.option("--url", "urls", multiple=True, metavar="URL", help="A start URL."),
    click.option(
        "-f",
        "--file",
        "files",
        multiple=True,
        type=click.Path(allow_dash=True, readable=False),
        metavar="FILE",
        help="Lines, CSV, TSV, JSON, a sitemap or .xlsx, gzipped or not. - is standard input.",
    ),
    click.option(
        "--format", type=click.Choice(FORMATS), help="Default: detected from the content."
    ),
    click.option("--encoding", metavar="NAME", help="Default: the byte order mark's, or UTF-8."),
    click.option("--column", metavar="NAME", help="The URL's column, its number, or its JSON key."),
    click.option(
        "--scheme",
        type=click.Choice(SCHEMES, case_sensitive=False),
        help="Accept bare domains, and put this in front of them.",
    ),
    pairs_option("--meta", help="Add this text to every request's meta."),
    click.option(
        "--meta-column",
        "meta_columns",
        multiple=True,
        metavar="NAME",
        help="A column or JSON key to put in meta.",
    ),
    click.option("--columns-to-meta", is_flag=True, help="Put all other columns or keys in meta."),
    click.option("--raw", is_flag=True, help="Add each line as it is, without checking it."),
    click.option("--skip-invalid", is_flag=True, help="Add the good entries despite bad ones."),
)


def priority_option(help: str, default: int | None = None) -> Decorator:
    return count_option(
        "--priority", low=-MAX_PRIORITY, high=MAX_PRIORITY, default=default, help=help
    )


input_options = with_options(_OPTIONS)
seed_options = with_options(
    (*_OPTIONS, priority_option("Above 0, these are taken before other seeds."))
)


def left_out(*, already_waiting: int, repeats: int, invalid: int) -> Iterator[str]:
    if already_waiting:
        yield f"Found {counted(already_waiting, 'start URL')} already waiting."
    if repeats:
        yield f"Dropped {counted(repeats, 'repeat')}."
    if invalid:
        yield f"Skipped {invalid:,} invalid."
