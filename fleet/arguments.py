"""The API's arguments: the rules for their values, those that methods share, and their tidying.

A method's signature states each argument's name, default and rule. `checked` holds callers to it,
and the command line makes its options from it.
"""

import functools
import json
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import date, datetime, timedelta
from inspect import Parameter, signature
from typing import Annotated, Any, TypedDict, TypeVar, cast, get_args

from fleet.errors import UsageError, suggest
from fleet.inventory.table import parse_duration
from fleet.jobs.log_reader import LEVELS
from fleet.seeds import FORMATS, SCHEMES, SeedInput
from fleet.store.crawl.frontier import MAX_PRIORITY
from fleet.store.project.runs import Changes, Output

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
File = str | os.PathLike[str]
Names = str | Iterable[str] | None
Paths = File | Iterable[File] | None
Moment = str | date | timedelta
Pairs = Mapping[str, object] | None
Duration = str | float | timedelta


@dataclass(frozen=True)
class Count:
    """A whole number in a range, or else the `word` that may stand for one."""

    low: int = 0
    high: int | None = None
    word: str | None = None

    def apply(self, name: str, value: object) -> object:
        if value == self.word or (isinstance(value, int) and _is_within(value, self)):
            return value
        raise _refusal(name, value, f"Give a whole number {_limits(self)}.")


@dataclass(frozen=True)
class Seconds:
    low: float = 0
    high: float | None = None

    def apply(self, name: str, value: object) -> object:
        if isinstance(value, int | float) and _is_within(value, self):
            return value
        raise _refusal(name, value, f"Give a number {_limits(self)}.")


@dataclass(frozen=True)
class OneOf:
    """One of some words, in any letter case."""

    choices: Sequence[str]

    def apply(self, name: str, value: object) -> object:
        for choice in self.choices:
            if choice.lower() == str(value).lower():
                return choice
        raise _refusal(name, value, suggest(str(value), self.choices))


@dataclass(frozen=True)
class Default:
    """For a key of a TypedDict, whose default is otherwise None, or False for a flag."""

    value: object


Rule = Count | Seconds | OneOf
Limit = Annotated[int | None, Count(1)]
Timeout = Annotated[float | None, Seconds()]
PRIORITY = Count(-MAX_PRIORITY, MAX_PRIORITY)


# The keyword arguments that several methods, or the overloads of one, have in common.
class HostArguments(TypedDict, total=False):
    hosts: Names
    groups: Names


class InputArguments(HostArguments, total=False):
    urls: Names
    files: Paths
    format: Annotated[str | None, OneOf(FORMATS)]
    encoding: str | None
    column: str | int | None
    meta: Pairs
    meta_columns: Names
    columns_to_meta: bool
    raw: bool
    skip_invalid: bool
    scheme: Annotated[str | None, OneOf(SCHEMES)]


class SeedArguments(InputArguments, total=False):
    args: Pairs
    priority: Annotated[int | None, PRIORITY]
    offset: Annotated[int, Count(), Default(0)]


class OutputArguments(TypedDict, total=False):
    fields: Names
    key: str | None
    table: str | None
    overwrite: bool
    append: bool


class RunArguments(InputArguments, OutputArguments):
    pass


class ItemArguments(OutputArguments, total=False):
    run: str | None
    limit: Limit
    latest: Limit
    drain: bool
    follow: bool
    refused: bool
    yes: bool


class LogArguments(HostArguments, total=False):
    lines: Annotated[int, Count(0, 10**9), Default(50)]
    follow: bool
    level: Annotated[str | None, OneOf(LEVELS)]
    grep: str | None
    job: str | None
    run: str | None
    all: bool
    scan_mb: Annotated[int, Count(1), Default(16)]


def checked(method: F) -> F:
    """Refuse a value that breaks its rule, and fill in the keys of `**given: Unpack[...]`."""
    parameters = list(signature(method).parameters.values())
    if parameters[-1].kind is Parameter.VAR_KEYWORD:
        [keywords] = get_args(parameters.pop().annotation)
        parameters += [_keyword(name, hint) for name, hint in keywords.__annotations__.items()]
    whole = signature(method).replace(parameters=parameters)

    @functools.wraps(method)
    def call(*args: Any, **keywords: Any) -> Any:
        try:
            bound = whole.bind(*args, **keywords)
        except TypeError as error:
            raise TypeError(f"{method.__qualname__}() {error}") from None
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            if value is not None and (rule := rule_of(whole.parameters[name])):
                bound.arguments[name] = rule.apply(name, value)
        return method(*bound.args, **bound.kwargs)

    call.__signature__ = whole  # type: ignore[attr-defined]
    return cast(F, call)


def rule_of(parameter: Parameter) -> Rule | None:
    return next((each for each in get_args(parameter.annotation) if isinstance(each, Rule)), None)


def _keyword(name: str, hint: object) -> Parameter:
    defaults = (each.value for each in get_args(hint) if isinstance(each, Default))
    default = next(defaults, False if hint is bool else None)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=hint)


def _is_within(value: float, rule: Count | Seconds) -> bool:
    return rule.low <= value <= (math.inf if rule.high is None else rule.high)


def _limits(rule: Count | Seconds) -> str:
    if rule.high is None:
        return f"of at least {rule.low:,}"
    return f"from {rule.low:,} to {rule.high:,}"


def _refusal(name: str, value: object, next_step: str) -> UsageError:
    return UsageError(f"{name} cannot be {value!r}.", next_step)


def texts(given: Paths | Iterable[object]) -> tuple[str, ...]:
    """A lone string is one value, and not its characters."""
    values = [given] if isinstance(given, str | os.PathLike) else () if given is None else given
    return tuple(map(_text, values))


def pairs(given: Pairs) -> dict[str, str]:
    """As text, which is how Scrapy takes -a and -s. It reads a list or a dict from JSON."""
    if not isinstance(given, Mapping | None):
        raise UsageError(f"A {type(given).__name__} can't name its values.", "Give a dict.")
    return {name: _text(value) for name, value in (given or {}).items()}


def _text(value: object) -> str:
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, default=str)
    return "" if value is None else str(value)


def seconds_in(name: str, given: Duration | None) -> int | None:
    """A number without a unit is of seconds."""
    if given is None:
        return None
    text = str(given.total_seconds() if isinstance(given, timedelta) else given)
    if seconds := parse_duration(text) or parse_duration(f"{text}s"):
        return seconds
    raise _refusal(name, given, "Give a time of at least a second, such as 90s, 30m or 2h.")


def build(kind: type[T], given: Mapping[str, object], **converted: object) -> T:
    """A dataclass, from the arguments that are named as its fields and some converted ones."""
    names = {field.name for field in fields(cast(Any, kind))}
    return kind(**{name: given[name] for name in names & given.keys()} | converted)


def seed_input(given: InputArguments) -> SeedInput:
    if not texts(given["files"]) and (given["format"] or given["encoding"]):
        raise UsageError(
            "--format and --encoding describe a --file of start URLs, and none was given.",
            "Leave them out. An output's name gives its format, as in -o items.csv.",
        )
    return build(
        SeedInput,
        given,
        urls=texts(given["urls"]),
        files=texts(given["files"]),
        column=None if given["column"] is None else str(given["column"]),
        # Seeds are JSON, which keeps a False in meta from becoming the true text "False".
        meta=json.loads(json.dumps(dict(given["meta"] or {}), default=str)),
        meta_columns=texts(given["meta_columns"]),
    )


def field_names(given: OutputArguments) -> tuple[str, ...]:
    return tuple(dict.fromkeys(texts(given["fields"])))


def run_output(
    to: File | None, given: OutputArguments, *, has_changes: bool = False
) -> Output | None:
    if given["overwrite"] and given["append"]:
        raise UsageError("--overwrite can't go with --append.", "Choose one.")
    if to is not None:
        return build(Output, given, to=os.fspath(to), fields=list(field_names(given)))
    if has_changes and (given["fields"] or given["key"]):
        raise UsageError(
            "--fields and --key are for -o.",
            "Add -o. To leave fields out of the comparison, set ignore_changes in the inventory.",
        )
    if not has_changes and any(map(given.get, OutputArguments.__annotations__)):
        flags = "--fields, --key, --table, --overwrite and --append"
        raise UsageError(f"{flags} say how to write the output.", "Add -o.")
    return None


def run_changes(to: File | None, given: OutputArguments) -> Changes | None:
    return None if to is None else build(Changes, given, to=os.fspath(to), fields=[], key=None)


def timestamp(since: Moment, now: float) -> float:
    """A date or a time without a zone is in this machine's."""
    if isinstance(since, timedelta):
        return now - since.total_seconds()
    text = str(since).strip()
    if seconds := parse_duration(text.lower()):
        return now - seconds
    if (days := {"today": 0, "yesterday": 1}.get(text.lower())) is not None:
        text = str(date.fromtimestamp(now) - timedelta(days))
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError, OSError):
        forms = "Write it as 12h, 7d, yesterday, 2026-01-31 or '2026-01-31 18:00'."
        raise UsageError(f"--since {text!r} is no time.", forms) from None
