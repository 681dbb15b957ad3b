"""Answers a replay's requests with the pages that another run kept.

A page enters where the site's answer would, but ahead of the download slots. So the project's
middlewares see it as they did, and no delay, permit or rest applies to it.
"""

from __future__ import annotations

import heapq
import itertools
import logging
import math
import re
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.settings import BaseSettings
from twisted.internet.defer import Deferred, maybeDeferred
from twisted.python.failure import Failure

from ...redaction import MASK
from ...storage import StorageDownError
from ...storage.lookup import Group, Lookup
from ...storage.pages import KeptPages, Key, Page
from ...store.crawl.kept import Turns
from ...store.crawl.results import WorkResult
from ...store.project.replay import FILLED_NOW, FILLED_THEN, NOT_KEPT, Replay
from ...store.project.spiders import TRIAL
from ..compat.browser import METHOD_RESULTS, PAGE_METHODS, give_results
from ..compat.components import add_component, has_media_pipeline
from ..compat.downloader import downloader_middlewares, is_for_robots_txt, replace_fetch
from ..compat.engine import Engine, is_unfiltered
from ..job import Job
from .claims import Claim, Claims
from .recording import Recorder, callback_of, caller_of, error_of, filled_by, step_of
from .sites import Recent, site_of
from .tracker import Tracker

T = TypeVar("T")

# The meta key of a request that is for one very page, by its id.
_PAGE = "_fleet_page"
_NEAREST_THE_SITE = 2_000_000
# For a shared queue, which goes by priority. A request that was not kept comes last.
_LAST_RANK = 10**9
# A spider that polls a page would get the same answer for ever.
_MAX_REPEATS = 1000
_READERS, _STORAGE_SECONDS = 8, 60
# How long a lone worker waits for the request that is next in order, in steps that a stall of the
# process can't use up.
_WAITS, _WAIT_SECONDS = 20, 0.1
_MASKED_COOKIE = re.compile(rf"[^;=]*={re.escape(MASK)}(?:; *|$)".encode())
_FETCH_IT = "--fetch-missing fetches it"

logger = logging.getLogger("fleet")


class NotKept(IgnoreRequest):
    pass


class Answer:
    """The downloader middleware nearest the site."""

    answer: Callable[[Request], Response | None]

    def process_request(self, request: Request, spider: Any = None) -> Response | None:
        return self.answer(request)


class _Asked(NamedTuple):
    """What the readers' threads need to know of a request."""

    group: Group | None
    caller: str
    step: str
    page_id: str | None
    is_for_robots: bool


class Replayer:
    @classmethod
    def install(cls, settings: BaseSettings) -> None:
        add_component(settings, "DOWNLOADER_MIDDLEWARES", Answer, _NEAREST_THE_SITE)

    def __init__(
        self,
        crawler: Crawler,
        job: Job,
        replay: Replay,
        claims: Claims,
        tracker: Tracker,
        downloads: set[Request],
    ) -> None:
        assert crawler.spider
        self._job, self._replay, self._claims, self._tracker = job, replay, claims, tracker
        self._engine, self._downloads = Engine(crawler), downloads
        self._recorder = Recorder(crawler, job.secrets)
        self._pages = KeptPages(job.store, job.storage, replay.crawl, replay.run)
        self._lookup = self._patiently(partial(Lookup, self._pages))
        self._turns = Turns(job.store.client, job.names(crawler.spider.name))
        # One thread keeps a lone worker's pages in their order.
        self._readers = ThreadPoolExecutor(1 if job.is_lone else _READERS, "fleet-replay")
        self._found: dict[Request, Page] = {}
        self._missed: dict[Request, NotKept] = {}
        self._served: Recent[tuple[str, int]] = Recent()
        self._filled: dict[Request, dict[str, int]] = {}
        self._lists_awaited = not has_media_pipeline(crawler.settings)  # Files are listed as such.
        self.reading = 0
        for middleware in downloader_middlewares(crawler):
            if isinstance(middleware, Answer):
                middleware.answer = self._answer
        replace_fetch(crawler, self._fetch)
        crawler.signals.connect(self._close, signals.engine_stopped)

    def rank_of(self, request: Request, after: float = 0) -> int:
        group = self._group_of(request)
        return self._lookup.rank_after(group, after) if group else _LAST_RANK

    def has_other_caller(self, request: Request, rank: int) -> bool:
        """Whether the page of that rank was asked for by another link."""
        return rank != _LAST_RANK and self._lookup.entry(rank).caller != caller_of(request)

    def is_unwanted(self, parent: Claim | None) -> bool:
        """A trial of single pages follows none of their links."""
        return bool(self._replay.only and parent and parent.scraping_since)

    def _close(self) -> None:
        self._readers.shutdown(wait=False, cancel_futures=True)

    # Finding a request's page

    def _group_of(self, request: Request) -> Group | None:
        key = self._recorder.key_of(request)
        if group := self._lookup.find(key):
            return group
        steady = self._recorder.steady_fingerprint(request)
        return self._lookup.find(Key(steady, key.jar, key.login)) if steady else None

    def _fetch(self, request: Request, fetch: Callable[[], Deferred[Any]]) -> Deferred[Any]:
        page_id, is_for_robots = request.meta.pop(_PAGE, None), is_for_robots_txt(request)
        group = self._group_of(request)
        caller = caller_of(request) if group and group.size > 1 else ""
        asked = _Asked(group, caller, step_of(request), page_id, is_for_robots)
        if not is_for_robots and self._is_looping(request, asked):
            asked = asked._replace(group=None)
        read: Deferred[Any] = Deferred()

        def arrived(call: Future[Page | None]) -> None:
            self.reading -= 1
            error = call.exception()
            read.errback(error) if error else read.callback(call.result())

        self.reading += 1
        self._downloads.add(request)  # So it counts against CONCURRENT_REQUESTS.
        read.addCallback(self._download, request, fetch).addBoth(self._ended, request)
        self._engine.when_done(self._readers.submit(self._read, asked), arrived)
        return read

    def _is_looping(self, request: Request, asked: _Asked) -> bool:
        """Whether a page that has had its turn keeps being asked for, as by its own callback."""
        if not asked.group:
            return False
        step, times = self._served.get(asked.group, ("", 0))
        self._served.put(asked.group, (asked.step, times + 1))
        is_from_itself = request.headers.get(b"Referer") == request.url.encode()
        is_next = step != asked.step and is_from_itself and not request.meta.get("retry_times")
        is_next &= request.dont_filter or request not in self._tracker.running
        return times >= asked.group.size + (
            0 if is_next and asked.group.size == 1 else _MAX_REPEATS
        )

    def _read(self, asked: _Asked) -> Page | None:
        group, lookup = asked.group, self._lookup
        if asked.page_id:
            entry = lookup.with_id(asked.page_id)
        elif group is None:
            return None
        elif group.size == 1:
            entry = lookup.entry(group.first)
        elif asked.is_for_robots:  # Each worker asks, and asked again after an outage.
            entry = lookup.last(group)
        else:
            page_id = self._take(group, asked)
            entry = lookup.with_id(page_id) if page_id else None
        return self._patiently(partial(self._pages.read, entry)) if entry else None

    def _take(self, group: Group, asked: _Asked) -> str | None:
        """The page whose turn it is, of those of a request that was repeated."""
        turn, taker = f"{group.first} {asked.caller} {asked.step}", uuid.uuid4().hex
        earlier = self._job.despite_outage(partial(self._turns.taken_in, turn))
        if earlier and not group.has_twins:
            return earlier
        while entry := self._lookup.take_next(group, asked.caller):
            if self._job.despite_outage(partial(self._turns.take, entry.id, turn, taker)):
                return entry.id
        return earlier

    def _patiently(self, read: Callable[[], T]) -> T:
        deadline = time.monotonic() + _STORAGE_SECONDS
        while time.monotonic() < deadline and not self._engine.is_closing:
            with suppress(StorageDownError):
                return self._job.despite_outage(read)
            time.sleep(1)
        return read()

    # Giving it to Scrapy

    def _download(self, page: Page | None, request: Request, fetch: Callable[[], Any]) -> Any:
        """A middleware that made or changed the page, as with a browser, might reach the site."""
        if page is None:
            if self._lookup.has_unsent and not self._may_fetch(request):
                raise self._miss(request, _FETCH_IT)
            return fetch()
        if request.meta.get("playwright"):
            request.meta.setdefault("playwright_context", "default")  # As its handler does.
        if PAGE_METHODS in request.meta:
            give_results(request.meta, self._recorder.call_of(page).meta.get(METHOD_RESULTS, {}))
        if page.filled is not None and TRIAL in self._job.settings:
            self._filled[request] = page.filled
        if (reply := page.as_got) and (page.final or page.is_unsent):
            return self._recorder.response_of(page, reply, request)
        self._found[request] = page
        return fetch()

    def _answer(self, request: Request) -> Response | None:
        if (page := self._found.get(request)) is None:
            self._let_out(request)
            return None
        request.meta.setdefault("download_slot", site_of(request))
        if page.reply is None:
            raise error_of(page)
        request.meta["download_latency"] = 0.0
        return self._recorder.response_of(page, page.reply, request)

    def _let_out(self, request: Request) -> None:
        """Raises unless it may go to the site, which must not get the cookies that were masked."""
        if not self._may_fetch(request):
            raise self._miss(request, _FETCH_IT)
        if (cookies := request.headers.get(b"Cookie")) and _MASKED_COOKIE.search(cookies):
            if self._lookup.has_posts:
                raise self._miss(request, "it can't be fetched either, as its session was not kept")
            del request.headers[b"Cookie"]
            if others := _MASKED_COOKIE.sub(b"", cookies).strip(b"; "):
                request.headers[b"Cookie"] = others

    def _may_fetch(self, request: Request) -> bool:
        return self._replay.fetches_missing or request.url.startswith("data:")

    def _miss(self, request: Request, advice: str) -> NotKept:
        self._missed[request] = NotKept(f"run {self._replay.run} has no such page; {advice}")
        return self._missed[request]

    def _ended(self, result: Any, request: Request) -> Any:
        """No middleware may make up for a miss, or try it again and again."""
        self._found.pop(request, None)
        if request in self._downloads:
            self._downloads.remove(request)
        if (miss := self._missed.pop(request, None)) is None:
            return result
        is_awaited = request not in self._tracker.running and not is_for_robots_txt(request)
        if is_awaited and self._lists_awaited:
            record = self._claims.failure_record(request.url, NOT_KEPT, str(miss), retryable=False)
            self._claims.outbox.add(WorkResult.lost(record))
        return Failure(miss)  # type: ignore[no-untyped-call]

    def download_ended(self, result: Any, request: Request, proceed: Callable[[], Any]) -> Any:
        """The last stage. A miss goes to no errback, whose item would pass for a result."""
        claim, then = self._tracker.running.get(request), self._filled.pop(request, None)
        if claim and isinstance(result, Failure) and isinstance(result.value, NotKept):
            claim.fail(NOT_KEPT, result.value)
            return None
        if claim and then:
            claim.yielded = Counter()
            return maybeDeferred(proceed).addBoth(self._compare, claim, then)
        return proceed()

    def _compare(self, outcome: T, claim: Claim, then: dict[str, int]) -> T:
        for side, counts in ((FILLED_THEN, then), (FILLED_NOW, filled_by(claim.yielded or {}))):
            for name, count in counts.items():
                self._claims.commit_with(claim, WorkResult.increment(f"{side}:{name}", count))
        return outcome

    def before_sending(self, request: Request) -> None:
        """For a request that passes no middleware of this crawler's."""
        if not self._may_fetch(request):
            raise NotKept("a replay sends no request")

    def after_sending(self, request: Request, response: Any) -> None:
        pass


class _Link(NamedTuple):
    request: Request
    enqueue: Callable[[], bool]


class KeptOrder:
    """Starts a lone worker's requests in the order in which they were answered.

    Items may depend on that order, as when two pages link to a third and the first link wins. It
    passes over a rank only when nothing `is_busy` that might yet yield its request.
    """

    def __init__(
        self,
        replayer: Replayer,
        engine: Engine,
        take: Callable[[], Request | None],
        is_busy: Callable[[], bool],
    ) -> None:
        self._replayer, self._engine, self._take, self._is_busy = replayer, engine, take, is_busy
        self._queue: list[tuple[int, int, Request]] = []
        self._queued_ranks: set[int] = set()
        self._held: dict[int, list[_Link]] = {}
        self._changed_callbacks: set[str] = set()
        self._numbers = itertools.count()
        self._rank = self._waits = 0
        self._is_waiting = False

    def __len__(self) -> int:
        return len(self._queue) + len(self._held)

    def admit(self, request: Request, enqueue: Callable[[], bool]) -> bool:
        """Callbacks that run side by side race for the dupefilter. So a link that lost in the kept
        run is held back until the one that won has come."""
        if is_unfiltered(request) or callback_of(request) in self._changed_callbacks:
            return enqueue()
        rank = self._replayer.rank_of(request, after=self._rank)
        is_open = rank > self._rank and rank not in self._queued_ranks
        if not (is_open and self._replayer.has_other_caller(request, rank)):
            return enqueue()
        self._held.setdefault(rank, []).append(_Link(request, enqueue))
        return True

    def pop(self) -> Request | None:
        self._take_new()
        while self and self._first_rank > self._rank + 1:
            if self._waits < _WAITS and self._is_busy():
                if not self._is_waiting:
                    self._is_waiting = True
                    self._engine.call_later(_WAIT_SECONDS, self._waited)
                return None
            if min(self._held, default=math.inf) > self._first_rank:
                break
            self._give_up_on_winner()
        if not self._queue:
            return None
        rank, _, request = heapq.heappop(self._queue)
        self._queued_ranks.discard(rank)
        self._rank, self._waits = max(self._rank, rank), 0
        return request

    @property
    def _first_rank(self) -> float:
        return self._queue[0][0] if self._queue else math.inf

    def _take_new(self) -> None:
        while (request := self._take()) is not None:
            rank = self._replayer.rank_of(request, after=self._rank)
            heapq.heappush(self._queue, (rank, next(self._numbers), request))
            self._queued_ranks.add(rank)
            for loser in self._held.pop(rank, ()):
                loser.enqueue()

    def _give_up_on_winner(self) -> None:
        """The code has changed, and to wait for each such link would replay one page at a time."""
        held, self._held = self._held, {}
        self._changed_callbacks.add(callback_of(held[min(held)][0].request))
        for link in itertools.chain.from_iterable(held.values()):
            self.admit(*link)
        self._take_new()

    def _waited(self) -> None:
        self._is_waiting = False
        self._waits = 0 if self._replayer.reading else self._waits + 1
        self._engine.wake()


def first_requests(spider: Spider, job: Job, replay: Replay) -> Iterator[Request]:
    """Those of a trial's single pages, or else those that the run began with."""
    pages = KeptPages(job.store, job.storage, replay.crawl, replay.run)
    recorder = Recorder(spider.crawler, job.secrets)
    firsts = (entry for entry in pages.entries() if entry.is_first)
    for entry in map(pages.entry, replay.only) if replay.only else firsts:
        if not (entry and (page := pages.read(entry))):
            raise LookupError(f"Storage has just evicted a page of run {replay.run}.")
        if "callback" in page.left_out:
            raise LookupError(f"The callback of {page.url} was no method of the spider.")
        if page.left_out:
            logger.error("%s could not be kept with %s", " and ".join(page.left_out), page.url)
        call, names = recorder.call_of(page), (page.callback, page.errback)
        callback, errback = (getattr(spider, name) if name else None for name in names)
        if replay.only:
            call.meta |= {"dont_retry": True, "dont_obey_robotstxt": True}
        if replay.only or page.method != "GET":  # No body is kept to find it by.
            call.meta[_PAGE] = entry.id
        url, given = job.secrets.reveal(page.url), vars(call)
        yield Request(url, callback, page.method, errback=errback, dont_filter=True, **given)
