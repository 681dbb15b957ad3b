"""`init`, `local` and `demo`: the first steps with a fleet."""

import os
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, TypeVar
from urllib.parse import urlsplit

import click
from rich.console import RenderableType

from fleet.api import Fleet
from fleet.arguments import Count
from fleet.cli.commands.releases import render_deploy
from fleet.cli.commands.runs import render_run
from fleet.cli.commands.start import render_start
from fleet.cli.commands.status import render_wait
from fleet.cli.commands.stop import render_stop
from fleet.cli.main import example
from fleet.cli.options import fleet_command, json_option, option, reporting
from fleet.cli.status_view import StatusView
from fleet.cli.terminal import Terminal
from fleet.cli.text import Lines, counted, plain, table
from fleet.commands.setup import Initialised, init_project, init_sample
from fleet.errors import Exit, FleetError
from fleet.local import LocalFleet, LocalServer, down, sample_project_path, temporary_fleet, up
from fleet.local.lifecycle import SITE_PORT
from fleet.results import Result

_STEPS = "`fleet deploy`, `fleet doctor`, then `fleet run SPIDER -o items.csv`"
T = TypeVar("T", bound=Result)
ORDINARY_SPIDER, SPIDER = "prices", "fbs"
CRAWL_SECONDS = 120


@click.command("init", epilog=example("fleet init", "fleet init --sample playground"))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default=".")
@click.option("--sample", is_flag=True, help="Write the sample project too, with a local fleet.")
@json_option
@click.option(
    "-i",
    "--inventory",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The file to write. Default: inventory.toml.",
)
def init_command(folder: Path, sample: bool, as_json: bool, inventory: Path | None) -> None:
    """Write an inventory for the project in FOLDER, or in this one.

    It reads scrapy.cfg and the Redis settings without running the project, and leaves passwords
    to environment variables. It never overwrites a file.
    """
    file = inventory or click.get_current_context().find_root().params.get("inventory")
    with reporting(as_json=as_json) as terminal:
        if sample:
            result = init_sample(folder, file, sample_project_path())
        else:
            result = init_project(folder, file)
        terminal.show(result, render_init, sample=sample)


def render_init(result: Initialised, *, sample: bool) -> Lines:
    if sample:
        yield f"Wrote the sample project to {_short(result.path)}."
    hosts = f"{counted(len(result.hosts), 'host')} ({', '.join(result.hosts)})"
    yield f"Wrote {_short(result.inventory)}: project {result.project}, {hosts}."
    if result.notes:
        yield plain("\nCheck:", "bold")
        yield from (f"  - {text}" for text in result.notes)
    if result.variables:
        yield plain("\nSet these environment variables, or put them in .env:", "bold")
        for name, meaning in result.variables.items():
            yield f"  {name}: {meaning}{' (it is set)' if name in os.environ else ''}"
    here = Path.cwd()
    is_found = result.inventory in (folder / "inventory.toml" for folder in (here, *here.parents))
    named = not is_found or os.environ.get("FLEET_INVENTORY")
    where = f", with -i {_short(result.inventory)}" if named else ""
    steps = "`fleet local up`, then `fleet deploy`" if sample else _STEPS
    yield f"\nNext{where}: {steps}."


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


@click.group("local", epilog=example("fleet local up"))
def local_command() -> None:
    """Run the inventory's Redis and Scrapyd hosts, and a demo site, on this machine."""


@local_command.command("up", epilog=example("fleet local up --site-port 8000"))
@option("--site-port", metavar="PORT", help="The demo site's port.")
@fleet_command()
def up_command(
    fleet: Fleet, terminal: Terminal, site_port: Annotated[int, Count(1, 65535)] = SITE_PORT
) -> None:
    """Start Redis, the hosts and the demo site, unless they are running."""
    terminal.progress("Starting servers")
    terminal.show(up(fleet.inventory, site_port), _render_up)


@local_command.command("down", epilog=example("fleet local down"))
@fleet_command()
def down_command(fleet: Fleet, terminal: Terminal) -> None:
    """Stop the servers that `up` started. Redis's data is kept."""
    terminal.progress("Ending servers")
    terminal.show(down(fleet.inventory), _render_down)


def _render_up(local: LocalFleet) -> Lines:
    rows = [
        (server.name, server.url, "already running" if server.already_running else "started")
        for server in local.servers
    ]
    yield table(("Server", "URL", "Result"), rows)
    yield from _ways_in(local)
    yield f"Their data and logs are in {local.folder}. Next: `fleet deploy`."


def _ways_in(local: LocalFleet) -> Lines:
    """Where each password is, and never the password: output ends up in logs and screenshots."""
    redis, *hosts, _ = local.servers
    address, file = urlsplit(redis.url), redis.password_file
    command = ["redis-cli", "-p", str(address.port or 6379)]
    command += ["-n", database] if (database := address.path.strip("/").lstrip("0")) else []
    command += ["--user", redis.username] if redis.username else []
    yield "fleet knows their passwords. To look at Redis yourself, run:"
    if file:
        yield f'  REDISCLI_AUTH="$(cat {shlex.quote(_short(file))})" {shlex.join(command)}'
    else:
        yield f"  {shlex.join(command)} --askpass"
    yield "To look at a host, open its URL in a browser and sign in:"
    for username, file in dict.fromkeys((host.username, host.password_file) for host in hosts):
        where = _short(file) if file else "the inventory"
        yield f"  as {username}, with the password in {where}"


def _render_down(servers: list[LocalServer]) -> Lines:
    yield f"Ended {', '.join(s.name for s in servers)}." if servers else "Nothing was running."


@click.command("demo", epilog=example("fleet demo"))
@json_option
def demo_command(as_json: bool) -> None:
    """Deploy, and crawl a local site with `run` and `start`, on a temporary fleet."""
    with reporting(as_json=as_json) as terminal:
        terminal.progress("Starting Redis, three Scrapyd hosts and a site to crawl")
        with temporary_fleet() as (inventory, site):
            fleet = Fleet(inventory, inventory.hosts, terminal)
            _demonstrate(fleet, terminal, f"{site.rstrip('/')}/")
        terminal.tell("Cleaned up. `fleet local up` starts a fleet that stays.")


def _demonstrate(fleet: Fleet, terminal: Terminal, url: str) -> None:
    def announce(command_line: str) -> None:
        terminal.end_progress()
        terminal.err.print(f"\n$ fleet {command_line}", style="bold")

    def show(result: T, render: Callable[[T], Iterable[RenderableType]]) -> None:
        if not terminal.as_json:
            terminal.show(result, render)
        if result.exit is not Exit.OK:
            raise FleetError("The demo could not go on.", "The lines above say why.")

    announce("deploy")
    show(fleet.deploy(), render_deploy)
    announce(f"run {ORDINARY_SPIDER} -a site={url}")
    ran = fleet.run(ORDINARY_SPIDER, args={"site": url}, timeout=CRAWL_SECONDS)
    show(ran, lambda result: render_run(result, terminal.width))
    announce(f"start {SPIDER} --url {url} --wait")
    show(fleet.start(SPIDER, urls=[url]), render_start)
    show(fleet.wait(SPIDER, timeout=CRAWL_SECONDS), render_wait)
    announce("status")
    terminal.show(fleet.status(), StatusView(terminal.width).render)
    announce("stop")
    show(fleet.stop(), render_stop)
