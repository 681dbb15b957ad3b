"""The part of a project's source that a spider can reach: its functions, when each of them runs,
and where they touch what outlives a request. state.py and hazards.py draw the conclusions."""

from __future__ import annotations

import ast
import inspect
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NamedTuple

# Every worker opens and closes, one of them starts, and any may be the one to crawl a page.
Phase = Literal["open", "start", "crawl", "close"]
# A spider middleware counts as the spider. Downloader middlewares and extensions are plumbing.
Role = Literal["spider", "pipeline", "plumbing"]

_OPENING = ("__init__", "from_crawler", "from_settings", "update_settings", "open_spider")
# By the name of a method, or of the signal that it is connected to.
_PHASES: dict[str, Phase] = {
    **dict.fromkeys((*_OPENING, "spider_opened", "engine_started"), "open"),
    **dict.fromkeys(("start", "start_requests"), "start"),
    **dict.fromkeys(("parse", "process_item"), "crawl"),
    **dict.fromkeys(("closed", "close_spider", "spider_closed", "engine_stopped"), "close"),
}
_LIBRARIES = {"scrapy", "scrapy_redis", "twisted", "_fleet", *sys.stdlib_module_names}
_ALL_VARIABLES = ("vars", "globals", "__dict__")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Variable(NamedTuple):
    """An attribute of a class or its instances. With no `owner`, a global of any module."""

    owner: type | None
    name: str


@dataclass(eq=False)
class Function:
    """`owner` is what its `self` stands for. Functions within it count as part of it."""

    node: ast.FunctionDef | ast.AsyncFunctionDef
    module: ModuleType
    owner: type | None
    role: Role
    phases: set[Phase] = field(default_factory=set)

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.node) for child in ast.iter_child_nodes(node)}

    @cached_property
    def parameters(self) -> list[str]:
        return [node.arg for node in ast.walk(self.node.args) if isinstance(node, ast.arg)]

    @cached_property
    def locals(self) -> set[str]:
        names = {place.name for place in self.find(ast.Name) if place.is_stored}
        declared = {
            name for node in self.parents if type(node) is ast.Global for name in node.names
        }
        return (names | {node.arg for node in self.parents if type(node) is ast.arg}) - declared

    def find(self, kind: Any) -> Iterator[Place]:
        return (Place(self, node) for node in self.parents if isinstance(node, kind))

    def value_of(self, node: ast.AST) -> Any:
        """What a global name or a dotted path stands for, without running any code."""
        if isinstance(node, ast.Name) and node.id not in self.locals:
            return vars(self.module).get(node.id)
        if isinstance(node, ast.Attribute) and inspect.ismodule(base := self.value_of(node.value)):
            return vars(base).get(node.attr)
        return None


class Place(NamedTuple):
    function: Function
    node: Any

    @property
    def name(self) -> str:
        return name_of(self.node)

    @property
    def is_stored(self) -> bool:
        return isinstance(getattr(self.node, "ctx", None), ast.Store | ast.Del)

    @property
    def parent(self) -> Place:
        return self.at(self.function.parents[self.node])

    @property
    def ancestors(self) -> Iterator[Place]:
        node = self.node
        while node := self.function.parents.get(node):
            yield self.at(node)

    @property
    def statement(self) -> Place:
        return next(each for each in (self, *self.ancestors) if isinstance(each.node, ast.stmt))

    @property
    def given(self) -> ast.AST | None:
        """The expression that is assigned here."""
        holder, value = self.parent.node, getattr(self.statement.node, "value", None)
        if isinstance(holder, ast.Tuple) and isinstance(value, ast.Tuple):
            return dict(zip(holder.elts, value.elts, strict=False)).get(self.node)
        return value or getattr(self.statement.node, "iter", None)

    @property
    def line(self) -> str:
        return line_of(self.node, self.function.module)

    def at(self, node: ast.AST) -> Place:
        return Place(self.function, node)

    def inputs(self) -> set[str]:
        """Every name that goes into this expression, also by way of the function's locals."""
        found: set[str] = set()
        pending = [self.node]
        while pending:
            for name in set(map(name_of, ast.walk(pending.pop()))) - found:
                found.add(name)
                pending += [each.node for each in self.assigned_to(name)]
        return found

    def texts(self) -> Iterator[str]:
        """The strings in this expression, also those that it names."""
        function = self.function
        for node in ast.walk(self.node):
            value = node.value if isinstance(node, ast.Constant) else function.value_of(node)
            if isinstance(node, ast.Attribute) and name_of(node.value) in ("self", "cls"):
                value = inspect.getattr_static(function.owner, node.attr, None)
            if isinstance(value, str):
                yield value
            for given in self.assigned_to(node.id) if isinstance(node, ast.Name) else ():
                constants = (n.value for n in ast.walk(given.node) if isinstance(n, ast.Constant))
                yield from (each for each in constants if isinstance(each, str))

    def assigned_to(self, local: str) -> Iterator[Place]:
        for place in self.function.find(ast.Name) if local in self.function.locals else ():
            if place.name == local and place.is_stored and (value := place.given):
                yield self.at(value)


class Project:
    """Tells the project's own modules from those of libraries, which may be in its folder too."""

    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)

    @cached_property
    def _libraries(self) -> set[str]:
        packages = metadata.distributions(path=[self._folder])
        files = (file for package in packages for file in package.files or ())
        return _LIBRARIES | {file.parts[0].removesuffix(".py") for file in files}

    def has(self, thing: Any) -> bool:
        """For a module, or a class or function of one."""
        module = thing if inspect.ismodule(thing) else _module_of(thing)
        names = vars(module) if inspect.ismodule(module) else {}
        is_here = str(names.get("__file__")).startswith(self._folder)
        return is_here and names["__name__"].partition(".")[0] not in self._libraries


class Source:
    """`roles` has the spider's class, if any, and then its components."""

    def __init__(self, project: Project, roles: Mapping[type, Role]) -> None:
        self.project, self.roles = project, roles
        self.spider = next((cls for cls in roles if hasattr(cls, "custom_settings")), None)
        self.functions: list[Function] = []
        self.lacks_source = False
        self._owners = {base: cls for cls in reversed([*roles]) for base in own_bases(cls)}
        self._reached: set[int] = set()
        for cls, role in roles.items():
            self._reach(cls, role)
        for function in self.functions:
            function.phases = self._phases_of(function, set())

    def owner_of(self, cls: type) -> type:
        """A spider or a component stands for its base classes too."""
        return self._owners.get(cls, cls)

    def find(self, kind: Any) -> Iterator[Place]:
        return (place for function in self.functions for place in function.find(kind))

    def named(self, name: str) -> list[Function]:
        return [function for function in self.functions if function.node.name == name]

    def mentions(self, name: str) -> list[Place]:
        return self._by_name.get(name, [])

    @cached_property
    def places(self) -> dict[Variable, list[Place]]:
        found: dict[Variable, list[Place]] = defaultdict(list)
        for place in self.find(ast.Name | ast.Attribute | ast.Call):
            if variable := self.variable_at(place):
                found[variable].append(place)
        return {v: sorted(places, key=lambda p: p.node.lineno) for v, places in found.items()}

    def places_of(self, variable: Variable) -> list[Place]:
        """Any `x.name` may lead to the attribute of a helper, as the type of `x` is not known."""
        is_of_helper = variable.owner and variable.owner not in self.roles
        mentions = self.mentions(variable.name) if is_of_helper else []
        others = (p for p in mentions if type(p.node) is ast.Attribute and not self.variable_at(p))
        return [*self.places.get(variable, ()), *others]

    def constants(self) -> Iterator[tuple[Variable, ast.expr, ModuleType]]:
        """What is assigned in the body of a class or a module, when that is imported."""
        for module in dict.fromkeys(function.module for function in self.functions):
            bodies: list[tuple[type | None, Any]] = [(None, _tree_of(module))]
            bodies += [
                (owner, _definitions(module).get(cls.__name__))
                for cls, owner in self._owners.items()
                if _module_of(cls) is module
            ]
            for owner, definition in bodies:
                for statement in getattr(definition, "body", ()):
                    match statement:
                        case ast.Assign([target], value) | ast.AnnAssign(target, _, value) if value:
                            yield Variable(owner, name_of(target)), value, module

    @cached_property
    def has_blind_spots(self) -> bool:
        """Whether a variable may be read without being named."""
        lookups = (mention.parent for mention in self.mentions("getattr"))
        is_dynamic = any(not self.variable_at(lookup) for lookup in lookups)
        return self.lacks_source or is_dynamic or any(map(self.mentions, _ALL_VARIABLES))

    def variable_at(self, place: Place) -> Variable | None:
        match place.node:
            case _ if self._holder_at(place):
                return None
            case ast.Name(name) if name not in place.function.locals:
                return Variable(None, name)
            case ast.Attribute(base, name) | ast.Call(
                ast.Name("getattr" | "hasattr" | "setattr"), [base, ast.Constant(str(name)), *_]
            ):
                holder = self._holder_at(place.at(base))
                return holder and Variable(holder if inspect.isclass(holder) else None, name)
        return None

    def _holder_at(self, place: Place) -> Any:
        """The class or module whose attributes this expression leads to, if any."""
        match place.node:
            case ast.Name("self" | "cls"):
                return place.function.owner
            case ast.Name("spider") | ast.Attribute(attr="spider"):
                return self.spider
            case ast.Attribute(base, "__class__") | ast.Call(ast.Name("type"), [base]):
                return self._holder_at(place.at(base))
        value = place.function.value_of(place.node)
        if inspect.isclass(value):
            return self.owner_of(value)
        return value if inspect.ismodule(value) else None

    @cached_property
    def _by_name(self) -> dict[str, list[Place]]:
        found: dict[str, list[Place]] = defaultdict(list)
        for place in self.find(ast.Name | ast.Attribute):
            found[place.name].append(place)
        return found

    def _phases_of(self, function: Function, asking: set[Function]) -> set[Phase]:
        """A helper runs when its callers do. Whatever is passed on, or never named, may crawl."""
        if phase := _PHASES.get(function.node.name):
            return {phase}
        if function in asking:
            return set()
        asking.add(function)
        phases: set[Phase] = set()
        for mention in self.mentions(function.node.name):
            call = mention.parent.node
            if isinstance(call, ast.Call) and call.func is mention.node:
                phases |= self._phases_of(mention.function, asking)
            else:
                phases.add(_PHASES.get(signal_of(call), "crawl"))
        return phases or {"crawl"}

    def _reach(self, thing: Any, role: Role) -> None:
        is_class = inspect.isclass(thing)
        overridden: set[str] = set()
        named: list[Any] = []
        for each in own_bases(thing) if is_class else [thing]:
            module = _module_of(each)
            if module is None or id(each) in self._reached:
                continue
            self._reached.add(id(each))
            if (node := _definitions(module).get(each.__name__)) is None:
                self.lacks_source |= is_class
                continue
            owner = self.owner_of(each) if is_class else None
            for member in node.body if isinstance(node, ast.ClassDef) else [node]:
                if isinstance(member, _FUNCTIONS) and member.name not in overridden:
                    self.functions.append(Function(member, module, owner, role))
                    if not _calls_its_base(member):
                        overridden.add(member.name)
            named += self._named_in(node, module)
        for each in named:
            self._reach(each, role)

    def _named_in(self, definition: ast.AST, module: ModuleType) -> Iterator[Any]:
        """The project's classes and functions, also those behind a decorator or an instance."""
        nodes = list(ast.walk(definition))
        values = [vars(module).get(node.id) for node in nodes if isinstance(node, ast.Name)]
        attributes = sorted({node.attr for node in nodes if isinstance(node, ast.Attribute)})
        for other in {id(v): v for v in values if inspect.ismodule(v)}.values():
            values += map(vars(other).get, attributes) if self.project.has(other) else ()
        for value in values:
            value = inspect.getattr_static(value, "__wrapped__", value)
            thing = value if inspect.isclass(value) or inspect.isfunction(value) else type(value)
            if self.project.has(thing) and thing not in self.roles:
                yield thing


def own_bases(cls: type) -> list[type]:
    """The class and its bases, without those of Scrapy and Python."""
    return [base for base in cls.__mro__ if base.__module__.partition(".")[0] not in _LIBRARIES]


def name_of(node: ast.AST | None) -> str:
    """The last name in `a`, `a.b` or `a.b()`."""
    node = node.func if isinstance(node, ast.Call) else node
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def line_of(node: Any, module: ModuleType) -> str:
    return f"{module.__name__.replace('.', '/')}.py:{node.lineno}"


def argument_of(call: ast.Call, position: int, *keywords: str) -> ast.expr | None:
    named = (each.value for each in call.keywords if each.arg in keywords)
    return next(iter(call.args[position:]), None) or next(named, None)


def signal_of(node: ast.AST) -> str:
    """The signal's name, if this is a call that connects a handler."""
    if not (isinstance(node, ast.Call) and name_of(node) == "connect"):
        return ""
    return name_of(argument_of(node, 1, "signal"))


def _calls_its_base(method: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    named = (node for node in ast.walk(method) if name_of(node) == method.name)
    return any(name_of(getattr(node, "value", None)) not in ("", "self") for node in named)


def _module_of(thing: Any) -> ModuleType | None:
    return sys.modules.get(str(getattr(thing, "__module__", "")))


@cache
def _tree_of(module: ModuleType) -> ast.Module:
    """Empty if it has no source."""
    try:
        return ast.parse(inspect.getsource(module))
    except (OSError, TypeError, SyntaxError):
        return ast.parse("")


@cache
def _definitions(module: ModuleType) -> dict[str, Any]:
    """Its functions and its classes."""
    tree = _tree_of(module)
    classes = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    functions = [node for node in tree.body if isinstance(node, _FUNCTIONS)]
    return {node.name: node for node in (*classes, *functions)}
