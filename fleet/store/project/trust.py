"""What an incremental run takes on trust, and the names by which its workers report."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..record import Record

# The settings of `incremental` and of --full.
INCREMENTAL, FULL = "FLEET_INCREMENTAL", "FLEET_FULL"
# Counters of an attempt.
UNCHANGED, SAVED_BYTES = "unchanged", "saved_bytes"
# Counters by URL. A page that was called unchanged is a suspect once it gives something else. It is
# cleared if what differs does not come from the page, and has lied if it does.
SUSPECT, CLEARED, LIED = "suspect", "cleared", "lied"
# A site that lies again within this time starts it anew.
DISTRUST_SECONDS = 30 * 86_400
# Or a crawl of many sites might begin again for each of them.
MAX_RESTARTS = 2


@dataclass(frozen=True)
class Trust(Record):
    """In the pages that `run` kept in `crawl`, but for those of the `distrusted` sites.

    Unless it `has_same_inputs`, which are code, settings and secrets, it may sign in as another
    account. The `misleading` URLs caused its `restarts`. The project's own outputs that it is
    `stale_in` had already had items by then.
    """

    run: str
    crawl: str
    is_same_release: bool = True
    has_same_inputs: bool = True
    ignored_fields: list[str] = field(default_factory=list)
    distrusted: list[str] = field(default_factory=list)
    misleading: list[str] = field(default_factory=list)
    restarts: int = 0
    stale_in: list[str] = field(default_factory=list)

    @property
    def is_spent(self) -> bool:
        return self.restarts >= MAX_RESTARTS
