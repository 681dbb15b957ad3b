"""Writing the zip file: the project, fleet's code for the hosts and what Scrapyd reads."""

import hashlib
import io
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from fleet.egg.bundled import BUNDLED, bundled_packages
from fleet.egg.model import Contents, Egg

ENTRY_MODULE = "_fleet_entry"
ENTRY_POINTS = "EGG-INFO/entry_points.txt"
MANIFEST = "_fleet/manifest.json"

_FLEET_PACKAGE = Path(__file__).parents[1]


def is_reserved(path: str) -> bool:
    return path.split("/")[0] in {"EGG-INFO", "_fleet", f"{ENTRY_MODULE}.py"}


def pack(contents: Contents, settings: str, paths: list[str], *, runtime: bool) -> Egg:
    manifest = {
        "format": 1,
        "settings": settings,
        "paths": paths,
        "runtime": runtime,
        "bundled": BUNDLED,
    }
    members = {
        **contents.files,
        **_worker_code(runtime=runtime),
        MANIFEST: json.dumps(manifest).encode(),
        **_egg_info(ENTRY_MODULE),
    }
    bundled, bundled_digest = _bundled_archive()
    return Egg(
        data=_append(bundled, members),
        digest=hashlib.sha256(bundled_digest + _digest(members)).hexdigest()[:10],
        files=tuple(sorted(contents.files)),
        left_out=dict(sorted(contents.left_out.items())),
        notes=tuple(contents.notes),
    )


def with_deployment(data: bytes, deployment: Mapping[str, Any]) -> bytes:
    """A copy of the egg with one upload's secrets in it. Nothing is compressed again."""
    return _append(data, {"_fleet/deployment.json": json.dumps(dict(deployment)).encode()})


def script_egg(name: Literal["package_list", "sweep_trial"]) -> bytes:
    """One that runs this module of `worker` when Scrapyd lists its spiders."""
    module, code = f"_fleet_{name}", (_FLEET_PACKAGE / f"worker/{name}.py").read_bytes()
    return _append(b"", {f"{module}.py": code, **_egg_info(module)})


def _egg_info(settings: str) -> dict[str, bytes]:
    return {
        ENTRY_POINTS: f"[scrapy]\nsettings = {settings}\n".encode(),
        "EGG-INFO/PKG-INFO": b"Metadata-Version: 1.0\nName: project\nVersion: 1.0\n",
    }


@cache
def _bundled_archive() -> tuple[bytes, bytes]:
    """What every egg begins with, and its digest. Compressing it takes longer than the rest."""
    members = bundled_packages()
    return _append(b"", members), _digest(members)


def _digest(members: Mapping[str, bytes]) -> bytes:
    digest = hashlib.sha256()
    for name, content in sorted(members.items()):
        digest.update(f"{name}\0{len(content)}\0".encode())
        digest.update(content)
    return digest.digest()


def _append(data: bytes, members: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO(data)
    with ZipFile(buffer, "a") as archive:
        for name, content in sorted(members.items()):
            _write(archive, name, content)
    return buffer.getvalue()


def _write(archive: ZipFile, name: str, content: bytes) -> None:
    member = ZipInfo(name, date_time=(1980, 1, 1, 0, 0, 0))
    member.create_system = 3  # Unix, wherever the egg is built
    member.external_attr = 0o100644 << 16
    archive.writestr(member, content, ZIP_DEFLATED)


def _worker_code(*, runtime: bool) -> dict[str, bytes]:
    # Read as files: importing them would import Scrapy.
    code = {
        "_fleet/__init__.py": b"",
        "_fleet/redaction.py": (_FLEET_PACKAGE / "redaction.py").read_bytes(),
        f"{ENTRY_MODULE}.py": (_FLEET_PACKAGE / "worker/entry.py").read_bytes(),
    }
    for package in ("store", "worker"):
        for file in (_FLEET_PACKAGE / package).rglob("[!.]*"):
            path = file.relative_to(_FLEET_PACKAGE).as_posix()
            if file.suffix not in {".py", ".lua"} or path == "worker/entry.py":
                continue
            if runtime or not path.startswith("worker/runtime/"):
                code[f"_fleet/{path}"] = file.read_bytes()
    return code
