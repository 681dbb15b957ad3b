"""Why a spider would give other data on several workers than on one, going by its source.

Each worker has its own copy of every variable. That does harm only if the crawl changes one, and
its value can then reach the data. A counter that is logged can't, nor can a pipeline's connection
or its batch of rows. What can't be told is taken to do harm, as one worker is always right.
"""

from __future__ import annotations

import ast
import inspect
import re
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal

from scrapy import Spider
from scrapy.exceptions import CloseSpider, DropItem, IgnoreRequest
from scrapy.utils.misc import load_object

from .source import (
    Place,
    Project,
    Role,
    Source,
    Variable,
    argument_of,
    line_of,
    name_of,
    own_bases,
    signal_of,
)

# What a value is to the code that reads it. `rows` are a pipeline's batch, and `size` is how many
# those are. `count` is a pipeline's counter. `plumbing` is such as the proxy whose turn it is.
Kind = Literal["data", "rows", "size", "count", "plumbing"]


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


CONTAINERS = (list, dict, set, deque)
_MAKES_CONTAINER = words("list dict set deque defaultdict Counter OrderedDict")
_LITERALS = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp)
MUTATORS = words(
    "add append appendleft clear discard extend insert pop popitem popleft put remove reverse "
    "rotate setdefault sort update"
)
_REPORTS = words(
    "print debug info warning warn error exception critical log success trace sleep "
    "set_value inc_value max_value min_value set_description set_postfix"
)
_SUMMARIES = words("sorted sort reversed set Counter sum min max index count")
_ENDINGS = (DropItem, IgnoreRequest, CloseSpider)
_TAKES_ROWS = re.compile("insert|execute|bulk|add_all|writerows|writelines")
READ_BY_SCRAPY = words(
    "allowed_domains handle_httpstatus_list user_agent http_user http_pass http_auth_domain "
    "download_delay download_timeout download_maxsize _rules _compile_rules _cbs _follow"
)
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


@cache
def state_of(spider: Spider, folder: Path) -> State:
    """What plumbing from a library keeps is its own affair."""
    project = Project(folder)
    roles: dict[type, Role] = {type(spider): "spider"}
    settings: dict[str, Role] = {
        "SPIDER_MIDDLEWARES": "spider",
        "ITEM_PIPELINES": "pipeline",
        "DOWNLOADER_MIDDLEWARES": "plumbing",
        "EXTENSIONS": "plumbing",
    }
    for setting, role in settings.items():
        orders = spider.settings.getdict(setting).items()
        enabled = (load_object(path) for path, order in orders if order is not None)
        for cls in filter(inspect.isclass, enabled):
            if project.has(cls) if role == "plumbing" else own_bases(cls):
                roles[cls] = role
    return State(Source(project, roles), spider)


class State:
    """`spider` is the built one, whose attributes show which variables are containers."""

    def __init__(self, source: Source, spider: Spider | None = None) -> None:
        self.source, self._spider = source, spider
        self._followed: set[object] = set()

    def hazards(self) -> Iterator[str]:
        """Each completes the sentence "It runs on one worker, as ..."."""
        for variable in self.source.places:
            if (changes := self.changes(variable)) and (use := self.use_of(variable)):
                yield f"{changes[0].line} changes {self.spelled(variable)}, and {use}"
        for call in self.source.find(ast.Call):
            yield from self._hazards_of(call)
        for variable, line in self._set_up_differently():
            for read in filter(self._makes_data_of_a_moment, self.source.places[variable]):
                name = self.spelled(variable)
                yield f"{line} gives each worker another {name}, and {read.line} reads it"

    def changes(self, variable: Variable) -> list[Place]:
        """Where the crawl changes it."""
        return [place for place in self._writes(variable) if not self._connects(place, variable)]

    def is_connection(self, variable: Variable) -> bool:
        """Or anything else that each worker sets up for itself, when it first needs it."""
        return bool(self._writes(variable)) and not self.changes(variable)

    def use_of(self, variable: Variable) -> str | None:
        """Who may make data of its value, such as "shop/spider.py:12 reads it"."""
        if (
            variable.owner
            and variable.owner is self.source.spider
            and variable.name in READ_BY_SCRAPY
        ):
            return "Scrapy reads it"
        self._followed = set()
        return next((f"{place.line} reads it" for place in self._uses(variable)), None)

    def spelled(self, variable: Variable) -> str:
        return f"{variable.owner.__name__}.{variable.name}" if variable.owner else variable.name

    def is_container(self, variable: Variable) -> bool:
        owner, places = variable.owner, self.source.places.get(variable, ())
        holders: list[Any] = [self._spider] if owner is self.source.spider else []
        holders += [owner] if owner else [place.function.module for place in places]
        values = (inspect.getattr_static(holder, variable.name, None) for holder in holders)
        given = (place.given for place in places if place.is_stored)
        return any(isinstance(v, CONTAINERS) for v in values) or any(map(makes_container, given))

    def is_batch(self, variable: Variable) -> bool:
        changes = set(map(_change_at, self.source.places.get(variable, ())))
        return bool(changes & {"append", "extend", "+="}) and self.is_container(variable)

    def is_emptied(self, variable: Variable) -> bool:
        """While it crawls. Otherwise a container ends up with all of the crawl's rows."""
        names = self.source.find(ast.Name)
        aliases = (p for p in names if p.parent.name == "clear" and p.name in p.function.locals)
        places = (*self.source.places_of(variable), *aliases)
        crawling = (place for place in places if "crawl" in place.function.phases)
        return any(map(_empties, crawling))

    def is_handed_on(self, variable: Variable) -> bool:
        """Whether more is done with a container than to fill it, search it and count it."""
        places = (place for place in self.source.places_of(variable) if not _change_at(place))
        return any(not (_is_searched(place) or place.parent.name == "len") for place in places)

    # What is changed

    def _writes(self, variable: Variable) -> list[Place]:
        places = self.source.places.get(variable, [])
        # `session.add(row)` changes nothing in this process. The watcher sees what does.
        holds_data = self.is_container(variable) or any(map(_is_searched, places))
        # The project's other classes have an instance for each page as a rule.
        is_lasting = variable.owner is None or variable.owner in self.source.roles
        return [
            place
            for place in places
            if place.function.phases & {"start", "crawl"} and (change := _change_at(place))
            if holds_data or change in ("=", "+=", "next")
            if is_lasting or name_of(getattr(place.node, "value", None)) != "self"
        ]

    def _connects(self, place: Place, variable: Variable) -> bool:
        value = getattr(place.statement.node, "value", None)
        if isinstance(value, ast.Name) and len(made := list(place.assigned_to(value.id))) == 1:
            value = made[0].node
        value = value.value if isinstance(value, ast.Await) else value
        if isinstance(value, ast.Constant) and value.value is None:  # It will connect again.
            return place.function.role != "spider"
        if not (_change_at(place) == "=" and isinstance(value, ast.Call)) or makes_container(value):
            return False
        within = (self.source.variable_at(place.at(node)) for node in ast.walk(value))
        if place.at(value).inputs() & given_to(place) or variable in within:
            return False
        return _sets_up(place) or place.function.role != "spider"

    # What becomes of a value

    def _uses(self, variable: Variable) -> Iterator[Place]:
        if variable in self._followed:
            return
        self._followed.add(variable)
        changes = self.changes(variable)
        stays_in_start = changes and not any("crawl" in each.function.phases for each in changes)
        alike = {"open", "start"} if stays_in_start else {"open"}
        for place in self.source.places_of(variable):
            is_read = not place.is_stored and place.function.phases - alike
            if is_read and self.matters(place, self._kind_of(variable, place)):
                yield place

    def _kind_of(self, variable: Variable, place: Place) -> Kind:
        role = place.function.role
        if role == "spider" or (variable.owner and variable.owner is self.source.spider):
            return "data"
        if role == "plumbing":
            given = (
                each.at(each.given)
                for each in self.changes(variable)
                if each.is_stored and each.given
            )
            is_sent = place.statement.inputs() & {"headers", "cookies"}
            is_token = is_sent and any("response" in each.inputs() for each in given)
            return "data" if is_token else "plumbing"
        if self.is_batch(variable):
            is_by_row = self.is_emptied(variable) or _change_at(place) or _is_stored_by_row(place)
            return "rows" if is_by_row else "data"
        return "count" if "+=" in map(_change_at, self.source.places_of(variable)) else "data"

    def matters(self, place: Place, kind: Kind) -> bool:
        """Whether the value of this expression can reach the data."""
        if (place, kind) in self._followed:
            return False
        self._followed.add((place, kind))
        while not isinstance((parent := place.parent).node, ast.stmt):
            if is_report(parent.node):
                return False
            if type(parent.node) is ast.NamedExpr and self._receives(
                parent.at(parent.node.target), kind
            ):
                return True
            if (reads := self._reads_of_argument(place)) is not None:
                return any(self.matters(read, kind) for read in reads)
            kind, place = _kind_within(place) if kind == "rows" else kind, parent
        match parent.node:
            case ast.If() | ast.While() | ast.For():
                return self._decides(parent, kind)
            case ast.Return() if calls := self._calls_of(place):
                return any(self.matters(call, kind) for call in calls)
        if targets := self._targets(parent):
            is_target = place.node in [target.node for target in targets]
            return not is_target and any(self._receives(target, kind) for target in targets)
        return kind not in ("rows", "plumbing")

    def _reads_of_argument(self, place: Place) -> list[Place] | None:
        """None unless it is given to a method of its own class, which is called for its effect."""
        match place.parent.parent.node:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name("self"), name), args)) if (
                place.node in args
            ):
                own = [f for f in self.source.named(name) if f.owner is place.function.owner]
                position = args.index(place.node) + 1
                if (
                    len(own) == 1
                    and (names := own[0].node.args.args[position:])
                    and not own[0].node.decorator_list
                ):
                    return [each for each in own[0].find(ast.Name) if each.name == names[0].arg]
        return None

    def _targets(self, statement: Place) -> list[Place]:
        """Where a statement puts a value, if that is all that it does."""
        match statement.node:
            case ast.Assign(targets):
                return list(map(statement.at, targets))
            case ast.AugAssign(target) | ast.AnnAssign(target):
                return [statement.at(target)]
            case ast.Expr(ast.Call(ast.Attribute(_, method) as target)):
                is_flush = method in ("flush", "close") and statement.function.role == "pipeline"
                return [statement.at(target)] if method in MUTATORS or is_flush else []
        return []

    def _receives(self, target: Place, kind: Kind) -> bool:
        """Whether a value that is put there can reach the data."""
        if isinstance(target.node, ast.Tuple | ast.List):
            return any(self._receives(target.at(each), kind) for each in target.node.elts)
        root = target
        while not (variable := self.source.variable_at(root)) and hasattr(root.node, "value"):
            root = root.at(root.node.value)
        if variable and (root is target or self.is_container(variable)):
            return any(self._uses(variable)) or variable.name in READ_BY_SCRAPY
        made = (each.node for each in root.assigned_to(root.name))
        if variable is None and (root is target or any(map(makes_container, made))):
            loads = (p for p in root.function.find(ast.Name) if p.name == root.name)
            return any(self.matters(place, kind) for place in loads if not place.is_stored)
        if root.function.node.name == "process_item" and root.name in given_to(root):
            return True
        return kind not in ("rows", "plumbing")

    def _decides(self, branch: Place, kind: Kind) -> bool:
        """Whether it matters which way a branch goes."""
        statements = [*branch.node.body, *branch.node.orelse, *_skipped_by(branch)]
        if kind == "data":
            return self._acts(branch, statements)
        nodes = [node for statement in statements for node in ast.walk(statement)]
        # A batch that is full is written out, which needs no look at the item in hand.
        is_search = type(branch.node) is ast.For and branch.function.node.name == "process_item"
        seen = {name_of(node) for node in nodes if not _passes_item_on(branch.at(node))}
        sees_item = (kind == "count" or is_search) and given_to(branch) & seen
        return bool(sees_item) or any(_ends_something(branch.at(node)) for node in nodes)

    def _acts(self, place: Place, statements: Sequence[ast.stmt]) -> bool:
        """Whether they do more than report."""
        return any(self._does_something(place.at(statement)) for statement in statements)

    def _does_something(self, statement: Place) -> bool:
        if statement in self._followed:
            return False
        self._followed.add(statement)
        match statement.node:
            case ast.Pass() | ast.Return(None) | ast.Expr(ast.Constant()):
                return False
            case ast.If(_, body, orelse) | ast.For(_, _, body, orelse):
                return self._acts(statement, [*body, *orelse])
            case ast.Expr(ast.Call() as call) if is_report(call):
                return False
            case ast.Expr(ast.Call() as call) if callees := self.source.named(name_of(call)):
                return any(self._acts(Place(f, f.node), f.node.body) for f in callees)
        targets = self._targets(statement)
        return not targets or any(self._receives(target, "data") for target in targets)

    def _calls_of(self, place: Place) -> list[Place]:
        """None for a function that Scrapy calls."""
        name = place.function.node.name
        calls = [mention.parent for mention in self.source.mentions(name)]
        is_helper = all(isinstance(c.node, ast.Call) and name_of(c.node) == name for c in calls)
        return calls if is_helper and not name.startswith(("parse", "process_")) else []

    # What every worker would do, and one Scrapy does once

    def _hazards_of(self, call: Place) -> Iterator[str]:
        node, name, phases = call.node, call.name, call.function.phases
        self._followed = set()
        if signal_of(node) == "spider_idle":
            handlers = self.source.named(name_of(argument_of(node, 0, "receiver")))
            if not handlers or any(self._acts(Place(f, f.node), f.node.body) for f in handlers):
                yield f"{call.line} connects a spider_idle handler, which every worker would run"
        if name in ("get_value", "get_stats") and phases & {"crawl", "close"}:
            kind: Kind = "plumbing" if call.function.role == "plumbing" else "data"
            if "stats" in call.inputs() and self.matters(call, kind):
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

    def _set_up_differently(self) -> Iterator[tuple[Variable, str]]:
        """Such as a time or an id that every item is to have, with the line that takes it."""
        for variable, value, module in self.source.constants():
            if variable in self.source.places and _is_a_moment(value):
                yield variable, line_of(value, module)
        for variable, places in self.source.places.items():
            for place in places:
                if place.is_stored and _sets_up(place) and (given := place.given):
                    names = (name_of(node) for node in ast.walk(given))
                    if _is_a_moment(given, *(p.node for n in names for p in place.assigned_to(n))):
                        yield variable, place.line

    def _makes_data_of_a_moment(self, use: Place) -> bool:
        """Not if it only takes its date, compares it, or measures the time since."""
        self._followed = set()
        if use.is_stored or "crawl" not in use.function.phases or use.function.role == "plumbing":
            return False
        is_compared = any(isinstance(each.node, ast.Compare) for each in use.ancestors)
        if is_compared or ast.unparse(use.parent.node).endswith(f" - {ast.unparse(use.node)}"):
            return False
        is_date = isinstance(use.parent.node, ast.Attribute) and _ONLY_A_DATE.match(
            ast.unparse(use.parent.parent.node).removeprefix(ast.unparse(use.node))
        )
        return not is_date and self.matters(use, "data")


def overwrites(who: str) -> str:
    return f"{who} writes a file anew, and each worker would overwrite the others'"


def is_report(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    file = next((each.value for each in node.keywords if each.arg == "file"), None)
    if name_of(file or getattr(node.func, "value", None)) in ("stdout", "stderr"):
        return True
    is_of_math = ast.unparse(node.func).startswith(("math.", "np."))
    return name_of(node) in _REPORTS and not (file or is_of_math)


def _change_at(place: Place) -> str | None:
    """How the variable at this place is changed: "=", "+=", "[]", "next", or a method's name."""
    parent = place.parent.node
    if place.is_stored or (place.name == "setattr" and isinstance(place.node, ast.Call)):
        is_sum = isinstance(getattr(parent, "value", None), ast.BinOp)
        return "+=" if isinstance(parent, ast.AugAssign) or is_sum else "="
    if isinstance(parent, ast.Call) and name_of(parent) == "next" and place.node in parent.args[:1]:
        return "next"
    change = None
    for each in place.ancestors:
        inner = getattr(each.node, "func", None) or getattr(each.node, "value", None)
        if inner is not place.node or isinstance(each.node, ast.stmt) or each.name == "copy":
            break
        change, place = (
            "[]" if each.is_stored else each.name if each.name in MUTATORS else change,
            each,
        )
    return change


def makes_container(node: ast.AST | None) -> bool:
    return isinstance(node, _LITERALS) or name_of(node) in _MAKES_CONTAINER


def _empties(place: Place) -> bool:
    """Not `if key not in rows: rows[key] = []`."""
    tests = (each.node.test for each in place.ancestors if isinstance(each.node, ast.If))
    is_new = any(isinstance(node, ast.NotIn) for test in tests for node in ast.walk(test))
    return _change_at(place) in ("=", "[]", "clear", "pop", "popleft") and not is_new


def _sets_up(place: Place) -> bool:
    """Whether it is assigned as the worker opens, or when it is first needed."""
    tests = (each.node.test for each in place.ancestors if isinstance(each.node, ast.If))
    return "open" in place.function.phases or any(place.name in ast.unparse(t) for t in tests)


def _is_stored_by_row(rows: Place) -> bool:
    """Or only counted."""
    parent = rows.parent
    is_plain = isinstance(parent.node, ast.For | ast.comprehension | ast.If | ast.UnaryOp)
    return is_plain or parent.name == "len" or bool(_TAKES_ROWS.search(parent.name))


def _is_searched(place: Place) -> bool:
    test = place.parent.node
    is_test = isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.In | ast.NotIn)
    return is_test and test.left is not place.node


def _kind_within(rows: Place) -> Kind:
    """Rows that are searched, summed or sorted are more than a batch."""
    parent = rows.parent
    index = parent.node.slice if isinstance(parent.node, ast.Subscript) else None
    is_scanned = isinstance(parent.node, ast.comprehension) and (
        isinstance(parent.parent.node, ast.DictComp | ast.SetComp)
        or parent.parent.parent.name in ("any", "all", "next")
    )
    if _is_searched(rows) or is_scanned or parent.name in _SUMMARIES or type(index) is ast.UnaryOp:
        return "data"
    return "size" if parent.name == "len" else "rows"


def given_to(place: Place) -> set[str]:
    """The parameters that differ from call to call."""
    return set(place.function.parameters) - {"self", "cls", "spider", "crawler"}


def _skipped_by(branch: Place) -> Iterator[ast.stmt]:
    """The statements that a jump from anywhere within the branch may leave out."""
    jumps = {type(node) for node in ast.walk(branch.node)} & {ast.Return, ast.Continue, ast.Break}
    for block in branch.ancestors if jumps else ():
        is_loop = isinstance(block.node, ast.For | ast.AsyncFor | ast.While)
        for each in ast.iter_child_nodes(block.node):
            if isinstance(each, ast.stmt) and (is_loop or each.lineno > branch.node.lineno):
                yield each
        if is_loop and ast.Return not in jumps:
            return


def _passes_item_on(place: Place) -> bool:
    """Whether it is returned here as it is at the function's end."""
    last = place.function.node.body[-1]
    is_returned = type(place.node) is ast.Name and type(place.parent.node) is ast.Return
    return is_returned and ast.dump(place.parent.node) == ast.dump(last)


def _ends_something(place: Place) -> bool:
    if isinstance(node := place.node, ast.Raise) and node.exc:
        raised = place.function.value_of(getattr(node.exc, "func", node.exc))
        is_named = name_of(node.exc) in [each.__name__ for each in _ENDINGS]
        return is_named or (inspect.isclass(raised) and issubclass(raised, _ENDINGS))
    return isinstance(node, ast.Attribute) and "engine.close_spider" in ast.unparse(node)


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
