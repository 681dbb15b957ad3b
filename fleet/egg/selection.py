"""Deciding, for each file and folder of a project, whether it ships."""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fleet.egg import rules
from fleet.egg.archive import is_reserved
from fleet.egg.model import Contents
from fleet.egg.patterns import NO_MATCH, Patterns, lineage, read_gitignore
from fleet.egg.sources import Sources
from fleet.inventory import Project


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
        if dropped:
            contents.files = {p: data for p, data in contents.files.items() if p not in dropped}
            contents.left_out |= dropped
            contents.note_left_out("keys or deployment files", sorted(dropped))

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
