"""Telling a file's format, and reading lines and JSON. The content decides: a .txt may be CSV."""

import json
import re
from collections.abc import Iterator
from typing import IO

import ijson  # type: ignore[import-untyped]

from fleet.seeds.model import Entry, Found, Note, OrdinaryUrls, Problem, SeedInput, UnreadableError
from fleet.seeds.source import Archive, Source
from fleet.seeds.tables import find_delimiter, is_label, is_url_name, read_table, read_workbook
from fleet.seeds.urls import ORDINARY_URL, trimmed

_ARRAY = re.compile(r'\[\s*($|["{\[\]]|null|-?\d+\s*[,\]])')
_TAG = re.compile(r"<([?!]|[\w.-]+(:[\w.-]+)?(\s|/?>|$))")
_SITEMAP_TAG = re.compile(r"<\?xml\s|<(\w+:)?(urlset|sitemapindex)\b")
_COMMENT_MARKS = ("#", "// ")
_CHUNK_CHARACTERS = 1 << 16
_ORDINARY_LINES = re.compile(rf"(?:{ORDINARY_URL}\n)++")
_TRAILING_COMMENT = re.compile(r"\s+#(\s.*)?$")
_URL_AND_MORE = re.compile(r"(https?|ftp)://\S+\s+(?!https?://)\S", re.IGNORECASE)
_AMBIGUOUS_SPACE = "it has a space (remove the text after the URL, or write the space as %20)"
_PIECE_CHARACTERS = 1 << 16


def read_source(source: Source | Archive, options: SeedInput) -> Iterator[Found]:
    if isinstance(source, Archive):
        if options.raw or options.format not in (None, "xlsx"):
            raise UnreadableError(
                "is a workbook or an archive, not text.", "Leave out --raw and --format."
            )
        return read_workbook(source.data, options)
    if options.format == "xlsx":
        raise UnreadableError("is text, and not an .xlsx workbook.", "Leave out --format.")
    if options.raw:
        return _read_raw(source.text)
    lines = [line for line in map(trimmed, source.first_lines) if line]
    lines = [line for line in lines if not line.startswith(_COMMENT_MARKS)]
    form = options.format or _json_form(lines) or _xml_form(lines)
    if form == "sitemap":
        from fleet.seeds.sitemap import read_sitemap  # Few commands need an XML parser.

        return read_sitemap(source.text, options)
    if form == "json":
        return _read_json(source.text, is_array=not lines or not lines[0].startswith("{"))
    if form in ("lines", "jsonl"):
        return _read_lines(source, options)
    if delimiter := "\t" if form == "tsv" else find_delimiter(source, options):
        return read_table(source, delimiter, options)
    return _read_lines(source, options)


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


def _read_lines(source: Source, options: SeedInput) -> Iterator[Found]:
    text = source.text
    number = _heading_lines(source, options)
    if number:
        yield Note(f"the URLs are below line {number}.")
    heading = [trimmed(text.readline()) for _ in range(number)]
    not_seeds = {"", '""', *heading[-1:]}
    is_json = any(trimmed(line).startswith("{") for line in source.first_lines)
    if options.meta_columns and source.first_lines and not is_json:
        raise UnreadableError(
            f"has no column '{options.meta_columns[0]}'.",
            "It is a plain list of URLs, so leave out --meta-column.",
        )

    # In a list that was only typed or pasted, what follows a space is as likely to be a title.
    has_whole_urls = bool(heading or options.format or source.is_named_a_table)

    while chunk := text.read(_CHUNK_CHARACTERS) + text.readline():
        lines = chunk.removesuffix("\n").split("\n")
        if _ORDINARY_LINES.fullmatch(chunk):
            yield OrdinaryUrls(lines)
        else:
            for at, line in enumerate(map(trimmed, lines), number + 1):
                if line not in not_seeds and not line.startswith(_COMMENT_MARKS):
                    yield _parse(f"line {at}", line, is_whole=has_whole_urls)
        number += len(lines)


def _read_raw(text: IO[str]) -> Iterator[Found]:
    for number, line in enumerate(text, 1):
        if line.strip():
            yield Entry(f"line {number}", line.removesuffix("\n"))


def _parse(place: str, line: str, *, is_whole: bool) -> Entry | Problem:
    if line[0] not in '{"':
        url = _TRAILING_COMMENT.sub("", line) if "#" in line else line
        if not is_whole and _URL_AND_MORE.match(url):
            return Problem(place, line, _AMBIGUOUS_SPACE)
        return Entry(place, url)
    try:
        return Entry(place, json.loads(line))
    except json.JSONDecodeError as error:
        if line[0] == line[-1] == '"' and '"' not in line[1:-1].replace('""', ""):
            return Entry(place, line[1:-1].replace('""', '"'))  # As a spreadsheet quotes it.
        return Problem(place, line, f"it is not valid JSON ({error.msg}, column {error.colno})")
    except (ValueError, RecursionError):
        return Problem(place, line, "its JSON is nested too deeply, or has a huge number")


def _heading_lines(source: Source, options: SeedInput) -> int:
    """How many lines of titles and header a one-column table has above its URLs."""
    header, starts_block = 0, True
    for number, line in enumerate(source.first_lines, 1):
        cell = trimmed(line).strip('"')
        if not cell or cell.startswith((*_COMMENT_MARKS, "sep=")):
            starts_block = True
            continue
        if is_url_name(cell, options):
            return number
        if "://" in cell or cell.startswith("{") or (" " not in cell and not is_label(cell)):
            break
        if starts_block:  # Titles are set off from the header by an empty line.
            header, starts_block = number, False
    return header if options.format == "csv" or source.is_named_a_table else 0


def _read_json(text: IO[str], *, is_array: bool) -> Iterator[Entry]:
    values = ijson.sendable_list()
    parser = ijson.items_coro(values, "item" if is_array else "", multiple_values=not is_array)
    line, count, line_ended = 0, 0, True
    try:
        # Fed by the line, as the parser itself does not say where it is.
        while piece := text.readline(_PIECE_CHARACTERS):
            line += line_ended
            line_ended = piece.endswith("\n")
            parser.send(piece.encode())
            for value in values:
                count += 1
                yield Entry(f"line {line}, entry {count}", value)
            values.clear()
        parser.close()
    except UnicodeError:
        raise UnreadableError(
            f"can't be read at line {line}: it is not in the expected encoding.",
            "Name the file's own, as in --encoding cp1252.",
        ) from None
    except ijson.JSONError as error:
        said = str(error).partition("\n")[0].strip(" .")
        raise UnreadableError(
            f"is not valid JSON at line {line}: {said}.", "Correct it, or name another --format."
        ) from None
