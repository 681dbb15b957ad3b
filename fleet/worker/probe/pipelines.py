"""What an item pipeline does with its items, going by its source."""

import ast
import inspect
import re
from contextlib import suppress

from .hazards import sql_of
from .source import Phase, Place, Project, Source
from .state import MUTATORS, State, given_to, is_report, makes_container, words

# A call whose result is used only computes that, unless its name says otherwise.
_MAY_WRITE = re.compile(
    r"(^|_)([sz]?add|commit|create|defer|emit|execute(many)?|export|hset|insert|(url)?open|post"
    r"|publish|[lr]?push|put|request|run|save|send|store|submit|update|upload|upsert|write)"
    r"(?![a-z])"
)
# When one of these returns, the database or the operating system has the row.
_WRITES_AT_ONCE = words(
    "insert_one insert_many update_one update_many replace_one post put lpush rpush hset sadd "
    "publish execute executemany rollback index"
)
_QUEUES = words("Queue SimpleQueue")  # Their `put` only hands a row to another thread.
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
        if any(map(source.mentions, _QUEUES)):
            return True
        crawling, closing = self._effects("crawl"), {call.name for call in self._effects("close")}
        if any(call.name in _FLUSHES and not self._is_conditional(call) for call in crawling):
            return bool(closing - _CLOSES - _FLUSHES)
        on_lasting = {call.name for call in crawling if self._is_on_lasting_object(call)}
        return bool(closing - _CLOSES or on_lasting - _WRITES_AT_ONCE)

    def _effects(self, phase: Phase) -> list[Place]:
        calls = (call for call in self._source.find(ast.Call) if phase in call.function.phases)
        return [call for call in calls if not self._only_computes(call)]

    def _only_computes(self, call: Place) -> bool:
        """A function of the project is judged by the calls within it."""
        source, callee, name = self._source, call.node.func, call.name
        holder = call.at(getattr(callee, "value", callee))
        if is_report(call.node) or holder.name == "super" or name in ("setattr", "validate"):
            return True
        is_own = source.named(name) or any(
            f.node.name == name for f in call.function.find(ast.FunctionDef)
        )
        if is_own and (holder.node is callee or holder.name in ("self", "cls")):
            return True
        if name in MUTATORS:  # Of the item or a set, and not such as `session.add`.
            variable = source.variable_at(holder)
            is_of_item = not holder.inputs().isdisjoint(given_to(holder)) or any(
                makes_container(each.node) for each in holder.assigned_to(holder.name)
            )
            return self._state.is_container(variable) if variable else is_of_item
        user = call.parent.parent if isinstance(call.parent.node, ast.Await) else call.parent
        return not (isinstance(user.node, ast.Expr) or _MAY_WRITE.search(name))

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

    def _is_conditional(self, flush: Place, has_written: bool = False) -> bool:
        """Whether it may be left out for an item that has been written. It is a call or the name
        of a helper, which `has_written` if it stores the item before it flushes."""
        function, line = flush.function, flush.node.lineno
        calls = (call for call in function.find(ast.Call) if call.node.func is not flush.node)
        writes = (call.node.lineno for call in calls if self._may_write(call))
        written = min((n for n in writes if n <= line), default=line if has_written else 0)
        branches = [each for each in flush.ancestors if isinstance(each.node, ast.If)]
        skips = [each for each in function.find(ast.Return) if each.node.lineno < line]
        if any(each.node.lineno > written for each in (*branches, *skips)):
            return True
        name = function.node.name
        callers = (m for m in self._source.mentions(name) if "crawl" in m.function.phases)
        return name != "process_item" and any(
            self._is_conditional(each, written > 0)
            for each in callers
            if each.function is not function
        )

    def _may_write(self, call: Place) -> bool:
        is_query = any(sql.lstrip().lower().startswith("select") for sql in sql_of(call))
        is_effect = self._source.named(call.name) or not self._only_computes(call)
        return bool(is_effect) and not is_query and call.name not in _FLUSHES
