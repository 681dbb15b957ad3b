"""What a project's source gives away: why a spider would give other data on several workers than
on one, and what each pipeline does with its items."""

import ast
import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from .source import (
    Phase,
    Place,
    Project,
    Source,
    Variable,
    argument_of,
    line_of,
    name_of,
    signal_of,
)
from .state import MUTATORS, Kind, State, given_to, is_report, makes_container, sets_up, words

_UNREPEATABLE = re.compile(
    r"\b(now|utcnow|datetime\.today|time\.strftime|time|time_ns|uuid[14]|token_hex|random|randint)$"
)
_ONLY_A_DATE = re.compile(
    r"\.(date\(\)|year|month|day|strftime\('((?!%[HIMSTXcfs])[^'])*'\))|:(%[Yymd]\W?)+}"
)
_WRITES_A_FILE = words(
    "write_text write_bytes to_csv to_json to_excel to_parquet to_pickle ExcelWriter Workbook save"
)
_DELETES = words("delete drop drop_all drop_collection delete_many flushdb rmtree truncate unlink")
_MOVES = words("os.remove os.rename os.replace shutil.move")
_DELETING_SQL = re.compile(r"\b(drop\s+table|truncate\s|delete\s+from)", re.IGNORECASE)
_WRITES = words("insert_one update_many write writerow writeheader CsvItemExporter")
_WRITING_SQL = re.compile(r"\s*(update\s|insert\s+into(?!.*\son\s))", re.IGNORECASE | re.DOTALL)
_MODE = re.compile("([rwax])[bt+]*")
_OF_ONE_WORKER = words("getpid uuid1 uuid4 _job mkstemp mkdtemp")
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
_SETS_UP_A_CONTEXT = words(
    "add_init_script expose_binding expose_function grant_permissions route set_extra_http_headers "
    "set_geolocation"
)
_QUEUES = words("Queue SimpleQueue")  # Their `put` only hands a row to another thread.
_FLUSHES, _CLOSES = words("commit flush"), words("close disconnect dispose quit")


def hazards(state: State) -> Iterator[str]:
    """Each completes the sentence "It runs on one worker, as ..."."""
    for variable in state.source.places:
        if (changes := state.changes(variable)) and (use := state.use_of(variable)):
            yield f"{changes[0].line} changes {state.spelled(variable)}, and {use}"
    for call in state.source.find(ast.Call):
        yield from _hazards_of(state, call)
    yield from _hazards_of_a_browser(state.source)
    for variable, line in _set_up_differently(state.source):
        for read in filter(partial(_makes_data_of_a_moment, state), state.source.places[variable]):
            name = state.spelled(variable)
            yield f"{line} gives each worker another {name}, and {read.line} reads it"


def _hazards_of(state: State, call: Place) -> Iterator[str]:
    """What every worker would do, and one Scrapy does once."""
    node, name, phases = call.node, call.name, call.function.phases
    if signal_of(node) == "spider_idle":
        handlers = state.source.named(name_of(argument_of(node, 0, "receiver")))
        if not handlers or not all(map(state.only_reports, handlers)):
            yield f"{call.line} connects a spider_idle handler, which every worker would run"
    if name in ("get_value", "get_stats") and phases & {"crawl", "close"}:
        kind: Kind = "plumbing" if call.function.role == "plumbing" else "data"
        if "stats" in call.inputs() and state.reaches_data(call, kind):
            yield f"{call.line} reads Scrapy's stats, of which each worker has its own"
    is_once = bool(phases & {"open", "close"})
    if is_once and "engine" in call.inputs() and re.search("crawl|itemproc|process_", name):
        yield f"{call.line} gives the engine a request or an item, and every worker would"
    if is_once and _deletes(call):
        yield f"{call.line} deletes stored data, which another worker may have just written"
    if phases == {"open"} and _writes_a_row(call):
        yield f"{call.line} writes as the spider opens, and every worker would"
    if (path := _overwritten_by(call)) and not path & _OF_ONE_WORKER:
        is_for_one_page = "crawl" in phases and path & given_to(call)
        if not is_for_one_page and phases != {"start"}:
            yield overwrites(call.line)


def _hazards_of_a_browser(source: Source) -> Iterator[str]:
    for call in source.find(ast.Call):
        if call.name in _SETS_UP_A_CONTEXT and "context" in call.at(call.node.func).inputs():
            yield f"{call.line} sets up a browser's context, which other workers would lack"
    for read in source.find(ast.Attribute):
        is_read = read.name == "result" and getattr(read.parent.node, "func", None) is not read.node
        is_read &= not read.is_stored and "PageMethod" in vars(read.function.module)
        if is_read and read.inputs().isdisjoint(given_to(read)):
            yield f"{read.line} reads a PageMethod's result, which only the request's copy has"


def _set_up_differently(source: Source) -> Iterator[tuple[Variable, str]]:
    """Such as a time or an id that every item is to have, with the line that takes it."""
    for variable, value, module in source.constants():
        if variable in source.places and _is_a_moment(value):
            yield variable, line_of(value, module)
    for variable, places in source.places.items():
        for place in places:
            if place.is_stored and sets_up(place) and (given := place.given):
                names = (name_of(node) for node in ast.walk(given))
                if _is_a_moment(given, *(p.node for n in names for p in place.assigned_to(n))):
                    yield variable, place.line


def _makes_data_of_a_moment(state: State, use: Place) -> bool:
    """Not if it only takes its date, compares it, or measures the time since."""
    if use.is_stored or "crawl" not in use.function.phases or use.function.role == "plumbing":
        return False
    is_compared = any(isinstance(each.node, ast.Compare) for each in use.ancestors)
    if is_compared or ast.unparse(use.parent.node).endswith(f" - {ast.unparse(use.node)}"):
        return False
    is_date = isinstance(use.parent.node, ast.Attribute) and _ONLY_A_DATE.match(
        ast.unparse(use.parent.parent.node).removeprefix(ast.unparse(use.node))
    )
    return not is_date and state.reaches_data(use, "data")


def overwrites(who: str) -> str:
    return f"{who} writes a file anew, and each worker would overwrite the others'"


def _is_a_moment(*parts: ast.AST) -> bool:
    """Or a random value: anything that differs between two workers that start on one day."""
    nodes = (node for part in parts if type(part) is not ast.Lambda for node in ast.walk(part))
    calls = (node for node in nodes if isinstance(node, ast.Call))
    is_taken = any(_UNREPEATABLE.search(ast.unparse(call.func)) for call in calls)
    return is_taken and not any(_ONLY_A_DATE.search(ast.unparse(part)) for part in parts)


def _sql_of(call: Place) -> list[str]:
    is_sql = call.name.startswith("execute") and call.node.args
    return list(call.at(call.node.args[0]).texts()) if is_sql else []


def _deletes(call: Place) -> bool:
    code = ast.unparse(call.node)
    if call.name == "drop" and re.search(r"\b(axis|columns|index)=", code):  # Of a DataFrame.
        return False
    is_sql = any(map(_DELETING_SQL.search, _sql_of(call)))
    is_pandas = call.name == "to_sql" and "'replace'" in code
    return is_sql or is_pandas or call.name in _DELETES or ast.unparse(call.node.func) in _MOVES


def _writes_a_row(call: Place) -> bool:
    """Such as a header, or a record of the crawl. Not to a file that is this worker's own."""
    is_write = call.name in _WRITES or any(map(_WRITING_SQL.match, _sql_of(call)))
    is_own = _OF_ONE_WORKER.intersection(map(name_of, call.function.parents))
    return is_write and not (is_own or is_report(call.node))


def _overwritten_by(call: Place) -> set[str]:
    """The names that go into the path of the file that it writes anew. Empty if it writes none."""
    node = call.node
    if call.name != "open" and call.name not in _WRITES_A_FILE:
        return set()
    path = argument_of(node, 0, "file", "filename", "path", "path_or_buf", "excel_writer")
    given = [*node.args[:2], *(each.value for each in node.keywords if each.arg == "mode")]
    texts = (
        t for e in given if e is not path or type(e) is ast.Constant for t in call.at(e).texts()
    )
    modes = {mode[1] for text in texts if (mode := _MODE.fullmatch(text))}
    if not ("w" in modes if call.name == "open" else path and "a" not in modes):
        return set()
    is_of_path = call.name.startswith("write_") or _MODE.fullmatch(str(getattr(path, "value", "")))
    return call.at(node.func if is_of_path or not path else path).inputs()


class Pipeline:
    """It `stores` if it does more than change or drop items. It `holds_back` if rows that it has
    been given could be lost when its process dies. It `alters` if it may change or drop an item."""

    def __init__(self, project: Project, cls: type) -> None:
        self.name, self.stores, self.holds_back, self.alters = cls.__name__, True, True, True
        with suppress(Exception):  # It looks at any code that people write.
            self._source = Source(project, {cls: "pipeline"})
            self._state = State(self._source)
            if not self._source.lacks_source:
                self.stores = bool(self._effects("crawl") or self._effects("close"))
                self.holds_back = self.stores and self._holds_back()
                self.alters = self._alters(cls)

    def _alters(self, cls: type) -> bool:
        source = self._source
        if source.mentions("DropItem"):
            return True
        if not (methods := source.named("process_item")):  # It has a library's, as for files.
            return all(base.__name__ != "RedisPipeline" for base in cls.__mro__)
        for method in methods:
            item = method.parameters[1]
            returned = (each.node.value for each in method.find(ast.Return) if each.node.value)
            is_rebound = any(each.is_stored and each.name == item for each in method.find(ast.Name))
            if is_rebound or any(ast.unparse(value) != item for value in returned):
                return True
        parts = source.find(ast.Subscript | ast.Attribute)
        changed = [p.at(p.node.value) for p in parts if p.is_stored or p.name in MUTATORS]
        changed += [call for call in source.find(ast.Call) if call.name in ("setattr", "delattr")]
        return any("crawl" in p.function.phases and p.inputs() & given_to(p) for p in changed)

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
        is_query = any(sql.lstrip().lower().startswith("select") for sql in _sql_of(call))
        is_effect = self._source.named(call.name) or not self._only_computes(call)
        return bool(is_effect) and not is_query and call.name not in _FLUSHES
