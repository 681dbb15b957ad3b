"""Chooses the downloads to keep, and commits each with its request. With `keep_pages` that is all
of them, and otherwise a few samples of what went wrong."""

from __future__ import annotations

import logging
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from redis import RedisError
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.settings import BaseSettings

from ...storage.backends import TIMEOUT_SECONDS
from ...storage.pages import (
    FLUSH_SECONDS,
    LACKS,
    MAX_BACKLOG,
    OF_BORROWERS,
    OF_SAMPLES,
    OF_THE_REST,
    Entry,
    Key,
    Page,
    PageWriter,
    listed_url,
)
from ...store.crawl.coverage import CUT, FILLED
from ...store.crawl.kept import Keeping, Sample, keeps_all
from ...store.crawl.results import WorkResult
from ..compat.browser import METHOD_RESULTS, PAGE_METHODS, method_results
from ..compat.components import add_component
from ..compat.downloader import (
    downloader_middlewares,
    is_for_robots_txt,
    order_of,
    with_body_in_memory,
    wrap_fetch,
)
from ..extensions.items import ItemFields
from ..job import Job
from .claims import Claim, Claims
from .incremental import Incremental, Visit
from .recording import Call, Recorder, caller_of, filled_by, step_of
from .tracker import Tracker
from .validators import conditions_of, cookies_set_by, is_past, variant_of

# For each run, among all of its workers.
MAX_SAMPLES: dict[Sample, int] = {"failed": 20, "lacking": 10, "empty": 3}
MAX_SAMPLES_PER_FIELD = 3
MAX_SAMPLE_BYTES = 5_000_000
# As many as a trial may replay, which compares their items' fields.
PAGES_WITH_FIELDS = 1000
_FOLLOWS = "_fleet_follows"
_NEAREST_THE_SITE = 1_000_000
_CLOCK_SECONDS = 60

logger = logging.getLogger("fleet")


@dataclass
class Download:
    """A request's `answer` came to the downloader middlewares, and its `result` came out of them.

    With `keep_pages`, its `key` and `call` are made at once. Otherwise they are hardly ever needed.
    """

    request: Request
    key: Key | None = None
    ended: float = 0
    caller: str = ""
    step: str = ""
    is_first: bool = False
    was_sent: bool = False
    is_encoded: bool = False
    sent_size: int = 0
    variant: str = ""
    visit: Visit | None = None
    answer: Response | BaseException | None = None
    result: object = None
    call: Call | tuple[bytes, list[str]] = (b"", [])


class AnswerWatch:
    """The downloader middleware nearest the site. It also sees what the HTTP cache, or a middleware
    that drives a browser, gives in the site's place."""

    def __init__(self) -> None:
        self.downloads: dict[Request, Download] = {}

    def process_response(self, request: Request, response: Response, spider: Any = None) -> Any:
        if (download := self.downloads.get(request)) and download.answer is None:
            download.answer, download.sent_size = response, len(getattr(response, "body", ""))
            download.is_encoded = b"Content-Encoding" in response.headers
        return response

    def process_exception(self, request: Request, exception: Exception, spider: Any = None) -> None:
        if (download := self.downloads.get(request)) and not isinstance(exception, IgnoreRequest):
            download.answer = exception


class DecodingWatch:
    """Just outside Scrapy's decompression, so that reading a page needs no Brotli or Zstandard."""

    downloads: dict[Request, Download]

    def process_response(self, request: Request, response: Response, spider: Any = None) -> Any:
        if (download := self.downloads.get(request)) and download.is_encoded:
            download.answer = response
        return response


class RedisClock:
    """Orders the requests of all workers, whatever their hosts' clocks say."""

    def __init__(self, job: Job) -> None:
        self._store, self._offset, self._latest = job.store, 0.0, 0.0
        job.despite_outage(self._set)
        job.metrics.append(self._set_if_due)

    def now(self) -> float:
        self._latest = round(max(self._latest + 1e-6, time.monotonic() + self._offset), 6)
        return self._latest

    def _set(self) -> None:
        """Redis read its clock before the answer came, so the largest offset is the truest."""
        self._offset = max(self._store.now() - time.monotonic() for _ in range(3))
        self._due = time.monotonic() + _CLOCK_SECONDS

    def _set_if_due(self) -> dict[str, Any]:
        if time.monotonic() >= self._due:
            with suppress(RedisError):
                self._set()
        return {}


class Keeper:
    @classmethod
    def install(cls, settings: BaseSettings) -> None:
        add_component(settings, "DOWNLOADER_MIDDLEWARES", AnswerWatch, _NEAREST_THE_SITE)
        if (order := order_of(settings, "HttpCompressionMiddleware")) is not None:
            add_component(settings, "DOWNLOADER_MIDDLEWARES", DecodingWatch, order - 0.001)

    def __init__(
        self,
        crawler: Crawler,
        job: Job,
        claims: Claims,
        tracker: Tracker,
        keeping: Keeping,
        incremental: Incremental | None,
    ) -> None:
        assert crawler.spider
        self._incremental = incremental
        self._job, self._crawl = job, job.crawl_id(crawler.spider.name)
        self._outbox, self._running = claims.outbox, tracker.running
        self._claims, self._tracker, self._fields = claims, tracker, ItemFields()
        self._recorder, self._clock = Recorder(crawler, job.secrets), RedisClock(job)
        self._keeps_all = keeps_all(crawler.settings)
        self._downloads: dict[Request, Download] = {}
        self._writers: dict[str, PageWriter] = {}
        self._has_warned, self._patience = False, TIMEOUT_SECONDS
        self._begin(keeping)
        for middleware in downloader_middlewares(crawler):
            if isinstance(middleware, AnswerWatch | DecodingWatch):
                middleware.downloads = self._downloads
        wrap_fetch(crawler, self._fetching, self._fetched)
        claims.keep_page = self._committing

    def _begin(self, keeping: Keeping) -> None:
        for writer in self._writers.values():
            writer.close()
        self._keeping, self._writers = keeping, {}
        self._sampled, self._by_field = Counter(keeping.sampled), Counter[str]()
        # Until a page has given an item, the first ones wait to be samples of a run without any.
        self._itemless: list[Download] | None = None if self._keeps_all else []

    def follow(self, keeping: Keeping) -> None:
        """A lasting crawl's workers may outlive a run."""
        if keeping.run != self._keeping.run:
            self._begin(keeping)
        self._sampled |= Counter(keeping.sampled)
        for kind, writer in self._writers.items():
            writer.flush(older_than=0 if kind == OF_SAMPLES else FLUSH_SECONDS)

    @property
    def is_writing(self) -> bool:
        """Any thread may ask."""
        return any(writer.is_writing for writer in self._writers.values())

    def flush(self) -> None:
        """For when the crawl has no more work, or this worker closes."""
        if self._incremental:
            self._incremental.flush()
        if self._itemless:
            for download in self._itemless:
                self._outbox.add(*self._keep(download, sample="empty", why="no items")[1])
            self._itemless = None
        for writer in self._writers.values():
            writer.flush()

    def wait(self) -> None:
        """Storage that hangs holds up a closing worker once, and no longer than one write."""
        deadline = time.monotonic() + self._patience
        for writer in self._writers.values():
            writer.wait(max(0, deadline - time.monotonic()))
        if self.is_writing:
            self._patience = 0

    # A download's way

    def note_follower(self, request: Request) -> None:
        """For a queued request that is no seed or start request. Most tell that by their depth."""
        if self._keeps_all and not request.meta.get("depth"):
            request.meta[_FOLLOWS] = True

    def _fetching(self, request: Request) -> Download:
        download = self._downloads[request] = Download(request)
        download.is_first = not (request.meta.pop(_FOLLOWS, False) or request.meta.get("depth"))
        if self._keeps_all:
            with suppress(Exception):  # It is asked for again, and reported then.
                download.key = self._recorder.key_of(request)
                download.caller, download.step = caller_of(request), step_of(request)
        if self._incremental and download.key:
            download.visit = self._incremental.begin(request, download.key)
        return download

    def note_item(self, item: Any) -> None:
        if (claim := self._tracker.claim_of_current_item()) and claim.yielded is not None:
            with suppress(Exception):  # The item is then kept unchecked.
                claim.yielded[self._fields.shape_of(item)] += 1

    def before_sending(self, request: Request) -> None:
        if download := self._downloads.get(request):
            download.was_sent = True

    def after_sending(self, request: Request, response: Any) -> None:
        pass

    def _fetched(self, download: Download, result: object) -> None:
        request, download.result = download.request, result
        self._downloads.pop(request, None)
        if self._incremental:
            self._incremental.end(request)
        if download.answer is None or not self._keeping.run:
            return
        download.ended = self._clock.now()
        if visit := download.visit:
            download.was_sent |= visit.is_trusted  # It stands for what the site would have sent.
            asked_at = download.ended - request.meta.get("download_latency", 0)
            # Only the site can give a cookie's value, so it has to be asked again.
            sets_cookies = isinstance(download.answer, Response) and cookies_set_by(download.answer)
            if sets_cookies or not is_past(visit.lastmod, asked_at):
                visit.lastmod = ""
        if self._keeps_all:
            if request.meta.get("body_file"):  # Its callback may move or remove that.
                answer = download.answer
                download.answer = download.result = with_body_in_memory(answer, MAX_BACKLOG)
                if result is not answer:
                    download.result = with_body_in_memory(result, MAX_BACKLOG)
            download.variant = _variant_of(download, has_jars=self._recorder.has_jars)
        if claim := self._running.get(request):
            claim.download = download
            if self._keeps_all and self._claims.outcomes.total() < PAGES_WITH_FIELDS:
                claim.yielded = Counter()
            if not isinstance(result, Request):
                call = Call(dict(request.cb_kwargs), dict(request.meta))
                if PAGE_METHODS in call.meta:
                    with suppress(Exception):
                        call.meta[METHOD_RESULTS] = method_results(call.meta)
                download.call = self._recorder.pickled(call) if self._keeps_all else call
        elif self._keeps_all:  # Scrapy or the project awaits it, so it has no claim of its own.
            self._outbox.add(*self._keep(download)[1])

    def _committing(self, claim: Claim) -> None:
        download, claim.download = claim.download, None
        if download is None or not self._keeping.run:
            return
        sample, why = self._as_sample(claim, download)
        if sample or self._keeps_all:
            claim.page, results = self._keep(download, claim, sample, why)
            claim.kept = [result.under(claim.id) for result in results]

    def _as_sample(self, claim: Claim, download: Download) -> tuple[Sample | None, str | None]:
        response = download.result if isinstance(download.result, Response) else download.answer
        if claim.shapes:
            self._itemless = None
        # One that went to a `body_file` has no body.
        if not hasattr(response, "body") or not isinstance(response, Response):
            return None, None
        if len(response.body) > MAX_SAMPLE_BYTES:
            return None, None
        if claim.failure:
            return ("failed", claim.failure[0]) if self._has_room("failed") else (None, None)
        if self._keeping.checked and self._has_room("lacking"):
            lacking = {n for shape in claim.shapes for n in _lacking(shape, self._keeping.checked)}
            if any(self._by_field[name] < MAX_SAMPLES_PER_FIELD for name in lacking):
                self._by_field.update(lacking)
                return "lacking", LACKS + ", ".join(sorted(lacking))
        is_wanted = claim.outcome == "succeeded" and self._has_room("empty")
        if is_wanted and self._itemless is not None and len(self._itemless) < MAX_SAMPLES["empty"]:
            # Scrapy counts its own responses against a limit for as long as they are kept.
            answer, result = map(_copy_of, (download.answer, download.result))
            self._itemless.append(replace(download, answer=answer, result=result))
        return None, None

    def _has_room(self, sample: Sample) -> bool:
        return self._sampled[sample] < MAX_SAMPLES[sample]

    def _keep(
        self,
        download: Download,
        claim: Claim | None = None,
        sample: Sample | None = None,
        why: str | None = None,
    ) -> tuple[str, list[WorkResult]]:
        """Returns the page's id, and the results that commit and count it."""
        entry, page, counts = None, None, list[WorkResult]()
        try:
            entry, page = self._recorded(download, claim, why)
            if self._incremental and download.visit:
                entry, page, counts = self._incremental.recorded(download.visit, entry, page, claim)
        except Exception:  # No page is worth a crawl. It is counted as not kept.
            if not self._has_warned:
                self._has_warned = True
                logger.warning("Cannot keep %s", download.request, exc_info=True)
        if sample:  # It outlasts the rest, and so needs a body of its own.
            writer, entry = self._writer(OF_SAMPLES), entry and entry._replace(body_at="")
        else:
            writer = self._writer(OF_BORROWERS if entry and entry.body_at else OF_THE_REST)
        number, most = writer.add(entry, page), 0
        if sample:
            self._sampled[sample] += 1
            most = 0 if self._keeps_all else MAX_SAMPLES[sample]
        result = WorkResult.keep_page(writer.run, writer.name, number, sample or "", most)
        return writer.id_of(number), [result, *counts]

    def _writer(self, kind: str) -> PageWriter:
        if kind not in self._writers:
            job, run = self._job, self._keeping.run or ""
            writer = PageWriter(job.store, job.storage, self._crawl, run, kind)
            self._writers = self._writers | {kind: writer}  # The syncer may be reading the old one.
        return self._writers[kind]

    def _recorded(
        self, download: Download, claim: Claim | None, why: str | None
    ) -> tuple[Entry, Page]:
        recorder, request, call = self._recorder, download.request, download.call
        assert download.answer is not None
        page = recorder.page_of(
            request,
            download.answer,
            download.result,
            recorder.pickled(call) if isinstance(call, Call) else call,
            was_sent=download.was_sent,
        )
        if claim and claim.yielded is not None:
            page = replace(page, filled=filled_by(claim.yielded))
        reply, earlier = page.as_got, request.meta.get("redirect_urls")
        entry = Entry(
            *(download.key or recorder.key_of(request)),
            time=download.ended,
            url=self._listed(request.url),
            method=request.method,
            status=reply.status if reply else None,
            size=len(reply.body) if reply else 0,
            failed=bool(claim and claim.failure),
            is_retry=bool(claim and claim.is_retry),
            why=why and self._job.secrets.excerpt(why, 2000),
            first_url=self._listed(earlier[0]) if earlier else None,
            steady=recorder.steady_fingerprint(request),
            caller=download.caller,
            step=download.step,
            has_claim=claim is not None or why is not None,
            is_unsent=page.is_unsent,
            is_first=bool(download.is_first and claim and not claim.is_retry),
            variant=download.variant,
            lastmod=download.visit.lastmod if download.visit else "",
            sent_size=download.sent_size,
        )
        return entry, page

    def _listed(self, url: str) -> str:
        return listed_url(self._job.secrets.mask(url))


def _copy_of(result: Any) -> Any:
    return result.replace() if isinstance(result, Response) else result


def _variant_of(download: Download, *, has_jars: bool) -> str:
    """Empty unless a later run could ask the site, or its sitemap, whether the page has changed."""
    request, answer, visit = download.request, download.answer, download.visit
    if not (download.was_sent and isinstance(answer, Response)) or is_for_robots_txt(request):
        return ""
    can_ask = (visit and visit.lastmod) or conditions_of(answer)
    return variant_of(request, answer, has_jars=has_jars) if can_ask else ""


@lru_cache(maxsize=256)
def _lacking(shape: str, checked: tuple[str, ...]) -> list[str]:
    lines = shape.split("\n")
    filled = {line[1:] for line in lines if line[:1].lower() == FILLED}
    named = {line[1:] for line in lines}
    return [name for name in checked if name not in filled and (name in named or CUT not in lines)]
