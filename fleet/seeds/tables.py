"""CSV, TSV and .xlsx: finding the delimiter, the header and the URL column, and reading rows."""

import csv
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, islice
from typing import IO, Any

from fleet.errors import suggest
from fleet.seeds.model import (
    SCHEME_HINT,
    Entry,
    Found,
    Note,
    Problem,
    SeedInput,
    UnreadableError,
    key_of,
)
from fleet.seeds.source import Source
from fleet.seeds.urls import has_scheme, is_bare_address, trimmed, url_problem, with_scheme

_URL_NAME = re.compile(
    r"#?\s*((start|seed|page)[ _-]?)?(ur[li]|link|href)s?|web ?site|seeds?|网址|链接"
)
_DOMAIN_NAME = re.compile(r"#?\s*(domain|host)([ _-]?name)?s?|sites?")
_ADDRESS = re.compile(r"\w\.\w\w|/\w|^[\d.,-]+$")
_DELIMITERS = "\t,;|"
_COMMENTED_URL = re.compile(r"^(https?://[^\s,;]+) +# .*")
_TITLED_URL = re.compile(r"^(https?://[^\s,;|]+) +[^\s,;|][^\t\n]*$")
_SAMPLE_ROWS = 200
# Far above any real cell, and still a bound on what an unclosed quote can swallow.
_MAX_CELL_CHARACTERS = 1 << 24
# A full sheet of a million URLs unpacks to about a fifth of this.
_MAX_UNPACKED_BYTES = 1_000_000_000

Rows = list[list[str]]
NumberedRow = tuple[int, list[str]]


@dataclass(frozen=True)
class Layout:
    """`first_row` is where the data starts, below any title and header."""

    url: int
    header: list[str] | None
    first_row: int
    width: int


def read_table(source: Source, delimiter: str, options: SeedInput) -> Iterator[Found]:
    return _read_rows(_csv_rows(source, delimiter), delimiter, options)


def _read_rows(
    rows: Iterator[NumberedRow | Problem], delimiter: str | None, options: SeedInput
) -> Iterator[Found]:
    """The rows of a sheet have no delimiter, so their cells can't slip into the wrong column."""
    unit = "line" if delimiter else "row"
    sample = list(islice(rows, _SAMPLE_ROWS))
    readable = [row for row in sample if not isinstance(row, Problem)]
    if not readable:
        yield from (row for row in chain(sample, rows) if isinstance(row, Problem))
        return
    layout = _find_layout([cells for _, cells in readable], options)
    to_meta = _meta_columns(layout, options)
    skipped = readable[layout.first_row - 1][0] if layout.first_row else 0
    yield Note(_describe(layout, skipped, unit))

    commented, first_commented = 0, 0
    for row in chain(sample, rows):
        if isinstance(row, Problem):
            yield row
            continue
        line, cells = row
        cells += [""] * (layout.width - len(cells))
        url = cells[layout.url] if layout.url < len(cells) else ""
        if line <= skipped or cells == layout.header:
            continue
        url = with_scheme(url, options.scheme)
        if _is_comment(cells[0], url):
            if has_scheme(url):  # It may be data, such as a hashtag or a colour.
                commented, first_commented = commented + 1, first_commented or line
        elif delimiter and any(cells[layout.width :]):
            fix = f"put quotes around a cell that holds {delimiter!r}"
            reason = f"it has {len(cells)} cells, not {layout.width} ({fix})"
            yield Problem(f"line {line}", delimiter.join(cells), reason)
        elif not url:
            yield Problem(f"{unit} {line}", (delimiter or ",").join(cells), "its URL cell is empty")
        else:
            yield Entry(f"{unit} {line}", url, {name: cells[at] for name, at in to_meta.items()})
    if commented:
        yield Note(
            f"{commented:,} row(s) with a URL start with #, and were skipped as comments. "
            f"The first is {unit} {first_commented}."
        )


def _csv_rows(source: Source, delimiter: str) -> Iterator[NumberedRow | Problem]:
    """The rows that are not empty, each with the line that it starts on."""
    csv.field_size_limit(_MAX_CELL_CHARACTERS)
    reader = csv.reader(source.text, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        line = reader.line_num + 1
        try:
            cells = [trimmed(cell) for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            if reader.line_num > line:
                raise UnreadableError(
                    f"has a quote on line {line} that is not closed.", "Close or remove it."
                ) from None
            yield Problem(f"line {line}", "", f"its quotes are wrong ({error})")
        else:
            if any(cells):
                yield line, cells


def _is_comment(first_cell: str, url: str) -> bool:
    """A first cell such as "#12" may be an id."""
    return first_cell.startswith("#") and not (first_cell[1:2].isdecimal() and has_scheme(url))


def _meta_columns(layout: Layout, options: SeedInput) -> dict[str, int]:
    header = layout.header or []
    chosen = {name: _position_of(name, header, layout.width) for name in options.meta_columns}
    if not options.columns_to_meta:
        return chosen
    if not header:
        raise UnreadableError("has no header to name the meta keys.", "Add a header row.")
    others = [(name, at) for at, name in enumerate(header) if name and at != layout.url]
    if len(dict(others)) < len(others):
        raise UnreadableError("has two columns of the same name.", "Rename one, or leave it out.")
    return dict(others) | chosen


def _describe(layout: Layout, skipped: int, unit: str) -> str:
    header = layout.header or []
    name = header[layout.url] if layout.url < len(header) else ""
    below = f", below {unit} {skipped}" if skipped else ""
    return f"the URLs are in column {repr(name) if name else layout.url + 1}{below}."


def is_url_name(cell: str, options: SeedInput) -> bool:
    name, column = key_of(cell), options.column
    is_asked_for = column is not None and not column.isdecimal() and name == key_of(column)
    is_for_domains = bool(options.scheme and _DOMAIN_NAME.fullmatch(name))
    return is_asked_for or is_for_domains or _URL_NAME.fullmatch(name) is not None


def is_label(cell: str) -> bool:
    """Whether this could be a heading, and so is not a mistyped URL or a number."""
    return not has_scheme(cell) and not _ADDRESS.search(cell)


def _find_layout(rows: Rows, options: SeedInput) -> Layout:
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


def _position_of(column: str, header: list[str], width: int) -> int:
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
        return _position_of(options.column, header, max(map(len, [header, *rows])))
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


def find_delimiter(source: Source, options: SeedInput) -> str | None:
    """The table's delimiter, or None for a list of URLs, which may hold commas themselves."""
    is_declared = options.format == "csv" or options.column is not None
    is_named_a_table = source.is_named_a_table
    # A comma in a comment or a title does not make a table.
    annotated = _COMMENTED_URL if is_declared or is_named_a_table else _TITLED_URL
    lines = [annotated.sub(r"\1", line) for line in source.first_lines]
    doubtful = None
    tables = {
        delimiter: _sample_rows(lines, delimiter, options.scheme) for delimiter in _DELIMITERS
    }
    for delimiter, rows in tables.items():
        if any(len(row) > 1 and _is_header(row, options) for row in _preamble(rows)):
            return delimiter
    for delimiter, rows in tables.items():
        if any(len(row) == 1 and _is_header(row, options) for row in _preamble(rows)[-1:]):
            return None
        with_urls = [row for row in rows if any(map(has_scheme, row))]
        split = [row for row in with_urls if len(row) > 1]
        if len(split) * 2 <= len(with_urls):
            continue
        is_even = len({len(row) for row in with_urls}) == 1
        has_header = any(len(row) == len(split[0]) for row in _preamble(rows))
        telling = sum(_is_no_single_url(row, delimiter) for row in split)
        if telling * 2 > len(split) or (is_even and (telling or has_header or is_named_a_table)):
            return delimiter
        if is_declared or is_named_a_table or (is_even and len(split) > 1):
            doubtful = doubtful or delimiter
    if doubtful and not is_declared:
        raise UnreadableError(
            f"has '{doubtful}' on most lines, which may be part of the URL or start a new column.",
            "Say which with --format lines or --format csv.",
        )
    return doubtful


def _sample_rows(lines: list[str], delimiter: str, scheme: str | None) -> list[list[str]]:
    rows = []
    with suppress(csv.Error):  # Reading it properly will name the line.
        for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            row = [with_scheme(trimmed(cell), scheme) for cell in cells]
            if any(row) and (row[0] == "#" or not row[0].startswith("#")):
                rows.append(row)
    return rows


def _preamble(rows: list[list[str]]) -> list[list[str]]:
    """The rows above the first that mentions a URL."""
    first = next((at for at, row in enumerate(rows) if "://" in "".join(row)), len(rows))
    return rows[:first]


def _is_header(row: list[str], options: SeedInput) -> bool:
    return any(is_url_name(cell, options) for cell in row)


def _is_no_single_url(row: list[str], delimiter: str) -> bool:
    """Whether the row is clearly several cells, and not one URL with the delimiter in it."""
    rest = row[1:]
    if url_problem(delimiter.join(row)) or not any(rest):
        return True
    return any(" " in cell or delimiter in cell or has_scheme(cell) for cell in rest)


def read_workbook(data: IO[bytes], options: SeedInput) -> Iterator[Found]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # Of styles that it can't keep.
        with closing(_open_workbook(data)) as book:
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            with_urls = [sheet for sheet in sheets if _has_urls(sheet, options.scheme)]
            if len(with_urls) > 1:
                names = ", ".join(repr(sheet.title) for sheet in with_urls)
                raise UnreadableError(
                    f"has URLs on several sheets: {names}.",
                    "Hide all but one, or save each as a file of its own.",
                )
            for sheet in with_urls or sheets[:1]:
                if len(book.worksheets) > 1:
                    yield Note(f"only the sheet {sheet.title!r} is read.")
                yield from _read_rows(_sheet_rows(sheet), None, options)


def _open_workbook(data: IO[bytes]) -> Any:
    from openpyxl import load_workbook  # Slow to import.

    with _refusing_other_files():
        if sum(part.file_size for part in zipfile.ZipFile(data).infolist()) <= _MAX_UNPACKED_BYTES:
            return load_workbook(data, read_only=True, data_only=True, keep_links=False)
    raise UnreadableError("unpacks to more than 1 GB.", "Save it as CSV, or unpack it.")


def _has_urls(sheet: Any, scheme: str | None) -> bool:
    cells = (cell for _, row in islice(_sheet_rows(sheet), _SAMPLE_ROWS) for cell in row)
    return any(has_scheme(with_scheme(cell, scheme)) for cell in cells)


def _sheet_rows(sheet: Any) -> Iterator[NumberedRow]:
    sheet.reset_dimensions()  # Some programs write a size that is too small.
    with _refusing_other_files():
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            cells = list(map(_cell_text, values))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield number, cells


def _cell_text(value: object) -> str:
    if isinstance(value, datetime):  # A workbook has no other type for a date.
        return value.isoformat().removesuffix("T00:00:00")
    return "" if value is None else trimmed(str(value))


@contextmanager
def _refusing_other_files() -> Iterator[None]:
    try:
        yield
    except Exception:  # openpyxl has no error class of its own.
        raise UnreadableError(
            "is not an .xlsx workbook, or is a damaged one.",
            "Save it as CSV or .xlsx. If it is a zip archive, unpack it.",
        ) from None
