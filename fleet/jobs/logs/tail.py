"""The latest records of many logs, as one."""

import heapq
from collections.abc import Iterator
from itertools import islice

from fleet.jobs.history import History
from fleet.jobs.logs.reader import LogReader
from fleet.jobs.logs.records import Record
from fleet.jobs.logs.selection import Selection


def tail(selection: Selection, count: int, *, to_follow: bool = False) -> list[Record]:
    def read(reader: LogReader) -> list[Record]:
        latest = reader.backwards(selection.query.bound, to_follow=to_follow)
        return list(islice(latest, count))[::-1]

    records = merge(selection.history, selection.read_each(read))
    return records[max(0, len(records) - count) :]


def merge(history: History, logs: list[list[Record]]) -> list[Record]:
    """By time, keeping each log's order. Logs take turns where times are equal or unknown."""

    def placed(log: list[Record]) -> Iterator[tuple[tuple[float, int], Record]]:
        times = (history.epoch(record.host, record.time) for record in log if record.time)
        at = next(times, history.now)
        for from_end, record in enumerate(log, start=-len(log)):
            if record.time:
                at = history.epoch(record.host, record.time)
            yield (at, from_end), record

    return [record for _, record in heapq.merge(*map(placed, logs), key=lambda pair: pair[0])]
