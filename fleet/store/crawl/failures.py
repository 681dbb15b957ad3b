"""The seeds and requests that failed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..record import Record
from .script import CrawlScript

# Begins the reason for a file or an image, which keeps those apart from pages.
FILE_PREFIX = "file: "
# The crawl's counter of the failed pages that were put back.
RETRIED = "retried"
_BATCH = 500


@dataclass(frozen=True)
class Failure(Record):
    """`reason` is short, to group by. `stored` has digests of what it yielded before failing."""

    url: str
    reason: str
    detail: str
    host: str
    job: str
    time: float
    retryable: bool = True
    stored: list[str] = field(default_factory=list)
    referrer: str | None = None


class Failures:
    def __init__(self, script: CrawlScript) -> None:
        self._script = script

    def listed(self) -> Iterator[tuple[str, Failure]]:
        seen = set()  # A scan may give an entry twice.
        for key, data in self._script.client.hscan_iter(self._script.names.failures, count=_BATCH):
            if key not in seen:
                seen.add(key)
                yield key.decode(), Failure.load(data)

    def unlisted(self) -> dict[str, int]:
        """How many failures of each reason were only counted, as the list was full."""
        counts: Any = self._script.client.hgetall(self._script.names.unlisted)
        return {reason.decode(): int(count) for reason, count in counts.items()}

    def commonest_reasons(self, limit: int) -> list[tuple[str, int]]:
        """Listed or not, without a scan. Workers of the first release add nothing to these."""
        client, key = self._script.client, self._script.names.failure_reasons
        found: Any = client.zrevrange(key, 0, limit - 1, withscores=True)
        return [(reason.decode(), int(count)) for reason, count in found]

    def count_files(self) -> int:
        client, key = self._script.client, self._script.names.failure_reasons
        return sum(int(count) for _, count in client.zscan_iter(key, f"{FILE_PREFIX}*"))

    def are_being_retried(self) -> bool:
        return bool(self._script.client.exists(self._script.names.retried_failures))

    def retry(self, ids: Sequence[str]) -> int:
        batches = (ids[i : i + _BATCH] for i in range(0, len(ids), _BATCH))
        return sum(self._script.run("crawl/retry", ids=batch) for batch in batches)


def matches(reason: str, wanted: str | None) -> bool:
    return wanted is None or wanted.lower() in reason.lower()
