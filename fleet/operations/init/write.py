"""Finding the project, and writing files that were not there before."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fleet.egg.scrapy_cfg import read_scrapy_cfg
from fleet.errors import FleetError, UsageError
from fleet.inventory.load import FILE_NAME
from fleet.operations.init.draft import Draft, DraftHost
from fleet.operations.init.redis_url import add_redis
from fleet.operations.init.settings import read_settings
from fleet.operations.init.targets import add_hosts, project_name, read_targets
from fleet.operations.init.template import render
from fleet.operations.init.variables import has_variables, literal, required_variables

_SAMPLE_REDIS = "redis://127.0.0.1:6390/0"
_SAMPLE_PORTS = {"a": 6801, "b": 6802, "c": 6803}


@dataclass(frozen=True)
class Initialised:
    """`variables` are those that the inventory needs, each with what to put in it."""

    inventory: Path
    project: str
    path: Path
    hosts: list[str]
    variables: dict[str, str]
    notes: list[str]


def init_project(folder: Path, file: Path | None) -> Initialised:
    """For the project in, above or just below `folder`. The file goes where both will find it."""
    folder = folder.resolve()
    project = _find_project(folder)
    file = _new_inventory(file, project if project in folder.parents else folder)
    config = read_scrapy_cfg(project)
    targets = read_targets(config)
    module = config.get("settings", "default", fallback="")
    draft = Draft()
    _name(draft, project_name(targets), module.partition(".")[0] or project.name)
    add_hosts(draft, targets)
    try:
        add_redis(draft, read_settings(project, draft.name))
    except UsageError as error:
        draft.note("redis", f"{error.cause} So the Redis URL is a placeholder. Edit it.")
    return _write(draft, file, project)


def init_sample(folder: Path, file: Path | None, sample: Path) -> Initialised:
    file = _new_inventory(file, folder.resolve())
    project = folder.resolve() / sample.name
    _refuse_existing(project, "Move it away, or name another folder.")
    hosts = [DraftHost(name, f"http://127.0.0.1:{port}") for name, port in _SAMPLE_PORTS.items()]
    draft = Draft(name="sample", redis_url=_SAMPLE_REDIS, hosts=hosts)
    with _writing(project):
        project.mkdir(parents=True)
    try:
        with _writing(project):
            caches = shutil.ignore_patterns("__pycache__", ".*")
            shutil.copytree(sample, project, ignore=caches, dirs_exist_ok=True)
        return _write(draft, file, project)
    except BaseException:
        shutil.rmtree(project, ignore_errors=True)  # So that the command can be run again.
        raise


def _find_project(folder: Path) -> Path:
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


def _new_inventory(given: Path | None, folder: Path) -> Path:
    file = given.expanduser().absolute() if given else folder / FILE_NAME
    file = file / FILE_NAME if given and file.is_dir() else file
    _refuse_existing(file, "Edit it, or write another one with -i FILE.")
    return file


def _refuse_existing(path: Path, next_step: str) -> None:
    if os.path.lexists(path):
        raise UsageError(f"{path} already exists, and init never overwrites.", next_step)


def _name(draft: Draft, given: str | None, fallback: str) -> None:
    name = given or fallback
    valid = re.sub(r"[^\w.-]+", "_", name).lstrip(".-") or "project"
    draft.name = name if has_variables(name) else valid
    if draft.name != given:
        why = "The project's name has characters that fleet can't use"
        reason = why if given else "scrapy.cfg names no project"
        draft.note("project", f"{reason}, so it is called {draft.name}.")


def _write(draft: Draft, file: Path, project: Path) -> Initialised:
    draft.path = literal(Path(os.path.relpath(project, file.parent.resolve())).as_posix())
    variables = {
        name: draft.meanings.get(name, "what the project expects in it")
        for name in required_variables(draft.values)
    }
    text = render(draft, variables).encode(errors="replace")
    with _writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("xb") as stream:
            stream.write(text)
    notes = [note for section in draft.notes.values() for note in section]
    return Initialised(file, draft.name, project, [h.name for h in draft.hosts], variables, notes)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FleetError(
            f"Cannot write {path}: {error.strerror or error}.", "Choose a folder you may write to."
        ) from None
