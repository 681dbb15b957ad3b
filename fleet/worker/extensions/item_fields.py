"""Reads an item of any kind: which of its fields are filled, and its value for `unique`."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

from itemadapter import ItemAdapter

from ...store.crawl.coverage import CUT, EMPTY, FILLED, MAX_FIELDS
from ..compat.pipelines import ItemEncoder

# These bound the time that one item takes. An expected field is looked for beyond them.
MAX_DEPTH, MAX_ELEMENTS, MAX_NAMES, MAX_PATH_LENGTH = 5, 20, 1000, 200
_LISTS, _TEXTS = (list, tuple, set, frozenset), (str, bytes)
_NUMBERS = {int, float, bool}

Pairs = Callable[[Any], Iterable[tuple[Any, Any]]]


class ItemFields:
    """Fields are named by dotted paths. A path into a list leads to each of its elements."""

    def __init__(self, expected: Sequence[str] = (), unique: Sequence[str] = ()) -> None:
        self._expected, self._unique = tuple(expected), unique
        self._encode = ItemEncoder(sort_keys=True).encode

    def shape_of(self, item: Any) -> str:
        found: dict[str, bool] = {}
        _note_filled(item, "", found, 0)
        for path in self._expected:
            if not found.get(path):
                found[path] = bool(_values_at(item, path))
        shape = _shape if len(found) > MAX_FIELDS else _usual_shape
        return shape(tuple(found), tuple(found.values()), self._expected)

    def identity_of(self, item: Any, place: str) -> bytes:
        """Equal for items that are repeats in this place. Empty for one that is never a repeat."""
        if not self._unique:
            return b""
        values = {path: _values_at(item, path) for path in self._unique}
        if not all(values.values()):
            return b""
        return hashlib.blake2b(self._encode([place, values]).encode(), digest_size=16).digest()


def _note_filled(value: Any, prefix: str, found: dict[str, bool], depth: int) -> bool:
    """Whether it holds anything. Each field within it is noted in `found`."""
    kind: type = type(value)
    if kind is dict and len(value) <= MAX_NAMES:  # The commonest kinds take the fewest calls.
        pairs = value.items()
    elif kind is list or isinstance(value, _LISTS):
        return _note_elements(value, prefix, found, depth)
    elif pairs_in := _pairs_in(kind):
        pairs = islice(pairs_in(value), MAX_NAMES)
    elif isinstance(value, _TEXTS):
        return bool(value.strip())
    else:
        return value is not None and not (isinstance(value, float) and value != value)
    if depth >= MAX_DEPTH:
        return any(True for _ in pairs)
    is_filled = False
    for name, inner in pairs:
        path, kind = f"{prefix}{name}", type(inner)
        if kind is str:
            has_value = inner.strip()
        elif kind in _NUMBERS:
            has_value = inner == inner  # NaN is not.
        else:
            has_value = inner is not None and _note_filled(inner, path + ".", found, depth + 1)
        if has_value:
            found[path] = is_filled = True
        elif path not in found:
            found[path] = False
    return is_filled


def _note_elements(values: Any, prefix: str, found: dict[str, bool], depth: int) -> bool:
    is_filled = False
    for value in values if len(values) <= MAX_ELEMENTS else islice(values, MAX_ELEMENTS):
        if type(value) is str and value.strip():
            return True
        is_nested = isinstance(value, _LISTS)
        if is_nested and depth >= MAX_DEPTH:
            return True
        is_filled |= _note_filled(value, prefix, found, depth + is_nested)
    return is_filled


def _values_at(value: Any, path: str) -> list[Any]:
    """Those that are filled."""
    if isinstance(value, list | tuple):
        return [each for element in value for each in _values_at(element, path)]
    kind: type = type(value)
    if (pairs := _pairs_in(kind)) is None:
        return []
    by_name = value if kind is dict else dict(pairs(value))
    if path in by_name:  # A name may have dots of its own.
        return [by_name[path]] if _note_filled(by_name[path], "", {}, 0) else []
    name, _, rest = path.partition(".")
    return _values_at(by_name.get(name), rest) if rest else []


@lru_cache(maxsize=1024)
def _pairs_in(kind: type) -> Pairs | None:
    """How to list the fields of such a value, if it has any. An ItemAdapter is several times
    slower than the usual kinds need."""
    if issubclass(kind, Mapping):
        return kind.items
    declared = fields(kind) if is_dataclass(kind) else getattr(kind, "__attrs_attrs__", ())
    if names := [field.name for field in declared]:
        return lambda value: [(name, getattr(value, name, None)) for name in names]
    return (lambda value: ItemAdapter(value).items()) if ItemAdapter.is_item_class(kind) else None


def _shape(paths: tuple[str, ...], filled: tuple[bool, ...], expected: tuple[str, ...]) -> str:
    """Where not all fields can be counted, the outer ones come first."""
    lines, others = [], 0
    for path, is_filled in sorted(zip(paths, filled, strict=True), key=lambda f: f[0].count(".")):
        mark = FILLED if is_filled else EMPTY
        if path in expected:
            lines.append(f"{mark.upper()}{path}\n")
        elif (others := others + 1) <= MAX_FIELDS:
            name = path[:MAX_PATH_LENGTH].replace("\n", " ").replace("\0", " ")
            lines.append(f"{mark}{name}\n")
    return "".join([*lines, f"{CUT}\n" * (others > MAX_FIELDS)]).encode(errors="replace").decode()


_usual_shape = lru_cache(maxsize=256)(_shape)
