"""Which variables a crawl changes, and whether their values reach its data, going by its source.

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

from .source import Function, Place, Project, Role, Source, Variable, name_of, own_bases

# What a value is to the code that reads it. `rows` are a pipeline's batch, and `size` is how many
# those are. `count` is a pipeline's counter. `plumbing` is such as the proxy whose turn it is.
Kind = Literal["data", "rows", "size", "count", "plumbing"]


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_CONTAINERS = (list, dict, set, deque)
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
_READ_BY_SCRAPY = words(
    "allowed_domains handle_httpstatus_list user_agent http_user http_pass http_auth_domain "
    "download_delay download_timeout download_maxsize _rules _compile_rules _cbs _follow"
)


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

    def changes(self, variable: Variable) -> list[Place]:
        """Where the crawl changes it."""
        return [place for place in self._writes(variable) if not self._connects(place, variable)]

    def is_connection(self, variable: Variable) -> bool:
        """Or anything else that each worker sets up for itself, when it first needs it."""
        return bool(self._writes(variable)) and not self.changes(variable)

    def use_of(self, variable: Variable) -> str | None:
        """Who may make data of its value, such as "shop/spider.py:12 reads it"."""
        if self._is_of_spider(variable) and variable.name in _READ_BY_SCRAPY:
            return "Scrapy reads it"
        self._followed = set()
        return next((f"{place.line} reads it" for place in self._uses(variable)), None)

    def reaches_data(self, place: Place, kind: Kind) -> bool:
        """Whether the value of this expression can."""
        self._followed = set()
        return self._matters(place, kind)

    def only_reports(self, function: Function) -> bool:
        self._followed = set()
        return not self._acts(Place(function, function.node), function.node.body)

    def spelled(self, variable: Variable) -> str:
        return f"{variable.owner.__name__}.{variable.name}" if variable.owner else variable.name

    def is_container(self, variable: Variable) -> bool:
        owner, places = variable.owner, self.source.places.get(variable, ())
        holders: list[Any] = [self._spider] if self._is_of_spider(variable) else []
        holders += [owner] if owner else [place.function.module for place in places]
        values = (inspect.getattr_static(holder, variable.name, None) for holder in holders)
        given = (place.given for place in places if place.is_stored)
        return any(isinstance(v, _CONTAINERS) for v in values) or any(map(makes_container, given))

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

    def _is_of_spider(self, variable: Variable) -> bool:
        return variable.owner is not None and variable.owner is self.source.spider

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
        return sets_up(place) or place.function.role != "spider"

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
            if is_read and self._matters(place, self._kind_of(variable, place)):
                yield place

    def _kind_of(self, variable: Variable, place: Place) -> Kind:
        role = place.function.role
        if role == "spider" or self._is_of_spider(variable):
            return "data"
        if role == "plumbing":
            given = (p.at(p.given) for p in self.changes(variable) if p.is_stored and p.given)
            is_sent = place.statement.inputs() & {"headers", "cookies"}
            is_token = is_sent and any("response" in each.inputs() for each in given)
            return "data" if is_token else "plumbing"
        if self.is_batch(variable):
            is_by_row = self.is_emptied(variable) or _change_at(place) or _is_stored_by_row(place)
            return "rows" if is_by_row else "data"
        return "count" if "+=" in map(_change_at, self.source.places_of(variable)) else "data"

    def _matters(self, place: Place, kind: Kind) -> bool:
        if (place, kind) in self._followed:
            return False
        self._followed.add((place, kind))
        while not isinstance((parent := place.parent).node, ast.stmt):
            if is_report(parent.node):
                return False
            is_walrus = type(parent.node) is ast.NamedExpr
            if is_walrus and self._receives(parent.at(parent.node.target), kind):
                return True
            if (reads := self._reads_of_argument(place)) is not None:
                return any(self._matters(read, kind) for read in reads)
            kind, place = _kind_within(place) if kind == "rows" else kind, parent
        match parent.node:
            case ast.If() | ast.While() | ast.For():
                return self._decides(parent, kind)
            case ast.Return() if calls := self._calls_of(place):
                return any(self._matters(call, kind) for call in calls)
        if targets := self._targets(parent):
            is_target = place.node in [target.node for target in targets]
            return not is_target and any(self._receives(target, kind) for target in targets)
        return kind not in ("rows", "plumbing")

    def _reads_of_argument(self, place: Place) -> list[Place] | None:
        """None unless it is given to a method of its own class, which is called for its effect."""
        match place.parent.parent.node:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name("self"), name), args)):
                own = [f for f in self.source.named(name) if f.owner is place.function.owner]
                if place.node in args and len(own) == 1 and not own[0].node.decorator_list:
                    for parameter in own[0].node.args.args[args.index(place.node) + 1 :]:
                        return [p for p in own[0].find(ast.Name) if p.name == parameter.arg]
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
            return any(self._uses(variable)) or variable.name in _READ_BY_SCRAPY
        made = (each.node for each in root.assigned_to(root.name))
        if variable is None and (root is target or any(map(makes_container, made))):
            loads = (p for p in root.function.find(ast.Name) if p.name == root.name)
            return any(self._matters(place, kind) for place in loads if not place.is_stored)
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
        if each.is_stored or each.name in MUTATORS:
            change = "[]" if each.is_stored else each.name
        place = each
    return change


def makes_container(node: ast.AST | None) -> bool:
    return isinstance(node, _LITERALS) or name_of(node) in _MAKES_CONTAINER


def _empties(place: Place) -> bool:
    """Not `if key not in rows: rows[key] = []`."""
    tests = (each.node.test for each in place.ancestors if isinstance(each.node, ast.If))
    is_new = any(isinstance(node, ast.NotIn) for test in tests for node in ast.walk(test))
    return _change_at(place) in ("=", "[]", "clear", "pop", "popleft") and not is_new


def sets_up(place: Place) -> bool:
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
