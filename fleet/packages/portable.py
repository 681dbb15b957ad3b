"""Making a pylock.toml fit for other machines, and telling when its local packages have changed."""

import base64
import hashlib
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from packaging.utils import parse_wheel_filename

from fleet.errors import FleetError, UsageError
from fleet.packages.indexes import local_path, read_toml, without_logins
from fleet.packages.lock import digest_of
from fleet.packages.platforms import Platform
from fleet.packages.requirements import Requirements
from fleet.packages.uv import NOT_PURE, NOT_SOURCE, Uv, UvError, no_wheel, set_mode

_MAX_OWN_WHEELS = 10_000_000
_METADATA_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements*")
_FOR_NO_HOST = re.compile(
    r"-(pp|graalpy|cp3\d-cp3\dm?-|cp3\d+-cp3\d+t-)|i686|win32|armv|ppc|s390|riscv|ios_|android"
)


class Reader:
    """It adds the local packages that it meets to the lock."""

    def __init__(self, uv: Uv, platform: Platform) -> None:
        self.uv, self.lock, self.platform = uv, uv.lock, platform
        self._originals: dict[Path, Path] = {}

    def read(self, file: Path) -> dict[str, Any]:
        """Without logins, and with the local packages in the lock."""
        files = read_toml(file)
        files.pop("tool", None)
        try:
            entries = [self._package(entry, file.parent) for entry in files.get("packages", [])]
        except (AttributeError, KeyError, TypeError) as error:
            raise UsageError(f"{file} is not a valid lock: {error}.", "Write it anew.") from None
        return files | {"packages": [entry for entry in entries if entry]}

    def _package(self, entry: dict[str, Any], base: Path) -> dict[str, Any] | None:
        package: dict[str, Any] = {
            k: entry[k] for k in ("name", "version", "marker", "requires-python") if k in entry
        }
        if tree := entry.get("directory"):
            folder = (base / tree["path"] / tree.get("subdirectory", "")).resolve()
            folder = self._originals.get(folder, folder)
            self._watch(folder)
            if folder == self.uv.folder:  # Its code is in the egg.
                return None
            return package | self._build(entry["name"], folder)
        if vcs := entry.get("vcs"):
            url = vcs.get("url") or (base / vcs["path"]).resolve().as_uri()
            package["vcs"] = {key: value for key, value in vcs.items() if key != "path"}
            package["vcs"]["url"] = self.uv.access.concealed(url)
        for kind in entry.keys() & {"archive", "sdist"}:
            package[kind] = self._file(entry[kind], base)
        wheels = [self._file(each, base) for each in entry.get("wheels", ())]
        if wheels:
            usable = (w for w in wheels if not _FOR_NO_HOST.search(_tags_in(w)))
            package["wheels"] = list(usable) or wheels[:1]
        return package

    def _file(self, entry: dict[str, Any], base: Path) -> dict[str, Any]:
        file: dict[str, Any] = {
            key: entry[key] for key in ("name", "hashes", "subdirectory") if key in entry
        }
        if (path := local_path(entry["url"]) if "url" in entry else entry["path"]) is None:
            return file | {"url": self.uv.access.concealed(entry["url"])}
        place = (base / path).resolve()
        if place in self.uv.unpacked:
            return file | {"path": self.uv.unpacked[place]}
        return file | {"path": self._watch(place)}

    def _build(self, name: str, folder: Path) -> dict[str, Any]:
        out = self.uv.new_folder()
        try:
            self.uv.run("build", "--wheel", "--no-sources", "-o", out, self.uv.copy_of(folder))
        except UvError as error:
            raise FleetError(f"Can't build {name} in {folder}: {error}\n", "Fix that.") from None
        wheel = _without_times(next(out.glob("*.whl")))
        if not wheel.name.endswith("-none-any.whl"):
            raise no_wheel(f"{name} in {folder}", self.platform, NOT_PURE)
        path, data = f"{self._watch(folder)}/{wheel.name}", wheel.read_bytes()
        self.lock.wheels[path] = base64.b64encode(data).decode()
        if sum(map(len, self.lock.wheels.values())) * 3 / 4 > _MAX_OWN_WHEELS:
            raise UsageError(
                f"With {name} in {folder}, the packages from folders are larger than 10 MB, "
                "which a release can't carry.",
                "Put its wheel in an index, or in a folder that --find-links names.",
            )
        archive = {"path": path, "hashes": {"sha256": hashlib.sha256(data).hexdigest()}}
        version = str(parse_wheel_filename(wheel.name)[1])
        return {"version": version, "archive": archive}

    def buildable(self, place: Path) -> Path:
        """uv builds a folder to learn what it requires, unless its pyproject.toml says so."""
        project = read_toml(place / "pyproject.toml").get("project")
        if place.is_file() or (project and not project.get("dynamic")):
            return place
        copy = self.uv.copy_of(place)
        self._originals[copy] = place
        return copy

    def _watch(self, place: Path) -> str:
        """A change there is a change of the requirements."""
        path = Path(os.path.relpath(place, self.uv.folder)).as_posix()
        if path not in self.lock.local:
            self.lock.local.append(path)
        return path


def _tags_in(wheel: dict[str, Any]) -> str:
    name = wheel.get("name") or wheel.get("url") or wheel["path"]
    return "-" + "-".join(name.split("-")[-3:])


def inputs_of(wanted: Requirements, local: list[str], extra: Collection[str]) -> str:
    """A digest of the requirements. It is the same on any machine that has the same files."""
    lines = [
        (
            without_logins(line.text),
            line.place and os.path.relpath(line.place, wanted.folder),
            line.rest,
        )
        for line in wanted.lines
    ]
    home = wanted.folder.as_uri()
    indexes = [replace(i, url=i.url.replace(home, "")).concealed() for i in wanted.indexes]
    places = [(wanted.folder / path).resolve() for path in sorted(local)]
    if wanted.folder in places:
        places.remove(wanted.folder)
        places += sorted(f for name in _METADATA_FILES for f in wanted.folder.glob(name))
    if wanted.is_pylock:
        places.append(wanted.file)
    contents = [_contents(file) for place in places for file in _files_at(place)]
    settings = without_logins(str(wanted.uv_settings))
    return digest_of([lines, wanted.constraints, indexes, settings, contents, sorted(extra)])


def _files_at(place: Path) -> Iterator[tuple[str, Path]]:
    if place.is_file():
        yield place.name, place
    for folder, folders, names in os.walk(place):
        folders[:] = sorted(set(folders) - NOT_SOURCE(folder, folders) - {".git"})
        files = (Path(folder, name) for name in sorted(names))
        yield from ((file.relative_to(place).as_posix(), file) for file in files if file.is_file())


def _contents(named: tuple[str, Path]) -> tuple[str, str]:
    name, file = named
    try:
        if file.suffix == ".whl":  # Its own checksums save reading a large one on every deploy.
            with ZipFile(file) as archive:
                return name, digest_of([(each.filename, each.CRC) for each in archive.infolist()])
        with file.open("rb") as stream:
            return name, hashlib.file_digest(stream, "sha256").hexdigest()
    except (OSError, BadZipFile):
        return name, ""  # uv says what is wrong with it, if it is needed.


def _without_times(wheel: Path) -> Path:
    """So that the same source gives the same hash."""
    plain = wheel.parent / "plain" / wheel.name
    plain.parent.mkdir()
    with ZipFile(wheel) as built, ZipFile(plain, "w") as archive:
        for member in sorted(built.infolist(), key=lambda each: each.filename):
            archive.writestr(ZipInfo(member.filename), built.read(member), ZIP_DEFLATED)
            set_mode(archive.getinfo(member.filename), member.external_attr >> 16)
    return plain
