"""Finds state in a project's source that each worker of a shared run has its own copy of."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from contextlib import suppress

from scrapy import Spider

from ..compat.introspection import components

_MUTATORS = {
    "add",
    "append",
    "extend",
    "insert",
    "pop",
    "popleft",
    "remove",
    "setdefault",
    "update",
}
# These run on every worker alike, or when nothing is left to crawl.
_SET_UP = {"__init__", "from_crawler", "open_spider", "spider_opened", "closed", "spider_closed"}
_LIBRARIES = ("builtins", "scrapy", "scrapy_redis")
_ADVICE = "Each worker has its own copy, so the result may differ from that of one worker."


def state_warnings(spider: Spider) -> Iterator[str]:
    if names := changed_attributes(type(spider)):
        yield f"The spider changes {_listed(names)} as it crawls. {_ADVICE}"
    for pipeline in filter(inspect.isclass, components(spider.settings, "ITEM_PIPELINES")):
        # A pipeline that only gathers a batch or a count comes to no harm.
        if names := changed_attributes(pipeline) & searched_attributes(pipeline):
            yield f"{pipeline.__name__} remembers items in {_listed(names)}. {_ADVICE}"


def changed_attributes(cls: type) -> set[str]:
    """Those of `self` that a method assigns to, or changes as a container."""
    targets: list[ast.AST] = []
    for node in _nodes_of(cls):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            targets.append(node)
        elif isinstance(node, ast.Subscript | ast.Attribute) and _changes_container(node):
            targets.append(node.value)
    return _attributes_among(targets)


def searched_attributes(cls: type) -> set[str]:
    tests = (node for node in _nodes_of(cls) if isinstance(node, ast.Compare))
    return _attributes_among(
        [test.comparators[0] for test in tests if isinstance(test.ops[0], ast.In | ast.NotIn)]
    )


def _changes_container(node: ast.Subscript | ast.Attribute) -> bool:
    if isinstance(node, ast.Attribute):
        return node.attr in _MUTATORS
    return not isinstance(node.ctx, ast.Load)


def _nodes_of(cls: type) -> Iterator[ast.AST]:
    for base in cls.__mro__:
        for name, member in vars(base).items():
            is_own = base.__module__.partition(".")[0] not in _LIBRARIES
            if is_own and inspect.isfunction(member) and name not in _SET_UP:
                with suppress(OSError, SyntaxError):  # It has no source, or none that stands alone.
                    yield from ast.walk(ast.parse(textwrap.dedent(inspect.getsource(member))))


def _attributes_among(nodes: list[ast.AST]) -> set[str]:
    return {
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "self"
    }


def _listed(names: set[str]) -> str:
    return ", ".join(f"self.{name}" for name in sorted(names))
