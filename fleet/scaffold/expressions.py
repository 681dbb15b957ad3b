"""The value of a Python expression, worked out without running it."""

import ast
import re
from collections.abc import Mapping
from typing import Any

from fleet.scaffold.variables import has_variables, is_variable, literal, variable

UNKNOWN: Any = object()

# With python-decouple's, django-environ's and environs' ways to read the environment.
_READS_ENVIRONMENT = re.compile(r"(\w+\.)?(getenv|environ\.get)|config|env(\.(str|int))?")
_KEEPS_VALUE = re.compile(r"int|str|([\w.]+\.)?quote(_plus)?")
_LONGEST_TEXT = 10_000


def evaluate(node: ast.expr, names: Mapping[str, Any]) -> Any:
    """A string, number, None, dict or UNKNOWN. What the environment gives is a `${VAR}`."""
    try:
        result = _evaluate(node, names)
    except (LookupError, TypeError, ValueError, AttributeError):
        return UNKNOWN
    return UNKNOWN if isinstance(result, str) and len(result) > _LONGEST_TEXT else result


def _evaluate(node: ast.expr, names: Mapping[str, Any]) -> Any:
    def value(inner: ast.expr) -> Any:
        return evaluate(inner, names)

    match node:
        case ast.Constant(value=constant):
            return literal(constant) if isinstance(constant, str) else constant
        case ast.Name(id=name):
            return names[name]
        case ast.Attribute(value=owner, attr=name):
            return value(owner)[name]
        case ast.Subscript(value=owner, slice=key) if ast.unparse(owner).endswith("environ"):
            return variable(_text(value(key)), None)
        case ast.Subscript(value=owner, slice=key):
            return dict(value(owner))[value(key)]
        case ast.Dict(keys=keys, values=values):
            merged: dict[Any, Any] = {}
            for entry, inner in zip(keys, values, strict=True):
                merged |= {value(entry): value(inner)} if entry else value(inner)
            return merged
        case ast.JoinedStr(values=parts):
            return "".join(_text(value(part)) for part in parts)
        case ast.FormattedValue(value=inner):
            return value(inner)
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return value(left) + value(right)
        case ast.BinOp(left=left, op=ast.Mod(), right=right):
            given = right.elts if isinstance(right, ast.Tuple) else [right]
            template = re.sub(r"%(\(\w+\))?d", r"%\1s", value(left))
            if isinstance(by_name := value(right), dict):
                return template % {key: _text(inner) for key, inner in by_name.items()}
            return template % tuple(_text(value(inner)) for inner in given)
        case ast.BoolOp(op=ast.Or(), values=[first, second]):
            return _either(value(first), value(second))
        case ast.Call():
            return _call(node, names)
    return UNKNOWN


def _call(call: ast.Call, names: Mapping[str, Any]) -> Any:
    function = ast.unparse(call.func)
    args = [evaluate(arg, names) for arg in call.args]
    keywords = {word.arg or "": evaluate(word.value, names) for word in call.keywords}
    if _READS_ENVIRONMENT.fullmatch(function) and re.fullmatch(r"\w+", args[0]):
        default = args[1] if len(args) > 1 else keywords.get("default")
        return variable(args[0], None if default is UNKNOWN else _text(default))
    if _KEEPS_VALUE.fullmatch(function):
        return args[0]
    if function == "dict":
        return dict(*args, **keywords)
    if isinstance(call.func, ast.Attribute) and call.func.attr == "format":
        texts = {name: _text(inner) for name, inner in keywords.items()}
        return evaluate(call.func.value, names).format(*map(_text, args), **texts)
    return UNKNOWN


def _either(first: Any, second: Any) -> Any:
    if isinstance(first, str) and is_variable(first) and first.endswith(":-}"):
        return variable(first[2:-3], None if second is UNKNOWN else _text(second))
    return first or second


def truth(test: ast.expr, names: Mapping[str, Any]) -> bool | None:
    """None if it depends on where the code runs."""
    result = evaluate(test, names)
    if result is UNKNOWN or (isinstance(result, str) and has_variables(result)):
        return None
    return bool(result)


def _text(value: Any) -> str:
    if value is not None and not isinstance(value, str | int):
        raise TypeError
    return "" if value is None else str(value)
