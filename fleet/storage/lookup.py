"""Finding a run's kept pages by their requests."""

from __future__ import annotations

import sqlite3
import threading
from typing import Any, NamedTuple

from .pages import Entry, KeptPages, Key

_FIELDS = ", ".join(Entry._fields)
_OF_GROUP = "name = ? AND jar = ? AND login = ?"
# What `fleet retry` fetched again takes the place of what had failed. A page's rowid is its rank.
_BUILD = """
CREATE INDEX retries ON kept (fingerprint) WHERE is_retry;
CREATE TABLE entries AS SELECT * FROM kept
    WHERE NOT ((failed OR status IS NULL OR status >= 400) AND EXISTS (
        SELECT 1 FROM kept AS later WHERE later.is_retry AND later.fingerprint = kept.fingerprint
        AND later.jar = kept.jar AND later.caller = kept.caller AND later.time > kept.time))
    ORDER BY has_claim DESC, time;
DROP TABLE kept;
CREATE TABLE untaken AS
    SELECT fingerprint AS name, jar, login, caller, step, rowid AS rank FROM entries
    UNION ALL SELECT steady, jar, login, caller, step, rowid FROM entries WHERE steady != '';
CREATE TABLE groups AS
    SELECT name, jar, login, min(rank), count(*), count(*) > count(DISTINCT caller || step)
    FROM untaken GROUP BY name, jar, login;
CREATE INDEX groups_by_name ON groups (name);
CREATE INDEX in_order ON untaken (name, jar, login, rank);
CREATE INDEX by_caller ON untaken (name, jar, login, caller, rank);
CREATE INDEX by_id ON entries (id);
CREATE TABLE accounts (part, value, PRIMARY KEY (part, value));
INSERT INTO accounts SELECT 'jar', jar FROM groups UNION SELECT 'login', login FROM groups;
"""


class Group(NamedTuple):
    """The pages of one account's request, and the rank of the `first`. It `has_twins` if nothing
    but their order tells two of its requests apart."""

    name: str
    jar: str
    login: str
    first: int
    size: int
    has_twins: bool


class Lookup:
    """It reads all indexes once, into a temporary file, so its memory does not grow with the run.

    A page's *rank* counts from 1, in the order in which the crawl's own requests were answered.
    """

    def __init__(self, pages: KeptPages) -> None:
        self._db, self._lock = sqlite3.connect("", check_same_thread=False), threading.Lock()
        self._db.execute(f"CREATE TABLE kept ({_FIELDS})")
        marks = ", ".join("?" * len(Entry._fields))
        self._db.executemany(f"INSERT INTO kept VALUES ({marks})", pages.entries())
        self._db.executescript(_BUILD)
        self.has_posts = bool(self._rows("SELECT 1 FROM entries WHERE method = 'POST' LIMIT 1"))
        self.has_unsent = bool(self._rows("SELECT 1 FROM entries WHERE is_unsent LIMIT 1"))

    def find(self, key: Key) -> Group | None:
        """Never another account's. A jar or a login that the run never had, such as a new token,
        stands for the only one that the request was made with."""
        found = list(map(Group._make, self._rows("SELECT * FROM groups WHERE name = ?", key[0])))
        for part in ("jar", "login"):
            own, others = getattr(key, part), {getattr(group, part) for group in found}
            if own in others or len(others) != 1 or self._has(part, own):
                found = [group for group in found if getattr(group, part) == own]
        return found[0] if found else None

    def entry(self, rank: int) -> Entry:
        return Entry._make(self._rows("SELECT * FROM entries WHERE rowid = ?", rank)[0])

    def with_id(self, page_id: str) -> Entry | None:
        found = self._rows("SELECT * FROM entries WHERE id = ?", page_id)
        return Entry._make(found[0]) if found else None

    def rank_after(self, group: Group, rank: float) -> int:
        """Of its first page beyond that one, or else of its first."""
        query = f"SELECT min(rank) FROM untaken WHERE {_OF_GROUP} AND rank > ?"
        is_plain = group.size == 1 or group.first > rank
        return group.first if is_plain else self._rows(query, *group[:3], rank)[0][0] or group.first

    def last(self, group: Group) -> Entry:
        query = f"SELECT max(rank) FROM untaken WHERE {_OF_GROUP}"
        return self.entry(self._rows(query, *group[:3])[0][0] or group.first)

    def take_next(self, group: Group, caller: str) -> Entry | None:
        """The earliest that is left, preferably among those of this caller."""
        query = f"SELECT rank, rowid FROM untaken WHERE {_OF_GROUP} %s ORDER BY rank LIMIT 1"
        with self._lock:
            found = self._db.execute(query % "AND caller = ?", (*group[:3], caller)).fetchone()
            if not (found := found or self._db.execute(query % "", group[:3]).fetchone()):
                return None
            self._db.execute("DELETE FROM untaken WHERE rowid = ?", found[1:])
        return self.entry(found[0])

    def _has(self, part: str, value: str) -> bool:
        return bool(self._rows("SELECT 1 FROM accounts WHERE part = ? AND value = ?", part, value))

    def _rows(self, query: str, *values: Any) -> list[Any]:
        with self._lock:
            return self._db.execute(query, values).fetchall()
