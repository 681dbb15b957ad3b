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
from scrapy.utils.misc import load_object

from .source import Place, Project, Role, Source, Variable, name_of, own_bases, signal_of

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
_SUMMARIES = words("sorted sort reversed set Counter sum min max index count DataFrame")
_ENDINGS = words("DropItem IgnoreRequest CloseSpider")
READ_BY_SCRAPY = words(
    "allowed_domains handle_httpstatus_list user_agent http_user http_pass http_auth_domain "
    "download_delay download_timeout download_maxsize _rules _compile_rules _cbs _follow"
)
_UNREPEATABLE = words("now utcnow time time_ns uuid1 uuid4 token_hex random randint")
_ONLY_A_DATE = re.compile(r"\.(date\(\)|year|month|day)|strftime\('((?!%[HIMSTXcfs])[^'])*'\)")
_WRITES_A_FILE = words(
    "write_text write_bytes to_csv to_json to_excel to_parquet to_pickle ExcelWriter Workbook save"
)
_DELETES = words("drop drop_all drop_collection delete_many flushdb rmtree truncate unlink")
_DELETING_SQL = re.compile(r"\b(drop\s+table|truncate\s|delete\s+from)", re.IGNORECASE)
_MODE = re.compile("'([rwax])[bt+]*'")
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
        for place in self.source.find(ast.Assign):
            yield from self._set_up_differently(place)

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
        value = value.value if isinstance(value, ast.Await) else value
        if not (_change_at(place) == "=" and isinstance(value, ast.Call)) or makes_container(value):
            return False
        within = (self.source.variable_at(place.at(node)) for node in ast.walk(value))
        if place.at(value).inputs() & given_to(place) or variable in within:
            return False
        tests = (each.node.test for each in place.ancestors if isinstance(each.node, ast.If))
        is_lazy = any(variable.name in ast.unparse(test) for test in tests)
        return is_lazy or place.function.role != "spider" or "open" in place.function.phases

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
            return "plumbing"
        if self.is_batch(variable):
            return "rows"
        return "count" if "+=" in map(_change_at, self.source.places_of(variable)) else "data"

    def matters(self, place: Place, kind: Kind) -> bool:
        """Whether the value of this expression can reach the data."""
        if (place, kind) in self._followed:
            return False
        self._followed.add((place, kind))
        while not isinstance((parent := place.parent).node, ast.stmt):
            if is_report(parent.node):
                return False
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
        return kind not in ("rows", "plumbing")

    def _decides(self, branch: Place, kind: Kind) -> bool:
        """Whether it matters which way a branch goes."""
        statements = [*branch.node.body, *branch.node.orelse]
        if any(isinstance(each, ast.Return | ast.Continue | ast.Break) for each in statements):
            later = ast.iter_child_nodes(branch.parent.node)
            statements += [
                s for s in later if isinstance(s, ast.stmt) and s.lineno > branch.node.lineno
            ]
        if kind == "data":
            return self._acts(branch, statements)
        nodes = [node for statement in statements for node in ast.walk(statement)]
        # A batch that is full is written out, which needs no look at the item in hand.
        sees_item = kind == "count" and not given_to(branch).isdisjoint(map(name_of, nodes))
        return sees_item or any(map(_ends_something, nodes))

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
        if signal_of(node) == "spider_idle" and node.args:
            handlers = self.source.named(name_of(node.args[0]))
            if not handlers or any(self._acts(Place(f, f.node), f.node.body) for f in handlers):
                yield f"{call.line} connects a spider_idle handler, which every worker would run"
        if name in ("get_value", "get_stats") and "crawl" in phases:
            kind: Kind = "plumbing" if call.function.role == "plumbing" else "data"
            if "stats" in call.inputs() and self.matters(call, kind):
                yield f"{call.line} reads Scrapy's stats, of which each worker has its own"
        is_once = bool(phases & {"open", "close"})
        if is_once and "engine" in call.inputs() and re.search("crawl|itemproc|process_", name):
            yield f"{call.line} gives the engine a request or an item, and every worker would"
        if is_once and _deletes(call):
            yield f"{call.line} deletes stored data, which another worker may have just written"
        if (path := _overwritten_by(call)) and not path & _OF_ONE_WORKER:
            is_for_one_page = "crawl" in phases and path & given_to(call)
            if not is_for_one_page and phases != {"start"}:
                yield overwrites(call.line)

    def _set_up_differently(self, place: Place) -> Iterator[str]:
        """Such as a time or an id that every item is to have."""
        value, variable = place.node.value, self.source.variable_at(place.at(place.node.targets[0]))
        called = {name_of(node) for node in ast.walk(value) if isinstance(node, ast.Call)}
        if not (variable and "open" in place.function.phases and called & _UNREPEATABLE):
            return
        for use in (
            self.source.places[variable] if not _ONLY_A_DATE.search(ast.unparse(value)) else ()
        ):
            self._followed = set()
            is_compared = any(isinstance(each.node, ast.Compare) for each in use.ancestors)
            is_used = "crawl" in use.function.phases and use.function.role != "plumbing"
            if is_used and not (use.is_stored or is_compared) and self.matters(use, "data"):
                name = self.spelled(variable)
                yield f"{place.line} gives each worker another {name}, and {use.line} reads it"


def overwrites(who: str) -> str:
    return f"{who} writes a file anew, and each worker would overwrite the others'"


def is_report(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call) or any(each.arg == "file" for each in node.keywords):
        return False
    return name_of(node) in _REPORTS and not ast.unparse(node.func).startswith(("math.", "np."))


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
        if inner is not place.node or isinstance(each.node, ast.stmt):
            break
        change, place = (
            "[]" if each.is_stored else each.name if each.name in MUTATORS else change,
            each,
        )
    return change


def makes_container(node: ast.AST | None) -> bool:
    return isinstance(node, _LITERALS) or name_of(node) in _MAKES_CONTAINER


def _is_searched(place: Place) -> bool:
    test = place.parent.node
    is_test = isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.In | ast.NotIn)
    return is_test and test.left is not place.node


def _kind_within(rows: Place) -> Kind:
    """Rows that are searched, summed or sorted are more than a batch."""
    parent = rows.parent
    index = parent.node.slice if isinstance(parent.node, ast.Subscript) else None
    if (
        _is_searched(rows)
        or parent.name in _SUMMARIES
        or isinstance(index, ast.Constant | ast.UnaryOp)
    ):
        return "data"
    return "size" if parent.name == "len" else "rows"


def given_to(place: Place) -> set[str]:
    """The parameters that differ from call to call."""
    return set(place.function.parameters) - {"self", "cls", "spider", "crawler"}


def _ends_something(node: ast.AST) -> bool:
    if isinstance(node, ast.Raise):
        return name_of(node.exc) in _ENDINGS
    return isinstance(node, ast.Attribute) and "engine.close_spider" in ast.unparse(node)


def _deletes(call: Place) -> bool:
    is_of_os = ast.unparse(call.node.func) in ("os.remove", "os.rename", "os.replace")
    texts = [ast.unparse(each) for each in call.node.args[:1]]
    texts += [ast.unparse(value.node) for text in texts for value in call.assigned_to(text)]
    is_sql = call.name.startswith("execute") and any(map(_DELETING_SQL.search, texts))
    is_pandas = call.name == "to_sql" and "'replace'" in ast.unparse(call.node)
    return is_of_os or is_sql or is_pandas or call.name in _DELETES


def _overwritten_by(call: Place) -> set[str]:
    """The names that go into the path of the file that it writes anew. Empty if it writes none."""
    node = call.node
    given = [*node.args[:2], *(each.value for each in node.keywords if each.arg == "mode")]
    modes = {mode[1] for each in given if (mode := _MODE.fullmatch(ast.unparse(each)))}
    is_writer = call.name in _WRITES_A_FILE and node.args and "a" not in modes
    if not (is_writer or (call.name == "open" and "w" in modes)):
        return set()
    is_of_path = (
        call.name.startswith("write_") or not node.args or _MODE.match(ast.unparse(given[0]))
    )
    return call.at(node.func if is_of_path else node.args[0]).inputs()
