from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import click
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from fleet.cli.options import example, fleet_command, spider_argument
from fleet.cli.terminal import Terminal
from fleet.cli.text import counted, plain
from fleet.errors import Exit
from fleet.operations.context import Fleet
from fleet.operations.doctor import Diagnosis, Finding, doctor

_STYLES = {"problem": "bold red", "warning": "yellow"}


@click.command("doctor", epilog=example("fleet doctor", "fleet doctor fbs --strict --json"))
@spider_argument(required=False)
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("--no-probe", is_flag=True, help="Run nothing on hosts: use only heartbeats.")
@fleet_command()
def command(
    fleet: Fleet, terminal: Terminal, spider: str | None, strict: bool, no_probe: bool
) -> Exit:
    """Find why nothing is happening, and what will go wrong later.

    It checks the hosts, Redis, and every spider or only SPIDER, and gives a fix for each finding.
    It changes no crawl data, and exits with 1 if there is a problem.
    """
    result = doctor(fleet, spider, probe=not no_probe)
    terminal.show(result, render)
    return result.exit(strict=strict)


def render(result: Diagnosis) -> Iterator[RenderableType]:
    subjects: dict[Finding, list[str]] = defaultdict(list)
    for finding in result.findings:
        subjects[replace(finding, subject="")].append(finding.subject)
    for finding, names in subjects.items():
        label = plain(finding.severity.capitalize(), _STYLES[finding.severity])
        yield label + plain(f": {', '.join(names)}", "bold") + plain(f" ({finding.check})", "dim")
        yield _hanging(plain("  "), finding.cause)
        yield _hanging(plain("  Fix: ", "green"), finding.fix)
        yield ""
    if result.unchecked:
        yield plain("Not checked:", "bold")
        yield from (_hanging(plain("  - "), what) for what in result.unchecked)
        yield ""
    problems = counted(result.problems, "problem") if result.problems else "No problems"
    warnings = counted(result.warnings, "warning") if result.warnings else "no warnings"
    yield f"{problems}, {warnings}."


def _hanging(label: Text, text: str) -> Table:
    grid = Table.grid()
    grid.add_column(width=len(label))
    grid.add_column(overflow="fold")
    grid.add_row(label, plain(text))
    return grid
