"""CSV and TSV, and the rows of any other table."""

import csv
from collections.abc import Iterator
from itertools import chain, islice

from fleet.seeds.columns import Layout, find_layout, position_of
from fleet.seeds.model import Entry, Found, Note, Problem, SeedInput, UnreadableError
from fleet.seeds.source import Source
from fleet.seeds.urls import has_scheme, trimmed, with_scheme

SAMPLE_ROWS = 200
# Far above any real cell, and still a bound on what an unclosed quote can swallow.
_MAX_CELL_CHARACTERS = 1 << 24

Row = tuple[int, list[str]]


def read_table(source: Source, delimiter: str, options: SeedInput) -> Iterator[Found]:
    return read_rows(_rows(source, delimiter), delimiter, options)


def read_rows(
    rows: Iterator[Row | Problem], delimiter: str | None, options: SeedInput
) -> Iterator[Found]:
    """The rows of a sheet have no delimiter, so their cells can't slip into the wrong column."""
    unit = "line" if delimiter else "row"
    sample = list(islice(rows, SAMPLE_ROWS))
    readable = [row for row in sample if not isinstance(row, Problem)]
    if not readable:
        yield from (row for row in chain(sample, rows) if isinstance(row, Problem))
        return
    layout = find_layout([cells for _, cells in readable], options)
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


def _rows(source: Source, delimiter: str) -> Iterator[Row | Problem]:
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
    chosen = {name: position_of(name, header, layout.width) for name in options.meta_columns}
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
