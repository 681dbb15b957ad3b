"""The pages that an incremental run builds on: finding them, and which of them to audit."""

from __future__ import annotations

import zlib
from collections import Counter
from typing import NamedTuple

from .lookup import Lookup
from .pages import Entry, KeptPages, Key, Place, pages_in, site_of_url

# Each page is audited once in this many runs.
AUDIT_RUNS = 50
# Of each site, those that have gone longest without being downloaded. A site's only page takes
# turns, or a crawl of many such sites would save nothing.
_CHOOSE_AUDITED = f"""
CREATE TABLE audited (id PRIMARY KEY);
INSERT INTO audited SELECT id FROM (
    SELECT id, age, count(*) OVER (PARTITION BY site) AS pages,
        row_number() OVER (PARTITION BY site ORDER BY age DESC, shuffled(id)) AS turn
    FROM (SELECT id, age, site_of(url) AS site FROM entries
        GROUP BY fingerprint, jar, login HAVING count(*) = 1 AND variant != ''))
    WHERE (turn - 1) * {AUDIT_RUNS} < pages AND (pages > 1 OR age > 0);
"""


class Found(NamedTuple):
    """The latest page of a request, and where a page with the same body may borrow that, if at all.

    One that `was_repeated` may have been polled, and so answer differently each time.
    """

    entry: Entry
    was_repeated: bool
    is_audited: bool
    body_at: str


class PreviousPages(Lookup):
    def __init__(self, pages: KeptPages) -> None:
        super().__init__(pages)
        self.read = pages.read
        self._db.create_function("site_of", 1, site_of_url)
        # Alike on every worker, but not after every full crawl.
        self._db.create_function("shuffled", 1, lambda page_id: zlib.crc32(page_id.encode()))
        self._db.executescript(_CHOOSE_AUDITED)
        borrowed = self._db.execute("SELECT body_at FROM entries WHERE body_at != ''")
        in_use = Counter(Place.parse(place).segment for (place,) in borrowed)
        # A segment stays whole for as long as any of its bodies is borrowed. So once most of them
        # are out of date, the rest are stored anew. That also keeps a run's pages together.
        self._sparse = {segment for segment, used in in_use.items() if 2 * used < pages_in(segment)}

    def of(self, key: Key) -> Found | None:
        """Unlike a replay, this takes no login for another."""
        group = self.find(key)
        if group is None or (group.jar, group.login) != (key.jar, key.login):
            return None
        entry = self.last(group)
        place = Place.parse(entry.body_at) if entry.body_at else entry.place
        is_audited = bool(self._rows("SELECT 1 FROM audited WHERE id = ?", entry.id))
        body_at = "" if place.segment in self._sparse else place.text
        return Found(entry, group.size > 1, is_audited, body_at)
