"""Excel workbooks. One pass over the rows finds how many columns each field needs, and a second
writes them. No cell is ever a formula, a link or an error."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from itertools import accumulate, chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import BadZipFile, ZipFile

from packaging.version import Version
from xlsxwriter import Workbook, __version__
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.worksheet import Worksheet

from fleet.errors import FleetError
from fleet.outputs.batch import Item, encode
from fleet.outputs.destination import Warn
from fleet.outputs.rows import NAMELESS, Chunks, text_of

if Version(__version__) < Version("3.3.6"):  # An older one takes some text for XML of its own.
    raise ImportError(name="xlsxwriter 3.3.6 or later")

# Excel's limits. It counts a cell's text in UTF-16, and keeps so many digits of a number.
SHEET_ROWS, SHEET_COLUMNS, CELL_LENGTH, DIGITS = 1_048_576, 16_384, 32_767, 15
# This leaves room for the columns in which long text goes on.
MAX_COLUMNS = 16_000
# Excel takes 1900 for a leap year, so readers disagree on earlier days.
_FIRST_DAY = date(1900, 3, 1).toordinal()
_DAY, _MOMENT = "yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss"
_COLUMN_WIDTH = 19  # A narrower one shows a moment as ####.
_ROWS_READ_AT_ONCE = 100
# The archive's comment, which a program that saves the workbook does not keep.
_MARK = b"fleet"
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9a-fA-F]{4})")
_ESCAPED = re.compile(r"_x([0-9a-fA-F]{4})_")


class _Exact(float):
    """XlsxWriter would print 16 digits, and a float may need 17."""

    def __format__(self, spec: str) -> str:
        return repr(self)


class _Sheet(Worksheet):  # type: ignore[misc]
    @staticmethod
    def _escape_control_characters(data: object) -> str:
        """XlsxWriter's own misses escapes that share an underscore, as in _x0041_x0042_."""
        return _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", str(data))


class _Book:
    """`widths` has each field's number of columns. Those that continue one have italic headings."""

    def __init__(self, workbook: Any, widths: dict[str, int]) -> None:
        self._workbook, self._widths = workbook, widths
        self._columns = dict(zip(widths, accumulate(widths.values(), initial=0), strict=False))
        style = workbook.add_format
        self._heading, self._continued = style({"bold": True}), style({"italic": True})
        # With this, text stays text even when somebody edits its cell.
        self._quoted = style({"quote_prefix": True})
        self._whole = style({"num_format": "0"})  # Or a barcode shows as 4.00638E+12.
        self._dates = {date: style({"num_format": _DAY}), datetime: style({"num_format": _MOMENT})}
        self.sheets = 0
        self._add_sheet()

    def add(self, row: Item) -> None:
        if self._row == SHEET_ROWS - 1:
            self._add_sheet()
        self._row += 1
        self._sheet.write_blank(self._row, 0, None, self._quoted)  # An empty item is a row too.
        for name, value in row.items():
            if value is not None:
                self._write(self._columns[name], value)

    def _write(self, column: int, value: Any) -> None:
        sheet, row, kind = self._sheet, self._row, type(value)
        if _is_text(value):
            for offset, piece in enumerate(_pieces(value)):
                is_word = piece[:1].isalpha() and piece.upper() not in ("TRUE", "FALSE")
                sheet.write_string(row, column + offset, piece, None if is_word else self._quoted)
        elif kind is bool:
            sheet.write_boolean(row, column, value)
        elif kind is int:
            sheet.write_number(row, column, value, self._whole)
        elif kind in self._dates:
            sheet.write_datetime(row, column, value, self._dates[kind])
        else:
            sheet.write_number(row, column, _Exact(value))

    def _add_sheet(self) -> None:
        self.sheets, self._row = self.sheets + 1, 0
        name = "items" if self.sheets == 1 else f"items ({self.sheets})"
        self._sheet = sheet = self._workbook.add_worksheet(name, _Sheet)
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, sum(self._widths.values()) - 1, _COLUMN_WIDTH)
        for name, column in self._columns.items():
            sheet.write_string(0, column, name, self._heading)
            for offset in range(1, self._widths[name]):
                sheet.write_string(0, column + offset, f"{name} ({offset + 1})", self._continued)


def write(path: Path, names: Sequence[str], chunks: Chunks, warn: Warn) -> None:
    widths = _widths(names, chunks) or {NAMELESS: 1}
    if sum(widths.values()) > SHEET_COLUMNS:
        raise FleetError(
            f"These items need more than the {SHEET_COLUMNS:,} columns that a sheet has.",
            "No item was lost. Write them to a .parquet or .jsonl file.",
        )
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        workbook = Workbook(path, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
        book = _Book(workbook, widths)
        for row in chain.from_iterable(chunks(None)):
            book.add(row)
        try:
            workbook.close()
        except FileCreateError as error:
            raise error.args[0] from None
    with ZipFile(path, "a") as archive:
        archive.comment = _MARK
    if book.sheets > 1:
        warn(f"A sheet holds {SHEET_ROWS - 1:,} items, so the workbook has {book.sheets} sheets.")
    if long := [name for name, width in widths.items() if width > 1]:
        warn(
            f"A cell holds {CELL_LENGTH:,} characters, so longer text goes on in the columns to "
            f"its right, such as '{long[0]} (2)'."
        )


def is_own(path: Path) -> bool:
    try:
        with ZipFile(path) as archive:
            return archive.comment == _MARK
    except BadZipFile:
        return False


def read(path: Path) -> Iterator[list[Item]]:
    from openpyxl import load_workbook

    with path.open("rb") as file, closing(load_workbook(file, read_only=True)) as workbook:
        for sheet in workbook:
            cells = sheet.iter_rows()
            names = [None if cell.font.italic else _value(cell) for cell in next(cells)]
            while rows := [_record(names, row) for row in islice(cells, _ROWS_READ_AT_ONCE)]:
                yield rows


def _widths(names: Sequence[str], chunks: Chunks) -> dict[str, int]:
    widths = dict.fromkeys(names, 1)
    for row in chain.from_iterable(chunks(None)):
        for name, value in row.items():
            width = len(_pieces(value)) if isinstance(value, str | list | dict) else 1
            widths[name] = max(width, widths.get(name, 1))
    return widths


def _is_text(value: Any) -> bool:
    """Whether no other kind of cell could hold just this value."""
    if isinstance(value, int):
        return len(str(abs(value))) > DIGITS
    if isinstance(value, float):
        return not (value == 0 or sys.float_info.min <= abs(value) < 1e308)
    if isinstance(value, Decimal):
        return len(value.as_tuple().digits) > DIGITS or abs(value.adjusted()) > 300
    if isinstance(value, datetime) and (value.tzinfo or value.microsecond):
        return True
    return not isinstance(value, date) or value.toordinal() < _FIRST_DAY


def _pieces(value: Any) -> list[str]:
    """Its text, as cells can hold it."""
    text = text_of(value)
    text = text if text.isascii() else encode(text).decode()
    if len(text) <= CELL_LENGTH // 2:
        return [text]
    pieces, start = [], 0
    while start < len(text):
        units = text[start : start + CELL_LENGTH].encode("utf-16-le")[: 2 * CELL_LENGTH]
        pieces.append(units.decode("utf-16-le", "ignore"))  # Without half of an emoji.
        start += len(pieces[-1])
    return pieces


def _record(names: list[str | None], cells: Sequence[Any]) -> Item:
    record, field = {}, ""
    for name, value in zip(names, map(_value, cells), strict=False):
        if name is not None:
            record[field := name] = value
        elif value:
            record[field] += value
    return record


def _value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), value)
    return value.date() if isinstance(value, datetime) and cell.number_format == _DAY else value
