"""How records are laid out in JSON Lines, JSON and CSV files."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import IO, Any

from fleet.export.records import Batch, Record, encode, parse_entry, to_json, to_text

_CHUNK_BYTES = 1 << 20
_CHUNK_ROWS = 200
# Text that a spreadsheet would run gets an apostrophe in front. Text that already has some gets one
# more, so that reading it back can always remove exactly one.
_FORMULA = re.compile(r"['\s]*[=+\-@]")


class JsonLines:
    """A file is what `rewrite` gave, then what `encode` gave for each batch, then `closing`."""

    closing = b""

    def rewrite(self, old: IO[bytes]) -> Iterator[bytes]:
        """The old content, which may be empty or another program's, in a form to append to."""
        last = b"\n"
        while chunk := old.read(_CHUNK_BYTES):
            yield (last := chunk)
        if not last.endswith(b"\n"):
            yield b"\n"

    def resume(self, own: IO[bytes]) -> None:
        """Learn what `encode` needs to know about a file in this layout."""

    def widen(self, batch: Batch) -> bool:
        """Add the columns that the batch needs. True if the file must be rewritten for that."""
        return False

    def encode(self, batch: Batch) -> bytes:
        return b"\n".join(batch.lines()) + b"\n"

    def records(self, own: IO[bytes]) -> Iterator[Record]:
        return map(parse_entry, own)


class JsonArray(JsonLines):
    closing = b"\n]\n"
    _is_empty = True

    def rewrite(self, old: IO[bytes]) -> Iterator[bytes]:
        values = json.loads(old.read().strip() or b"[]")
        if not isinstance(values, list):
            raise ValueError("it is not a JSON array")
        yield b"["
        for index, value in enumerate(values):
            yield (b",\n" if index else b"\n") + encode(to_json(value))

    def resume(self, own: IO[bytes]) -> None:
        self._is_empty = own.read(4) == b"[" + self.closing

    def encode(self, batch: Batch) -> bytes:
        separator, self._is_empty = b"\n" if self._is_empty else b",\n", False
        return separator + b",\n".join(batch.lines())

    def records(self, own: IO[bytes]) -> Iterator[Record]:
        return (parse_entry(line.rstrip(b",\n")) for line in own)


class Csv(JsonLines):
    def __init__(self, fields: Sequence[str]) -> None:
        csv.field_size_limit(2**31 - 1)
        self._columns = list(fields)

    def rewrite(self, old: IO[bytes]) -> Iterator[bytes]:
        rows = _rows(old)
        had = [_unguard(name) for name in next(rows, [])]
        columns = had + [name for name in self._columns if name not in had]
        if had or columns:
            yield _csv([map(_cell, columns)])
        while chunk := list(islice(rows, _CHUNK_ROWS)):
            yield _csv(row + [""] * (len(columns) - len(row)) for row in chunk)

    def resume(self, own: IO[bytes]) -> None:
        self._columns = [_unguard(name) for name in next(_rows(own), [])]

    def widen(self, batch: Batch) -> bool:
        names = dict.fromkeys(name for record in batch.records for name in record)
        known = set(self._columns)
        new = [name for name in names if encode(name).decode() not in known]
        # Records with no field at all still need a column to make a row.
        new = new or ([] if known else ["_value"])
        self._columns += new
        return bool(new)

    def encode(self, batch: Batch) -> bytes:
        names = {name for record in batch.records for name in record}
        by_column = {encode(name).decode(): name for name in names}
        fields = [by_column.get(column, column) for column in self._columns]
        return _csv([_cell(record.get(name)) for name in fields] for record in batch.records)

    def records(self, own: IO[bytes]) -> Iterator[Record]:
        for row in islice(_rows(own), 1, None):
            yield dict(zip(self._columns, map(_unguard, row), strict=False))


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return "" if value is None else to_text(value)


def _unguard(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def _rows(stream: IO[bytes]) -> Iterator[list[str]]:
    with io.TextIOWrapper(stream, encoding="utf-8-sig", newline="") as text:
        yield from csv.reader(text, strict=True)


def _csv(rows: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return encode(text.getvalue())
