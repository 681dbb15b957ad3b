"""Making the egg's files importable, given that they go first on a host's path."""

import sys
from collections.abc import Collection

from fleet.egg.model import Contents, some_of
from fleet.egg.patterns import lineage
from fleet.errors import UsageError, suggest

_TAKEN_NAMES = sys.stdlib_module_names | {"scrapy", "scrapyd", "scrapy_redis", "redis", "twisted"}


def source_root(files: Collection[str], settings: str) -> str:
    """The folder that the settings module is imported from: '' for the top, or such as 'src/'."""
    others = sorted({lineage(path)[0] for path in files if "/" in path})
    roots = ("", "src/", *(root for root in others if f"{root}__init__.py" not in files))
    # A module that setup.py has yet to generate is found by its package.
    modules = (settings, settings.split(".")[0])
    return next((root for name in modules for root in roots if _has_module(files, root, name)), "")


def arrange(contents: Contents, settings: str) -> list[str]:
    """Make sure that the settings module is the egg's own, and return the import paths."""
    packages = settings.split(".")[:-1]
    if (top := settings.split(".")[0]) in _TAKEN_NAMES:
        raise UsageError(
            f"The settings module '{settings}' would hide the '{top}' that Scrapy needs.",
            f"Rename the project's '{top}', in its imports and scrapy.cfg too.",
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
        f"{suggest(settings, modules)} " * bool(modules)
        + "Check its name in settings_module, SCRAPY_SETTINGS_MODULE, scrapy.cfg or setup.py.",
    )
