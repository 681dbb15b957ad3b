"""Finding the project, and writing the new files. Nothing is ever overwritten.

The inventory's comments and example keys come from its schema.
"""

import os
import shutil
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import tomli_w

from fleet.egg.settings import SETTINGS_VARIABLE, is_configured, settings_modules_in
from fleet.errors import FleetError, UsageError
from fleet.inventory.root import FILE_NAME
from fleet.inventory.schema import schema
from fleet.inventory.variables import ENV_FILE, with_home
from fleet.scaffold.draft import Draft, literal

_WIDTH = 96


def find_project(folder: Path) -> Path:
    """By its Scrapy configuration, or without any, by its settings module."""
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder}.", "Name your project's folder.")
    above, below = [folder, *folder.parents], sorted(folder.glob("*/"))
    outside_packages = [path for path in above if not (path / "__init__.py").exists()][:1]
    found = (
        list(filter(is_configured, above))[:1]
        or list(filter(is_configured, below))
        or list(filter(settings_modules_in, outside_packages))
        or list(filter(settings_modules_in, below))
        or (outside_packages if os.environ.get(SETTINGS_VARIABLE) else [])
    )
    if len(found) > 1:
        raise UsageError(
            f"There are several projects in {folder}: {', '.join(path.name for path in found)}.",
            f"Name one, as in `fleet init {found[0].name}`.",
        )
    if not found:
        raise UsageError(
            f"There is no Scrapy project in {folder}, above it or just below it.",
            "Name your project's folder, or get a project with `fleet init --sample`.",
        )
    return found[0]


def new_inventory_path(given: Path | None, folder: Path) -> Path:
    file = with_home(given).absolute() if given else folder / FILE_NAME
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


def render(draft: Draft) -> str:
    """As commented TOML."""
    return "\n".join(_lines(draft)) + "\n"


def _lines(draft: Draft) -> Iterator[str]:
    yield "# The fleet: one project, the Redis that its workers share, and the Scrapyd hosts."
    yield "# Paths are relative to this file. ${VAR} comes from the environment, or .env beside it."
    if variables := draft.variables:
        yield "#\n# It needs these variables:"
        yield from (_comment(f"{name}: {meaning}", "#   ") for name, meaning in variables.items())
    tables: dict[str, Mapping[str, object]] = {
        "project": {
            "name": draft.name,
            "path": draft.path,
            "settings_module": draft.settings_module,
            "include_dependencies": draft.include_dependencies,
        },
        "redis": {"url": draft.redis_url, "password": draft.redis_password},
        "defaults": {"workers": 1},
    }
    for table in (line.table for line in schema() if line.beside and not line.key):
        yield ""
        yield from map(_comment, draft.notes.get(table, ()))
        if table == "hosts":
            yield "\n\n".join(_table(table, vars(host), host.name) for host in draft.hosts)
        else:
            yield _table(table, tables.get(table, {}))


def _table(table: str, given: Mapping[str, object], name: str | None = None) -> str:
    """The given values, then the schema's other examples, commented out."""
    header, *keys = (line for line in schema() if line.table == table and line.code)
    values = {key: value for key, value in given.items() if value and not (name and key == "name")}
    hints = {line.key: line.beside for line in keys}
    code = tomli_w.dumps({table: {name: {}}}).rstrip() if name else header.code
    rows = [(code if values else f"# {code}", header.beside)]
    rows += [(tomli_w.dumps({k: v}).rstrip(), hints.get(k, "")) for k, v in values.items()]
    rows += [(f"# {key.code}", key.beside) for key in keys if key.beside and key.key not in values]
    return "\n".join(f"{code}  # {hint}" if hint else code for code, hint in rows)


def _comment(text: str, prefix: str = "# ") -> str:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.fill(printable, _WIDTH, initial_indent=prefix, subsequent_indent=prefix)
