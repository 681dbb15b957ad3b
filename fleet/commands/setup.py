"""`init`: the first steps with a fleet."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fleet import scaffold


@dataclass(frozen=True)
class Initialised:
    """`variables` are the environment variables that the inventory needs, and what each holds."""

    inventory: Path
    project: str
    path: Path
    hosts: list[str]
    variables: dict[str, str]
    notes: list[str]

    @classmethod
    def of(cls, draft: scaffold.Draft, file: Path, project: Path) -> Self:
        hosts = [host.name for host in draft.hosts]
        notes = [note for section in draft.notes.values() for note in section]
        return cls(file, draft.name, project, hosts, draft.variables, notes)


def init_project(folder: Path, file: Path | None) -> Initialised:
    """Write an inventory for the Scrapy project in, above or just below `folder`."""
    folder = folder.resolve()
    project = scaffold.find_project(folder)
    # In the outer of the two folders, so that commands run in either one find it.
    file = scaffold.new_inventory_path(file, project if project in folder.parents else folder)
    draft = scaffold.draft_for_project(project)
    scaffold.write_inventory(draft, file, project)
    return Initialised.of(draft, file, project)


def init_sample(folder: Path, file: Path | None, sample: Path) -> Initialised:
    """Copy the `sample` project into `folder`, with an inventory of hosts on this machine."""
    folder = folder.resolve()
    file = scaffold.new_inventory_path(file, folder)
    draft = scaffold.draft_for_sample()
    with scaffold.copied_sample(sample, folder) as project:
        scaffold.write_inventory(draft, file, project)
    return Initialised.of(draft, file, project)
