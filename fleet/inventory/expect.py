"""`expect` and `unique` under a spider's table: what its items should be like."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated

from fleet.inventory.table import Table, count, fraction

MAX_FILLED = 200
MAX_PATH_PARTS = 20
_FIELD_FORM = 'Name a field such as "price", or a nested one such as "seller.name".'


def _shares(expect: Table, key: str) -> dict[str, float]:
    table, shares = expect.table(key), {}
    for path, share in _leaves(table):
        if not _is_path(path):
            raise table.error(f'"{path}"', "is not a field's name", _FIELD_FORM)
        if path in shares:
            raise table.error(path, "is given twice", "Remove one.")
        shares[path] = share
    if len(shares) > MAX_FILLED:
        raise expect.error(key, f"has more than {MAX_FILLED} fields", "Keep those that matter.")
    return shares


def _leaves(table: Table, depth: int = 1) -> Iterator[tuple[str, float]]:
    """TOML reads seller.name = 1, without quotes, as a table within a table."""
    for name in table:
        if table.has_table(name) and depth < MAX_PATH_PARTS:
            inner = _leaves(table.table(name), depth + 1)
            yield from ((f"{name}.{path}", share) for path, share in inner)
        else:
            yield name, table.fraction(name, 0, 1) or 0.0


def _is_path(text: str) -> bool:
    parts = text.split(".")
    return len(parts) <= MAX_PATH_PARTS and all(map(str.strip, parts)) and "\n" not in text


@dataclass(frozen=True)
class Expect:
    """`filled` has the least share of items for each field, by its dotted path."""

    min_items: Annotated[int | None, count(0, 10**12)] = None
    max_drop: Annotated[float | None, fraction()] = None
    max_failed: Annotated[float | None, fraction()] = None
    filled: Annotated[Mapping[str, float], _shares] = field(default_factory=dict)

    @property
    def can_be_missed(self) -> bool:
        """Some values only switch a built-in check off."""
        is_capped = any(most not in (None, 1) for most in (self.max_drop, self.max_failed))
        return is_capped or bool(self.min_items) or any(self.filled.values())


def expect_in(spider: Table, key: str) -> Expect:
    table = spider.table(key)
    table.allow(vars(Expect()))
    return Expect(**table.values_for(Expect))


def unique_in(spider: Table, key: str) -> tuple[str, ...]:
    paths = spider.texts(key) or ()
    if not all(map(_is_path, paths)):
        raise spider.error(key, "has something that is not a field's name", _FIELD_FORM)
    if any("," in path for path in paths):
        raise spider.error(key, "has a comma in a name", 'Give a list: unique = ["shop", "sku"].')
    return tuple(sorted(set(paths)))
