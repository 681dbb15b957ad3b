"""Copies of redis-py and Scrapy-Redis for hosts that lack them, from those installed here."""

import re
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from fleet.store.advice import OLDEST_SCRAPY_REDIS

# Each module with the oldest version that a host may use in its place, in the order of import.
# Scrapy-Redis needs six, and redis-py needs async-timeout before Python 3.11.3.
BUNDLED = {
    "six": "1.15",
    "async_timeout": "4.0.3",
    "redis": "4.2",
    "scrapy_redis": OLDEST_SCRAPY_REDIS,
}
_LICENCE = re.compile(r"[^/]+-info/(licenses/)?(LICEN[CS]E|COPYING|NOTICE|AUTHORS)[^/]*")


def bundled_packages() -> dict[str, bytes]:
    """Each has a folder of its own, so that a host can take one and keep its own of another."""
    files: dict[str, bytes] = {}
    for module in BUNDLED:
        with suppress(metadata.PackageNotFoundError):
            for path, content in _files(module, metadata.distribution(module)):
                files[f"_fleet/bundled/{module}/{path}"] = content
    return files


def _files(module: str, installed: metadata.Distribution) -> Iterator[tuple[str, bytes]]:
    """Only what is the same on every machine: no bytecode, and none of the installer's records."""
    site = Path(str(installed.locate_file("")))
    for file in (*site.glob(f"{module}.py"), *site.glob(f"{module}/**/*.py")):
        yield file.relative_to(site).as_posix(), file.read_bytes()

    info = f"{module}-{installed.version}.dist-info"
    yield f"{info}/METADATA", _metadata(installed).encode()
    for entry in installed.files or ():
        if _LICENCE.fullmatch(entry.as_posix()):
            yield f"{info}/{entry.name}", entry.read_binary()


def _metadata(installed: metadata.Distribution) -> str:
    fields = installed.metadata
    names = ("Metadata-Version", "Name", "Version", "Requires-Python")
    return "".join(f"{name}: {fields[name]}\n" for name in names if name in fields)
