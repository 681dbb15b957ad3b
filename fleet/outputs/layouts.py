"""How records are laid out in JSON Lines, JSON and CSV files."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO, Any

from fleet.outputs.batch import Batch, Item, encode, parse_entry, to_text
from fleet.outputs.destination import Options

_CHUNK_BYTES = 1 << 20
_CHUNK_ROWS = 200
# Text that a spreadsheet would run gets an apostrophe in front. Text that already has some gets one
# more, so that reading it back can always remove exactly one.
_FORMULA = re.compile(r"['\s]*[=+\-@]")
# Text that only begins like a formula: signs alone, or a signed number that no operator follows.
# Any more is a syntax error, as in a phone number. To be safe, it must have no call or link either.
_NO_FORMULA = re.compile(
    r"""\s*+ [+-]++ \s*+
    (?: \Z
      | (?> [$€£¥]? [.,]?\d[\d.,]* (?:e[+-]?\d+)? %* | \(\d+\) ) \s*+
        (?! [-+*/^&<>:;!] | .*(?: [|=] | [a-z]\( ) )
    )""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
# The error handler for a character that a file's encoding lacks. It is written as JSON escapes it.
ESCAPE = "fleet-escape"


class JsonLines:
    """A file is what `rewrite` gave, then what `encode` gave for each batch, then `closing`."""

    closing = b""

    def __init__(self, options: Options) -> None:
        self._feed = options.feed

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
        return self._escaped(b"\n".join(batch.lines()) + b"\n")

    def records(self, own: IO[bytes]) -> Iterator[Item]:
        return map(parse_entry, own)

    def _escaped(self, data: bytes) -> bytes:
        is_fit = self._feed.encoding or data.isascii()
        return data if is_fit else data.decode().encode("ascii", ESCAPE)


class JsonArray(JsonLines):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        indent = self._feed.indent
        self._newline = b"" if indent is None else b"\n"
        self._encoder = json.JSONEncoder(ensure_ascii=False, indent=max(indent or 0, 0) or None)
        self._is_empty = True
        self.closing = self._newline + b"]\n"

    def rewrite(self, old: IO[bytes]) -> Iterator[bytes]:
        values = json.loads(old.read().strip() or b"[]")
        if not isinstance(values, list):
            raise ValueError("it is not a JSON array")
        yield b"["
        for index, value in enumerate(values):
            yield b"," * bool(index) + self._newline + self._escaped(self._text(value))

    def resume(self, own: IO[bytes]) -> None:
        self._is_empty = own.read(4) == b"[" + self.closing

    def encode(self, batch: Batch) -> bytes:
        comma, self._is_empty = b"" if self._is_empty else b",", False
        texts = map(self._text, batch.records) if self._encoder.indent else batch.lines()
        return self._escaped(comma + self._newline + (b"," + self._newline).join(texts))

    def records(self, own: IO[bytes]) -> Iterator[Item]:
        if self._encoder.indent or not self._newline:
            return (value for value in json.load(own) if isinstance(value, dict))
        return (parse_entry(line.rstrip(b",\n")) for line in own if line not in (b"[\n", b"]\n"))

    def _text(self, value: Any) -> bytes:
        return encode(self._encoder.encode(value))


class Csv(JsonLines):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        csv.field_size_limit(2**31 - 1)
        self._columns = list(options.fields)

    def rewrite(self, old: IO[bytes]) -> Iterator[bytes]:
        if old.read(3) == codecs.BOM_UTF8:  # Excel needs it.
            yield codecs.BOM_UTF8
        old.seek(0)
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
        records = [self._feed.fields.values(), *batch.records]
        names = dict.fromkeys(name for record in records for name in record)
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

    def records(self, own: IO[bytes]) -> Iterator[Item]:
        rows = _rows(own)
        columns = [_unguard(name) for name in next(rows, [])]
        for row in rows:
            yield dict(zip(columns, map(_unguard, row), strict=False))


# By a file's suffix.
LAYOUTS = dict.fromkeys(("jsonl", "jl", "ndjson", "jsonlines"), JsonLines)
LAYOUTS |= {"json": JsonArray, "csv": Csv}


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) and not _NO_FORMULA.match(value) else value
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


def _escape(error: Any) -> tuple[str, int]:
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end


codecs.register_error(ESCAPE, _escape)
