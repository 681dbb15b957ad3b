"""Equal errors, counted across logs."""

import re
from collections import Counter
from dataclasses import dataclass, field
from threading import Lock

from fleet.jobs.logs.reader import LogReader
from fleet.jobs.logs.records import Record
from fleet.jobs.logs.selection import Selection
from fleet.scrapyd.errors import PROJECT_FRAME

KEPT_GROUPS = 1000

# What differs between two cases of one error: URLs, ids and numbers.
_URL = re.compile(r"\b[a-z]{2,10}://[^\s>'\")]+")
_NUMBER = re.compile(r"\b(?:0x[0-9a-f]+|(?=[a-f]*\d)[0-9a-f]{8,})\b|\d+")
_FRAME = re.compile(r'^ +File "(?:.*[/\\])?(.*)", line \d+, in (.*)$', re.MULTILINE)
# A frame of the machinery, with its lines of code, unless the exception was raised there.
_PASSING_FRAME = re.compile(
    r'^  File ".*(?:-packages.(?:scrapy|twisted)|\b_fleet)[/\\].*\n(?:    .*\n)*(?=  File ")',
    re.MULTILINE,
)
_SUMMARY_CHARACTERS = 300


@dataclass
class ErrorGroup:
    """`example` is the latest case, whole."""

    summary: str
    example: Record
    count: int = 0
    hosts: Counter[str] = field(default_factory=Counter)


def group_errors(selection: Selection) -> list[ErrorGroup]:
    """The most frequent first."""
    groups: dict[str, ErrorGroup] = {}
    ungrouped, adding = 0, Lock()

    def epoch(record: Record) -> float:
        return selection.history.epoch(record.host, record.time) if record.time else 0

    def read(reader: LogReader) -> None:
        nonlocal ungrouped
        for record in reader.backwards(selection.query.bound):
            summary = summarise(record)
            with adding:
                if summary not in groups and len(groups) >= KEPT_GROUPS:
                    ungrouped += 1
                    continue
                group = groups.setdefault(summary, ErrorGroup(summary, record))
                group.count += 1
                group.hosts[record.host] += 1
                group.example = max(group.example, record, key=epoch)

    selection.read_each(read)
    if ungrouped:
        selection.fleet.operator.warn(
            f"There are over {KEPT_GROUPS:,} kinds of error, so {ungrouped:,} were left out. "
            "Narrow them with --grep."
        )
    return sorted(groups.values(), key=lambda group: (-group.count, group.summary))


def summarise(record: Record) -> str:
    """The message, and any exception with its place, without what differs from case to case."""
    message = record.text.partition("\n")[0]
    if record.level:
        message = message.partition(record.level)[2].lstrip(" :]|-") or message
    summary = _generalise(message.partition(" (referer: ")[0])
    if frames := list(_FRAME.finditer(record.text)):
        after = record.text[frames[-1].end() :].split("\n")
        exception = next((line for line in after if line[:1].strip()), "")
        file, function = frames[-1].groups()
        # An error in a pipeline has the whole item for its message.
        summary = f"{summary.partition('{')[0].rstrip()}: {_generalise(exception)}"
        summary += f" ({file}, in {function})"
    return summary


def abridge(text: str) -> str:
    """Scrapy's own frames can fill a screen. The project's files get the names that it knows."""
    return PROJECT_FRAME.sub(r'File "\1", line \2', _PASSING_FRAME.sub("", text))


def _generalise(text: str) -> str:
    return _NUMBER.sub("N", _URL.sub("URL", text))[:_SUMMARY_CHARACTERS]
