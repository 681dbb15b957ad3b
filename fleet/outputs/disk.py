"""Writing files so that a crash leaves them in a known state."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fleet.errors import FleetError


def beside(path: Path, role: str) -> Path:
    return path.with_name(f".{path.name}.fleet-{role}")


def write_from(path: Path, offset: int, chunks: Iterable[bytes], *, sync: bool) -> int:
    """Replace all that follows `offset`. Returns the file's new length."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.truncate(offset)
        file.seek(offset)
        file.writelines(chunks)
        file.flush()
        if sync:
            os.fsync(file.fileno())
        return file.tell()


def sync(path: Path) -> None:
    """Make a file's content, or a folder's list of names, durable."""
    # Windows syncs only a file that is open for writing, and has no way to open a folder.
    flags = getattr(os, "O_DIRECTORY", None) if path.is_dir() else os.O_RDWR
    if flags is not None:
        descriptor = os.open(path, flags)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def move(new: Path, path: Path) -> None:
    sync(new)
    with suppress(FileNotFoundError):
        shutil.copymode(path, new)
    new.replace(path)
    sync(path.parent)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other exports away from `path`. The lock has its own file, as `path` gets replaced."""
    file = beside(path, "lock")
    try:
        # Long enough for a second try, in case the last holder has just removed the file.
        lock = FileLock(file).acquire(timeout=0.2)
    except Timeout:
        raise FleetError(
            f"Another export is writing to {path}.", "Wait for it, or choose another file."
        ) from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows refuses, and there filelock removes it on release.
                file.unlink()
