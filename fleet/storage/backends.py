"""Where the bytes of a blob are, if not in Redis: in a shared folder, or in an S3 bucket."""

import os
import stat
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

T = TypeVar("T")

TIMEOUT_SECONDS = 30


class Backend(Protocol):
    """It raises OSError when it is down, and one with ENOSPC or EDQUOT when it is full."""

    def write(self, blob_id: str, data: bytes) -> None: ...

    def read(self, blob_id: str, start: int, end: int) -> bytes:
        """Fewer bytes, if the blob is missing."""

    def remove(self, blob_ids: Sequence[str]) -> None: ...


class Folder:
    """The hosts and the operator may be different users, so all in it gets its permissions."""

    def __init__(self, url: str, project: str) -> None:
        self._root = Path(url2pathname(urlsplit(url).path))
        self._own = self._root / project

    def write(self, blob_id: str, data: bytes) -> None:
        _in_time(lambda: self._write(self._own / blob_id, data))

    def read(self, blob_id: str, start: int, end: int) -> bytes:
        def read() -> bytes:
            with suppress(FileNotFoundError), (self._own / blob_id).open("rb") as file:
                file.seek(start)
                return file.read(end - start)
            return b""

        return _in_time(read)

    def remove(self, blob_ids: Sequence[str]) -> None:
        def remove() -> None:
            self._own.stat()  # Where the folder is not mounted, they would all seem to be gone.
            for blob_id in blob_ids:
                (self._own / blob_id).unlink(missing_ok=True)

        _in_time(remove)

    def _write(self, path: Path, data: bytes) -> None:
        self._root.mkdir(parents=True, exist_ok=True)
        mode = stat.S_IMODE(self._root.stat().st_mode) & ~stat.S_ISVTX
        with suppress(FileExistsError, PermissionError):  # Some mounts have no permissions.
            self._own.mkdir()
            self._own.chmod(mode)
        with path.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with suppress(PermissionError):
            path.chmod(mode & 0o666)


def _in_time(call: Callable[[], T]) -> T:
    """A network mount whose server is gone blocks for ever, and nothing can interrupt that."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="fleet-folder", daemon=True).start()
    if not wait([result], TIMEOUT_SECONDS).done:
        raise TimeoutError(f"no answer in {TIMEOUT_SECONDS} s")
    return result.result()
