"""The processes that a job starts, such as a browser: finding them, and ending them with the job.

Scrapyd signals only the job, whose process group is Scrapyd's own. A browser moves to a session of
its own and overwrites its environment, and an orphan forgets its parent. But every process inherits
its parent's resource limits, and Linux has ignored the one on file locks since 2.4. So a job sets
that limit to a random number, which marks its descendants and can reach no other process.

This file is also a program, which ends the processes that have the marks in its arguments.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

if sys.platform == "linux":
    import resource

_RLIMIT_LOCKS = 10  # Python has no name for it.
# Time for a browser to remove its profile.
GRACE_SECONDS = 3
_POLL_SECONDS = 0.05
# A shell waits for the job's end of a pipe to close, as it takes a tenth of Python's memory.
_GUARD = 'read _; exec "$@"'


class Children:
    """There are none to be found before `mark`, or on another system than Linux."""

    def __init__(self) -> None:
        self._owner = os.getpid()
        self._marks: list[int] = []
        self._guard: subprocess.Popen[bytes] | None = None

    def mark(self) -> None:
        """Mark all that are started from now on, and have them ended even after kill -9."""
        if sys.platform != "linux":
            return
        marks = [2**62 + int.from_bytes(os.urandom(7), "big") for _ in ("crawling", "closing")]
        program = [sys.executable, "-I", "-S", __file__, *map(str, marks)]
        # A host that has no shell, or a hard limit on locks, must still crawl.
        with suppress(OSError, ValueError):
            self._guard = guard = subprocess.Popen(
                ["/bin/sh", "-c", _GUARD, "fleet-guard", *program],
                stdin=subprocess.PIPE,
                start_new_session=True,
            )
            assert guard.stdin
            os.register_at_fork(after_in_child=guard.stdin.close)
            _set_mark(marks[0])
            self._marks = marks

    def spare_later_ones(self) -> None:
        """What a spider starts as it closes, such as an upload, may outlive a job that exits."""
        if self._marks:
            _set_mark(self._marks[1])

    def pids(self) -> set[int]:
        return _marked(self._marks)

    def end(self) -> None:
        if self._guard and os.getpid() == self._owner:  # A fork has the job's exit handlers too.
            _end_all(self._marks[:1])
            self._guard.kill()
            self._guard.wait()


def _set_mark(mark: int) -> None:
    resource.setrlimit(_RLIMIT_LOCKS, (mark, resource.getrlimit(_RLIMIT_LOCKS)[1]))


def _marked(marks: Collection[int]) -> set[int]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit()) if marks else ()  # noqa: PTH208
    return {pid for pid in pids if pid != os.getpid() and _runs_with(pid, marks)}


def _runs_with(pid: int, marks: Collection[int]) -> bool:
    with suppress(OSError):  # It has gone, or is another user's.
        if resource.prlimit(pid, _RLIMIT_LOCKS)[0] in marks:
            return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] != b"Z"
    return False


def _end_all(marks: Collection[int]) -> None:
    def send(pids: Collection[int], number: int) -> None:
        for pid in pids:
            with suppress(OSError):
                if _runs_with(pid, marks):  # Its number may be another process's by now.
                    os.kill(pid, number)

    send(left := _marked(marks), signal.SIGTERM)
    deadline = time.monotonic() + GRACE_SECONDS
    while left and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        left = _marked(marks)
    killed: set[int] = set()
    while left:  # One may have started another meanwhile.
        send(left, signal.SIGKILL)
        killed |= left
        left = _marked(marks) - killed


if __name__ == "__main__":
    _end_all([int(mark) for mark in sys.argv[1:]])
