"""`start` and `restart`: workers of a lasting crawl, started or replaced."""

from collections import defaultdict
from typing import Any

import click

from fleet.api import Fleet
from fleet.cli.commands.queue import left_out
from fleet.cli.commands.status import render_wait
from fleet.cli.main import example
from fleet.cli.options import (
    fleet_command,
    option,
    scrapy_options,
    seed_options,
    spider_argument,
    timeout_option,
)
from fleet.cli.terminal import Terminal
from fleet.cli.text import Lines, counted, green_or_red, plain, problems, table
from fleet.commands.start import Restarted, Started, StartedAndWaited
from fleet.egg.contents import some_of
from fleet.errors import Exit
from fleet.jobs.workers import FeedFile
from fleet.names import short_id

_LISTED_FEEDS = 12


@click.command("start", epilog=example("fleet start fbs --url https://example.com/ -n 2"))
@spider_argument
@option(
    "-n",
    "--workers-per-host",
    help="Workers on each host, or auto for one per core. Default: as at the last start, or else "
    "as in the inventory.",
)
@scrapy_options()
@option("--fresh", help="Clear the queue and the dupefilter first.")
@option("--close-when-done", help="Have workers exit when the crawl is done.")
@option("--max-pages", help="Pause after N more pages.")
@option("--wait", help="Return only when the crawl is done.")
@timeout_option
@seed_options
@fleet_command(Fleet.start)
def start_command(
    fleet: Fleet, terminal: Terminal, wait: bool, timeout: float | None, **options: Any
) -> Started:
    """Begin or resume a Scrapy-Redis SPIDER's lasting crawl, with workers on every host.

    It returns once the workers are alive. Running it again doubles neither workers nor start URLs.
    """
    terminal.repeats_warnings = False  # `wait` warns of much that `start` does.
    if terminal.as_json or not wait:
        return terminal.show(fleet.start(wait=wait, timeout=timeout, **options), render_start)
    # In two calls, to show the hosts before the wait begins.
    started = terminal.show(fleet.start(**options), render_start)
    if started.exit is Exit.FAILED:
        return started
    waited = terminal.show(fleet.wait(started.spider, timeout=timeout), render_wait)
    return StartedAndWaited(**vars(started), wait=waited)


def render_start(result: Started) -> Lines:
    rows = [
        (
            host.name,
            plain(host.error.summary, "red") if host.error else plain("ok", "green"),
            host.wanted,
            host.workers,
            host.started,
            host.stopped,
        )
        for host in result.hosts
    ]
    yield table(("Host", "Result", ">Wanted", ">Alive", ">Started", ">Stopped"), rows)
    yield from problems(result.hosts)
    if result.seeded:
        yield f"Added {counted(result.seeded, 'start URL')}."
    if result.skipped:
        yield (
            f"Skipped {counted(result.skipped, 'start URL')} that this crawl has already "
            "accepted. --fresh starts over."
        )
    yield from left_out(
        already_waiting=result.already_waiting, repeats=result.repeats, invalid=result.invalid
    )
    yield from _feeds(result.feeds)
    if closed := sum(host.wanted - (host.workers or 0) for host in result.hosts if not host.error):
        yield f"{counted(closed, 'worker')} ran and closed already. `fleet jobs` says why."
    alive = counted(sum(host.workers or 0 for host in result.hosts), "worker")
    yield f"{result.spider} has {alive} on these hosts. The current release is {result.release}."


def _feeds(feeds: list[FeedFile]) -> Lines:
    """One line for each file, or if there would be too many, for each pattern."""
    hosts: dict[str, set[str]] = defaultdict(set)
    for feed in feeds:
        uri = feed.uri
        if len(feeds) > _LISTED_FEEDS:
            uri = uri.replace(feed.job, "*").replace(short_id(feed.job), "*")
        hosts[uri].add(feed.host)
    if hosts:
        yield "The workers write their feeds to:"
    for uri, where in hosts.items():
        yield f"  {some_of(sorted(where))}: {uri}"


@click.command("restart", epilog=example("fleet deploy && fleet restart fbs --batch 5"))
@spider_argument
@scrapy_options("Change")
@option("--batch", help="Hosts at a time. Default: a quarter.")
@option("--observe", help="Seconds to watch new workers for, at most.")
@option("--timeout", help="Seconds to wait for old workers to stop.")
@option("--force", help="Kill old workers that run past the timeout.")
@option("--all", help="Restart up-to-date workers too.")
@fleet_command(Fleet.restart)
def restart_command(fleet: Fleet, terminal: Terminal, **options: Any) -> Restarted:
    """Move SPIDER's lasting crawl to the current release, a few hosts at a time.

    The crawl goes on and loses nothing. If the new workers die, fail every page, or leave an
    expected field empty, the restart halts and puts the old ones back on those hosts.
    """
    return terminal.show(fleet.restart(**options), render_restart)


def render_restart(result: Restarted) -> Lines:
    rows = [
        (host.name, green_or_red(host.outcome, ok=host.ok), host.workers) for host in result.hosts
    ]
    yield table(("Host", "Result", ">Workers"), rows)
    yield from problems(result.hosts)
    if result.retried:
        yield f"Put back {counted(result.retried, 'request')} that the new workers had failed."
    if result.halted:
        yield (
            f"Halted. {result.release} is still current. "
            "Fix the cause and restart again, or run `fleet rollback`."
        )
    elif all(host.outcome == "up to date" for host in result.hosts):
        yield f"Every worker already runs {result.release}. --all restarts them anyway."
    else:
        moved = counted(sum(host.ok for host in result.hosts), "host")
        yield f"{result.spider} runs {result.release} on {moved}."
