"""A built egg, and the files that are read for one. Paths are relative and use forward slashes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from json import detect_encoding
from pathlib import Path

from fleet.errors import UsageError

# An egg is held in memory, kept in Redis and sent to every host.
MAX_BYTES = 200_000_000
MAX_FILES = 50_000


@dataclass(frozen=True)
class Egg:
    """`include_dependencies` is None where the hosts and the current release decide that."""

    data: bytes = field(repr=False)
    digest: str
    files: tuple[str, ...]
    left_out: Mapping[str, str]
    notes: tuple[str, ...]
    include_dependencies: bool | None = None


@dataclass
class Contents:
    files: dict[str, bytes] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # folders end in a slash
    notes: list[str] = field(default_factory=list)

    def note_left_out(self, kind: str, paths: list[str]) -> None:
        self.notes.append(
            f"Left out as {kind}: {some_of(paths)}. "
            f'If the spiders need one, add include = ["/{paths[0]}"] under [project] in the '
            "inventory; if not, list it under exclude to silence this note."
        )


def some_of(paths: list[str]) -> str:
    """A list that is short enough for a note."""
    shown = ", ".join(paths[:5])
    return f"{shown} and {len(paths) - 5:,} more" if len(paths) > 5 else shown


def check_size(sizes: Mapping[str, int], next_step: str) -> None:
    if len(sizes) > MAX_FILES:
        folders = Counter(path.split("/")[0] + "/" if "/" in path else "./" for path in sizes)
        fullest = ", ".join(f"{name} ({count:,})" for name, count in folders.most_common(3))
        raise UsageError(
            f"The egg would hold more than {MAX_FILES:,} files. Most are in {fullest}.", next_step
        )
    if (total := sum(sizes.values())) > MAX_BYTES:
        largest = ", ".join(
            f"{path} ({_megabytes(size)})" for path, size in Counter(sizes).most_common(3)
        )
        raise UsageError(
            f"The egg would hold {_megabytes(total)}, and the limit is {_megabytes(MAX_BYTES)}. "
            f"The largest files are {largest}.",
            next_step,
        )


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def read_bytes(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise unreadable(file, error) from None


def read_text(file: Path) -> str:
    """The text, with or without a byte order mark. Bytes that aren't UTF-8 are replaced."""
    data = read_bytes(file)
    text = data.decode(detect_encoding(data), errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def unreadable(path: Path, error: OSError) -> UsageError:
    return UsageError(
        f"Can't read {path}: {error.strerror}.", "Check that it exists and that you may read it."
    )
