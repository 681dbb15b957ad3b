"""A project's settings, read from its source. None of it is imported or run."""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from fleet.egg.contents import read_bytes
from fleet.egg.settings import settings_module
from fleet.errors import UsageError
from fleet.inventory import Project
from fleet.scaffold.draft import has_variables, is_variable, literal, variable

UNKNOWN: Any = object()

# With python-decouple's, django-environ's and environs' ways to read the environment.
_READS_ENVIRONMENT = re.compile(r"(\w+\.)?(getenv|environ\.get)|config|env(\.(str|int))?")
_KEEPS_VALUE = re.compile(r"int|str|([\w.]+\.)?quote(_plus)?")
_LONGEST_TEXT = 10_000
_MOST_FILES = 2000


@dataclass
class Settings:
    """`conditional` names those that are set under an `if` that depends on the machine."""

    file: Path
    values: dict[str, Any] = field(default_factory=dict)
    conditional: set[str] = field(default_factory=set)


def read_settings(project: Project) -> Settings:
    folder, module = project.path, settings_module(project)
    for root in (folder, folder / "src", *sorted(folder.glob("*/"))):
        if file := _module_file(root, module):
            return _Reader(root).read(file)
    raise UsageError(f"The settings module '{module}' is not in {folder}.", "Check its name.")


def files_that_set(package: Path, names: set[str]) -> Iterator[Path]:
    """The files with one of these names as a dict's key, as in a spider's `custom_settings`."""
    for file in sorted(islice(package.rglob("*.py"), _MOST_FILES)):
        with suppress(UsageError):
            if any(name.encode() in read_bytes(file) for name in names):
                dicts = (node for node in ast.walk(_parse(file)) if isinstance(node, ast.Dict))
                keys = (key for node in dicts for key in node.keys)
                if any(isinstance(key, ast.Constant) and key.value in names for key in keys):
                    yield file


def uses_scrapy_redis(settings: Settings) -> bool:
    """Whether any file of the settings' package names it, even in a comment."""
    for file in islice(settings.file.parent.rglob("*.py"), _MOST_FILES):
        with suppress(UsageError):
            if b"scrapy_redis" in read_bytes(file):
                return True
    return False


class _Reader:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._modules: dict[Path, Settings] = {}

    def read(self, file: Path) -> Settings:
        if file not in self._modules:
            self._modules[file] = Settings(file)
            self._run(_parse(file).body, self._modules[file], certain=True)
        return self._modules[file]

    def _run(self, body: list[ast.stmt], module: Settings, *, certain: bool) -> None:
        for statement in body:
            match statement:
                case ast.If(test=test, body=then, orelse=otherwise):
                    if (holds := truth(test, module.values)) is not None:
                        self._run(then if holds else otherwise, module, certain=certain)
                    elif "__main__" not in ast.unparse(test):
                        self._run([*otherwise, *then], module, certain=False)
                case ast.Try(body=inner) | ast.With(body=inner):
                    self._run(inner, module, certain=certain)
                case _:
                    bound = self._bindings(statement, module)
                    module.values.update(bound)
                    if certain:
                        module.conditional.difference_update(bound)
                    else:
                        module.conditional.update(bound)

    def _bindings(self, statement: ast.stmt, module: Settings) -> dict[str, Any]:
        names = module.values
        match statement:
            case ast.Assign(targets=[ast.Subscript(ast.Name(name), key)], value=value):
                return {name: evaluate(ast.Dict([None, key], [ast.Name(name), value]), names)}
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "update"), [value])):
                return {name: evaluate(ast.Dict([None, None], [ast.Name(name), value]), names)}
            case ast.Assign(targets=[ast.Tuple(targets)], value=ast.Tuple(values)):
                pairs = zip(targets, values, strict=False)
                return {ast.unparse(target): evaluate(value, names) for target, value in pairs}
            case ast.Assign(targets=[ast.Tuple(targets)]):
                return dict.fromkeys(map(ast.unparse, targets), UNKNOWN)
            case ast.Assign(targets=targets, value=value):
                return dict.fromkeys(map(ast.unparse, targets), evaluate(value, names))
            case ast.AnnAssign(target=ast.Name(name), value=ast.expr() as value):
                return {name: evaluate(value, names)}
            case ast.AugAssign(target=ast.Name(name), op=operator, value=value):
                return {name: evaluate(ast.BinOp(ast.Name(name), operator, value), names)}
            case ast.Import(names=aliases):
                return {a.asname or a.name: self._import(self._root, a.name) for a in aliases}
            case ast.ImportFrom():
                return self._import_from(statement, module)
        return {}

    def _import_from(self, statement: ast.ImportFrom, module: Settings) -> dict[str, Any]:
        up = [".."] * (statement.level - 1)
        base = module.file.parent.joinpath(*up).resolve() if statement.level else self._root
        source = statement.module or ""
        values, bound = self._import(base, source), {}
        for alias in statement.names:
            if alias.name == "*":
                bound.update(values)
            elif alias.name in values:
                bound[alias.asname or alias.name] = values[alias.name]
            else:
                submodule = self._import(base, f"{source}.{alias.name}")
                bound[alias.asname or alias.name] = submodule or UNKNOWN
        return bound

    def _import(self, base: Path, name: str) -> dict[str, Any]:
        """The names in one of the project's own modules. Of any other, none are known."""
        with suppress(UsageError):
            if file := _module_file(base, name):
                return self.read(file).values
        return {}


def _module_file(root: Path, module: str) -> Path | None:
    stem = root.joinpath(*module.split("."))
    files = (stem / "__init__.py", stem.parent / f"{stem.name}.py")
    with suppress(OSError):
        return next((file for file in files if file.is_file()), None)
    return None


def _parse(file: Path) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(read_bytes(file))
    except (SyntaxError, ValueError, RecursionError) as error:
        # The error's own text quotes the line, which may hold a password.
        line = getattr(error, "lineno", None) or 1
        raise UsageError(
            f"Line {line} of {file} is not Python that fleet can read.", "Check that line's syntax."
        ) from None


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
