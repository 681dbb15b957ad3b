"""`${VAR}` in a text and `~` in a path, and reading `.env` and other small files."""

import io
import os
import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from json import detect_encoding
from pathlib import Path
from typing import Any, NamedTuple

from fleet.errors import UsageError

ENV_FILE = ".env"
MAX_BYTES = 5_000_000
NAME = re.compile(r"[\w.-]+")
VARIABLE = re.compile(r"(?<!\$)\$\{(\w+)(?::-([^}]*))?\}")
_ESCAPE_OR_VARIABLE = re.compile(r"\$\$\{|" + VARIABLE.pattern)
_UNDECODED = "\N{REPLACEMENT CHARACTER}"
_UNUSABLE = re.compile(f"[\0{_UNDECODED}]")


class VariableError(UsageError):
    """This machine lacks a variable's value. Another may have it, with the same inventory."""


class Expanded(str):
    """A text that has the `values` of variables in it."""

    values: tuple[str, ...]

    @classmethod
    def of(cls, text: str, values: Iterable[str | None]) -> str:
        """A plain string, if no variable had a value."""
        expanded = cls(text)
        expanded.values = tuple(filter(None, values))
        return expanded if expanded.values else text


def variables_in(value: Any) -> Iterator[str]:
    """The values that variables gave to a setting or argument, at any depth."""
    if isinstance(value, Expanded):
        yield from value.values
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from variables_in(inner)


def variable_names(value: Any) -> list[str]:
    """Of each `${NAME}` in a value that has not been expanded, at any depth."""
    return [name for name, _ in VARIABLE.findall(str(value))]


class _Assignment(NamedTuple):
    name: str
    value: str
    line: int


class EnvFile:
    """A file as python-dotenv reads it, except that what it would skip is an error."""

    def __init__(self, file: Path) -> None:
        from dotenv.parser import parse_stream  # Most commands read no such file.

        try:
            text = read_text(file, "the variables file", "Check its permissions.", errors="replace")
        except UsageError as error:
            raise VariableError(error.cause, error.next_step) from None
        self._file = file
        self._assignments: list[_Assignment] = []
        self._bad_lines: dict[int, str] = {}
        for key, value, original, failed in parse_stream(io.StringIO(text, newline=None)):
            statement = original.string.lstrip()
            line = original.line + original.string.removesuffix(statement).count("\n")
            if key and value is not None and NAME.fullmatch(key) and not _UNUSABLE.search(value):
                self._assignments.append(_Assignment(key, value, line))
            elif failed or (key and not (value is None and NAME.fullmatch(key))):
                self._bad_lines[line] = statement

    @property
    def names(self) -> set[str]:
        return {each.name for each in self._assignments}

    def all(self) -> dict[str, str]:
        if self._bad_lines:
            raise self._unreadable(min(self._bad_lines))
        return {name: _or_raise(value) for name, value in self._resolved(overrides={}).items()}

    def get(self, name: str) -> str | None:
        """Only a bad line that this variable needs matters: the file may be another tool's."""
        for number, line in self._bad_lines.items():
            if re.match(rf"[^=]*(?<!\w){re.escape(name)}(?!\w)", line):
                raise self._unreadable(number)
        values = self._resolved(overrides=os.environ)
        return _or_raise(values[name]) if name in values else None

    def _resolved(self, overrides: Mapping[str, str]) -> dict[str, str | VariableError]:
        """A `${NAME}` comes from `overrides`, else from a line above, else from the environment."""
        from dotenv.variables import Variable, parse_variables

        values: dict[str, str | VariableError] = {}
        known = ChainMap[str, Any](dict(overrides), values, dict(os.environ))
        for each in self._assignments:
            atoms = list(parse_variables(each.value))
            for used in (atom for atom in atoms if isinstance(atom, Variable)):
                if not isinstance(found := known.get(used.name, used.default), str):
                    values[each.name] = found or self._undefined(each, used.name)
                    break
            else:
                values[each.name] = "".join(atom.resolve(known) for atom in atoms)
        return values

    def _undefined(self, assignment: _Assignment, name: str) -> VariableError:
        # What does not look like a variable's name is likely a part of a password.
        shown = name if re.fullmatch(r"[A-Z_][A-Z0-9_]*", name) else "..."
        return VariableError(
            f"Line {assignment.line} of {self._file}: {assignment.name} uses ${{{shown}}}, "
            "which is not defined.",
            "Define it on a line above, or give a default, as in ${NAME:-default}. "
            "Quotes don't make ${ literal: write ${:-$}{ for that.",
        )

    def _unreadable(self, number: int) -> VariableError:
        where = f"Line {number} of {self._file}"
        if _UNDECODED in self._bad_lines[number]:
            return VariableError(f"{where} is not UTF-8 text.", "Save the file as UTF-8.")
        return VariableError(
            f"{where} is not of the form NAME=value.",
            "Correct it, and check its quotes. A comment begins with #.",
        )


def _or_raise(value: str | VariableError) -> str:
    if isinstance(value, VariableError):
        raise value
    return value


class Variables:
    """The real environment, and then the `.env` of each folder. Those are read only if need be."""

    def __init__(self, folders: Iterable[Path] = ()) -> None:
        self._paths = [folder / ENV_FILE for folder in dict.fromkeys(folders)]

    def get(self, name: str) -> str | None:
        if name in os.environ:
            return os.environ[name]
        return next((value for file in self._files if (value := file.get(name)) is not None), None)

    def expand(self, text: str, subject: str) -> str:
        """`subject` says where the text was given, in the error for a variable that is not set."""

        def substitute(match: re.Match[str]) -> str:
            name, default = match.groups()
            if name is None:
                return "${"
            value = self.get(name)
            if default is not None:
                return value or default
            if value is None:
                raise VariableError(
                    f"{subject} needs the environment variable {name}, which is not set.",
                    f"Set it, put it in {ENV_FILE} beside the inventory, or give a default: "
                    f"${{{name}:-default}}.",
                )
            return value

        return _ESCAPE_OR_VARIABLE.sub(substitute, text)

    @cached_property
    def _files(self) -> list[EnvFile]:
        # A folder of this name is usually a virtual environment.
        return [EnvFile(path) for path in self._paths if path.exists() and not path.is_dir()]


def with_home(path: str | Path) -> Path:
    """A leading ~ is expanded. `Path.expanduser` would raise for a user who does not exist."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def read_text(file: Path, noun: str, if_unreadable: str, errors: str = "strict") -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {noun} {file}: {error.strerror}.", if_unreadable) from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{file} is larger than 5 MB.", f"Check that it is {noun}.")
    try:
        return data.decode(detect_encoding(data), errors)
    except UnicodeDecodeError:
        raise UsageError(f"{file.name} is not UTF-8 text.", "Save it as UTF-8.") from None
