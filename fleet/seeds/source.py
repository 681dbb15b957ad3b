"""A file or standard input, as text that can be read twice."""

import gzip
import io
import os
import re
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from json import detect_encoding
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from fleet.seeds.model import STDIN, UnreadableError

NOT_TEXT = "it is not in the expected encoding (name the file's own, as in --encoding cp1252)"
has_undecoded_bytes = re.compile("[\ud800-\udfff]").search

_SAMPLE_CHARACTERS = 1 << 16
_GZIP = b"\x1f\x8b"
_ZIP = b"PK\x03\x04"
_OTHER_CONTAINERS = (b"\xd0\xcf\x11\xe0", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh9")


@dataclass(frozen=True)
class Source:
    text: IO[str]
    first_lines: list[str]
    is_named_a_table: bool
    stored: IO[bytes]
    size: int


@dataclass(frozen=True)
class Archive:
    """A zip file, as an .xlsx workbook is."""

    data: IO[bytes]
    stored: IO[bytes]
    size: int


class _Gzip(gzip.GzipFile):
    """Web servers add text after a sitemap's gzip stream. After a list, it could be more seeds."""

    _is_after_tag = False

    def read1(self, size: int = -1) -> bytes:
        try:
            data = super().read1(size)
        except gzip.BadGzipFile as error:
            if self._is_after_tag and str(error).startswith("Not a gzipped file"):
                return b""
            raise
        if text := data.rstrip(b"\0\t\n\r "):
            self._is_after_tag = text.endswith(b">")
        return data


@contextmanager
def open_source(file: str, encoding: str | None) -> Iterator[Source | Archive]:
    """Failures to read or decode, inside the block too, become UnreadableError."""
    try:
        with ExitStack() as stack:
            stored = _seekable(file, stack)
            size = stored.seek(0, os.SEEK_END)
            data: Any = stored
            if _start_of(stored).startswith(_GZIP):
                data = stack.enter_context(_Gzip(fileobj=stored, mode="rb"))
            if _start_of(data).startswith(_ZIP):
                yield Archive(data, stored, size)
                return
            text = stack.enter_context(_as_text(data, encoding))
            is_named_a_table = file.lower().removesuffix(".gz").endswith((".csv", ".tsv"))
            yield Source(text, _first_lines(text), is_named_a_table, stored, size)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise UnreadableError("is a damaged or cut-off gzip file.", "Fetch it again.") from None
    except UnicodeError as error:
        raise UnreadableError(
            f"can't be decoded: {error}.", "Name its encoding with --encoding."
        ) from None
    except OSError as error:
        raise UnreadableError(
            f"can't be read: {error.strerror}.", "Check that it exists and that you may read it."
        ) from None


def _seekable(file: str, stack: ExitStack) -> IO[bytes]:
    stream = sys.stdin.buffer if file == STDIN else stack.enter_context(Path(file).open("rb"))  # noqa: SIM115
    if file != STDIN and stream.seekable():
        return stream
    copy = stack.enter_context(TemporaryFile())  # noqa: SIM115
    try:
        shutil.copyfileobj(stream, copy)
        copy.flush()
    except OSError as error:
        raise UnreadableError(
            f"can't be copied to a temporary file: {error.strerror}.", "Free space, or set TMPDIR."
        ) from None
    return copy


def _start_of(data: IO[bytes]) -> bytes:
    data.seek(0)
    start = data.read(8)
    data.seek(0)
    return start


def _as_text(data: IO[bytes], encoding: str | None) -> IO[str]:
    start = _start_of(data)
    if start.startswith(_OTHER_CONTAINERS):
        raise UnreadableError(
            "is a workbook or an archive, not text.",
            "Save it as CSV or .xlsx, or unpack it. Only gzip needs no unpacking.",
        )
    # A byte order mark outranks --encoding. w3lib's read_bom would take UTF-32's for UTF-16's.
    if (marked := detect_encoding(start)) in ("utf-8-sig", "utf-16", "utf-32"):
        encoding = marked
    try:
        # Bad bytes are kept, so that only the seeds that have them are refused, each by its line.
        return io.TextIOWrapper(data, encoding or "utf-8", "surrogateescape")
    except LookupError:
        raise UnreadableError(
            f"can't be read as '{encoding}': there is no such encoding.",
            "Try utf-8, cp1252, gbk or utf-16-le.",
        ) from None


def _first_lines(text: IO[str]) -> list[str]:
    sample = text.read(_SAMPLE_CHARACTERS)
    text.seek(0)
    if "\0" in sample[:8]:
        raise UnreadableError(
            "is not text, or is UTF-16 without a byte order mark.",
            "Save it as UTF-8, or try --encoding utf-16-le.",
        )
    lines = io.StringIO(sample).readlines()
    return lines[:-1] if len(sample) == _SAMPLE_CHARACTERS and len(lines) > 1 else lines
