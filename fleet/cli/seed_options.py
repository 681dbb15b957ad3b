"""What `seed` and `start` share: the options that say what to read, and the lines that report."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import click

from fleet.cli.options import pairs_option
from fleet.cli.terminal import Terminal
from fleet.cli.text import counted
from fleet.errors import Exit
from fleet.operations.context import Fleet
from fleet.operations.seed import SeedingStoppedError
from fleet.seeds import FORMATS
from fleet.store.crawl.seeding import MAX_PRIORITY

_OPTIONS = (
    click.option("--url", "urls", multiple=True, metavar="URL", help="A start URL."),
    click.option(
        "-f",
        "--file",
        "files",
        multiple=True,
        type=click.Path(allow_dash=True, readable=False),
        metavar="FILE",
        help="Lines, CSV, TSV or JSON, gzipped or not. - is standard input.",
    ),
    click.option("--format", type=click.Choice(FORMATS), help="Default: told from the content."),
    click.option("--encoding", metavar="NAME", help="Default: the byte order mark's, or UTF-8."),
    click.option("--column", metavar="NAME", help="The URL's column, its number, or its JSON key."),
    pairs_option("--meta", help="Text for every request's meta."),
    click.option(
        "--meta-column",
        "meta_columns",
        multiple=True,
        metavar="NAME",
        help="A column or JSON key to put in meta.",
    ),
    click.option("--columns-to-meta", is_flag=True, help="Put all other columns or keys in meta."),
    click.option(
        "--priority",
        type=click.IntRange(-MAX_PRIORITY, MAX_PRIORITY),
        metavar="N",
        help="Above 0, these are taken before other seeds.",
    ),
    click.option("--raw", is_flag=True, help="Add each line as it is, unchecked."),
    click.option("--skip-invalid", is_flag=True, help="Add the good entries despite bad ones."),
)


def seed_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def reporting_partial_seeding(command: Callable[..., Exit]) -> Callable[..., Exit]:
    """Give scripts the counts of a run that was cut short."""

    @functools.wraps(command)
    def run(fleet: Fleet, terminal: Terminal, **options: Any) -> Exit:
        try:
            return command(fleet, terminal, **options)
        except SeedingStoppedError as error:
            terminal.fail(error, added=error.added, in_doubt=error.in_doubt)
            return error.exit

    return run


def left_out(*, already_waiting: int, repeats: int, invalid: int) -> Iterator[str]:
    if already_waiting:
        yield f"Found {counted(already_waiting, 'start URL')} already waiting."
    if repeats:
        yield f"Dropped {counted(repeats, 'repeat')}."
    if invalid:
        yield f"Skipped {invalid:,} invalid."
