"""New requests on their way to the shared queue, in Scrapy-Redis's own form."""

from __future__ import annotations

import logging
from collections.abc import Hashable
from typing import Any

from scrapy import Request
from scrapy_redis.dupefilter import RFPDupeFilter

from ...store.crawl.lease import Result
from .ledger import Claim, Ledger
from .seen import Seen

logger = logging.getLogger("fleet")


class Outgoing:
    def __init__(self, ledger: Ledger, queue: Any, dupefilter: Any) -> None:
        self._ledger = ledger
        self._queue = queue
        self._dupefilter = dupefilter
        self._by_url = type(dupefilter).request_fingerprint is RFPDupeFilter.request_fingerprint
        self.seen = Seen()

    def add(self, request: Request, parent: Claim | None, *, is_start: bool) -> bool:
        """False for a request that is known to be a repeat, or that can't be serialized."""
        key = None if request.dont_filter else self._key(request)
        if key is not None and key in self.seen:
            self._dupefilter.log(request, self._queue.spider)
            return False
        try:
            payload = self._queue._encode_request(request)
        except Exception as error:
            logger.error("Cannot serialize %s: %s", request, error)
            self._ledger.record_lost(request.url, "cannot be serialized", error)
            return False

        fingerprint = "" if key is None else self._dupefilter.request_fingerprint(request)
        if parent and is_start:
            self._ledger.send(
                Result("start_request", parent.id, fingerprint, -request.priority, payload)
            )
        elif key is None:
            self._ledger.commit_with(parent, Result("request", "", "", -request.priority, payload))
        else:
            # The dupefilter makes this safe to send twice, so it need not wait for its parent.
            self._ledger.send(Result("request", "", fingerprint, -request.priority, payload))
            self.seen.add(key)
        return True

    def is_repeat(self, request: Request) -> bool:
        return not request.dont_filter and self._key(request) in self.seen

    def _key(self, request: Request) -> Hashable:
        """The URL stands in for the stock fingerprint, which is slow to compute."""
        if self._by_url and request.method == "GET" and not request.body:
            return request.url
        fingerprint: Hashable = self._dupefilter.request_fingerprint(request)
        return fingerprint
