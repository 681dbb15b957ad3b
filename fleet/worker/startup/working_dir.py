"""Each release's working folder. It is outside Scrapyd's eggs, so what workers write outlives them.

The functions take the folder that an egg was unpacked to: <eggs>/<project>/<version>.fleet-unpacked
"""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .refusal import refuse
from .release_folder import RECORD, ReleaseFolder

_RELEASE = re.compile(r"\d{10}-[0-9a-f]{10}")
_FLEETS_OWN = ("_fleet", "_fleet_entry.py", "EGG-INFO")
# Scrapyd before 1.5 gives these relative to its own folder.
_SCRAPYDS_PATHS = ("LOG_FILE", "JOBDIR")


def prepare(unpacked: Path) -> Path:
    """The release's folder, with a copy of its files and what other releases' workers wrote."""
    path = _folder_for(unpacked)
    try:
        path.mkdir(parents=True, exist_ok=True)
        with (path.parent / ".preparing").open("a") as preparing:
            lock(preparing.fileno(), exclusive=True, wait=True)
            in_use = os.open(path.parent / ".in-use", os.O_RDWR | os.O_CREAT)  # Never closed.
            _update(ReleaseFolder(path), unpacked, is_alone=lock(in_use, exclusive=True))
            lock(in_use, exclusive=False)
    except OSError as error:
        refuse(
            f"The project's working folder {path} cannot be made: {error.strerror}. Let Scrapyd's "
            f'user write to {path.parents[1]}, or set working_dir = "scrapyd" under [project].'
        )
    return path


def enter(folder: Path) -> None:
    for index, argument in enumerate(sys.argv):
        name, _, path = argument.partition("=")
        if name in _SCRAPYDS_PATHS and path:
            sys.argv[index] = f"{name}={Path(path).absolute()}"
    os.chdir(folder)


def rescue_written_files(unpacked: Path) -> None:
    """Before an unpacked egg is removed, move out what workers wrote beside `__file__`."""
    last_unpacked = unpacked / "_fleet" / "deployment.json"
    unpacked_at = last_unpacked.stat().st_mtime_ns if last_unpacked.exists() else float("inf")
    for name in _project_files(unpacked):
        if (unpacked / name).lstat().st_mtime_ns > unpacked_at:
            target = _folder_for(unpacked).with_name(unpacked.stem) / name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(unpacked / name, target)


def _update(folder: ReleaseFolder, unpacked: Path, *, is_alone: bool) -> None:
    """While any other job of the project runs, it may have files open, and so none is moved."""
    folder.remove_links(only_broken=not is_alone)
    folder.copy_missing(unpacked, _project_files(unpacked))
    records = folder.path.parent.glob(f"{'[0-9]' * 10}-*/{RECORD}")
    paths = {record.parent for record in records} - {folder.path}
    for other in map(ReleaseFolder, sorted(paths, reverse=True)):
        folder.take_from(other, move=is_alone)
        if not any(unpacked.parent.glob(f"*{other.path.name}-*")):  # One in use is unpacked.
            with suppress(OSError):
                other.remove_unchanged()


def _folder_for(unpacked: Path) -> Path:
    if release := _RELEASE.match(unpacked.stem):
        return unpacked.parents[2] / "fleet-work" / unpacked.parent.name / release[0]
    # With an `eggstorage` that has no files, Scrapyd gives each job a temporary copy of the egg.
    deployment = json.loads((unpacked / "_fleet" / "deployment.json").read_bytes())
    return Path.cwd().joinpath("fleet-work", deployment["project"], deployment["release"])


def _project_files(unpacked: Path) -> Iterator[Path]:
    for top in (path for path in unpacked.iterdir() if path.name not in _FLEETS_OWN):
        for file in (top, *top.rglob("*")):
            if "__pycache__" not in file.parts and file.is_file():
                yield file.relative_to(unpacked)


def lock(file: int, *, exclusive: bool, wait: bool = False) -> bool:
    try:
        import fcntl

        mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
        fcntl.flock(file, mode if wait else mode | fcntl.LOCK_NB)
    except (ImportError, OSError):
        return False
    return True
