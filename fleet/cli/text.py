"""Building tables and lines in which outside text can only be text."""

import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from fleet.errors import FleetError
from fleet.results import HostResult

# What a command's `render` yields: lines of text, and tables.
Lines = Iterator[RenderableType]
# A number is a figure, and None is a figure that is not known.
Cell = RenderableType | float | None
UNKNOWN = "?"
# From this many columns, tables spell everything out.
WIDE = 110
# Escape sequences, and the marks that reverse the direction of what follows them.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SHOWN_PER_KIND = 3


def plain(text: str, style: str = "") -> Text:
    escaped = _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    return Text.assemble((escaped, style))


def note(text: str) -> Text:
    return plain(text, "dim")


def warning(text: str) -> Text:
    return plain(text, "yellow")


def green_or_red(text: str, *, ok: bool) -> Text:
    return plain(text, "green" if ok else "red")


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


def moment(timestamp: float | None, form: str) -> str:
    return UNKNOWN if timestamp is None else time.strftime(form, time.localtime(timestamp))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table(
    headers: Sequence[str],
    rows: Iterable[Sequence[Cell]],
    *,
    unwrapped: Collection[str] = (),
    compact: bool = False,
) -> Table:
    """A header that starts with > is a column of figures, which `compact` rounds, as in 1.2M."""

    def shown(cell: Cell) -> RenderableType:
        if isinstance(cell, int | float | None):
            cell = number(cell, compact=compact)
        return plain(cell) if isinstance(cell, str) else cell

    built = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        figures = header.startswith(">")
        built.add_column(
            plain(header.removeprefix(">")),
            justify="right" if figures else "left",
            no_wrap=figures or header in unwrapped,
            overflow="fold",
        )
    for row in rows:
        built.add_row(*map(shown, row))
    return built


def problems(hosts: Iterable[HostResult] = (), *, redis: FleetError | None = None) -> Lines:
    """Redis's error and each host's, with the next step once for all hosts that share it."""
    by_step: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, error in [("Redis", redis), *((host.name, host.error) for host in hosts)]:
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
