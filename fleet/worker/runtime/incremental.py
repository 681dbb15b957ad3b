"""Gives a request the page that the last run kept, if its site says that this has not changed.

The page enters where the site's answer would, so every middleware sees the 200 of a full crawl. It
is read before the site is asked, so a 304 never finds it gone.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from http import HTTPStatus
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

from ...redaction import MASK
from ...storage import StorageError
from ...storage.pages import Entry, KeptPages, Key, Page
from ...storage.previous import Found, PreviousPages
from ...store.crawl.results import WorkResult
from ...store.project.trust import SAVED_BYTES, UNCHANGED, Trust
from ..compat.components import add_component
from ..compat.downloader import is_for_robots_txt, replace_download
from ..compat.engine import Engine
from ..job import Job
from .auditor import Auditor, Outputs, OutputWatch
from .claims import Claim, Claims
from .recording import Recorder
from .sites import UNSENT, site_of
from .tracker import Tracker
from .validators import (
    conditions_of,
    confirms,
    freshened,
    has_same_validator,
    lastmods_in,
    may_be_personal,
    variant_of,
)

# The meta key that brings a sitemap's `lastmod` to whichever worker takes the request.
_LASTMOD = "_fleet_lastmod"
_NEAREST_THE_SPIDER = 200_000
_READERS = 8
# Storage that hangs may take up a tenth of the run's time.
_REST_PER_FAILURE = 10
# Any other status may be the site's trouble, and says nothing of the page.
_GONE_OR_MOVED = (301, 302, 303, 307, 308, 404, 410)

logger = logging.getLogger("fleet")


@dataclass
class Visit:
    """One request's. The page that was `found` for it is `kept`.

    If the site calls that unchanged, it `is_trusted`, or else it `is_checked` by a download.
    `conditions` are the headers to send, until the site has answered.
    """

    key: Key
    lastmod: str
    found: Found | None = None
    kept: Page | None = None
    conditions: Mapping[bytes, bytes] = field(default_factory=dict)
    is_not_modified: bool = False
    is_trusted: bool = False
    is_checked: bool = False
    outputs: Outputs = field(default_factory=Outputs)
    lists: Mapping[str, str] | None = None  # Each URL's `lastmod`, if the page is a sitemap.


class Incremental:
    """With no `trust`, as on the first night, it only notes what the next run needs."""

    @classmethod
    def install(cls, settings: BaseSettings) -> None:
        add_component(settings, "SPIDER_MIDDLEWARES", OutputWatch, _NEAREST_THE_SPIDER)

    def __init__(
        self, crawler: Crawler, job: Job, claims: Claims, tracker: Tracker, run_id: str | None
    ) -> None:
        self._claims, self._tracker, self._engine = claims, tracker, Engine(crawler)
        self._recorder = Recorder(crawler, job.secrets)
        self._max_size = crawler.settings.getint("DOWNLOAD_MAXSIZE")
        self._visits: dict[Request, Visit] = {}
        self._previous: PreviousPages | None = None
        OutputWatch.outputs_of = self._outputs_of
        run = job.despite_outage(partial(job.store.runs.find, run_id)) if run_id else None
        if run and run.trust:
            self._open(crawler, job, run.trust, trusts_any=run.may_fetch_again)

    def _open(self, crawler: Crawler, job: Job, trust: Trust, *, trusts_any: bool) -> None:
        self._auditor = Auditor(trust, self._claims.outbox.add, trusts_any=trusts_any)
        self._has_same_inputs = trust.has_same_inputs
        # One thread keeps a lone worker's requests in their order.
        self._readers = ThreadPoolExecutor(1 if job.is_lone else _READERS, "fleet-incremental")
        self._rests_until = 0.0
        pages = KeptPages(job.store, job.storage, trust.crawl, trust.run)
        crawler.signals.connect(self._close, signals.engine_stopped)
        replace_download(crawler, self._download)
        try:
            self._previous = job.despite_outage(partial(PreviousPages, pages))
        except StorageError as error:
            logger.warning("Every page is fetched in full. %s", error)

    def _close(self) -> None:
        self._readers.shutdown(wait=False, cancel_futures=True)

    # A request's way

    def note_listed(self, request: Request, parent: Claim | None) -> None:
        """For a new request, before it is queued."""
        if not (parent and parent.download and (visit := parent.download.visit)):
            return
        if visit.lists is None:
            result = parent.download.result
            body = getattr(result, "body", b"") if isinstance(result, Response) else b""
            visit.lists = lastmods_in(body)
        if lastmod := visit.lists.get(request.url):
            request.meta[_LASTMOD] = lastmod
            if self._previous and self._auditor.trusts(site_of(request)):
                found = self._previous.of(self._recorder.key_of(request))
                if found and found.entry.lastmod == lastmod and not found.is_audited:
                    request.meta[UNSENT] = True

    def begin(self, request: Request, key: Key) -> Visit | None:
        request.meta.pop(UNSENT, None)
        if is_for_robots_txt(request):
            return None
        visit = self._visits[request] = Visit(key, request.meta.pop(_LASTMOD, ""))
        return visit

    def end(self, request: Request) -> None:
        self._visits.pop(request, None)

    async def _download(self, request: Request, send: Callable[[], Awaitable[Any]]) -> Any:
        if (visit := self._visits.get(request)) is None:
            return await send()
        read: Deferred[Any] = Deferred()
        self._engine.when_done(self._readers.submit(self._read, visit), read.callback)
        await maybe_deferred_to_future(read)
        found, kept = visit.found, self._as_answer(visit, request)
        if not (found and kept and self._previous):
            return await send()
        is_personal = may_be_personal(request, kept, has_signed_in=self._previous.has_posts)
        if is_personal and not self._has_same_inputs:
            return await send()
        is_listed = bool(visit.lastmod) and visit.lastmod == found.entry.lastmod and not is_personal
        if not self._auditor.trusts(site_of(request)):  # This shows whether it still lies.
            response = await send()
            visit.is_checked = is_listed or bool(has_same_validator(response, kept))
            return response
        if not is_listed:
            visit.conditions = conditions_of(kept, by_date=not is_personal)
            response = await send()
            if not visit.is_not_modified:
                return response
            if not confirms(response, kept):
                return await send()
            kept = freshened(kept, response)
        if found.is_audited:
            visit.is_checked = True
            return await send()
        visit.is_trusted = self._auditor.has_trusted = True
        request.meta.setdefault("download_slot", site_of(request))
        request.meta.setdefault("download_latency", 0.0)
        return kept

    def before_sending(self, request: Request) -> None:
        """The request has the headers only while it is sent, so nothing can copy them."""
        if visit := self._visits.get(request):
            request.headers.update(visit.conditions)

    def after_sending(self, request: Request, response: Response | None) -> None:
        if not ((visit := self._visits.get(request)) and visit.conditions):
            return
        for name in visit.conditions:
            request.headers.pop(name, None)
        visit.conditions = {}
        if response is not None and response.status == HTTPStatus.NOT_MODIFIED:
            # AutoThrottle is next, and lowers its delay for no other status.
            visit.is_not_modified, response.status = True, 200

    def caching(self, request: Request, response: Response, store: Callable[[], None]) -> None:
        """If the site has lied, the HTTP cache must not give the next attempt the same page."""
        if not ((visit := self._visits.get(request)) and visit.is_trusted):
            store()

    def _as_answer(self, visit: Visit, request: Request) -> Response | None:
        """The kept page, if it is what the site sent for such a request."""
        found, page = visit.found, visit.kept
        if not (found and found.entry.variant and page and page.reply) or found.was_repeated:
            return None
        if page.url != self._recorder.hide(request.url):  # A fingerprint may leave a part out.
            return None
        if 0 < request.meta.get("download_maxsize", self._max_size) < len(page.reply.body):
            return None
        kept = self._recorder.response_of(page, page.reply, request)
        headers = (each for name, each in kept.headers.items() if name.title() != b"Set-Cookie")
        is_masked = any(MASK.encode() in value for values in headers for value in values)
        variant = variant_of(request, kept, has_jars=self._recorder.has_jars)
        return None if is_masked or variant != found.entry.variant else kept

    def _read(self, visit: Visit) -> None:
        began = time.monotonic()
        try:
            if self._previous and began >= self._rests_until:
                visit.found = self._previous.of(visit.key)
                visit.kept = visit.found and self._previous.read(visit.found.entry)
        except Exception as error:
            if not self._rests_until:
                is_expected = isinstance(error, StorageError)
                logger.warning(
                    "Some pages are fetched in full. %s", error, exc_info=not is_expected
                )
            self._rests_until = began + _REST_PER_FAILURE * (time.monotonic() - began)

    def _outputs_of(self, response: object) -> Outputs:
        claim = self._tracker.claim_of(response)
        visit = claim and claim.download and claim.download.visit
        return visit.outputs if visit else Outputs()

    # Its end

    def recorded(
        self, visit: Visit, entry: Entry, page: Page, claim: Claim | None
    ) -> tuple[Entry, Page, list[WorkResult]]:
        """What to keep of it, and what to count. One that the project awaited has no claim."""
        has_outputs = claim is not None and claim.scraping_since is not None
        page = replace(page, outputs=visit.outputs if has_outputs else None)
        found, kept, reply = visit.found, visit.kept, page.reply
        # It may be the site's "try again later", which would then stand until `lastmod` changes.
        is_newly_empty = page.outputs == {} and not (kept and kept.outputs == {})
        if entry.failed or entry.why or is_newly_empty:
            entry = entry._replace(lastmod="")
        if not (found and kept and kept.reply and reply):
            return entry, page, []
        is_same = (reply.status, reply.body) == (kept.reply.status, kept.reply.body)
        if is_same and page.outputs is not None and kept.outputs is not None:
            self._auditor.learn(kept.outputs, page.outputs)
        elif visit.is_checked and not is_same:
            self._audit(entry.url, kept, page, is_awaited=claim is None)
        if not (is_same and reply.status == HTTPStatus.OK):
            return entry, page, []
        entry, counts = entry._replace(body_at=found.body_at), []
        if claim:
            counts.append(WorkResult.increment(UNCHANGED))
        if visit.is_trusted:
            entry = entry._replace(age=found.entry.age + 1, sent_size=found.entry.sent_size)
            counts.append(WorkResult.increment(SAVED_BYTES, max(entry.sent_size, 1)))
        return entry, page, counts

    def _audit(self, url: str, kept: Page, page: Page, *, is_awaited: bool) -> None:
        status = page.reply.status if page.reply else None
        if status in _GONE_OR_MOVED or (status == HTTPStatus.OK and is_awaited):
            self._auditor.condemn(url)
        elif status == HTTPStatus.OK and page.outputs is not None:
            self._auditor.compare(url, kept.outputs, page.outputs)

    def flush(self) -> None:
        if self._previous:
            self._auditor.judge(is_last_chance=True)
