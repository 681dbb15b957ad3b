"""Records as a table's rows: with their real types, under a bounded set of columns."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

import orjson

from fleet.outputs.batch import EXTRA, Batch, Entries, Item, NonFinite, encode, parse_entry

# As in FeedOptions: where the text may stand for a date, a time or a decimal.
Types = frozenset[tuple[str, ...]]
# Is offered some whole lines of JSON before they are parsed, and says whether it has taken them.
Shortcut = Callable[[bytes, Types], bool]
# Each call goes through the rows anew, some at a time, but for those that a shortcut takes.
Chunks = Callable[[Shortcut | None], Iterator[list[Item]]]

CHUNK_ROWS = 2000
# A table needs a column, even if its records have no field.
NAMELESS = "_value"
_CHUNK_BYTES = 1 << 20
_LONGEST_NAME = 1000
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_PAST_64_BITS = b"0" * 19


def lines_of(batch: Batch) -> bytes:
    """For `read_lines`. Unlike in a JSON Lines file, NaN is still a number."""
    if isinstance(batch, Entries) and b"\n" not in b"".join(batch.entries):
        return b"\n".join([*batch.entries, b""])
    lines = batch.lines()
    for index, line in enumerate(lines):
        if b'"NaN"' in line or b'Infinity"' in line:
            with suppress(RecursionError):
                lines[index] = encode(text_of(_with_floats(batch.records[index])))
    return b"\n".join([*lines, b""])


def read_lines(path: Path, types: Types, shortcut: Shortcut | None) -> Iterator[list[Item]]:
    with path.open("rb") as file:
        while data := file.read(_CHUNK_BYTES) + file.readline():
            if shortcut and shortcut(data, types):
                continue
            lines = data.removesuffix(b"\n").split(b"\n")
            # orjson would round such an integer to a float.
            is_exact = _PAST_64_BITS not in data.translate(_DIGITS_AS_ZEROS)
            for start in range(0, len(lines), CHUNK_ROWS):
                chunk = lines[start : start + CHUNK_ROWS]
                rows = (is_exact and _plain_objects(chunk)) or list(map(parse_entry, chunk))
                _restore_types(rows, types)
                yield rows


def convert_at(values: Iterable[Any], path: Sequence[str], convert: Callable[[str], Any]) -> None:
    """Replace the text that these have at `path`, which leads to each element of a list."""

    def converted(value: Any) -> Any:
        if type(value) is str:
            return convert(value)
        return list(map(converted, value)) if type(value) is list else value

    name, rest = path[0], path[1:]
    for value in values:
        if type(value) is list:
            convert_at(value, path, convert)
        elif type(value) is dict and name in value:
            if rest:
                convert_at([value[name]], rest, convert)
            else:
                value[name] = converted(value[name])


def _restore_types(rows: list[Item], types: Types) -> None:
    """Text that no such value would be written as stays text."""
    for kind, *path in types:
        if restore := _RESTORERS.get(kind):
            with suppress(RecursionError):
                convert_at(rows, path, restore)


def text_of(value: Any) -> str:
    """What is nested becomes JSON."""
    if isinstance(value, str | Decimal):
        return str(value)
    if isinstance(value, date):
        return value.isoformat()
    try:
        return _ENCODER.encode(value)
    except RecursionError:
        return "".join(_pieces(value))


def is_name(name: str) -> bool:
    """Whether a column can be called so."""
    return 0 < len(name) <= _LONGEST_NAME and "\0" not in name and encode(name).decode() == name


class Columns:
    """The first `limit` names get a column. All other fields share EXTRA, as a JSON object."""

    def __init__(self, wanted: Iterable[str], limit: int) -> None:
        self.names: dict[str, None] = {}
        self.has_extra = False
        self._limit = limit
        self._admit(wanted)

    def fit(self, rows: list[Item]) -> list[Item]:
        if not self.names.keys() >= set().union(*rows):
            self._admit(dict.fromkeys(chain.from_iterable(rows)))
            for row in rows:
                if others := [name for name in row if name not in self.names]:
                    row[EXTRA] = text_of({name: row.pop(name) for name in others})
                    self.has_extra = True
        return rows

    @staticmethod
    def undo(rows: list[Item]) -> list[Item]:
        for row in rows:
            if row.get(NAMELESS) is None:
                row.pop(NAMELESS, None)
            if extra := row.pop(EXTRA, None):
                row |= parse_entry(encode(extra))
        return rows

    def _admit(self, names: Iterable[str]) -> None:
        for name in names:
            if len(self.names) < self._limit and name != EXTRA and is_name(name):
                self.names[name] = None


def _plain_objects(lines: list[bytes]) -> list[Item] | None:
    try:
        rows = list(map(orjson.loads, lines))
    except ValueError:
        return None
    return rows if set(map(type, rows)) == {dict} else None


def _with_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_floats(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return list(map(_with_floats, value))
    return float(value) if isinstance(value, NonFinite) else value


def _pieces(value: Any) -> Iterator[str]:
    """Of its JSON, without recursion: what could be parsed may be too deep for the encoder."""
    left = [("", value)]
    while left:
        before, value = left.pop()
        yield before
        if type(value) is dict:
            ends, inner = "{}", [(f"{_ENCODER.encode(n)}: ", v) for n, v in value.items()]
        elif type(value) is list:
            ends, inner = "[]", [("", each) for each in value]
        else:
            yield "" if value is ... else _ENCODER.encode(value)
            continue
        yield ends[0]
        left.append((ends[1], ...))
        left += reversed([(", " * bool(n) + name, each) for n, (name, each) in enumerate(inner)])


def _restorer(parse: Callable[[str], Any], show: Callable[[Any], str]) -> Callable[[str], Any]:
    def restore(text: str) -> Any:
        try:
            value = parse(text)
        except (ValueError, ArithmeticError):
            return text
        # Older releases of Scrapy put a space before the time.
        return value if show(value) == text.replace(" ", "T") else text

    return restore


_ENCODER = json.JSONEncoder(ensure_ascii=False, default=text_of)
_RESTORERS = {
    "datetime": _restorer(datetime.fromisoformat, datetime.isoformat),
    "date": _restorer(date.fromisoformat, date.isoformat),
    "decimal": _restorer(Decimal, lambda number: str(number) if number.is_finite() else ""),
}
