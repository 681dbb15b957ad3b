"""Building a project's egg, from its folder or from a ready-made one."""

import json
import sys
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from fleet.egg.archive import (
    ENTRY_MODULE,
    MANIFEST,
    REBUILD,
    is_reserved,
    pack,
    read_egg,
    scrapy_entry_point,
)
from fleet.egg.contents import Contents, Egg, check_size, some_of
from fleet.egg.selection import SHRINK, Selection, collect, lineage
from fleet.egg.settings import chosen_settings, settings_module
from fleet.egg.setup_build import build_with_setup_py
from fleet.errors import UsageError, suggest
from fleet.inventory import Project

_TAKEN_NAMES = sys.stdlib_module_names | {"scrapy", "scrapyd", "scrapy_redis", "redis", "twisted"}


def build_egg(
    project: Project,
    *,
    inventory_file: Path | None = None,
    private_files: Iterable[Path] = (),
) -> Egg:
    """The inventory and the `private_files` are left out, as they may hold passwords."""
    has_setup = (project.path / "setup.py").is_file()
    settings = None if has_setup else settings_module(project)
    selection = Selection(project, filter(None, (inventory_file, *private_files)))
    contents = collect(project.path, selection)
    if settings is None:
        drop_shadows(contents, "")  # They would break setup.py too.
        built = build_with_setup_py(project.path, contents.files)
        settings = chosen_settings(project) or scrapy_entry_point(built) or settings_module(project)
        _overlay(contents, built, source_root(contents.files, settings), selection)
    return pack(contents, settings, arrange(contents, settings), runtime=project.runtime)


def _overlay(
    contents: Contents, built: Mapping[str, bytes], root: str, selection: Selection
) -> None:
    compiled = set()
    for name, content in built.items():
        path = root + name
        is_in_place = contents.files.get(name) == content
        if is_in_place or is_reserved(name) or selection.of_packaged(path):
            continue
        if path in contents.files or contents.left_out.keys().isdisjoint(lineage(path)):
            contents.files[path] = content
            if name.endswith((".so", ".pyd")):
                compiled.add(lineage(name)[0])
    check_size({path: len(content) for path, content in contents.files.items()}, SHRINK)
    if compiled:
        contents.notes.append(
            f"The egg holds code compiled for this machine, in {some_of(sorted(compiled))}. "
            "Hosts need the same platform and Python version; otherwise install it on them."
        )


def adopt_egg(file: Path, project: Project) -> Egg:
    """A ready-made egg, with fleet's worker code added."""
    members = read_egg(file, "Build it again without what the spiders don't need.")
    settings = chosen_settings(project) or scrapy_entry_point(members)
    if settings is None:
        raise UsageError(
            f"{file} has no Scrapy entry point.",
            "Build it with entry_points={'scrapy': ['settings = yourpackage.settings']} in "
            "setup.py, or let 'fleet deploy' build the egg by leaving out --egg.",
        )
    if settings == ENTRY_MODULE:
        settings = _settings_in_manifest(file, members)

    selection = Selection(project)
    contents = Contents()
    for path, content in members.items():
        if is_reserved(path):
            continue
        if omission := selection.of_packaged(path):
            contents.left_out[path] = omission.reason
        else:
            contents.files[path] = content
    unasked = [
        p for p, why in contents.left_out.items() if why not in {"bytecode", "project.exclude"}
    ]
    if unasked:
        contents.notes.append(
            f"Taken out of {file.name}: {some_of(sorted(unasked))}. "
            "If the spiders need one, list it under project.include in the inventory."
        )
    selection.drop_sensitive(contents)
    return pack(contents, settings, arrange(contents, settings), runtime=project.runtime)


def _settings_in_manifest(file: Path, members: Mapping[str, bytes]) -> str:
    try:
        return str(json.loads(members[MANIFEST])["settings"])
    except (KeyError, TypeError, ValueError):
        raise UsageError(f"{file} has a damaged {MANIFEST}.", REBUILD) from None


def source_root(files: Collection[str], settings: str) -> str:
    """The folder that the settings module is imported from: '' for the top, or such as 'src/'."""
    others = sorted({lineage(path)[0] for path in files if "/" in path})
    roots = ("", "src/", *(root for root in others if f"{root}__init__.py" not in files))
    # A module that setup.py has yet to generate is found by its package.
    modules = (settings, settings.split(".")[0])
    return next((root for name in modules for root in roots if _has_module(files, root, name)), "")


def arrange(contents: Contents, settings: str) -> list[str]:
    """Make the files importable, given that they go first on a host's path. Returns the paths."""
    packages = settings.split(".")[:-1]
    if (top := settings.split(".")[0]) in _TAKEN_NAMES:
        raise UsageError(
            f"The settings module '{settings}' would hide the '{top}' that Scrapy needs.",
            f"Rename the project's '{top}', in its imports and configuration too.",
        )
    root = source_root(contents.files, settings)
    if not _has_module(contents.files, root, settings):
        raise _missing_settings(contents, settings)
    # A package without __init__.py loses to any installed package of the same name.
    for end in range(1, len(packages) + 1):
        contents.files.setdefault(f"{root}{'/'.join(packages[:end])}/__init__.py", b"")
    drop_shadows(contents, root)
    return [root.rstrip("/"), "."] if root else ["."]


def drop_shadows(contents: Contents, root: str) -> None:
    shadows = set()
    for base in {"", root}:
        for name in _TAKEN_NAMES:
            if f"{base}{name}.py" in contents.files:
                shadows.add(f"{base}{name}.py")
            if f"{base}{name}/__init__.py" in contents.files:
                shadows.add(f"{base}{name}/")
    if not shadows:
        return
    for path in [path for path in contents.files if shadows.intersection(lineage(path))]:
        del contents.files[path]
    contents.left_out.update(dict.fromkeys(shadows, "would hide a module that workers need"))
    contents.notes.append(
        "Left out because they would hide the standard library, Scrapy or Redis modules of the "
        f"same name: {some_of(sorted(shadows))}. Rename what the spiders import, and list the "
        "rest under project.exclude to silence this note."
    )


def _module_files(root: str, module: str) -> tuple[str, str]:
    stem = root + module.replace(".", "/")
    return f"{stem}.py", f"{stem}/__init__.py"


def _has_module(files: Collection[str], root: str, module: str) -> bool:
    return any(path in files for path in _module_files(root, module))


def _missing_settings(contents: Contents, settings: str) -> UsageError:
    for path in (*_module_files("", settings), *_module_files("src/", settings)):
        for step in lineage(path):
            if reason := contents.left_out.get(step):
                return UsageError(
                    f"The settings module '{settings}' is left out with {step} ({reason}).",
                    "Change project.exclude or project.include in the inventory.",
                )
    modules = [
        path.removeprefix("src/").removesuffix(".py").replace("/", ".")
        for path in contents.files
        if path.endswith(".py") and "settings" in path
    ]
    return UsageError(
        f"The settings module '{settings}' is not among the project's files.",
        f"{suggest(settings, modules)} "
        * bool(modules)
        + "Check its name in settings_module, SCRAPY_SETTINGS_MODULE, scrapy.cfg, pyproject.toml "
        "or setup.py.",
    )
