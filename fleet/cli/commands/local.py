import shlex
from pathlib import Path
from urllib.parse import urlsplit

import click

from fleet.api import Fleet
from fleet.cli.options import count_option, example, fleet_command
from fleet.cli.terminal import Lines, Terminal
from fleet.cli.text import table
from fleet.local import LocalFleet, LocalServer, down, up
from fleet.local.lifecycle import SITE_PORT


@click.group("local", epilog=example("fleet local up"))
def command() -> None:
    """Run the inventory's Redis and Scrapyd hosts, and a demo site, on this machine."""


@command.command("up", epilog=example("fleet local up --site-port 8000"))
@count_option(
    "--site-port",
    low=1,
    high=65535,
    default=SITE_PORT,
    metavar="PORT",
    help="The demo site's port.",
)
@fleet_command(hosts=False)
def up_command(fleet: Fleet, terminal: Terminal, site_port: int) -> None:
    """Start Redis, the hosts and the demo site, unless they are running."""
    terminal.progress("Starting servers")
    terminal.show(up(fleet.inventory, site_port), _render_up)


@command.command("down", epilog=example("fleet local down"))
@fleet_command(hosts=False)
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
        yield f"  as {username}, with the password in {_short(file) if file else 'the inventory'}"


def _short(file: Path) -> str:
    return str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file)


def _render_down(servers: list[LocalServer]) -> Lines:
    yield f"Ended {', '.join(s.name for s in servers)}." if servers else "Nothing was running."
