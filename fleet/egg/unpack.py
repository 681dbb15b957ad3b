"""Reading an egg that something else built."""

import configparser
import lzma
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from fleet.egg import limits
from fleet.egg.archive import ENTRY_POINTS
from fleet.egg.text import unreadable
from fleet.errors import UsageError

REBUILD = "Build it again, or let 'fleet deploy' build the egg by leaving out --egg."
_UNSAFE = re.compile(r"\\|^[A-Za-z]:|(^|/)\.{0,2}(/|$)")


def read_egg(file: Path, if_too_large: str) -> dict[str, bytes]:
    try:
        with ZipFile(file) as archive:
            members = {m.filename: m for m in archive.infolist() if not m.filename.endswith("/")}
            limits.check_size({name: m.file_size for name, m in members.items()}, if_too_large)
            if unsafe := next(filter(_UNSAFE.search, members), None):
                raise UsageError(f"{file} holds an unsafe path, {unsafe!r}.", REBUILD)
            return {name: archive.read(member) for name, member in members.items()}
    except OSError as error:
        raise unreadable(file, error) from None
    except (BadZipFile, EOFError, RuntimeError, ValueError, lzma.LZMAError, zlib.error) as error:
        raise UsageError(f"{file} is not a readable zip file: {error}.", REBUILD) from None


def scrapy_entry_point(members: Mapping[str, bytes]) -> str | None:
    """The settings module that the egg's metadata names."""
    config = configparser.ConfigParser(interpolation=None, strict=False, delimiters=("=",))
    try:
        config.read_string(members.get(ENTRY_POINTS, b"").decode(errors="replace"))
    except configparser.Error:
        return None
    return config.get("scrapy", "settings", fallback="").partition(":")[0].strip() or None
