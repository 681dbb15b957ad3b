"""Which of a project's files ship: walking its folder, and judging each by rules and patterns."""

import os
import posixpath
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from fleet.egg import rules
from fleet.egg.archive import is_reserved
from fleet.egg.contents import MAX_FILES, Contents, check_size, read_bytes, read_text, unreadable
from fleet.egg.rules import PLACEHOLDERS
from fleet.egg.sources import Sources
from fleet.errors import UsageError
from fleet.inventory import Project

SHRINK = "List what the spiders don't need under project.exclude in the inventory."
_MAX_SOURCE_BYTES = 1_000_000  # anything larger is generated data, and slow to parse
_PLACEHOLDER_DEPTH = 2  # a cache has a folder for each page from the third level on


class Match(NamedTuple):
    """How closely a pattern fits a path. The closer of two matches compares greater."""

    depth: int  # of the folder or file that it names; 0 for no match
    literal: bool


NO_MATCH = Match(0, literal=False)


class Patterns:
    """The inventory's `include` or `exclude`: a list of gitignore patterns."""

    def __init__(self, key: str, lines: Iterable[str]) -> None:
        self._lines = [line.removeprefix("./") for line in lines]
        try:
            self._spec = GitIgnoreSpec.from_lines(self._lines)
        except ValueError as error:
            raise UsageError(
                f"project.{key} has a bad pattern: {error}.", "Write it as in a .gitignore file."
            ) from None
        self._each = [(line, GitIgnoreSpec.from_lines([line])) for line in self._lines]
        self.has_exceptions = any(line.startswith("!") for line in self._lines)

    def match(self, path: str) -> Match:
        if not self._spec.match_file(path):
            return NO_MATCH
        steps = lineage(path)
        return max(
            (
                Match(
                    depth=next(n for n, step in enumerate(steps, 1) if spec.match_file(step)),
                    literal=set(line).isdisjoint("*?["),
                )
                for line, spec in self._each
                if spec.match_file(path)
            ),
            default=NO_MATCH,
        )

    def lead_into(self, folder: str) -> bool:
        """Whether a pattern spells out a path through this folder."""
        names = folder.strip("/").split("/")
        for line in self._lines:
            parts = line.strip("/").split("/")
            if len(parts) > len(names) and all(map(fnmatchcase, names, parts)):
                return True
            if parts[: len(names)] != names and "**" in parts[1:]:
                start = parts[: parts.index("**", 1)]
                if names[: len(start)] == start:
                    return True
        return False

    def __bool__(self) -> bool:
        return bool(self._lines)


def lineage(path: str) -> list[str]:
    """The path with the folders above it: 'a/b/c' gives 'a/', 'a/b/' and 'a/b/c'."""
    return [path[: end + 1] for end, letter in enumerate(path[:-1]) if letter == "/"] + [path]


def read_gitignore(folder: Path) -> GitIgnoreSpec:
    file = folder / ".gitignore"
    valid = []
    for line in read_text(file).splitlines() if file.is_file() else ():
        with suppress(ValueError):  # Git skips bad patterns too.
            GitIgnoreSpec.from_lines([line])
            valid.append(line)
    return GitIgnoreSpec.from_lines(valid)


@dataclass(frozen=True)
class Omission:
    reason: str
    doubtful: bool = False  # it could be data that the spiders need
    private_depth: int = 0  # an `include` pattern must name something at least this deep


_EXCLUDED = Omission("project.exclude")


class Selection:
    def __init__(self, project: Project, private_files: Iterable[Path] = ()) -> None:
        self.sources = Sources()
        self._include = Patterns("include", project.include)
        self._exclude = Patterns("exclude", project.exclude)
        self._gitignore = read_gitignore(project.path)
        self._private_files = {file.resolve() for file in private_files}
        self._holds_code = cache(rules.holds_code)

    def by_rules(self, path: str, place: Path, around: Omission | None) -> Omission | None:
        """Why the built-in rules leave a path out. `around` is their answer for its folder."""
        is_folder = path.endswith("/")
        reason = rules.private(path) or (rules.environment(place) if is_folder else None)
        if not is_folder and rules.is_inventory(place):
            # The first of the two walks finds these, so the second leaves out all of them.
            self._private_files |= rules.files_of(place)
        if not is_folder and self._is_private(place):
            reason = "may hold passwords"
        if reason:
            return Omission(reason, private_depth=len(lineage(path)))
        return around or (self._folder(path, place) if is_folder else self._file(path, place))

    def by_patterns(self, path: str, omission: Omission | None) -> Omission | None:
        """Apply `include` and `exclude`, which overrule what the built-in rules said."""
        if is_reserved(path):
            return Omission("name that the egg itself uses")
        included, excluded = self._include.match(path), self._exclude.match(path)
        if excluded != NO_MATCH and excluded >= included:
            return _EXCLUDED
        if omission and included.depth < max(omission.private_depth, 1):
            return omission
        return None

    def may_ship_from(self, folder: str, omission: Omission) -> bool:
        """Whether a folder that is left out must be searched all the same."""
        if self._include.lead_into(folder):
            return True
        if omission is _EXCLUDED and self._exclude.has_exceptions:
            return True
        return bool(self._include) and not omission.private_depth

    def keeps_placeholder(self, omission: Omission) -> bool:
        """Whether a folder that is left out still ships empty, if it has a placeholder."""
        return omission is not _EXCLUDED and not omission.private_depth

    def of_packaged(self, path: str) -> Omission | None:
        """Why a file of a built egg is left out. It is never taken for crawl output."""
        reason = rules.leftover_file(path)
        omission = Omission(reason) if reason else None
        for depth, step in enumerate(lineage(path), 1):
            # Wheels keep the libraries they link to in hidden folders.
            if (reason := rules.private(step)) and not step.endswith(("/.libs/", "/.dylibs/")):
                omission = Omission(reason, private_depth=depth)
        return self.by_patterns(path, omission)

    def drop_sensitive(self, contents: Contents) -> None:
        """Take out the keys and deployment files, now that the files have been read."""
        dropped = {
            path: reason
            for path, content in contents.files.items()
            if (reason := rules.sensitive(path, content))
            and self.by_patterns(path, Omission(reason, private_depth=len(lineage(path))))
        }
        contents.files = {p: data for p, data in contents.files.items() if p not in dropped}
        contents.left_out |= dropped
        # Requirements are read from the project's folder, so nobody misses them in the egg.
        if noted := sorted(path for path, why in dropped.items() if why != rules.HAS_LOGIN):
            contents.note_left_out("keys or deployment files", noted)

    def _is_private(self, place: Path) -> bool:
        return bool(self._private_files) and place.resolve() in self._private_files

    def _folder(self, path: str, place: Path) -> Omission | None:
        reason = rules.leftover_folder(path, place)
        if not reason and self.sources.writes(path):
            reason = "crawl output"
        if not reason or self._holds_code(place):
            return None
        return Omission(reason, doubtful=self.sources.names(path))

    def _file(self, path: str, place: Path) -> Omission | None:
        if rules.is_python(path) or place.name in rules.PLACEHOLDERS:
            return None
        if reason := rules.leftover_file(path):
            return Omission(reason)
        if self.sources.writes(path):
            return Omission("crawl output", doubtful=self.sources.names(path))
        if self.sources.names(path):
            return None
        folder = posixpath.dirname(path)
        looks_like_feed = rules.is_feed_like(path) and (
            not folder or (rules.is_named_like_output(path) and self._holds_code(place.parent))
        )
        if looks_like_feed or self.sources.may_write(path):
            return Omission("looks like crawl output", doubtful=True)
        if self._gitignore.match_file(path):
            return Omission("in .gitignore", doubtful=True)
        return None


def collect(folder: Path, selection: Selection) -> Contents:
    # A first walk reads the source code, which tells which files and folders are crawl output.
    for path, file, size in islice(_Walk(folder, selection), MAX_FILES):
        if path.endswith(".py") and size <= _MAX_SOURCE_BYTES:
            selection.sources.read(path, read_bytes(file))

    walk = _Walk(folder, selection)
    found = list(islice(walk, MAX_FILES + 1))
    check_size({path: size for path, _, size in found}, SHRINK)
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
