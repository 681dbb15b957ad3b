import time
from functools import partial
from typing import Any

import click

from fleet.api import Fleet
from fleet.cli.options import example, fleet_command
from fleet.cli.terminal import Lines, Terminal
from fleet.cli.text import UNKNOWN, number, plain, problems, table
from fleet.commands.releases import ReleaseList, ReleaseRow


@click.command("releases", epilog=example("fleet releases --group eu"))
@fleet_command()
def command(fleet: Fleet, terminal: Terminal, **options: Any) -> ReleaseList:
    """List the releases, who deployed each, and which hosts have it. * marks the current one."""
    return terminal.show(fleet.releases(**options), partial(render, wide=terminal.is_wide))


def render(result: ReleaseList, *, wide: bool) -> Lines:
    answered = [host.name for host in result.hosts if host.error is None]
    separator = "  " if wide else "\n"
    rows = [
        (
            plain(f"* {row.name}", "bold green") if row.current else f"  {row.name}",
            separator.join(filter(None, (_when(row), row.deployed_by))),
            (row.commit or "").replace("-", "-" if wide else "\n"),
            _holders(row.hosts, answered),
            number(row.workers),
        )
        for row in result.releases
    ]
    if rows:
        built = table(("  Release", "Deployed", "Commit", "Hosts", ">Workers"), rows)
        built.columns[0].no_wrap = built.columns[2].no_wrap = True
        yield built
    else:
        yield "There are no releases. `fleet deploy` makes one."
    yield from problems([("Redis", result.redis_error), *((h.name, h.error) for h in result.hosts)])


def _when(row: ReleaseRow) -> str:
    if row.deployed_at is None:
        return UNKNOWN
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(row.deployed_at))


def _holders(holders: list[str], answered: list[str]) -> str:
    others = [name for name in answered if name not in holders]
    if len(holders) <= max(3, len(others)):
        return ", ".join(holders) or "none"
    return f"all but {', '.join(others)}" if others else f"all {len(holders)}"
