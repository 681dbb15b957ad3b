"""One job's log, read by range: backwards from its end, and then forwards as it grows.

Bytes become lines and lines become records, in bounded memory and whatever the LOG_FORMAT.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import takewhile

from fleet.context import Context
from fleet.errors import UsageError
from fleet.names import short_id

LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")
_LINE_BYTES = 16_000
# A record keeps this much of its start, and as much of its end, where a traceback has its cause.
_HALF_RECORD_CHARACTERS = 64_000
# How far into its first line a record's time and level are looked for.
_HEAD = 200

_TIME = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d{1,6})?")
_LEVEL = re.compile(rf"\b(?:{'|'.join(LEVELS)})\b")
_TRACEBACK = "Traceback (most recent call last)"
_CONTINUES = (
    r"\s|$|\{'|Traceback \(|During handling of|The above exception"
    r"|[\w.]*(?:Error|Exception|Exit|Interrupt)(?::|$)"
)
# How a record's first line looks, from the surest sign to the weakest.
_STARTS = (
    re.compile(rf"{_TIME.pattern} \["),
    re.compile(rf"\[?{_TIME.pattern}"),
    re.compile(rf"(?!{_CONTINUES}).{{0,{_HEAD}}}?{_LEVEL.pattern}"),
)
_ANY_START = re.compile(rf"(?!{_CONTINUES})")
_PLAIN_LINES = 20
_SAMPLE_BYTES = 2048
_FIRST_BLOCK_BYTES = 32_000
_BLOCK_BYTES = 1_000_000
# Read again at each step forwards, to notice a file that was replaced by a longer one.
_OVERLAP_BYTES = 64


@dataclass(frozen=True, slots=True)
class LogRecord:
    """One call to the logger, traceback included. `time` is on the host's wall clock."""

    host: str
    spider: str
    job: str
    time: datetime | None
    level: str | None
    text: str


@dataclass(frozen=True)
class Filter:
    level: str | None = None
    pattern: re.Pattern[str] | None = None

    @classmethod
    def parse(cls, level: str | None, grep: str | None) -> "Filter":
        try:
            return cls(level, re.compile(grep, re.MULTILINE) if grep else None)
        except re.error as error:
            raise UsageError(
                f"--grep is not a regular expression: {error}.",
                "Put a backslash before any bracket or other sign that is meant literally.",
            ) from None

    def accepts(self, record: LogRecord) -> bool:
        if self.level:
            level = record.level or ("ERROR" if _TRACEBACK in record.text else None)
            if level not in LEVELS[LEVELS.index(self.level) :]:
                return False
        return self.pattern is None or self.pattern.search(record.text) is not None


class Format:
    """What a log's lines show of its LOG_FORMAT."""

    def __init__(self, sample: bytes) -> None:
        lines = sample.decode(errors="replace").split("\n")
        start = next((sign for sign in _STARTS if any(map(sign.match, lines))), _ANY_START)
        self._adopt(start, lines)

    def follow_change(self, latest: bytes) -> None:
        """A LOG_FORMAT in custom_settings takes over after a few lines in the project's format."""
        lines = latest.decode(errors="replace").split("\n")
        unmatched = list(takewhile(lambda line: not self.starts_record(line), reversed(lines)))
        # A few such lines may only be the rest of a message.
        for sign, needed in (*((sign, 1) for sign in _STARTS), (_ANY_START, _PLAIN_LINES)):
            if sum(bool(sign.match(line)) for line in unmatched) >= needed:
                return self._adopt(sign, unmatched)
        return None

    def _adopt(self, start: re.Pattern[str], lines: list[str]) -> None:
        self.starts_record: Callable[[str], object] = start.match
        self.has_levels = any(start.match(line) and _level_in(line) for line in lines)


class _Lines:
    """The lines of one record, added from its start or from its end."""

    def __init__(self) -> None:
        self._first: list[str] = []
        self._last: deque[str] = deque()
        self._first_size = self._last_size = self._left_out = 0

    def __bool__(self) -> bool:
        return bool(self._first)

    def add(self, line: str) -> None:
        if self._first_size < _HALF_RECORD_CHARACTERS:
            self._first.append(line)
            self._first_size += len(line) + 1
            return
        self._last.append(line)
        self._last_size += len(line) + 1
        while self._last_size > _HALF_RECORD_CHARACTERS:
            self._last_size -= len(self._last.popleft()) + 1
            self._left_out += 1

    def text(self, *, backwards: bool = False) -> str:
        gap = [f"[{self._left_out:,} lines left out]"] if self._left_out else []
        lines = [*self._first, *gap, *self._last]
        return "\n".join(reversed(lines) if backwards else lines).rstrip("\n")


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
        self._held = _Lines()

    def __str__(self) -> str:
        return f"job {short_id(self.job)} on {self.host}"

    def backwards(self, bound: int, *, to_follow: bool = False) -> Iterator[LogRecord]:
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
            block, self._unfinished_line = whole + newline, _clip(unfinished)
        lines = self._lines_backwards(block.removesuffix(b"\n"), start, max(0, size - bound))
        return self._records_backwards(lines, self._format)

    def forwards(self, *, ended: bool) -> list[LogRecord]:
        """The wanted records that are new. The last waits a turn, as more of it may follow."""
        data = self._new_bytes()
        *lines, unfinished = (self._unfinished_line + data).split(b"\n")
        self._unfinished_line = _clip(unfinished)
        is_over = ended and not self.behind
        if is_over and unfinished:
            lines.append(unfinished)
        records, new = [], b"\n".join(lines)
        if lines:
            self._format = self._format or self._read_format(new[:_SAMPLE_BYTES], new)
            self._format.follow_change(new)
            for line in map(_decode, lines):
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
            self._fleet.listener.tell(f"The log of {self} was rotated. Reading it from its start.")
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
            yield from map(_decode, reversed(lines))
            if start == floor:
                break
            step = min(step * 4, _BLOCK_BYTES)
            start, end = max(floor, start - step), start
            earlier = self._range(start, end)
            if len(earlier) < end - start:
                self._fleet.listener.warn(f"The log of {self} was rotated while it was read.")
                return
            block = earlier + _clip(rest)
        self.cut_short = floor > 0
        if not self.cut_short:
            yield _decode(rest)

    def _records_backwards(self, lines: Iterator[str], log_format: Format) -> Iterator[LogRecord]:
        held = _Lines()
        for line in lines:
            held.add(line)
            if log_format.starts_record(line):
                yield from self._if_wanted(held.text(backwards=True))
                held = _Lines()
        yield from self._if_wanted(held.text(backwards=True))

    def _release(self) -> list[LogRecord]:
        held, self._held = self._held, _Lines()
        return self._if_wanted(held.text())

    def _if_wanted(self, text: str) -> list[LogRecord]:
        head = text.partition("\n")[0]
        record = LogRecord(self.host, self.spider, self.job, _time_in(head), _level_in(head), text)
        if not text or not self._wanted.accepts(record):
            return []
        return [replace(record, text=self._fleet.inventory.redact(text))]

    def _read_format(self, first: bytes, latest: bytes) -> Format:
        log_format = Format(first)
        log_format.follow_change(latest)
        if self._wanted.level and not log_format.has_levels:
            self._fleet.listener.warn(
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


def _clip(line: bytes) -> bytes:
    """Enough of a line to show it, and to see that it was cut. Truncation can leave NULs."""
    return line.lstrip(b"\0")[: _LINE_BYTES + 1]


def _decode(line: bytes) -> str:
    line = _clip(line)
    if len(line) > _LINE_BYTES:
        # Without the word that was cut: half a password would not be recognised and masked.
        line = line[:-200] + line[-200:].rpartition(b" ")[0] + b" [line cut]"
    return line.decode(errors="backslashreplace").removesuffix("\r")


def _level_in(line: str) -> str | None:
    found = _LEVEL.search(line, 0, _HEAD)
    return found[0] if found else None


def _time_in(line: str) -> datetime | None:
    found = _TIME.search(line, 0, _HEAD)
    try:
        return datetime.fromisoformat(found[0]) if found else None
    except ValueError:
        return None
