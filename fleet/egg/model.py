"""A built egg, and the files collected for one. Paths are relative and use forward slashes."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Egg:
    data: bytes = field(repr=False)
    digest: str
    files: tuple[str, ...]
    left_out: Mapping[str, str]
    notes: tuple[str, ...]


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
