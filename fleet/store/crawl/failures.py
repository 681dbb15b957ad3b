"""What gave no page: the seeds and requests that failed or were dropped, and why workers closed."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

from ..record import Record
from .script import CrawlScript

# Begins the reason for a file or an image, which keeps those apart from pages.
FILE_PREFIX = "file: "
# The crawl's counter of the failed pages that were put back.
RETRIED = "retried"
# The reason of a request that was given up as its worker kept dying.
KILLED = "killed its worker"
_BATCH = 500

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


@dataclass(frozen=True)
class Failure(Record):
    """`reason` is short, to group by. `stored` has digests of what it yielded before failing.

    `page` is the id under which its response was to be kept.
    """

    url: str
    reason: str
    detail: str
    host: str
    job: str
    time: float
    retryable: bool = True
    stored: list[str] = field(default_factory=list)
    referrer: str | None = None
    page: str | None = None


class Failures:
    def __init__(self, script: CrawlScript) -> None:
        self._script = script

    def listed(self) -> Iterator[tuple[str, Failure]]:
        seen = set()  # A scan may give an entry twice.
        for key, data in self._script.client.hscan_iter(self._script.names.failures, count=_BATCH):
            if key not in seen:
                seen.add(key)
                yield key.decode(), Failure.load(data)

    def count_listed(self) -> int:
        count: Any = self._script.client.hlen(self._script.names.failures)
        return int(count)

    def unlisted(self) -> dict[str, int]:
        """How many failures of each reason were only counted, as the list was full."""
        counts: Any = self._script.client.hgetall(self._script.names.unlisted)
        return {reason.decode(): int(count) for reason, count in counts.items()}

    def commonest_reasons(self, limit: int) -> list[tuple[str, int]]:
        """Listed or not, without a scan. Those that the first release stored are not in it."""
        client, key = self._script.client, self._script.names.failure_reasons
        found: Any = client.zrevrange(key, 0, limit - 1, withscores=True)
        return [(reason.decode(), int(count)) for reason, count in found]

    def count_files(self) -> int:
        client, key = self._script.client, self._script.names.failure_reasons
        return sum(int(count) for _, count in client.zscan_iter(key, f"{FILE_PREFIX}*"))

    def count_of(self, reason: str) -> int:
        count: Any = self._script.client.zscore(self._script.names.failure_reasons, reason)
        return int(count or 0)

    def are_being_retried(self) -> bool:
        return bool(self._script.client.exists(self._script.names.retried_failures))

    def retry(self, ids: Sequence[str]) -> int:
        batches = (ids[i : i + _BATCH] for i in range(0, len(ids), _BATCH))
        return sum(self._script.run("crawl/retry", ids=batch) for batch in batches)


def matches(reason: str, wanted: str | None) -> bool:
    return wanted is None or wanted.lower() in reason.lower()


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
