"""The zip file: the project's files, wrapped in fleet's code for the hosts and what Scrapyd reads.

A release is the project's files. The code around them is that of whichever fleet uploads it.
"""

import configparser
import hashlib
import io
import json
import lzma
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from fleet.egg.contents import Contents, Egg, check_size, unreadable
from fleet.errors import UsageError
from fleet.store.advice import OLDEST_REDIS_PY, OLDEST_SCRAPY_REDIS

ENTRY_MODULE = "_fleet_entry"
ENTRY_POINTS = "EGG-INFO/entry_points.txt"
MANIFEST = "_fleet/manifest.json"
_PACKAGES = "_fleet/packages.txt"

_FLEET_PACKAGE = Path(__file__).parents[1]
# Each module with the oldest version that a host may use in its place, in the order of import.
# Scrapy-Redis needs six, and redis-py needs async-timeout before Python 3.11.3.
BUNDLED = {
    "six": "1.15",
    "async_timeout": "4.0.3",
    "redis": OLDEST_REDIS_PY,
    "scrapy_redis": OLDEST_SCRAPY_REDIS,
}
_LICENCE = re.compile(r"[^/]+-info/(licenses/)?(LICEN[CS]E|COPYING|NOTICE|AUTHORS)[^/]*")
REBUILD = "Build it again, or let 'fleet deploy' build the egg by leaving out --egg."
_UNSAFE = re.compile(r"\\|^[A-Za-z]:|(^|/)\.{0,2}(/|$)")


def is_reserved(path: str) -> bool:
    return path.split("/")[0] in {"EGG-INFO", "_fleet", f"{ENTRY_MODULE}.py"}


def pack(contents: Contents, settings: str, paths: list[str], *, runtime: bool) -> Egg:
    manifest = {"format": 1, "settings": settings, "paths": paths, "runtime": runtime}
    return Egg(
        data=_wrap(contents.files, manifest),
        digest=_digest({**contents.files, MANIFEST: json.dumps(manifest).encode()})[:10],
        files=tuple(sorted(contents.files)),
        left_out=dict(sorted(contents.left_out.items())),
        notes=tuple(contents.notes),
    )


def rewrap(data: bytes) -> bytes:
    """An egg that any fleet packed, with this one's worker code in place of what it had."""
    with ZipFile(io.BytesIO(data)) as archive:
        names = (name for name in archive.namelist() if name == _PACKAGES or not is_reserved(name))
        files = {name: archive.read(name) for name in names}
        return _wrap(files, json.loads(archive.read(MANIFEST)))


@cache
def worker_digest() -> str:
    """It tells the code that this fleet gives the hosts from any other fleet's."""
    versions = {module: each.version.encode() for module, each in _installed_packages()}
    return _digest(_worker_code() | versions)[:6]


def with_deployment(data: bytes, deployment: Mapping[str, Any]) -> bytes:
    """A copy of the egg with one upload's secrets in it. Nothing is compressed again."""
    return _append(data, {"_fleet/deployment.json": json.dumps(dict(deployment)).encode()})


def with_packages(egg: Egg, packages: str) -> Egg:
    """The egg of a release that runs on the set of packages with this id."""
    named = {_PACKAGES: packages.encode()}
    digest = _digest({"code": egg.digest.encode(), **named})[:10]
    return replace(egg, data=_append(egg.data, named), digest=digest)


def errand_egg(errand: Mapping[str, Any], payload: bytes) -> bytes:
    """One that runs `worker/errands.py` when Scrapyd lists its spiders."""
    modules = ("__init__", "errands", "host_platform", "packages")
    names = ("_fleet/__init__.py", *(f"_fleet/worker/{module}.py" for module in modules))
    code = {name: _worker_code()[name] for name in names} | _egg_info("_fleet.worker.errands")
    egg = _append(b"", code | {"errand.json": json.dumps(dict(errand)).encode()})
    return _append(egg, {"payload": payload}, ZIP_STORED)


def read_egg(file: Path, if_too_large: str) -> dict[str, bytes]:
    try:
        with ZipFile(file) as archive:
            members = {m.filename: m for m in archive.infolist() if not m.filename.endswith("/")}
            check_size({name: m.file_size for name, m in members.items()}, if_too_large)
            if unsafe := next(filter(_UNSAFE.search, members), None):
                raise UsageError(f"{file} holds an unsafe path, {unsafe!r}.", REBUILD)
            return {name: archive.read(member) for name, member in members.items()}
    except OSError as error:
        raise unreadable(file, error) from None
    except (BadZipFile, EOFError, RuntimeError, ValueError, lzma.LZMAError, zlib.error) as error:
        raise UsageError(f"{file} is not a readable zip file: {error}.", REBUILD) from None


def scrapy_entry_point(members: Mapping[str, bytes]) -> str | None:
    """The settings module that the egg's metadata names."""
    config = configparser.ConfigParser(interpolation=None, strict=False, delimiters=("=",))
    try:
        config.read_string(members.get(ENTRY_POINTS, b"").decode(errors="replace"))
    except configparser.Error:
        return None
    return config.get("scrapy", "settings", fallback="").partition(":")[0].strip() or None


def _wrap(files: Mapping[str, bytes], manifest: Mapping[str, Any]) -> bytes:
    described = {MANIFEST: json.dumps({**manifest, "bundled": BUNDLED}).encode()}
    return _append(_wrapper(runtime=manifest["runtime"]), {**files, **described})


@cache
def _wrapper(*, runtime: bool) -> bytes:
    """What every egg begins with. Compressing it takes longer than most projects do."""
    code = {
        name: content
        for name, content in _worker_code().items()
        if runtime or not name.startswith("_fleet/worker/runtime/")
    }
    return _append(b"", code | bundled_packages() | _egg_info(ENTRY_MODULE))


@cache
def _worker_code() -> dict[str, bytes]:
    """Read as files, as importing them would import Scrapy. Read once, so that the digest stays
    true if fleet is upgraded under a supervisor."""
    found = [
        f for p in ("storage", "store", "worker") for f in _FLEET_PACKAGE.glob(f"{p}/**/[!.]*")
    ]
    files = [_FLEET_PACKAGE / "redaction.py", *(f for f in found if f.suffix in (".py", ".lua"))]
    code = {f"_fleet/{f.relative_to(_FLEET_PACKAGE).as_posix()}": f.read_bytes() for f in files}
    code[f"{ENTRY_MODULE}.py"] = code.pop("_fleet/worker/entry.py")
    return code | {"_fleet/__init__.py": b""}


def bundled_packages() -> dict[str, bytes]:
    """Copies of those that are installed here, for hosts that lack them. Each has a folder of its
    own, so that a host can take one and keep its own of another."""
    return {
        f"_fleet/bundled/{module}/{path}": content
        for module, installed in _installed_packages()
        for path, content in _package_files(module, installed)
    }


def _installed_packages() -> Iterator[tuple[str, metadata.Distribution]]:
    for module in BUNDLED:
        with suppress(metadata.PackageNotFoundError):
            yield module, metadata.distribution(module)


def _package_files(module: str, installed: metadata.Distribution) -> Iterator[tuple[str, bytes]]:
    """Only what is the same on every machine: no bytecode, and none of the installer's records."""
    site = Path(str(installed.locate_file("")))
    for file in (*site.glob(f"{module}.py"), *site.glob(f"{module}/**/*.py")):
        yield file.relative_to(site).as_posix(), file.read_bytes()

    info, fields = f"{module}-{installed.version}.dist-info", installed.metadata
    names = ("Metadata-Version", "Name", "Version", "Requires-Python")
    yield f"{info}/METADATA", "".join(f"{n}: {fields[n]}\n" for n in names if n in fields).encode()
    for entry in installed.files or ():
        if _LICENCE.fullmatch(entry.as_posix()):
            yield f"{info}/{entry.name}", entry.read_binary()


def _egg_info(settings: str) -> dict[str, bytes]:
    return {
        ENTRY_POINTS: f"[scrapy]\nsettings = {settings}\n".encode(),
        "EGG-INFO/PKG-INFO": b"Metadata-Version: 1.0\nName: project\nVersion: 1.0\n",
    }


def _digest(members: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256()
    for name, content in sorted(members.items()):
        digest.update(f"{name}\0{len(content)}\0".encode())
        digest.update(content)
    return digest.hexdigest()


def _append(data: bytes, members: Mapping[str, bytes], compression: int = ZIP_DEFLATED) -> bytes:
    buffer = io.BytesIO(data)
    with ZipFile(buffer, "a") as archive:
        for name, content in sorted(members.items()):
            member = ZipInfo(name, date_time=(1980, 1, 1, 0, 0, 0))
            member.create_system = 3  # Unix, wherever the egg is built
            member.external_attr = 0o100644 << 16
            archive.writestr(member, content, compression)
    return buffer.getvalue()
