"""Reads schema.toml, the source of the valid keys, the reference page and `init`'s template."""

from functools import cache
from pathlib import Path
from typing import NamedTuple


class Line(NamedTuple):
    """A table's header, a key with its example, or (with no `code`) a paragraph of its own."""

    table: str  # "hosts" for [hosts.a], and "" above the first table
    code: str
    above: str  # the comment above it
    beside: str  # the comment beside it

    @property
    def key(self) -> str:
        return self.code.partition(" = ")[0] if " = " in self.code else ""


@cache
def schema() -> list[Line]:
    lines, table, above = [], "", ""
    for text in Path(__file__).with_suffix(".toml").read_text(encoding="utf-8").splitlines():
        if text.startswith("#"):
            above += f"{text[2:]}\n"
            continue
        code, _, beside = text.partition("  # ")
        if code.startswith("["):
            table = code.strip("[]").partition(".")[0]
        if code or (table and above):
            lines.append(Line(table, code, above.strip(), beside))
        above = ""
    return lines


@cache
def keys_of(*tables: str) -> frozenset[str]:
    return frozenset(line.key for line in schema() if line.key and line.table in tables)


def place_of(key: str) -> str | None:
    """Where a key belongs, as advice for one that is in the wrong table."""
    headers = {line.table: f"under {line.code}" for line in schema() if line.code.startswith("[")}
    tables = [line.table for line in schema() if key and line.key == key]
    places = " or ".join(headers.get(table, "above the first table") for table in tables)
    return f"It belongs {places}." if places else None
