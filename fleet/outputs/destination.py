"""What every destination does: for an export, and for the output of a run."""

# ruff: noqa: B027  # A destination overrides only the steps that mean something for it.

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from fleet.errors import FleetError
from fleet.inventory.spiders import Expect
from fleet.inventory.variables import Variables
from fleet.outputs.batch import Batch, SeenKeys
from fleet.store.project.run_records import Runs
from fleet.store.project.runs import Output, OutputStep, Run
from fleet.store.project.spiders import FeedOptions, RowFormat, SpiderInfo

CHECKPOINT_FORMAT = 1
# Begins the id of a batch whose items stay in Redis, and so may be exported again.
COPY_PREFIX = "copy-"

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Options:
    """Those of a sink. `source` names the crawl, as several may share a destination.

    `consent(question, flags)` asks the user, and raises unless they agree. `flags` are the options
    that agree in advance, such as "--append". `types` gives those of FeedOptions as they are now,
    under the names that the fields have here.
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
    inventory: Path | None = None
    feed: FeedOptions = field(default_factory=FeedOptions)
    types: Callable[[], list[list[str]]] = list
    warn: Warn = lambda _: None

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


class Sink(ABC):
    """One export's way into a destination.

    `name` is for people, and has no password. `id` tells one destination from another.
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


class RemoteFolder(ABC):
    """A place for downloaded files that is not on a disk. As text, it is its URL."""

    @abstractmethod
    def takes(self, name: str) -> bool:
        """Whether a file there can have this relative path."""

    @abstractmethod
    def upload(self, files: Mapping[str, Path]) -> None:
        """They are given by their relative paths."""


class Destination(ABC):
    """A place that -o names. To make one touches nothing, and imports no driver.

    An export needs only its `sink`. As the output of the run `run_id`, it is checked and reserved
    before the run is queued, and sealed, published and released once the run has ended. A process
    may die at any point, so each of those is safe to repeat. The methods here suit a place that
    keeps each row as it comes.

    `named` is what -o said, if that tells more than `output.to`: it may be a URL with its password,
    or a link whose own name gives the format.
    """

    # Whether a run's rows stay out of sight until they are published, and so can be discarded.
    is_staged = False
    # Whether several runs may write there. Each then keeps its sink open only for a short `turn`.
    is_shared = False
    turn: AbstractContextManager[object] = nullcontext()
    # How long a slow run's items wait in Redis to make a larger batch.
    gather_seconds = 0
    sealed_step: OutputStep = "drained"

    def __init__(self, output: Output, run_id: str = "", named: str | None = None) -> None:
        self.output = output
        self.run_id = run_id
        self.named = named or output.to

    @abstractmethod
    def sink(self, options: Options) -> Sink:
        """Refuses options that don't suit it, but touches nothing until it is opened."""

    @property
    def suffix(self) -> str | None:
        """The format of a file, as in "csv"."""
        return None

    @property
    def folder(self) -> Path | RemoteFolder | None:
        """Where a run's downloaded files go."""
        return None

    @property
    def row_format(self) -> RowFormat:
        return RowFormat(self.suffix, self.output.fields, self.output.key)

    @property
    def is_here(self) -> bool:
        """Whether this machine can go on with what the run has written so far."""
        return True

    def check(self, run: Run, runs: Runs) -> None:
        """Refuse if to publish the run would do harm."""

    def refuse_namesake(self) -> None:
        """Refuse if its name leads elsewhere from this machine than from the one that gave it."""

    def reserve(self) -> None:
        """Make a place for the run's rows."""

    def holds_back(self, run: Run, expect: Expect, info: SpiderInfo | None) -> bool:
        """Whether the run's items must stay in Redis for now."""
        return False

    def withholds(self, run: Run) -> bool:
        """Whether a run that has ended gets its rows published only by being accepted."""
        return run.is_rejected

    def discard(self) -> None:
        """Drop the staged rows, as they are those of an abandoned attempt."""

    def sealed(
        self, run: Run, sink: str | None, *, store_empty: bool = True, is_superseded: bool = False
    ) -> Output:
        """With where the rows are to be found. `sink` is the name of the one that they went to."""
        return replace(self.output, written=sink)

    def publish(self, run: Run, runs: Runs, feed: FeedOptions, warn: Warn) -> None:
        """Put the staged rows where the sealed output says that they are."""

    def release(self) -> None:
        """Remove what was reserved, with any rows that are still staged."""

    def reopen(self) -> bool:
        """Take the published rows back, to add to them or to seal them anew. False if it can't."""
        self.reserve()
        return True


class Stream(Destination, Sink):
    """Passes batches on: to a pipe, or to the screen."""

    name = id = "standard output"

    def __init__(self, emit: Callable[[Batch], None]) -> None:
        super().__init__(Output(self.name))
        self._emit = emit

    def sink(self, options: Options) -> Sink:
        self._has_key, self._seen = bool(options.key), SeenKeys(options.key)
        return self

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


def aside_suffix(run: Run, *, is_superseded: bool) -> str:
    """What is added to the name of a run's file, unless it may have the name itself."""
    if not run.is_good:
        return f".{'rejected' if run.is_rejected else 'partial'}-{run.id}"
    return f".superseded-{run.id}" * is_superseded


def expanded(output: str, inventory: Path | None) -> str:
    """With the value of each ${VARIABLE}, which may be in the `.env` beside the inventory."""
    return Variables([inventory.parent] if inventory else []).expand(output, "fleet: -o")
