"""Runs the spider's own start requests, on the one worker that Redis chose for that."""

from __future__ import annotations

import logging

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred

from ...store.crawl.records import START_ERRORS
from ...store.crawl.results import Result
from ..compat.engine import Engine
from ..compat.scraper import item_source
from ..compat.start import StartRequests
from .claims import Claim, Claims
from .tracker import Tracker

# A long start() pauses after this many outputs until they are sent, which bounds memory.
MAX_UNSENT = 2000

logger = logging.getLogger("fleet")


class Starter:
    def __init__(self, crawler: Crawler, engine: Engine, claims: Claims, tracker: Tracker) -> None:
        self._engine, self._claims, self._tracker = engine, claims, tracker
        self._requests = StartRequests(crawler)
        self._waiting: list[Deferred[None]] = []
        self.claim: Claim | None = None

    def begin(self, claim_id: str) -> None:
        self.claim = Claim(claim_id, url="start()")
        self._claims.held.add(self.claim)
        deferred_from_coro(self._run(self.claim))

    def resume(self, *, work_is_waiting: bool) -> None:
        is_due = not (work_is_waiting and self._requests.are_lazy)
        if is_due and len(self._claims.outbox) < MAX_UNSENT:
            waiting, self._waiting = self._waiting, []
            for deferred in waiting:
                deferred.callback(None)

    async def _run(self, claim: Claim) -> None:
        sent = 0
        item_source.set(claim)
        try:
            async for output in await self._requests.outputs():
                if claim not in self._claims.held or self._engine.is_closing:
                    return  # Another worker will run start() again from the top.
                if isinstance(output, Request):
                    self._tracker.schedule(output, claim)
                elif output is not None:
                    await self._requests.process_item(output)
                sent += 1
                if sent % MAX_UNSENT == 0:
                    self._waiting.append(Deferred())
                    await maybe_deferred_to_future(self._waiting[-1])
        except CloseSpider as closing:
            self._claims.fail_as_closed(claim, closing.reason)
            self._claims.finish(claim)  # First, as an older Scrapy may close at once.
            self._engine.close(closing.reason)
        except Exception as error:
            logger.exception("Error while reading start requests")
            self._claims.outbox.add(Result.increment(START_ERRORS).under(claim.id))
            claim.fail(f"start raised {type(error).__name__}", error)
        self._claims.finish(claim)
