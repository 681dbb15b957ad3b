"""Watches a worker of a shared run for what the spider's source did not give away: variables that
change, and what a request loses on its way through Redis. The run then begins again on one worker.
"""

import inspect
import io
import itertools
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from types import MethodType, SimpleNamespace
from typing import Any, NamedTuple

from scrapy import Item, Request, Spider
from scrapy.crawler import Crawler

from ...store.advice import OVERRULE, on_one_worker
from ...store.crawl.results import WorkResult
from ..compat.components import running_components
from ..probe.hazards import overwrites
from ..probe.source import Project, Variable, own_bases
from ..probe.state import State
from .claims import Claim, Claims

# Beyond these, a change shows only if it changes a length.
MAX_DEPTH, MAX_ELEMENTS = 5, 1000
# A look at the variables is followed by a pause this many times as long.
PAUSE_PER_LOOK = 100
_MAX_NAMES = 500
_PLAIN = {str, int, float, bool, bytes, type(None)}
_OF_ANY_REQUEST = {*getattr(Request("data:,"), "__dict__", ())}


class Contents:
    """Sums up values, so that they can be compared later. `seen` has each mutable one by its id."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self.seen: dict[int, Any] = {}

    def digest(self, value: Any, depth: int = MAX_DEPTH) -> Any:
        if (kind := type(value)) in _PLAIN:
            return value
        if (parts := self.parts_of(value)) is None:
            if kind.__module__ == "builtins" and hasattr(kind, "__length_hint__"):  # An iterator.
                return kind, value.__length_hint__()
            is_comparable = issubclass(kind, Hashable) and kind.__eq__ is not object.__eq__
            return repr(value) if kind is itertools.count else value if is_comparable else kind
        if depth and id(value) not in self.seen:
            self.seen[id(value)] = kind  # It may hold itself.
            first = list(itertools.islice(parts, MAX_ELEMENTS))
            size = len(value) if issubclass(kind, list | set | dict | deque) else 0
            self.seen[id(value)] = size, [self.digest(part, depth - 1) for part in first]
        return self.seen[id(value)] if depth else kind

    def parts_of(self, value: Any) -> Iterable[Any] | None:
        """None for what is not looked into, such as a connection."""
        kind = type(value)
        if issubclass(kind, dict | Item):
            return itertools.chain.from_iterable(value.items())
        if issubclass(kind, list | tuple | set | deque | bytearray):
            return list(itertools.islice(value, MAX_ELEMENTS))
        if kind is SimpleNamespace or (self._project.has(kind) and not issubclass(kind, Spider)):
            return itertools.chain.from_iterable(attributes_of(value).items())
        return None


class Variables:
    """Those of the spider, its components, their classes and the project's modules."""

    def __init__(self, state: State, instances: Iterable[Any]) -> None:
        self._state, self._source = state, state.source
        self._instances = [each for each in instances if type(each) in self._source.roles]
        self._before: dict[int, dict[str, Any]] = {}
        self._harmless: set[Variable] = set()
        self._modules: list[Any] = []
        self._modules_among = 0
        self.contents = Contents(self._source.project)

    def hazards(self) -> Iterator[str]:
        """The first call notes how the variables are, and later ones look for changes."""
        self.contents = contents = Contents(self._source.project)
        for holder, owner, values in self._holders():
            names = [
                n for n in values if n[:2] != "__" and Variable(owner, n) not in self._harmless
            ]
            now = {name: contents.digest(values[name]) for name in names}
            before = self._before.setdefault(id(holder), now)
            for name in names if before is now else ():
                if _is_written_anew(values[name]):
                    yield overwrites(self._state.spelled(Variable(owner, name)))
            for name in [n for n in names if n not in before or [before[n]] != [now[n]]]:
                if inspect.isfunction(holder):
                    yield f"{holder.__qualname__} keeps something from one call to the next"
                elif use := self._use_of(variable := Variable(owner, name)):
                    yield f"{self._state.spelled(variable)} changed as it crawled, and {use}"
                else:
                    self._harmless.add(variable)

    def _use_of(self, variable: Variable) -> str | None:
        is_cached = isinstance(getattr(variable.owner, variable.name, None), cached_property)
        if is_cached or self._state.is_connection(variable):
            return None
        may_be_hidden = variable not in self._source.places and self._source.has_blind_spots
        return self._state.use_of(variable) or ("it may be read" if may_be_hidden else None)

    def _holders(self) -> Iterator[tuple[Any, type | None, dict[str, Any]]]:
        source, project = self._source, self._source.project
        for instance in self._instances:
            values = attributes_of(instance)
            if source.roles[type(instance)] == "pipeline":  # Its batch may be in a helper.
                for name in [name for name in values if project.has(type(values[name]))]:
                    helper = values.pop(name)
                    yield helper, type(helper), attributes_of(helper)
            yield instance, type(instance), values
        if len(sys.modules) != self._modules_among:
            self._modules_among = len(sys.modules)
            self._modules = list(filter(project.has, list(sys.modules.values())))
        things = {id(base): base for cls in source.roles for base in own_bases(cls)}
        for module in self._modules:
            values = dict(vars(module))
            yield module, None, {n: v for n, v in values.items() if not inspect.ismodule(v)}
            things |= {id(v): v for v in values.values() if inspect.isclass(v) and project.has(v)}
        for cls in things.values():
            yield cls, source.owner_of(cls), dict(vars(cls))
        for variable, places in source.places.items():
            made = None if variable.owner else places[0].function.value_of(places[0].node)
            if inspect.isfunction(made) and made.__closure__ and project.has(made):
                yield made, None, _kept_by(made)
        for function in source.functions:
            holder = function.owner or function.module
            if inspect.isfunction(made := inspect.getattr_static(holder, function.node.name, None)):
                yield made, None, _kept_by(made)


class _Carried(NamedTuple):
    """A mutable value in a request, with its digest down to `depth` when it was first seen."""

    name: str
    value: Any
    depth: int
    digest: Any


class Watcher:
    def __init__(
        self, crawler: Crawler, state: State, claims: Claims, decode: Callable[[bytes], Request]
    ) -> None:
        self._crawler, self._state, self._claims, self._decode = crawler, state, claims, decode
        self._variables: Variables | None = None
        self._due = 0.0
        self._has_found = False
        self._sent: dict[Claim | None, dict[int, _Carried]] = {}
        self._told: set[tuple[str, str]] = set()

    def begin(self) -> None:
        """Call it once all is set up, and before the first request."""
        instances = [self._crawler.spider, *running_components(self._crawler)]
        self._variables = Variables(self._state, instances)
        self.look()
        self._due = 0

    def tick(self) -> None:
        if time.monotonic() >= self._due:
            self.look()

    def look(self) -> None:
        began = time.thread_time()
        with suppress(RuntimeError):  # Another thread changed a container. A later look will tell.
            if self._variables and (hazard := next(self._variables.hazards(), None)):
                self.found(hazard)
        self._due = time.monotonic() + (time.thread_time() - began) * PAUSE_PER_LOOK

    def found(self, hazard: str, way_out: str = OVERRULE) -> None:
        if not self._has_found:
            self._has_found = True
            self._claims.outbox.add(WorkResult.run_alone(self._sentence(hazard, way_out)))

    def queued(self, request: Request, payload: bytes, parent: Claim | None) -> None:
        """In one process, the callback would get these very objects, and not copies of them."""
        if lost := self._lost_by(request, payload):
            self.found(f"its request for {request.url[:200]} loses {lost} on its way through Redis")
        lasting = self._variables.contents.seen if self._variables else {}
        for carried in self._carried_by(request):
            if parent not in self._sent:
                self._sent[parent] = {}
                if parent:
                    parent.when_ended.append(partial(self._compare_sent, parent))
            sent, identity = self._sent[parent], id(carried.value)
            if identity in sent or identity in lasting:
                self._tell(carried.name, "shared")
            sent.setdefault(identity, carried)
            if len(sent) >= MAX_ELEMENTS:
                self._compare_sent(parent)

    def started(self, request: Request, claim: Claim) -> None:
        if carried := list(self._carried_by(request)):
            claim.when_ended.append(partial(self._compare_received, carried))

    def _compare_sent(self, parent: Claim | None, is_finished: bool = True) -> None:
        for name in self._changed(self._sent.pop(parent, {}).values()):
            self.found(f"it changes {name} after yielding the request that carries it")

    def _compare_received(self, carried: list[_Carried], is_finished: bool) -> None:
        for name in self._changed(carried):
            self._tell(name, "changed")

    def _tell(self, name: str, fact: str) -> None:
        """Only both facts together do harm, and each may show on another worker."""
        name = name if len(self._told) < _MAX_NAMES else _in_request("value")
        if (name, fact) not in self._told:
            self._told.add((name, fact))
            hazard = f"several requests carry one {name}, which a callback changes"
            self._claims.outbox.add(
                WorkResult.carried(name, fact, self._sentence(hazard, OVERRULE))
            )

    def _carried_by(self, request: Request) -> Iterator[_Carried]:
        """Each mutable value, and apart from it those just within it: an outer value may be a fresh
        one, though what is within it is shared, or the reverse."""
        for key, value in (*request.meta.items(), *request.cb_kwargs.items()):
            if type(value) in _PLAIN:
                continue
            if isinstance(value, MethodType | Spider) or type(value) is object:
                self.found(f"a request carries {_in_request(repr(key))}, of which a copy is no use")
            contents = Contents(self._state.source.project)
            if (parts := contents.parts_of(value)) is not None:
                name = _in_request(self._claims.excerpt(repr(key), 100))
                yield _Carried(name, value, 1, self._digest(value, 1))
                for part in itertools.islice(parts, MAX_ELEMENTS):
                    if type(part) not in _PLAIN and contents.parts_of(part) is not None:
                        yield _Carried(
                            f"what is within {name}", part, MAX_DEPTH, self._digest(part)
                        )

    def _changed(self, carried: Iterable[_Carried]) -> list[str]:
        return [c.name for c in carried if [self._digest(c.value, c.depth)] != [c.digest]]

    def _digest(self, value: Any, depth: int = MAX_DEPTH) -> Any:
        return Contents(self._state.source.project).digest(value, depth)

    def _lost_by(self, request: Request, payload: bytes) -> str | None:
        for name in ("callback", "errback"):
            bound_to = getattr(getattr(request, name), "__self__", None)
            if bound_to not in (None, self._crawler.spider):
                return f"the object that its {name} is bound to"
        extra = {n: v for n, v in attributes_of(request).items() if n not in _OF_ANY_REQUEST}
        if not extra and type(request).__module__.startswith("scrapy."):
            return None
        try:
            copy = attributes_of(self._decode(payload))
        except Exception as error:
            return f"its class ({type(error).__name__})"
        lost = (n for n, v in extra.items() if self._digest([v]) != self._digest([copy.get(n)]))
        return next((f"the attribute {name}" for name in lost), None)

    def _sentence(self, hazard: str, way_out: str) -> str:
        assert self._crawler.spider
        return self._claims.excerpt(on_one_worker(self._crawler.spider.name, hazard, way_out), 1000)


def attributes_of(instance: Any) -> dict[str, Any]:
    slots = [name for cls in own_bases(type(instance)) for name in vars(cls).get("__slots__", ())]
    in_slots = {name: getattr(instance, name, None) for name in slots if name[:2] != "__"}
    return dict(getattr(instance, "__dict__", {})) | in_slots


def _kept_by(function: Any) -> dict[str, Any]:
    """Its default arguments, its own attributes, and the variables of a decorator around it."""
    kept = [function.__defaults__, function.__kwdefaults__, vars(function)]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is empty.
            kept.append(cell.cell_contents)
    return {"kept": kept}


def _is_written_anew(value: Any) -> bool:
    if not issubclass(type(value), io.IOBase):
        return False
    mode, path = str(getattr(value, "mode", "")), getattr(value, "name", None)
    return (
        "w" in mode and isinstance(path, str) and not (path[0] == "<" or str(os.getpid()) in path)
    )


def _in_request(name: str) -> str:
    return f"{name} in meta or cb_kwargs"
