"""`seed`, `queue`, `forget` and `exclude`: what a crawl is to fetch."""

import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

import click
from rich.console import RenderableType

from fleet.api import Fleet
from fleet.cli.main import example
from fleet.cli.options import (
    fleet_command,
    option,
    pairs_option,
    run_option,
    seed_options,
    spider_argument,
)
from fleet.cli.terminal import Terminal
from fleet.cli.text import UNKNOWN, Cell, Lines, counted, note, number, plain, size, table, warning
from fleet.commands.queue import Excluded, Exclusion, Forgotten, QueueReport, SeedPreview
from fleet.crawls.queue import KeyUse, QueuedRequest
from fleet.crawls.seeding import Seeded, as_json
from fleet.errors import UsageError
from fleet.local.process import unwinding_on_signals
from fleet.seeds import STDIN

_PRINTED_AT_ONCE = 5000
_ORDERS = {"priority": "highest priority first", "fifo": "oldest first", "lifo": "newest first"}
_WIDE = 100
_LONGEST_URL = 300
_LONGEST_NAME = 24


@click.command(
    "seed",
    epilog=example(
        "fleet seed fbs --file shops.csv --column homepage --meta-column country",
        "grep /news/ urls.txt | fleet seed fbs --priority 5",
    ),
)
@spider_argument
@seed_options
@pairs_option("-a", "--arg", "args", help="A spider argument that its start key depends on.")
@option("--offset", help="Skip the first N seeds, to resume after Ctrl-C.")
@option("--dry-run", help="Print the seeds, without touching Redis.")
@fleet_command(Fleet.seed)
def seed_command(
    fleet: Fleet, terminal: Terminal, spider: str, dry_run: bool, **options: Any
) -> Seeded | None:
    """Add start URLs to SPIDER's lasting crawl, whether or not workers run.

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
            return terminal.show(seeded, render_seed)
        preview = fleet.seed(spider, dry_run=True, **options)
        _preview(terminal, preview, options["offset"], raw=options["raw"])
    return None


def render_seed(result: Seeded) -> Lines:
    yield f"Added {counted(result.added, 'start URL')} to {result.key}."
    if result.skipped:
        yield f"Passed over {result.skipped:,} for --offset."
    yield from left_out(
        already_waiting=result.already_waiting, repeats=result.repeats, invalid=result.invalid
    )


def left_out(*, already_waiting: int, repeats: int, invalid: int) -> Iterator[str]:
    if already_waiting:
        yield f"Found {counted(already_waiting, 'start URL')} already waiting."
    if repeats:
        yield f"Dropped {counted(repeats, 'repeat')}."
    if invalid:
        yield f"Skipped {invalid:,} invalid."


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


@click.command("queue", epilog=example("fleet queue fbs --limit 50"))
@spider_argument
@run_option("The queue of this run.")
@option("-n", "--limit", help="How many requests to list.")
@option("--sample", help="How many requests to count domains in.")
@fleet_command(Fleet.queue)
def queue_command(fleet: Fleet, terminal: Terminal, **options: Any) -> QueueReport:
    """Show SPIDER's next requests, the top domains in its queue, and each key's memory."""
    return terminal.show(fleet.queue(**options), render_queue, terminal.width)


def render_queue(report: QueueReport, width: int) -> Lines:
    yield plain(_headline(report), "bold")
    if report.next:
        yield _requests(report.next, is_wide=width >= _WIDE)
    if report.next and report.in_worker:
        yield note("The worker tells of its newest requests. Its scheduler sets the order.")
    if report.sample.size:
        yield ""
        yield from _domains(report)
    # A run's lone worker has its queue and dupefilter in memory, so rows of zeros would mislead.
    if keys := [use for use in report.keys if use.type != "none" or not report.run]:
        yield ""
        rows = [(use.role, use.key, _entries(use), size(use.bytes)) for use in keys]
        yield table(("Role", "Key", ">Entries", ">Memory"), rows)
    if any(use.bytes is None for use in keys):
        yield note("Memory is unknown: this Redis refuses MEMORY USAGE.")
    if report.keys_guessed:
        yield note(f"Default key names assumed: {report.spider} has not reported its own.")


def _headline(report: QueueReport) -> str:
    if report.in_worker:
        total = counted(report.parked + (report.queue or 0), "request")
        return f"{total} left, of which {report.in_worker:,} in the memory of the run's one worker."
    if report.parked:
        total = counted(report.parked + (report.queue or 0), "request")
        return f"{total} queued, of which {report.parked:,} parked in their sites' lines."
    if report.queue == 0:
        return "The queue is empty."
    if report.queue is None and report.run:
        return f"The queue is unknown: no worker of run {report.run} has reported on it."
    if report.queue is None or report.order is None:
        return f"{report.spider} has no list or sorted set in Redis as its queue."
    assumed = " (assumed)" if report.order_guessed else ""
    return f"{counted(report.queue, 'request')} queued, {_ORDERS[report.order]}{assumed}."


def _requests(requests: list[QueuedRequest], *, is_wide: bool) -> RenderableType:
    rows: list[list[Cell]] = []
    for request in requests:
        method = (
            "" if request.method == "GET" or request.is_seed else f"{request.method or UNKNOWN} "
        )
        target = _cut(method + request.url, _LONGEST_URL) if request.url else None
        details: list[Cell] = [
            "" if request.depth is None else request.depth,
            _cut(request.callback or "", _LONGEST_NAME),
        ]
        priority = "seed" if request.is_seed else request.priority
        rows.append([priority, *details * is_wide, target or warning("unreadable")])
    return table([">Priority", *[">Depth", "Callback"] * is_wide, "Request"], rows)


def _domains(report: QueueReport) -> Lines:
    sample = report.sample
    scope = "the whole queue" if sample.size == report.queue else f"a sample of {sample.size:,}"
    scope = "the parked work" if sample.of_parked else scope
    scope += " from both ends" * sample.only_ends + " from the front" * sample.only_front
    yield plain(f"Top domains in {scope}:", "bold")
    counts = [(_cut(each.domain, _LONGEST_URL), each.count) for each in sample.domains]
    if others := sample.distinct_domains - len(counts):
        rest = sample.size - sample.unreadable - sum(count for _, count in counts)
        counts.append((f"({counted(others, 'other')})", rest))
    if sample.unreadable:
        counts.append(("(unreadable)", sample.unreadable))
    rows = [(name, count, f"{count / sample.size:.1%}") for name, count in counts]
    yield table(("Domain", ">Requests", ">Share"), rows)


def _entries(use: KeyUse) -> str:
    is_estimate = use.type == "string" and use.entries is not None  # A Bloom filter's own count.
    return "~" * is_estimate + number(use.entries)


def _cut(text: str, length: int) -> str:
    line = text.replace("\n", r"\n").replace("\t", r"\t")
    return line if len(line) <= length else line[: length - 1] + "…"


@click.command("forget", epilog=example("fleet forget fbs https://example.com/news/1"))
@spider_argument
@click.argument("urls", metavar="URL...", nargs=-1, required=True)
@fleet_command(Fleet.forget)
def forget_command(fleet: Fleet, terminal: Terminal, **options: Any) -> Forgotten:
    """Remove URLs from the dupefilter of SPIDER's lasting crawl.

    It works while workers run. Nothing is queued: each URL is fetched when a page next links to
    it, or when you seed it.
    """
    return terminal.show(fleet.forget(**options), render_forget)


def render_forget(result: Forgotten) -> Lines:
    if result.forgotten:
        yield (
            f"Forgot {counted(len(result.forgotten), 'URL')}. Each is crawled again when a page "
            "links to it, or when it is seeded."
        )
    if result.not_found:
        yield f"Not in the dupefilter, as a GET request: {counted(len(result.not_found), 'URL')}."
        yield from (f"  {url}" for url in result.not_found)


@click.command(
    "exclude",
    epilog=example(
        "fleet exclude fbs --match '/calendar/'",
        "fleet exclude fbs --domain example.com",
        "fleet exclude fbs --domain example.com --undo",
    ),
)
@spider_argument
@run_option("Only for this run.")
@option("--domain", metavar="DOMAIN", help="Drop this domain and its subdomains.")
@option("--match", metavar="REGEX", help="Drop the URLs that have this anywhere in them.")
@option("--undo", help="Remove that rule. What it dropped stays dropped.")
@fleet_command(Fleet.exclude)
def exclude_command(fleet: Fleet, terminal: Terminal, **options: Any) -> Excluded:
    """Drop SPIDER's seeds and requests that match a rule, both queued and future.

    Running workers follow within a second. The rule holds for the lasting crawl and for every run,
    until --undo or `reset`. Without a rule, the rules are only listed.
    """
    return terminal.show(fleet.exclude(**options), render_exclude)


def render_exclude(result: Excluded) -> Lines:
    if result.dropped is not None:
        yield f"Dropped {counted(result.dropped, 'request')}. Later ones will be dropped too."
    if result.undone is not None:
        yield "Removed the rule." if result.undone else "There is no such rule."
    if not result.rules:
        yield f"{result.spider} excludes nothing."
        return
    headers = ["Rule", "Excludes", ">Dropped"] + ["For"] * bool(result.run)
    yield table(headers, (_rule(rule, result.spider)[: len(headers)] for rule in result.rules))


def _rule(rule: Exclusion, spider: str) -> list[Cell]:
    flag, text = ("--domain", rule.domain) if rule.domain else ("--match", rule.match or "")
    return [flag, text, rule.dropped, f"run {rule.run}" if rule.run else spider]
