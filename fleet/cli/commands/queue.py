from functools import partial
from typing import Any

import click
from rich.console import RenderableType

from fleet.api import Fleet
from fleet.cli.options import count_option, example, fleet_command, spider_argument
from fleet.cli.terminal import Lines, Terminal
from fleet.cli.text import UNKNOWN, counted, number, plain, size, table
from fleet.commands.queue import QueueReport
from fleet.crawls.queue import KeyUse, QueuedRequest

_ORDERS = {"priority": "highest priority first", "fifo": "oldest first", "lifo": "newest first"}
_WIDE = 100
_LONGEST_URL = 300
_LONGEST_NAME = 24


@click.command("queue", epilog=example("fleet queue fbs --limit 50"))
@spider_argument()
@count_option("-n", "--limit", high=1000, default=10, help="How many requests to list.")
@count_option(
    "--sample", low=1, high=10_000, default=1000, help="How many requests to count domains in."
)
@fleet_command(hosts=False)
def command(fleet: Fleet, terminal: Terminal, **options: Any) -> QueueReport:
    """Show SPIDER's next requests, the top domains in its queue, and each key's memory."""
    return terminal.show(fleet.queue(**options), partial(render, width=terminal.out.width))


def render(report: QueueReport, width: int) -> Lines:
    yield plain(_headline(report), "bold")
    if report.next:
        yield _requests(report.next, is_wide=width >= _WIDE)
    if report.sample.size:
        yield ""
        yield from _domains(report)
    if report.keys:
        yield ""
        rows = [(use.role, use.key, _entries(use), size(use.bytes)) for use in report.keys]
        yield table(("Role", "Key", ">Entries", ">Memory"), rows)
    if any(use.bytes is None for use in report.keys):
        yield plain("Memory is unknown: this Redis refuses MEMORY USAGE.", "dim")
    if report.keys_guessed:
        yield plain(f"Default key names assumed: {report.spider} has not reported its own.", "dim")


def _headline(report: QueueReport) -> str:
    if report.parked:
        total = counted(report.parked + (report.queue or 0), "request")
        return f"{total} queued, of which {report.parked:,} parked in their sites' lines."
    if report.queue == 0:
        return "The queue is empty."
    if report.queue is None or report.order is None:
        return f"{report.spider} has no list or sorted set in Redis as its queue."
    assumed = " (assumed)" if report.order_guessed else ""
    return f"{counted(report.queue, 'request')} queued, {_ORDERS[report.order]}{assumed}."


def _requests(requests: list[QueuedRequest], *, is_wide: bool) -> RenderableType:
    rows = []
    for request in requests:
        method = (
            "" if request.method == "GET" or request.is_seed else f"{request.method or UNKNOWN} "
        )
        target = _cut(method + request.url, _LONGEST_URL) if request.url else None
        details = [
            "" if request.depth is None else number(request.depth),
            _cut(request.callback or "", _LONGEST_NAME),
        ]
        priority = "seed" if request.is_seed else number(request.priority)
        rows.append([priority, *details * is_wide, target or plain("unreadable", "yellow")])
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
    rows = [(name, number(count), f"{count / sample.size:.1%}") for name, count in counts]
    yield table(("Domain", ">Requests", ">Share"), rows)


def _entries(use: KeyUse) -> str:
    is_estimate = use.type == "string" and use.entries is not None  # A Bloom filter's own count.
    return "~" * is_estimate + number(use.entries)


def _cut(text: str, length: int) -> str:
    line = text.replace("\n", r"\n").replace("\t", r"\t")
    return line if len(line) <= length else line[: length - 1] + "…"
