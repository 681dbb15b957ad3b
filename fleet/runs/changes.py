"""A run's changes: comparing its items in its turn, and handing the records to an export."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import gettempdir

from fleet.changes.diff import Scan
from fleet.changes.evidence import Evidence
from fleet.changes.history import History
from fleet.changes.lines import (
    Lines,
    LostLinesError,
    StoredLines,
    compressed,
    lines_in,
    read_ahead,
)
from fleet.context import LOCK_WAIT_SECONDS, Context
from fleet.crawls.crawl import Crawl
from fleet.crawls.view import view_of_run
from fleet.errors import FleetError, LockedError
from fleet.jobs.snapshot import take_snapshot
from fleet.outputs.destination import Destination
from fleet.outputs.disk import explaining
from fleet.outputs.exporter import Export, Exporter
from fleet.runs.record import history_of, wrap_up
from fleet.storage import StorageFullError
from fleet.store import trail
from fleet.store.crawl.failures import KILLED, drops_in
from fleet.store.crawl.items import BATCH_ENTRIES, Cursor, ItemList
from fleet.store.crawl.notes import Notes
from fleet.store.project.changes import ChangeCounts, Edition
from fleet.store.project.runs import Changes, Run
from fleet.store.project.spiders import DELTAFETCH, FeedOptions

COLUMNS = ("change", "item", "before")
# Fewer lines would compress badly.
_PACKED_FROM = 200


class NotComparableError(FleetError):
    """To try again would not help. A later run's changes have what this one's would have had."""


def pending_edition(fleet: Context, run: Run) -> Edition:
    """The run's own, unless another run's changes come first."""
    history = history_of(fleet, run)
    with history.locked(patience=1):
        if pending := history.editions().pending:
            owner = fleet.store.runs.find(pending.run)
            if not (owner and owner.owes_changes):  # Redis has lost that run.
                history.withdraw(pending.run)
        if not history.editions().pending:
            _compare(fleet, run, history)
        edition = history.editions().pending
    assert edition is not None
    return edition


def _compare(fleet: Context, run: Run, history: History) -> None:
    crawl, tracking = Crawl.of_run(fleet, run), trail.Tracking.of(run.settings)
    assert tracking and run.changes
    items, pages = crawl.records.trail()
    found, is_late = Scan(tracking.comparison), history.is_late(run)
    if tracking.sees_a_window or not is_late:  # No later run has looked at that window.
        notes = chain([_notes_without_a_page(crawl, run, tracking)], read_ahead(_batches(pages)))
        expected = 0 if is_late else run.items or 0
        found = replace(found, items=read_ahead(_batches(items, expected)), pages=notes)
    is_complete = not (is_late or tracking.sees_a_window or _has_left_pages_out(fleet, run))
    try:
        with (
            explaining(Path(gettempdir())),
            closing(Evidence(tracking.start, is_complete=is_complete)) as evidence,
        ):
            history.prepare(run, found, evidence)
    except LostLinesError:
        raise NotComparableError(
            "Storage has lost the items to compare it with.",
            f"After `fleet reset {run.spider} --changes`, the next run adds everything.",
        ) from None
    except sqlite3.Error as error:
        raise FleetError(f"Cannot compare its pages in {gettempdir()}: {error}.") from None
    except StorageFullError as error:
        raise NotComparableError(str(error), "Raise max_size under [storage].") from None


def pack_trail(fleet: Context, run: Run) -> None:
    """While it runs, so that a Redis with room for its crawl is not filled by its items."""
    for notes in Crawl.of_run(fleet, run).records.trail():
        while notes.unpacked.count() >= _PACKED_FROM:
            number = notes.count_packs()
            lines, _ = notes.unpacked.read(Cursor(), BATCH_ENTRIES)
            if not (lines and notes.replace_by_pack(lines, number, compressed(b"\n".join(lines)))):
                break


def _batches(notes: Notes, expected: int = 0) -> Iterator[Lines]:
    packs, count = notes.count_packs(), 0
    for number in range(packs):
        if not (pack := notes.pack(number)):
            break
        yield (lines := lines_in(pack))
        count += len(lines)
    lines, cursor = notes.unpacked.read(Cursor(), BATCH_ENTRIES)
    while lines:
        yield lines
        count += len(lines)
        lines, cursor = notes.unpacked.read(cursor, BATCH_ENTRIES)
    if notes.count_packs() != packs:
        raise LockedError("Another process was still packing the run's items.", "Try again.")
    if count < expected:
        raise NotComparableError("Redis no longer has all of its items.")


def _notes_without_a_page(crawl: Crawl, run: Run, tracking: trail.Tracking) -> Lines:
    """A seed that kills its worker leaves no note, and an item without a page may need any."""
    failed = {
        tracking.start: crawl.records.failures.count_of(KILLED),
        tracking.no_page: run.failed_pages,
    }
    outcomes = [page + (trail.FAILED if count else trail.READ) for page, count in failed.items()]
    return [page + trail.LINKED + page for page in failed] + outcomes


def _has_left_pages_out(fleet: Context, run: Run) -> bool:
    """Or may have, as a worker without the runtime does not tell."""
    view = view_of_run(take_snapshot(fleet, ()), run)
    drops = drops_in(view.counts.counters)
    return bool(
        run.outcome != "done"
        or run.close_reason
        or (run.replay and run.replay.was_cut)
        or drops["excluded"]
        or drops["max_pages_per_site"]
        or not (view.info and view.info.leases)
        or view.counts.by_workers.pages
        or DELTAFETCH in view.info.unshared
    )


def with_edition(fleet: Context, run: Run, changes: Changes, edition: Edition) -> Changes:
    """A file that stands for a day or for a run is added to, as its reader needs all of that."""
    last, is_late = history_of(fleet, run).last_for(run), edition.is_late
    is_same_file = last.to == changes.to and (changes.is_daily or last.run == run.repeat_of)
    goes_on = is_same_file or changes.counts
    changes = replace(changes, edition=edition.id, is_late=is_late)
    if changes.append or not (is_late or (goes_on and not changes.overwrite)):
        return changes
    return replace(changes, append=True, overwrite=False, is_continued=True)


def with_counts(changes: Changes, edition: Edition) -> Changes:
    """Those of a run that `retry` has resumed add up."""
    earlier = changes.counts or ChangeCounts()
    counts = ChangeCounts(
        added=earlier.added + edition.added,
        changed=earlier.changed + edition.changed,
        removed=earlier.removed + edition.removed,
        unconfirmed=0 if changes.is_late else edition.unconfirmed,
    )
    return replace(changes, counts=counts, sequence=edition.sequence)


def publish_edition(fleet: Context, run: Run) -> None:
    """Once its changes are where they go. Later runs are then compared with it."""
    history = history_of(fleet, run)
    if not history.pending_of(run.id):  # A process that died has done most of this.
        with suppress(LockedError), history.locked(0):
            history.sweep()
        return
    publishers = [each.run for each in history.editions().published]
    with history.locked(LOCK_WAIT_SECONDS):
        history.publish(run.id)
    # A retry of those would now come too late.
    for earlier in fleet.store.runs.get(publishers).values():
        if earlier.seen_at < run.seen_at and not earlier.is_open:
            Crawl.of_run(fleet, earlier).records.drop_trail()


def close(fleet: Context, run: Run, *, problem: str | None = None) -> None:
    """What workers noted stays only if the run may yet be accepted or retried."""
    assert run.changes is not None
    if not (run.is_rejected or (run.can_resume and (run.failed or run.remaining))):
        Crawl.of_run(fleet, run).records.drop_trail()
    closed = partial(replace, step="closed", problem=problem)
    wrap_up(fleet, replace(run, changes=closed(run.changes)))
    fleet.store.runs.update_output(run.for_changes.id, closed)


def feed_of(crawl: Crawl) -> FeedOptions:
    """A record has the whole item, and its own fields are never renamed."""
    feed = crawl.latest_feed()
    types = [[kind, column, *path] for kind, *path in feed.types for column in COLUMNS[1:]]
    return replace(feed, fields={}, types=types)


class Records(ItemList):
    """Stored records, read as an export reads a list of items. `name` tells them from others."""

    def __init__(self, crawl: Crawl, name: str, lines: StoredLines, count: int) -> None:
        store = crawl.fleet.store
        super().__init__(store.client, store.names.crawl(crawl.id).of_trail, "changes")
        self.source += f":{name}"
        self._lines, self._parts = lines, lines.parts(count)

    def count(self) -> int:
        return sum(self._parts.values())

    def read(self, cursor: Cursor, limit: int) -> tuple[list[bytes], Cursor]:
        first = cursor.index
        for part, length in self._parts.items():
            if first < length:
                lines = self._lines.read(part)[first : first + limit]
                return lines, Cursor(cursor.index + len(lines))
            first -= length
        return [], cursor


def edition_exporter(fleet: Context, run: Run, edition: Edition, to: Destination) -> Exporter:
    """It goes on from the last batch that the destination has."""
    lines = history_of(fleet, run).lines(edition.id, "records")
    crawl, part = Crawl.of_run(fleet, run), range(edition.records)
    export = Export(run.spider, to, table=to.output.table, drain=True, append=True, part=part)
    return exporter_of(crawl, export, Records(crawl, edition.id, lines, edition.records))


def exporter_of(crawl: Crawl, export: Export, records: Records) -> Exporter:
    """A table without rows still has its header."""
    export = export if records.count() else replace(export, fields=COLUMNS)
    return Exporter(crawl.fleet, export, records, lambda: feed_of(crawl))
