"""Tells --follow when the crawl is done, without holding up the items."""

import time
from concurrent.futures import Future

from redis import RedisError

from fleet.errors import FleetError
from fleet.operations.context import Fleet
from fleet.operations.fanout import in_background
from fleet.operations.keys import reported_crawl
from fleet.operations.wait import wait

_LOOK_SECONDS = 1


class FinishLine:
    def __init__(self, fleet: Fleet, spider: str) -> None:
        self._quiet = Fleet(fleet.inventory, fleet.inventory.hosts)
        self._spider = spider
        self._look: Future[bool] | None = None

    def is_crossed(self) -> bool:
        if self._look and self._look.done() and self._look.result():
            return True
        if self._look is None or self._look.done():
            self._look = in_background(self._is_done)
        return False

    def _is_done(self) -> bool:
        time.sleep(_LOOK_SECONDS)
        try:
            counts = reported_crawl(self._quiet, self._spider).measure()
            # Items alone don't show that a crawl has begun, so one can follow before `start`.
            has_begun = counts.finished or counts.dupefilter
            has_work = counts.seeds or counts.queue or counts.in_flight
            if not counts.at_page_limit and (has_work or not has_begun):
                return False
            return wait(self._quiet, self._spider, timeout=0).outcome != "timeout"
        except (RedisError, FleetError):
            return False
