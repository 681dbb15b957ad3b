import sys
from itertools import islice
from typing import Any

import click

from fleet.api import Fleet
from fleet.cli.options import count_option, example, fleet_command, pairs_option, spider_argument
from fleet.cli.seed_options import left_out, seed_options
from fleet.cli.terminal import Lines, Terminal
from fleet.cli.text import counted
from fleet.commands.seed import SeedPreview
from fleet.crawls.seeding import Seeded, as_json
from fleet.errors import UsageError
from fleet.local.process import unwinding_on_signals
from fleet.seeds import STDIN

_PRINTED_AT_ONCE = 5000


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
@count_option("--offset", default=0, help="Skip the first N seeds, to resume after Ctrl-C.")
@click.option("--dry-run", is_flag=True, help="Print the seeds, without touching Redis.")
@fleet_command()
def command(
    fleet: Fleet, terminal: Terminal, spider: str, dry_run: bool, **options: Any
) -> Seeded | None:
    """Add start URLs for SPIDER, whether or not workers run.

    The whole input is checked before any of it is added. Without --url or --file, it is read
    from standard input.
    """
    if not options["urls"] and not options["files"]:
        if sys.stdin.isatty():
            raise UsageError("No start URLs were given.", "Use --url or --file, or pipe them in.")
        options["files"] = (STDIN,)
    with unwinding_on_signals():
        if not dry_run:
            seeded: Seeded = fleet.seed(spider, **options)
            return terminal.show(seeded, render)
        preview = fleet.seed(spider, dry_run=True, **options)
        _preview(terminal, preview, options["offset"], raw=options["raw"])
    return None


def render(result: Seeded) -> Lines:
    yield f"Added {counted(result.added, 'start URL')} to {result.key}."
    if result.skipped:
        yield f"Passed over {result.skipped:,} for --offset."
    yield from left_out(
        already_waiting=result.already_waiting, repeats=result.repeats, invalid=result.invalid
    )


def _preview(terminal: Terminal, preview: SeedPreview, offset: int, *, raw: bool) -> None:
    terminal.end_progress()
    every = iter(preview)
    while seeds := list(islice(every, _PRINTED_AT_ONCE)):
        is_json = terminal.as_json and not raw
        terminal.print_lines(as_json(seeds) if is_json else "\n".join(seeds), is_json=is_json)
    # Which ones --offset passes over depends on the start key, which a dry run does not ask for.
    passed = min(offset, preview.count)
    after = f", after passing over {passed:,} of these" if passed else ""
    terminal.tell(f"Would add {counted(preview.count - passed, 'start URL')}{after}.")
    for line in left_out(already_waiting=0, repeats=preview.repeats, invalid=preview.invalid):
        terminal.tell(line)
