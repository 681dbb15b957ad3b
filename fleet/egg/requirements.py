"""Reading a project's requirements, from requirements.txt, pyproject.toml or a Pipfile."""

import re
import shlex
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.markers import default_environment
from packaging.requirements import Requirement
from packaging.version import Version

from fleet.egg.contents import read_text
from fleet.errors import UsageError

# The egg carries these two, and Scrapyd brings the others.
BUNDLED = {"scrapy-redis", "redis"}
ON_EVERY_HOST = {"scrapy", "scrapyd", "scrapyd-client", "twisted", *BUNDLED}

_OPTION = re.compile(r"(-[rcfe]|--requirement|--constraint|--find-links|--editable)[\s=]*(.+)")
_LOCAL = re.compile(r"(?P<path>[^\[;]+?)(?P<rest>\s*(\[|;|\s--).*)?")
_PYPI = re.compile(r"https?://pypi\.(python\.)?org/")
_EXPORT = (
    "Export the dependencies to requirements.txt, as with `uv export`, `poetry export` or "
    "`pipenv requirements`."
)
_POETRY_KEYS = {"version", "extras", "markers", "optional"}
_POETRY_CONSTRAINT = re.compile(r"(?=\S)(\^|~(?!=)|[<>=!~]=?|)\s*([^\s,]+)")


@dataclass(frozen=True)
class Line:
    """One for pip. If it names a file or folder, that is `place`, between `text` and `rest`."""

    text: str
    place: Path | None = None
    rest: str = ""

    @property
    def is_option(self) -> bool:
        return self.text.startswith("-")

    def at(self, place: Path) -> str:
        if self.is_option:
            return f"{self.text} {shlex.quote(str(place))}"
        return f"{place}{self.rest}"


@dataclass(frozen=True)
class Requirements:
    file: Path
    lines: list[Line]


def read_requirements(folder: Path) -> Requirements | None:
    """None if the project lists none in any of them."""
    project = folder.resolve()
    plain, pyproject = project / "requirements.txt", project / "pyproject.toml"
    if plain.is_file() and read_text(plain).strip():
        return Requirements(plain, list(_lines(plain.resolve(), project, ())))
    listed = _in_pyproject(pyproject) if pyproject.is_file() else None
    if not listed and (pipfile := project / "Pipfile").is_file():
        return Requirements(pipfile, list(_in_pipfile(pipfile)))
    if listed is not None:
        return Requirements(pyproject, [Line(text) for text in listed])
    return Requirements(plain, []) if plain.is_file() else None


def package_name(requirement: str) -> str:
    name = re.split(r"[^\w.-]", requirement.strip(), maxsplit=1)[0]
    return re.sub(r"[-_.]+", "-", name).lower()


def _lines(file: Path, project: Path, within: tuple[Path, ...]) -> Iterator[Line]:
    if file in within:
        return
    for raw in read_text(file).replace("\\\n", " ").splitlines():
        line = re.sub(r"(^|\s)#.*", "", raw).strip()
        if option := _OPTION.fullmatch(line):
            flag, value = option[1], option[2].strip("\"'")
            place = (file.parent / value).resolve()
            if flag in {"-e", "--editable"}:
                line = value  # An editable install would only leave a link in the egg.
            elif "://" in value:
                yield Line(line)
                continue
            elif flag in {"-r", "--requirement"}:
                yield from _lines(place, project, (*within, file))
                continue
            else:
                yield Line(flag, place)
                continue
        local = _LOCAL.fullmatch(line)
        if local and _is_path(local["path"]) and (project / local["path"]).exists():
            if (place := (project / local["path"]).resolve()) != project:
                yield Line("", place, local["rest"] or "")
        elif line:
            yield Line(line)


def _is_path(text: str) -> bool:
    return "://" not in text and bool(re.search(r"^\.|/|\.(whl|zip|tar\.gz)$", text))


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(file))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{file} is not valid TOML: {error}.", "Correct that line.") from None


def _value(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _in_pipfile(file: Path) -> Iterator[Line]:
    tables = _read_toml(file)
    sources = tables.get("source")
    source = sources[0] if sources and isinstance(sources, list) else {}
    if (url := _value(source, "url")) and not _PYPI.match(str(url)):
        yield Line(f"--index-url {url}")
    if not isinstance(packages := tables.get("packages", {}), dict):
        raise UsageError(f"{file}: packages must be a table.", "Correct it.")
    for name, entry in packages.items():
        table = entry if isinstance(entry, dict) else {"version": entry}
        # pip would take a public package in the place of one from another index.
        is_elsewhere = table.get("index") not in (None, _value(source, "name") or "pypi")
        if is_elsewhere or (line := _from_pipenv(file.parent, name, table)) is None:
            raise UsageError(f"{file} gives {name} in a form that only Pipenv reads.", _EXPORT)
        if line.place != file.parent:
            yield line


def _from_pipenv(folder: Path, name: str, entry: dict[str, Any]) -> Line | None:
    conditions = [f"{key} {entry[key]}" for key in default_environment() if key in entry]
    conditions += [f"({entry['markers']})"] if "markers" in entry else []
    markers = f" ; {' and '.join(conditions)}" * bool(conditions)
    version = re.sub(r"^(?=\d)", "==", str(entry.get("version", "*")).strip())
    location = str(entry.get("path", entry.get("file", "")))
    if vcs := next((key for key in ("git", "hg", "svn", "bzr") if key in entry), None):
        location = f"{vcs}+{str(entry[vcs]).removeprefix(f'{vcs}+')}"
        location += f"@{entry['ref']}" if "ref" in entry else ""
        location += f"#subdirectory={entry['subdirectory']}" if "subdirectory" in entry else ""
    try:
        extras = f"[{','.join(entry['extras'])}]" if entry.get("extras") else ""
        if location and "://" not in location and not vcs:
            return Line("", (folder / location).resolve(), extras + markers)
        wanted = f"@ {location}" if location else "" if version == "*" else version
        return Line(str(Requirement(f"{name}{extras} {wanted}{markers}")))
    except (TypeError, ValueError):
        return None


def _in_pyproject(file: Path) -> list[str] | None:
    tables = _read_toml(file)
    listed = _value(tables, "project", "dependencies")
    # pip would take a public package in the place of one that comes from elsewhere.
    if _value(tables, "tool", "poetry", "source"):
        raise UsageError(f"{file} has a package source that only Poetry reads.", _EXPORT)
    if isinstance(poetrys := _value(tables, "tool", "poetry", "dependencies"), dict):
        converted = list(_from_poetry(file, poetrys))
        listed = converted if listed is None else listed
    if listed is None:
        if "dependencies" in str(_value(tables, "project", "dynamic")):
            raise UsageError(f"{file} does not list its dependencies under [project].", _EXPORT)
        return None
    if not (isinstance(listed, list) and all(isinstance(text, str) for text in listed)):
        raise UsageError(f"{file}: dependencies must be a list of strings.", "Correct it.")
    sources = _value(tables, "tool", "uv", "sources") or ()
    if elsewhere := sorted({*map(package_name, sources)} & {*map(package_name, listed)}):
        raise UsageError(f"{file} gives {elsewhere[0]} a source that only uv reads.", _EXPORT)
    return listed


def _from_poetry(file: Path, entries: dict[str, Any]) -> Iterator[str]:
    for name, entry in entries.items():
        if name != "python" and not _value(entry, "optional"):
            if (text := _poetry_entry(name, entry)) is None:
                raise UsageError(f"{file} gives {name} in a form that only Poetry reads.", _EXPORT)
            yield text


def _poetry_entry(name: str, entry: Any) -> str | None:
    """As pip would have it. None if it takes more than a version, extras and markers."""
    table = {"version": entry} if isinstance(entry, str) else entry
    if not (isinstance(table, dict) and table.keys() <= _POETRY_KEYS):
        return None
    constraints = _POETRY_CONSTRAINT.findall(str(table.get("version", "*")))
    try:
        versions = ",".join(_specifier(*each) for each in constraints if each[1] != "*")
        extras = ",".join(table.get("extras", ()))
        markers = f"; {table['markers']}" if "markers" in table else ""
        return str(Requirement(f"{name}[{extras}]{versions}{markers}"))
    except (TypeError, ValueError):
        return None


def _specifier(operator: str, version: str) -> str:
    if operator not in ("^", "~"):
        return f"{operator if operator.strip('=') else '=='}{version}"
    parts = list(Version(version).release)
    if operator == "~":
        fixed = min(1, len(parts) - 1)
    else:
        fixed = next((index for index, part in enumerate(parts) if part), len(parts) - 1)
    limit = [*parts[:fixed], parts[fixed] + 1]
    return f">={version},<{'.'.join(map(str, limit))}"
