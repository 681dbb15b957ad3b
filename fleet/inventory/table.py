"""Typed access to one TOML table, with errors that name the file and the key."""

import json
import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import SplitResult, urlsplit

from fleet.errors import UsageError, suggest
from fleet.inventory.schema import place_of
from fleet.inventory.variables import (
    Expanded,
    VariableError,
    Variables,
    variable_names,
    variables_in,
    with_home,
)

_MAX_NESTING = 20
_DURATION_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?) *([dhms]) *")
_MAX_DAYS = 3650
SECONDS_IN = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_SEE_REFERENCE = "Correct it. docs/reference/inventory.md describes every key."

# The parts of an inventory that most commands can do without.
Part = Literal["workers", "storage", "schedules", "alerts"]


class Layer(NamedTuple):
    """What one file has of a table. `file` is relative to the inventory's folder."""

    file: Path
    path: str  # "hosts.a." for [hosts.a]
    values: dict[str, Any]


@dataclass(frozen=True)
class Sources:
    """What all the tables of an inventory share."""

    folder: Path
    variables: Variables
    postponed: dict[Part, UsageError] = field(default_factory=dict)


class Table:
    """A table in layers, each of which overrides those before it key by key.

    A getter returns None for an absent key. Errors never quote a value, as it may be secret.
    """

    def __init__(self, layers: list[Layer], sources: Sources) -> None:
        self._layers = layers
        self._sources = sources
        self._values = {key: value for layer in layers for key, value in layer.values.items()}

    @staticmethod
    def joined(tables: Sequence["Table"]) -> "Table":
        """Each overrides those before it."""
        return Table([layer for table in tables for layer in table._layers], tables[0]._sources)

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def has_table(self, key: str) -> bool:
        return isinstance(self._values.get(key), dict)

    @contextmanager
    def postponing(self, part: Part, kind: type[UsageError] = VariableError) -> Iterator[None]:
        """Leave the block at such an error, and keep it for the commands that need this part."""
        try:
            yield
        except kind as error:
            self._sources.postponed.setdefault(part, error)

    @property
    def postponed(self) -> dict[Part, UsageError]:
        """In any table of the inventory, so far."""
        return dict(self._sources.postponed)

    def first_folder(self, key: str) -> Path:
        """That of the first file to give this key, whatever overrides it."""
        first = next(layer for layer in self._layers if key in layer.values)
        return self._sources.folder / first.file.parent

    def error(
        self,
        key: str,
        problem: str,
        next_step: str = _SEE_REFERENCE,
        kind: type[UsageError] = UsageError,
    ) -> UsageError:
        return kind(f"{self._subject(key)} {problem}.", next_step)

    def allow(self, keys: Collection[str]) -> None:
        for key in self._values:
            if key not in keys:
                raise self.error(key, "is not a known key", place_of(key) or suggest(key, keys))

    def values_for(self, model: Any) -> dict[str, Any]:
        """The values given for those of a dataclass's fields that are Annotated with a getter."""
        getters = {field.name: getattr(field.type, "__metadata__", ()) for field in fields(model)}
        return present(**{key: get(self, key) for key in getters for get in getters[key]})

    def table(self, key: str, *, merged: bool = True) -> "Table":
        """Unless it is `merged`, the last layer that has it gives all of it."""
        self._get(key, dict, "a table")
        having = [layer for layer in self._layers if isinstance(layer.values.get(key), dict)]
        inner = [
            Layer(file, f"{path}{key}.", values.get(key, {}))
            for file, path, values in having or self._layers[-1:]
        ]
        return Table(inner if merged else inner[-1:], self._sources)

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
        values, layer = values if isinstance(values, list) else [values], self._layer_of(key)
        elements = (Table([layer._replace(values={key: v})], self._sources) for v in values)
        return tuple(element.count(key, minimum, maximum) or 0 for element in elements)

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
        if (value := self._get(key, object, "a time")) is None:
            return None
        if (seconds := parse_duration(self._expand(key, str(value)))) is None:
            raise self.error(
                key,
                f'must be a time from "1s" to "{_MAX_DAYS}d"',
                'Give it a unit, as in "90s", "30m", "24h" or "7d".',
            )
        return seconds

    def arguments(self, key: str) -> dict[str, str]:
        """The workers' values as strings, as from `scrapy crawl -a` or `-s`."""
        return as_strings(self.for_workers(key))

    def for_workers(self, key: str) -> dict[str, Any]:
        """A free-form table, without the values whose variables this machine lacks."""
        table, values = self.table(key), {}
        for name in table:
            with self.postponing("workers"):
                values[name] = table.value(name)
        return values

    def value(self, key: str) -> Any:
        """Of any kind, with its variables expanded, and in the types that JSON has."""
        return self._plain(self._values[key], self._subject(key), 1)

    def as_written(self, key: str) -> tuple[Any, Path]:
        """With the file that gave it."""
        return self._values[key], self._layer_of(key).file

    def number_or_word(self, key: str) -> str | None:
        value = self._get(key, (int, float, str), "a number")
        return None if value is None else self._expand(key, str(value))

    def url(
        self, key: str, schemes: tuple[str, ...], example: str, text: str | None = None
    ) -> SplitResult:
        """Give `text` for one of the several URLs that the key stands for."""
        text = self.required_text(key, example) if text is None else text.strip()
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
        folder = self._sources.folder / self._layer_of(key).file.parent
        return folder / with_home(name) if name else None

    def paths(self, key: str) -> tuple[str, ...] | None:
        """Made relative to the inventory, if another file gave them."""
        names = self.texts(key)
        return names and tuple(str(self._layer_of(key).file.parent / name) for name in names)

    def file(self, key: str) -> Path | None:
        file = self.path(key)
        try:
            if file is None or file.is_file():
                return file
        except OSError as error:
            problem = f"names {file}, which can't be read: {error.strerror}"
            raise self.error(key, problem, "Check the path and its permissions.") from None
        problem = f"names {file}, which is not a file"
        raise self.error(key, problem, "Create it, or correct the path.")

    def _layer_of(self, key: str) -> Layer:
        having = (layer for layer in reversed(self._layers) if key in layer.values)
        return next(having, self._layers[-1])

    def _subject(self, key: str) -> str:
        layer = self._layer_of(key)
        return f"{layer.file}: {layer.path}{key}"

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

    def _plain(self, value: Any, subject: str, depth: int) -> Any:
        if depth > _MAX_NESTING:
            cause = f"{subject} is nested more than {_MAX_NESTING} levels deep."
            raise UsageError(cause, _SEE_REFERENCE)
        if isinstance(value, dict):
            return {k: self._plain(v, f"{subject}.{k}", depth + 1) for k, v in value.items()}
        if isinstance(value, list):
            return [self._plain(item, subject, depth + 1) for item in value]
        if isinstance(value, int | float):
            return value
        variables = self._sources.variables
        text = variables.expand(str(value), subject)
        return Expanded.of(text, map(variables.get, variable_names(value)))

    def _expand(self, key: str, text: str) -> str:
        return self._sources.variables.expand(text, self._subject(key))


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


def parse_duration(text: str) -> int | None:
    """Whole seconds, or None for what is not a time such as "24h" or "1h30m"."""
    seconds = sum(float(n) * SECONDS_IN[unit] for n, unit in _DURATION_PART.findall(text))
    is_whole = not _DURATION_PART.sub("", text.strip())
    return round(seconds) if is_whole and 1 <= seconds <= _MAX_DAYS * SECONDS_IN["d"] else None


def duration_text(seconds: float) -> str:
    """As one would write it in the inventory."""
    text, rest = "", round(seconds)
    for unit, size in SECONDS_IN.items():
        count, rest = divmod(rest, size)
        text += f"{count}{unit}" * bool(count)
    return text or "0s"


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
