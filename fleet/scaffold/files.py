"""Finding the project, and writing the new files. Nothing is ever overwritten."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fleet.errors import FleetError, UsageError
from fleet.inventory.load import FILE_NAME
from fleet.inventory.variables import ENV_FILE
from fleet.scaffold.draft import Draft
from fleet.scaffold.template import render
from fleet.scaffold.variables import literal


def find_project(folder: Path) -> Path:
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder}.", "Name the one that has scrapy.cfg.")
    for candidate in (folder, *folder.parents):
        if (candidate / "scrapy.cfg").is_file():
            return candidate
    below = sorted(file.parent for file in folder.glob("*/scrapy.cfg"))
    if len(below) > 1:
        raise UsageError(
            f"There are several projects in {folder}: {', '.join(path.name for path in below)}.",
            f"Name one, as in `fleet init {below[0].name}`.",
        )
    if not below:
        raise UsageError(
            f"There is no scrapy.cfg in {folder}, above it or just below it.",
            "Name your project's folder, or get a project with `fleet init --sample`.",
        )
    return below[0]


def new_inventory_path(given: Path | None, folder: Path) -> Path:
    file = given.expanduser().absolute() if given else folder / FILE_NAME
    file = file / FILE_NAME if given and file.is_dir() else file
    _refuse_existing(file, "Edit it, or write another one with -i FILE.")
    return file


def write_inventory(draft: Draft, file: Path, project: Path) -> None:
    draft.path = literal(Path(os.path.relpath(project, file.parent.resolve())).as_posix())
    _note_env_file(draft, file.parent.resolve(), project)
    text = render(draft).encode(errors="replace")
    with _writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("xb") as stream:
            stream.write(text)


def _note_env_file(draft: Draft, folder: Path, project: Path) -> None:
    places = (project / ENV_FILE, folder / ENV_FILE, *sorted(project.glob(f"[!.]*/{ENV_FILE}")))
    if found := next(filter(os.path.isfile, places), None):
        shown = Path(os.path.relpath(found, folder)).as_posix()
        advice = f'If the project needs its variables, set env_file = "{shown}" under [defaults].'
        advice += f' If not, set exclude = ["{ENV_FILE}"] under [project].'
        draft.note("defaults", f"{shown} is not passed on to the workers. {advice}")


@contextmanager
def copied_sample(sample: Path, folder: Path) -> Iterator[Path]:
    """A copy of the sample project. A failure removes it, so that the command can be run again."""
    project = folder / sample.name
    _refuse_existing(project, "Move it away, or name another folder.")
    with _writing(project):
        project.mkdir(parents=True)
    try:
        with _writing(project):
            caches = shutil.ignore_patterns("__pycache__", ".*")
            shutil.copytree(sample, project, ignore=caches, dirs_exist_ok=True)
        yield project
    except BaseException:
        shutil.rmtree(project, ignore_errors=True)
        raise


def _refuse_existing(path: Path, next_step: str) -> None:
    if os.path.lexists(path):
        raise UsageError(f"{path} already exists, and init never overwrites.", next_step)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FleetError(
            f"Cannot write {path}: {error.strerror or error}.", "Choose a folder you may write to."
        ) from None
