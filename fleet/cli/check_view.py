"""Tables of field coverage and of checks."""

from collections.abc import Mapping, Sequence

from rich.text import Text

from fleet.cli.terminal import Lines
from fleet.cli.text import counted, number, plain, table
from fleet.runs.verdict import percent
from fleet.store.project.runs import Check

# A fall of this much is picked out.
_NOTABLE = 0.1
_RESULTS = {True: ("passed", "green"), False: ("missed", "bold red"), None: ("not judged", "dim")}


def coverage(
    fields: Mapping[str, float], previous: str | None, before: Mapping[str, float]
) -> Lines:
    def row(name: str) -> list[str | Text]:
        share = fields.get(name, 0)
        now = plain(percent(share), "bold red" if before.get(name, 0) - share >= _NOTABLE else "")
        return [name, now, *([percent(before.get(name, 0))] if before else [])]

    if fields:
        headers = ["Field", ">Filled", *([f">In run {previous}"] if before else [])]
        yield from (Text(), table(headers, map(row, sorted({*fields, *before}))))


def repeats(dropped: int | None) -> Lines:
    if dropped:
        yield f"`unique` dropped {counted(dropped, 'repeated item')}."


def check_results(checks: Sequence[Check]) -> Lines:
    def row(check: Check) -> list[str | Text]:
        figures = (check.expected, check.got)
        is_count = check.name == "min_items"
        return [
            check.name,
            plain(*_RESULTS[check.passed]),
            *("" if n is None else number(n) if is_count else percent(n) for n in figures),
        ]

    if checks:
        yield from (Text(), table(("Check", "Result", ">Expected", ">Got"), map(row, checks)))
