"""The packages that releases bring to a host: installing a set, using it, and removing it.

A set is a virtual environment, with Scrapyd's own packages behind it. It needs only the standard
library, as it runs before anything of the set may be imported.

    <eggs>/fleet-packages/<id of the versions>-<hash of this Python>.egg/

Scrapyd takes that folder for a project, and lists all in it that ends in .egg as its versions. So
one cheap call tells which sets a host has.
"""

import atexit
import hashlib
import os
import platform
import re
import shutil
import site
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

_SET = re.compile(r"([0-9a-f]+)-[0-9a-f]{8}\.egg")
_BIN = "Scripts" if os.name == "nt" else "bin"
_IN_USE, _FIRST_IMPORTS = "in-use", "first-imports"
_STALE_SECONDS = 86_400
_LIST_IMPORTS = "import sys, scrapy.cmdline; print(*{name.split('.')[0] for name in sys.modules})"
# Scrapyd's import path. What of it comes by PYTHONPATH would otherwise stand before the set.
_HOST_PATH = "os.environ.get('FLEET_HOST_PATH', '').split(os.pathsep)"
_PUT_HOST_LAST = f"import os, sys; sys.path.sort(key={_HOST_PATH}.__contains__)"
_RUN_SCRAPY = (
    "import gc, os, sys; gc.disable(); "
    f"sys.path[:] = dict.fromkeys(filter(None, sys.path + {_HOST_PATH})); "
    "from scrapy.cmdline import execute; execute()"
)


def folder_of(store: Path, packages: str) -> Path:
    """A host whose Python has changed, or that shares its eggs with another kind, needs its own."""
    python = sys.prefix, os.path.realpath(sys.executable), EXTENSION_SUFFIXES, platform.libc_ver()
    return store / f"{packages}-{hashlib.sha256(repr(python).encode()).hexdigest()[:8]}.egg"


def _site_of(folder: Path) -> Path:
    return next(folder.glob("Lib/site-packages" if os.name == "nt" else "lib/*/site-packages"))


def _python_of(folder: Path) -> str:
    return str(folder / _BIN / ("python.exe" if os.name == "nt" else "python"))


# Installing


def install(archive: Path, staging: Path, folder: Path) -> None:
    """The folder appears whole, or not at all."""
    import subprocess
    import venv

    shutil.rmtree(staging, ignore_errors=True)
    try:
        # Before 3.11, it would take Scrapyd's own environment for the home of Python.
        vars(sys)["_base_executable"] = os.path.realpath(vars(sys)["_base_executable"])
        venv.create(staging, symlinks=os.name != "nt")
        _extract(archive, staging)
        hosts_own = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)
        hosts_own += site.getsitepackages()
        lines = [_PUT_HOST_LAST, *(f"import site; site.addsitedir({p!a})" for p in hosts_own)]
        (_site_of(staging) / "~scrapyd.pth").write_text("\n".join(lines))  # It sorts last.
        command = [_python_of(staging), "-c", _LIST_IMPORTS]
        if imported := subprocess.run(command, capture_output=True, check=False).stdout:
            (staging / _FIRST_IMPORTS).write_bytes(imported)
        (staging / _IN_USE).touch()
        try:
            staging.rename(folder)
        except OSError:
            if not folder.is_dir():  # Or a host that shares the eggs got there first.
                raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _extract(archive: Path, environment: Path) -> None:
    from zipfile import ZipFile

    packages = _site_of(environment)
    with ZipFile(archive) as members:
        for member in members.infolist():
            is_program = member.filename.startswith("bin/")
            if is_program and (environment / member.filename).exists():
                continue  # It would write through the link to the host's Python.
            file = Path(members.extract(member, environment if is_program else packages))
            if is_program:
                script = re.sub(rb"\A#!.*python.*", b"#!/usr/bin/env python", file.read_bytes())
                file.write_bytes(script)
            if is_program or member.external_attr >> 16 & 0o100:
                file.chmod(file.stat().st_mode | 0o111)


# Using


def use(store: Path, packages: str) -> bool:
    """Make the set win over the host's packages, here and in child processes. False if the host
    lacks it. It may start this process anew, which then comes here again."""
    is_restarted = Path(sys.prefix).name.startswith(f"{packages}-")
    folder = Path(sys.prefix) if is_restarted else folder_of(store, packages)
    if not _lock(folder, exclusive=False):
        return False
    own = _site_of(folder)
    if sys.dont_write_bytecode:
        atexit.register(_keep_bytecode, own)
    if is_restarted:
        return True

    os.environ["PATH"] = os.pathsep.join([str(folder / _BIN), *os.get_exec_path()])
    # As in any environment, a backport such as enum34 must not hide the standard library.
    library = str(Path(os.__file__).parent)
    standard = [path for path in sys.path if path.startswith(library) and "-packages" not in path]
    hosts_own = [path for path in sys.path if path not in standard]
    os.environ["FLEET_HOST_PATH"] = os.pathsep.join(hosts_own)
    if not _has_imported_the_same(folder):
        _restart(_python_of(folder))
    sys.path[:] = [*standard, str(own), *hosts_own]
    sys.executable = _python_of(folder)
    for name in [name for name in sys.modules if name.partition(".")[0] == "pkg_resources"]:
        del sys.modules[name]  # It lists the installed packages once, as it is imported.
    return True


def _has_imported_the_same(folder: Path) -> bool:
    """Scrapyd imports Scrapy, Twisted, lxml and more before it loads an egg. That is half of a
    job's start, and it can stand if the set would have given the very same files.

    The set's first imports count too, as Scrapy does without brotli if that is absent at first.
    """
    try:
        imported = {*(folder / _FIRST_IMPORTS).read_text().split(), *sys.modules}
        for info in _site_of(folder).glob("*.dist-info"):
            files = list(_files_in(info))
            names = {line.partition("/")[0].partition(".")[0] for line in files} & imported
            has_hook = any(".pth," in line for line in files)  # It runs as Python starts.
            if (names or has_hook) and not _host_has(info.name, files, names):
                return False
    except (OSError, ValueError):
        return False
    return True


def _files_in(info: Path) -> Iterator[str]:
    """Each one's path, hash and size. The rest differs from one installer to another."""
    for line in (info / "RECORD").read_text(encoding="utf-8").splitlines():
        if not (line.startswith(("bin/", "../")) or ".dist-info/" in line or ".pyc," in line):
            yield line


def _host_has(info: str, files: list[str], modules: set[str]) -> bool:
    homes = (Path(path) for path in sys.path if Path(path, info).is_dir())
    if not (home := next(homes, None)):
        return False
    origins = (getattr(sys.modules.get(name), "__file__", None) for name in modules)
    rows = (line.rsplit(",", 2) for line in files)
    return (
        all(Path(origin).is_relative_to(home) for origin in origins if origin)
        and set(files) == set(_files_in(home / info))
        and all(os.path.getsize(f"{home}/{path}") == int(size) for path, _, size in rows)  # noqa: PTH202
    )


def _restart(python: str) -> None:
    """Compiled modules can't be unloaded. The process keeps its id, so Scrapyd notices nothing."""
    command = [python, "-c", _RUN_SCRAPY, *sys.argv[1:]]
    if os.name == "nt":  # There it would not.
        import subprocess

        os._exit(subprocess.call(command))
    os.execv(python, command)


def _keep_bytecode(own: Path) -> None:
    """With PYTHONDONTWRITEBYTECODE, as in many images, every job would compile the set anew."""
    import py_compile

    for module in list(sys.modules.values()):
        with suppress(Exception):  # Anything may stand in for a module.
            spec = vars(module)["__spec__"]
            if spec.origin.startswith(str(own)) and not Path(spec.cached).exists():
                py_compile.compile(spec.origin, doraise=True)


# Removing


def remove_unused(store: Path) -> None:
    """Remove the sets that no egg of any project names and no job holds, and stale leftovers."""
    with suppress(OSError):  # Then they stay until the next time.
        held = list(store.iterdir())
        names = store.parent.glob("*/*.fleet-unpacked/_fleet/packages.txt")
        named = {name.read_text() for name in names if name.parents[1].with_suffix(".egg").exists()}
        for path in held:
            if match := _SET.fullmatch(path.name):
                if match[1] not in named and _lock(path, exclusive=True):
                    remove(path.rename(path.with_suffix(".gone")))  # Half must not look whole.
            elif path.suffix == ".gone" or time.time() - path.stat().st_mtime > _STALE_SECONDS:
                remove(path)
        store.rmdir()


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _lock(folder: Path, *, exclusive: bool) -> bool:
    """Until this process ends. False if the folder is gone, or another has the lock."""
    try:
        file = os.open(folder / _IN_USE, os.O_RDWR)  # NFS locks only what may be written.
        import fcntl

        fcntl.flock(file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except (FileNotFoundError, BlockingIOError):
        return False
    except (ImportError, OSError):  # There are no locks here, so only the eggs count.
        pass
    return folder.is_dir()
