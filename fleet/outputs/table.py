"""The sink of a file that can't be appended to. Its rows gather in a hidden file of JSON Lines,
and the file is rendered from those when the sink closes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib import import_module
from itertools import chain, compress, islice
from pathlib import Path
from typing import Protocol, cast

from fleet.errors import FleetError, UsageError
from fleet.outputs import disk
from fleet.outputs.batch import EXTRA, Batch, Item, SeenKeys
from fleet.outputs.checkpoint import Checkpoint, CheckpointedWriter, Writer
from fleet.outputs.destination import Options, Sink, Warn
from fleet.outputs.extras import missing
from fleet.outputs.layouts import JsonLines
from fleet.outputs.rows import Chunks, Columns, Shortcut, Types, lines_of, read_lines, text_of

# By a file's suffix, which is also the name of its module and its extra: the package that it needs.
TABLES = {"parquet": "pyarrow>=18", "xlsx": "xlsxwriter>=3.3.6"}


class Format(Protocol):
    MAX_COLUMNS: int

    def write(self, path: Path, names: Sequence[str], chunks: Chunks, warn: Warn) -> None:
        """`names` get a column even if no row has them."""

    def is_own(self, path: Path) -> bool:
        """Whether `write` made it, so that `read` gives all that it holds."""

    def read(self, path: Path) -> Iterator[list[Item]]: ...


class TableSink(Sink):
    """A drain's checkpoint is that of its hidden rows, which are emptied once the file has them.

    One that `is_deferred` leaves them there, for a later drain to render.
    """

    _writer: Writer

    def __init__(self, path: Path, suffix: str, options: Options, *, is_deferred: bool) -> None:
        try:
            self._format = cast(Format, import_module(f"fleet.outputs.{suffix}"))
        except ImportError as error:
            raise missing(f".{suffix}", [TABLES[suffix]], error) from None
        self._path, self._options, self._is_deferred = path, options, is_deferred
        self._draft, self._ready = disk.beside(path, "draft"), disk.beside(path, "ready")
        self._seen = SeenKeys(options.key)
        self._sources: list[Chunks] = []
        self._types: Types = frozenset()
        self.name = self.id = str(path)

    @contextmanager
    def opened(self) -> Iterator[None]:
        options = self._options
        with closing(self._seen), disk.claimed(self._path), ExitStack() as stack:
            with disk.explaining(self._path):
                self._draft.unlink(missing_ok=True)
                stack.callback(self._draft.unlink, missing_ok=True)
                if options.drain:
                    self._open_for_drain()
                else:
                    self._open_for_copy(stack)
                if (options.drain or options.append) and disk.has_content(self._path):
                    self._sources.append(lambda _: self._rendered(self._path))
                self._sources.append(self._staged)
                self._learn_keys()
            yield
            with disk.explaining(self._path):
                if not options.drain:
                    draft = self.completed()
                    self._writer.path.unlink()  # Now, as a run would not come back for it.
                    disk.move(draft, self._path)
                elif not self._is_deferred:
                    self._close_drain()

    def drops_repeats(self) -> bool:
        return bool(self._options.key)

    def write(self, batch: Batch) -> int:
        if self._writer.has(batch.id):
            return 0
        new = self._seen.keep_new(batch)
        with disk.explaining(self._path):
            self._writer.append(lines_of(new), batch.id)
        return len(batch) - len(new)

    def add_file(self, other: Path) -> None:
        """Add the rows of another such file. As JSON, they would lose their types."""
        rows = chain.from_iterable(self._rendered(other))
        is_new = bytes(map(self._is_new, rows)) if self._options.key else None

        def chunks(_: Shortcut | None) -> Iterator[list[Item]]:
            marks = iter(is_new or ())
            for rows in self._rendered(other):
                yield rows if is_new is None else list(compress(rows, islice(marks, len(rows))))

        self._sources.insert(-1, chunks)  # The hidden rows are the newest.

    def completed(self) -> Path:
        """The draft that is to replace the file. No more rows can be added to it."""
        options, limit = self._options, self._format.MAX_COLUMNS
        if not self._draft.exists():
            columns = Columns(options.fields or options.feed.fields.values(), limit)
            # A key stays text, so that it is known again when rows are added.
            self._types = frozenset(tuple(t) for t in options.types() if t[1:] != [options.key])

            def chunks(shortcut: Shortcut | None) -> Iterator[list[Item]]:
                # With fields to put in EXTRA, a row is not as its line has it.
                def offer(lines: bytes, types: Types) -> bool:
                    return bool(shortcut and not columns.has_extra and shortcut(lines, types))

                return map(columns.fit, self._rows(offer))

            self._format.write(self._draft, [*columns.names], chunks, options.warn)
            if columns.has_extra:
                options.warn(
                    f"Fields past the first {limit:,}, or with names that a column can't have, "
                    f"are in the column {EXTRA}, as JSON."
                )
        return self._draft

    def refuse_if_malformed(self) -> None:
        with disk.explaining(self._path):
            self._require_own(self._path)

    def _require_own(self, path: Path) -> None:
        if not self._format.is_own(path):
            raise UsageError(
                f"Cannot add to {path}, as another program wrote it or saved it last. "
                "It would have to be written anew, which could lose a part of it.",
                "Choose another file.",
            )

    def _open_for_drain(self) -> None:
        options, staged = self._options, disk.staged_rows(self._path)
        checkpoint = Checkpoint.of(self._path, options.feed)
        if disk.has_content(self._path):
            self.refuse_if_malformed()
            if not checkpoint.committed:
                disk.confirm_drain(self._path, options)
        staged.touch()
        self._writer = writer = CheckpointedWriter(staged, b"", options.source, checkpoint)
        if not writer.recover():

            def whole_lines() -> Iterator[bytes]:
                with staged.open("rb") as old:
                    yield from JsonLines(options).rewrite(old)

            writer.replace(whole_lines())
        self._install_if_ready()
        self.id = writer.checkpoint.id
        self.latest_batch = writer.checkpoint.batches.get(options.source)

    def _close_drain(self) -> None:
        if disk.has_content(self._writer.path) or not disk.has_content(self._path):
            disk.move(self.completed(), self._ready)
            self._install_if_ready()
        self._writer.path.unlink()

    def _install_if_ready(self) -> None:
        """A file of that name has all the hidden rows, so after a crash this is all that's left."""
        if self._ready.exists():
            self._writer.replace(())
            disk.move(self._ready, self._path)

    def _open_for_copy(self, stack: ExitStack) -> None:
        if self._options.append and disk.has_content(self._path):
            self.refuse_if_malformed()
        disk.confirm_copy(self._path, self._options)
        self._writer = Writer(disk.beside(self._path, "partial"), b"")
        stack.callback(self._writer.path.unlink, missing_ok=True)
        self._writer.replace(())

    def _learn_keys(self) -> None:
        if self._options.key:
            for row in chain.from_iterable(self._rows()):
                self._is_new(row)

    def _is_new(self, row: Item) -> bool:
        """A column of numbers does not tell whether a key was written as 7 or as 7.0."""
        key = self._options.key or ""
        if (value := row.get(key)) is None:
            return True
        is_new = self._seen.add({key: text_of(value)})
        if type(value) is float and value.is_integer():
            is_new &= self._seen.add({key: int(value)})
        return is_new

    def _rows(self, shortcut: Shortcut | None = None) -> Iterator[list[Item]]:
        return filter(None, chain.from_iterable(chunks(shortcut) for chunks in self._sources))

    def _rendered(self, path: Path) -> Iterator[list[Item]]:
        self._require_own(path)  # Each time, as a drain may have been open for days.
        try:
            yield from map(Columns.undo, self._format.read(path))
        except Exception as error:  # Each layer of these libraries has errors of its own.
            raise FleetError(
                f"Cannot add to {path}, as it can't be read: {' '.join(str(error).split())}",
                "Restore it, or choose another file.",
            ) from None

    def _staged(self, shortcut: Shortcut | None) -> Iterator[list[Item]]:
        return read_lines(self._writer.path, self._types, shortcut)
