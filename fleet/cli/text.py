"""Building tables and lines in which outside text can only be text."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from fleet.errors import FleetError

UNKNOWN = "?"
# From this many columns, tables spell everything out.
WIDE = 110
# Escape sequences, and the marks that reverse the direction of what follows them.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SHOWN_PER_KIND = 3


def plain(text: str, style: str = "") -> Text:
    escaped = _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    return Text.assemble((escaped, style))


def plain_json(text: str) -> str:
    """The same JSON value. It can have such characters only in strings, which take escapes."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def number(value: float | None, *, compact: bool = False) -> str:
    if value is None:
        return UNKNOWN
    if compact and value >= 100_000:
        return f"{value / 1e6:.1f}M" if value >= 999_500 else f"{value / 1e3:.0f}k"
    return f"{value:,.1f}" if isinstance(value, float) else f"{value:,}"


def size(count: float | None) -> str:
    return UNKNOWN if count is None else decimal(int(count), precision=0 if count < 1e9 else 1)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 24:
        return f"{hours // 24}d {hours % 24:02}h"
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table(headers: Sequence[str], rows: Iterable[Sequence[RenderableType]]) -> Table:
    """A header that starts with > is a column of figures."""
    built = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        figures = header.startswith(">")
        built.add_column(
            plain(header.removeprefix(">")),
            justify="right" if figures else "left",
            no_wrap=figures,
            overflow="fold",
        )
    for row in rows:
        built.add_row(*(plain(cell) if isinstance(cell, str) else cell for cell in row))
    return built


def problems(errors: Iterable[tuple[str, FleetError | None]]) -> Iterator[Text]:
    """Each host's error, with the next step once for all hosts that share it."""
    by_step: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, error in errors:
        if error:
            by_step[error.next_step][error.cause].append(name)
    for next_step, by_cause in by_step.items():
        causes = list(by_cause.items())
        shown = len(causes) if not next_step else _SHOWN_PER_KIND
        for cause, names in causes[:shown]:
            yield plain(f"{', '.join(names)}: ", "bold red") + plain(cause)
        if others := [name for _, names in causes[shown:] for name in names]:
            yield plain(f"{', '.join(others)}: ", "bold red") + plain("likewise (see --json).")
        if next_step:
            yield plain(f"  {next_step}")
