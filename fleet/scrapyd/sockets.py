"""Keeps the sockets to any number of hosts within the process's limit of open files."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Semaphore

import requests

_USUAL_LIMIT = 1024
_AMPLE_LIMIT = 16_384


def _open_files_allowed() -> int:
    try:
        import resource
    except ImportError:  # Windows
        return _USUAL_LIMIT
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _AMPLE_LIMIT if limit == resource.RLIM_INFINITY else limit


# A third of the files is left for Redis and all else.
_kept_open = Semaphore(_open_files_allowed() // 3)
_for_one_call = Semaphore(_open_files_allowed() // 3)


class SocketShare:
    """The first hosts to be called keep their socket. The rest take turns, and then close it."""

    def __init__(self, session: requests.Session) -> None:
        self._session = session
        self._is_kept = False

    @contextmanager
    def taken(self) -> Iterator[None]:
        if not self._is_kept and _kept_open.acquire(blocking=False):
            self._is_kept = True
            weakref.finalize(self, _kept_open.release)
        self._session.headers["Connection"] = "keep-alive" if self._is_kept else "close"
        if self._is_kept:
            yield
            return
        with _for_one_call:
            try:
                yield
            finally:
                self._session.close()  # In case the host did not. It can be used again.
