"""The settings of a tiny egg that does one thing on a host as Scrapyd loads it.

Scrapyd takes what `scrapy list` prints for the spiders' names, so this needs no job and no Redis.
Scrapyd 1.4 loads the egg twice, so each errand must be safe to repeat.
"""

import hashlib
import json
import os
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from . import packages
from .host_platform import describe

_EGG = Path(__file__).absolute().parents[2]
_STORE = _EGG.parent


def list_packages() -> dict[str, Any]:
    from packaging.markers import default_environment

    # In reverse, so that the copy that is first on the path wins.
    found = reversed(list(metadata.distributions()))
    versions = {name: each.version for each in found if (name := each.metadata["Name"])}
    return {"python": sys.executable, "markers": default_environment(), "packages": versions}


def lacking(modules: list[str], distributions: list[str]) -> list[list[str]]:
    """Those of each list that the host does not have. Nothing is imported."""
    return [
        [name for name in modules if not (name in sys.modules or find_spec(name))],
        [name for name in distributions if not any(metadata.distributions(name=name))],
    ]


def receive(name: str, sender: str, sha256: str, size: int, offset: int) -> int:
    """Add a part of a set's archive, and install it if that was the last. Returns how many bytes
    the host has, so that an interrupted upload goes on where it was."""
    if _STORE.name != "fleet-packages":
        sys.exit("Its Scrapyd has an eggstorage that keeps no files, so it can't keep packages.")
    folder, archive = packages.folder_of(_STORE, name), _STORE / f"part-{sender}-{sha256[:16]}.egg"
    if not folder.is_dir():
        with ZipFile(_EGG) as egg, archive.open("ab") as file:
            if offset <= file.tell():
                file.write(egg.read("payload")[file.tell() - offset :])
            if file.tell() < size:
                return file.tell()
        if _digest_of(archive) != sha256:
            archive.unlink()
            sys.exit("The packages were damaged on their way.")
        packages.install(archive, _STORE / f"part-{sender}.unpacking", folder)
    _remove_all(_STORE, f"part-{sender}*")
    return size


def sweep(sender: str = "", project: str = "", trial: str = "") -> None:
    """Remove unused sets, with what a `sender` has left half done, or the files of a `trial`.

    A trial's own job can't be relied on for that, as it may be killed.
    """
    if sender:
        _remove_all(_STORE, f"part-{sender}*")
    if trial:
        _remove_all(_STORE.with_name(project), f"{trial}-*.fleet-unpacked")
    packages.remove_unused(_STORE)


def _remove_all(folder: Path, pattern: str) -> None:
    for path in folder.glob(pattern):
        packages.remove(path)


def _digest_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _run() -> None:
    with ZipFile(_EGG) as egg:
        errand = json.loads(egg.read("errand.json"))
    errands: list[Any] = [describe, list_packages, lacking, receive, sweep]
    task = {each.__name__: each for each in errands}[errand.pop("task")]
    print(json.dumps(task(**errand)), flush=True)
    os._exit(0)


if __name__ == "_fleet.worker.errands":
    _run()
