"""Tells Redis of refusals and recoveries, from a thread, and brings its verdicts back."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from redis import RedisError
from scrapy.settings import BaseSettings

from ...store.client.connection import is_outage
from ...store.crawl.politeness import (
    GIVE_UP_SECONDS,
    GIVE_UP_SETTING,
    WHOLE_CRAWL,
    Refusal,
    Rests,
    Verdict,
)
from ..compat.engine import Engine
from ..job import Job

# Scrapyd starts a job up to 5 s late, so at first some hosts have no worker yet.
_STARTING_SECONDS = 15
# A worker may be cut off until its first answer, and after this many refusals with none.
_REFUSALS_TO_DOUBT = 20

logger = logging.getLogger("fleet")


class Reporter:
    """These calls are rare and need an answer, so they don't travel with the syncer's."""

    def __init__(
        self,
        job: Job,
        spider: str,
        rests: Rests,
        settings: BaseSettings,
        engine: Engine,
        hurry: Callable[[], None],
    ) -> None:
        self._job, self._spider, self._rests = job, spider, rests
        self._engine, self._hurry = engine, hurry
        self._give_up_after = settings.getfloat(GIVE_UP_SETTING, GIVE_UP_SECONDS)
        self._thread = ThreadPoolExecutor(1, "fleet-reporter")
        self._started = time.monotonic()
        self._refusals_in_a_row = _REFUSALS_TO_DOUBT

    def note_answer(self) -> None:
        self._refusals_in_a_row = 0

    def refused(
        self, site: str, refusal: Refusal, then: Callable[[Verdict], None], **evidence: bool
    ) -> None:
        """See Rests.report for the evidence."""
        self._refusals_in_a_row += 1
        may_be_cut_off = site != WHOLE_CRAWL and self._refusals_in_a_row > _REFUSALS_TO_DOUBT

        def report() -> Verdict:
            return self._rests.report(
                site,
                self._job.host,
                refusal,
                may_be_cut_off=may_be_cut_off,
                give_up_after=self._give_up_after,
                expected_hosts=self._expected_hosts(),
                **evidence,
            )

        def answered(verdict: Verdict | None) -> None:
            name = "the crawl" if site == WHOLE_CRAWL else site
            if verdict == "rest":
                logger.info("Resting %s: %s", name, refusal.reason)
            elif verdict == "give up":
                logger.error("Giving up on %s: %s", name, refusal.reason)
            then(verdict or "rest")  # Without Redis, putting the requests back loses nothing.

        self._call(report, answered)

    def proxy_refused(self, site: str, proxy: str, refusal: Refusal) -> None:
        logger.info("Resting the proxy %s for %s: %s", proxy, site, refusal.reason)
        self._call(partial(self._rests.note_proxy, site, self._job.host, proxy, refusal))

    def recovered(self, site: str, proxy: str = "") -> None:
        self._call(partial(self._rests.end, site, self._job.host, proxy))

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _expected_hosts(self) -> tuple[str, ...]:
        if self._job.run or time.monotonic() - self._started > _STARTING_SECONDS:
            return ()
        desired = self._job.store.spiders.desired_states().get(self._spider)
        return tuple(desired.started_hosts) if desired else ()

    def _call(self, action: Callable[[], Any], then: Callable[[Any], None] | None = None) -> None:
        def finish(call: Future[Any]) -> None:
            if (error := call.exception()) is None:
                verdict = call.result()
            elif isinstance(error, RedisError) and is_outage(error):
                verdict = None
            else:
                logger.error("Could not report a refusal", exc_info=error)
                verdict = "proceed"
            if then:
                then(verdict)
            self._hurry()  # The next answer brings the change to the holds.

        def done(call: Future[Any]) -> None:
            if not call.cancelled():
                self._engine.call_from_thread(partial(finish, call))

        self._thread.submit(action).add_done_callback(done)
