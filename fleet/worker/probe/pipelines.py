"""What an item pipeline does with its items, going by its source. In doubt, it stores them, and
may hold some back."""

import ast
import builtins
import inspect
import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal

from itemadapter import ItemAdapter

from .source import Phase, Place, Project, Source
from .state import MUTATORS, State, is_report, words

_COMPUTING_MODULES = words(
    "base64 collections copy dataclasses dateparser datetime dateutil decimal hashlib html "
    "itemadapter itemloaders itertools json math parsel posixpath price_parser re scrapy string "
    "time unicodedata urllib.parse uuid w3lib"
)
_VALUES = (str, bytes, int, float, list, dict, set, re.Pattern, re.Match, datetime, Decimal)
_COMPUTING = {name for kind in (*_VALUES, ItemAdapter) for name in dir(kind)} | {"hexdigest"}
_BUILTINS = {*dir(builtins)} - {"open", "print", "exec", "eval"}
# When one of these returns, the database or the operating system has the row.
_WRITES_AT_ONCE = words(
    "insert_one insert_many update_one update_many replace_one find_one post put lpush rpush hset "
    "sadd publish cursor execute executemany fetchone fetchall rollback"
)
_FLUSHES, _CLOSES = words("commit flush"), words("close disconnect dispose quit")


class Pipeline:
    """It `stores` if it does more than change or drop items. It `holds_back` if rows that it has
    been given could be lost when its process dies."""

    def __init__(self, project: Project, cls: type) -> None:
        self.name, self.stores, self.holds_back = cls.__name__, True, True
        with suppress(Exception):  # It looks at any code that people write.
            self._source = Source(project, {cls: "pipeline"})
            self._state = State(self._source)
            if not self._source.lacks_source:
                self.stores = bool(self._effects("crawl") or self._effects("close"))
                self.holds_back = self.stores and self._holds_back()

    def _holds_back(self) -> bool:
        source, state = self._source, self._state
        kept = [variable for variable in source.places if state.is_container(variable)]
        if any(state.changes(each) and state.is_handed_on(each) for each in kept):
            return True
        crawling, closing = self._effects("crawl"), {call.name for call in self._effects("close")}
        if any(call.name in _FLUSHES and not _is_conditional(call, source) for call in crawling):
            return bool(closing - _CLOSES - _FLUSHES)
        on_lasting = {call.name for call in crawling if self._is_on_lasting_object(call)}
        return bool(closing - _CLOSES or on_lasting - _WRITES_AT_ONCE)

    def _effects(self, phase: Phase) -> list[Place]:
        calls = (call for call in self._source.find(ast.Call) if phase in call.function.phases)
        return [call for call in calls if not self._only_computes(call)]

    def _only_computes(self, call: Place) -> bool:
        """A function of the project is judged by the calls within it."""
        callee, name = call.node.func, call.name
        if is_report(call.node) or ast.unparse(callee).startswith("super()."):
            return True
        root = callee
        while isinstance(root, ast.Attribute):
            root = root.value
        if (value := call.function.value_of(root)) is not None:
            module = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")
            is_known = not _COMPUTING_MODULES.isdisjoint([module, module.partition(".")[0]])
            if (is_known and name != "dump") or (
                root is callee and self._source.project.has(value)
            ):
                return True
        if root is callee:
            return name in _BUILTINS
        is_method = ast.unparse(callee.value) in ("self", "cls")
        variable = self._source.variable_at(call.at(callee.value))
        if name in MUTATORS and variable and not self._state.is_container(variable):
            return False  # Such as `session.add`.
        return name in _COMPUTING or (is_method and bool(self._source.named(name)))

    def _is_on_lasting_object(self, call: Place) -> bool:
        """Not such as a file that is opened and closed for each item."""
        callee = call.node.args[1] if call.name == "dump" and call.node.args[1:] else call.node.func
        given = [callee, *(each.value for each in call.node.keywords if each.arg == "file")]
        lasting = {v.name for v in self._source.places if v.owner} | {"self", "cls"}
        value = call.function.value_of(getattr(callee, "value", callee))
        is_global = value is not None and not (inspect.ismodule(value) or callable(value))
        is_opened_here = any("open" in call.at(each).inputs() for each in given)
        return is_global or (
            not is_opened_here and any(call.at(each).inputs() & lasting for each in given)
        )


def _is_conditional(call: Place, source: Source) -> bool:
    """Whether it may be left out for an item that has been written."""
    name = call.function.node.name
    branches = [each.node for each in call.ancestors if isinstance(each.node, ast.If)]
    skips = any(
        isinstance(n, ast.Return) and n.lineno < call.node.lineno for n in call.function.parents
    )
    if name == "process_item" or branches or skips:
        return bool(branches or skips)
    callers = (m for m in source.mentions(name) if "crawl" in m.function.phases)
    return any(
        _is_conditional(each, source) for each in callers if each.function is not call.function
    )
