"""Parquet files. One pass over the rows finds their types, and a second writes them."""

import json
import pickle
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import pyarrow as pa
import pyarrow.json as pj
import pyarrow.parquet as pq

from fleet.outputs.batch import Item, encode
from fleet.outputs.destination import Warn
from fleet.outputs.rows import CHUNK_ROWS, NAMELESS, Chunks, Types, convert_at
from fleet.outputs.shape import Shape

MAX_COLUMNS = 1000
# These bound the memory. A null takes room too, and none in a line of JSON.
_ROW_GROUP_BYTES, _CELLS_AT_ONCE = 16 << 20, 4_000_000
_NAMED_IN_A_WARNING = 5
# In the file's metadata, with the paths of the columns that hold only JSON.
_MARK = b"fleet"
_LATER_NON_OBJECT = re.compile(rb"\n[^{]")


class _RowGroups:
    def __init__(self, writer: Any) -> None:
        self._writer = writer
        self._batches: list[Any] = []
        self._size = 0

    def add(self, array: Any) -> None:
        self._batches.append(pa.RecordBatch.from_struct_array(array))
        self._size += array.get_total_buffer_size()
        if self._size >= _ROW_GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._batches:
            self._writer.write_table(pa.Table.from_batches(self._batches))
        self._batches, self._size = [], 0


class _Shortcuts:
    """Those of the two passes. What Arrow has parsed in the first waits in `spool`."""

    def __init__(self, shape: Shape, spool: IO[bytes]) -> None:
        self._shape, self._spool = shape, spool

    def learn(self, lines: bytes, types: Types) -> bool:
        array = _parsed_as(self._shape, lines, types)
        is_compact = array is not None and array.get_total_buffer_size() <= 2 * len(lines)
        pickle.dump(array if is_compact else None, self._spool, pickle.HIGHEST_PROTOCOL)
        return array is not None

    def write(self, groups: _RowGroups, lines: bytes, types: Types) -> bool:
        shape, spooled, array = self._shape, pickle.load(self._spool), None
        if spooled is not None and len(spooled) * shape.leaves <= _CELLS_AT_ONCE:
            with suppress(ValueError):
                array = _widened(spooled, shape.type)
        if array is None and (array := _parsed_as(shape, lines, types)) is None:
            return False
        groups.add(array)
        return True


def write(path: Path, names: Sequence[str], chunks: Chunks, warn: Warn) -> None:
    shape = Shape()
    shape.add([dict.fromkeys(names)])
    with TemporaryFile(dir=path.parent) as spool, path.open("wb") as file:
        shortcuts = _Shortcuts(shape, spool)
        for rows in chunks(shortcuts.learn):
            shape.add(rows)
        shape.add([{}] if shape.fields else [{NAMELESS: None}])
        as_json = json.dumps([place for place, inner in shape.walk() if inner.holds_json])
        spool.seek(0)
        with pq.ParquetWriter(file, pa.schema(list(shape.type), {_MARK: as_json})) as writer:
            groups = _RowGroups(writer)
            for rows in chunks(partial(shortcuts.write, groups)):
                groups.add(_as_array(rows, shape))
            groups.flush()
    _tell_changes(shape, warn)


def is_own(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            return _MARK in (pq.read_schema(file).metadata or ())
        except (pa.ArrowException, OSError):
            return False


def read(path: Path) -> Iterator[list[Item]]:
    with path.open("rb") as file:
        table = pq.ParquetFile(file)
        as_json = json.loads(table.schema_arrow.metadata[_MARK])
        for group in range(table.num_row_groups):
            for batch in table.read_row_group(group, use_threads=False).to_batches(CHUNK_ROWS):
                rows = batch.to_pylist()
                for place in as_json:
                    convert_at(rows, place, _parsed)
                yield rows


def _parsed_as(shape: Shape, lines: bytes, types: Types) -> Any:
    """By Arrow, which is several times faster. None unless they have just the known types."""
    if not (shape.fields and lines.startswith(b"{")):
        return None
    count = lines.count(b"\n")
    if count * shape.leaves > _CELLS_AT_ONCE or _LATER_NON_OBJECT.search(lines):
        return None
    whole = pj.ReadOptions(use_threads=False, block_size=len(lines) + 1)
    strict = pj.ParseOptions(pa.schema(list(shape.json_type)), unexpected_field_behavior="error")
    try:
        [batch] = pj.read_json(pa.BufferReader(lines), whole, strict).to_batches()
        batch.validate(full=True)  # The parser passes text that is not UTF-8.
        array = batch.to_struct_array()
        is_taken = len(array) == count and shape.add_array(array, types)
        return array.cast(shape.type) if is_taken else None
    except (pa.ArrowException, ValueError):
        return None


def _widened(array: Any, to: Any) -> Any:
    """With the fields that came later, a type for what was only null, and wider numbers.

    It raises ValueError if the values must be read anew, as when 1.0 and 1 are to be text.
    """
    if array.type == to:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), to)
    if pa.types.is_list(to) and pa.types.is_list(array.type):
        values = _widened(array.values, to.value_type)
        return pa.ListArray.from_arrays(array.offsets, values, to, mask=array.is_null())
    if pa.types.is_struct(to):
        had = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
        inner = [_widened(had.get(field.name, pa.nulls(len(array))), field.type) for field in to]
        return pa.StructArray.from_arrays(inner, fields=list(to), mask=array.is_null())
    is_exact = pa.types.is_int64(array.type) or pa.types.is_decimal(to)
    if pa.types.is_list(to) or not is_exact:
        raise ValueError
    return array.cast(to)


def _as_array(rows: list[Item], shape: Shape) -> Any:
    if shape.needs_fitting:
        rows = list(map(shape.fit, rows))
    try:
        return pa.array(rows, shape.type)
    except UnicodeEncodeError:
        return pa.array(_without_surrogates(rows), shape.type)


def _without_surrogates(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_surrogates(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return list(map(_without_surrogates, value))
    return encode(value).decode() if isinstance(value, str) else value


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        return text


def _tell_changes(shape: Shape, warn: Warn) -> None:
    changes: dict[str, list[str]] = {}
    for place, inner in shape.walk():
        if change := inner.change:
            changes.setdefault(change, []).append(".".join(place))
    for change, names in changes.items():
        more = len(names) - _NAMED_IN_A_WARNING
        named = ", ".join(names[:_NAMED_IN_A_WARNING]) + f" and {more:,} more" * (more > 0)
        warn(f"Parquet column(s) {named} became {change}.")
