"""Whether a run shows that an item which it did not find is gone.

The item's page must have been read, or be missing from the site. A page that the run did not ask
for is gone if the nearest page above it that the run did ask for was read, and no known links lead
to it from one that failed. A stored page's line is its id, a mark, and the id of the page that led
to it. The mark is READ, FAILED, or for how many runs it has been held. Each other link to the page
has a line with ALSO_LINKED.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, compress
from operator import itemgetter, not_

from fleet.changes.lines import PART_LINES, Lines
from fleet.store.trail import (
    ALSO_LINKED,
    FAILED,
    ID,
    LINKED,
    LISTING,
    MISSING,
    READ,
    REDIRECTED,
    RETRIED,
)

# A page is held for at most so many runs, as its supposed successor may always fail. One digit.
_LONGEST_HOLD = 7
_page, _marked = itemgetter(slice(ID)), itemgetter(slice(ID + 1))
_ends = itemgetter(slice(ID), slice(ID + 1, None))
# Only the pages that were not read are here. They can be as many as all, so they go to disk.
_TABLES = """
    CREATE TABLE unread (page PRIMARY KEY, mark) WITHOUT ROWID;
    CREATE TABLE redirects (target, page, PRIMARY KEY (target, page)) WITHOUT ROWID;
    CREATE TABLE absent (page PRIMARY KEY, mark, parent) WITHOUT ROWID;
    CREATE TABLE gainers (page PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE links (page, parent);
    CREATE TABLE ways (parent, page, PRIMARY KEY (parent, page)) WITHOUT ROWID;
    CREATE TABLE held (page PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE spared (page PRIMARY KEY) WITHOUT ROWID;
"""
_FOLLOW_REDIRECTS = """
    WITH RECURSIVE ends (page, mark) AS (
        SELECT page, mark FROM unread
        UNION SELECT redirects.page, mark FROM ends JOIN redirects ON target = ends.page
    )
    INSERT OR IGNORE INTO unread SELECT page, mark FROM ends ORDER BY mark = ? DESC
"""
_LIST_WAYS = """
    INSERT INTO ways SELECT parent, page FROM links WHERE page IN (SELECT page FROM absent)
    UNION SELECT parent, page FROM absent
"""
_SPARE = """
    WITH RECURSIVE reached (page) AS (
        SELECT page FROM (SELECT page FROM unread WHERE mark = ? UNION SELECT page FROM held)
        UNION SELECT ways.page FROM reached JOIN ways ON parent = reached.page
    )
    INSERT OR IGNORE INTO spared SELECT page FROM reached
"""
_IS_BELOW_A_READ_PAGE = """
    parent NOT IN (SELECT page FROM absent) AND parent NOT IN (SELECT page FROM unread)
"""
_GONE = f"""
    WITH RECURSIVE gone (page) AS (
        SELECT page FROM absent WHERE {_IS_BELOW_A_READ_PAGE} AND page NOT IN spared
        UNION ALL SELECT absent.page FROM gone JOIN absent ON parent = gone.page
        WHERE absent.page NOT IN spared
    )
"""
_HOLD = f"""
    {_GONE} INSERT INTO held
    SELECT page FROM absent WHERE page IN gone AND hold(page, mark, parent) NOT NULL
"""
# The run has not seen whether these pages still have their links.
_UNSEEN = """
    SELECT page, mark, parent FROM absent
    UNION ALL SELECT DISTINCT page, :link, parent FROM links
    WHERE parent IN (SELECT page FROM absent UNION ALL SELECT page FROM unread WHERE mark = :failed)
"""


class Evidence:
    """Give it all pages with `merge` and the items' moves with `note_arrival`, and then `weigh` it.

    Without `is_complete`, the run has left pages out, and shows nothing to be gone.

    When a listing's entries shift between its pages, one that is missed may now be on a page of it
    that has begun to fail. That page then stands for its own, until it can be read again.

    A page is also new if only its token, cursor or slug is, so a new one that fails may be the
    successor of one that seems gone. That one is then held, with all that it led to.
    """

    def __init__(self, start: bytes, *, is_complete: bool) -> None:
        self._start, self._is_complete = start, is_complete
        self._database = sqlite3.connect("")
        self._database.executescript(_TABLES)
        self._database.create_function("hideout", 1, self._hideout)
        self._database.create_function("hold", 3, self._hold)
        self._failing: set[bytes] = set()  # Listings with a page that failed.
        self._with_successor: set[bytes] = set()  # Those with a new page that failed.
        self._above_successor: set[bytes] = set()  # Those that led to such a page.
        self._newly_failed: dict[bytes, bytes] = {}  # A page of each listing that has one.
        self._shifted: set[bytes] = set()  # Listings with an entry that changed its page.
        self._gainers: set[bytes] = set()  # Pages that have an entry which they did not have.

    def merge(self, old: Lines, notes: Lines) -> Lines:
        """Returns the stored lines of the pages that the run has asked for."""
        (old_links, old), (links, notes) = _apart_from_links(old), _apart_from_links(notes)
        lines, old, notes = _apart_from_usual(old, notes)
        known = {line[:ID]: line[ID:] for line in old}
        parents, marks = _sorted_out(notes, links)
        unread, redirects, gainers = [], [], set()
        for page in parents.keys() | marks.keys():
            was = known.pop(page, b"")
            parent, told = parents.get(page) or was[1:] or self._start, marks.get(page, ())
            mark = READ if told == [READ] else _outcome(told)
            if mark != READ:
                if mark == FAILED:
                    self._note_failure(page, was[:1], parent)
                unread.append((page, mark))
            elif told != [READ]:
                redirects += [(each[1:], page) for each in told if each[:1] == REDIRECTED]
            if was and parent != was[1:]:
                old_links.append(page + ALSO_LINKED + was[1:])
            if parent != was[1:] and page[-LISTING:] != parent[-LISTING:]:
                gainers.add((parent,))
                self._note_move(was[1:], parent)
            lines.append(page + (FAILED if mark == FAILED else READ) + parent)
        insert = self._database.executemany
        insert("INSERT INTO unread VALUES (?, ?)", unread)
        insert("INSERT OR IGNORE INTO redirects VALUES (?, ?)", redirects)
        insert("INSERT OR IGNORE INTO gainers VALUES (?)", gainers)
        insert("INSERT INTO absent VALUES (?, ?, ?)", ((p, w[:1], w[1:]) for p, w in known.items()))
        insert("INSERT INTO links VALUES (?, ?)", map(_ends, old_links))
        return lines + list(set(links))

    def note_arrival(self, page: bytes, came_from: bytes = b"") -> None:
        """Of an item that this page did not have."""
        if page[-LISTING:] in self._newly_failed:
            self._gainers.add(page)
            self._note_move(came_from, page)

    def weigh(self) -> Iterator[Lines]:
        """Yields the stored lines of the pages that the run has not asked for, and are not gone."""
        execute = self._database.execute
        if self._is_complete:
            for (page,) in execute("SELECT page FROM gainers"):
                self.note_arrival(page)
            execute(_FOLLOW_REDIRECTS, [FAILED])
            execute(f"UPDATE absent SET parent = hideout(parent) WHERE {_IS_BELOW_A_READ_PAGE}")
            execute(_LIST_WAYS)
            execute(_SPARE, [FAILED])
            execute("CREATE INDEX by_parent ON absent (parent)")
            execute(_HOLD)
            execute("UPDATE absent SET mark = hold(page, mark, parent) WHERE page IN held")
            execute(_SPARE, [FAILED])
            execute(f"{_GONE} DELETE FROM absent WHERE page IN gone")
        rows = execute(_UNSEEN, {"link": ALSO_LINKED, "failed": FAILED})
        while some := rows.fetchmany(PART_LINES):
            yield list(map(b"".join, some))

    def may_be_on(self, page: bytes) -> bytes:
        """Where an item that was on this page may still be. Empty if it is gone from there."""
        doubted = """
            SELECT 1 FROM absent WHERE page = ?1
            UNION ALL SELECT 1 FROM unread WHERE page = ?1 AND mark = ?2
        """
        if not self._is_complete or self._database.execute(doubted, [page, FAILED]).fetchone():
            return page
        return b"" if (other := self._hideout(page)) == page else other

    def close(self) -> None:
        self._database.close()

    def _note_move(self, old: bytes, new: bytes) -> None:
        if old[-LISTING:] == new[-LISTING:]:
            self._shifted.add(new[-LISTING:])

    def _note_failure(self, page: bytes, old_mark: bytes, parent: bytes) -> None:
        self._failing.add(listing := page[-LISTING:])
        if old_mark != FAILED:
            self._newly_failed[listing] = page
        if not old_mark:
            self._with_successor.add(listing)
            self._above_successor.add(parent[-LISTING:])

    def _hold(self, page: bytes, mark: bytes, parent: bytes) -> bytes | None:
        """The new mark of a page that seems gone, if it is to be held."""
        runs = int(mark) if mark.isdigit() else 0
        if page[-LISTING:] in (self._failing if runs else self._with_successor):
            return b"%d" % (runs + 1) if runs < _LONGEST_HOLD else None
        # A successor whose URL has other words is less likely, and counts for only one run.
        is_beside_one = not runs and parent[-LISTING:] in self._above_successor
        return b"%d" % _LONGEST_HOLD if is_beside_one else None

    def _hideout(self, page: bytes) -> bytes:
        """The page to which this one's entries may have shifted, or else itself."""
        listing = page[-LISTING:]
        has_shifted = listing in self._shifted or page in self._gainers
        return self._newly_failed.get(listing, page) if has_shifted else page


def _apart_from_links(lines: Lines) -> tuple[Lines, Lines]:
    """Those with ALSO_LINKED, and the others. No id has that character."""
    if ALSO_LINKED not in b"".join(lines):
        return [], lines
    mark = ALSO_LINKED[0]
    return [each for each in lines if each[ID] == mark], [e for e in lines if e[ID] != mark]


def _apart_from_usual(old: Lines, notes: Lines) -> tuple[Lines, Lines, Lines]:
    """The stored lines of the pages that were read as before, and the others' lines and notes.

    Those are most pages, and are found without a step in Python.
    """
    if not old:
        return [], old, notes
    links = b"\n".join(old).replace(READ, LINKED).split(b"\n")
    unusual = set(map(_page, set(notes).symmetric_difference(chain(links, map(_marked, old)))))
    are_unusual = list(map(unusual.__contains__, map(_page, old)))
    return (
        list(compress(old, map(not_, are_unusual))),
        list(compress(old, are_unusual)),
        list(compress(notes, map(unusual.__contains__, map(_page, notes)))),
    )


def _sorted_out(notes: Lines, links: Lines) -> tuple[dict[bytes, bytes], dict[bytes, Lines]]:
    """By page: the first that led to it, and its marks. Any others that did go to `links`."""
    parents: dict[bytes, bytes] = {}
    marks: dict[bytes, Lines] = defaultdict(list)
    for note in notes:
        page, other = _ends(note)
        if note[ID] != LINKED[0]:
            marks[page].append(note[ID:])
        elif parents.setdefault(page, other) != other:
            links.append(page + ALSO_LINKED + other)
    return parents, marks


def _outcome(marks: Lines | tuple[()]) -> bytes:
    """A page may be asked for many times, and one that was queued may never have been."""
    failures = marks.count(FAILED) + marks.count(MISSING) - marks.count(RETRIED)
    if failures > 0:
        last = [mark for mark in marks if mark in (FAILED, MISSING)][-failures:]
        return FAILED if FAILED in last else MISSING
    return READ if any(mark[:1] in (READ, REDIRECTED) for mark in marks) else FAILED
