"""The inventory's `include` and `exclude`, and .gitignore: lists of gitignore patterns."""

from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from fleet.egg.text import read_text
from fleet.errors import UsageError


class Match(NamedTuple):
    """How closely a pattern fits a path. The closer of two matches compares greater."""

    depth: int  # of the folder or file that it names; 0 for no match
    literal: bool


NO_MATCH = Match(0, literal=False)


class Patterns:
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
