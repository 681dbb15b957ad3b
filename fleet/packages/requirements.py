"""Finding what a project requires, and the indexes that it names. No index is asked.

uv interprets the requirements. Here they are only gathered, from whichever files a project has.
"""

import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from fleet.errors import UsageError
from fleet.inventory.variables import read_text, variable_names
from fleet.packages import indexes
from fleet.packages.indexes import LOGIN_VARIABLE, PIP_OPTIONS, Index, local_path, read_toml

_OPTION = re.compile(r"(?:--([a-z-]+)|-([a-z]))[\s=]*(.*)")
_SHORT = {"r": "requirement", "c": "constraint", "e": "editable"}
_SHORT |= {"i": "index-url", "f": "find-links"}
_LOCAL = re.compile(
    r"(?P<name>[\w.-]+(\[.*\])?\s*@\s*)?(?P<place>[^\[;#]+?)(#egg=[\w.-]+)?(?P<rest>\s*(\[|;|\s--).*)?"
)
_POETRY_EXPORT = "poetry export -o requirements.txt"


@dataclass(frozen=True)
class Line:
    """Of a requirements file. A local file or folder is `place`, between `text` and `rest`."""

    text: str
    place: Path | None = None
    rest: str = ""

    @property
    def requirement(self) -> Requirement | None:
        """None for an option, and for an address that does not say which package is there."""
        with suppress(InvalidRequirement):
            return Requirement(self.at(self.place).partition(" --")[0])
        return None

    @property
    def name(self) -> str:
        return canonicalize_name(each.name) if (each := self.requirement) else ""

    def at(self, place: Path | None) -> str:
        return f"{self.text}{place.as_uri()}{self.rest}" if place else self.text


@dataclass
class Requirements:
    """`file` is the one that decides. If uv reads it by itself, `lines` only repeat it."""

    folder: Path
    file: Path
    lines: list[Line] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    indexes: list[Index] = field(default_factory=list)
    is_complete: bool = False  # The lines are a lock, and nothing may be added to them.
    uv_settings: dict[str, Any] = field(default_factory=dict)
    refusal: UsageError | None = None  # It has requirements, but they can't be read as they are.

    @property
    def is_pylock(self) -> bool:
        """Whether the file is a pylock.toml, or one that uv can export as such."""
        return self.file.name in ("uv.lock", "pylock.toml")

    @property
    def with_sources(self) -> set[str]:
        return {name for name, _ in _sources(self.uv_settings)}

    @property
    def elsewhere(self) -> set[str]:
        """The names that uv's sources take from a folder, a repository or an address."""
        return {name for name, entry in _sources(self.uv_settings) if "index" not in entry}


def find_requirements(folder: Path) -> Requirements | None:
    """None if the project lists none."""
    folder = folder.resolve()
    try:
        pyproject, pipfile = read_toml(folder / "pyproject.toml"), read_toml(folder / "Pipfile")
        if found := _find(folder, pyproject, pipfile):
            found.uv_settings = pyproject.get("tool", {}).get("uv", {})
            # Pipenv's lock has its sources, and says which package is from which.
            found.indexes += _indexes(folder, pyproject, {} if found.is_complete else pipfile)
            _check_sources(found)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UsageError(
            f"A list of packages or indexes in {folder} is not in its tool's format: {error}.",
            "Correct it in pyproject.toml, the Pipfile or their lock.",
        ) from None
    return found


def for_indexes(folder: Path, variables: Collection[str]) -> set[str]:
    """Those of the variables that serve to get the project's packages."""
    named: list[str] = []
    with suppress(UsageError):
        named = variable_names(find_requirements(folder)) if variables else []
    return {name for name in variables if name in named or LOGIN_VARIABLE.fullmatch(name)}


def _find(folder: Path, pyproject: dict[str, Any], pipfile: dict[str, Any]) -> Requirements | None:
    def of(name: str, lines: list[Line] | None = None, command: str = "") -> Requirements:
        refusal = _only_its_tool_reads(folder / name, command) if command else None
        return Requirements(folder, folder / name, lines or [], refusal=refusal)

    project, tools = pyproject.get("project", {}), pyproject.get("tool", {})
    if not isinstance(listed := project.get("dependencies", []), list):
        raise TypeError("dependencies must be a list")
    lines = [Line(text.strip()) for text in listed]
    is_dynamic = "dependencies" in project.get("dynamic", ())
    poetrys = {
        n: e for n, e in tools.get("poetry", {}).get("dependencies", {}).items() if n != "python"
    }

    if (lines or is_dynamic) and (lock := _uv_lock(folder)):
        return Requirements(folder, lock, lines)
    if (folder / "pylock.toml").is_file():
        return of("pylock.toml", lines)
    if (plain := of("requirements.txt")).file.is_file():
        _read(plain, plain.file, ())
        if plain.lines:
            return plain
    if (lines or poetrys) and (folder / "poetry.lock").is_file():
        return _from_poetry(of("poetry.lock"), lines, poetrys)
    if pipfile.get("packages") and (folder / "Pipfile.lock").is_file():
        return _from_pipenv(of("Pipfile.lock"), pipfile["packages"])
    if lines and (folder / "pdm.lock").is_file():
        return of("pdm.lock", lines, "pdm export --prod -o requirements.txt")
    if poetrys:
        return of("pyproject.toml", lines, "poetry lock")
    if lines or is_dynamic:
        return of("pyproject.toml", lines or [Line("", folder)])
    return of("Pipfile", command="pipenv lock") if pipfile.get("packages") else None


def _only_its_tool_reads(file: Path, command: str) -> UsageError:
    return UsageError(
        f"{file} has the requirements in a form that only its own tool reads.",
        f"Run `{command}` in that folder, and deploy again.",
    )


def outdated(lock: Path, requirement: str) -> UsageError:
    tools = {"uv.lock": "uv lock", "poetry.lock": "poetry lock", "Pipfile.lock": "pipenv lock"}
    step = f"Run `{tools[lock.name]}`" if lock.name in tools else "Write it anew"
    return UsageError(
        f"{lock} is out of date, as it does not have {requirement}.", f"{step}, and deploy again."
    )


def _uv_lock(folder: Path) -> Path | None:
    """A member of a workspace has it in the workspace's folder."""
    for root in (folder, *folder.parents):
        if os.path.isfile(lock := root / "uv.lock"):  # noqa: PTH113 - It may be forbidden to look.
            member = f'= "{folder.relative_to(root).as_posix()}" }}'.encode()
            return lock if root == folder or member in lock.read_bytes() else None
    return None


def _sources(uv_settings: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, entries in uv_settings.get("sources", {}).items():
        for entry in entries if isinstance(entries, list) else [entries]:
            yield canonicalize_name(name), entry


def _indexes(folder: Path, pyproject: dict[str, Any], pipfile: dict[str, Any]) -> Iterator[Index]:
    tools = pyproject.get("tool", {})
    sources = list(_sources(uv := tools.get("uv", {})))
    for index in (
        *indexes.of_uv(read_toml(folder / "uv.toml"), folder),
        *indexes.of_uv(uv, folder),
    ):
        own = tuple(name for name, entry in sources if entry.get("index") == index.name)
        yield replace(index, packages=own)
    yield from indexes.of_pdm(tools.get("pdm", {}), folder)
    yield from indexes.of_poetry(tools.get("poetry", {}), folder)
    yield from indexes.of_pipenv(pipfile.get("source", []), pipfile.get("packages", {}), "extra")


def _check_sources(found: Requirements) -> None:
    """uv applies its sources only to the file that has them."""
    if found.file.name == "requirements.txt":
        bare = {line.name for line in found.lines if (r := line.requirement) and not r.url}
        if names := sorted(bare & found.elsewhere):
            found.refusal = UsageError(
                f"{found.file} would take {names[0]} from an index, but pyproject.toml gives it "
                "another source.",
                "Run `uv lock` in that folder, and deploy again.",
            )


# requirements.txt. Its indexes and folders must be known before uv goes to any of them.


def _read(found: Requirements, file: Path, within: tuple[Path, ...], limits: bool = False) -> None:
    text = read_text(file, "a requirements file", "Check that it exists.", errors="replace")
    uncommented = (re.sub(r"(^|\s)#.*", "", line).rstrip() for line in text.splitlines())
    for line in filter(
        None, map(str.strip, "\n".join(uncommented).replace("\\\n", " ").split("\n"))
    ):
        long, short, value = m.groups() if (m := _OPTION.fullmatch(line)) else ("", "", "")
        option, value = long or _SHORT.get(short, ""), value.strip("\"'")
        if option in PIP_OPTIONS:
            found.indexes.append(Index.at(value, PIP_OPTIONS[option], file.parent))
        elif option in ("requirement", "constraint") and "://" not in value:
            if (other := (file.parent / value).resolve()) not in (*within, file):
                _read(found, other, (*within, file), limits or option == "constraint")
        elif limits:
            found.constraints.append(line)
        elif option != "require-hashes":  # Hashes are checked for each package that has them.
            found.lines.append(_line(value if option == "editable" else line, found.folder))


def _line(text: str, folder: Path) -> Line:
    if text.startswith("-") or not (match := _LOCAL.fullmatch(text)):
        return Line(text)
    path = match["place"].replace("${PROJECT_ROOT}", folder.as_posix())
    if not path.startswith("file:") and ("://" in path or "$" in path):
        return Line(text)
    place = folder / (local_path(path) or path)
    if re.search(r"^\.|[/\\]|\.(whl|zip|tar\.gz)$", path) and os.path.exists(place):  # noqa: PTH110
        return Line(
            match["name"] or "", place.resolve(), (match["rest"] or "").replace(";", " ;", 1)
        )
    return Line(text)


# Poetry's and Pipenv's locks, which uv does not read


def _from_poetry(found: Requirements, wanted: list[Line], table: dict[str, Any]) -> Requirements:
    entries = read_toml(found.file).get("package", [])
    if not all("groups" in entry for entry in entries):  # Before Poetry 2, it has no markers.
        return replace(
            found, lines=wanted, refusal=_only_its_tool_reads(found.file, _POETRY_EXPORT)
        )
    for entry in entries:
        if "main" not in entry["groups"] or entry.get("optional"):
            continue
        source, marker = entry.get("source", {}), entry.get("markers", "")
        place = source.get("url", "")
        if source.get("type") == "legacy":
            found.indexes.append(Index(place, "explicit", source["reference"], (entry["name"],)))
            place = ""
        elif source.get("type") == "git":
            place = _repository(place, source["resolved_reference"])
        hashes = [file["hash"] for file in entry.get("files", ())]
        marker = marker.get("main", "") if isinstance(marker, dict) else marker
        version = f"=={entry['version']}"
        found.lines.append(_pin(found, entry["name"], version, place, source, marker, hashes))
    optional = {name for name, e in table.items() if isinstance(e, dict) and e.get("optional")}
    return _complete(found, [*wanted, *(Line(name) for name in table if name not in optional)])


def _from_pipenv(found: Requirements, table: dict[str, Any]) -> Requirements:
    lock = json.loads(read_text(found.file, "Pipenv's lock", "Check its permissions."))
    found.indexes += indexes.of_pipenv(
        lock["_meta"].get("sources", []), lock["default"], "explicit"
    )
    for name, entry in lock["default"].items():
        place = entry.get("path") or entry.get("file", "")
        if "git" in entry:
            place = _repository(entry["git"], entry["ref"])
        elif entry.keys() & {"hg", "svn", "bzr"}:
            raise ValueError(f"{name} is in another kind of repository than Git's")
        version, marker = entry.get("version", ""), entry.get("markers", "")
        found.lines.append(
            _pin(found, name, version, place, entry, marker, entry.get("hashes", []))
        )
    versions = {
        name: e if isinstance(e, str) else e.get("version", "") for name, e in table.items()
    }
    return _complete(found, [Line(name + text.strip("*")) for name, text in versions.items()])


def _repository(url: str, commit: str) -> str:
    url = re.sub(r"^(git@[^:/]+):", r"ssh://\1/", url.removeprefix("git+"))
    return f"git+{url}@{commit}"


def _pin(
    found: Requirements,
    name: str,
    version: str,
    place: str,
    source: dict[str, Any],
    marker: str,
    hashes: list[str],
) -> Line:
    rest = f" ; {marker}" * bool(marker) + "".join(f" --hash={each}" for each in hashes)
    if place and "://" not in place:
        return Line(f"{name} @ ", (found.folder / place).resolve(), rest)
    place += f"#subdirectory={source['subdirectory']}" if source.get("subdirectory") else ""
    return Line(f"{name} @ {place}{rest}" if place else f"{name}{version}{rest}")


def _complete(found: Requirements, wanted: list[Line]) -> Requirements:
    locked = [(line.name, each) for line in found.lines if (each := line.requirement)]
    versions = [(name, str(each.specifier).lstrip("=")) for name, each in locked]
    unmet = first_unmet(wanted, versions)
    return replace(found, is_complete=True, refusal=outdated(found.file, unmet) if unmet else None)


def first_unmet(wanted: list[Line], versions: list[tuple[str, str]]) -> str | None:
    """Of what a project asks for, given the names and versions in its lock."""
    for line in wanted:
        if (each := line.requirement) is None:
            continue
        locked = [version for name, version in versions if name == line.name]
        if each.marker and not locked:  # The lock may be for platforms where it does not apply.
            continue
        if not any(not v or each.specifier.contains(v, prereleases=True) for v in locked):
            return f"{each.name}{each.specifier}"
    return None
