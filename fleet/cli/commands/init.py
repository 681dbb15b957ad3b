import os
from functools import partial
from pathlib import Path

import click

from fleet.cli.options import example, json_option, reporting
from fleet.cli.terminal import Lines
from fleet.cli.text import counted, plain
from fleet.commands.init import Initialised, init_project, init_sample
from fleet.local import sample_project_path

_STEPS = "`fleet deploy`, `fleet doctor`, then `fleet run SPIDER -o items.csv`"


@click.command("init", epilog=example("fleet init", "fleet init --sample playground"))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default=".")
@click.option("--sample", is_flag=True, help="Write the sample project too, with a local fleet.")
@json_option
@click.option(
    "-i",
    "--inventory",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The file to write. Default: inventory.toml.",
)
def command(folder: Path, sample: bool, as_json: bool, inventory: Path | None) -> None:
    """Write an inventory for the project in FOLDER, or in this one.

    It reads scrapy.cfg and the Redis settings without running the project, and leaves passwords
    to environment variables. It never overwrites a file.
    """
    file = inventory or click.get_current_context().find_root().params.get("inventory")
    with reporting(as_json=as_json) as terminal:
        if sample:
            result = init_sample(folder, file, sample_project_path())
        else:
            result = init_project(folder, file)
        terminal.show(result, partial(_render, sample=sample))


def _render(result: Initialised, *, sample: bool) -> Lines:
    if sample:
        yield f"Wrote the sample project to {_short(result.path)}."
    hosts = f"{counted(len(result.hosts), 'host')} ({', '.join(result.hosts)})"
    yield f"Wrote {_short(result.inventory)}: project {result.project}, {hosts}."
    if result.notes:
        yield plain("\nCheck:", "bold")
        yield from (f"  - {note}" for note in result.notes)
    if result.variables:
        yield plain("\nSet these environment variables, or put them in .env:", "bold")
        for name, meaning in result.variables.items():
            yield f"  {name}: {meaning}{' (it is set)' if name in os.environ else ''}"
    here = Path.cwd()
    is_found = result.inventory in (folder / "inventory.toml" for folder in (here, *here.parents))
    named = not is_found or os.environ.get("FLEET_INVENTORY")
    where = f", with -i {_short(result.inventory)}" if named else ""
    steps = "`fleet local up`, then `fleet deploy`" if sample else _STEPS
    yield f"\nNext{where}: {steps}."


def _short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
