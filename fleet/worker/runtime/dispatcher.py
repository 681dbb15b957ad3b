"""Starts a claim: makes its request for the engine, or parks it if its site must wait."""

from __future__ import annotations

from typing import Any

from scrapy import Request

from .incoming import request_from_queue, requests_from_seed
from .ledger import Claim, Ledger
from .sites import Sites
from .tracker import Tracker


class Dispatcher:
    """A seed's one unfiltered request runs under the seed's claim. Others go to the queue."""

    def __init__(
        self, spider: Any, queue: Any, ledger: Ledger, tracker: Tracker, sites: Sites
    ) -> None:
        self._spider = spider
        self._queue = queue
        self._ledger = ledger
        self._tracker = tracker
        self._sites = sites
        self.lone_seed_request: Request | None = None

    def start(self, claim: Claim) -> Request | None:
        """None if the claim leaves nothing to download."""
        request = self._start_seed(claim) if claim.is_seed else self._start_request(claim)
        if request is None:
            self._ledger.finish(claim)
        return request

    def _start_request(self, claim: Claim) -> Request | None:
        request = request_from_queue(claim, self._queue)
        if request is None or self._park(claim, request):
            return None
        self._tracker.begin(claim, request)
        self._spider.crawler.stats.inc_value("scheduler/dequeued/redis")
        return request

    def _start_seed(self, claim: Claim) -> Request | None:
        requests = requests_from_seed(claim, self._spider)
        lone = requests[0] if len(requests) == 1 and requests[0].dont_filter else None
        if lone and self._park(claim, lone):
            return None
        self.lone_seed_request = lone
        for request in requests:
            self._tracker.schedule(request, claim)
        self.lone_seed_request = None
        if not claim.has_children:
            claim.fail("seed ignored", "dropped before it was scheduled, as offsite requests are")
        return lone if lone in self._tracker.running else None

    def _park(self, claim: Claim, request: Request) -> bool:
        """Work for a limited site waits in Redis, which gives it out again as turns come near."""
        site = self._sites.limited(request)
        if site is None or (claim.was_parked and not self._sites.pause_left(site)):
            return False
        self._ledger.park(claim, site)
        return True
