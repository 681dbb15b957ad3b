"""Noticing what a project has on this machine, and would miss on the hosts."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from fleet.egg import Egg
from fleet.egg.model import some_of
from fleet.egg.patterns import NO_MATCH, Patterns
from fleet.errors import UsageError
from fleet.inventory import Inventory
from fleet.inventory.variables import ENV_FILE, EnvFile


def refuse_unpassed_variables(inventory: Inventory, egg: Egg) -> None:
    """A project that lacks a variable often crawls on with a default, and gives other results."""
    known = {*inventory.variables_used, *(name for env in inventory.envs() for name in env)}
    for file in sorted(_left_behind(inventory, egg)):
        if names := sorted(n for n in _names_in(file) - known if not n.startswith("FLEET_")):
            shown = Path(os.path.relpath(file, inventory.file.parent.resolve())).as_posix()
            fix = f'add env_file = "{shown}" under [defaults]'
            raise UsageError(
                f"{shown} is not passed on to the workers, so they lack {some_of(names)}.",
                f"If they need it, {'add it to your env_file' if inventory.env_files else fix}. "
                f'If not, list "{ENV_FILE}" under exclude in [project].',
            )


def _left_behind(inventory: Inventory, egg: Egg) -> set[Path]:
    """Each `.env` that does not ship, and that neither `env_file` nor `exclude` names."""
    root, exclude = inventory.project.path, Patterns("exclude", inventory.project.exclude)
    paths = {path for path in egg.left_out if PurePosixPath(path).name == ENV_FILE}
    files = {root / path for path in paths if exclude.match(path) == NO_MATCH}
    if exclude.match(ENV_FILE) == NO_MATCH:
        files.add(inventory.file.with_name(ENV_FILE))
    shipped = (root / path for path in egg.files if path.endswith(ENV_FILE))
    return set(map(Path.resolve, files)) - set(map(Path.resolve, (*shipped, *inventory.env_files)))


def _names_in(file: Path) -> set[str]:
    try:
        return EnvFile(file).names if file.is_file() else set()
    except UsageError:  # Such as another user's, which the project can't read either.
        return set()


def overshared_passwords(inventory: Inventory) -> Iterator[str]:
    """One `.env` often serves both the inventory and the project."""
    own = {host.password for host in inventory.hosts}
    own.update(secret for target in inventory.alerts.values() for secret in target.secrets)
    passed = {name for env in inventory.envs() for name, value in env.items() if value in own}
    if names := sorted(passed & inventory.variables_used):
        yield (
            f"Every worker gets {some_of(names)}, which the inventory uses for a host or an alert. "
            "Unless the project needs it too, give the workers an env_file of their own."
        )
