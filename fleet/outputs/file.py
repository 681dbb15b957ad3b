"""A file as a destination, and the sink of one that is text: JSON Lines, JSON or CSV."""

import codecs
import csv
import gzip
import hashlib
import io
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, cast

from fleet.errors import FleetError, UsageError
from fleet.outputs import disk
from fleet.outputs.batch import Batch, Item, SeenKeys
from fleet.outputs.checkpoint import Checkpoint, CheckpointedWriter, Writer
from fleet.outputs.destination import Options, Sink, Warn, aside_suffix
from fleet.outputs.layouts import ESCAPE, LAYOUTS, JsonLines
from fleet.outputs.table import TABLES, TableSink
from fleet.store.project.run_records import Runs
from fleet.store.project.runs import Output, Run
from fleet.store.project.spiders import FeedOptions

_GZIP_LEVEL = 4
_RECORDS_AT_ONCE = 2000
_UTF8 = "utf-8"
_UNREADABLE = (ValueError, EOFError, RecursionError, csv.Error, zlib.error, gzip.BadGzipFile)


class File(disk.OnDisk):
    """A run's rows are staged in the hidden file, which gets a name once the run has ended.

    The output's `stamp` tells that file from any other that has the name.
    """

    is_staged = True

    def sink(self, options: Options) -> "FileSink | TableSink":
        return self._sink_at(self.hidden if self.run_id else self.path, options)

    @property
    def suffix(self) -> str:
        _, dot, suffix = Path(self.named).name.lower().removesuffix(".gz").rpartition(".")
        return suffix if dot else ""

    @property
    def hidden(self) -> Path:
        """A fleet that can't append would replace the file, so it must not know this name."""
        return (
            disk.beside(self.path, f"add-{self.run_id}") if self.output.append else super().hidden
        )

    @property
    def is_here(self) -> bool:
        """Between the rename and its record, the new name stands in for the hidden one."""
        return super().is_here or self._is_as_written

    def check(self, run: Run, runs: Runs) -> None:
        """A file is replaced unasked only if it is just as a run wrote it."""
        path, output = self.path, self.output
        with disk.explaining(path):
            self._refuse_if_drained()
            if output.overwrite or not disk.has_content(path):
                return
            if output.append:
                self._appender(path, FeedOptions()).refuse_if_malformed()
                return
            if runs.has_written(output.to, {self._stamp(path), _digest(path)}, run.spider):
                return
        raise refusal_to_destroy(str(path), run)

    def discard(self) -> None:
        with disk.explaining(self.path):
            self.hidden.write_bytes(b"")
            self._forget_drain()

    def sealed(
        self, run: Run, sink: str | None, *, store_empty: bool = True, is_superseded: bool = False
    ) -> Output:
        name = f"{self.path}{aside_suffix(run, is_superseded=is_superseded)}"
        written = name if run.items or (run.ended_well and store_empty) else None
        with disk.explaining(self.path):
            return replace(self.output, written=written, stamp=self._stamp(self.hidden))

    def publish(self, run: Run, runs: Runs, feed: FeedOptions, warn: Warn) -> None:
        output = self.output
        with disk.explaining(self.path):
            if output.written != output.to:
                if output.written and self.hidden.exists():
                    disk.move(self.hidden, Path(output.written))
            elif not output.append:
                self._replace(run, runs)
            elif self.hidden.exists() and not self._is_as_written:
                self._append(runs, feed, warn)
            if output.written == output.to and output.is_replaceable and self._is_as_written:
                runs.note_written(output.to, _digest(self.path), alone=True)

    def reopen(self) -> bool:
        output = self.output
        has_own_name = output.written == output.to
        if not output.written or (output.append and has_own_name):  # Appended rows stay there.
            return super().reopen()
        if not self._is_as_written:  # Unless a process that died had moved it back, it is gone.
            return self._has_stamp(self.hidden)
        self.reserve()
        with disk.explaining(self.path):
            (shutil.copyfile if has_own_name else shutil.move)(output.written, self.hidden)
        return True

    def _replace(self, run: Run, runs: Runs) -> None:
        if self.hidden.exists():
            self.check(run, runs)  # Again, as the run may have taken hours.
            disk.move(self.hidden, self.path)

    def _append(self, runs: Runs, feed: FeedOptions, warn: Warn) -> None:
        """The file is replaced in one step, by a copy that has the new rows too."""
        path = self.path
        file, before = self._appender(path, feed, warn), path.exists() and self._stamp(path)
        with file.opened():
            file.add_file(self.hidden)
            stamp = self._stamp(file.completed())
            runs.update_output(self.run_id, lambda latest: replace(latest, stamp=stamp))
            if before != (path.exists() and self._stamp(path)):
                raise OSError("something else is writing to it")

    def _appender(
        self, path: Path, feed: FeedOptions, warn: Warn = Options.warn
    ) -> "FileSink | TableSink":
        key = self.row_format.key_under(feed)
        feed = replace(feed, fields={})  # The hidden file has them picked and named already.
        options = Options("", "", lambda *_: None, key=key, append=True, feed=feed, warn=warn)
        return self._sink_at(path, options)

    def _sink_at(self, path: Path, options: Options) -> "FileSink | TableSink":
        gzipped = self.named.lower().endswith(".gz")
        if layout := LAYOUTS.get(self.suffix):
            return FileSink(path, layout, gzipped, options)
        if self.suffix in TABLES and not gzipped:
            # A run's last drain does not follow, and is the only one whose file anybody sees.
            is_deferred = bool(self.run_id) and options.follow
            return TableSink(path, self.suffix, options, is_deferred=is_deferred)
        # Not quoted, as it may be a mistyped URL with a password in it.
        raise UsageError(
            "-o does not say which format to write.",
            "End it in .jsonl, .json or .csv (add .gz to compress), or in .parquet or .xlsx, "
            "or give a database's URL.",
        )

    @property
    def _is_as_written(self) -> bool:
        return self.output.written is not None and self._has_stamp(Path(self.output.written))

    def _has_stamp(self, path: Path) -> bool:
        try:
            return self._stamp(path) == self.output.stamp
        except OSError:
            return False

    def _stamp(self, path: Path) -> str:
        """The + keeps a fleet that can't append from taking the file for one to replace."""
        status = path.stat()
        return f"{'+' * self.output.append}{status.st_size} {status.st_mtime_ns}"


class FileSink(Sink):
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
        with closing(self._seen), disk.claimed(self._path), ExitStack() as stack:
            with self._explaining():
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
        if self._writer.has(batch.id):
            return 0
        new = self._seen.keep_new(batch)
        with self._explaining():
            if new and self._layout.widen(new):
                self._rewrite(self._writer.path)
            data = self._pack(self._layout.encode(new)) if new else b""
            self._writer.append(data, batch.id)
        return len(batch) - len(new)

    def add_file(self, other: Path) -> None:
        """Add the records of another such file, which fleet wrote."""
        records = self._records(other)
        with self._explaining():
            while batch := list(islice(records, _RECORDS_AT_ONCE)):
                self.write(Batch("", batch))

    def completed(self) -> Path:
        """Where what has been written is, until the file is closed."""
        return self._writer.path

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
            disk.confirm_drain(self._path, options)
            self._rewrite(self._path if disk.has_content(self._path) else None)
        self.id = writer.checkpoint.id
        self.latest_batch = writer.checkpoint.batches.get(self._options.source)

    def _open_for_copy(self, stack: ExitStack) -> None:
        options, has_content = self._options, disk.has_content(self._path)
        disk.confirm_copy(self._path, options)
        # A copy replaces the file only once it is complete. With --follow it is written in place.
        partial = disk.beside(self._path, "partial")
        stack.callback(partial.unlink, missing_ok=True)
        self._writer = Writer(self._path if options.follow else partial, self._closing)
        self._rewrite(self._path if options.append and has_content else None)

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
        with disk.explaining(self._path):
            try:
                yield
            except _UNREADABLE as error:
                raise FleetError(
                    f"Cannot add to {self._path}: {error}.", "Repair it, or choose another file."
                ) from None


def refusal_to_destroy(name: str, run: Run) -> FleetError:
    cause = f"{name} has content that no run wrote, which this one would destroy."
    if run.attempts:
        return FleetError(f"{cause} Move it away, and the run's items take its place.")
    return UsageError(
        cause,
        "Pass --overwrite to replace it, or --append to add to it. A schedule has keys of "
        "the same names.",
    )


def _digest(path: Path) -> str:
    """Unlike a stamp, it outlasts a checkout or a restore of the same content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
