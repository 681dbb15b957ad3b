"""The hidden file that a run's items go to, and the name that it gets when the run has ended.

Its presence also tells who can write the output: whichever machine sees it. For SQLite it stays
empty, and does only that.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from fleet.errors import FleetError, UsageError
from fleet.export import disk
from fleet.runs.destinations import is_file, local_file
from fleet.store.project.runs import Output, Run

# File systems allow 255 bytes, and the hidden files beside it need some of those.
_LONGEST_NAME = 200


class RunFile:
    def __init__(self, run: Run, output: Output, path: Path) -> None:
        self._run, self._output, self._path = run, output, path
        self.role = f"run-{run.id}"
        self.hidden = disk.beside(path, self.role)

    @classmethod
    def of(cls, run: Run) -> "RunFile | None":
        path = run.output and local_file(run.output)
        return cls(run, run.output, path) if run.output and path else None

    @property
    def is_here(self) -> bool:
        """Between the rename and its record, the new name stands in for the hidden one."""
        try:
            return self.hidden.exists() or self._is_as_written
        except OSError:  # As in a folder that only another user may enter.
            return False

    def create(self) -> None:
        path = self._path
        if len(os.fsencode(path.name)) > _LONGEST_NAME:
            raise UsageError(
                f"The name {path.name} is too long.", f"Keep it within {_LONGEST_NAME} bytes."
            )
        with self._explaining():
            if path.exists() and not path.is_file():
                raise UsageError(f"{path} is not a regular file.", "Choose another name.")
            if path.exists() and disk.beside(path, "checkpoint").exists():
                raise UsageError(
                    f"{path} holds drained items, which are no longer in Redis.",
                    "A run would replace it, so choose another name.",
                )
            self.make_folder()
            self.hidden.touch()

    def make_folder(self) -> None:
        with self._explaining():
            self._path.parent.mkdir(parents=True, exist_ok=True)

    def empty(self) -> None:
        with self._explaining():
            self.hidden.write_bytes(b"")
            disk.beside(self.hidden, "checkpoint").unlink(missing_ok=True)

    def remove(self) -> None:
        with self._explaining():
            disk.beside(self.hidden, "checkpoint").unlink(missing_ok=True)
            self.hidden.unlink(missing_ok=True)

    def as_drained(self) -> Output:
        """With the name that the file is to get, which is its own only if the run is good."""
        run, path = self._run, self._path
        if not run.is_good:
            mark = "rejected" if run.is_rejected else "partial"
            path = path.with_name(f"{path.name}.{mark}-{run.id}")
        with self._explaining():
            written = str(path) if run.ended_well or run.items else None
            return replace(self._output, written=written, stamp=_stamp(self.hidden))

    def publish(self) -> None:
        """Safe to repeat."""
        if is_file(self._output) and self._output.written and self.hidden.exists():
            with self._explaining():
                disk.move(self.hidden, Path(self._output.written))
        self.remove()

    def reopen(self) -> bool:
        """Take the written file back, to add to it. False if it is gone or has been replaced."""
        written = self._output.written
        if written and is_file(self._output) and not self._is_as_written:
            return False
        self.create()
        if written and is_file(self._output):
            with self._explaining():
                (shutil.copyfile if written == str(self._path) else shutil.move)(
                    written, self.hidden
                )
        return True

    @property
    def _is_as_written(self) -> bool:
        written = Path(self._output.written or "")
        return written.is_file() and _stamp(written) == self._output.stamp

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FleetError(
                f"Cannot write {self._path}: {error.strerror or error}.",
                "Check its folder and the free space.",
            ) from None


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}"
