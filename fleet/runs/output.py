"""Turning what -o says into the destination of one run."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

from fleet.errors import UsageError, suggest
from fleet.outputs.database import Address
from fleet.outputs.formats import expanded, is_database
from fleet.redaction import is_secret
from fleet.store.project.runs import Output, Run

_PLACEHOLDER = re.compile(r"(?<!\$)\{([^{}]*)\}")
_VARIABLE = re.compile(r"\$\{\w+\}")
# Only a drive's colon could lead elsewhere, so other systems keep times such as 02:30.
_UNFIT_FOR_A_NAME = re.compile(rf"[/\\\x00-\x1f{':' * (os.name == 'nt')}]|^\.*$")
_SCRAPY_PARAMETER = re.compile(r"%\(\w+\)\d*[sd]")
_SQLITE_URL = re.compile(r"sqlite:///([^?]+)")


def placeholders(run: Run, args: Mapping[str, str], moment: datetime) -> dict[str, str]:
    """An argument wins over a built-in name, so that `--each date=...` names its files."""
    own = {
        "spider": run.spider,
        "run": run.id,
        "date": f"{moment:%Y-%m-%d}",
        "time": f"{moment:%H-%M-%S}",
    }
    return own | {name: value for name, value in args.items() if not is_secret(name, value)}


def destination(template: str, values: Mapping[str, str], folder: Path, inventory: Path) -> str:
    """A file's whole path, or a database's URL whose variables are left for later."""

    def path(text: str) -> str:
        if parameter := _SCRAPY_PARAMETER.search(text):
            raise UsageError(
                f"Only Scrapy's own feeds fill in {parameter[0]}.",
                "Write {spider}, {date}, {time}, {run} or the name of an argument, in braces.",
            )
        named = filled(str(Path(text).expanduser()), values, _as_part_of_a_name)
        return os.path.realpath(folder / expanded(named, inventory))

    if sqlite := _SQLITE_URL.fullmatch(template):
        return f"sqlite:///{path(sqlite[1])}"
    if "://" in template:
        return filled(template, values, lambda _, value: quote(value, safe=""))
    if "://" in expanded(template, inventory):  # The whole URL is in a variable.
        return template
    return path(template)


def filled(template: str, values: Mapping[str, str], fit: Callable[[str, str], str]) -> str:
    def value_of(match: re.Match[str]) -> str:
        if match[1] not in values:
            raise UsageError(
                f"{match[0]} is no placeholder, and no argument of {values['spider']}'s run.",
                suggest(match[1], values),
            )
        return fit(match[1], values[match[1]])

    return _PLACEHOLDER.sub(value_of, template)


def has_password(to: str) -> bool:
    """Whether the URL spells one out, rather than naming the variable that holds it."""
    passwords = Address.parse(to).passwords if "://" in to and not to.startswith("$") else ()
    return not all(_VARIABLE.fullmatch(password) for password in passwords)


def local_file(output: Output) -> Path | None:
    """The file that it writes, which may be a SQLite database."""
    to = output.to.removeprefix("sqlite:///")
    return Path(to) if Path(to).is_absolute() else None


def is_file(output: Output) -> bool:
    return Path(output.to).is_absolute() and not is_database(output.to)


def is_delivered(output: Output) -> bool:
    """Whether its items are where they go and no file awaits its name, so anyone can close it."""
    return output.step == "drained" and not (is_file(output) and output.written)


def refuse_clashes(new: Iterable[Run], going: Iterable[Run]) -> None:
    """Letter case is ignored, as many file systems ignore it."""
    writers = {run.output.to.casefold(): run for run in going if run.output}
    own: set[str] = set()
    for run in new:
        if run.output and is_file(run.output):
            path = run.output.to.casefold()
            if path in own:
                raise UsageError(
                    f"Two runs would write {run.output.to}.",
                    "Put {spider}, {run} or the name of an argument, in braces, in its name.",
                )
            if other := writers.get(path):
                raise UsageError(
                    f"Run {other.id} of {other.spider} has yet to write {run.output.to}.",
                    f"Choose another name, or first run `fleet wait --run {other.id}`.",
                )
            own.add(path)


def _as_part_of_a_name(name: str, value: str) -> str:
    if _UNFIT_FOR_A_NAME.search(value):
        raise UsageError(
            f"{{{name}}} would be {value!r}, which can't be part of a file's name.",
            "It must not be empty or only dots, or have a slash. {run} names any run.",
        )
    return value.replace("${", "$${")
