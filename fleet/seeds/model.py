"""The options for reading seeds, and the things that a reader finds in a file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fleet.errors import FleetError

STDIN = "-"
FORMATS = ("lines", "csv", "tsv", "json", "jsonl", "sitemap", "xlsx")
SCHEMES = ("https", "http")
SCHEME_HINT = "For bare domains such as example.com, give --scheme https."


@dataclass(frozen=True)
class SeedInput:
    urls: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    format: str | None = None
    encoding: str | None = None
    column: str | None = None
    meta: Mapping[str, str] = field(default_factory=dict)
    meta_columns: tuple[str, ...] = ()
    columns_to_meta: bool = False
    raw: bool = False
    skip_invalid: bool = False
    scheme: str | None = None


class Entry(NamedTuple):
    """A URL, an object or some other JSON value. `place` says where, such as "line 3"."""

    place: str
    value: Any
    meta: dict[str, str] | None = None


class Problem(NamedTuple):
    place: str
    text: str
    reason: str


class Note(NamedTuple):
    """Tells the user how a file was understood, such as which column has the URLs."""

    text: str


class OrdinaryUrls(NamedTuple):
    """A run of URLs that need no further check. Most large files are nothing else."""

    urls: list[str]


Found = Entry | Problem | Note | OrdinaryUrls


class UnreadableError(FleetError):
    """The rest of a file can't be understood. The file's name is put in front of the cause."""


def key_of(name: str) -> str:
    """Names of columns and keys match whatever their case and padding."""
    return name.strip().casefold()
