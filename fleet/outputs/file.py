"""A file as a destination."""

import codecs
import csv
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, cast

from fleet.errors import FleetError, UsageError
from fleet.outputs import disk
from fleet.outputs.batch import Batch, Item, SeenKeys
from fleet.outputs.checkpoint import Checkpoint, CheckpointedWriter, Writer
from fleet.outputs.destination import Destination, Options
from fleet.outputs.layouts import ESCAPE, JsonLines
from fleet.store.project.spiders import FeedOptions

_GZIP_LEVEL = 4
_UTF8 = "utf-8"
_UNREADABLE = (ValueError, EOFError, RecursionError, csv.Error, zlib.error, gzip.BadGzipFile)


class File(Destination):
    """Layouts read and write UTF-8. The file's own encoding and compression are applied here."""

    _writer: Writer

    def __init__(
        self, path: Path, layout: type[JsonLines], gzipped: bool, options: Options
    ) -> None:
        self._path = path
        self._new_layout = layout
        self._gzipped = gzipped
        self._options = options
        self._seen = SeenKeys(options.key)
        self._use(options.feed)
        self.name = self.id = str(path)

    @contextmanager
    def opened(self) -> Iterator[None]:
        if not self._path.parent.is_dir():
            raise UsageError(f"There is no folder {self._path.parent}.", "Create it first.")
        if self._path.exists() and not self._path.is_file():
            raise UsageError(f"{self._path} is not a regular file.", "Choose another name.")
        with closing(self._seen), ExitStack() as stack:
            with self._explaining():
                stack.enter_context(disk.locked(self._path))
                if self._options.drain:
                    self._open_for_drain()
                else:
                    self._open_for_copy(stack)
                self._learn_keys()
            yield
            if self._writer.path != self._path:
                with self._explaining():
                    disk.move(self._writer.path, self._path)

    def drops_repeats(self) -> bool:
        return bool(self._options.key)

    def write(self, batch: Batch) -> int:
        if isinstance(self._writer, CheckpointedWriter) and self._writer.has(batch.id):
            return 0
        new = self._seen.keep_new(batch)
        with self._explaining():
            if new and self._layout.widen(new):
                self._rewrite(self._writer.path)
            data = self._pack(self._layout.encode(new)) if new else b""
            self._writer.append(data, batch.id)
        return len(batch) - len(new)

    @property
    def draft(self) -> Path:
        """Where what has been written is, until the file is closed."""
        return self._writer.path

    def records(self) -> Iterator[Item]:
        """Those of a file that fleet wrote, which need not be open."""
        with self._explaining():
            yield from self._records(self._path)

    def refuse_if_malformed(self) -> None:
        """As far as that can be told before its encoding is known."""
        with self._explaining(), suppress(UnicodeError), self._reading(self._path) as old:
            for _ in self._layout.rewrite(old):
                pass

    def _use(self, feed: FeedOptions) -> None:
        self._layout = self._new_layout(replace(self._options, feed=feed))
        self._encoding = codecs.lookup(feed.encoding or _UTF8).name
        self._closing = self._pack(self._layout.closing)

    def _open_for_drain(self) -> None:
        options = self._options
        checkpoint = Checkpoint.of(self._path, options.feed)
        self._use(replace(options.feed, **checkpoint.style))
        writer = CheckpointedWriter(self._path, self._closing, options.source, checkpoint)
        self._writer = writer
        if writer.recover():
            with self._reading(self._path) as own:
                self._layout.resume(own)
        else:
            if self._has_content() and not options.append:
                repeats = "" if options.key else ", even those that it already has"
                options.consent(
                    f"{self._path} has content that no drain wrote. "
                    f"Items would be added after it{repeats}.",
                    "--append",
                )
            self._rewrite(self._path if self._has_content() else None)
        self.id = writer.checkpoint.id
        self.latest_batch = writer.checkpoint.batches.get(self._options.source)

    def _open_for_copy(self, stack: ExitStack) -> None:
        options, checkpoint = self._options, disk.beside(self._path, "checkpoint")
        if self._has_content() and checkpoint.exists():
            raise UsageError(
                f"{self._path} holds drained items, which are no longer in Redis.",
                "Add to it with --drain, or choose another file.",
            )
        if self._has_content() and not (options.overwrite or options.append):
            options.consent(f"{self._path} exists, and would be replaced.", "--overwrite")
        checkpoint.unlink(missing_ok=True)
        # A copy replaces the file only once it is complete. With --follow it is written in place.
        partial = disk.beside(self._path, "partial")
        stack.callback(partial.unlink, missing_ok=True)
        self._writer = Writer(self._path if options.follow else partial, self._closing)
        self._rewrite(self._path if options.append and self._has_content() else None)

    def _rewrite(self, old: Path | None) -> None:
        def chunks() -> Iterator[bytes]:
            # The old file is closed after the last chunk, as Windows can't replace an open one.
            with self._reading(old) as content:
                yield from self._layout.rewrite(content)

        self._writer.replace(self._packed(chunks()))
        with self._reading(self._writer.path) as own:
            self._layout.resume(own)

    def _learn_keys(self) -> None:
        if self._options.key:
            for record in self._records(self._writer.path):
                self._seen.add(record)

    def _records(self, path: Path) -> Iterator[Item]:
        with self._reading(path) as own:
            yield from self._layout.records(own)

    def _has_content(self) -> bool:
        return self._path.exists() and self._path.stat().st_size > 0

    @contextmanager
    def _reading(self, path: Path | None) -> Iterator[IO[bytes]]:
        if path is None:
            yield io.BytesIO()
            return
        with cast(IO[bytes], gzip.open(path)) if self._gzipped else path.open("rb") as file:
            if self._encoding == _UTF8:
                yield file
                return
            with TemporaryFile(dir=path.parent) as recoded:
                recoded.writelines(map(str.encode, codecs.iterdecode(file, self._encoding)))
                recoded.seek(0)
                yield recoded

    def _pack(self, data: bytes) -> bytes:
        """Each piece is a gzip member of its own, so the file can be cut between any two."""
        if self._encoding != _UTF8:
            byte_order_mark = "".encode(self._encoding)
            data = data.decode().encode(self._encoding, ESCAPE).removeprefix(byte_order_mark)
        return gzip.compress(data, _GZIP_LEVEL, mtime=0) if self._gzipped and data else data

    def _packed(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        if self._encoding != _UTF8:
            chunks = codecs.iterencode(codecs.iterdecode(chunks, _UTF8), self._encoding, ESCAPE)
        if not self._gzipped:
            yield from chunks
            return
        member = zlib.compressobj(_GZIP_LEVEL, wbits=16 + zlib.MAX_WBITS)
        yield from map(member.compress, chunks)
        yield member.flush()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except _UNREADABLE as error:
            raise FleetError(
                f"Cannot add to {self._path}: {error}.", "Repair it, or choose another file."
            ) from None
        except OSError as error:
            raise FleetError(
                f"Cannot write {self._path}: {error.strerror or error}.",
                "No item was lost. Check the file and the free space, then run the command again.",
            ) from None
