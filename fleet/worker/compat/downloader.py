"""The downloader: its slots, the moment that a request is sent, and its middlewares' own state."""

from __future__ import annotations

import inspect
import json
import logging
import time
from collections.abc import Callable, Container, Generator, Sequence
from contextlib import suppress
from functools import partial
from http.cookiejar import Cookie
from importlib import import_module
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, Protocol, TypeVar

from scrapy import Request, http
from scrapy.core import downloader as downloader_module
from scrapy.core.downloader.handlers import DownloadHandlers
from scrapy.http.request import NO_CALLBACK
from scrapy.settings import BaseSettings
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred, DeferredList, inlineCallbacks

from .components import FORCED, extends, orders_of, parameters_of
from .hooks import wrap

T = TypeVar("T")
# The clock that a slot's `lastseen` is by, which newer releases have changed.
_slot_clock: Callable[[], float] = getattr(downloader_module, "monotonic", time.time)
# Cookies by path, and then by name.
ByPath = dict[str, dict[str, Cookie]]

# With the name, domain and path, these make a Cookie. Redis reads the first.
_COOKIE_FIELDS = (
    *("expires", "value", "secure", "version", "port", "port_specified", "domain_specified"),
    *("domain_initial_dot", "path_specified", "discard", "comment", "comment_url", "rfc2109"),
)
_HTTPX_MODULE = "scrapy.core.downloader.handlers._httpx"


class DownloadSlot:
    """One of Scrapy's download slots, with its delay as it is now: AutoThrottle changes that."""

    def __init__(self, key: object, slot: Any) -> None:
        self.name, self._slot = str(key), slot

    @property
    def concurrency(self) -> int:
        return int(self._slot.concurrency)

    @property
    def delay(self) -> float:
        return float(self._slot.delay)

    @property
    def queued(self) -> int:
        return len(getattr(self._slot, "queue", ()))

    @property
    def active(self) -> int:
        return len(self._slot.active)

    @property
    def least_wait(self) -> float:
        """The seconds until it may send again, if the random part of its delay is at its least."""
        slot = self._slot
        jitter = slot.jitter if hasattr(slot, "jitter") else 0.5 * bool(slot.randomize_delay)
        return float(max(0, slot.lastseen + slot.delay * (1 - jitter) - _slot_clock()))

    @property
    def is_busy(self) -> bool:
        """Whether a request that joins it now may have to wait."""
        slot = self._slot
        is_delayed = slot.delay > 0 and _slot_clock() < slot.lastseen + 2 * slot.delay
        return bool(is_delayed or self.queued or slot.free_transfer_slots() <= 0)

    def restart_delay(self) -> None:
        wrap(self._slot, "lastseen", _slot_clock())

    def drop_delay(self) -> None:
        wrap(self._slot, "delay", 0.0)


class Downloader:
    def __init__(self, crawler: Any) -> None:
        self._downloader = crawler.engine.downloader
        spider = parameters_of(self._downloader._get_slot).get("spider")
        self._spider = [crawler.spider] if spider and spider.default is spider.empty else []

    def slot_for(self, request: Request) -> DownloadSlot:
        return DownloadSlot(*self._downloader._get_slot(request, *self._spider))

    def replace_active_set(self, active: set[Request]) -> None:
        """Scrapy compares the length of this set with CONCURRENT_REQUESTS."""
        for request in wrap(self._downloader, "active", active):
            active.add(request)

    def take_queued(self, among: Container[Request]) -> list[tuple[Request, Deferred[Any]]]:
        """Take those requests out of the queues, each with the Deferred for its response."""
        taken = []
        for slot in self._downloader.slots.values():
            for entry in [entry for entry in slot.queue if entry[0] in among]:
                slot.queue.remove(entry)
                taken.append(entry)
        return taken


class SendingStage(Protocol):
    def before_sending(self, request: Request) -> Deferred[None] | None:
        """The request waits for the Deferred, and is not sent if that fails."""

    def after_sending(self, request: Request, response: Any) -> None:
        """For each request that passed this stage. With no response, its error is being raised."""


def wrap_sending(
    crawler: Any, stages: Sequence[SendingStage], elsewhere: Sequence[SendingStage]
) -> None:
    """Past every middleware and delay, take a request through the stages, and back in reverse.

    `elsewhere` are the stages for any other crawler that the project runs in this process.
    """

    async def send_async(handlers: Any, request: Request) -> Any:
        response, passed = None, []
        try:
            for stage in stages if handlers._crawler is crawler else elsewhere:
                if (wait := stage.before_sending(request)) is not None:
                    await maybe_deferred_to_future(wait)
                passed.append(stage)
            response = await send(handlers, request)
            return response
        finally:
            for stage in reversed(passed):
                stage.after_sending(request, response)

    @inlineCallbacks
    def send_deferred(handlers: Any, request: Request, spider: Any) -> Generator[Any, Any, Any]:
        response, passed = None, []
        try:
            for stage in stages if handlers._crawler is crawler else elsewhere:
                yield stage.before_sending(request)
                passed.append(stage)
            response = yield send(handlers, request, spider)
            return response
        finally:
            for stage in reversed(passed):
                stage.after_sending(request, response)

    is_async = hasattr(DownloadHandlers, "download_request_async")  # Since Scrapy 2.14.
    name = "download_request_async" if is_async else "download_request"
    send = wrap(DownloadHandlers, name, send_async if is_async else send_deferred)


def wrap_fetch(crawler: Any, begin: Callable[[Request], T], end: Callable[[T, Any], None]) -> None:
    """Around the downloader middlewares, also for a request that passes no scheduler. `end` gets
    what `begin` returned, and a response, a failure or another request."""

    def ended(result: Any, begun: T) -> Any:
        end(begun, result)
        return result

    def fetch(request: Request, proceed: Callable[[], Any]) -> Any:
        begun = begin(request)
        return proceed().addBoth(ended, begun)

    replace_fetch(crawler, fetch)


def replace_fetch(crawler: Any, fetch: Callable[[Request, Callable[[], Any]], Any]) -> None:
    """Call `fetch(request, proceed)` in place of the downloader and all of its middlewares."""

    def wrapped(request: Request, *spider: Any) -> Any:
        return fetch(request, partial(original, request, *spider))

    original = wrap(crawler.engine.downloader, "fetch", wrapped)


def replace_download(crawler: Any, download: Callable[[Request, Callable[[], Any]], Any]) -> None:
    """Await `download(request, send)` past the downloader middlewares, and before the request has
    to wait for its download slot. It may send more than once."""

    async def wrapped_async(request: Request) -> Any:
        return await download(request, partial(send_async, request))

    async def send_async(request: Request) -> Any:
        # Scrapy 2.20 cleans up after a download a little later, and would take a second for it.
        if task := getattr(crawler.engine.downloader, "_download_tasks", {}).get(request):
            await maybe_deferred_to_future(DeferredList([task]))
        return await enqueue(request)

    def wrapped(request: Request, *spider: Any, **named: Any) -> Any:
        def send() -> Any:
            return maybe_deferred_to_future(enqueue(request, *spider, **named))

        return deferred_from_coro(download(request, send))

    enqueue = wrap(crawler.engine.downloader, "_enqueue_request", wrapped)
    if inspect.iscoroutinefunction(enqueue):  # As in newer releases.
        wrap(crawler.engine.downloader, "_enqueue_request", wrapped_async)


def given_encoding(response: Any) -> str | None:
    """`response.encoding` would also guess one, which is slow."""
    return getattr(response, "_encoding", None)


def with_body_in_memory(result: Any, most_bytes: int) -> Any:
    """A plain response for one whose body went to a `body_file`, as it can since 2.20."""
    if isinstance(result, http.Response) and (path := getattr(result, "body_file", None)):
        with suppress(OSError):
            if Path(path).stat().st_size <= most_bytes:
                return _as(http.Response, result, body=Path(path).read_bytes())
    return result


def with_body_where_asked(response: http.Response, request: Request) -> http.Response:
    """The reverse."""
    if not (request.meta.get("body_file") and hasattr(http, "BodyFileResponse")):
        return response
    if request.meta["body_file"] is True:
        with NamedTemporaryFile(delete=False) as file:
            request.meta["body_file"] = file.name
    Path(path := request.meta["body_file"]).write_bytes(response.body)
    return _as(http.BodyFileResponse, response, body_file=path)


def _as(kind: type[T], response: http.Response, **body: Any) -> T:
    shared = (name for name in http.Response.attributes if name != "body")
    return kind(**{name: getattr(response, name) for name in shared}, **body)


def wrap_cache_store(crawler: Any, around: Callable[[Request, Any, Any], None]) -> None:
    """Call `around(request, response, store)` as the HTTP cache would store a response."""

    def watch(storage: Any) -> None:
        def wrapped(spider: Any, request: Request, response: Any) -> None:
            # A copy, as the middlewares that follow change the headers.
            around(request, response, partial(store, spider, request, response.replace()))

        store = wrap(storage, "store_response", wrapped)

    for middleware in _middlewares(crawler, "HttpCacheMiddleware"):
        watch(middleware.storage)


def is_for_robots_txt(request: Request) -> bool:
    is_scrapys_own = request.callback is NO_CALLBACK and "dont_obey_robotstxt" in request.meta
    return is_scrapys_own and request.url.endswith("/robots.txt")


def forget_robots_txt(crawler: Any, netloc: str) -> None:
    """Have Scrapy fetch it again for the next request, unless it is being fetched now."""
    for middleware in _middlewares(crawler, "RobotsTxtMiddleware"):
        if not isinstance(middleware._parsers.get(netloc), Deferred):
            middleware._parsers.pop(netloc, None)


def fetch_robots_txt_apart(crawler: Any) -> None:
    """Scrapy 2.20 takes the rules from a spider's own request for them, and waits for ever if that
    is retried."""
    for middleware in _middlewares(crawler, "RobotsTxtMiddleware"):
        if hasattr(middleware, "_is_robotstxt_request"):
            wrap(middleware, "_is_robotstxt_request", lambda request: False)


def go_on_if_start_is_forbidden(crawler: Any) -> None:
    """Since 2.20 a process closes as failed if robots.txt forbids all the start requests that it
    sees. With a shared queue, others may have got the rest."""
    for middleware in _middlewares(crawler, "RobotsTxtMiddleware"):
        if hasattr(middleware, "_start_request_crawled"):
            wrap(middleware, "_start_request_crawled", True)


def downloader_middlewares(crawler: Any) -> list[Any]:
    return list(crawler.engine.downloader.middleware.middlewares)


def _middlewares(crawler: Any, name: str) -> list[Any]:
    return [each for each in downloader_middlewares(crawler) if extends(each.__class__, name)]


def has_own_proxy(request: Request) -> bool:
    """Whether the project set the request's proxy. One from the environment does not count."""
    return "proxy" in request.meta and not request.meta.get("_scheme_proxy")


def reset_attempts(request: Request) -> None:
    """Give a request its full number of retries and redirects again."""
    for counter in ("retry_times", "redirect_times", "redirect_ttl"):
        request.meta.pop(counter, None)


def order_of(settings: BaseSettings, middleware: str) -> float | None:
    """Of several that extend it, the last is the one that counts, being nearest the site."""
    orders = orders_of(settings, "DOWNLOADER_MIDDLEWARES")
    return max((n for cls, n in orders if extends(cls, middleware)), default=None)


class Jars:
    """Those of Scrapy's CookiesMiddleware. They are read and written in place and get no hooks, as
    a project's subclass may replace or pickle them."""

    def __init__(self, middleware: Any) -> None:
        self._middleware = middleware

    @classmethod
    def of(cls, crawler: Any) -> Jars | None:
        found = _middlewares(crawler, "CookiesMiddleware")
        return cls(found[-1]) if found else None

    def domains(self, key: Any) -> dict[str, ByPath] | None:
        """The jar's own dict. None if there is no such jar, or a subclass has its own storage."""
        jars = getattr(self._middleware, "jars", None)
        jar: Any = jars.get(key) if isinstance(jars, dict) else None
        return jar._cookies if extends(jar.__class__, "CookieJar") else None

    def open(self, key: Any) -> dict[str, ByPath] | None:
        """The same, making the jar if need be."""
        jars = getattr(self._middleware, "jars", None)
        if isinstance(jars, dict) and key not in jars:
            from scrapy.http.cookies import CookieJar  # If it moves, only cookies must be lost.

            jars[key] = (getattr(jars, "default_factory", None) or CookieJar)()
        return self.domains(key)


def dump_cookie(cookie: Any) -> str:
    fields = [*(getattr(cookie, name) for name in _COOKIE_FIELDS), cookie._rest]
    return json.dumps(fields, separators=(",", ":"), default=str)


def load_cookie(domain: str, path: str, name: str, fields: str) -> Cookie:
    named = dict(zip((*_COOKIE_FIELDS, "rest"), json.loads(fields), strict=True))
    return Cookie(name=name, domain=domain, path=path, **named)


class NoSocksSupportError(Exception):
    pass


def use_socks_handler(settings: BaseSettings) -> None:
    """Scrapy's httpx handler is the only one of its own that can use a SOCKS proxy. Raises if this
    worker can't, so that it never starts."""
    if obstacle := _obstacle_to_socks():
        raise NoSocksSupportError(f"A SOCKS proxy needs Scrapy's httpx handler. {obstacle}")
    for scheme in ("http", "https"):
        settings["DOWNLOAD_HANDLERS"].set(scheme, f"{_HTTPX_MODULE}.HttpxDownloadHandler", FORCED)
    # Scrapy quiets these only under their old names. At DEBUG they print the proxy's login.
    for library in ("httpx2", "httpcore2"):
        logging.getLogger(library).setLevel(logging.WARNING)


def _obstacle_to_socks() -> str | None:
    try:
        is_installed = getattr(import_module(_HTTPX_MODULE), "HAS_SOCKS", False)
    except ImportError:
        is_installed = False
    if not is_installed:
        return "Install it on this host: pip install 'scrapy>=2.17' 'httpx2[socks]'"
    if not import_module("scrapy.utils.asyncio").is_asyncio_available():
        return "That needs the asyncio reactor, so remove the TWISTED_REACTOR setting."
    return None
