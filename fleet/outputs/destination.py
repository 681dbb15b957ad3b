"""The interface of a destination, and the options of an export."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from fleet.errors import FleetError
from fleet.outputs.batch import Batch, SeenKeys
from fleet.store.project.spiders import FeedOptions

CHECKPOINT_FORMAT = 1


@dataclass(frozen=True)
class Options:
    """`source` names the crawl, as several may share a destination.

    `consent(question, flags)` asks the user, and raises unless they agree. `flags` are the options
    that agree in advance, such as "--append". With `hidden_as`, a file is written under a hidden
    name beside its own.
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
    hidden_as: str | None = None
    inventory: Path | None = None
    feed: FeedOptions = field(default_factory=FeedOptions)

    def confirm_repeats_in(self, name: str, keys: set[str], *, has_unkeyed: bool) -> None:
        """Ask if a table or collection has records that this export can't recognise.

        `keys` are the --key fields that its records were written with.
        """
        if others := sorted(key for key in keys if key != self.key):
            state = f"has records that were written with --key {' or '.join(others)}"
        elif not has_unkeyed:
            return
        elif self.key:
            state = "has records that were written without --key"
        else:
            state = "has records that no drain wrote" if self.drain else "is not empty"
        if not self.append:
            has_one_key = len(keys) == len(others) == 1
            flags = f"--key {others[0]} or --append" if has_one_key else "--append"
            self.consent(f"{name} {state}. Items that it has already would be added again.", flags)


class RefusedError(FleetError):
    """A database refuses some of a batch's records. `reasons` says why, by their positions.

    It wrote none of the batch, or else all the rest, of which `repeats` repeated a key.
    """

    def __init__(
        self, name: str, reasons: dict[int, str], *, is_rest_written: bool, repeats: int = 0
    ) -> None:
        super().__init__(f"{name} refused an item: {next(iter(reasons.values()))}.")
        self.reasons = reasons
        self.is_rest_written = is_rest_written
        self.repeats = repeats


class Destination(ABC):
    """`name` is for people, and has no password. `id` tells one destination from another.

    Once a drain has opened it, `latest_batch` is the id of the last that it had from this source.
    """

    name: str
    id: str
    latest_batch: str | None = None

    @abstractmethod
    def opened(self) -> AbstractContextManager[None]:
        """Check and claim the destination, and undo what an interrupted drain left half done."""

    def drops_repeats(self) -> bool:
        """Whether, now that it is open, it would know by their key all the items that it has."""
        return False

    @abstractmethod
    def write(self, batch: Batch) -> int:
        """Return how many records were dropped as repeats of a key.

        In a drain the batch is then durable, and writing the latest batch again changes nothing.
        A database raises RefusedError for records that it won't take.
        """


class Stream(Destination):
    name = id = "standard output"

    def __init__(self, emit: Callable[[Batch], None], key: str | None) -> None:
        self._emit, self._has_key = emit, bool(key)
        self._seen = SeenKeys(key)

    @contextmanager
    def opened(self) -> Iterator[None]:
        with closing(self._seen):
            yield

    def drops_repeats(self) -> bool:
        return self._has_key

    def write(self, batch: Batch) -> int:
        new = self._seen.keep_new(batch)
        if new:
            self._emit(new)
        return len(batch) - len(new)
