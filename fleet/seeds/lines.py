"""One seed a line: a URL, or JSON."""

import json
import re
from collections.abc import Iterator
from typing import IO

from fleet.seeds.columns import is_label, is_url_name
from fleet.seeds.model import (
    Entry,
    Found,
    Note,
    OrdinaryUrls,
    Problem,
    SeedInput,
    UnreadableError,
)
from fleet.seeds.source import Source
from fleet.seeds.urls import ORDINARY_URL, trimmed

COMMENT_MARKS = ("#", "// ")
_CHUNK_CHARACTERS = 1 << 16
_ORDINARY_LINES = re.compile(rf"(?:{ORDINARY_URL}\n)++")
_TRAILING_COMMENT = re.compile(r"\s+#(\s.*)?$")
_URL_AND_MORE = re.compile(r"(https?|ftp)://\S+\s+(?!https?://)\S", re.IGNORECASE)
_AMBIGUOUS_SPACE = "it has a space (remove the text after the URL, or write the space as %20)"


def read_lines(source: Source, options: SeedInput) -> Iterator[Found]:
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
                if line not in not_seeds and not line.startswith(COMMENT_MARKS):
                    yield _parse(f"line {at}", line, is_whole=has_whole_urls)
        number += len(lines)


def read_raw(text: IO[str]) -> Iterator[Found]:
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
        if not cell or cell.startswith((*COMMENT_MARKS, "sep=")):
            starts_block = True
            continue
        if is_url_name(cell, options):
            return number
        if "://" in cell or cell.startswith("{") or (" " not in cell and not is_label(cell)):
            break
        if starts_block:  # Titles are set off from the header by an empty line.
            header, starts_block = number, False
    return header if options.format == "csv" or source.is_named_a_table else 0
