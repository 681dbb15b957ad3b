"""Bytes to lines and lines to records, in bounded memory and whatever the LOG_FORMAT."""

import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile

from fleet.errors import UsageError

LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")
LINE_BYTES = 16_000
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


@dataclass(frozen=True, slots=True)
class Record:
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

    def accepts(self, record: Record) -> bool:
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
        self.has_levels = any(start.match(line) and level_in(line) for line in lines)


class Lines:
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


def clip(line: bytes) -> bytes:
    """Enough of a line to show it, and to see that it was cut. Truncation can leave NULs."""
    return line.lstrip(b"\0")[: LINE_BYTES + 1]


def decode(line: bytes) -> str:
    line = clip(line)
    if len(line) > LINE_BYTES:
        # Without the word that was cut: half a password would not be recognised and masked.
        line = line[:-200] + line[-200:].rpartition(b" ")[0] + b" [line cut]"
    return line.decode(errors="backslashreplace").removesuffix("\r")


def level_in(line: str) -> str | None:
    found = _LEVEL.search(line, 0, _HEAD)
    return found[0] if found else None


def time_in(line: str) -> datetime | None:
    found = _TIME.search(line, 0, _HEAD)
    try:
        return datetime.fromisoformat(found[0]) if found else None
    except ValueError:
        return None
