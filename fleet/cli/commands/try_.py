from typing import Any

import click
from rich.text import Text

from fleet.api import Fleet
from fleet.cli.check_view import check_results, coverage, repeats
from fleet.cli.commands.failed import by_reason
from fleet.cli.item_view import ItemView
from fleet.cli.options import count_option, example, fleet_command, pairs_option, spider_argument
from fleet.cli.terminal import Lines, Terminal
from fleet.cli.text import counted, plain
from fleet.commands.trial import Tried
from fleet.control.trial import MAX_TRIAL_PAGES, TRIAL_PAGES
from fleet.jobs.logs import abridge
from fleet.local.process import unwinding_on_signals
from fleet.outputs import Batch
from fleet.runs.verdict import describe

SHOWN_ITEMS = 20
SHOWN_ERRORS = 3


@click.command("try", epilog=example("fleet try books --url https://example.com/book/1 --pages 1"))
@spider_argument()
@click.option(
    "--url", "urls", multiple=True, metavar="URL", help="Start here, in place of its own start."
)
@count_option("--pages", low=1, high=MAX_TRIAL_PAGES, default=TRIAL_PAGES, help="Pages to crawl.")
@pairs_option("-a", "--arg", "args", help="Set a spider argument.")
@pairs_option("-s", "--set", "settings", help="Set a Scrapy setting.")
@click.option("--pipelines", is_flag=True, help="Keep its pipelines, feeds and extensions on.")
@fleet_command()
def command(fleet: Fleet, terminal: Terminal, **options: Any) -> Tried:
    """Run SPIDER from the working folder for a few pages on one host, and show what it gave.

    It makes no release, touches no crawl and leaves nothing behind. The exit status is 1 if no
    page succeeded, and 5 if too many failed or a field is empty too often.
    """
    with unwinding_on_signals():
        result = fleet.try_(**options)
    terminal.end_progress()
    if not terminal.as_json:
        view = ItemView(terminal.out)
        view.show(Batch("", result.items[:SHOWN_ITEMS]))
        if view.hidden:
            terminal.tell(f"No room for: {', '.join(view.hidden)}. --json has every field.")
    return terminal.show(result, render)


def render(result: Tried) -> Lines:
    yield from coverage(result.fields, result.previous, result.previous_fields)
    yield from check_results(result.checks)
    if result.failures:
        yield from (Text(), *by_reason(result.failures))
    for group in result.errors[:SHOWN_ERRORS]:
        yield from (Text(), plain(f"{group.count:,} x {group.summary}", "red"))
        yield abridge(group.example.text)
    if more := len(result.errors[SHOWN_ERRORS:]):
        yield f"--json has {more:,} more kind(s) of error."
    yield Text()
    yield from (plain(warning, "yellow") for warning in result.warnings)
    yield from (plain(describe(check), "red") for check in result.checks if check.is_missed)
    if result.detail:
        yield plain(result.detail, "red" if result.outcome == "failed" else "yellow")
    yield from repeats(result.repeated)
    figures = {"page": result.pages, "item": result.items_total, "failure": result.failed}
    known = ", ".join(counted(count or 0, noun) for noun, count in figures.items())
    first = f" The first {SHOWN_ITEMS} items are shown." * (len(result.items) > SHOWN_ITEMS)
    yield f"Tried {result.spider} on {result.host}: {known}.{first}"
