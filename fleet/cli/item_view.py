"""Items on a terminal: one line each, in as many columns as fit."""

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from fleet.cli.text import plain
from fleet.outputs.batch import Batch, Item, to_text

_GAP = "  "
# A column is cut no narrower than this to make room for another.
_NARROWEST = 22


class ItemView:
    """Prints batch after batch, and a new header whenever the columns have to change."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._wanted: dict[str, int] = {}
        self._widths: dict[str, int] = {}

    @property
    def hidden(self) -> list[str]:
        return [name for name in self._wanted if name not in self._widths]

    def show(self, batch: Batch) -> None:
        rows = [self._cells(record) for record in batch.records]
        for row in rows:
            for name, cell in row.items():
                widest = self._wanted.get(name) or cell_len(self._cell(name).plain)
                self._wanted[name] = max(widest, cell.cell_len)
        if (widths := self._fit()) != self._widths:
            self._widths = widths
            self._print({name: self._cell(name) for name in widths}, "bold")
        for row in rows:
            self._print(row)

    def _fit(self) -> dict[str, int]:
        widths: dict[str, int] = {}
        room = self._console.width + len(_GAP)
        for name, wanted in self._wanted.items():
            needed = min(wanted, _NARROWEST) + len(_GAP)
            if needed <= room or not widths:
                widths[name], room = min(wanted, _NARROWEST), room - needed
        while room > 0 and (cut := [n for n, width in widths.items() if width < self._wanted[n]]):
            widths[min(cut, key=widths.__getitem__)] += 1
            room -= 1
        return widths

    def _print(self, row: dict[str, Text], style: str = "") -> None:
        cells = [row.get(name, Text()) for name in self._widths]
        for cell, width in zip(cells, self._widths.values(), strict=True):
            cell.truncate(width, overflow="ellipsis", pad=True)
        line = Text(_GAP).join(cells)
        line.rstrip()
        self._console.print(line, style=style, no_wrap=True)

    def _cells(self, record: Item) -> dict[str, Text]:
        return {
            name: self._cell("" if value is None else to_text(value))
            for name, value in record.items()
        }

    def _cell(self, text: str) -> Text:
        return plain(" ".join(text[: self._console.width * 4].split()))
