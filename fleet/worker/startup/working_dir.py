"""Each release's working folder. It is outside Scrapyd's eggs, so what workers write outlives them.

The functions take the folder that an egg was unpacked to: <eggs>/<project>/<version>.fleet-unpacked
"""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .refusal import refuse

_SHIPPED = ".fleet-shipped.json"
_FLEETS_OWN = ("_fleet", "_fleet_entry.py", "EGG-INFO")
# Scrapyd before 1.5 gives these relative to its own folder.
_SCRAPYDS_PATHS = ("LOG_FILE", "JOBDIR")


def prepare(unpacked: Path) -> Path:
    """The release's folder, with a copy of the project's files in it."""
    folder = _folder_for(unpacked)
    try:
        if not (folder / _SHIPPED).exists():
            _tidy_earlier(unpacked)
            _copy_project(unpacked, folder)
    except OSError as error:
        refuse(
            f'working_dir = "project" needs the folder {folder}: {error.strerror}. '
            f"Let Scrapyd's user write to {folder.parents[1]}."
        )
    return folder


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


def _folder_for(unpacked: Path) -> Path:
    release = unpacked.stem.rpartition("-")[0]
    return unpacked.parents[2] / "fleet-work" / unpacked.parent.name / release


def _project_files(unpacked: Path) -> Iterator[Path]:
    for file in list(unpacked.rglob("*")):
        name = file.relative_to(unpacked)
        if name.parts[0] not in _FLEETS_OWN and "__pycache__" not in name.parts and file.is_file():
            yield name


def _copy_project(unpacked: Path, folder: Path) -> None:
    """Jobs may do this at the same time, so each file appears whole. None is overwritten."""
    folder.mkdir(parents=True, exist_ok=True)
    staged, shipped = folder / f".fleet-{os.getpid()}", {}
    for name in _project_files(unpacked):
        if not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(unpacked / name, staged)
            shipped[str(name)] = _stamp(staged)
            staged.replace(folder / name)
    staged.write_text(json.dumps(shipped), encoding="utf-8")
    staged.replace(folder / _SHIPPED)


def _tidy_earlier(unpacked: Path) -> None:
    """Remove the unchanged copies of releases that are gone. One in use is still unpacked."""
    for record in _folder_for(unpacked).parent.glob(f"*/{_SHIPPED}"):
        if not any(unpacked.parent.glob(f"{record.parent.name}-*")):
            with suppress(OSError, ValueError):  # Another job may be at it.
                _remove_unchanged(record)


def _remove_unchanged(record: Path) -> None:
    folder, shipped = record.parent, json.loads(record.read_text(encoding="utf-8"))
    record.unlink()
    for name, stamp in shipped.items():
        with suppress(FileNotFoundError):
            if _stamp(folder / name) == stamp:
                (folder / name).unlink()
    for parent in sorted({p for name in shipped for p in Path(name).parents}, reverse=True):
        shutil.rmtree(folder / parent / "__pycache__", ignore_errors=True)
        with suppress(OSError):  # It holds what a worker wrote.
            (folder / parent).rmdir()


def _stamp(file: Path) -> list[int]:
    status = file.stat()
    return [status.st_size, status.st_mtime_ns]
