"""Sends requests through the inventory's proxies. One is set on a request only while that is
being sent, so neither it nor its password reaches the queue, a failure record or the spider."""

from base64 import b64encode
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.settings import BaseSettings
from scrapy.utils.httpobj import urlparse_cached

from ..compat.downloader import has_own_proxy, wrap_sending
from ..compat.socks import use_socks_handler
from .proxy_pool import ProxyPool

_HEADER = b"Proxy-Authorization"
_ABOVE_ANY_SETTING = 100


class Proxy:
    """Scrapy takes the login as a header. The handler for SOCKS gets it inside the proxy's URL, as
    it would mangle a password with a slash if it had to take it from the header."""

    def __init__(self, urls: str, settings: BaseSettings) -> None:
        self._urls = urls.split()
        self.addresses = [_without_login(url) for url in self._urls]
        self.pool = ProxyPool(len(self._urls))
        if any(map(_is_socks, self._urls)):
            use_socks_handler(settings, _ABOVE_ANY_SETTING)
        self._replaced: dict[Request, tuple[Any, Any]] = {}
        self._used: WeakKeyDictionary[Request, int] = WeakKeyDictionary()

    def install(self) -> None:
        wrap_sending(self._apply, self._restore)

    def used_for(self, request: Request) -> int | None:
        """The position in the list of the proxy that the request was sent through, if any."""
        return self._used.get(request)

    def address_for(self, request: Request) -> str | None:
        return None if (used := self.used_for(request)) is None else self.addresses[used]

    def _apply(self, request: Request) -> None:
        if has_own_proxy(request) or request in self._replaced:
            return
        parts = urlparse_cached(request)
        site = (parts.hostname or "").rstrip(".")
        self._used[request] = chosen = self.pool.choose(site)
        self._replaced[request] = request.meta.get("proxy"), request.headers.get(_HEADER)
        url = self._urls[chosen]
        if _is_socks(url):
            _route(request, url, None)
        else:
            _route(request, self.addresses[chosen], _authorization(url))

    def _restore(self, request: Request, response: object) -> None:
        if request in self._replaced:
            _route(request, *self._replaced.pop(request))


def _authorization(url: str) -> bytes | None:
    parts = urlsplit(url)
    login = unquote_to_bytes(f"{parts.username or ''}:{parts.password or ''}")
    return b"Basic " + b64encode(login) if "@" in parts.netloc else None


def _is_socks(url: str) -> bool:
    return url.startswith("socks")


def _without_login(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _route(request: Request, address: str | None, authorization: bytes | None) -> None:
    request.meta.pop("proxy", None)
    request.headers.pop(_HEADER, None)
    if address:
        request.meta["proxy"] = address
    if authorization:
        request.headers[_HEADER] = authorization
