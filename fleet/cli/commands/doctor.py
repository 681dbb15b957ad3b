import json
from collections import defaultdict
from dataclasses import replace
from typing import Any

import click
from rich.table import Table
from rich.text import Text

from fleet.api import Fleet
from fleet.cli.main import example
from fleet.cli.options import fleet_command, option, spider_argument
from fleet.cli.terminal import Terminal
from fleet.cli.text import Lines, counted, note, plain, table
from fleet.commands.doctor import Diagnosis
from fleet.errors import Exit
from fleet.inventory.spider_tables import Given
from fleet.results import Finding

_STYLES = {"problem": "bold red", "warning": "yellow", "note": "cyan"}


@click.command("doctor", epilog=example("fleet doctor", "fleet doctor fbs --strict --json"))
@spider_argument
@option("--strict", help="Fail on warnings too.")
@option("--no-probe", help="Run no test job on the hosts.")
@fleet_command(Fleet.doctor)
def doctor_command(fleet: Fleet, terminal: Terminal, strict: bool, **options: Any) -> Exit:
    """Check the hosts, Redis and the crawls, and give a fix for each problem found.

    It checks every spider, or only SPIDER, whose inventory values it then shows. It changes no
    crawl data. The exit status is 1 if there is a problem.
    """
    return terminal.show(fleet.doctor(**options), render).exit(strict=strict)


def render(result: Diagnosis) -> Lines:
    if result.config:
        yield from (_config_table(result.config), "")
    subjects: dict[Finding, list[str]] = defaultdict(list)
    for finding in result.findings:
        subjects[replace(finding, subject="")].append(finding.subject)
    for finding, names in subjects.items():
        label = plain(finding.severity.capitalize(), _STYLES[finding.severity])
        yield label + plain(f": {', '.join(names)}", "bold") + note(f" ({finding.check})")
        yield _hanging(plain("  "), finding.cause)
        advice, colon, command = finding.fix.partition(", run: ")
        yield _hanging(plain("  Fix: ", "green"), advice + colon.rstrip())
        if command:  # On a line of its own, unwrapped, so that it can be copied.
            yield f"       {command}"
        yield ""
    if result.unchecked:
        yield plain("Not checked:", "bold")
        yield from (_hanging(plain("  - "), what) for what in result.unchecked)
        yield ""
    problems = counted(result.problems, "problem") if result.problems else "No problems"
    warnings = counted(result.warnings, "warning") if result.warnings else "no warnings"
    notes = len(result.findings) - result.problems - result.warnings
    yield f"{problems}, {warnings}" + (f", {counted(notes, 'note')}." if notes else ".")


def _config_table(config: list[Given]) -> Table:
    has_several_files = len({given.file for given in config}) > 1

    def row(given: Given) -> list[str]:
        origin = given.table + f" in {given.file}" * has_several_files
        return [given.key, json.dumps(given.value, ensure_ascii=False), origin]

    return table(("Key", "Value", "From"), map(row, config))


def _hanging(label: Text, text: str) -> Table:
    grid = Table.grid()
    grid.add_column(width=len(label))
    grid.add_column(overflow="fold")
    grid.add_row(label, plain(text))
    return grid
