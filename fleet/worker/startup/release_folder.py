"""A copy of one release's files, among which workers write their own."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

RECORD, _STAGED = ".fleet-shipped.json", ".fleet-staged"
_NOT_WRITTEN = {RECORD, _STAGED, "__pycache__"}
_SQLITE_JOURNAL = re.compile(r"-(wal|shm|journal)$")


class ReleaseFolder:
    """Only one process at a time may call the methods of a project's folders."""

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


def _names_in(folder: Path) -> list[str]:
    """Sorted, so that a database comes before its journal."""
    return sorted(path.name for path in folder.iterdir())


def _is_journal_of_its_neighbour(file: Path) -> bool:
    """It stays while its database does. Beside another of that name it would do harm."""
    database, found = _SQLITE_JOURNAL.subn("", str(file))
    return bool(found) and Path(database).exists()
