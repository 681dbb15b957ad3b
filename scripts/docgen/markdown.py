"""Markdown that several pages need."""

from collections.abc import Iterable


def table(header: tuple[str, str], rows: Iterable[tuple[str, str]]) -> str:
    lines = [[" ".join(c.split()).replace("|", r"\|") for c in row] for row in (header, *rows)]
    lines.insert(1, ["---", "---"])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
