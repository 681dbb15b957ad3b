"""Items that a database refuses. An export lists them and goes on, and a drain sets them aside."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fleet.context import Context
from fleet.crawls.view import CrawlView
from fleet.errors import FleetError, UsageError
from fleet.names import selector

# So many in a row, with none accepted, say more about the table than about the items.
_SUSPECT_RUN = 10
_LISTED = 100
_SHOWN_CHARACTERS = 120


@dataclass(frozen=True)
class Refusal:
    """`item` is the beginning of the item."""

    item: str
    reason: str


class Refusals:
    """Those of one export. The first few are added to `listed`."""

    def __init__(self, fleet: Context, destination: str, listed: list[Refusal]) -> None:
        self._fleet = fleet
        self._destination = destination
        self._listed = listed
        self._run = 0
        self._has_agreed = False

    def note_accepted(self) -> None:
        self._run = 0

    def ask_if_all(self, reasons: Mapping[int, str], tried: int) -> None:
        """Raise if the destination seems to refuse everything, unless the user agrees to go on."""
        self._run = self._run + tried if len(reasons) == tried else 0
        if self._run < _SUSPECT_RUN or self._has_agreed:
            return
        cause = f"{self._destination} refused {self._run:,} items in a row: {reasons[0]}."
        try:
            self._fleet.confirm(f"{cause} All that it refuses would be left out.")
        except UsageError:
            raise FleetError(
                cause,
                "No item was lost. Correct the table, and run the command again. "
                "To go on without the items that it refuses, add --yes.",
            ) from None
        self._has_agreed = True

    def report(self, reasons: Mapping[int, str], entries: Sequence[bytes]) -> None:
        for index in sorted(reasons)[: _LISTED - len(self._listed)]:
            # Masked before it is cut, as half of a secret would not be recognized.
            item = self._fleet.inventory.redact(entries[index].decode(errors="replace"))
            refusal = Refusal(
                item[:_SHOWN_CHARACTERS], self._fleet.inventory.redact(reasons[index])
            )
            self._listed.append(refusal)
            cut = "..." * (len(item) > _SHOWN_CHARACTERS)
            self._fleet.operator.warn(
                f"The database refused {refusal.item}{cut}: {refusal.reason}."
            )


def how_to_get_refused(spider: str) -> str:
    return (
        f"`fleet items {spider} --refused` shows them. "
        "Add --drain and -o to move them to a file, or to the table once it takes them."
    )


def refused_items(view: CrawlView) -> Iterator[str]:
    if not view.counts.drained:  # They count as drained, so most crawls need no call to Redis.
        return
    if count := view.crawl.records.refused_items().count():
        yield f"A database refused {count:,} item(s), which a drain set aside. " + (
            how_to_get_refused(selector(view.name, view.crawl.run_id))
        )
