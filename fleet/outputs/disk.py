"""Writing files so that a crash leaves them in a known state, and a destination that is one."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fleet.errors import FleetError, UsageError
from fleet.outputs.destination import Destination, Options

# File systems allow 255 bytes, and the hidden files beside it need some of those.
_LONGEST_NAME = 200


class OnDisk(Destination):
    """A run has a hidden file beside it, and only a machine that sees that file writes the run."""

    @property
    def path(self) -> Path:
        return Path(self.output.to)

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def hidden(self) -> Path:
        return beside(self.path, f"run-{self.run_id}")

    @property
    def is_here(self) -> bool:
        try:
            return self.hidden.exists()
        except OSError:  # As in a folder that only another user may enter.
            return False

    def reserve(self) -> None:
        path = self.path
        if len(os.fsencode(path.name)) > _LONGEST_NAME:
            raise UsageError(
                f"The name {path.name} is too long.", f"Keep it within {_LONGEST_NAME} bytes."
            )
        with explaining(path):
            require_regular(path)
            self._refuse_if_drained()
            self._make_folder()
            self.hidden.touch()

    def release(self) -> None:
        with explaining(self.path):
            self._forget_drain()
            self.hidden.unlink(missing_ok=True)

    def _forget_drain(self) -> None:
        for role in ("draft", "ready", "rows", "checkpoint"):
            beside(self.hidden, role).unlink(missing_ok=True)

    def _make_folder(self) -> None:
        with explaining(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)

    def _refuse_if_drained(self) -> None:
        has_checkpoint = self.path.exists() and beside(self.path, "checkpoint").exists()
        if has_checkpoint or staged_rows(self.path).exists():
            raise UsageError(
                f"{self.path} holds drained items, which are no longer in Redis.",
                "Only drains may change it, so choose another name.",
            )


def beside(path: Path, role: str) -> Path:
    return path.with_name(f".{path.name}.fleet-{role}")


def staged_rows(path: Path) -> Path:
    """Of a file that can't be appended to. They are there only while a drain is unfinished."""
    return beside(path, "rows")


def has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def require_regular(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a regular file.", "Choose another name.")


def confirm_drain(path: Path, options: Options) -> None:
    """For a file that is not as a drain left it."""
    if has_content(path) and not options.append:
        repeats = "" if options.key else ", even those that it already has"
        options.consent(
            f"{path} has content that no drain wrote. Items would be added after it{repeats}.",
            "--append",
        )


def confirm_copy(path: Path, options: Options) -> None:
    checkpoint = beside(path, "checkpoint")
    if (has_content(path) and checkpoint.exists()) or staged_rows(path).exists():
        raise UsageError(
            f"{path} holds drained items, which are no longer in Redis.",
            "Add to it with --drain, or choose another file.",
        )
    if has_content(path) and not (options.overwrite or options.append):
        options.consent(f"{path} exists, and would be replaced.", "--overwrite")
    checkpoint.unlink(missing_ok=True)


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """For as long as an export writes to it."""
    if not path.parent.is_dir():
        raise UsageError(f"There is no folder {path.parent}.", "Create it first.")
    require_regular(path)
    with ExitStack() as stack:
        with explaining(path):
            stack.enter_context(locked(path))
        yield


@contextmanager
def explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FleetError(
            f"Cannot write {path}: {error.strerror or error}.",
            "No item was lost. Check the file, its folder and the free space, then try again.",
        ) from None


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
