"""What a drained file holds, recorded beside it before and after each change."""

import json
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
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
        return checksum(path, self.start, self.length) == self.crc32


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
        if not file.exists() or not path.exists():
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


def _style(feed: FeedOptions) -> dict[str, Any]:
    return {"encoding": feed.encoding, "indent": feed.indent}


def checksum(path: Path, start: int, end: int) -> int | None:
    """None if the file is too short."""
    if path.stat().st_size < end:
        return None
    crc = 0
    with path.open("rb") as file:
        file.seek(start)
        for offset in range(start, end, _CHUNK_BYTES):
            crc = zlib.crc32(file.read(min(_CHUNK_BYTES, end - offset)), crc)
    return crc
