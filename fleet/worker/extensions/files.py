"""Sends the files that FilesPipeline and ImagesPipeline save on this host home, through storage.

A file is on record before its page is finished. Sending it holds up no page: it stays on the host's
disk, and the record is the queue.
"""

import logging
import os
import posixpath
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue

from redis import RedisError
from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

from ...storage import StorageError, StorageFullError
from ...store.files import Files, Folder, Piece, parcels_of
from ..compat.engine import Engine, got_stop_signal
from ..compat.media import StoreWatch, watch_stores
from ..job import Job

SEND_FILES = "FLEET_SEND_FILES"
_FILES_AT_ONCE = 200
_SMALLEST_PARCEL, _LARGEST_PARCEL, _PARCELS_IN_STORAGE = 10_000, 4_000_000, 8
# The rest of storage is for pages, and for the one parcel that any awaited crawl may have there.
_SHARE = 0.5
_POLL_SECONDS, _POLL_FOR_ROOM_SECONDS = 1, 0.05
# How long a worker that closes goes on sending. If it is awaited, that counts from its last parcel.
_CLOSING_SECONDS = 10

logger = logging.getLogger("fleet")


class _GaveUp(Exception):
    pass


class Sender:
    """Sends what any of the crawl's workers has saved on this host.

    `is_courier` in a job that was started only for that, after the workers have gone.
    """

    def __init__(self, job: Job, crawl: str, *, is_courier: bool = False) -> None:
        self._job, self._crawl, self._is_courier = job, crawl, is_courier
        self._files = Files(job.store.client, job.store.names.crawl(crawl))
        self._id, self._parcels = secrets.token_hex(6), 0
        self._wake = threading.Event()
        self._closing_since: float | None = None
        self._sent_at = time.monotonic()
        self.trouble: str | None = None

    def hurry(self) -> None:
        self._wake.set()

    def close(self) -> None:
        """`run` then returns once all is sent, or there is no use in staying."""
        self._closing_since = time.monotonic()
        self.hurry()

    def run(self) -> None:
        with suppress(_GaveUp):
            while True:
                self._wake.clear()
                is_closing = self._closing_since is not None
                if not self._patiently(self._send_some):
                    if is_closing:
                        break
                    self._wake.wait(_POLL_SECONDS)
        with suppress(RedisError):
            self._files.note_sender_left(self._job.host)

    def _send_some(self) -> bool:
        """Returns whether there was anything to send."""
        for folder in self._files.folders().values():
            if folder.host == self._job.host and (held := self._files.take(folder, _FILES_AT_ONCE)):
                try:
                    self._send(folder, held)
                finally:
                    self._files.release(folder, held)
                return True
        return False

    def _send(self, folder: Folder, held: list[str]) -> None:
        """It takes the files that it is done with out of `held`."""
        limit = self._job.storage.usage().limit
        room = _LARGEST_PARCEL if limit is None else limit // _PARCELS_IN_STORAGE
        room = max(_SMALLEST_PARCEL, min(room, _LARGEST_PARCEL))
        parcel, whole = bytearray(), list[str]()

        def post() -> None:
            name = f"{parcels_of(self._crawl)}{self._id}-{self._parcels:012}"
            self._parcels += 1
            if parcel:
                self._patiently(partial(self._put, name, bytes(parcel), folder, held))
            self._files.mark_sent(folder, whole)
            held[:] = (path for path in held if path not in whole)
            parcel.clear()
            whole.clear()

        for path in list(held):
            for piece in self._pieces(folder, path, room):
                if parcel and len(parcel) + len(piece) > room:
                    post()
                parcel += piece
            whole.append(path)  # One that gave no last piece stays on record, as missing.
        post()

    def _pieces(self, folder: Folder, path: str, size: int) -> Iterator[bytes]:
        if path.partition("/")[0] == "..":  # The collector refuses it, and says why.
            yield Piece(folder.id, path, 0, False, b"").packed()
            return
        try:
            with (self._job.folder / folder.root / path).open("rb") as file:
                is_last = False
                while not is_last:
                    offset, data = file.tell(), file.read(size)
                    is_last = not file.peek(1)
                    yield Piece(folder.id, path, offset, is_last, data).packed()
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not self._is_courier:
                self._files.remove(folder, [path])  # A later pipeline has taken it away.
            else:
                self._note_trouble(f"{folder.shown}/{path} can't be read: {error.strerror}.")

    def _put(self, name: str, parcel: bytes, folder: Folder, held: list[str]) -> bool:
        self._files.take(folder, 0, held)
        storage = self._job.storage
        is_due = self._is_awaited() and not storage.list(parcels_of(self._crawl))
        storage.put(name, parcel, share=1 if is_due else _SHARE)
        self._sent_at = time.monotonic()
        return True

    def _patiently(self, step: Callable[[], bool]) -> bool:
        """Repeat a step for as long as Redis or storage is full or down."""
        while True:
            is_awaited = self._is_awaited()
            if self._closing_since is not None:
                is_wanted = is_awaited and not got_stop_signal()
                since = max(self._closing_since, self._sent_at * is_wanted)
                if time.monotonic() - since > _CLOSING_SECONDS:
                    raise _GaveUp
            try:
                return step()
            except (StorageError, RedisError) as error:
                will_free = is_awaited and isinstance(error, StorageFullError)
                if not will_free:
                    self._note_trouble(str(error))
                if self._closing_since is not None and not is_awaited:
                    raise _GaveUp from None
                self._wake.wait(_POLL_FOR_ROOM_SECONDS if will_free else _POLL_SECONDS)
                self._wake.clear()

    def _is_awaited(self) -> bool:
        with suppress(RedisError):
            return self._files.lock().holder() is not None
        return False

    def _note_trouble(self, why: str) -> None:
        if self.trouble is None:
            logger.info("Downloaded files wait on this host. %s", why)
        self.trouble = why


def send_files_left(job: Job, crawl: str) -> str | None:
    """All that a courier does. Returns what kept it from sending any."""
    sender = Sender(job, crawl, is_courier=True)
    sender.close()
    sender.run()
    return sender.trouble


class SavedFiles:
    """Puts each file on record, from a thread, and has Scrapy wait for that as its item ends."""

    def __init__(self, crawler: Crawler, job: Job, crawl: str) -> None:
        self._crawler, self._job = crawler, job
        self._files, self._sender = (
            Files(job.store.client, job.store.names.crawl(crawl)),
            Sender(job, crawl),
        )
        self._sending = threading.Thread(target=self._sender.run, name="fleet-files", daemon=True)
        self._saved: list[tuple[Folder, str]] = []
        self._unrecorded: dict[Folder, set[str]] = defaultdict(set)  # The thread's own.
        self._tasks: SimpleQueue[tuple[Callable[[], None], Deferred[None]]] = SimpleQueue()
        self._awaited = 0
        self._watches: list[StoreWatch] = []
        crawler.signals.connect(self._spider_opened, signals.spider_opened)

    async def record(self) -> None:
        """Also if another item's end took this one's files along, and has yet to record them."""
        for watch in self._watches:
            watch.search()
        if self._saved or self._awaited:
            saved, self._saved = self._saved, []
            await self._in_thread(partial(self._record, saved))

    def _spider_opened(self) -> None:
        self._watches = watch_stores(self._crawler, self._watch)
        if not self._watches:
            return
        self._engine, connect = Engine(self._crawler), self._crawler.signals.connect
        threading.Thread(target=self._work, name="fleet-file-records", daemon=True).start()
        self._sending.start()
        for signal in (signals.item_scraped, signals.item_dropped, signals.item_error):
            connect(self.record, signal)
        connect(self._spider_closed, signals.spider_closed)

    def _watch(self, store: str) -> Callable[[str], None]:
        folder = folder_of(store, self._job.host, self._job.folder)
        # Scrapy takes even a path that begins with a slash as relative to the store.
        return lambda path: self._saved.append((folder, posixpath.normpath(f"./{path}")))

    async def _spider_closed(self) -> None:
        for watch in self._watches:
            watch.close()
        await self.record()
        await self._in_thread(self._finish_sending)

    def _finish_sending(self) -> None:
        self._sender.close()
        self._sending.join()

    def _record(self, saved: list[tuple[Folder, str]]) -> None:
        """What Redis does not take now is offered again. No page can be finished meanwhile."""
        for folder, path in saved:
            self._unrecorded[folder].add(path)
        with suppress(RedisError):
            for folder in list(self._unrecorded):
                root, paths = self._job.folder / folder.root, self._unrecorded[folder]
                found = {file for path in paths for file in _files_at(root, path)}
                self._files.add(folder, found)
                self._files.forget(folder, paths - found)
                del self._unrecorded[folder]
                self._sender.hurry()

    async def _in_thread(self, task: Callable[[], None]) -> None:
        self._tasks.put((task, done := Deferred[None]()))
        self._awaited += 1
        try:
            await maybe_deferred_to_future(done)
        finally:
            self._awaited -= 1

    def _work(self) -> None:
        while True:
            try:
                task, done = self._tasks.get(timeout=_POLL_SECONDS)
            except Empty:
                self._record([])
                continue
            try:
                task()
            except Exception:  # Or its item would never end.
                logger.exception("Could not put downloaded files on record")
            self._engine.call_from_thread(partial(done.callback, None))


def _files_at(root: Path, path: str) -> list[str]:
    """None if it has gone since, and many if it is a folder that was renamed."""
    if os.path.isfile(root / path):  # noqa: PTH113
        return [path]
    walk = os.walk(root / path)
    return [Path(top, name).relative_to(root).as_posix() for top, _, few in walk for name in few]


def folder_of(store: str, host: str, project: Path) -> Folder:
    """A store that is outside the project's folder arrives under the last part of its path."""
    whole, given = Path(os.path.abspath(store)), Path(os.path.normpath(store))  # noqa: PTH100
    root = whole.relative_to(project) if whole.is_relative_to(project) else whole
    inner = [path for path in (given, root) if not path.anchor and ".." not in path.parts]
    return Folder(host, inner[0].as_posix() if inner else whole.name, str(root), str(whole))
