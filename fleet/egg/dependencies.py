"""The packages that go into an egg: all that the project requires, but those that hosts have."""

import csv
import hashlib
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory, mkdtemp

from fleet.egg.archive import read_egg
from fleet.egg.contents import read_bytes
from fleet.egg.requirements import ON_EVERY_HOST, Line, package_name, read_requirements
from fleet.egg.selection import SHRINK
from fleet.egg.setup_build import build_requirements, copying
from fleet.errors import UsageError
from fleet.inventory.variables import with_home

_INSTALLER_RECORDS = {"RECORD", "INSTALLER", "REQUESTED", "direct_url.json"}
_STALE = shutil.ignore_patterns(".venv", ".tox", "*.egg-info", "__pycache__")
_KEPT_BUILDS = 10


def dependencies_of(folder: Path) -> dict[str, bytes]:
    """Their files, as pip installs them. An unchanged set comes from the cache."""
    if (requirements := read_requirements(folder)) is None:
        raise UsageError(
            f"There are no dependencies to include: {folder} has no requirements.txt, and no "
            "pyproject.toml or Pipfile that lists any.",
            "List them in one of those, or deploy without including dependencies.",
        )
    lines = [line for line in requirements.lines if package_name(line.text) not in ON_EVERY_HOST]
    if all(line.is_option for line in lines):
        return {}
    cached = _cache_folder() / f"{_digest(lines)}.egg"
    try:
        members = read_egg(cached, SHRINK)
    except UsageError:
        members = _build(lines, requirements.file.name, cached)
    with suppress(OSError):
        os.utime(cached)
    return _without_host_packages(members, (line.text for line in lines))


def _build(lines: list[Line], listed_in: str, cached: Path) -> dict[str, bytes]:
    with TemporaryDirectory(prefix="fleet-build-") as temporary:
        scratch = Path(temporary)
        with copying():
            texts = [_for_pip(line, scratch) for line in lines]
        egg = build_requirements(scratch, texts, listed_in)
        members = read_egg(egg, SHRINK)
        with suppress(OSError):  # Without a cache, it only takes longer.
            _keep(egg, cached)
    return members


def _for_pip(line: Line, scratch: Path) -> str:
    if line.place is None:
        return line.text
    return line.at(line.place if line.is_option else _copy(line.place, scratch))


def _copy(place: Path, scratch: Path) -> Path:
    """pip builds a folder in place, and would leave build/ and an egg-info behind."""
    copy = Path(mkdtemp(dir=scratch)) / place.name
    if place.is_dir():
        shutil.copytree(place, copy, symlinks=True, ignore=_STALE)
    else:
        shutil.copyfile(place, copy)
    return copy


def _cache_folder() -> Path:
    return with_home(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "fleet" / "dependencies"


def _digest(lines: list[Line]) -> str:
    """Of what pip's result depends on here: the lines, the files that they name, and Python."""
    digest = hashlib.sha256(f"{sys.implementation.cache_tag} {sysconfig.get_platform()}".encode())
    for line in lines:
        digest.update(os.path.expandvars(f"\n{line.text} {line.rest}").encode())
        for name, file in _files_at(line.place) if line.place else ():
            digest.update(os.fsencode(name) + hashlib.sha256(read_bytes(file)).digest())
    return digest.hexdigest()[:32]


def _files_at(place: Path) -> Iterator[tuple[str, Path]]:
    if place.is_file():
        yield place.name, place
    for folder, folders, names in os.walk(place):
        folders[:] = sorted(set(folders) - _STALE(folder, folders) - {".git"})
        files = (Path(folder, name) for name in sorted(names))
        yield from ((str(file.relative_to(place)), file) for file in files if file.is_file())


def _keep(egg: Path, cached: Path) -> None:
    if not cached.is_absolute():  # The user has no home, as in some containers.
        return
    cached.parent.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile(dir=cached.parent, delete=False) as staged:
        staged.write(egg.read_bytes())
    Path(staged.name).replace(cached)
    for old in sorted(cached.parent.iterdir(), key=os.path.getmtime)[:-_KEPT_BUILDS]:
        old.unlink()


def _without_host_packages(
    members: Mapping[str, bytes], requirements: Iterable[str]
) -> dict[str, bytes]:
    """Drop Scrapy and its dependencies where a plug-in pulled them in, and pip's own traces."""
    installed = {
        package_name(path.partition("-")[0]): path.removesuffix("METADATA")
        for path in members
        if re.fullmatch(r"[^/]+\.dist-info/METADATA", path)
    }
    asked_for = set(map(package_name, requirements))
    dropped: set[str] = set()
    pending = list(ON_EVERY_HOST)
    while pending:
        if info := installed.pop(pending.pop(), None):
            record = members.get(f"{info}RECORD", b"").decode(errors="replace")
            dropped.update(row[0] for row in csv.reader(record.splitlines()) if row)
            metadata = members[f"{info}METADATA"].decode(errors="replace")
            needs = re.findall(r"^Requires-Dist: (?!.*\bextra\b)(.+)", metadata, re.MULTILINE)
            pending.extend(set(map(package_name, needs)) - asked_for)
    return {
        path: content
        for path, content in members.items()
        if path not in dropped and not _is_trace_of_pip(path)
    }


def _is_trace_of_pip(path: str) -> bool:
    """These hold paths of the machine that built the egg."""
    top, _, rest = path.partition("/")
    return top == "bin" or (top.endswith(".dist-info") and rest in _INSTALLER_RECORDS)
