"""Kept pages: what one holds, and how they are written to storage and read back.

A writer packs pages into *blocks*, which are compressed one by one, and blocks into *segments*. A
segment begins with its index, and its name tells which of the writer's pages it has. So pages are
counted from Redis alone, listed from the indexes, and read a block at a time.

A page whose body an earlier run has stored *borrows* that, and the segment then outlives its run.
"""

from __future__ import annotations

import heapq
import json
import logging
import re
import secrets
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from queue import SimpleQueue
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from redis import RedisError

from ..store import Store
from ..store.crawl.kept import Ledger, Loans
from ..store.record import Record
from . import Storage, StorageError

# How the names of writers begin. Samples outlast the rest, in storage and when runs are pruned.
# Pages that borrow are among the rest, but apart, so that no borrowed body keeps them in storage.
OF_SAMPLES, OF_THE_REST, OF_BORROWERS = "s", "p", "pb"
MAX_URL_LENGTH = 2100
# How an entry's `why` begins, if it goes on to name fields.
LACKS = "lacks "
# A worker that is killed loses the pages of this many seconds.
FLUSH_SECONDS = 10
# Beyond this many bytes that wait to be written, pages are not kept.
MAX_BACKLOG = 64_000_000
_BLOCK_BYTES, _SEGMENT_BYTES = 128_000, 1_000_000
# Storage makes room by whole segments, so several must fit in even a small one.
_LEAST_SEGMENTS = 8
# Higher levels take up to twice the time, and save a tenth.
_LEVEL = 1
_CACHED_BLOCKS = 64
_LOGIN = re.compile(r"(?<=://)[^\s/?#]*@")

logger = logging.getLogger("fleet")


@dataclass(frozen=True)
class Reply(Record):
    """A response. `kind` is Scrapy's name for its class, and `encoding` one that it was given."""

    url: str
    status: int
    headers: list[list[str]]
    body: bytes = field(repr=False)
    kind: str = "Response"
    encoding: str | None = None
    flags: list[str] = field(default_factory=list)
    protocol: str | None = None
    ip_address: str | None = None

    def header(self, name: str) -> str | None:
        return next((value for each, value in self.headers if each.lower() == name.lower()), None)


@dataclass(frozen=True)
class Page(Record):
    """One download, as it came to the downloader middlewares: a `reply`, which is decompressed, or
    else an `error`, which is a class's path and a message. Unless it `was_sent`, a middleware gave
    that in place of the site. `final` is what the middlewares passed on, if it had another body.

    `call` is a pickle of the request's `cb_kwargs` and `meta`, which only a worker may load.
    `left_out` names the parts of those that could not be kept. `filled` counts the items that its
    callback gave with each field, and all of them under "". Only a worker's first pages have it.
    In an incremental run, `outputs` has a digest of each field: see worker/runtime/auditor.py.
    """

    url: str
    method: str
    was_sent: bool
    reply: Reply | None = None
    error: list[str] | None = None
    final: Reply | None = None
    callback: str | None = None
    errback: str | None = None
    call: bytes = field(default=b"", repr=False)
    left_out: list[str] = field(default_factory=list)
    filled: dict[str, int] | None = None
    outputs: dict[str, int] | None = None

    @property
    def as_got(self) -> Reply | None:
        return self.final or self.reply

    @property
    def is_unsent(self) -> bool:
        """Whether a middleware made its content. That of a cache came from the site."""
        reply = None if self.was_sent else self.reply
        return reply is not None and reply.status < 300 and "cached" not in reply.flags

    def with_body(self, body: bytes) -> Page:
        return replace(self, reply=self.reply and replace(self.reply, body=body))

    def parts(self) -> list[bytes]:
        """A line of JSON, which has the length of each part that follows in its place."""
        head, parts = {**vars(self), "call": len(self.call)}, [self.call]
        for name in ("reply", "final"):
            if reply := head[name]:
                head[name] = {**vars(reply), "body": len(reply.body)}
                parts.append(reply.body)
        return [json.dumps(head).encode() + b"\n", *parts]

    @classmethod
    def read(cls, block: bytes, start: int) -> Page:
        at = block.index(b"\n", start) + 1
        head = json.loads(block[start:at])
        head["call"] = block[at : (at := at + head["call"])]
        for name in ("reply", "final"):
            if reply := head[name]:
                body = block[at : (at := at + reply["body"])]
                head[name] = Reply.from_fields(reply | {"body": body})
        return cls.from_fields(head)


class Key(NamedTuple):
    """Scrapy's fingerprint of a request, and digests of its cookie jar and its credentials."""

    fingerprint: str
    jar: str = ""
    login: str = ""


class Place(NamedTuple):
    """Where a page is: its block in a segment, and its `start` in that, once it is unpacked."""

    segment: str
    block_start: int
    block_length: int
    start: int

    @classmethod
    def parse(cls, text: str) -> Place:
        segment, *figures = text.rsplit(" ", 3)
        return cls(segment, *map(int, figures))

    @property
    def text(self) -> str:
        return " ".join(map(str, self))


class Entry(NamedTuple):
    """A page in an index. It was answered at `time`, by Redis's clock, and has `failed`, or
    `is_retry` if `fleet retry` put it back. `why` it is a sample is in words. `first_url` is where
    its redirects began. Those that follow are for a replay: see worker/runtime/recording.py.
    One that the project awaited `has_claim` False. The fields from `id` on say where it is.

    A later run may reuse a page that has a `variant`: see worker/runtime/validators.py. Its body
    was last downloaded `age` runs ago, in `sent_size` bytes, and may be the one at `body_at`.
    """

    fingerprint: str
    jar: str
    login: str
    time: float
    url: str
    method: str
    status: int | None
    size: int
    failed: bool = False
    is_retry: bool = False
    why: str | None = None
    first_url: str | None = None
    steady: str = ""
    caller: str = ""
    step: str = ""
    has_claim: bool = True
    is_unsent: bool = False
    is_first: bool = False
    variant: str = ""
    lastmod: str = ""
    age: int = 0
    sent_size: int = 0
    body_at: str = ""
    id: str = ""
    segment: str = ""
    block_start: int = 0
    block_length: int = 0
    start: int = 0

    @property
    def place(self) -> Place:
        return Place(self.segment, self.block_start, self.block_length, self.start)

    def lacks(self, field: str) -> bool:
        return not self.failed and field in (self.why or "").removeprefix(LACKS).split(", ")


_STORED_FIELDS = Entry._fields.index("id")


def listed_url(url: str, length: int | None = MAX_URL_LENGTH) -> str:
    """As an index has it."""
    return (_LOGIN.sub("", url) if "@" in url else url)[:length]


def run_of(page_id: str) -> str:
    return page_id.partition(".")[0]


def site_of_url(url: str) -> str:
    with suppress(ValueError):
        return (urlsplit(url).hostname or "").rstrip(".")
    return ""


def pages_in(segment: str) -> int:
    return int(segment.rsplit("-", 2)[1])


def _folder(crawl: str, run: str) -> str:
    return f"pages/{crawl}/{run}/"


class _Block(NamedTuple):
    first: int
    pages: list[tuple[Entry, Page]]
    size: int
    ends_segment: bool


class PageWriter:
    """Compresses and stores in a thread of its own, so only `wait` ever blocks."""

    def __init__(self, store: Store, storage: Storage, crawl: str, run: str, kind: str) -> None:
        self.run, self.name = run, kind + secrets.token_hex(4)
        self._loans, self._borrowed = Loans(store.client, store.names, crawl), set[str]()
        self._storage, self._folder = storage, f"{_folder(crawl, run)}{self.name}/"
        self._count = self._size = self._given = self._written = 0
        self._pages: list[tuple[Entry, Page]] = []
        self._unflushed_since: float | None = None
        self._blocks: SimpleQueue[_Block | None] = SimpleQueue()
        self._progress = threading.Condition()
        # The thread's own: the segment that it is filling.
        self._first, self._rows, self._data = 0, list[Any](), bytearray()
        self._last_error = ""

    def add(self, entry: Entry | None, page: Page | None) -> int:
        """Returns its number. One that can't be kept gets a number too, and so is counted."""
        if entry and page and entry.body_at:
            page = page.with_body(b"")
        replies = (page.reply, page.final) if page else ()
        size = (
            1000 + sum(len(each.body) for each in replies if each) + len(page.call if page else "")
        )
        if not self._count:
            threading.Thread(target=self._keep_writing, name="fleet-pages", daemon=True).start()
        if entry and page and self._given - self._written + size <= MAX_BACKLOG:
            self._pages.append((entry, page))
            self._size += size
            self._unflushed_since = self._unflushed_since or time.monotonic()
        else:
            self.flush()  # A segment's numbers have no gap.
        self._count += 1
        if self._size >= _BLOCK_BYTES:
            self._hand_over(ends_segment=False)
        return self._count - 1

    def id_of(self, number: int) -> str:
        return f"{self.run}.{self.name}.{number}"

    @property
    def is_writing(self) -> bool:
        return self._unflushed_since is not None or self._written < self._given

    def flush(self, older_than: float = 0) -> None:
        if self._unflushed_since and time.monotonic() - self._unflushed_since >= older_than:
            self._hand_over(ends_segment=True)
            self._unflushed_since = None

    def close(self) -> None:
        self.flush()
        self._blocks.put(None)

    def wait(self, seconds: float) -> None:
        with self._progress:
            self._progress.wait_for(lambda: self._written == self._given, seconds)

    def _hand_over(self, *, ends_segment: bool) -> None:
        block = _Block(self._count - len(self._pages), self._pages, self._size + 1, ends_segment)
        self._pages, self._size, self._given = [], 0, self._given + block.size
        self._blocks.put(block)

    def _keep_writing(self) -> None:
        most = _SEGMENT_BYTES
        with suppress(StorageError):
            most = min(most, (self._storage.usage().limit or most * most) // _LEAST_SEGMENTS)
        while block := self._blocks.get():
            try:
                if block.pages:
                    self._pack(block)
                if self._rows and (block.ends_segment or len(self._data) >= most):
                    self._store()
            except Exception as error:
                self._rows, self._data, self._borrowed = [], bytearray(), set()
                if self._last_error != (cause := str(error)):
                    self._last_error = cause
                    is_expected = isinstance(error, StorageError | RedisError)
                    logger.warning("Some pages are not kept. %s", cause, exc_info=not is_expected)
            with self._progress:
                self._written += block.size
                self._progress.notify_all()

    def _pack(self, block: _Block) -> None:
        """One call of zlib for many pages, as each call then waits its turn for the interpreter."""
        plain, starts = bytearray(), []
        for _, page in block.pages:
            starts.append(len(plain))
            for part in page.parts():
                plain += part
        packed = zlib.compress(plain, _LEVEL)
        if not self._rows:
            self._first = block.first
        for (entry, _), start in zip(block.pages, starts, strict=True):
            self._rows.append([len(self._data), len(packed), start, *entry[:_STORED_FIELDS]])
            if entry.body_at:
                self._borrowed.add(Place.parse(entry.body_at).segment)
        self._data += packed

    def _store(self) -> None:
        index = zlib.compress(json.dumps(self._rows).encode())
        name = f"{self._folder}{self._first}-{len(self._rows)}-{len(index)}"
        data, self._rows, self._data = index + self._data, [], bytearray()
        self._loans.borrow(self._borrowed)
        self._borrowed.clear()
        self._storage.put(name, data, evictable=True, favoured=self.name[0] == OF_SAMPLES)


class _Segment(NamedTuple):
    first: int
    pages: int
    index_length: int
    name: str


class KeptPages:
    """One run's, as they stood when they were first asked for. `crawl` is the run's `Run.crawl`.

    Any call may block on storage, or raise a StorageError.
    """

    def __init__(self, store: Store, storage: Storage, crawl: str, run: str) -> None:
        self.run, self._storage, self._folder = run, storage, _folder(crawl, run)
        self._ledger = Ledger(store.client, store.names.crawl(crawl))
        self._store, self._loans = store, Loans(store.client, store.names, crawl)
        self._cached_block = lru_cache(_CACHED_BLOCKS)(self._block)

    @cached_property
    def _committed(self) -> dict[str, bytes]:
        return self._ledger.committed(self.run)

    @cached_property
    def _segments(self) -> dict[str, list[_Segment]]:
        """By writer, in order."""
        found: dict[str, list[_Segment]] = defaultdict(list)
        for name in self._storage.list(self._folder) if self._committed else ():
            writer, figures = name.removeprefix(self._folder).split("/")
            first, pages, index_length = map(int, figures.split("-"))
            found[writer].append(_Segment(first, pages, index_length, name))
        return {writer: sorted(found[writer]) for writer in self._committed}

    @cached_property
    def _evicted_lenders(self) -> set[str]:
        borrowed = self._loans.borrowed() if self._committed else []
        folders = {f"{segment.rpartition('/')[0]}/" for segment in borrowed}
        return set(borrowed).difference(*map(self._storage.list, folders))

    def count(self) -> tuple[int, int]:
        """How many are kept, and how many more were to be."""
        kept = sum(
            _count_bits(self._committed[writer], segment.first, segment.pages)
            for writer, segments in self._segments.items()
            for segment in segments
        )
        if self._evicted_lenders:  # Only the indexes tell which pages have lost their bodies.
            with suppress(StorageError):
                kept = sum(1 for _ in self.entries())
        wanted = sum(_count_bits(bits, 0, 8 * len(bits)) for bits in self._committed.values())
        return kept, wanted - kept

    @property
    def has_more_than_samples(self) -> bool:
        return any(writer.startswith(OF_THE_REST) for writer in self._committed)

    def entries(self, *, only_samples: bool = False) -> Iterator[Entry]:
        """In about the order of their requests."""
        writers = (w for w in self._segments if w.startswith(OF_SAMPLES) or not only_samples)
        return heapq.merge(*map(self._entries_of, writers), key=lambda entry: entry.time)

    def has(self, page_id: str) -> bool:
        """This needs only Redis."""
        return self._locate(page_id) is not None

    def entry(self, page_id: str) -> Entry | None:
        found = self._locate(page_id)
        return next((e for e in self._index(*found) if e.id == page_id), None) if found else None

    def at(self, *spellings: str) -> list[Entry]:
        """Those of a URL, or else those that it was redirected to. The best to show is last."""
        urls = set(map(listed_url, spellings))
        found = [e for e in self.entries() if e.url in urls or e.first_url in urls]
        found = [entry for entry in found if entry.url in urls] or found
        return sorted(found, key=lambda e: (e.status is not None, e.why is not None, e.time))

    def read(self, entry: Entry) -> Page | None:
        """None if it has been evicted since it was listed. Threads may share this."""
        page = self._page_at(entry.place, entry.size)
        if not (page and entry.body_at):
            return page
        lender = self._page_at(Place.parse(entry.body_at), entry.size)
        return page.with_body(lender.reply.body) if lender and lender.reply else None

    def renew(self) -> None:
        """A new run is about to borrow these, so they must not be the first to be evicted."""
        self._storage.renew([*self._loans.borrowed(), *self._storage.list(self._folder)])

    def delete(self, *, but_samples: bool = False) -> None:
        """What later runs have borrowed goes with the last of them."""
        kind = OF_THE_REST if but_samples else ""
        writers = self._ledger.writers(self.run)
        self._ledger.forget(self.run, [name for name in writers if name.startswith(kind)])
        borrowed = self._loans.give_back()
        segments = [*self._storage.list(self._folder + kind), *self._without_a_run(borrowed)]
        self._storage.delete(self._loans.unborrowed(segments))
        if borrowed:
            self._loans.forget()

    def _without_a_run(self, segments: list[str]) -> Iterator[str]:
        """Those that the runs which wrote them have let go."""
        store, writers = self._store, dict[str, list[str]]()
        for segment in segments:
            crawl, run, writer, _ = segment.removeprefix("pages/").rsplit("/", 3)
            if crawl not in writers:
                writers[crawl] = Ledger(store.client, store.names.crawl(crawl)).writers(run)
            if writer not in writers[crawl]:
                yield segment

    def _page_at(self, place: Place, size: int) -> Page | None:
        block = (self._cached_block if size < _SEGMENT_BYTES else self._block)(*place[:3])
        return Page.read(block, place.start) if block else None

    def _locate(self, page_id: str) -> tuple[str, _Segment] | None:
        parts = re.fullmatch(rf"{re.escape(self.run)}\.(\w+)\.([0-9]{{1,12}})", page_id)
        writer, number = (parts[1], int(parts[2])) if parts else ("", 0)
        if not _count_bits(self._committed.get(writer, b""), number, 1):
            return None
        holding = (s for s in self._segments[writer] if s.first <= number < s.first + s.pages)
        return next(((writer, segment) for segment in holding), None)

    def _entries_of(self, writer: str) -> Iterator[Entry]:
        for segment in self._segments[writer]:
            yield from self._index(writer, segment)

    def _index(self, writer: str, segment: _Segment) -> Iterator[Entry]:
        evicted = self._evicted_lenders
        rows = json.loads(self._block(segment.name, 0, segment.index_length) or "[]")
        for number, (block_start, length, start, *fields) in enumerate(rows, segment.first):
            if _count_bits(self._committed[writer], number, 1):
                place = segment.name, segment.index_length + block_start, length, start
                entry = Entry._make([*fields, f"{self.run}.{writer}.{number}", *place])
                if not (evicted and entry.body_at and Place.parse(entry.body_at)[0] in evicted):
                    yield entry

    def _block(self, segment: str, start: int, length: int) -> bytes | None:
        if (packed := self._storage.get(segment, start, length)) is None:
            return None
        try:
            return zlib.decompress(packed)
        except zlib.error:
            raise StorageError(f"Storage has damaged pages of run {self.run}.") from None


def _count_bits(bits: bytes, first: int, count: int) -> int:
    """Redis numbers a byte's bits from its highest."""
    end = first + count
    length = (end + 7) // 8 - first // 8
    window = int.from_bytes(bits[first // 8 : first // 8 + length].ljust(length, b"\0"), "big")
    return ((window >> -end % 8) & ((1 << count) - 1)).bit_count()
