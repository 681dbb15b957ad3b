"""Notes how each page went and which page led to it, for a run that is to say what changed."""

from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from ...store import trail
from ...store.crawl.results import WorkResult
from ...store.names import CrawlNames
from ..compat.items import ChangeEncoder
from .claims import Claim, Claims
from .tracker import Tracker, was_sent_to_sign_in

_MISSING = (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)
# Every page links to those in a menu, so a worker notes only the first few links to each URL.
_MOST_LINKS, _REMEMBERED_URLS = 5, 30_000


@dataclass
class _Visit:
    """`status` is that of the response, if there was one. It `goes_again` as a new request."""

    page: bytes
    status: int | None = None
    redirected_to: bytes = b""
    goes_again: bool = False


class Trail:
    def __init__(
        self,
        crawler: Crawler,
        tracking: trail.Tracking,
        names: CrawlNames,
        claims: Claims,
        tracker: Tracker,
        encoder: ChangeEncoder,
    ) -> None:
        self._comparison, self._names = tracking.comparison, names
        self._encode = encoder.encode
        self._start, self._no_page = tracking.start, tracking.no_page
        self._outbox, self._running = claims.outbox, tracker.running
        self._fingerprinter: Any = crawler.request_fingerprinter
        self._visits: WeakKeyDictionary[Claim, _Visit] = WeakKeyDictionary()
        self._linked_from: dict[str, list[bytes]] = {}
        tracker.on_begin, claims.note_page = self._begin, self._end

    def item(self, item: Any, claim: Claim | None) -> WorkResult:
        visit = self._visits.get(claim) if claim else None
        line = self._comparison.line(self._encode(item), visit.page if visit else self._no_page)
        return WorkResult.item(self._names.trail_items, line)

    def queued(self, request: Request, parent: Claim | None) -> None:
        """Sent at once, as the request is. So a page's first link is never from a page below it."""
        page, visit = self._id_of(request), self._visits.get(parent) if parent else None
        if visit and visit.page == page:
            visit.goes_again = True
        elif not (visit and visit.redirected_to == page):
            origin = visit.page if visit else self._start
            self._remember_link(request, origin)
            self._outbox.add(self._note(page, trail.LINKED, origin))

    def repeated(self, request: Request, parent: Claim | None) -> None:
        visit = self._visits.get(parent) if parent else None
        if visit and self._remember_link(request, visit.page):
            self._outbox.add(self._note(self._id_of(request), trail.ALSO_LINKED, visit.page))

    def can_do_without(self, is_duplicate: Callable[[Request], bool], request: Request) -> bool:
        known = self._linked_from.get(request.url.partition("#")[0], ())
        return len(known) >= _MOST_LINKS and is_duplicate(request)

    def download_ended(self, result: Any, request: Request, proceed: Callable[[], Any]) -> Any:
        if (claim := self._running.get(request)) and (visit := self._visits.get(claim)):
            if isinstance(result, Response) and not was_sent_to_sign_in(request):
                visit.status = result.status
            elif isinstance(result, Request) and not was_sent_to_sign_in(result):
                self._redirect(visit, self._id_of(result))
        return proceed()

    def _remember_link(self, request: Request, origin: bytes) -> bool:
        """Returns whether it is new, and among the first few."""
        if len(self._linked_from) >= _REMEMBERED_URLS:
            self._linked_from.clear()
        known = self._linked_from.setdefault(request.url.partition("#")[0], [])
        if is_new := len(known) < _MOST_LINKS and origin not in known:
            known.append(origin)
        return is_new

    def _redirect(self, visit: _Visit, target: bytes) -> None:
        """The link is noted even if the request is then dropped, as that leaves the page unread."""
        if target != visit.page:
            visit.redirected_to = target
            self._outbox.add(self._note(target, trail.LINKED, visit.page))

    def _begin(self, claim: Claim, request: Request) -> None:
        self._visits[claim] = visit = _Visit(self._id_of(request))
        if claim.is_seed:
            self._outbox.add(self._note(visit.page, trail.LINKED, self._start))

    def _end(self, claim: Claim) -> list[WorkResult]:
        if visit := self._visits.get(claim):
            page, marks = visit.page, [_outcome(visit, claim)]
        else:  # It made no request, and so may have been a seed.
            page, marks = self._start, [trail.FAILED * bool(claim.failure)]
        marks += [trail.RETRIED] * claim.is_retry
        return [self._note(page, mark).under(claim.id) for mark in marks if mark]

    def _note(self, *parts: bytes) -> WorkResult:
        return WorkResult.item(self._names.trail_pages, b"".join(parts))

    def _id_of(self, request: Request) -> bytes:
        return trail.page_id(self._fingerprinter.fingerprint(request), request.url)


def _outcome(visit: _Visit, claim: Claim) -> bytes:
    """By the site's answer, as a callback or an errback may take an error without failing."""
    status, reason = visit.status or 0, claim.failure and claim.failure[0]
    if status in _MISSING and reason in (None, f"HTTP {status}"):
        return trail.MISSING
    if reason:
        return trail.FAILED
    if HTTPStatus.OK <= status < HTTPStatus.BAD_REQUEST and status != HTTPStatus.NOT_MODIFIED:
        return trail.READ
    if visit.redirected_to:
        return trail.REDIRECTED + visit.redirected_to
    return b"" if visit.goes_again else trail.FAILED
