"""Checking and tidying the API's arguments, as click does for the command line's."""

import json
import math
import os
from collections.abc import Collection, Iterable, Mapping
from typing import TypedDict

from fleet.errors import UsageError, suggest
from fleet.seeds import FORMATS, SCHEMES, SeedInput
from fleet.store.project.runs import Output

Names = str | Iterable[str] | None
Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None
Pairs = Mapping[str, object] | None


# For the overloads of methods whose result's type depends on an argument.
class SeedOptions(TypedDict, total=False):
    args: Pairs
    priority: int | None
    offset: int
    hosts: Names
    groups: Names
    urls: Names
    files: Paths
    format: str | None
    encoding: str | None
    column: str | int | None
    meta: Pairs
    meta_columns: Names
    columns_to_meta: bool
    raw: bool
    skip_invalid: bool
    scheme: str | None


class ItemOptions(TypedDict, total=False):
    run: str | None
    limit: int | None
    latest: int | None
    drain: bool
    follow: bool
    fields: Names
    key: str | None
    table: str | None
    overwrite: bool
    append: bool
    refused: bool
    yes: bool


class LogOptions(TypedDict, total=False):
    lines: int
    follow: bool
    level: str | None
    grep: str | None
    job: str | None
    run: str | None
    all: bool
    scan_mb: int
    hosts: Names
    groups: Names


def texts(given: Paths | Iterable[object]) -> tuple[str, ...]:
    """A lone string is one value, and not its characters."""
    values = [given] if isinstance(given, str | os.PathLike) else () if given is None else given
    return tuple(map(_text, values))


def pairs(given: Pairs) -> dict[str, str]:
    """As text, which is how Scrapy takes -a and -s. It reads a list or a dict from JSON."""
    if not isinstance(given, Mapping | None):
        raise UsageError(f"A {type(given).__name__} can't name its values.", "Give a dict.")
    return {name: _text(value) for name, value in (given or {}).items()}


def in_range(low: float, high: float = math.inf, *, whole: bool = True, **given: object) -> None:
    for name, value in given.items():
        is_number = isinstance(value, int if whole else int | float)
        if value is not None and not (is_number and low <= value <= high):  # type: ignore[operator]
            kind = "a whole number" if whole else "a number"
            limits = f"from {low:,} to {high:,}" if high < math.inf else f"of at least {low:,}"
            raise UsageError(f"{name} cannot be {value!r}.", f"Give {kind} {limits}.")


def one_of(choices: Collection[str], **given: str | None) -> None:
    for name, value in given.items():
        if value is not None and value not in choices:
            raise UsageError(f"{name} cannot be {value!r}.", suggest(value, choices))


def seed_input(
    urls: Names,
    files: Paths,
    format: str | None,
    encoding: str | None,
    column: str | int | None,
    meta: Pairs,
    meta_columns: Names,
    *flags: bool,
    scheme: str | None = None,
) -> SeedInput:
    one_of(FORMATS, format=format)
    one_of(SCHEMES, scheme=scheme)
    # Seeds are JSON, which keeps a False in meta from becoming the true text "False".
    as_json = json.loads(json.dumps(dict(meta or {}), default=str))
    column = None if column is None else str(column)
    return SeedInput(
        texts(urls),
        texts(files),
        format,
        encoding,
        column,
        as_json,
        texts(meta_columns),
        *flags,
        scheme=scheme,
    )


def run_output(
    to: str | os.PathLike[str] | None,
    fields: Names,
    key: str | None,
    table: str | None,
    *,
    overwrite: bool,
    append: bool,
) -> Output | None:
    names = list(dict.fromkeys(texts(fields)))
    if overwrite and append:
        raise UsageError("--overwrite can't go with --append.", "Choose one.")
    if to is not None:
        return Output(os.fspath(to), names, key, table, overwrite=overwrite, append=append)
    if names or key or table or overwrite or append:
        flags = "--fields, --key, --table, --overwrite and --append"
        raise UsageError(f"{flags} say how to write the output.", "Add -o.")
    return None


def _text(value: object) -> str:
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, default=str)
    return "" if value is None else str(value)
