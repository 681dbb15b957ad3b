"""The records that turn the items known so far into those of a run."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress, count, repeat
from operator import itemgetter, ne

from fleet.changes.evidence import Evidence
from fleet.changes.lines import Lines, Spool, grouped
from fleet.outputs.batch import encode, to_json
from fleet.store.trail import DIGEST, ID, Comparison

Add = Callable[[Lines], None]

# Where an item's line has its pages. Its head is all but its JSON, if it has only one page.
_PAGES = ID + DIGEST
_key, _head = itemgetter(slice(ID)), itemgetter(slice(_PAGES + ID + 1))
# An item that is on more pages is noted for only so many.
_MOST_PAGES = 8
_NO_DIGEST = b"?" * DIGEST
_RECORD = b'{"change": "%b", "item": %b, "before": %b}'
_MISSED, _FOUND = range(2)


@dataclass(frozen=True)
class Scan:
    """Items and pages, as the lines of store/trail.py and evidence.py."""

    comparison: Comparison
    items: Iterable[Lines] = ()
    pages: Iterable[Lines] = ()

    def under(self, comparison: Comparison) -> "Scan":
        """With its items' keys and digests made anew, if the inventory has changed."""
        if comparison == self.comparison:
            return self
        items = ([comparison.line(_item(each), _pages(each)) for each in b] for b in self.items)
        return Scan(comparison, items, self.pages)


class Diff:
    """An item stays known as it was last published, which is what the records' reader has.

    A run that `is_late` is older than what is known, so it can only add to that.
    """

    def __init__(
        self, evidence: Evidence, items: Add, pages: Add, records: Add, *, is_late: bool = False
    ) -> None:
        self._evidence, self._is_late = evidence, is_late
        self._keep, self._keep_pages, self._publish = items, pages, records
        self.counts = Counter[str]()

    def compare(self, old: Scan, new: Scan) -> None:
        """Removals come first, so that none undoes the record of an item with a new key."""
        for group in grouped(old.pages, new.pages):
            self._keep_pages(self._evidence.merge(*group))
        with closing(Spool()) as spool:
            for group in grouped(old.under(new.comparison).items, new.items):
                spool.add(*self._compare_group(*group, new.comparison))
            for lines in self._evidence.weigh():
                self._keep_pages(lines)
            self._settle(spool.batches(_MISSED))
            for records in spool.batches(_FOUND):
                self._publish(records)

    def _compare_group(self, old: Lines, new: Lines, comparison: Comparison) -> tuple[Lines, Lines]:
        """Returns the known items that the run has missed, and the records of those it found."""
        known, found, records = _known_by_key(old), _found_by_key(new), Lines()
        lines, kept = list(found.values()), list(map(known.pop, found, repeat(b"")))
        # Most items are as they were, and are passed over without a step in Python.
        head = _head if len(found) == len(new) else _all_but_item
        for index in compress(count(), map(ne, map(head, kept), map(head, lines))):
            kept[index] = self._updated(kept[index], lines[index], comparison, records)
        self._keep(kept)
        return list(known.values()), records

    def _updated(self, was: bytes, line: bytes, comparison: Comparison, records: Lines) -> bytes:
        """The line to keep. Any record is added to `records`."""
        if not was:
            self._evidence.note_arrival(line[_PAGES : _PAGES + ID])
            records.append(_RECORD % (b"added", _item(line), b"{}"))
            self.counts["added"] += 1
            return line
        if self._is_late:
            return was
        if (page := line[_PAGES : _PAGES + ID]) not in _pages(was):
            self._evidence.note_arrival(page, was[_PAGES : _PAGES + ID])
        if was[:_PAGES] == line[:_PAGES]:
            return _on_pages(was, _pages(line))
        before = encode(to_json(comparison.before(_item(was), _item(line))))
        records.append(_RECORD % (b"changed", _item(line), before))
        self.counts["changed"] += 1
        return line

    def _settle(self, missed: Iterable[Lines]) -> None:
        may_be_on = lru_cache(maxsize=10_000)(self._evidence.may_be_on)
        for lines in missed:
            kept, records = [], []
            for line in lines:
                if pages := b"".join(dict.fromkeys(map(may_be_on, _each(_pages(line))))):
                    kept.append(_on_pages(line, pages))
                else:
                    records.append(_RECORD % (b"removed", _item(line), b"{}"))
            self.counts.update(removed=len(records), unconfirmed=len(kept))
            self._keep(kept)
            self._publish(records)


def _found_by_key(lines: Lines) -> dict[bytes, bytes]:
    """Of repeats, the first, as `unique` has kept it. It gets the pages of them all."""
    first = dict(zip(map(_key, reversed(lines)), reversed(lines), strict=True))
    for line in lines if len(first) < len(lines) else ():
        if (kept := first[line[:ID]]) is not line:
            pages, page = _pages(kept), _pages(line)
            if page not in pages and len(pages) < _MOST_PAGES * ID:
                first[line[:ID]] = _on_pages(kept, pages + page)
    return first


def _known_by_key(lines: Lines) -> dict[bytes, bytes]:
    """Under a new `unique`, several may have one key. A reader may have kept any of those, so
    the next item with that key counts as changed."""
    last = dict(zip(map(_key, lines), lines, strict=True))
    for line in lines if len(last) < len(lines) else ():
        if (kept := last[key := line[:ID]])[:_PAGES] != line[:_PAGES]:
            last[key] = key + _NO_DIGEST + kept[_PAGES:]
    return last


def _item(line: bytes) -> bytes:
    return line[line.index(b" ") + 1 :]


def _all_but_item(line: bytes) -> bytes:
    return line.partition(b" ")[0]


def _pages(line: bytes) -> bytes:
    return line[_PAGES : line.index(b" ")]


def _each(pages: bytes) -> Lines:
    return [pages[start : start + ID] for start in range(0, len(pages), ID)]


def _on_pages(line: bytes, pages: bytes) -> bytes:
    return line[:_PAGES] + pages + line[line.index(b" ") :]
