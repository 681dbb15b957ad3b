"""The pages of docs/ that are made from the code. `scripts/docs` writes them."""

from collections.abc import Callable
from pathlib import Path

from . import chart, commands, findings, inventory

ROOT = Path(__file__).parents[2]
PAGES: dict[str, Callable[[], str]] = {
    "docs/design/performance.svg": chart.page,
    "docs/reference/commands.md": commands.page,
    "docs/reference/findings.md": findings.page,
    "docs/reference/inventory.md": inventory.page,
}
