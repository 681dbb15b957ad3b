"""Turns a claim into a request for the engine. A bad seed or queue entry fails only itself."""

import logging
from collections.abc import Iterable
from typing import Any

from scrapy import Request

from ...store.crawl.failures import SITE_BUDGET
from ..compat.downloader import reset_attempts
from ..compat.redis_spider import decode_request
from .claims import STORED_BEFORE, Claim, Claims
from .exclusions import Excluder
from .pace import Pace
from .sites import Sites, site_of
from .tracker import Tracker

logger = logging.getLogger("fleet")


class Dispatcher:
    """A seed usually makes one `dont_filter` request. That is the `lone_seed_request`, which skips
    the queue and runs under the seed's claim. Any other requests from a seed are queued."""

    def __init__(
        self,
        queue: Any,
        claims: Claims,
        tracker: Tracker,
        sites: Sites,
        pace: Pace,
        excluder: Excluder,
    ) -> None:
        self._spider, self._queue = queue.spider, queue
        self._claims, self._tracker, self._sites = claims, tracker, sites
        self._pace, self._excluder = pace, excluder
        self._has_budget = bool(self._spider.crawler.settings.getint(SITE_BUDGET))
        self.lone_seed_request: Request | None = None

    def start(self, claim: Claim) -> Request | None:
        """Returns None if the claim leaves nothing to download."""
        request = self._start_seed(claim) if claim.is_seed else self._start_request(claim)
        if request is None:
            self._claims.finish(claim)
        return request

    def url_of(self, claim: Claim) -> str:
        """Works without building the request, which may fail."""
        if claim.is_seed:
            return claim.payload.decode(errors="replace")
        try:
            return str(self._queue.serializer.loads(claim.payload)["url"])
        except Exception:
            return "(unreadable)"

    def _start_request(self, claim: Claim) -> Request | None:
        try:
            request = self._load(claim)
        except Exception as error:  # Such as a callback that this release no longer has.
            claim.url = self.url_of(claim)
            logger.error("Cannot load the queued request for %s: %s", claim.url, error)
            claim.fail("cannot be loaded", f"{type(error).__name__}: {error}")
            return None
        if request is None:
            return None
        carried = request.meta.pop(STORED_BEFORE, [])
        claim.stored_before = claim.stored_before or carried
        if claim.is_retry:
            reset_attempts(request)
        if self._park(claim, request):
            return None
        self._tracker.begin(claim, request)
        self._spider.crawler.stats.inc_value("scheduler/dequeued/redis")
        return request

    def _load(self, claim: Claim) -> Request | None:
        request: Request = decode_request(self._queue, claim.payload)
        return request

    def _start_seed(self, claim: Claim) -> Request | None:
        spider, claim.url = self._spider, self.url_of(claim)
        try:
            made = spider.make_request_from_data(spider.server.get_encoder().decode(claim.payload))
            requests = list(made) if isinstance(made, Iterable) else [made] if made else []
            if not all(isinstance(request, Request) for request in requests):
                raise TypeError("make_request_from_data gave something other than requests")
        except Exception as error:
            logger.error("Bad seed %.200r", claim.payload, exc_info=True)
            claim.fail("bad seed", f"{type(error).__name__}: {error}")
            return None
        if not requests:
            claim.fail("bad seed", "make_request_from_data made no request of it")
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
        """Returns True if the request is not to be sent now. Redis can only guess at a site and a
        download slot, so work that it guessed wrong may have to go to another line."""
        sites, site, slot = self._sites, site_of(request), self._pace.slot_name(request)
        is_from_its_line, claim.site = claim.was_parked and claim.site == site, site
        if self._excluder.drops_claimed(claim, request):
            return True
        if not is_from_its_line:
            claim.fails_as = ""
        elif claim.fails_as:
            return False
        if claim.is_probe and is_from_its_line:
            sites.end_pause(site)  # This worker's clock may lag.
            return False
        is_held = sites.limited(request) and (not is_from_its_line or sites.pause_left(site))
        # Only a site's own line counts a request against its budget.
        is_held = is_held or (self._has_budget and not is_from_its_line)
        if not is_held and (slot == claim.slot or self._pace.has_room_for(request)):
            return False
        self._claims.hand_back(claim, park_for=site, slot="" if slot == site else slot)
        return True
