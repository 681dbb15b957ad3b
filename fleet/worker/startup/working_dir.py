"""Each release's working folder. It is outside Scrapyd's eggs, so what workers write outlives them.

The functions take the folder that an egg was unpacked to: <eggs>/<project>/<version>.fleet-unpacked
"""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from .job_log import refuse

_RELEASE = re.compile(r"\d{10}-[0-9a-f]{10}")
_FLEETS_OWN = ("_fleet", "_fleet_entry.py", "EGG-INFO")
# Scrapyd before 1.5 gives these relative to its own folder.
_SCRAPYDS_PATHS = ("LOG_FILE", "JOBDIR")
RECORD, _STAGED = ".fleet-shipped.json", ".fleet-staged"
_NOT_WRITTEN = {RECORD, _STAGED, "__pycache__"}
_SQLITE_JOURNAL = re.compile(r"-(wal|shm|journal)$")


class ReleaseFolder:
    """A copy of one release's files, among which workers write their own. Only one process at a
    time may call the methods of a project's folders."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Every copy is dated so, which tells it from a file that a worker has changed.
        self._released_at = int(path.name.partition("-")[0])
        self.digests: dict[str, str] = {}
        with suppress(FileNotFoundError, ValueError):
            self.digests = json.loads((path / RECORD).read_text(encoding="utf-8"))

    def copy_missing(self, source: Path, names: Iterable[Path]) -> None:
        """Each file appears whole, and none is overwritten."""
        staged = self.path / _STAGED
        if not self.digests:
            self.digests = {str(n): sha256((source / n).read_bytes()).hexdigest() for n in names}
            staged.write_text(json.dumps(self.digests), encoding="utf-8")
            staged.replace(self.path / RECORD)
        for name in map(Path, self.digests):
            if not os.path.lexists(self.path / name):
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source / name, staged)
                os.utime(staged, (self._released_at, self._released_at))
                staged.replace(self.path / name)

    def take_from(self, other: "ReleaseFolder", *, move: bool) -> None:
        """Get what workers wrote there, or else links to it. Nothing written here is replaced."""
        for name in other.written():
            with suppress(OSError):  # Then it stays there.
                self._take(other, name, move)

    def remove_links(self, *, only_broken: bool) -> None:
        for name in self.written():
            if self.is_link(name) and not (only_broken and (self.path / name).exists()):
                (self.path / name).unlink()

    def remove_unchanged(self) -> None:
        """The folder goes too, unless it holds what a worker wrote."""
        self.remove_links(only_broken=False)
        for name in filter(self._is_unchanged, map(Path, self.digests)):
            (self.path / name).unlink()
        for name in sorted(self._shipped_folders(), reverse=True):
            shutil.rmtree(self.path / name / "__pycache__", ignore_errors=True)
            with suppress(OSError):
                (self.path / name).rmdir()
        if _names_in(self.path) == [RECORD]:
            shutil.rmtree(self.path)

    def _take(self, other: "ReleaseFolder", name: Path, move: bool) -> None:
        source, target = other.path / name, self.path / name
        if other.is_link(name) or _is_journal_of_its_neighbour(source):
            return
        if self.is_link(name):
            if not move:
                return
            target.unlink()
        elif self._is_unchanged(name) and self.digests[str(name)] == other.digests.get(str(name)):
            target.unlink()  # Both releases shipped the same, so the worker's is the later one.
        elif target.is_dir() and source.is_dir() and not source.is_symlink():
            for child in _names_in(source):
                self._take(other, name / child, move)
            if move and not _names_in(source):
                source.rmdir()
            return
        if not os.path.lexists(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            (os.rename if move else os.symlink)(source, target)

    def written(self) -> Iterator[Path]:
        """A folder in which nothing shipped counts as one, however many files it holds."""
        folders = self._shipped_folders()
        for folder in sorted(folders):
            with suppress(OSError):
                for child in _names_in(self.path / folder):
                    name = folder / child
                    if not (child in _NOT_WRITTEN or name in folders or self._is_unchanged(name)):
                        yield name

    def _shipped_folders(self) -> set[Path]:
        return {folder for name in self.digests for folder in Path(name).parents}

    def _is_unchanged(self, name: Path) -> bool:
        with suppress(OSError):
            changed_at = (self.path / name).lstat().st_mtime
            return str(name) in self.digests and changed_at == self._released_at
        return False

    def is_link(self, name: Path) -> bool:
        """Whether it is one of those to another release's folder."""
        place = self.path / name
        target = place.readlink() if place.is_symlink() else place
        return target.is_relative_to(self.path.parent) and not target.is_relative_to(self.path)


def prepare(unpacked: Path) -> Path:
    """The release's folder, with a copy of its files and what other releases' workers wrote."""
    path = _folder_for(unpacked)
    try:
        path.mkdir(parents=True, exist_ok=True)
        with (path.parent / ".preparing").open("a") as preparing:
            lock(preparing.fileno(), exclusive=True, wait=True)
            in_use = os.open(path.parent / ".in-use", os.O_RDWR | os.O_CREAT)  # Never closed.
            _update(ReleaseFolder(path), unpacked, is_alone=lock(in_use, exclusive=True))
            lock(in_use, exclusive=False)
    except OSError as error:
        refuse(
            f"The project's working folder {path} cannot be made: {error.strerror}. Let Scrapyd's "
            f'user write to {path.parents[1]}, or set working_dir = "scrapyd" under [project].'
        )
    return path


def enter(folder: Path) -> None:
    for index, argument in enumerate(sys.argv):
        name, _, path = argument.partition("=")
        if name in _SCRAPYDS_PATHS and path:
            sys.argv[index] = f"{name}={Path(path).absolute()}"
    os.chdir(folder)


def lock_unpacked(unpacked: Path, *, exclusive: bool) -> bool:
    """Until this process ends, so that the folder outlives its egg while a job uses it."""
    with suppress(OSError):
        return lock(os.open(unpacked, os.O_RDONLY), exclusive=exclusive)
    return False


def remove_abandoned(folders: Iterable[Path]) -> None:
    for unpacked in folders:
        if not unpacked.with_suffix(".egg").exists() and lock_unpacked(unpacked, exclusive=True):
            with suppress(OSError):  # Then it stays.
                _rescue_written_files(unpacked)
                shutil.rmtree(unpacked, ignore_errors=True)


def _rescue_written_files(unpacked: Path) -> None:
    """Before an unpacked egg is removed, move out what workers wrote beside `__file__`."""
    last_unpacked = unpacked / "_fleet" / "deployment.json"
    unpacked_at = last_unpacked.stat().st_mtime_ns if last_unpacked.exists() else float("inf")
    for name in _project_files(unpacked):
        if (unpacked / name).lstat().st_mtime_ns > unpacked_at:
            target = _folder_for(unpacked).with_name(unpacked.stem) / name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(unpacked / name, target)


def _update(folder: ReleaseFolder, unpacked: Path, *, is_alone: bool) -> None:
    """While any other job of the project runs, it may have files open, and so none is moved."""
    folder.remove_links(only_broken=not is_alone)
    folder.copy_missing(unpacked, _project_files(unpacked))
    records = folder.path.parent.glob(f"{'[0-9]' * 10}-*/{RECORD}")
    paths = {record.parent for record in records} - {folder.path}
    for other in map(ReleaseFolder, sorted(paths, reverse=True)):
        folder.take_from(other, move=is_alone)
        if not any(unpacked.parent.glob(f"*{other.path.name}-*")):  # One in use is unpacked.
            with suppress(OSError):
                other.remove_unchanged()


def _folder_for(unpacked: Path) -> Path:
    if release := _RELEASE.match(unpacked.stem):
        return unpacked.parents[2] / "fleet-work" / unpacked.parent.name / release[0]
    # With an `eggstorage` that has no files, Scrapyd gives each job a temporary copy of the egg.
    deployment = json.loads((unpacked / "_fleet" / "deployment.json").read_bytes())
    return Path.cwd().joinpath("fleet-work", deployment["project"], deployment["release"])


def _project_files(unpacked: Path) -> Iterator[Path]:
    for top in (path for path in unpacked.iterdir() if path.name not in _FLEETS_OWN):
        for file in (top, *top.rglob("*")):
            if "__pycache__" not in file.parts and file.is_file():
                yield file.relative_to(unpacked)


def lock(file: int, *, exclusive: bool, wait: bool = False) -> bool:
    try:
        import fcntl

        mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
        fcntl.flock(file, mode if wait else mode | fcntl.LOCK_NB)
    except (ImportError, OSError):
        return False
    return True


def _names_in(folder: Path) -> list[str]:
    """Sorted, so that a database comes before its journal."""
    return sorted(path.name for path in folder.iterdir())


def _is_journal_of_its_neighbour(file: Path) -> bool:
    """It stays while its database does. Beside another of that name it would do harm."""
    database, found = _SQLITE_JOURNAL.subn("", str(file))
    return bool(found) and Path(database).exists()
