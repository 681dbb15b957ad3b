"""Finding a table's header and its URL column from its first rows."""

import re
from collections import Counter
from dataclasses import dataclass

from fleet.errors import suggest
from fleet.seeds.model import SCHEME_HINT, SeedInput, UnreadableError, key_of
from fleet.seeds.urls import has_scheme, is_bare_address, with_scheme

_URL_NAME = re.compile(
    r"#?\s*((start|seed|page)[ _-]?)?(ur[li]|link|href)s?|web ?site|seeds?|网址|链接"
)
_DOMAIN_NAME = re.compile(r"#?\s*(domain|host)([ _-]?name)?s?|sites?")
_ADDRESS = re.compile(r"\w\.\w\w|/\w|^[\d.,-]+$")

Rows = list[list[str]]


@dataclass(frozen=True)
class Layout:
    """`first_row` is where the data starts, below any title and header."""

    url: int
    header: list[str] | None
    first_row: int
    width: int


def is_url_name(cell: str, options: SeedInput) -> bool:
    name, column = key_of(cell), options.column
    is_asked_for = column is not None and not column.isdecimal() and name == key_of(column)
    is_for_domains = bool(options.scheme and _DOMAIN_NAME.fullmatch(name))
    return is_asked_for or is_for_domains or _URL_NAME.fullmatch(name) is not None


def is_label(cell: str) -> bool:
    """Whether this could be a heading, and so is not a mistyped URL or a number."""
    return not has_scheme(cell) and not _ADDRESS.search(cell)


def find_layout(rows: Rows, options: SeedInput) -> Layout:
    rows = [[with_scheme(cell, options.scheme) for cell in row] for row in rows]
    with_urls = [at for at, row in enumerate(rows) if any(map(has_scheme, row))]
    widths = Counter(len(rows[at]) for at in with_urls)
    width = max(widths, key=lambda cells: (widths[cells], -cells), default=1)
    at = _header_row(rows, options, with_urls[0] if with_urls else len(rows))
    if at is None:
        titles = next((n for n, row in enumerate(rows) if not _is_title(row)), 0)
        return Layout(_url_column(rows[titles:], [], options), None, titles, width)
    header = rows[at]
    return Layout(_url_column(rows[at + 1 :], header, options), header, at + 1, len(header))


def position_of(column: str, header: list[str], width: int) -> int:
    """A column is given by its name, or by its number from 1."""
    names = [key_of(name) for name in header]
    if key_of(column) in names:
        return names.index(key_of(column))
    if column.isdecimal() and 1 <= int(column) <= width:
        return int(column) - 1
    by_number = f"It has no header, so give a number from 1 to {width}."
    raise UnreadableError(
        f"has no column '{column}'.", suggest(column, filter(None, header)) if header else by_number
    )


def _header_row(rows: Rows, options: SeedInput, first_url: int) -> int | None:
    def fullest(places: list[int]) -> int | None:
        return max(places, key=lambda at: sum(map(bool, rows[at])), default=None)

    above = range(first_url)
    named = [at for at in above if any(is_url_name(cell, options) for cell in rows[at])]
    if named:
        return fullest(named)
    data = rows[first_url] if first_url < len(rows) else []
    labelled = [
        at
        for at in above
        if sum(map(bool, rows[at])) >= min(2, sum(map(bool, data)) or 2)
        and not rows[at][0].startswith("# ")
        and not any(cell.isdecimal() for cell in rows[at])
        and all(is_label(cell) for cell, below in zip(rows[at], data, strict=False) if "/" in below)
    ]
    return fullest(labelled)


def _is_title(row: list[str]) -> bool:
    return sum(map(bool, row)) <= 1 and all(map(is_label, row))


def _url_column(rows: Rows, header: list[str], options: SeedInput) -> int:
    if options.column:
        return position_of(options.column, header, max(map(len, [header, *rows])))
    names = [key_of(name) for name in header]
    if names.count("url") == 1:
        return names.index("url")
    counts = Counter(at for row in rows for at, cell in enumerate(row) if has_scheme(cell))
    likely = sorted(at for at in counts if counts[at] * 2 > max(counts.values()))
    named = [at for at, name in enumerate(names) if is_url_name(name, options)]
    choices = [at for at in likely if at in named] or likely or named
    if len(choices) == 1:
        return choices[0]
    listed = ", ".join(header[at] if at < len(header) else str(at + 1) for at in choices)
    cause = f"has URLs in several columns: {listed}." if choices else "has no column of URLs."
    has_domains = not choices and any(is_bare_address(cell) for row in rows for cell in row)
    raise UnreadableError(
        cause, SCHEME_HINT if has_domains else "Name the one to use with --column."
    )
