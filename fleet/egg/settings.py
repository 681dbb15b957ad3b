"""Reading a project's scrapy.cfg, without Scrapy."""

import configparser
import os
from pathlib import Path

from fleet.egg.contents import read_text
from fleet.errors import UsageError
from fleet.inventory import Project

SETTINGS_VARIABLE = "SCRAPY_SETTINGS_MODULE"


def read_scrapy_cfg(folder: Path) -> configparser.ConfigParser:
    """The file's values as written: `%` and `$VAR` are left alone."""
    file = folder / "scrapy.cfg"
    if not file.is_file():
        nearby = sorted([*folder.glob("*/scrapy.cfg"), *folder.glob("../scrapy.cfg")])
        hint = f", such as {nearby[0].parent.resolve()}" if nearby else ""
        raise UsageError(
            f"There is no scrapy.cfg in {folder}.",
            f"Set project.path in the inventory to the folder that has it{hint}.",
        )
    config = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        config.read_string(read_text(file))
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
    """Unless one is chosen, the `[settings]` entry that SCRAPY_PROJECT or the project names."""
    if chosen := chosen_settings(project):
        return chosen
    config, asked = read_scrapy_cfg(project.path), os.environ.get("SCRAPY_PROJECT")
    for entry in [asked] if asked else [project.name, "default"]:
        if module := config.get("settings", entry, fallback=""):
            return os.path.expandvars(module.split()[0].strip("\"'"))
    raise UsageError(
        f"{project.path / 'scrapy.cfg'} names no settings module for '{asked or project.name}'.",
        f"Add a [settings] section with '{asked or 'default'} = yourpackage.settings'"
        + (", or unset SCRAPY_PROJECT." if asked else "."),
    )
