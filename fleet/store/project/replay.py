"""What makes a run a replay, and the names by which its workers report."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..record import Record

# The setting that has the dumped Replay. An earlier fleet keeps a run's settings as it saves the
# run, and would drop a new field.
REPLAY = "FLEET_REPLAY"
# An earlier fleet would crawl the site for a replay, and would write no changes. It passes this
# setting on, and its job then can't start.
TRIPWIRE = ("DOWNLOADER", "this_run_needs_a_newer_fleet.Downloader")
NOT_KEPT = "not kept"
# A trial's counters of the items that fill each field, on the same pages. "" counts all items.
FILLED_THEN, FILLED_NOW = "filled_then", "filled_now"


@dataclass(frozen=True)
class Replay(Record):
    """Of the pages that `run` kept in `crawl`. It stands where that run does in time, `at`.

    A run that `was_cut` short, as at its `page_limit`, has links to pages that it never fetched.
    The replay `is_raw` if that run's pipelines changed or dropped items, and are now off. If it
    `lacks_seeds`, it begins with that run's first requests. A trial may take `only` some pages.
    """

    run: str
    crawl: str
    at: float
    was_cut: bool = False
    page_limit: int | None = None
    fetches_missing: bool = False
    has_pipelines: bool = False
    is_raw: bool = False
    lacks_seeds: bool = False
    only: list[str] = field(default_factory=list)
    seen_at: float | None = None

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Replay | None:
        return cls.load(settings[REPLAY]) if REPLAY in settings else None
