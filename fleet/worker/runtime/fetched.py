"""What a run's lone worker has fetched. Its dupefilter ends with it, so without this record, the
job that retries its failures would follow their links through the whole site again."""

import hashlib
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler

from ...store.crawl.results import Result
from ..job import Job
from .claims import Outbox

# Among a million pages, two are taken for one in about one of 40 million runs.
DIGEST_BYTES = 8
_BYTES_PER_ENTRY = 10_000 * DIGEST_BYTES


class Fetched:
    def __init__(self, crawler: Crawler, job: Job, key: str, outbox: Outbox) -> None:
        self._job, self._key, self._outbox = job, key, outbox
        self._fingerprinter: Any = crawler.request_fingerprinter
        self._unsent = bytearray()
        self._earlier: set[bytes] = set()

    def load(self) -> None:
        entries: Any = self._job.store.client.lrange(self._key, 0, -1)
        self._earlier = {
            entry[i : i + DIGEST_BYTES]
            for entry in entries
            for i in range(0, len(entry), DIGEST_BYTES)
        }

    def by_earlier_job(self, request: Request) -> bool:
        if request.dont_filter or not self._earlier:
            return False
        return self._digest(request) in self._earlier

    def add(self, request: Request) -> None:
        if not request.dont_filter:
            self._unsent += self._digest(request)
            if len(self._unsent) >= _BYTES_PER_ENTRY:
                self.flush()

    def flush(self) -> None:
        if self._unsent:
            self._outbox.add(Result.item(self._key, bytes(self._unsent)))
            self._unsent.clear()

    def _digest(self, request: Request) -> bytes:
        fingerprint = self._fingerprinter.fingerprint(request)
        return hashlib.blake2b(fingerprint, digest_size=DIGEST_BYTES).digest()
