"""An .xlsx workbook, read row by row."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from itertools import islice
from typing import IO, Any

from openpyxl import load_workbook

from fleet.seeds.model import Found, Note, SeedInput, UnreadableError
from fleet.seeds.table import SAMPLE_ROWS, Row, read_rows
from fleet.seeds.urls import has_scheme, trimmed, with_scheme

# A full sheet of a million URLs unpacks to about a fifth of this.
_MAX_UNPACKED_BYTES = 1_000_000_000


def read_workbook(data: IO[bytes], options: SeedInput) -> Iterator[Found]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # Of styles that it can't keep.
        with closing(_open(data)) as book:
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
                yield from read_rows(_rows(sheet), None, options)


def _open(data: IO[bytes]) -> Any:
    with _refusing_other_files():
        if sum(part.file_size for part in zipfile.ZipFile(data).infolist()) <= _MAX_UNPACKED_BYTES:
            return load_workbook(data, read_only=True, data_only=True, keep_links=False)
    raise UnreadableError("unpacks to more than 1 GB.", "Save it as CSV, or unpack it.")


def _has_urls(sheet: Any, scheme: str | None) -> bool:
    cells = (cell for _, row in islice(_rows(sheet), SAMPLE_ROWS) for cell in row)
    return any(has_scheme(with_scheme(cell, scheme)) for cell in cells)


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs write a size that is too small.
    with _refusing_other_files():
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            cells = list(map(_text, values))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield number, cells


def _text(value: object) -> str:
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
