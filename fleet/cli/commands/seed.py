import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import click
from rich.console import RenderableType

from fleet.cli.options import example, fleet_command, pairs_option, spider_argument
from fleet.cli.seed_options import (
    left_out,
    reporting_partial_seeding,
    seed_options,
)
from fleet.cli.terminal import Terminal
from fleet.cli.text import counted
from fleet.errors import Exit, UsageError
from fleet.local.interrupts import unwinding_on_signals
from fleet.operations.context import Fleet
from fleet.operations.seed import Seeded, seed
from fleet.operations.seed_target import as_json
from fleet.seeds import STDIN, SeedInput, Spool, read_seeds


@click.command(
    "seed",
    epilog=example(
        "fleet seed fbs --file shops.csv --column homepage --meta-column country",
        "grep /news/ urls.txt | fleet seed fbs --priority 5",
    ),
)
@spider_argument()
@seed_options
@pairs_option("-a", "--arg", "args", help="A spider argument that its start key depends on.")
@click.option(
    "--offset",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="Go on from a run that was cut short after N seeds.",
)
@click.option("--dry-run", is_flag=True, help="Print the seeds, without touching Redis.")
@fleet_command()
@reporting_partial_seeding
def command(
    fleet: Fleet,
    terminal: Terminal,
    spider: str,
    args: dict[str, str],
    priority: int | None,
    offset: int,
    dry_run: bool,
    **options: Any,
) -> Exit:
    """Add start URLs for SPIDER, whether or not workers run.

    The whole input is checked before any of it is added. Without --url or --file, it is read
    from standard input.
    """
    given = SeedInput(**options)
    if not given.urls and not given.files:
        if sys.stdin.isatty():
            raise UsageError("No start URLs were given.", "Use --url or --file, or pipe them in.")
        given = replace(given, files=(STDIN,))
    with unwinding_on_signals(), read_seeds(given, terminal) as spool:
        if dry_run:
            _preview(terminal, spool, offset)
        else:
            seeded = seed(fleet, spider, spool, args=args, priority=priority, offset=offset)
            terminal.show(seeded, render)
    return Exit.OK


def render(result: Seeded) -> Iterator[RenderableType]:
    yield f"Added {counted(result.added, 'start URL')} to {result.key}."
    if result.skipped:
        yield f"Passed over {result.skipped:,} for --offset."
    yield from left_out(
        already_waiting=result.already_waiting, repeats=result.repeats, invalid=result.invalid
    )


def _preview(terminal: Terminal, spool: Spool, offset: int) -> None:
    terminal.end_progress()
    for seeds in spool:
        text = as_json(seeds) if terminal.as_json and not spool.is_raw else "\n".join(seeds)
        terminal.print_lines(text)
    # Which ones --offset passes over depends on the start key, which a dry run does not ask for.
    passed = min(offset, spool.count)
    after = f", after passing over {passed:,} of these" if passed else ""
    terminal.tell(f"Would add {counted(spool.count - passed, 'start URL')}{after}.")
    for line in left_out(already_waiting=0, repeats=spool.repeats, invalid=spool.invalid):
        terminal.tell(line)
