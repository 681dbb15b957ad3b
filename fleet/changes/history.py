"""What a series of like runs has published: the items that its changes add up to, in storage."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace

from fleet.changes.diff import Diff, Scan
from fleet.changes.evidence import Evidence
from fleet.changes.lines import StoredLines
from fleet.context import Context, this_process
from fleet.errors import LockedError
from fleet.storage import StorageError
from fleet.store.lock import Lock
from fleet.store.project.changes import Edition, Editions
from fleet.store.project.runs import Run
from fleet.store.project.series import KEPT_SECONDS

_PARTS = ("items", "pages", "records")


class History:
    """A run's edition is stored whole, is then pending while its changes are written, and only
    then replaces the last. So each run's changes follow from what its place has had.

    Whatever changes it needs the lock.
    """

    def __init__(self, fleet: Context, spider: str, series: str) -> None:
        self._storage, self._records = fleet.storage, fleet.store.editions
        self._spider, self._series, self._prefix = spider, series, f"changes/{series}/"
        self._lock: Lock

    @contextmanager
    def locked(self, patience: float) -> Iterator[None]:
        self._lock = self._records.lock(self._series, this_process())
        if holder := self._lock.acquire(patience):
            raise LockedError(f"{holder} is comparing a run of {self._spider}.", "Try again.")
        try:
            yield
        finally:
            self._lock.release()

    def editions(self) -> Editions:
        return self._records.of(self._series) or Editions(self._spider)

    def pending_of(self, run_id: str) -> Edition | None:
        pending = self.editions().pending
        return pending if pending and pending.run == run_id else None

    def lines(self, edition: str, part: str) -> StoredLines:
        return StoredLines(self._storage, f"{self._prefix}{edition}/{part}/")

    def last_for(self, run: Run) -> Edition:
        """The one that the run is compared with."""
        assert run.changes is not None
        return self.editions().known_to(run.changes.reader) or Edition("", 0, "", 0)

    def is_late(self, run: Run) -> bool:
        """A run that `retry` has resumed is late after any other, which may have followed it."""
        has_published = run.changes and run.changes.counts
        return run.seen_at < (self.editions() if has_published else self.last_for(run)).seen_at

    def prepare(self, run: Run, found: Scan, evidence: Evidence) -> None:
        """Make the run's edition the pending one."""
        assert run.changes is not None
        editions, name, last = self.editions(), secrets.token_hex(8), self.last_for(run)
        to, reader = run.changes.to, run.changes.reader
        if is_late := self.is_late(run):
            found = found.under(last.comparison)
        self.sweep()
        with ExitStack() as stack:
            stack.callback(self.sweep)
            items, pages, records = (
                stack.enter_context(closing(self.lines(name, part))) for part in _PARTS
            )
            known = Scan(
                last.comparison,
                self.lines(last.id, "items").batches(last.items),
                self.lines(last.id, "pages").batches(last.pages),
            )
            diff = Diff(evidence, items.add, pages.add, records.add, is_late=is_late)
            diff.compare(known, found)
            for lines in (items, pages, records):
                lines.flush()
            edition = Edition(
                name,
                editions.sequence + 1,
                run.id,
                max(run.seen_at, last.seen_at),
                found.comparison,
                items.added,
                pages.added,
                last.to if is_late else to,
                reader,
                is_regular=bool(reader.schedule) or last.reader.place == reader.place,
                is_late=is_late,
                **diff.counts,
            )
            self._save(replace(editions, pending=edition))

    def publish(self, run_id: str) -> None:
        """Its records stay with the run, as long as storage has room for them."""
        if edition := self.pending_of(run_id):
            with suppress(StorageError):
                for part in self._storage.list(prefix := f"{self._prefix}{edition.id}/records/"):
                    name = f"{_records_of(run_id)}{edition.sequence:08}-{part.removeprefix(prefix)}"
                    if data := self._storage.get(part):
                        self._storage.put(name, data, evictable=True, favoured=True)
            self._save(self.editions().after(edition))
        self.sweep()

    def withdraw(self, run_id: str) -> None:
        if self.pending_of(run_id):
            self._save(replace(self.editions(), pending=None))
            self.sweep()

    def forget(self) -> None:
        self._records.forget(self._series)
        self.sweep()

    def _save(self, editions: Editions) -> None:
        if not self._lock.renew():
            raise LockedError("The lock expired.", "Try again.")
        self._records.save(self._series, editions)

    def sweep(self) -> None:
        """Delete what no edition needs, such as what a crash has left."""
        stored, editions = self._storage.list(self._prefix), self.editions()
        ids = [each.id for each in editions.published]
        needed = [f"{self._prefix}{each}/{part}/" for each in ids for part in _PARTS[:2]]
        if editions.pending:
            needed.append(f"{self._prefix}{editions.pending.id}/")
        if self._lock.renew():
            self._storage.delete(name for name in stored if not name.startswith(tuple(needed)))


def published_records(fleet: Context, run_id: str) -> StoredLines:
    return StoredLines(fleet.storage, _records_of(run_id))


def forget_records(fleet: Context, run_id: str) -> None:
    fleet.storage.delete(fleet.storage.list(_records_of(run_id)))


def forget_abandoned(fleet: Context) -> None:
    """The histories of series that have had no run for as long as baselines are kept."""
    oldest = fleet.store.now() - KEPT_SECONDS
    for series, editions in fleet.store.editions.all().items():
        if editions.published and editions.seen_at < oldest:
            history = History(fleet, editions.spider, series)
            with suppress(LockedError), history.locked(0):
                if history.editions() == replace(editions, pending=None):
                    history.forget()


def _records_of(run_id: str) -> str:
    return f"changes-of/{run_id}/"
