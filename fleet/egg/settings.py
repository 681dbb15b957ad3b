"""A project's Scrapy configuration and its settings module, found without Scrapy."""

import configparser
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from fleet.egg.contents import read_text, some_of
from fleet.errors import UsageError
from fleet.inventory import Project

SETTINGS_VARIABLE = "SCRAPY_SETTINGS_MODULE"

_NAME_IT = "settings_module under [project] in the inventory"
_SETTINGS_FILES = ("*settings*.py", "settings/*.py")
_NAMES_SPIDERS = re.compile(r"^SPIDER_MODULES\b", re.MULTILINE)
_EXTENDS_ANOTHER = re.compile(r"^from \S+ import \*", re.MULTILINE)


def is_configured(folder: Path) -> bool:
    # Unlike Path.exists, this doesn't raise inside a folder that may not be entered.
    return os.path.lexists(folder / "scrapy.cfg") or _table_in_pyproject(folder) is not None


def read_config(folder: Path) -> configparser.ConfigParser:
    """scrapy.cfg, over any [tool.scrapy] in pyproject.toml. `%` and `$VAR` are left alone."""
    config = configparser.ConfigParser(interpolation=None, strict=False)
    tables = _table_in_pyproject(folder) or {}
    config.read_dict({name: table for name, table in tables.items() if isinstance(table, dict)})
    file = folder / "scrapy.cfg"
    try:
        config.read_string(read_text(file) if file.is_file() else "")
    except configparser.ParsingError as error:
        # The parser's own message quotes the line, which may hold a password.
        line = getattr(error, "lineno", None) or error.errors[0][0]
        raise UsageError(
            f"Line {line} of {file} can't be understood.",
            "Each line must be a [section], a comment, or 'name = value' inside a section.",
        ) from None
    return config


def chosen_settings(project: Project) -> str | None:
    """The module that is asked for in place of the project's own choice, if one is."""
    return project.settings_module or os.environ.get(SETTINGS_VARIABLE) or None


def settings_module(project: Project) -> str:
    """The one that is chosen, or configured for SCRAPY_PROJECT or the project, or the only one."""
    if chosen := chosen_settings(project):
        return chosen
    folder, asked = project.path, os.environ.get("SCRAPY_PROJECT")
    config = read_config(folder)
    for entry in [asked] if asked else [project.name, "default"]:
        if module := config.get("settings", entry, fallback="").strip():
            return os.path.expandvars(module.split()[0].strip("\"'"))
    if asked:
        raise UsageError(
            f"The project in {folder} names no settings module for '{asked}'.",
            f"Unset SCRAPY_PROJECT, or set {_NAME_IT}.",
        )
    return _only_settings_module(folder)


def settings_modules_in(folder: Path) -> list[str]:
    """Those that set SPIDER_MODULES, with any beside them that take in another module's names."""
    found = set()
    for root in (folder, folder / "src"):
        if os.path.lexists(root / "__init__.py"):  # Its modules' names begin further up.
            continue
        for place in (root, *root.glob("*/")):
            files = (file for pattern in _SETTINGS_FILES for file in place.glob(pattern))
            texts = {file: read_text(file) for file in files if file.is_file()}
            if any(map(_NAMES_SPIDERS.search, texts.values())):
                found |= {
                    ".".join(file.relative_to(root).with_suffix("").parts)
                    for file, text in texts.items()
                    if _NAMES_SPIDERS.search(text) or _EXTENDS_ANOTHER.search(text)
                }
    return sorted({name.removeprefix("src.").removesuffix(".__init__") for name in found})


def _only_settings_module(folder: Path) -> str:
    nearby = [] if is_configured(folder) else [*sorted(folder.glob("*/")), folder.resolve().parent]
    if project := next(filter(is_configured, nearby), None):
        raise UsageError(
            f"There is no scrapy.cfg in {folder}.",
            f"Set project.path in the inventory to the project's folder, such as {project}.",
        )
    modules = settings_modules_in(folder)
    if len(modules) > 1:
        raise UsageError(
            f"The settings module could be any of {some_of(modules)}.", f"Set {_NAME_IT}."
        )
    if not modules:
        raise UsageError(
            f"The project in {folder} names no settings module, and none there sets "
            "SPIDER_MODULES.",
            f"Check project.path, or set {_NAME_IT}.",
        )
    return modules[0]


def _table_in_pyproject(folder: Path) -> dict[str, Any] | None:
    """Like Scrapy, this passes over a file that it can't read, which may be another tool's."""
    try:
        table = tomllib.loads(read_text(folder / "pyproject.toml"))["tool"]["scrapy"]
    except (UsageError, tomllib.TOMLDecodeError, RecursionError, KeyError, TypeError):
        return None
    return table if isinstance(table, dict) else None
