"""`deploy`, `rollback`, `releases` and `undeploy`: the project's code on the hosts."""

import textwrap
from pathlib import Path
from typing import Any

import click

from fleet.api import Fleet
from fleet.cli import completion
from fleet.cli.main import example
from fleet.cli.options import fleet_command, option
from fleet.cli.terminal import Terminal
from fleet.cli.text import WIDE, Lines, counted, green_or_red, moment, plain, problems, table
from fleet.commands.releases import Deployed, ReleaseList, ReleaseRow, Undeployed
from fleet.egg import Egg
from fleet.errors import Exit
from fleet.releases.packages import describe_changes

_TIME_FORMAT = "%Y-%m-%d %H:%M"


@click.command("deploy", epilog=example("fleet deploy --group eu"))
@option("--dry-run", help="Show what would ship and where, and change nothing.")
@option(
    "--egg",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Deploy this egg instead of building one.",
)
@option("--include-dependencies", help="Bring the project's requirements.")
@option("--upgrade", help="Bring the newest versions that the requirements allow.")
@option("--take-over", help="Deploy although another environment has this Redis.")
@fleet_command(Fleet.deploy)
def deploy_command(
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
    return terminal.show(result, render_deploy)


def render_deploy(result: Deployed) -> Lines:
    rows = [
        (
            host.name,
            green_or_red(host.outcome, ok=host.ok),
            host.error.summary if host.error and host.outcome != "rejected" else "",
        )
        for host in result.hosts
    ]
    yield table(("Host", "Result", ""), rows)
    yield from problems(result.hosts)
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


@click.command("rollback", epilog=example("fleet rollback && fleet restart fbs"))
@click.argument("release", required=False, shell_complete=completion.releases)
@fleet_command(Fleet.rollback)
def rollback_command(fleet: Fleet, terminal: Terminal, **options: Any) -> Deployed:
    """Make RELEASE current, or else the release that the current one replaced.

    Hosts that lack the release get it, and every later start uses it. Running workers go on as
    they are until `fleet restart`.
    """
    return terminal.show(fleet.rollback(**options), render_rollback)


def render_rollback(result: Deployed) -> Lines:
    *details, summary = render_deploy(result)
    yield from details
    if result.exit is Exit.PARTIAL:  # Without the name, a second run would go further back.
        release = result.release
        summary = f"Release {release} is current. For the rest, run `fleet rollback {release}`."
    yield summary


@click.command("releases", epilog=example("fleet releases --group eu"))
@fleet_command(Fleet.releases)
def releases_command(fleet: Fleet, terminal: Terminal, **options: Any) -> ReleaseList:
    """List the releases, who deployed each, and which hosts have it. * marks the current one."""
    return terminal.show(fleet.releases(**options), render_releases, terminal.width)


def render_releases(result: ReleaseList, width: int) -> Lines:
    wide = width >= WIDE
    answered = [host.name for host in result.hosts if host.error is None]
    separator = "  " if wide else "\n"
    rows = [
        (
            plain(f"* {row.name}", "bold green") if row.current else f"  {row.name}",
            separator.join(filter(None, (moment(row.deployed_at, _TIME_FORMAT), row.deployed_by))),
            (row.commit or "").replace("-", "-" if wide else "\n"),
            _holders(row.hosts, answered),
            row.workers,
        )
        for row in result.releases
    ]
    if rows:
        headers = ("  Release", "Deployed", "Commit", "Hosts", ">Workers")
        yield table(headers, rows, unwrapped=("  Release", "Commit"))
        yield from filter(None, (_packages_of(row, width) for row in result.releases))
    else:
        yield "There are no releases. `fleet deploy` makes one."
    yield from problems(result.hosts, redis=result.redis_error)


def _packages_of(row: ReleaseRow, width: int) -> str | None:
    if not (row.packages or row.package_changes):
        return None
    changes = f": {describe_changes(row.package_changes)}" if row.package_changes else ""
    text = f"{row.name} brings {counted(len(row.packages), 'package')}{changes}."
    return textwrap.fill(text, width, subsequent_indent="  ", break_on_hyphens=False)


def _holders(holders: list[str], answered: list[str]) -> str:
    others = [name for name in answered if name not in holders]
    if len(holders) <= max(3, len(others)):
        return ", ".join(holders) or "none"
    return f"all but {', '.join(others)}" if others else f"all {len(holders)}"


@click.command("undeploy", epilog=example("fleet undeploy --host c --yes"))
@fleet_command(Fleet.undeploy)
def undeploy_command(fleet: Fleet, terminal: Terminal, **options: Any) -> Undeployed:
    """Remove the project from hosts. It asks first, and it refuses while jobs run there."""
    return terminal.show(fleet.undeploy(**options), render_undeploy)


def render_undeploy(result: Undeployed) -> Lines:
    rows = [
        (
            host.name,
            plain(host.error.summary, "red")
            if host.error
            else f"removed {counted(host.removed, 'version')}",
        )
        for host in result.hosts
    ]
    yield table(("Host", "Result"), rows)
    if result.runs:
        yield f"Stopped {counted(len(result.runs), 'run')}."
    yield from problems(result.hosts)
