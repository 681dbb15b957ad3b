"""What every destination promises."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from fleet.export.records import Batch

CHECKPOINT_FORMAT = 1


@dataclass(frozen=True)
class Options:
    """`source` names the crawl, as several may share a destination.

    `consent(question, flags)` returns if the operator agrees; `flags` would have said so.
    """

    source: str
    table: str
    consent: Callable[[str, str], None]
    fields: tuple[str, ...] = ()
    key: str | None = None
    drain: bool = False
    follow: bool = False
    overwrite: bool = False
    append: bool = False

    def confirm_repeats_in(self, name: str) -> None:
        """For a table or collection with records that this export can't recognise."""
        if self.append:
            return
        state = "is not empty"
        if self.key:
            state = "has records that were written without --key"
        elif self.drain:
            state = "has records that no drain wrote"
        self.consent(f"{name} {state}. Items that it has already would be added again.", "--append")


class Destination(ABC):
    """`name` is for people, and has no password. `id` tells one destination from another."""

    name: str
    id: str

    @abstractmethod
    def opened(self) -> AbstractContextManager[None]:
        """Check and claim the destination, and undo what an interrupted drain left half done."""

    @abstractmethod
    def write(self, batch: Batch) -> int:
        """Return how many records were dropped as repeats of a key.

        In a drain the batch is then durable, and writing the latest batch again changes nothing.
        """
