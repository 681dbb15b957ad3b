"""Finding the Arrow type that holds all of a column's values, and fitting each to it."""

from collections.abc import Iterator
from copy import copy
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property
from itertools import chain, repeat
from types import NoneType
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fleet.outputs.batch import Item, NonFinite
from fleet.outputs.rows import Types, is_name, text_of

# Past these, a value is JSON text. An object with so many keys has data for keys, and no fields.
_MAX_KEYS, _MAX_LEAVES, _MAX_DEPTH = 250, 2000, 16
_MAX_DIGITS = 38
_EXACT_IN_A_FLOAT = 2**53
_TEXT = pa.string()
_SIMPLE = {bool: pa.bool_(), date: pa.date32(), str: _TEXT}
_RESTORED = {date: "date", datetime: "datetime", Decimal: "decimal"}
_DAY, _TIME = r"[1-9]\d{3}-\d\d-\d\d", r"[T ]\d\d:\d\d:\d\d(\.\d{6})?"
_ZONE = r"(\+\d\d|-0[1-9]|-1\d):\d\d"
# Python would leave these zeros out of a time, and may write such a decimal with an exponent.
_SIX_ZEROS = ".000000"
_CACHED = ("type", "needs_fitting", "_is_text", "_unfit_fields")


class Shape:
    """What the values at one place in the rows have been. After one list, all count as lists."""

    def __init__(self) -> None:
        self._begin()

    def _begin(self) -> None:
        self.kinds: set[type] = set()
        self.fields: dict[str, Shape] = {}
        self.element: Shape | None = None
        self.is_json = False
        self._largest = self._scale = 0
        self._zoned: set[bool] = set()

    def add(self, values: list[Any], depth: int = 0) -> None:
        self._forget_type()
        kinds = set(map(type, values))
        is_uniform, is_nested = len(kinds) == 1, not kinds.isdisjoint((dict, list))

        def those(kind: type) -> list[Any]:
            return values if is_uniform else [value for value in values if type(value) is kind]

        if is_nested and depth >= _MAX_DEPTH:
            self._give_up()
        if list in kinds and not (self.element or self.is_json):
            element = copy(self)
            self._begin()
            self.element, self.kinds = element, set(element.kinds)
        self.kinds |= kinds - {NoneType}
        if self.is_json:
            return
        if self.element:
            lists = those(list) if kinds <= {list, NoneType} else map(_as_list, values)
            self.element.add(list(chain.from_iterable(filter(None, lists))), depth + 1)
            return
        if dict in kinds:
            self._add_objects(those(dict), depth)
        if int in kinds:
            self._largest = max(self._largest, max(those(int)), -min(those(int)))
        if Decimal in kinds:
            self._add_decimals(those(Decimal))
        if datetime in kinds:
            self._zoned |= {value.tzinfo is not None for value in those(datetime)}

    def add_array(self, array: Any, types: Types, path: tuple[str, ...] = ()) -> bool:
        """Values that Arrow has parsed as `json_type`. False unless a cast to `type` gives just
        what `add` and `fit` would, so that anything new or doubtful is left to those."""
        if array.null_count == len(array):
            return True
        if self.element:
            return self.element.add_array(array.flatten(), types, path)
        if pa.types.is_struct(array.type):
            inner = zip(self.fields.items(), array.flatten(), strict=True)
            return all(shape.add_array(each, types, (*path, name)) for (name, shape), each in inner)
        if array.type == _TEXT:
            return self._add_texts(array, {k for k, n in _RESTORED.items() if (n, *path) in types})
        if array.type == pa.bool_():
            return True
        largest = max(map(abs, pc.min_max(array).as_py().values()))
        if array.type == pa.float64():
            has_new_kind = NonFinite not in self.kinds and pc.any(pc.is_nan(array)).as_py()
            return largest < _EXACT_IN_A_FLOAT and not has_new_kind  # Or an integer was rounded.
        self._largest = max(self._largest, largest)
        return bool(largest < 2**63)

    @property
    def json_type(self) -> Any:
        """`type`, with text for what JSON does not have."""
        if self.element:
            return pa.list_(self.element.json_type)
        if pa.types.is_struct(self.type):
            return pa.struct([(name, shape.json_type) for name, shape in self.fields.items()])
        is_text = pa.types.is_temporal(self.type) or pa.types.is_decimal(self.type)
        return _TEXT if is_text else self.type

    @cached_property
    def type(self) -> Any:
        kinds = self.kinds
        if self.element:
            return pa.list_(self.element.type)
        if self.fields and kinds <= {dict}:
            return pa.struct([(name, shape.type) for name, shape in self.fields.items()])
        if not kinds or self.is_json:  # Many readers refuse a column whose type is null.
            return _TEXT
        if kinds == {int} and self._largest < 2**63:
            return pa.int64()
        if kinds <= {int, float, NonFinite} and self._largest <= _EXACT_IN_A_FLOAT:
            return pa.float64()
        whole_digits = _MAX_DIGITS - self._scale
        if kinds <= {int, Decimal} and whole_digits >= 0 and self._largest < 10**whole_digits:
            return pa.decimal128(_MAX_DIGITS, self._scale)
        if kinds == {datetime} and len(self._zoned) == 1:
            return pa.timestamp("us", "UTC" if True in self._zoned else None)
        return _SIMPLE.get(next(iter(kinds)), _TEXT) if len(kinds) == 1 else _TEXT

    def fit(self, value: Any) -> Any:
        """As a value of `type`."""
        if value is None:
            return None
        if self.element:
            return list(map(self.element.fit, _as_list(value)))
        if self._is_text:
            return text_of(value)
        for name, shape in self._unfit_fields:
            value[name] = shape.fit(value.get(name))
        return float(value) if type(value) is NonFinite else value

    @cached_property
    def needs_fitting(self) -> bool:
        if self.element:
            return self.kinds != {list} or self.element.needs_fitting
        if self._is_text:
            return not self.kinds <= {str}
        return NonFinite in self.kinds or bool(self._unfit_fields)

    def walk(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], "Shape"]]:
        yield path, self
        if self.element:
            yield from self.element.walk(path)
        elif not self._is_text:
            for name, shape in self.fields.items():
                yield from shape.walk((*path, name))

    @property
    def holds_json(self) -> bool:
        return self._is_text and bool(self.kinds) and self.kinds <= {dict, list}

    @property
    def change(self) -> str | None:
        """What the user must be told has become of some values."""
        if self.element:
            return None if self.kinds == {list} else "lists, with a single value as a list of one"
        if self.is_json:
            return "JSON text, as the values have too many keys or levels"
        is_changed = self._is_text and not (self.kinds <= {str} or self.holds_json)
        return "text, as no other type fits all the values" if is_changed else None

    @cached_property
    def _is_text(self) -> bool:
        return bool(self.type == _TEXT)

    @cached_property
    def _unfit_fields(self) -> list[tuple[str, "Shape"]]:
        return [(name, shape) for name, shape in self.fields.items() if shape.needs_fitting]

    @property
    def leaves(self) -> int:
        inner = [self.element] if self.element else self.fields.values()
        return sum(shape.leaves for shape in inner) or 1

    def _add_objects(self, objects: list[Item], depth: int) -> None:
        names = set().union(*objects)
        if new := names - self.fields.keys():
            if depth and (len(self.fields) + len(new) > _MAX_KEYS or not all(map(is_name, new))):
                self._give_up()
                return
            in_order = dict.fromkeys(chain.from_iterable(objects))
            self.fields |= {name: Shape() for name in in_order if name in new}
        for name in names:
            self.fields[name].add(list(map(dict.get, objects, repeat(name))), depth + 1)
        while self.leaves > _MAX_LEAVES:
            max(self.fields.values(), key=lambda shape: shape.leaves)._give_up()

    def _add_texts(self, array: Any, restored: set[Any]) -> bool:
        """`restored` are the kinds that text at this place may stand for."""
        if self._is_text and not restored:
            self.kinds.add(str)
            return True
        if self._is_text or restored.isdisjoint(self.kinds):
            return False
        if Decimal in self.kinds:  # With no more digits than the type is known to need.
            whole = rf"|[1-9]\d{{0,{len(str(self._largest)) - 1}}}" * bool(self._largest)
            pattern = f"-?(0{whole})" + rf"(\.\d{{1,{self._scale}}})?" * bool(self._scale)
        else:
            pattern = _DAY + _TIME * (datetime in self.kinds) + _ZONE * (True in self._zoned)
        has_form = pc.all(pc.match_substring_regex(array, f"^{pattern}$")).as_py()
        return has_form and not pc.any(pc.match_substring(array, _SIX_ZEROS)).as_py()

    def _add_decimals(self, numbers: list[Decimal]) -> None:
        digits = min(max(map(Decimal.adjusted, numbers)), _MAX_DIGITS)
        self._largest = max(self._largest, int(10**digits))
        self._scale = max(self._scale, *(-int(each.as_tuple().exponent) for each in numbers))

    def _forget_type(self) -> None:
        for name in _CACHED:
            vars(self).pop(name, None)

    def _give_up(self) -> None:
        self._forget_type()
        self.is_json, self.fields, self.element = True, {}, None


def _as_list(value: Any) -> Any:
    return value if value is None or type(value) is list else [value]
