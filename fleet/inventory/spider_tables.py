"""Which tables apply to a spider, and what it ends up with once they are merged."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, is_dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from fleet.inventory.spiders import (
    Spider,
    check_merged,
    check_table,
    read_expect,
    read_keep_pages,
    read_spider,
)
from fleet.inventory.table import Table

_WILDCARD = re.compile(r"[*?]|\[.+?\]")
# Those of [defaults] that are about spiders, and not about hosts.
_DEFAULT_KEYS = ("expect", "keep_pages", "settings", "proxy", "env", "env_file")
# One of their values may be a table too, which is replaced as a whole.
_FREE_FORM = ("settings", "args", "env")


def is_glob(name: str) -> bool:
    return bool(_WILDCARD.search(name))


def matching(pattern: str, spiders: Collection[str]) -> list[str]:
    """For a name or a glob. Letter case counts, as it does in a spider's name."""
    return [pattern] if pattern in spiders else [s for s in spiders if fnmatchcase(s, pattern)]


@dataclass(frozen=True)
class Given:
    """A value as it is written, so with its `${VAR}`s, and where that is."""

    key: str
    value: Any
    table: str
    file: str


@dataclass(frozen=True)
class SpiderTables:
    """`alone` has what each table says by itself, and `base` what [defaults] says."""

    alone: Mapping[str, Spider] = field(default_factory=dict)
    base: Spider = field(default_factory=lambda: Spider(""))
    _defaults: Table | None = field(default=None, repr=False, compare=False)
    _tables: Mapping[str, Table] = field(default_factory=dict, repr=False, compare=False)
    _merged: dict[str, Spider] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def read(cls, defaults: Table, tables: Mapping[str, Table], *, on_cluster: bool) -> Self:
        alone = {name: read_spider(name, table) for name, table in tables.items()}
        expect, keep_pages = (
            read_expect(defaults, "expect"),
            read_keep_pages(defaults, "keep_pages"),
        )
        read = cls(alone, Spider("", expect=expect, keep_pages=keep_pages or 0), defaults, tables)
        check_merged(read.base, defaults)
        for name, table in tables.items():
            check_table(read.merged(name), table, is_glob=is_glob(name), on_cluster=on_cluster)
        return read

    @cached_property
    def globs(self) -> list[str]:
        """The least specific first: that with the fewest plain characters. Ties keep order."""
        return sorted(filter(is_glob, self.alone), key=lambda glob: len(_WILDCARD.sub("", glob)))

    def of(self, spider: str) -> list[str]:
        """The names of its tables. Each wins over those before it."""
        globs = [glob for glob in self.globs if glob != spider and fnmatchcase(spider, glob)]
        return globs + [spider] * (spider in self.alone)

    def merged(self, name: str) -> Spider:
        if (spider := self._merged.get(name)) is None:
            spider, tables = self.base, self.of(name)
            for each in tables:
                spider = _overlaid(spider, self.alone[each], self._tables[each])
            if tables:
                check_merged(spider, Table.joined([self._tables[each] for each in tables]))
            spider = self._merged[name] = replace(spider, name=name)
        return spider

    def given(self, spider: str) -> list[Given]:
        """Each value that the spider ends up with, by key."""
        defaults = {"[defaults]": self._defaults} if self._defaults else {}
        tables = defaults | {heading(name): self._tables[name] for name in self.of(spider)}
        found = {}
        for place, table in tables.items():
            keys = _DEFAULT_KEYS if place in defaults else table
            for key, value, file in _leaves(table, keys):
                # The variables of each env_file are merged, so none replaces another.
                found[key, place * (key == "env_file")] = Given(key, value, place, str(file))
        return sorted(found.values(), key=lambda given: given.key)


def heading(name: str) -> str:
    return f"[spiders.{name}]" if re.fullmatch(r"[\w-]+", name, re.ASCII) else f'[spiders."{name}"]'


def _overlaid(base: Any, over: Any, table: Table) -> Any:
    """A dataclass, with the values of another that its `table` gives."""
    changes = {}
    for key, value in vars(over).items():
        below = getattr(base, key)
        if isinstance(value, Mapping):
            changes[key] = {**below, **value}
        elif key in table:
            is_nested = is_dataclass(value) and below is not None
            changes[key] = _overlaid(below, value, table.table(key)) if is_nested else value
    return replace(base, **changes)


def _leaves(table: Table, keys: Iterable[str], path: str = "") -> Iterator[tuple[str, Any, Path]]:
    for key in filter(table.__contains__, keys):
        if table.has_table(key) and path.removesuffix(".") not in _FREE_FORM:
            inner = table.table(key, merged=path + key != "expect.filled")
            yield from _leaves(inner, inner, f"{path}{key}.")
        else:
            yield path + key, *table.as_written(key)
