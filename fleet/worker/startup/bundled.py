"""Falls back on the egg's redis-py and Scrapy-Redis. It must load on a host that has neither."""

import logging
import platform
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module, metadata
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from .job_log import log, refuse


def use_bundled_packages(bundled: Mapping[str, str], folder: Path, position: int) -> None:
    """`position` is where on the import path the project's folders end and the host's begin."""
    for module, oldest in bundled.items():
        copy = next(iter(metadata.distributions(path=[str(folder / module)])), None)
        if copy is None or not (fault := _fault_of_own_copy(module, oldest)):
            continue
        name, python = copy.name, platform.python_version()
        for needed in copy.metadata.get_all("Requires-Python", []):
            if not SpecifierSet(needed).contains(python.rstrip("+"), prereleases=True):
                refuse(
                    f"This host {fault}, and the egg's {name} {copy.version} does not run on its "
                    f"Python {python}. Run pip install --upgrade {name} there."
                )
        log(logging.INFO, f"Using the egg's {name} {copy.version}, as this host {fault}.")
        sys.path.insert(position, str(folder / module))
        _import_anew(module)


def _fault_of_own_copy(module: str, oldest: str) -> str | None:
    try:
        own = import_module(module)
    except Exception as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == module
        return f"has no {module}" if is_absent else f"cannot import its {module} ({error})"
    if own.__file__ is None:  # Any folder named `redis` can be imported.
        return f"has no {module}"
    version = str(getattr(own, "__version__", oldest))
    with suppress(InvalidVersion):  # A fork's.
        if Version(version) < Version(oldest):
            return f"has {module} {version}, which is older than {oldest}"
    return None


def _import_anew(module: str) -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] == module]:
        del sys.modules[name]
    # Container images often turn bytecode off, and each job would then compile redis-py again.
    chosen, sys.dont_write_bytecode = sys.dont_write_bytecode, False
    try:
        import_module(module)
    finally:
        sys.dont_write_bytecode = chosen
