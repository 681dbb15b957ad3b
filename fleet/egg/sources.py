"""Which paths a project's source writes to, and which it only names."""

import ast
import posixpath
import re
import warnings
from collections.abc import Iterator
from fnmatch import fnmatchcase

_OUTPUT_SETTINGS = {
    *("FEEDS", "FEED_URI", "LOG_FILE", "JOBDIR", "FILES_STORE", "IMAGES_STORE", "HTTPCACHE_DIR")
}
_PLACEHOLDER = re.compile(r"%(\(\w+\))?\d*[sd]|\{[^{}]*\}")
_WRITE_MODE = re.compile(r"[bt]?[wax][bt+]*")


class Sources:
    """Paths are kept as globs, with `*` for each part that is only known at run time."""

    def __init__(self) -> None:
        self._written: set[str] = set()
        self._names: set[str] = set()
        self._folders: set[str] = set()

    def read(self, path: str, source: bytes) -> None:
        written, named = paths_in(path, source)
        self._written.update(glob for glob in written if glob.strip("*/."))
        for glob, is_built in named:
            *folders, name = glob.split("/")
            self._names.add(name)
            self._folders.update([*folders, name] if is_built else folders)

    def writes(self, path: str) -> bool:
        """Whether this very path is written to."""
        return path.rstrip("/") in self._written

    def may_write(self, path: str) -> bool:
        """Whether the path fits one that is put together at run time."""
        parts = path.rstrip("/").split("/")
        for glob in self._written:
            wanted = glob.split("/")
            if len(wanted) == len(parts) and all(map(fnmatchcase, parts, wanted)):
                return True
        return False

    def names(self, path: str) -> bool:
        """Whether the source mentions this file or folder, other than to write to it."""
        name = posixpath.basename(path.rstrip("/"))
        return name in (self._folders if path.endswith("/") else self._names)


def paths_in(path: str, source: bytes) -> tuple[set[str], list[tuple[str, bool]]]:
    """Those that a module writes to, and its `other_paths`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = _Module(path, ast.parse(source))
        written = {glob for node in module.outputs() for glob in module.globs(node)}
        return written, list(module.other_paths())
    except (SyntaxError, ValueError, RecursionError):
        return set(), []  # If it matters, the host reports it, by its own Python's grammar.


class _Module:
    def __init__(self, path: str, tree: ast.Module) -> None:
        self._path = path
        self._nodes = list(ast.walk(tree))
        self._variables = {
            ast.unparse(target): value for target, value in _assignments(self._nodes)
        }
        self._evaluated: set[ast.AST] = set()

    def outputs(self) -> Iterator[ast.expr]:
        for target, value in _assignments(self._nodes):
            match target:
                case ast.Name(id=name) | ast.Subscript(slice=ast.Constant(value=name)):
                    if name in _OUTPUT_SETTINGS:
                        yield value
        for node in self._nodes:
            match node:
                case ast.Dict(keys=keys, values=values):
                    for key, value in zip(keys, values, strict=True):
                        if isinstance(key, ast.Constant) and key.value in _OUTPUT_SETTINGS:
                            yield value
                case ast.keyword(arg=name, value=value) if name in _OUTPUT_SETTINGS:
                    yield value
                case ast.Call(func=ast.Attribute(attr="set"), args=[ast.Constant(name), value, *_]):
                    if name in _OUTPUT_SETTINGS:
                        yield value
                case ast.Call():
                    yield from _written_by(node)

    def globs(self, node: ast.expr) -> list[str]:
        if isinstance(node, ast.Name):
            node = self._variables.get(node.id, node)
        paths = node.keys if isinstance(node, ast.Dict) else [node]
        return [_tidy(self._evaluate(path)) for path in paths if path]

    def other_paths(self) -> Iterator[tuple[str, bool]]:
        """Strings and built paths that `globs` has not met, and which of the two each is."""
        skipped = self._evaluated | {n.value for n in self._nodes if isinstance(n, ast.Expr)}
        for node in self._nodes:
            match node:
                case _ if node in skipped:
                    pass
                case ast.Constant(value=str(text)):
                    yield text.replace("\\", "/"), False
                case ast.BinOp(op=ast.Div()) | ast.Call(func=ast.Attribute(attr="join")):
                    yield _tidy(self._evaluate(node)), True

    def _evaluate(self, node: ast.expr, within: tuple[ast.expr, ...] = ()) -> str:
        if node in within or len(within) > 20:
            return "*"
        self._evaluated.add(node)

        def value(inner: ast.expr) -> str:
            return self._evaluate(inner, (*within, node))

        match node:
            case ast.Constant(value=str(text)):
                return _PLACEHOLDER.sub("*", text)
            case ast.Name(id="__file__"):
                return self._path
            case ast.JoinedStr(values=parts):
                return "".join(map(value, parts))
            case ast.FormattedValue(value=inner) | ast.BinOp(left=inner, op=ast.Mod()):
                return value(inner)
            case ast.BinOp(left=left, op=ast.Add() | ast.Div() as op, right=right):
                return value(left) + ("/" if isinstance(op, ast.Div) else "") + value(right)
            case ast.Attribute(value=inner, attr="parent"):
                return value(inner) + "/.."
            case ast.Subscript(ast.Attribute(inner, "parents"), ast.Constant(int(n))) if n < 20:
                return value(inner) + "/.." * (n + 1)
            case ast.Name() | ast.Attribute() if ast.unparse(node) in self._variables:
                return value(self._variables[ast.unparse(node)])
            case ast.Call(func=ast.Attribute(inner, "format" | "resolve" | "absolute")):
                return value(inner)
            case ast.Call(func=ast.Name(name) | ast.Attribute(attr=name), args=args):
                if name in {"join", "Path", "str", "abspath", "realpath", "normpath"}:
                    return "/".join(map(value, args))
                if name == "dirname" and args:
                    return value(args[0]) + "/.."
                if name in {"getcwd", "cwd"}:
                    return "."
        return "*"


def _assignments(nodes: list[ast.AST]) -> Iterator[tuple[ast.expr, ast.expr]]:
    for node in nodes:
        if isinstance(node, ast.Assign):
            yield from ((target, node.value) for target in node.targets)
        elif isinstance(node, ast.AnnAssign) and node.value:
            yield node.target, node.value


def _written_by(call: ast.Call) -> Iterator[ast.expr]:
    def writes(*positional: ast.expr) -> bool:
        modes = [*positional, *(word.value for word in call.keywords if word.arg == "mode")]
        return any(
            isinstance(mode, ast.Constant) and _WRITE_MODE.fullmatch(str(mode.value))
            for mode in modes
        )

    match call.func, call.args:
        case ast.Attribute(value=path, attr="write_text" | "write_bytes"), _:
            yield path
        case ast.Name("open") | ast.Attribute(attr="open"), [path, *rest] if writes(*rest[:1]):
            yield path
        case ast.Attribute(value=path, attr="open"), args if writes(*args[:1]):
            yield path


def _tidy(glob: str) -> str:
    return posixpath.normpath(glob.replace("\\", "/").removeprefix("file://"))
