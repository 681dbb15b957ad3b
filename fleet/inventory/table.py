"""Typed access to one TOML table, with errors that give the key's path."""

import json
import math
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import SplitResult, urlsplit

from fleet.errors import UsageError, suggest
from fleet.inventory.schema import place_of
from fleet.inventory.variables import ENV_FILE, Expanded, VariableError, Variables, variables_in

_VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)(?::-([^}]*))?\}")
_MAX_NESTING = 20
_DURATION_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?) *([dhms]) *")
_MAX_DAYS = 3650
SECONDS_IN = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_SEE_REFERENCE = "Correct it. docs/reference/inventory.md describes every key."

# The parts of an inventory that most commands can do without.
Part = Literal["workers", "schedules", "alerts"]


@dataclass(frozen=True)
class Sources:
    """Where values come from. `files` has the file that gave each key, by the key's dotted path."""

    variables: Variables = field(default_factory=Variables)
    files: dict[str, str] = field(default_factory=dict)
    postponed: dict[Part, UsageError] = field(default_factory=dict)

    def came_from(self, path: str, file: str) -> None:
        for inner in [known for known in self.files if known.startswith(f"{path}.")]:
            del self.files[inner]
        self.files[path] = file

    def file_of(self, path: str) -> str | None:
        while path and path not in self.files:
            path = path.rpartition(".")[0]
        return self.files.get(path)


class Table:
    """Each getter returns None for an absent key. Errors never quote a value: it may be secret."""

    def __init__(
        self, values: dict[str, Any], file: Path, path: str = "", sources: Sources | None = None
    ) -> None:
        self._values = values
        self._file = file
        self._path = path
        self._sources = sources or Sources()

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def has_table(self, key: str) -> bool:
        return isinstance(self._values.get(key), dict)

    @property
    def postponed(self) -> dict[Part, UsageError]:
        """In any table of the inventory, so far."""
        return dict(self._sources.postponed)

    @contextmanager
    def postponing(self, part: Part, kind: type[UsageError] = VariableError) -> Iterator[None]:
        """Leave the block at such an error, and keep it for the commands that need this part."""
        try:
            yield
        except kind as error:
            self._sources.postponed.setdefault(part, error)

    def origin(self, key: str) -> Path:
        """The file that gave this key, relative to the inventory's folder."""
        return Path(self._sources.file_of(self._path + key) or self._file.name)

    def error(
        self,
        key: str,
        problem: str,
        next_step: str = _SEE_REFERENCE,
        kind: type[UsageError] = UsageError,
    ) -> UsageError:
        return kind(f"{self.origin(key)}: {self._path}{key} {problem}.", next_step)

    def allow(self, keys: Collection[str]) -> None:
        for key in self._values:
            if key not in keys:
                raise self.error(key, "is not a known key", place_of(key) or suggest(key, keys))

    def values_for(self, model: Any) -> dict[str, Any]:
        """The values given for those of a dataclass's fields that are Annotated with a getter."""
        getters = {field.name: getattr(field.type, "__metadata__", ()) for field in fields(model)}
        return present(**{key: get(self, key) for key in getters for get in getters[key]})

    def table(self, key: str) -> "Table":
        values = self._get(key, dict, "a table") or {}
        return Table(values, self._file, f"{self._path}{key}.", self._sources)

    def tables(self) -> dict[str, "Table"]:
        return {key: self.table(key) for key in self._values}

    def text(self, key: str, expected: str = "a string in quotes") -> str | None:
        value = self._get(key, str, expected)
        return None if value is None else self._expand(key, value)

    def unexpanded(self, key: str) -> str | None:
        """For a text that is stored, and so must keep naming its variables."""
        value: str | None = self._get(key, str, "a string in quotes")
        return value

    def required_text(self, key: str, example: str) -> str:
        if value := (self.text(key) or "").strip():
            return value
        raise self.error(key, "is missing", f'Add it, for example: {key} = "{example}"')

    def choice(self, key: str, choices: Collection[str]) -> str | None:
        valid = f"one of {', '.join(choices)}"
        value = self.text(key, f"{valid}, in quotes")
        if value is not None and value.lower() not in choices:
            raise self.error(key, f"must be {valid}")
        return value and value.lower()

    def texts(self, key: str) -> tuple[str, ...] | None:
        values = self._get(key, (list, str), "a list of strings")
        if values is None:
            return None
        values = [values] if isinstance(values, str) else values
        if not all(isinstance(value, str) for value in values):
            raise self.error(key, "must be a list of strings")
        return tuple(self._expand(key, value) for value in values)

    def flag(self, key: str) -> bool | None:
        value: bool | None = self._get(key, bool, "true or false")
        return value

    def count(self, key: str, minimum: int, maximum: int) -> int | None:
        value = self._number(key)
        if value is None:
            return None
        if not (value.is_integer() and minimum <= value <= maximum):
            raise self.error(key, f"must be a whole number from {minimum} to {maximum}")
        return int(value)

    def counts(self, key: str, minimum: int, maximum: int) -> tuple[int, ...] | None:
        values = self._get(key, (list, int), "a list of numbers")
        if values is None:
            return None
        values = values if isinstance(values, list) else [values]
        return tuple(self.holding(key, each).count(key, minimum, maximum) or 0 for each in values)

    def holding(self, key: str, value: Any) -> "Table":
        """For checking one element of a list, with errors that name the list's key."""
        return Table({key: value}, self._file, self._path, self._sources)

    def holding_text(self, key: str, text: str) -> "Table":
        """The same, for a text whose variables are expanded already."""
        return self.holding(key, text.replace("${", "$${"))

    def seconds(self, key: str) -> float | None:
        value = self._number(key)
        if value is not None and not 0 < value <= 86_400:
            raise self.error(key, "must be a number of seconds above 0, and at most a day")
        return value

    def fraction(self, key: str, minimum: float, maximum: float) -> float | None:
        value = self._number(key)
        if value is not None and not minimum <= value <= maximum:
            raise self.error(key, f"must be a number from {minimum:g} to {maximum:g}")
        return value

    def duration(self, key: str) -> int | None:
        """Whole seconds, from a text such as "24h" or "1h30m"."""
        if (value := self._values.get(key)) is None:
            return None
        text = self._expand(key, str(value)).strip()
        seconds = sum(float(n) * SECONDS_IN[unit] for n, unit in _DURATION_PART.findall(text))
        if _DURATION_PART.sub("", text) or not 1 <= seconds <= _MAX_DAYS * SECONDS_IN["d"]:
            raise self.error(
                key,
                f'must be a time from "1s" to "{_MAX_DAYS}d"',
                'Give it a unit, as in "90s", "30m", "24h" or "7d".',
            )
        return round(seconds)

    def arguments(self, key: str) -> dict[str, str]:
        """The workers' values as strings, as from `scrapy crawl -a` or `-s`."""
        return as_strings(self.for_workers(key))

    def for_workers(self, key: str) -> dict[str, Any]:
        """A free-form table, without the values whose variables this machine lacks."""
        values = {}
        for name, value in (self._get(key, dict, "a table") or {}).items():
            with self.postponing("workers"):
                values[name] = self._plain(f"{key}.{name}", value, 1)
        return values

    def number_or_word(self, key: str) -> str | None:
        value = self._get(key, (int, float, str), "a number")
        return None if value is None else self._expand(key, str(value))

    def url(self, key: str, schemes: tuple[str, ...], example: str) -> SplitResult:
        text = self.required_text(key, example)
        parts = split_url(text, schemes)
        if not parts or "@" in parts.path + parts.query + parts.fragment:
            raise self.error(
                key,
                f"is not a URL like {example}",
                "Check the scheme and the port, and percent-encode / ? # [ ] in a password.",
            )
        return parts

    def path(self, key: str) -> Path | None:
        """It is relative to the file that gave it."""
        name = self.text(key)
        folder = self._file.parent / self.origin(key).parent
        return folder / Path(name).expanduser() if name else None

    def paths(self, key: str) -> tuple[str, ...] | None:
        """Made relative to the inventory, if another file gave them."""
        names = self.texts(key)
        return names and tuple(str(self.origin(key).parent / name) for name in names)

    def file(self, key: str) -> Path | None:
        file = self.path(key)
        if file and not file.is_file():
            raise self.error(
                key, f"names {file}, which is not a file", "Create it, or correct the path."
            )
        return file

    def mapping(self, key: str) -> dict[str, Any]:
        """A free-form table, such as Scrapy settings."""
        values: dict[str, Any] = self._plain(key, self._get(key, dict, "a table") or {}, 0)
        return values

    def _get(self, key: str, kind: type | tuple[type, ...], expected: str) -> Any:
        value = self._values.get(key)
        if value is not None and not isinstance(value, kind):
            raise self.error(key, f"must be {expected}")
        return value

    def _number(self, key: str) -> float | None:
        """A number, which may be quoted so that it can come from the environment."""
        value = self.number_or_word(key)
        if value is None:
            return None
        try:
            return float(value)
        except ValueError:
            return math.nan

    def _plain(self, key: str, value: Any, depth: int) -> Any:
        """`value` with its variables expanded, in the types that JSON has."""
        if depth > _MAX_NESTING:
            raise self.error(key, f"is nested more than {_MAX_NESTING} levels deep")
        if isinstance(value, dict):
            return {k: self._plain(f"{key}.{k}", v, depth + 1) for k, v in value.items()}
        if isinstance(value, list):
            return [self._plain(key, item, depth + 1) for item in value]
        if isinstance(value, int | float):
            return value
        given = map(self._sources.variables.get, variable_names(value))
        return Expanded.of(self._expand(key, str(value)), given)

    def _expand(self, key: str, text: str) -> str:
        def substitute(match: re.Match[str]) -> str:
            name, default = match.groups()
            if name is None:
                return "${"
            value = self._sources.variables.get(name)
            if default is not None:
                return value or default
            if value is None:
                raise self.error(
                    key,
                    f"needs the environment variable {name}, which is not set",
                    f"Set it, put it in {ENV_FILE} beside the inventory, or give a default: "
                    f"${{{name}:-default}}.",
                    VariableError,
                )
            return value

        return _VARIABLE.sub(substitute, text)


Getter = Callable[[Table, str], Any]

Flag = Annotated[bool, Table.flag]
Seconds = Annotated[float, Table.seconds]
Text = Annotated[str | None, Table.text]
Texts = Annotated[tuple[str, ...], Table.texts]


def count(minimum: int, maximum: int) -> Getter:
    return partial(Table.count, minimum=minimum, maximum=maximum)


def fraction(minimum: float = 0, maximum: float = 1) -> Getter:
    return partial(Table.fraction, minimum=minimum, maximum=maximum)


def choice(*choices: str) -> Getter:
    return partial(Table.choice, choices=choices)


def variable_names(value: Any) -> list[str]:
    """Of each `${NAME}` in a value that has not been expanded, at any depth."""
    return [name for name, _ in _VARIABLE.findall(str(value)) if name]


def as_strings(values: dict[str, Any]) -> dict[str, str]:
    return {
        name: Expanded.of(each if isinstance(each, str) else json.dumps(each), variables_in(each))
        for name, each in values.items()
    }


def split_url(text: str, schemes: Collection[str]) -> SplitResult | None:
    """None unless it has one of the schemes, a host, a valid port if any, and no spaces."""
    try:
        parts = urlsplit(text)
        usable = parts.scheme in schemes and parts.hostname and parts.port != 0
    except ValueError:
        return None
    return parts if usable and not re.search(r"\s", text) else None


def present(**values: Any) -> dict[str, Any]:
    """The values that were given, so that the dataclass's defaults fill in the rest."""
    return {key: value for key, value in values.items() if value is not None}
