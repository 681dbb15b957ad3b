"""Requests that ended as neither a page nor a failure, and why workers closed by themselves."""

import json
from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args

DropCause = Literal[
    "offsite",
    "depth",
    "robots_txt",
    "url_length",
    "middleware",
    "duplicate_redirect",
    "excluded",
    "max_pages_per_site",
]
# How the names of the crawl's counters begin. The cause or the reason follows.
DROPPED, CLOSED = "dropped:", "closed:"
MAX_REASON_LENGTH = 100
# Scrapy closes a spider for these when something has gone wrong.
FATAL_CLOSE_REASONS = ("memusage_exceeded", "start_error")
# The setting by which the inventory's `max_pages_per_site` reaches the workers.
SITE_BUDGET = "FLEET_MAX_PAGES_PER_SITE"


class RedirectEnd(NamedTuple):
    """Of the redirects to `url`: those dropped as duplicates, and those that got a sign-in page."""

    url: str
    dropped: int
    fetched: int

    @property
    def total(self) -> int:
        return self.dropped + self.fetched


def redirect_ends(stored: bytes | None) -> list[RedirectEnd]:
    """Read what lua/shared/redirects.lua wrote. The commonest comes first."""
    ends = (RedirectEnd(url, *counts) for url, counts in json.loads(stored or "{}").items())
    return sorted(ends, key=lambda end: (-end.total, end.url))


def drops_in(counters: Mapping[str, int]) -> dict[str, int]:
    return {cause: counters.get(DROPPED + cause, 0) for cause in get_args(DropCause)}


def close_reasons_in(counters: Mapping[str, int]) -> dict[str, int]:
    return {name.removeprefix(CLOSED): n for name, n in counters.items() if name.startswith(CLOSED)}
