"""Walking a project's folder for the files that ship."""

import os
import stat
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from fleet.egg import limits
from fleet.egg.model import Contents
from fleet.egg.rules import PLACEHOLDERS
from fleet.egg.selection import Omission, Selection
from fleet.egg.text import read_bytes, unreadable

SHRINK = "List what the spiders don't need under project.exclude in the inventory."
_MAX_SOURCE_BYTES = 1_000_000  # anything larger is generated data, and slow to parse
_PLACEHOLDER_DEPTH = 2  # a cache has a folder for each page from the third level on


def collect(folder: Path, selection: Selection) -> Contents:
    # A first walk reads the source code, which tells which files and folders are crawl output.
    for path, file, size in islice(_Walk(folder, selection), limits.MAX_FILES):
        if path.endswith(".py") and size <= _MAX_SOURCE_BYTES:
            selection.sources.read(path, read_bytes(file))

    walk = _Walk(folder, selection)
    found = list(islice(walk, limits.MAX_FILES + 1))
    limits.check_size({path: size for path, _, size in found}, SHRINK)
    contents = Contents(
        files={path: read_bytes(file) for path, file, _ in found},
        left_out={path: omission.reason for path, omission in walk.left_out.items()},
    )
    if doubtful := sorted(path for path, omission in walk.left_out.items() if omission.doubtful):
        contents.note_left_out("likely crawl output or local files", doubtful)
    selection.drop_sensitive(contents)
    return contents


class _Walk:
    """Yields the path in the egg, the file and the size of what ships. Records what doesn't."""

    def __init__(self, root: Path, selection: Selection) -> None:
        self._root = root
        self._selection = selection
        self.left_out: dict[str, Omission] = {}

    def __iter__(self) -> Iterator[tuple[str, Path, int]]:
        return self._visit(self._root, "", (self._root.resolve(),), None)

    def _visit(
        self, folder: Path, prefix: str, trail: tuple[Path, ...], around: Omission | None
    ) -> Iterator[tuple[str, Path, int]]:
        for place, status in _entries(folder):
            path = prefix + place.name
            if not _is_unicode(place.name):
                self.left_out[ascii(path)[1:-1]] = Omission("name is not UTF-8")
            elif status is None:
                self.left_out[path] = Omission("broken link")
            elif stat.S_ISDIR(status.st_mode):
                yield from self._enter(place, f"{path}/", trail, around)
            elif not stat.S_ISREG(status.st_mode):
                self.left_out[path] = Omission("not a regular file")
            elif omission := self._selection.by_patterns(
                path, self._selection.by_rules(path, place, around)
            ):
                self.left_out[path] = omission
            else:
                yield path, place, status.st_size

    def _enter(
        self, folder: Path, path: str, trail: tuple[Path, ...], around: Omission | None
    ) -> Iterator[tuple[str, Path, int]]:
        real = folder.resolve()
        if any(passed.is_relative_to(real) for passed in trail):
            self.left_out[path] = Omission("link to a folder above it")
            return
        ruled = self._selection.by_rules(path, folder, around)
        omission = self._selection.by_patterns(path, ruled)
        if omission is None:
            yield from self._visit(folder, path, (*trail, real), ruled)
            return
        if os.access(folder, os.R_OK) and self._selection.may_ship_from(path, omission):
            inside = _Walk(folder, self._selection)
            files = inside._visit(folder, path, (*trail, real), ruled)
            if first := next(files, None):
                yield first
                yield from files
                self.left_out.update(inside.left_out)
                return
        self.left_out[path] = omission
        yield from self._placeholders(folder, path, omission, _PLACEHOLDER_DEPTH)

    def _placeholders(
        self, folder: Path, path: str, omission: Omission, depth: int
    ) -> Iterator[tuple[str, Path, int]]:
        if not self._selection.keeps_placeholder(omission):
            return
        for name in PLACEHOLDERS:
            if (status := _status(folder / name)) and stat.S_ISREG(status.st_mode):
                yield path + name, folder / name, status.st_size
        for place in sorted(folder.glob("*/")) if depth else ():
            inner = f"{path}{place.name}/"
            ruled = self._selection.by_rules(inner, place, omission)
            if _is_unicode(inner) and (why := self._selection.by_patterns(inner, ruled)):
                yield from self._placeholders(place, inner, why, depth - 1)


def _entries(folder: Path) -> list[tuple[Path, os.stat_result | None]]:
    """Files, then packages, then other folders: code comes before the output that it names."""
    try:
        entries = [(place, _status(place)) for place in sorted(folder.iterdir())]
    except OSError as error:
        raise unreadable(folder, error) from None

    def rank(entry: tuple[Path, os.stat_result | None]) -> int:
        place, status = entry
        if status is None or not stat.S_ISDIR(status.st_mode):
            return 0
        return 1 if place.name == "src" or _status(place / "__init__.py") else 2

    return sorted(entries, key=rank)


def _status(place: Path) -> os.stat_result | None:
    try:
        return place.stat()
    except OSError:
        return None


def _is_unicode(name: str) -> bool:
    return name.encode(errors="replace").decode() == name
