"""Turning a ready-made egg into one that also has fleet's worker code."""

import json
from collections.abc import Mapping
from pathlib import Path

from fleet.egg.archive import ENTRY_MODULE, MANIFEST, is_reserved, pack
from fleet.egg.layout import arrange
from fleet.egg.model import Contents, Egg, some_of
from fleet.egg.scrapy_cfg import chosen_settings
from fleet.egg.selection import Selection
from fleet.egg.unpack import REBUILD, read_egg, scrapy_entry_point
from fleet.errors import UsageError
from fleet.inventory import Project


def adopt_egg(file: Path, project: Project) -> Egg:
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
