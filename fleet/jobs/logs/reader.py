"""One job's log, read by range: backwards from its end, and then forwards as it grows."""

from collections.abc import Iterator
from dataclasses import replace

from fleet.context import Context
from fleet.jobs.ids import short_id
from fleet.jobs.logs.records import (
    Filter,
    Format,
    Lines,
    Record,
    clip,
    decode,
    level_in,
    time_in,
)

_SAMPLE_BYTES = 2048
_FIRST_BLOCK_BYTES = 32_000
_BLOCK_BYTES = 1_000_000
# Read again at each step forwards, to notice a file that was replaced by a longer one.
_OVERLAP_BYTES = 64


class LogReader:
    def __init__(self, fleet: Context, host: str, spider: str, job: str, wanted: Filter) -> None:
        self.host, self.spider, self.job = host, spider, job
        self.missing = False
        self.cut_short = False
        self.behind = False
        self._fleet, self._api, self._wanted = fleet, fleet.apis[host], wanted
        self._format: Format | None = None
        self._position = 0
        self._overlap = self._unfinished_line = b""
        self._held = Lines()

    def __str__(self) -> str:
        return f"job {short_id(self.job)} on {self.host}"

    def backwards(self, bound: int, *, to_follow: bool = False) -> Iterator[Record]:
        """The wanted records in the last `bound` bytes, latest first."""
        size = self._measure()
        if not size:
            return iter(())
        start = max(0, size - _FIRST_BLOCK_BYTES, size - bound)
        block = self._range(start, size)
        # Without the block's first line, which may be cut.
        latest = block.partition(b"\n")[2]
        self._format = self._read_format(self._range(0, min(size, _SAMPLE_BYTES)), latest)
        self._position, self._overlap = start + len(block), block[-_OVERLAP_BYTES:]
        if to_follow:
            whole, newline, unfinished = block.rpartition(b"\n")
            block, self._unfinished_line = whole + newline, clip(unfinished)
        lines = self._lines_backwards(block.removesuffix(b"\n"), start, max(0, size - bound))
        return self._records_backwards(lines, self._format)

    def forwards(self, *, ended: bool) -> list[Record]:
        """The wanted records that are new. The last waits a turn, as more of it may follow."""
        data = self._new_bytes()
        *lines, unfinished = (self._unfinished_line + data).split(b"\n")
        self._unfinished_line = clip(unfinished)
        is_over = ended and not self.behind
        if is_over and unfinished:
            lines.append(unfinished)
        records, new = [], b"\n".join(lines)
        if lines:
            self._format = self._format or self._read_format(new[:_SAMPLE_BYTES], new)
            self._format.follow_change(new)
            for line in map(decode, lines):
                if self._format.starts_record(line):
                    records += self._release()
                self._held.add(line)
        if is_over or not data:
            records += self._release()
        return records

    def _new_bytes(self) -> bytes:
        size, self.behind = self._measure(), False
        if size is None or size == self._position:
            return b""
        end = min(size, self._position + _BLOCK_BYTES)
        data = self._range(self._position - len(self._overlap), end)
        if size < self._position or not data.startswith(self._overlap):
            self._fleet.operator.tell(f"The log of {self} was rotated. Reading it from its start.")
            self._position, self._overlap, self._unfinished_line = 0, b"", b""
            self.behind = True
            return b""
        new = data[len(self._overlap) :]
        self._position += len(new)
        self._overlap, self.behind = data[-_OVERLAP_BYTES:], bool(new) and end < size
        return new

    def _lines_backwards(self, block: bytes, start: int, floor: int) -> Iterator[str]:
        step = _FIRST_BLOCK_BYTES
        while True:
            rest, *lines = block.split(b"\n")
            yield from map(decode, reversed(lines))
            if start == floor:
                break
            step = min(step * 4, _BLOCK_BYTES)
            start, end = max(floor, start - step), start
            earlier = self._range(start, end)
            if len(earlier) < end - start:
                self._fleet.operator.warn(f"The log of {self} was rotated while it was read.")
                return
            block = earlier + clip(rest)
        self.cut_short = floor > 0
        if not self.cut_short:
            yield decode(rest)

    def _records_backwards(self, lines: Iterator[str], log_format: Format) -> Iterator[Record]:
        held = Lines()
        for line in lines:
            held.add(line)
            if log_format.starts_record(line):
                yield from self._if_wanted(held.text(backwards=True))
                held = Lines()
        yield from self._if_wanted(held.text(backwards=True))

    def _release(self) -> list[Record]:
        held, self._held = self._held, Lines()
        return self._if_wanted(held.text())

    def _if_wanted(self, text: str) -> list[Record]:
        head = text.partition("\n")[0]
        record = Record(self.host, self.spider, self.job, time_in(head), level_in(head), text)
        if not text or not self._wanted.accepts(record):
            return []
        return [replace(record, text=self._fleet.inventory.redact(text))]

    def _read_format(self, first: bytes, latest: bytes) -> Format:
        log_format = Format(first)
        log_format.follow_change(latest)
        if self._wanted.level and not log_format.has_levels:
            self._fleet.operator.warn(
                f"The log of {self} shows no levels, so only its tracebacks count as errors. "
                "Put %(levelname)s in LOG_FORMAT."
            )
        return log_format

    def _measure(self) -> int | None:
        size = self._api.log_size(self.spider, self.job)
        self.missing = size is None
        return size

    def _range(self, start: int, end: int) -> bytes:
        return self._api.log_range(self.spider, self.job, start, end)
