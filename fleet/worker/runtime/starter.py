"""Runs the spider's own start requests, on the one worker that won them for this crawl."""

from __future__ import annotations

import logging

from scrapy import Request
from scrapy.exceptions import CloseSpider
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred

from ..internals import Engine, item_source
from .ledger import Claim, Ledger
from .tracker import Tracker

# A long start() waits here for Redis, which bounds memory and lets the reactor run.
MAX_UNSENT = 2000

logger = logging.getLogger("fleet")


class Starter:
    def __init__(self, engine: Engine, ledger: Ledger, tracker: Tracker) -> None:
        self._engine = engine
        self._ledger = ledger
        self._tracker = tracker
        self._waiting: list[Deferred[None]] = []
        self.claim: Claim | None = None
        engine.drop_start()

    def begin(self, claim_id: str) -> None:
        self.claim = Claim(claim_id, url="start()")
        self._ledger.held.add(self.claim)
        deferred_from_coro(self._run(self.claim))

    def resume(self, *, work_is_waiting: bool) -> None:
        is_due = not (work_is_waiting and self._engine.starts_lazily)
        if is_due and len(self._ledger.outbox) < MAX_UNSENT:
            waiting, self._waiting = self._waiting, []
            for deferred in waiting:
                deferred.callback(None)

    async def _run(self, claim: Claim) -> None:
        sent = 0
        item_source.set(claim)
        try:
            async for output in await self._engine.start_outputs():
                if claim not in self._ledger.held or self._engine.is_closing:
                    return  # The next worker to win it starts from the top.
                if isinstance(output, Request):
                    self._tracker.schedule(output, claim)
                elif output is not None:
                    await self._engine.process_start_item(output)
                sent += 1
                if sent % MAX_UNSENT == 0:
                    self._waiting.append(Deferred())
                    await maybe_deferred_to_future(self._waiting[-1])
        except CloseSpider as closing:
            self._engine.close(closing.reason)
        except Exception as error:
            logger.exception("Error while reading start requests")
            claim.fail(f"start raised {type(error).__name__}", error)
        self._ledger.finish(claim)
