"""Why a spider would give other data on several workers than on one, going by its source."""

import ast
import re
from collections.abc import Iterator
from functools import partial

from .source import Place, Source, Variable, argument_of, line_of, name_of, signal_of
from .state import Kind, State, given_to, is_report, sets_up, words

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


def hazards(state: State) -> Iterator[str]:
    """Each completes the sentence "It runs on one worker, as ..."."""
    for variable in state.source.places:
        if (changes := state.changes(variable)) and (use := state.use_of(variable)):
            yield f"{changes[0].line} changes {state.spelled(variable)}, and {use}"
    for call in state.source.find(ast.Call):
        yield from _hazards_of(state, call)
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


def sql_of(call: Place) -> list[str]:
    is_sql = call.name.startswith("execute") and call.node.args
    return list(call.at(call.node.args[0]).texts()) if is_sql else []


def _deletes(call: Place) -> bool:
    code = ast.unparse(call.node)
    if call.name == "drop" and re.search(r"\b(axis|columns|index)=", code):  # Of a DataFrame.
        return False
    is_sql = any(map(_DELETING_SQL.search, sql_of(call)))
    is_pandas = call.name == "to_sql" and "'replace'" in code
    return is_sql or is_pandas or call.name in _DELETES or ast.unparse(call.node.func) in _MOVES


def _writes_a_row(call: Place) -> bool:
    """Such as a header, or a record of the crawl. Not to a file that is this worker's own."""
    is_write = call.name in _WRITES or any(map(_WRITING_SQL.match, sql_of(call)))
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
