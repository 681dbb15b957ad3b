"""Telling a file's format. Its content decides, as a .txt may really be CSV or JSON."""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import suppress

from fleet.seeds.columns import is_url_name
from fleet.seeds.lines import COMMENT_MARKS, read_lines, read_raw
from fleet.seeds.model import Found, SeedInput, UnreadableError
from fleet.seeds.nested import read_json
from fleet.seeds.source import Archive, Source
from fleet.seeds.table import read_table
from fleet.seeds.urls import has_scheme, trimmed, url_problem, with_scheme

_DELIMITERS = "\t,;|"
_COMMENTED_URL = re.compile(r"^(https?://[^\s,;]+) +# .*")
_TITLED_URL = re.compile(r"^(https?://[^\s,;|]+) +[^\s,;|][^\t\n]*$")
_ARRAY = re.compile(r'\[\s*($|["{\[\]]|null|-?\d+\s*[,\]])')
_TAG = re.compile(r"<([?!]|[\w.-]+(:[\w.-]+)?(\s|/?>|$))")
_SITEMAP_TAG = re.compile(r"<\?xml\s|<(\w+:)?(urlset|sitemapindex)\b")


def read_source(source: Source | Archive, options: SeedInput) -> Iterator[Found]:
    if isinstance(source, Archive):
        if options.raw or options.format not in (None, "xlsx"):
            raise UnreadableError(
                "is a workbook or an archive, not text.", "Leave out --raw and --format."
            )
        from fleet.seeds.workbook import read_workbook  # Slow to import.

        return read_workbook(source.data, options)
    if options.format == "xlsx":
        raise UnreadableError("is text, and not an .xlsx workbook.", "Leave out --format.")
    if options.raw:
        return read_raw(source.text)
    lines = [line for line in map(trimmed, source.first_lines) if line]
    lines = [line for line in lines if not line.startswith(COMMENT_MARKS)]
    form = options.format or _json_form(lines) or _xml_form(lines)
    if form == "sitemap":
        from fleet.seeds.sitemap import read_sitemap

        return read_sitemap(source.text, options)
    if form == "json":
        return read_json(source.text, is_array=not lines or not lines[0].startswith("{"))
    if form in ("lines", "jsonl"):
        return read_lines(source, options)
    if delimiter := "\t" if form == "tsv" else _delimiter(source, options):
        return read_table(source, delimiter, options)
    return read_lines(source, options)


def _xml_form(lines: list[str]) -> str | None:
    """Any markup, even below other text, so that no line of it is ever taken for a seed."""
    is_markup = lines and (_TAG.match(lines[0]) or any(map(_SITEMAP_TAG.match, lines)))
    return "sitemap" if is_markup else None


def _json_form(lines: list[str]) -> str | None:
    if lines and _ARRAY.match(lines[0]):
        return "json"
    objects = [line for line in lines if line.startswith("{")]
    if objects and objects[0] == lines[0] and len(lines) > 1 and lines[1].startswith('"'):
        try:
            json.loads(lines[0])
        except (ValueError, RecursionError):
            return "json"  # An object that is spread over several lines.
    return (
        "jsonl" if objects and (objects[0] == lines[0] or len(objects) * 2 > len(lines)) else None
    )


def _delimiter(source: Source, options: SeedInput) -> str | None:
    """The table's delimiter, or None for a list of URLs, which may hold commas themselves."""
    is_declared = options.format == "csv" or options.column is not None
    is_named_a_table = source.is_named_a_table
    # A comma in a comment or a title does not make a table.
    annotated = _COMMENTED_URL if is_declared or is_named_a_table else _TITLED_URL
    lines = [annotated.sub(r"\1", line) for line in source.first_lines]
    doubtful = None
    tables = {delimiter: _rows(lines, delimiter, options.scheme) for delimiter in _DELIMITERS}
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


def _rows(lines: list[str], delimiter: str, scheme: str | None) -> list[list[str]]:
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
