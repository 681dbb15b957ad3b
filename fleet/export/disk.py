"""Writing files so that a crash leaves them in a known state."""

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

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
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def move(new: Path, path: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.copymode(path, new)
    sync(new)
    new.replace(path)
    sync(path.parent)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """The lock is on a file of its own, since `path` gets replaced."""
    lock = beside(path, "lock")
    while True:
        with lock.open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise FleetError(
                    f"Another export is writing to {path}.", "Wait for it, or choose another file."
                ) from None
            if os.fstat(file.fileno()).st_nlink == 0:  # Its last holder has just removed it.
                continue
            try:
                yield
            finally:
                lock.unlink(missing_ok=True)
            return
