from pathlib import Path
from typing import Any

import click

from fleet.api import Fleet
from fleet.cli.options import example, fleet_command
from fleet.cli.terminal import Lines, Terminal
from fleet.cli.text import counted, plain, problems, table
from fleet.commands.deploy import Deployed
from fleet.egg import Egg
from fleet.errors import Exit


@click.command("deploy", epilog=example("fleet deploy --group eu"))
@click.option("--dry-run", is_flag=True, help="Show what would ship and where, and change nothing.")
@click.option(
    "--egg",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Deploy this egg instead of building one.",
)
@click.option("--include-dependencies", is_flag=True, help="Add the project's requirements.")
@click.option(
    "--take-over", is_flag=True, help="Deploy although another environment has this Redis."
)
@fleet_command()
def command(
    fleet: Fleet, terminal: Terminal, egg: Path | None, include_dependencies: bool, **options: Any
) -> Deployed:
    """Build the project once and upload it to every host.

    Unchanged code is not uploaded again. If any host rejects a new release, it is removed
    everywhere and the previous one stays current.
    """
    fleet = fleet.select(options.pop("hosts"), options.pop("groups"))
    built = fleet.package(egg=egg, include_dependencies=include_dependencies)
    result = fleet.deploy(egg=built, **options)
    if result.dry_run and not terminal.as_json:
        terminal.show(built, _render_contents)
    return terminal.show(result, render)


def render(result: Deployed) -> Lines:
    rows = [
        (
            host.name,
            plain(host.outcome, "green" if host.ok else "red"),
            host.error.summary if host.error and host.outcome != "rejected" else "",
        )
        for host in result.hosts
    ]
    yield table(("Host", "Result", ""), rows)
    yield from problems((host.name, host.error) for host in result.hosts)
    holders = f"{sum(host.ok for host in result.hosts)} of {counted(len(result.hosts), 'host')}"
    if result.dry_run:
        yield f"Release {result.release} would be current. Nothing was changed."
    elif result.current != result.release:
        kept = f"{result.current} is still current" if result.current else "There is none yet"
        yield f"Release {result.release} was not deployed. {kept}."
    elif result.exit is Exit.OK:
        yield f"Release {result.release} is current, on {holders}."
    else:
        yield f"Release {result.release} is current, on {holders}. Run it again for the rest."


def _render_contents(egg: Egg) -> Lines:
    files = counted(len(egg.files), "project file")
    yield f"The egg has fleet's code for the hosts and {files}, in {len(egg.data):,} bytes:"
    yield from (f"  {name}" for name in egg.files)
    if egg.left_out:
        yield "Left out:"
        yield from (f"  {name} ({reason})" for name, reason in egg.left_out.items())
    yield ""
