"""Where the bytes of a blob are, if not in Redis: in a shared folder, or in an S3 bucket."""

from __future__ import annotations

import os
import re
import stat
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

if TYPE_CHECKING:
    from obstore.store import S3Store

T = TypeVar("T")

# It is one compiled wheel, so it has no say in the versions of a project's boto3 or urllib3.
# Its later releases are not for hosts with Python 3.10.
S3_CLIENT = "obstore>=0.11.1"
TIMEOUT_SECONDS = 30
_CONNECT_SECONDS = 5
_S3_CODE = re.compile(r"<Code>(\w+)</Code>")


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


class Bucket:
    """Without `keys`, the client goes by the usual AWS_* variables, or the machine's role."""

    def __init__(
        self, url: str, project: str, options: dict[str, Any], keys: tuple[str, str] | None
    ) -> None:
        parts = urlsplit(url)
        prefix = f"{parts.path}/{project}".lstrip("/")
        # Some services lack the bulk delete, or fail it for a key that is missing.
        options = {**options, "prefix": prefix, "disable_bulk_delete": True}
        with as_os_error():
            self._store = s3_store(parts.netloc, options, S3Keys(*keys) if keys else None)

    def write(self, blob_id: str, data: bytes) -> None:
        with as_os_error():
            self._store.put(blob_id, data, use_multipart=False)

    def read(self, blob_id: str, start: int, end: int) -> bytes:
        with suppress(FileNotFoundError), as_os_error():
            return bytes(self._store.get_range(blob_id, start=start, end=end))
        return b""

    def remove(self, blob_ids: Sequence[str]) -> None:
        for blob_id in blob_ids:
            with suppress(FileNotFoundError), as_os_error():
                self._store.delete(blob_id)


class S3Keys(NamedTuple):
    access_key_id: str
    secret_access_key: str
    token: str | None = None


def s3_store(
    bucket: str, options: dict[str, Any], keys: S3Keys | None, timeout: float = TIMEOUT_SECONDS
) -> S3Store:
    try:
        from obstore.store import S3Store
    except ImportError:
        raise OSError("obstore is not installed, which `fleet deploy` brings to hosts") from None

    def credentials() -> Any:
        """As plain options, they would be mixed with a session token from the variables."""
        assert keys is not None
        return {**keys._asdict(), "expires_at": None}

    connecting = timedelta(seconds=_CONNECT_SECONDS)
    return S3Store(
        bucket,
        credential_provider=credentials if keys else None,
        client_options={
            "allow_http": True,  # Only an endpoint that asks for it gets it.
            "connect_timeout": connecting,
            "timeout": timedelta(seconds=timeout),
        },
        retry_config={"max_retries": 2, "retry_timeout": connecting},
        **options,
    )


@contextmanager
def as_os_error() -> Iterator[None]:
    """The client's own text runs to many lines, and quotes the whole request."""
    try:
        yield
    except Exception as error:
        said = str(error)
        why = code[1] if (code := _S3_CODE.search(said)) else said.partition("\n")[0]
        kind = FileNotFoundError if why == "NoSuchKey" else OSError
        raise kind(why.rpartition(" - ")[2]) from None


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
