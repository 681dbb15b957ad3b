"""Noticing what a project has on this machine, and would miss on the hosts."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath

from fleet.egg import Egg
from fleet.egg.model import some_of
from fleet.errors import UsageError
from fleet.inventory import Inventory
from fleet.inventory.variables import ENV_FILE, EnvFile


def unpassed_variables(inventory: Inventory, egg: Egg) -> Iterator[str]:
    """Of each `.env` that stays behind, those that the inventory neither passes on nor uses."""
    project = inventory.project
    if ENV_FILE in project.exclude:
        return
    nested = (project.path / p for p in egg.left_out if PurePosixPath(p).name == ENV_FILE)
    files = {file.resolve() for file in (inventory.file.with_name(ENV_FILE), *nested)}
    files -= {(project.path / path).resolve() for path in egg.files if path.endswith(ENV_FILE)}
    known = {*inventory.variables_used, *(name for env in inventory.envs() for name in env)}
    for file in sorted(files - {each.resolve() for each in inventory.env_files}):
        with suppress(UsageError):  # Such as another user's, which the project can't read either.
            unknown = EnvFile(file).names - known if file.is_file() else ()
            if names := sorted(name for name in unknown if not name.startswith("FLEET_")):
                folder = inventory.file.parent.resolve()
                shown = file.relative_to(folder).as_posix() if file.is_relative_to(folder) else file
                fix = f'add env_file = "{shown}" under [defaults]'
                yield (
                    f"{shown} is not passed on to the workers, so they lack {some_of(names)}. If "
                    f"they need it, {'add it to your env_file' if inventory.env_files else fix}. "
                    f'If not, list "{ENV_FILE}" under project.exclude to silence this note.'
                )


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
