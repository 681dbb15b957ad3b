"""The hidden file that a run's items go to, and the name that it gets when the run has ended.

Its presence also tells who can write the output: whichever machine sees it. For SQLite it stays
empty, and does only that.
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

from fleet.errors import FleetError, UsageError
from fleet.outputs import disk
from fleet.outputs.batch import Batch
from fleet.outputs.destination import Options
from fleet.outputs.file import File
from fleet.outputs.formats import file_at
from fleet.runs.output import is_file, local_file
from fleet.store.project.runs import Output, Run, Runs
from fleet.store.project.spiders import FeedOptions

# File systems allow 255 bytes, and the hidden files beside it need some of those.
_LONGEST_NAME = 200
_RECORDS_AT_ONCE = 2000


class RunFile:
    def __init__(self, run: Run, output: Output, path: Path) -> None:
        self._run, self._output, self._path = run, output, path
        # An earlier fleet would replace the file, so it must not recognize this name or the stamps.
        self._appends = output.append and is_file(output)
        self.role = f"{'add' if self._appends else 'run'}-{run.id}"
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
            self._refuse_if_drained()
            self.make_folder()
            self.hidden.touch()

    def refuse_to_harm(self, runs: Runs) -> None:
        """A file is replaced unasked only if it is just as a run wrote it."""
        path, output = self._path, self._output
        with self._explaining():
            self._refuse_if_drained()
            if output.overwrite or not (path.is_file() and path.stat().st_size):
                return
            if output.append:
                self._as_destination(FeedOptions()).refuse_if_malformed()
                return
            is_ours = self._was_written_by_a_run(runs)
        if not is_ours:
            cause = f"{path} has content that no run wrote, which this one would destroy."
            if self._run.attempts:
                raise FleetError(f"{cause} Move it away, and the run's items take its place.")
            raise UsageError(
                cause,
                "Pass --overwrite to replace it, or --append to add to it. A schedule has keys of "
                "the same names.",
            )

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
            return replace(self._output, written=written, stamp=self._stamp(self.hidden))

    def publish(self, runs: Runs, feed: FeedOptions, note_stamp: Callable[[str], None]) -> None:
        """Safe to repeat. `note_stamp` records one that the written file is about to have."""
        output = self._output
        if is_file(output) and output.written:
            with self._explaining():
                if output.written != output.to:
                    if self.hidden.exists():
                        disk.move(self.hidden, Path(output.written))
                elif not output.append:
                    self._replace(runs)
                elif self.hidden.exists() and not self._is_as_written:
                    self._append(feed, note_stamp)
        self.remove()

    def reopen(self) -> bool:
        """Take the written file back, to add to it. False if it is gone or has been replaced."""
        output = self._output
        is_appended = output.append and output.written == output.to  # Those rows stay there.
        written = output.written if is_file(output) and not is_appended else None
        if written and not self._is_as_written:
            return False
        self.create()
        if written:
            with self._explaining():
                (shutil.copyfile if written == str(self._path) else shutil.move)(
                    written, self.hidden
                )
        return True

    def _was_written_by_a_run(self, runs: Runs) -> bool:
        to, spider = self._output.to, self._run.spider
        marks = {self._stamp(self._path), _digest(self._path)}
        for whose in (spider, None):  # All of its spider's are noted, which spares its other runs.
            if marks & runs.written(to):
                return True
            for run in runs.latest(whose):
                if whose or (run.output and run.output.to == to):
                    runs.note_stamp(run)
        return bool(marks & runs.written(to))

    def _refuse_if_drained(self) -> None:
        if self._path.exists() and disk.beside(self._path, "checkpoint").exists():
            raise UsageError(
                f"{self._path} holds drained items, which are no longer in Redis.",
                "Only drains may change it, so choose another name.",
            )

    def _replace(self, runs: Runs) -> None:
        if self.hidden.exists():
            self.refuse_to_harm(runs)  # Again, as the run may have taken hours.
            disk.move(self.hidden, self._path)
        if self._is_as_written:
            runs.note_written(self._output.to, _digest(self._path), alone=True)

    def _append(self, feed: FeedOptions, note_stamp: Callable[[str], None]) -> None:
        """The file is replaced in one step, by a copy that has the new rows too."""
        file, records = self._as_destination(feed), self._as_destination(feed, self.role).records()
        before = self._path.exists() and self._stamp(self._path)
        with file.opened():
            while batch := list(islice(records, _RECORDS_AT_ONCE)):
                file.write(Batch("", batch))
            note_stamp(self._stamp(file.draft))
            if before != (self._path.exists() and self._stamp(self._path)):
                raise OSError("something else is writing to it")

    def _as_destination(self, feed: FeedOptions, role: str | None = None) -> File:
        key = self._output.key
        key = feed.fields.get(key, key) if key and not self._output.fields else key
        feed = replace(feed, fields={})  # The hidden file has them picked and named already.
        options = Options("", "", lambda *_: None, key=key, append=True, hidden_as=role, feed=feed)
        return file_at(self._path, self._output.to, options)

    @property
    def _is_as_written(self) -> bool:
        written = Path(self._output.written or "")
        return written.is_file() and self._stamp(written) == self._output.stamp

    def _stamp(self, path: Path) -> str:
        status = path.stat()
        return f"{'+' * self._appends}{status.st_size} {status.st_mtime_ns}"

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FleetError(
                f"Cannot write {self._path}: {error.strerror or error}.",
                "Check its folder and the free space.",
            ) from None


def _digest(path: Path) -> str:
    """Unlike a stamp, it outlasts a checkout or a restore of the same content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
