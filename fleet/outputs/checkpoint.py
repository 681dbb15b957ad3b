"""Appending to a file: plainly for a copy, and for a drain with a checkpoint beside it.

The checkpoint records what the file holds, before and after each change.
"""

import json
import secrets
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from fleet.errors import UsageError
from fleet.outputs import disk
from fleet.outputs.destination import CHECKPOINT_FORMAT
from fleet.store.project.spiders import FeedOptions

_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Mark:
    """The state of a drained file.

    `length` leaves out the closing bytes, such as a JSON array's bracket. `crc32` covers the bytes
    from `start` to `length`. `batches` has the id of the latest batch from each crawl.
    """

    start: int
    length: int
    crc32: int | None
    batches: dict[str, str]

    def is_in(self, path: Path) -> bool:
        return _checksum(path, self.start, self.length) == self.crc32


@dataclass
class Checkpoint:
    """A file keeps the encoding and indent that it began with, which are its `style`."""

    file: Path
    style: dict[str, Any]
    id: str = field(default_factory=lambda: secrets.token_hex(16))
    committed: Mark | None = None
    pending: Mark | None = None

    @classmethod
    def of(cls, path: Path, feed: FeedOptions) -> "Checkpoint":
        file = disk.beside(path, "checkpoint")
        if not (file.exists() and (path.exists() or disk.staged_rows(path).exists())):
            return cls(file, _style(feed))
        try:
            saved = json.loads(file.read_bytes())
            if saved["format"] > CHECKPOINT_FORMAT:
                raise UsageError(f"{file} was written by a later fleet.", "Upgrade fleet.")
            marks = [saved[name] and Mark(**saved[name]) for name in ("committed", "pending")]
            return cls(file, saved.get("style", _style(FeedOptions())), saved["id"], *marks)
        except (ValueError, KeyError, TypeError):
            raise UsageError(
                f"{file} is damaged.", f"Check the end of {path.name}, then delete the checkpoint."
            ) from None

    @property
    def batches(self) -> dict[str, str]:
        return self.committed.batches if self.committed else {}

    @contextmanager
    def changing_to(self, mark: Mark) -> Iterator[None]:
        self._save(self.committed, mark)
        yield
        self.commit(mark)

    def commit(self, mark: Mark) -> None:
        self._save(mark, None)

    def _save(self, committed: Mark | None, pending: Mark | None) -> None:
        saved = {"format": CHECKPOINT_FORMAT, "id": self.id, "style": self.style}
        text = json.dumps(saved | {"committed": committed, "pending": pending}, default=asdict)
        new = self.file.with_name(f"{self.file.name}-new")
        try:
            new.write_text(text)
            disk.move(new, self.file)
        finally:
            new.unlink(missing_ok=True)
        self.committed, self.pending = committed, pending


class Writer:
    """Keeps `closing` at the end of the file, after the `length` bytes that it has written."""

    def __init__(self, path: Path, closing: bytes) -> None:
        self.path = path
        self._closing = closing
        self._new = disk.beside(path, "new")
        self._length = 0

    def has(self, batch: str) -> bool:
        """Whether it knows that this batch is written. Only a checkpoint can tell."""
        return False

    def replace(self, chunks: Iterable[bytes]) -> None:
        try:
            size = disk.write_from(self._new, 0, chain(chunks, [self._closing]), sync=False)
            self._install(size - len(self._closing))
        finally:
            self._new.unlink(missing_ok=True)

    def append(self, data: bytes, batch: str) -> None:
        self._require_unchanged()
        try:
            self._write_at_end(data)
        except BaseException:
            with suppress(OSError):
                self._write_at_end(b"")
            raise
        self._length += len(data)

    def _install(self, length: int) -> None:
        disk.move(self._new, self.path)
        self._length = length

    def _require_unchanged(self) -> None:
        if self.path.stat().st_size != self._length + len(self._closing):
            raise OSError("something else has changed it")

    def _write_at_end(self, data: bytes) -> None:
        disk.write_from(self.path, self._length, [data, self._closing], sync=False)


class CheckpointedWriter(Writer):
    def __init__(self, path: Path, closing: bytes, source: str, checkpoint: Checkpoint) -> None:
        super().__init__(path, closing)
        self._source = source
        self.checkpoint = checkpoint

    def recover(self) -> bool:
        """Finish or undo an interrupted change. False if the file is not as a drain left it."""
        self._new.unlink(missing_ok=True)
        committed, pending = self.checkpoint.committed, self.checkpoint.pending
        if pending and self._ends_at(pending):
            disk.sync(self.path)
            disk.sync(self.path.parent)
            self.checkpoint.commit(committed := pending)
        elif pending and committed and self._is_between(committed, pending):
            disk.write_from(self.path, committed.length, [self._closing], sync=True)
            self.checkpoint.commit(committed)
        elif pending or (committed and committed.length and not self.path.stat().st_size):
            # There is no telling where the latest batch went, so this is a new destination.
            self.checkpoint = Checkpoint(self.checkpoint.file, self.checkpoint.style)
            return False
        if committed and self._ends_at(committed):
            self._length = committed.length
            return True
        return False

    def has(self, batch: str) -> bool:
        return self.checkpoint.batches.get(self._source) == batch

    def append(self, data: bytes, batch: str) -> None:
        self._require_unchanged()
        batches = self.checkpoint.batches | {self._source: batch}
        mark = Mark(self._length, self._length + len(data), zlib.crc32(data), batches)
        with self.checkpoint.changing_to(mark):
            super().append(data, batch)
            disk.sync(self.path)

    def _install(self, length: int) -> None:
        mark = Mark(0, length, _checksum(self._new, 0, length), self.checkpoint.batches)
        with self.checkpoint.changing_to(mark):
            super()._install(length)

    def _ends_at(self, mark: Mark) -> bool:
        with self.path.open("rb") as file:
            file.seek(mark.length)
            return file.read(len(self._closing) + 1) == self._closing and mark.is_in(self.path)

    def _is_between(self, committed: Mark, pending: Mark) -> bool:
        longest = max(committed.length, pending.length) + len(self._closing)
        return self.path.stat().st_size <= longest and committed.is_in(self.path)


def _style(feed: FeedOptions) -> dict[str, Any]:
    return {"encoding": feed.encoding, "indent": feed.indent}


def _checksum(path: Path, start: int, end: int) -> int | None:
    """None if the file is too short."""
    if path.stat().st_size < end:
        return None
    crc = 0
    with path.open("rb") as file:
        file.seek(start)
        for offset in range(start, end, _CHUNK_BYTES):
            crc = zlib.crc32(file.read(min(_CHUNK_BYTES, end - offset)), crc)
    return crc
