"""`items`: what a spider has scraped, shown or exported."""

import gc
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import click

from fleet.api import Fleet
from fleet.cli.item_view import ItemView
from fleet.cli.main import example
from fleet.cli.options import export_options, fleet_command, option, run_option, spider_argument
from fleet.cli.terminal import Terminal
from fleet.cli.text import counted, plain_json
from fleet.errors import FleetError
from fleet.outputs.batch import Batch
from fleet.outputs.exporter import Exported

SHOWN = 20
# More objects than a batch has. Searching them for cycles takes longer than parsing them.
_COLLECT_AFTER = 500_000


@click.command(
    "items",
    epilog=example(
        "fleet items fbs -o items.csv --fields url,title --key url",
        "fleet items fbs --drain --follow -o 'postgresql://me:${PASSWORD}@db/shop'",
    ),
)
@spider_argument
@run_option("The items of this run.")
@option(
    "-o",
    "--output",
    metavar="DEST",
    help="A .jsonl, .json, .csv, .parquet or .xlsx file, also in s3://, or a database's URL.",
)
@option("--changes", metavar="DEST", help="Export the changes that a run has published.")
@option("--limit", help=f"Only the oldest N. On a terminal, the latest N (default: {SHOWN}).")
@option("--drain", help="Remove items from Redis once they are safely written.")
@option("-f", "--follow", help="Keep going until the crawl is done, or Ctrl-C.")
@export_options
@option("--overwrite", help="Replace the file if it exists.")
@option("--append", help="Add to a file or table that has other content.")
@option("--refused", help="Take the items that a drain set aside as refused.")
@option("--files", metavar="DIR", help="Move downloaded files here. Items then need -o.")
@fleet_command(Fleet.items)
def items_command(fleet: Fleet, terminal: Terminal, output: str | None, **options: Any) -> Exported:
    """Show SPIDER's latest items, or export them. A pipe, or --json, gets JSON Lines."""
    click.get_current_context().call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(_COLLECT_AFTER)
    export = partial(fleet.items, **options)
    if output is None and options["changes"] == "-":
        return export(changes=_write_lines)
    if output is None and options["changes"] is not None:
        return terminal.show(export(), render_changes)
    if output is None and options["files"] is not None:
        return terminal.show(export(), render_files)
    if output not in (None, "-"):
        return terminal.show(export(output=output), render_items, of_refused=options["refused"])
    if output is None and sys.stdout.isatty() and not terminal.as_json:
        return _show_latest(terminal, partial(export, latest=options["limit"] or SHOWN, limit=None))
    return export(output=_write_lines)


def render_items(result: Exported, of_refused: bool = False) -> Iterator[str]:
    verb = "Drained" if result.drained else "Exported"
    yield f"{verb} {counted(result.items, 'item')} to {result.destination}."
    if result.repeats:
        yield f"{result.repeats:,} of them repeated a key, and one record is kept for each."
    if result.refused:
        yield str(result.about_refused)
    if result.drained and result.in_redis > result.refused * of_refused:
        yield f"Redis still holds {result.in_redis:,}. Run the command again to go on."
    if result.files or result.files_left:
        yield from render_files(result)


def render_changes(result: Exported) -> Iterator[str]:
    yield f"Exported {counted(result.items, 'change')} to {result.destination}."
    if result.refused:
        yield f"The database refused {result.refused:,} more."


def render_files(result: Exported) -> Iterator[str]:
    if result.files:
        yield f"Put {counted(result.files, 'file')} in {', '.join(result.files_in)}."
    if result.files_left:
        yield result.files_left.sentence
    elif not result.files:
        yield f"{result.spider} has no downloaded files left to get."


def _show_latest(terminal: Terminal, export: "partial[Exported]") -> Exported:
    view = ItemView(terminal.out)
    result = export(output=view.show)
    if not result.in_redis and not result.items:
        terminal.tell(
            f"Redis holds no {'refused ' * export.keywords['refused']}items of {result.spider}."
        )
    elif not export.keywords["follow"]:
        total = counted(result.in_redis, "item")
        terminal.tell(f"\nThe latest {result.items:,} of {total}. Export them with -o FILE.")
    if view.hidden:
        terminal.tell(f"No room for: {', '.join(view.hidden)}. Pick columns with --fields.")
    return result


def _write_lines(batch: Batch) -> None:
    lines = b"\n".join(batch.lines()) + b"\n"
    if sys.stdout.isatty():
        lines = plain_json(lines.decode()).encode()
    try:
        sys.stdout.buffer.write(lines)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FleetError(
            f"Cannot write to standard output: {error.strerror}.", "Use -o FILE."
        ) from None
