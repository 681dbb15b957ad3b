"""`failed` and `retry`: the seeds and requests that failed."""

from typing import Any

import click

from fleet.api import Fleet
from fleet.cli.main import example
from fleet.cli.options import fleet_command, option, run_option, spider_argument
from fleet.cli.terminal import Terminal
from fleet.cli.text import Lines, counted, note, plain
from fleet.commands.failures import Failed, Retried
from fleet.crawls.failures import Reason
from fleet.names import selector
from fleet.store.project.replay import NOT_KEPT

SHOWN_PER_REASON = 5
reason_option = option(
    "--reason", metavar="TEXT", help="Only failures whose reason has this text in it."
)


@click.command("failed", epilog=example("fleet failed fbs --reason 'HTTP 5' --limit 100"))
@spider_argument
@run_option("The failures of this run.")
@reason_option
@option(
    "--limit",
    help=f"Requests to list for each reason. Default: {SHOWN_PER_REASON}; with --json, all.",
)
@fleet_command(Fleet.failed)
def failed_command(fleet: Fleet, terminal: Terminal, limit: int | None, **options: Any) -> Failed:
    """List SPIDER's failed seeds and requests, grouped by reason."""
    if limit is None and not terminal.as_json:
        limit = SHOWN_PER_REASON
    return terminal.show(fleet.failed(limit=limit, **options), render_failed)


def render_failed(result: Failed) -> Lines:
    yield from by_reason(result.reasons)
    yield _summary(result) if result.total else "No failures are listed."
    if result.kept_pages:
        pages = f"`fleet pages {selector(result.spider, result.run)}`"
        yield f"{pages} lists {counted(result.kept_pages, 'kept page')}."


def by_reason(reasons: list[Reason]) -> Lines:
    for group in reasons:
        yield plain(f"{group.reason}: {group.count:,}", "bold")
        for request in group.requests:
            yield plain(f"  {_one_line(request.url)}") + note(f"  on {request.host}")
            if request.detail:
                yield note(f"    {_one_line(request.detail)}")
            if request.referrer:
                yield note(f"    linked from {_one_line(request.referrer)}")
            if request.page:
                yield note(f"    its response: fleet pages --id {request.page}")
        if more := group.count - group.unlisted - len(group.requests):
            yield f"  and {more:,} more (see --limit)"
        if group.unlisted:
            yield f"  and {group.unlisted:,} that were only counted, as the list was full"


def _summary(result: Failed) -> str:
    total = counted(result.total, "failure")
    if [group.reason for group in result.reasons] == [NOT_KEPT]:  # A retry would miss them again.
        return f"{total}."
    retry = f"`fleet retry {selector(result.spider, result.run)}`"
    if result.retryable == result.total:
        return f"{total}. {retry} puts them back."
    unlisted = sum(group.unlisted for group in result.reasons)
    others = {
        "that were only counted": unlisted,
        "that could not be serialized": result.total - result.retryable - unlisted,
    }
    rest = ", or ".join(f"{count:,} {why}" for why, count in others.items() if count)
    return f"{total}. {retry} can put back {result.retryable:,} of them. It can't retry {rest}."


def _one_line(text: str) -> str:
    return " ".join(text.split()) or repr(text)


@click.command("retry", epilog=example("fleet retry fbs --reason Timeout"))
@spider_argument
@run_option("The failures of this run.")
@reason_option
@fleet_command(Fleet.retry)
def retry_command(fleet: Fleet, terminal: Terminal, **options: Any) -> Retried:
    """Put SPIDER's failed seeds and requests back in the queue."""
    return terminal.show(fleet.retry(**options), render_retry)


def render_retry(result: Retried) -> Lines:
    yield f"Put back {counted(result.retried, 'request')}."
    if result.not_retryable:
        yield f"{result.not_retryable:,} stay listed: they could never be serialized."
    if result.unlisted:
        yield f"{result.unlisted:,} were only counted, as the list was full, and can't be put back."
    if result.resumed > result.retried:
        yield f"The run is resumed, with {counted(result.resumed, 'request')} in its queue."
    if result.run and (result.retried or result.resumed):
        yield f"`fleet wait --run {result.run}` fetches them, and so does a supervisor."
    elif result.retried and not result.has_workers:
        yield f"No worker is running: `fleet start {result.spider}` crawls them."
