"""The requirements that go into an egg: all but those that every host or egg has."""

import csv
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from tempfile import mkdtemp

from fleet.egg.text import read_text
from fleet.errors import UsageError

_ON_EVERY_HOST = {"scrapy", "scrapyd", "scrapyd-client", "scrapy-redis", "redis", "twisted"}
_OPTION = re.compile(r"(-[rcfe]|--requirement|--constraint|--find-links|--editable)[\s=]*(.+)")
_LOCAL = re.compile(r"(?P<path>[^\[;]+?)(?P<rest>\s*(\[|;|\s--).*)?")
_INSTALLER_RECORDS = {"RECORD", "INSTALLER", "REQUESTED", "direct_url.json"}


def requirements_to_install(folder: Path, scratch: Path) -> list[str]:
    """requirements.txt as lines that mean the same in another folder."""
    file = folder / "requirements.txt"
    if not file.is_file():
        raise UsageError(
            f"--include-dependencies needs {file}, which doesn't exist.",
            "List the project's dependencies in it.",
        )
    return list(_lines(file.resolve(), folder.resolve(), scratch, ()))


def without_host_packages(
    members: Mapping[str, bytes], requirements: Iterable[str]
) -> dict[str, bytes]:
    """Drop Scrapy and its dependencies where a plug-in pulled them in, and pip's own traces."""
    installed = {
        _name(path.partition("-")[0]): path.removesuffix("METADATA")
        for path in members
        if re.fullmatch(r"[^/]+\.dist-info/METADATA", path)
    }
    asked_for = set(map(_name, requirements))
    dropped: set[str] = set()
    pending = list(_ON_EVERY_HOST)
    while pending:
        if info := installed.pop(pending.pop(), None):
            record = members.get(f"{info}RECORD", b"").decode(errors="replace")
            dropped.update(row[0] for row in csv.reader(record.splitlines()) if row)
            metadata = members[f"{info}METADATA"].decode(errors="replace")
            needs = re.findall(r"^Requires-Dist: (?!.*\bextra\b)(.+)", metadata, re.MULTILINE)
            pending.extend(set(map(_name, needs)) - asked_for)
    return {
        path: content
        for path, content in members.items()
        if path not in dropped and not _is_trace_of_pip(path)
    }


def _is_trace_of_pip(path: str) -> bool:
    """These hold paths of the machine that built the egg."""
    top, _, rest = path.partition("/")
    return top == "bin" or (top.endswith(".dist-info") and rest in _INSTALLER_RECORDS)


def _lines(file: Path, project: Path, scratch: Path, within: tuple[Path, ...]) -> Iterator[str]:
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
                yield line
                continue
            elif flag in {"-r", "--requirement"}:
                yield from _lines(place, project, scratch, (*within, file))
                continue
            else:
                yield f"{flag} {shlex.quote(str(place))}"
                continue
        local = _LOCAL.fullmatch(line)
        if local and _is_path(local["path"]) and (project / local["path"]).exists():
            place = (project / local["path"]).resolve()
            if place != project:
                yield f"{_copy(place, scratch)}{local['rest'] or ''}"
        elif line and _name(line) not in _ON_EVERY_HOST:
            yield line


def _is_path(text: str) -> bool:
    return "://" not in text and bool(re.search(r"^\.|/|\.(whl|zip|tar\.gz)$", text))


def _copy(place: Path, scratch: Path) -> Path:
    """pip builds a folder in place, and would leave build/ and an egg-info behind."""
    copy = Path(mkdtemp(dir=scratch)) / place.name
    if place.is_dir():
        stale = shutil.ignore_patterns(".venv", ".tox", "*.egg-info", "__pycache__")
        shutil.copytree(place, copy, symlinks=True, ignore=stale)
    else:
        shutil.copyfile(place, copy)
    return copy


def _name(requirement: str) -> str:
    name = re.split(r"[^\w.-]", requirement, maxsplit=1)[0]
    return re.sub(r"[-_.]+", "-", name).lower()
