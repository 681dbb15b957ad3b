"""More lines than memory holds: kept in storage, or sorted into groups in temporary files."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from functools import partial
from itertools import count, zip_longest
from tempfile import TemporaryFile

from fleet.fanout import in_background
from fleet.storage import Storage

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Lines = list[bytes]

# A part ends with the line that reaches either. It is also one batch for an output.
PART_BYTES, PART_LINES = 4_000_000, 10_000
# A larger group is split again. In memory it takes about three times as much.
GROUP_BYTES = 16_000_000
# Lines that agree this far are nearly all of one id, so more splitting would not help.
_DEEPEST = 4
_COMPRESSION: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}


class LostLinesError(Exception):
    """Storage no longer has all the lines that were put there."""


def compressed(data: bytes) -> bytes:
    return zstd.compress(data, options=_COMPRESSION)


def lines_in(part: bytes | None) -> Lines:
    with suppress(zstd.ZstdError):
        if part:
            return zstd.decompress(part).split(b"\n")
    raise LostLinesError


class StoredLines:
    """In compressed parts, each named by the `prefix`, its number and how many lines it has."""

    def __init__(self, storage: Storage, prefix: str) -> None:
        self._storage, self._prefix = storage, prefix
        self._numbers, self._unwritten = count(), Lines()
        self._writing: Future[None] | None = None
        self._unwritten_bytes = self.added = 0

    def parts(self, expected: int) -> dict[str, int]:
        """How many lines each has, in order."""
        parts = {name: int(name.rpartition("-")[2]) for name in self._storage.list(self._prefix)}
        if sum(parts.values()) != expected:
            raise LostLinesError
        return parts

    def read(self, part: str) -> Lines:
        return lines_in(self._storage.get(part))

    def batches(self, expected: int) -> Iterator[Lines]:
        return read_ahead(map(self.read, self.parts(expected)))

    def add(self, lines: Lines) -> None:
        self.added += len(lines)
        self._unwritten += lines
        self._unwritten_bytes += sum(map(len, lines))
        while self._unwritten_bytes >= PART_BYTES or len(self._unwritten) >= PART_LINES:
            self._write_part()

    def flush(self) -> None:
        while self._unwritten:
            self._write_part()
        if self._writing:
            self._writing.result()

    def close(self) -> None:
        """No part appears after this."""
        wait(filter(None, [self._writing]))

    def _write_part(self) -> None:
        fitting = len(self._unwritten) * PART_BYTES // self._unwritten_bytes + 1
        part = self._unwritten[: min(fitting, PART_LINES)]
        del self._unwritten[: len(part)]
        data, name = b"\n".join(part), f"{self._prefix}{next(self._numbers):08}-{len(part)}"
        self._unwritten_bytes -= len(data) - len(part) + 1
        if self._writing:
            self._writing.result()
        self._writing = in_background(self._put, name, data)

    def _put(self, name: str, data: bytes) -> None:
        self._storage.put(name, compressed(data))


class Spool:
    """Lines in a temporary file. Those of each label can be read back apart, in their order."""

    def __init__(self) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        self._spans: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._end = 0

    @property
    def labels(self) -> set[int]:
        return set(self._spans)

    def size(self, label: int) -> int:
        return sum(length for _, length in self._spans.get(label, ()))

    def add(self, *by_label: Lines) -> None:
        """In one write, as another thread may hold the interpreter for a while after each."""
        pieces = {label: b"\n".join(lines) for label, lines in enumerate(by_label) if lines}
        self._file.seek(self._end)
        self._file.write(b"".join(pieces.values()))
        for label, piece in pieces.items():
            self._spans[label].append((self._end, len(piece)))
            self._end += len(piece)

    def batches(self, label: int = 0) -> Iterator[Lines]:
        for start, length in self._spans.get(label, ()):
            self._file.seek(start)
            yield self._file.read(length).split(b"\n")

    def close(self) -> None:
        self._file.close()


def grouped(
    old: Iterable[Lines], new: Iterable[Lines], depth: int = 0
) -> Iterator[tuple[Lines, Lines]]:
    """Groups of both that fit in memory. Lines that begin alike are in one, in their order."""
    with closing(Spool()) as olds, closing(Spool()) as news:
        # In turns, so that Redis gathers its next batch meanwhile.
        for old_batch, new_batch in zip_longest(old, new, fillvalue=Lines()):
            _sort_into(olds, old_batch, depth)
            _sort_into(news, new_batch, depth)
        for label in sorted(olds.labels | news.labels):
            both = olds.batches(label), news.batches(label)
            if olds.size(label) + news.size(label) > GROUP_BYTES and depth < _DEEPEST:
                yield from grouped(*both, depth + 1)
            else:
                yield _joined(both[0]), _joined(both[1])


def _sort_into(spool: Spool, lines: Lines, position: int) -> None:
    by_character: list[Lines] = [[] for _ in range(128)]
    for line in lines:
        by_character[line[position]].append(line)
    spool.add(*by_character)


def _joined(batches: Iterable[Lines]) -> Lines:
    lines = Lines()
    for batch in batches:
        lines += batch
    return lines


def read_ahead(batches: Iterator[Lines]) -> Iterator[Lines]:
    """The next is fetched while this one is worked on."""
    fetch = partial(next, batches, Lines())
    ahead = in_background(fetch)
    while batch := ahead.result():
        ahead = in_background(fetch)
        yield batch
