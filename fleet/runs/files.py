"""Bringing a crawl's downloaded files home: out of storage, and off hosts that still have some."""

import hashlib
import os
import posixpath
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from errno import EDQUOT, ENOSPC
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from fleet.context import Context, this_process
from fleet.crawls.crawl import Crawl
from fleet.crawls.view import view_of
from fleet.errors import FleetError, LockedError
from fleet.jobs.launch import schedule
from fleet.jobs.snapshot import take_snapshot
from fleet.outputs.destination import RemoteFolder
from fleet.releases.uploads import ensure_uploaded
from fleet.storage import StorageError
from fleet.store.files import Backlog, FilesLeft, Folder, Piece, parcels_of
from fleet.store.lock import EXPIRY_SECONDS, Lock

# With no file coming. It outlasts a dead worker's leases and a job's start on a busy host.
PATIENCE_SECONDS = 60
_TURN_SECONDS = 2
_POLL_SECONDS = 0.1
_Paths = dict[Folder, list[str]]


class Collector:
    """Takes one crawl's files to the folder `to`. It touches nothing until there is a file.

    Each step is safe to repeat, as a file comes off the record only once it is on the disk.
    """

    def __init__(self, crawl: Crawl, to: Path) -> None:
        self.crawl, self._to = crawl, to
        self._fleet, self._files = crawl.fleet, crawl.records.files
        self._lock: Lock | None = None
        self._trouble: str | None = None
        self._drafts = f".fleet-{_digest(crawl.run_id or crawl.id)}-"
        self.arrived = 0

    def take(self) -> bool:
        """Deliver what is in storage, for a moment at most. Returns whether there was any."""
        if not (self._files.folders() and self._hold_lock()):
            return False
        storage, has_any = self._fleet.storage, False
        deadline = time.monotonic() + _TURN_SECONDS
        names = storage.list(parcels_of(self.crawl.id))
        folders, blocked = self._files.folders(), set()
        for name in names:
            if (sender := name.rpartition("-")[0]) in blocked:
                continue
            try:
                self._unpack(storage.get(name) or b"", sender, folders)
                storage.delete([name])
                has_any = True
            except StorageError as error:
                self._trouble = str(error)
                blocked.add(sender)  # Its parcels must be taken in order.
            except OSError as error:
                self._trouble = f"Cannot write to {self._to}: {error.strerror}."
                break
            if time.monotonic() > deadline:
                break
        return has_any

    def finish(self, is_cancelled: Callable[[], bool] = lambda: False) -> FilesLeft | None:
        """Get the files that are on record now. Returns those that could not be had."""
        if not ((backlogs := self._files.backlogs()) or self._lock):
            return None
        if not self._hold_lock(EXPIRY_SECONDS + 2):
            raise LockedError(f"Someone else is collecting {self.crawl.name}'s files.", "Wait.")
        first, total = self.arrived, sum(each.unsent + each.sent for each in backlogs)
        couriers, was_resent = _Couriers(self.crawl), False
        deadline = time.monotonic() + PATIENCE_SECONDS
        while backlogs and not is_cancelled() and time.monotonic() < deadline:
            # Workers that still crawl would keep it going for ever.
            if self.arrived - first >= total and self._has_workers():
                return None
            self._fleet.listener.progress("Collecting files", self.arrived - first, total)
            is_more_coming = couriers.see_to(backlogs)
            if self.take():
                deadline = time.monotonic() + PATIENCE_SECONDS
            elif is_more_coming:
                time.sleep(_POLL_SECONDS)
            elif was_resent or not any(each.sent for each in backlogs):
                break
            else:  # They were lost on the way, or a part went to another collector.
                for each in backlogs:
                    self._files.send_again(each.folder)
                couriers, was_resent = _Couriers(self.crawl), True
            backlogs = self._files.backlogs()
        if not is_cancelled():
            self._tidy_up(is_whole=not backlogs)
        why = " ".join(filter(None, (self._trouble, couriers.trouble)))
        return self._files.left(self._fleet.inventory.redact(why)) if backlogs else None

    def folders(self) -> list[str]:
        """Where the crawl's files go."""
        return sorted({str(self._to / each.name) for each in self._files.folders().values()})

    def close(self) -> None:
        if self._lock:
            self._lock.release()
        self._lock = None

    def _hold_lock(self, patience: float = 0) -> bool:
        if self._lock is None and not (lock := self._files.lock(this_process())).acquire(patience):
            self._lock = lock
        return self._lock is not None

    def _has_workers(self) -> bool:
        """Whether workers may still add files."""
        is_over = self.crawl.run is not None and not self.crawl.run.is_going
        return not is_over and bool(self._files.hosts_with_senders(self._fleet.store.now()))

    def _unpack(self, parcel: bytes, sender: str, folders: dict[str, Folder]) -> None:
        whole: _Paths = defaultdict(list)
        for piece in Piece.all_in(parcel):
            try:
                if (folder := folders.get(piece.folder)) and self._write(piece, folder, sender):
                    whole[folder].append(piece.path)
            except (OSError, ValueError) as error:
                if getattr(error, "errno", None) in (ENOSPC, EDQUOT):
                    raise
                why = getattr(error, "strerror", None) or error
                self._trouble = f"Cannot write {piece.path!r} in {self._to}: {why}."
        for folder, paths in self._delivered(whole).items():
            self._files.remove(folder, paths)
            self.arrived += len(paths)

    def _delivered(self, whole: _Paths) -> _Paths:
        """Those of the files on the disk that are where they were to go."""
        return whole

    def _write(self, piece: Piece, folder: Folder, sender: str) -> bool:
        """Returns whether the file is now whole, and in its place."""
        root = self._to / folder.name
        path = Path(os.path.realpath(root / piece.path))
        is_inside = Path(os.path.realpath(root)) in path.parents
        if not is_inside or Path(folder.name).anchor or ".." in Path(folder.name).parts:
            raise ValueError("it would be outside its folder")
        root.mkdir(parents=True, exist_ok=True)
        draft = root / f"{self._drafts}{_digest(f'{sender} {piece.path}')}"
        with draft.open("ab") as file:
            if file.tell() < piece.offset:
                return False
            file.truncate(piece.offset)
            file.write(piece.data)
            file.flush()
            os.fsync(file.fileno())
        if piece.is_last:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(path)
        return piece.is_last

    def _tidy_up(self, *, is_whole: bool) -> None:
        """Senders that died or gave up have left parts of files."""
        if self._has_workers():
            return
        if is_whole:
            while self.take():  # A file may have been saved again after it was sent.
                pass
            self._fleet.storage.delete(self._fleet.storage.list(parcels_of(self.crawl.id)))
        for folder in self.folders():
            for draft in Path(folder).glob(f"{self._drafts}*"):
                with suppress(OSError):
                    draft.unlink()


class _Uploader(Collector):
    """Each file is put together in a temporary folder, and leaves that as soon as it is whole."""

    def __init__(self, crawl: Crawl, to: RemoteFolder) -> None:
        self._remote, self._spool = to, TemporaryDirectory(prefix="fleet-")
        super().__init__(crawl, Path(self._spool.name))

    def folders(self) -> list[str]:
        names = {PurePosixPath(each.name).parts for each in self._files.folders().values()}
        return sorted("/".join((str(self._remote), *parts)) for parts in names)

    def close(self) -> None:
        super().close()
        self._spool.cleanup()

    def _delivered(self, whole: _Paths) -> _Paths:
        files, taken = {}, defaultdict(list)
        for folder, paths in whole.items():
            for path in paths:
                if self._remote.takes(name := posixpath.normpath(f"./{folder.name}/{path}")):
                    files[name] = self._to / name
                    taken[folder].append(path)
                else:
                    self._trouble = f"{self._remote} can't have a file named {name!r}."
        self._remote.upload(files)
        for file in files.values():
            file.unlink()
        return taken


def collector_for(crawl: Crawl, to: Path | RemoteFolder) -> Collector:
    return Collector(crawl, to) if isinstance(to, Path) else _Uploader(crawl, to)


class _Couriers:
    """A job on each host that has files to send, and no worker left to send them."""

    def __init__(self, crawl: Crawl) -> None:
        self._crawl, self._fleet = crawl, crawl.fleet
        self._jobs: dict[str, str] = {}
        self._given_up: set[str] = set()
        self.trouble: str | None = None

    def see_to(self, backlogs: list[Backlog]) -> bool:
        """Returns whether any host may yet send a file."""
        store, hosts = self._fleet.store, {each.folder.host for each in backlogs if each.unsent}
        unserved = hosts - self._crawl.records.files.hosts_with_senders(store.now())
        for host in unserved - self._given_up:
            try:
                self._see_to(host)
            except FleetError as error:
                self._given_up.add(host)
                self.trouble = f"{host}: {error.cause}"
        return bool(hosts - self._given_up)

    def _see_to(self, host: str) -> None:
        if job := self._jobs.get(host):
            record = self._fleet.store.jobs.get([job]).get(job)
            if not (record and record.heartbeat and record.ended):
                return
            if record.heartbeat.error:
                raise FleetError(record.heartbeat.error)
        self._jobs[host] = _start_courier(self._fleet, self._crawl, host)


def _start_courier(fleet: Context, crawl: Crawl, name: str) -> str:
    if name not in fleet.apis:
        raise FleetError("It is not in the inventory.")
    fleet.release_with(crawl.name)
    host = (api := fleet.apis[name]).host
    snapshot = take_snapshot(fleet, [host])
    if error := snapshot.host_errors.get(name):
        raise error
    spec = replace(view_of(snapshot, crawl.name).spec_for(host), probe=True, sends_files=crawl.id)
    ensure_uploaded(snapshot, host, spec.version)
    return schedule(fleet, api, spec)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
