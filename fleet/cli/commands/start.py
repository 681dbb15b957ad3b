from collections import defaultdict
from typing import Any

import click

from fleet.api import Fleet
from fleet.cli.commands import wait as wait_command
from fleet.cli.options import (
    WorkerCount,
    count_option,
    example,
    fleet_command,
    pairs_option,
    spider_argument,
)
from fleet.cli.seed_options import left_out, seed_options
from fleet.cli.terminal import Lines, Terminal
from fleet.cli.text import counted, number, plain, problems, table
from fleet.commands.start import Started, StartedAndWaited
from fleet.crawls.outputs import FeedFile, host_list
from fleet.errors import Exit
from fleet.names import short_id

_LISTED_FEEDS = 12


@click.command("start", epilog=example("fleet start fbs --url https://example.com/ -n 2"))
@spider_argument()
@click.option(
    "-n",
    "--workers-per-host",
    type=WorkerCount(),
    metavar="N",
    help="Workers on each host, or auto for one per core. Default: as at the last start, or else "
    "as in the inventory.",
)
@pairs_option("-a", "--arg", "args", help="Set a spider argument.")
@pairs_option("-s", "--set", "settings", help="Set a Scrapy setting.")
@click.option("--fresh", is_flag=True, help="Clear the queue and the dupefilter first.")
@click.option("--close-when-done", is_flag=True, help="Have workers exit when the crawl is done.")
@count_option("--max-pages", low=1, help="Pause after N more pages.")
@click.option("--wait", is_flag=True, help="Return only when the crawl is done.")
@wait_command.timeout_option
@seed_options
@fleet_command()
def command(
    fleet: Fleet, terminal: Terminal, wait: bool, timeout: float | None, **options: Any
) -> Started:
    """Add start URLs and start SPIDER's workers on every host.

    It returns once the workers are alive. Running it again doubles neither workers nor start
    URLs. After `fleet stop`, it resumes the crawl.
    """
    terminal.repeats_warnings = False  # `wait` warns of much that `start` does.
    if terminal.as_json or not wait:
        return terminal.show(fleet.start(wait=wait, timeout=timeout, **options), render)
    # In two calls, to show the hosts before the wait begins.
    started = terminal.show(fleet.start(**options), render)
    if started.exit is Exit.FAILED:
        return started
    waited = terminal.show(fleet.wait(started.spider, timeout=timeout), wait_command.render)
    return StartedAndWaited(**vars(started), wait=waited)


def render(result: Started) -> Lines:
    rows = [
        (
            host.name,
            plain(host.error.summary, "red") if host.error else plain("ok", "green"),
            number(host.wanted),
            number(host.workers),
            number(host.started),
            number(host.stopped),
        )
        for host in result.hosts
    ]
    yield table(("Host", "Result", ">Wanted", ">Alive", ">Started", ">Stopped"), rows)
    yield from problems((host.name, host.error) for host in result.hosts)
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
        yield f"  {host_list(where)}: {uri}"
