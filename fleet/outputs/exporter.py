"""Moving a list of items to a destination, a batch at a time, past any that a database refuses."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial

from fleet.context import Context
from fleet.errors import Exit, FleetError, UsageError
from fleet.outputs.batch import WRAPPERS, Batch, Entries
from fleet.outputs.database import Database
from fleet.outputs.destination import Destination, Options, RefusedError, Stream
from fleet.outputs.formats import destination_for
from fleet.outputs.sources import Copy, Drain, Excerpt, Retrying, drain_lock
from fleet.results import Result
from fleet.store.crawl.items import ItemList, Place
from fleet.store.files import FilesLeft
from fleet.store.project.spiders import FeedOptions, RowFormat

_POLL_SECONDS = 0.2
# So many in a row, with none accepted, say more about the table than about the items.
_SUSPECT_RUN = 10
_LISTED = 100
_SHOWN_CHARACTERS = 120


@dataclass(frozen=True)
class Export:
    """What to export. `output` is a file, a URL, or a function to call with each batch.

    `latest` starts that many items from the end, and `limit` stops after that many. `refused`
    takes the items that drains have set aside, in place of the spider's list. A run's drain of
    only a `part` of the list leaves those items there, as Redis gives up only a list's first ones.
    """

    spider: str
    output: str | Callable[[Batch], None] | Destination
    latest: int | None = None
    limit: int | None = None
    fields: tuple[str, ...] = ()
    key: str | None = None
    table: str | None = None
    drain: bool = False
    follow: bool = False
    overwrite: bool = False
    append: bool = False
    refused: bool = False
    part: range | None = None

    def __post_init__(self) -> None:
        if self.drain and callable(self.output):
            raise UsageError(
                "--drain needs -o: a pipe can't confirm that items are safely stored.",
                f"For example: fleet items {self.spider} --drain -o items.jsonl",
            )
        if self.overwrite and (self.drain or self.append):
            raise UsageError(
                "--overwrite can't go with --drain or --append, which add to a file.",
                "Leave it out.",
            )
        if self.refused and self.follow:
            raise UsageError("--refused can't go with --follow.", "Leave --follow out.")
        if self.key and self.fields and self.key not in self.fields:
            raise UsageError(f"--key {self.key} is not among --fields.", "Add it to them.")


@dataclass(frozen=True)
class Refusal:
    """`item` is the beginning of the item."""

    item: str
    reason: str


@dataclass
class Exported(Result):
    """`items` were read, and `repeats` of them had a key that came before.

    A database `refused` others, of which `refusals` lists the first. So many downloaded `files`
    were put in the folders `files_in`.
    """

    spider: str
    destination: str
    drained: bool
    items: int = 0
    repeats: int = 0
    in_redis: int = 0
    interrupted: bool = False
    refused: int = 0
    refusals: list[Refusal] = field(default_factory=list)
    files: int = 0
    files_in: list[str] = field(default_factory=list)
    files_left: FilesLeft | None = None

    @property
    def exit(self) -> Exit:
        if self.interrupted:
            return Exit.INTERRUPTED
        return Exit.PARTIAL if self.refused or self.files_left else Exit.OK

    @property
    def about_refused(self) -> FleetError:
        cause = f"The database refused {self.refused:,} item(s)"
        if self.drained:
            return FleetError(f"{cause}, now set aside in Redis.", how_to_get_refused(self.spider))
        return FleetError(f"{cause}.", "They are still in Redis, and a file would take them.")

    def _errors(self) -> Iterator[FleetError]:
        if self.interrupted:
            yield FleetError("The export was interrupted.", "Run it again to go on.")
        if self.refused:
            yield self.about_refused
        if self.files_left:
            yield FleetError(self.files_left.sentence, "Run it again to get them.")


class Exporter:
    """`feed` gives the spider's export settings as they are now.

    An export that follows goes on until `is_over`, which is told how many items it has moved.
    """

    def __init__(
        self,
        fleet: Context,
        export: Export,
        items: ItemList,
        feed: Callable[[], FeedOptions] = FeedOptions,
        is_over: Callable[[int], bool] = lambda _: True,
    ) -> None:
        to = _destination(fleet, export)
        self._fleet, self._export, self._items = fleet, export, items
        self._latest_feed, self._is_over = feed, is_over
        self._retrying = Retrying(fleet, endless=export.follow)
        self._rows = RowFormat(to.suffix, list(export.fields), export.key)
        self._feed, self._key = self._settings()
        # A run's own output stands for the spider's feed, and has nobody to ask.
        self._asks = not to.run_id
        self._asks_to_discard = export.drain and self._asks
        self._source = items.source if export.part is None else f"{items.source}@{to.run_id}"
        self._sink = to.sink(self._options())
        if export.table is not None and not isinstance(to, Database):
            raise UsageError(
                f"--table is for databases, and these items would go to {to.output.to}.",
                "Leave it out, or give -o a database's URL or a .db file.",
            )
        self.result = Exported(export.spider, self._sink.name, export.drain)
        self._refusals = _Refusals(fleet, self._sink.name, self.result.refusals)
        self._unseen = {*export.fields, *filter(None, [export.key])}

    @property
    def found_at(self) -> Place:
        """How far earlier drains had got, going by the destination."""
        return Place.of(self._sink.latest_batch)

    def export(self) -> Exported:
        for _ in self.batches():
            pass
        return self.result

    def batches(self) -> Iterator[None]:
        """Move the items, pausing after each batch."""
        fleet, export, items = self._fleet, self._export, self._items
        with ExitStack() as stack:
            # The lock, then the destination, then a batch: each fences off earlier drains.
            lock = stack.enter_context(drain_lock(fleet, items)) if export.drain else None
            stack.enter_context(self._sink.opened())
            if staged := items.count_staged():
                verb = "Finishing" if lock else "Including"
                fleet.listener.tell(f"{verb} {staged:,} items that a drain had begun to write.")
            count = items.count()
            if export.part is not None:
                excerpt = Excerpt(items, self._retrying, export.part, self._sink, self._source)
                yield from self._pump(excerpt, count)
            elif lock:
                drain = Drain(fleet, items, self._retrying, lock, self._sink, asks=self._asks)
                yield from self._pump(drain, count)
            else:
                start = 0 if export.latest is None else max(0, count - export.latest)
                yield from self._pump(Copy(items, self._retrying, start, self._sink), count - start)
        self.result.in_redis = items.count()

    def _pump(self, source: Copy | Drain, present: int) -> Iterator[None]:
        export, result = self._export, self.result
        limit = sys.maxsize if export.limit is None else export.limit
        goal = limit if export.follow else min(limit, present)
        is_last_round = not export.follow
        try:
            while (done := result.items + result.refused) < goal:
                if not isinstance(self._sink, Stream):
                    activity = f"{'Draining' if export.drain else 'Exporting'} {self._items.key}"
                    total = None if export.follow else goal
                    self._fleet.listener.progress(activity, done, total)
                moved = source.feed(goal - done, partial(self._write_accepted, source))
                yield
                if not moved:
                    if is_last_round:
                        break
                    if not (is_last_round := self._is_over(result.items)):
                        time.sleep(_POLL_SECONDS)
        except KeyboardInterrupt:
            if not (export.follow or export.drain):
                raise
            result.interrupted = True

    def _write_accepted(self, source: Copy | Drain, id: str, entries: list[bytes]) -> None:
        while entries:
            try:
                self._write(id, entries)
                self._refusals.note_accepted()
                break
            except RefusedError as refused:
                if not self._export.refused:  # Those are set aside already.
                    self._refusals.ask_if_all(refused.reasons, len(entries))
                source.set_aside(id, len(entries), refused)
                self._refusals.report(refused.reasons, entries)
                self.result.refused += len(refused.reasons)
                self.result.repeats += refused.repeats
                entries = [entry for n, entry in enumerate(entries) if n not in refused.reasons]
                if refused.is_rest_written:
                    break
        self.result.items += len(entries)

    def _write(self, id: str, entries: list[bytes]) -> None:
        batch: Batch = Entries(id, entries)
        if self._export.follow and not self.result.items:  # The spider may just have been built.
            self._feed, key = self._settings()
            if key != self._key:
                raise UsageError(f"FEED_EXPORT_FIELDS now renames {self._key}.", "Run this again.")
        if self._unseen:
            self._warn_of_unseen(batch)
        if self._export.fields:
            batch = batch.with_fields(self._export.fields)
        elif self._feed.fields:
            if self._asks_to_discard:
                self._confirm_discarding(batch)
            batch = batch.as_named(self._feed.fields)
        self.result.repeats += self._sink.write(batch)

    def _confirm_discarding(self, batch: Batch) -> None:
        if lost := sorted(set().union(*batch.records).difference(self._feed.fields, WRAPPERS)):
            _ask(
                self._fleet,
                f"FEED_EXPORT_FIELDS leaves out {', '.join(lost)}. A drain discards that for good.",
                "Name the fields to keep with --fields, or pass --yes.",
            )
            self._asks_to_discard = False

    def _warn_of_unseen(self, first: Batch) -> None:
        """A drain removes the fields that were not picked, so a misspelling needs consent."""
        present = set().union(*first.records)
        unseen, self._unseen = self._unseen - present, set()
        if not unseen:
            return
        message = f"The first {len(first):,} items have no {' or '.join(sorted(unseen))}."
        fields = self._export.fields
        discarded = present.difference(fields) if self._export.drain and fields else ()
        alike = {match for name in unseen for match in _alike(name, discarded)}
        if self._export.drain and fields and present.isdisjoint(fields):
            self._fleet.confirm(f"{message} Draining them would keep nothing.")
        elif alike:
            lost = " and ".join(sorted(alike))
            self._fleet.confirm(f"{message} Draining would discard their {lost} for good.")
        else:
            self._fleet.listener.warn(message)

    def _settings(self) -> tuple[FeedOptions, str | None]:
        """Those of the spider that apply, and the name that the key has under them."""
        rows, feed = self._rows, self._retrying(self._latest_feed)
        if problem := rows.problem(feed):
            raise UsageError(*problem)
        return rows.applied(feed), rows.key_under(feed)

    def _options(self) -> Options:
        export = self._export
        return Options(
            source=self._source,
            table=export.table or export.spider,
            consent=partial(_consent, self._fleet),
            fields=export.fields,
            key=self._key,
            drain=export.drain,
            follow=export.follow,
            overwrite=export.overwrite,
            append=export.append,
            inventory=self._fleet.inventory.file,
            feed=self._feed,
            types=lambda: self._rows.applied(self._retrying(self._latest_feed)).named_types(),
            warn=self._fleet.listener.warn,
        )


class _Refusals:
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
            self._fleet.listener.warn(
                f"The database refused {refusal.item}{cut}: {refusal.reason}."
            )


def how_to_get_refused(spider: str) -> str:
    return (
        f"`fleet items {spider} --refused` shows them. "
        "Add --drain and -o to move them to a file, or to the table once it takes them."
    )


def _destination(fleet: Context, export: Export) -> Destination:
    if isinstance(output := export.output, str):
        return destination_for(output, fleet.inventory)
    return output if isinstance(output, Destination) else Stream(output)


def _alike(name: str, names: Iterable[str]) -> list[str]:
    folded = {other.casefold(): other for other in names}
    return [folded[match] for match in get_close_matches(name.casefold(), folded, n=1)]


def _consent(fleet: Context, question: str, flags: str) -> None:
    _ask(fleet, question, f"Choose another destination, or pass {flags}.")


def _ask(fleet: Context, question: str, next_step: str) -> None:
    try:
        fleet.confirm(question)
    except UsageError as refusal:
        raise UsageError(refusal.cause, next_step) from None
