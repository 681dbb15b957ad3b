"""Reads schema.toml, the source of the valid keys, the reference page and `init`'s template."""

from functools import cache
from pathlib import Path
from typing import NamedTuple


class Line(NamedTuple):
    """A table's header, a key with its example, or (with no `code`) a paragraph of its own."""

    table: str  # "hosts" for [hosts.a]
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
        if table and (code or above):
            lines.append(Line(table, code, above.strip(), beside))
        above = ""
    return lines


def keys_of(*tables: str) -> set[str]:
    return {line.key for line in schema() if line.key and line.table in tables}
