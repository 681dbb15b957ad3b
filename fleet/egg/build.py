"""Building a project's egg."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from fleet.egg.archive import is_reserved, pack
from fleet.egg.collect import SHRINK, collect
from fleet.egg.dependencies import dependencies_of
from fleet.egg.layout import arrange, drop_shadows, source_root
from fleet.egg.limits import check_size
from fleet.egg.model import Contents, Egg, some_of
from fleet.egg.patterns import lineage
from fleet.egg.scrapy_cfg import chosen_settings, settings_module
from fleet.egg.selection import Selection
from fleet.egg.setup_build import build_with_setup_py
from fleet.egg.unpack import scrapy_entry_point
from fleet.inventory import Project


def build_egg(
    project: Project,
    *,
    inventory_file: Path | None = None,
    include_dependencies: bool = False,
    private_files: Iterable[Path] = (),
) -> Egg:
    """The inventory and the `private_files` are left out, as they may hold passwords."""
    has_setup = (project.path / "setup.py").is_file()
    settings = None if has_setup else settings_module(project)
    selection = Selection(project, filter(None, (inventory_file, *private_files)))
    contents = collect(project.path, selection)
    include_dependencies |= project.include_dependencies
    built = dependencies_of(project.path) if include_dependencies else {}
    if settings is None:
        drop_shadows(contents, "")  # They would break setup.py too.
        own = build_with_setup_py(project.path, contents.files)
        settings = chosen_settings(project) or scrapy_entry_point(own) or settings_module(project)
        built |= own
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
