"""Which responses and errors may be the site's or the route's fault, what they say together, and
how they are kept from misleading the HTTP cache and robots.txt."""

import re
import time
import warnings
from collections.abc import Callable, Container, Hashable
from typing import Any

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.http import Response, TextResponse
from scrapy.settings import BaseSettings, default_settings
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.misc import load_object
from twisted.internet.defer import Deferred

from ...store.crawl.politeness import BAN_SETTING, GRACE_SECONDS, Refusal
from ..compat.browser import network_error
from ..compat.downloader import forget_robots_txt, is_for_robots_txt
from ..compat.engine import Engine
from .claims import Claim, RequestKind
from .recording import callback_of
from .sites import Recent, referrer_of, site_of

_BLOCKS = (403, 407, 429)
_TIMED_OUT = 408
# By name, as the classes differ between releases of Scrapy. The second line is a browser's.
_UNREACHABLE = re.compile(
    "ConnectionRefused|NoRoute|DNSLookup|CannotResolveHost"
    "|CONNECTION_REFUSED|UNREACHABLE|NOT_RESOLVED|UNKNOWN_HOST|PROXY_CONNECTION"
)
# Fewer refusals in a row than this are common on a healthy site that has some broken pages.
IN_A_ROW = 8
_MOST_COUNTED = 50
_IDENTITY_IN_META = ("cookiejar", "dont_merge_cookies", "proxy", "http_user")
_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")
_FORBIDDEN = 403
_ROBOTS_RETRY_SECONDS = 2
# The meta key of a request for robots.txt: its server, and whether that was known to be up.
_ASKED = "_fleet_robots"


def is_unreachable(refusal: Refusal) -> bool:
    """Whether the request never got to the site, so that its page can't be at fault."""
    return refusal.kind == "outage" and bool(_UNREACHABLE.search(refusal.reason))


class Refusals:
    def __init__(self, settings: BaseSettings, spider: Spider) -> None:
        ban = settings.getdict(BAN_SETTING)
        self._ban_statuses = set(ban.get("status", ()))
        self._ban_texts = {text.casefold(): text for text in ban.get("text", ())}
        errors: list[Any] = [
            *default_settings.RETRY_EXCEPTIONS,
            *settings.getlist("RETRY_EXCEPTIONS"),
        ]
        self._errors = tuple(map(load_object, errors))
        self._spider = spider
        self._allows_all = settings.getbool("HTTPERROR_ALLOW_ALL")
        self._allowed = settings.getlist("HTTPERROR_ALLOWED_CODES")

    def of(self, outcome: Response | BaseException | None) -> Refusal | None:
        if not isinstance(outcome, Response):
            is_outage = isinstance(outcome, self._errors)
            reason = type(outcome).__name__ if is_outage else network_error(outcome)
            return Refusal("outage", reason) if reason else None
        status = outcome.status
        if status in self._ban_statuses:
            return Refusal("ban", f"banned: HTTP {status}")
        if self._ban_texts and isinstance(outcome, TextResponse):
            page = outcome.text.casefold()
            for folded, text in self._ban_texts.items():
                if folded in page:
                    return Refusal("ban", f'banned: "{text}"')
        if status in _BLOCKS:
            return Refusal("block", f"HTTP {status}")
        is_outage = 500 <= status < 600 or status == _TIMED_OUT
        return Refusal("outage", f"HTTP {status}") if is_outage else None

    def is_handled(self, request: Request, outcome: object) -> bool:
        """Whether Scrapy's HttpErrorMiddleware would give this status to the callback."""
        if not isinstance(outcome, Response):
            return False
        meta, status = request.meta, outcome.status
        if meta.get("handle_httpstatus_all"):
            return True
        if "handle_httpstatus_list" in meta:
            return status in meta["handle_httpstatus_list"]
        allowed: Container[Any] = getattr(self._spider, "handle_httpstatus_list", self._allowed)
        return self._allows_all or status in allowed


class HttpCache:
    """Keeps refusals out of Scrapy's HTTP cache, which would give them to every later attempt. A
    page is stored only once its download has ended, as a ban can't be seen until it is unpacked."""

    def __init__(self, engine: Engine, running: Container[Request], refusals: Refusals) -> None:
        self._engine, self._running, self._refusals = engine, running, refusals
        self._unstored: dict[Request, Callable[[], None]] = {}

    def download_ended(self, request: Request, *, may_store: bool) -> None:
        if (store := self._unstored.pop(request, None)) and may_store:
            self._engine.call_later(0, store)  # A full disk must not keep the claim from ending.

    def storing(self, request: Request, response: Response, store: Callable[[], None]) -> None:
        if request in self._running:
            self._unstored[request] = store
        elif not self._refusals.of(response):
            store()


def kind_of(request: Request) -> RequestKind:
    """Ask before the downloader's middlewares add their headers."""
    url, meta = urlparse_cached(request), request.meta
    folders = url.path.strip("/").split("/")[:-1]
    headers = sorted(each for each in request.headers.items() if each[0] != b"Referer")
    identity = headers, request.cookies, [meta.get(key) for key in _IDENTITY_IN_META]
    callback = callback_of(request)
    broad = hash(repr((url.scheme, url.netloc, folders[:1], request.method, callback, identity)))
    parameters = _LAST_NUMBER.sub("", url.query), request.body
    return RequestKind(broad, hash((broad, *folders, parameters)))


class Evidence:
    """What a worker's answers and refusals say of a site, and of each kind of request to it."""

    def __init__(self) -> None:
        # By site and by route: when the latest request that was answered had been sent.
        self._answered: Recent[float] = Recent()
        self._working_kinds: Recent[bool] = Recent()
        # By route and by kind: when each page was refused, since the last answer.
        self._refused: Recent[dict[str, float]] = Recent()

    def note_answer(self, site: str, route: Hashable, kind: RequestKind, sent_at: float) -> None:
        for key in (site, route):
            self._answered.put(key, max(sent_at, self._answered.get(key, 0)))
        self._working_kinds.put(kind.broad, True)
        for key in (route, kind):
            self._refused.pop(key, None)

    def note_refusal(self, route: Hashable, kind: RequestKind, url: str, *, is_new: bool) -> None:
        """A page that an earlier rest put back may be broken, so it says nothing of its route."""
        for key in (route, kind) if is_new else (kind,):
            self._refused.put(key, pages := self._refused.get(key, {}))
            if len(pages) < _MOST_COUNTED:
                pages.setdefault(f"{kind.narrow} {url}", time.monotonic())

    def has_answered(self, site: str) -> bool:
        return site in self._answered

    def in_a_row(self, route_or_kind: Hashable) -> int:
        return len(self._refused.get(route_or_kind, ()))

    def may_have_worked(self, site: str, kind: RequestKind) -> bool:
        """A worker that has had no answer from the site can't tell."""
        return kind.broad in self._working_kinds or not self.has_answered(site)

    def is_broken(self, route: Hashable, kind: RequestKind) -> bool:
        """Whether many of this kind were refused in a row, and the route has worked since."""
        times = list(self._refused.get(kind, {}).values())
        return len(times) >= IN_A_ROW and self._answered.get(route, 0) > times[IN_A_ROW - 1]


class Errbacks:
    """Finds out which errbacks deal with a 403, as by signing in again.

    Most errbacks only log, so having one says nothing. But a site that rests until someone signs in
    would never come back. So when every host is refused, one probe's 403 goes to its errback. If
    that yields a request, the status is the spider's to handle from then on.
    """

    def __init__(self) -> None:
        self._yields_requests: Recent[bool] = Recent()

    def handles(self, request: Request, result: object) -> bool:
        return self._yields_requests.get(_errback_key(request, result), False)

    def is_untried(self, request: Request, result: object) -> bool:
        return bool(key := _errback_key(request, result)) and key not in self._yields_requests

    def watch(
        self, claim: Claim, request: Request, result: object, then: Callable[[bool], None]
    ) -> None:
        """Calls `then` with whether the errback handled it, while the claim is still held."""

        def ended() -> None:
            self._yields_requests.put(_errback_key(request, result), claim.has_children)
            then(claim.has_children)

        claim.has_children = False  # A seed's own request counts as one.
        claim.before_finish = ended


def _errback_key(request: Request, result: object) -> str:
    if request.errback and isinstance(result, Response) and result.status == _FORBIDDEN:
        return f"{site_of(request)} {getattr(request.errback, '__name__', '')}"
    return ""


class RobotsWatch:
    """Scrapy takes a robots.txt that it could not fetch as "allow all", and never asks again.

    This is the outermost downloader middleware. While a server refuses its robots.txt, that is
    asked for again before each page. If it is refused after a page has worked, it is itself broken.
    """

    hand_back_queued: Callable[[str], None]

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "RobotsWatch":
        # Scrapy 2.20 would name this class in a warning that is meant for the project's own.
        warnings.filterwarnings("ignore", r".*is not retried: _fleet\S*$")
        return cls(crawler)

    def __init__(self, crawler: Crawler) -> None:
        assert crawler.spider
        self._crawler, self._refusals = crawler, Refusals(crawler.settings, crawler.spider)
        # For each server that has refused its robots.txt: whether a page has worked since.
        self._refused: Recent[bool] = Recent()
        self._wait_until: Recent[float] = Recent()

    def process_request(self, request: Request, spider: Any = None) -> None:
        server = urlparse_cached(request).netloc
        if is_for_robots_txt(request):
            request.meta.setdefault(_ASKED, (server, self._refused.get(server, False)))
            if server in self._refused:
                request.meta["dont_retry"] = True
        elif server in self._refused:
            forget_robots_txt(self._crawler, server)
        elif server not in self._wait_until:
            # If a page of its own linked here, another worker has seen this server work.
            has_worked = f"//{server}/" in (referrer_of(request) or "")
            self._wait_until.put(server, time.monotonic() + GRACE_SECONDS if has_worked else 0)

    def process_response(self, request: Request, response: Response, spider: Any = None) -> Any:
        if _ASKED in request.meta:
            return self._asked(request, response) or response
        server = urlparse_cached(request).netloc
        is_first_answer = self._refused.get(server) is False and "cached" not in response.flags
        if is_first_answer and not self._refusals.of(response):
            self._refused[server] = True
            self.hand_back_queued(server)  # They have passed an "allow all" that may be wrong.
        return response

    def process_exception(self, request: Request, exception: Exception, spider: Any = None) -> Any:
        return self._asked(request, exception) if _ASKED in request.meta else None

    def _asked(self, request: Request, outcome: Response | Exception) -> Any:
        (server, was_up), refusal = request.meta[_ASKED], self._refusals.of(outcome)
        if not refusal or refusal.is_denial or was_up:
            self._refused.pop(server, None)
            return None
        # Many sites that are well have no robots.txt, and say so with a 500.
        if refusal.reason != "HTTP 500" and time.monotonic() < self._wait_until.get(server, 0):
            return self._ask_again(request)
        self._refused.put(server, False)
        return None

    async def _ask_again(self, request: Request) -> Request:
        engine = Engine(self._crawler)
        later: Deferred[None] = Deferred()
        engine.call_later(_ROBOTS_RETRY_SECONDS, lambda: later.callback(None))
        await maybe_deferred_to_future(later)
        if engine.is_closing:
            self._wait_until.clear()
        return request.replace(meta=request.meta | {"dont_retry": True})
