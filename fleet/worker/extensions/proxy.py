"""Sends requests through the inventory's proxy. It is set on a request only while that is being
sent, so neither it nor its password reaches the queue, a failure record or the spider."""

from base64 import b64encode
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from scrapy import Request
from scrapy.settings import BaseSettings
from scrapy.utils.httpobj import urlparse_cached

from ..compat.downloader import before_stock_handler, has_own_proxy, wrap_sending
from ..compat.introspection import own_download_handlers
from ..compat.socks import use_socks_handler

_HEADER = b"Proxy-Authorization"
_ABOVE_ANY_SETTING = 100


class Proxy:
    """Scrapy takes the login as a header. A project's own download handler may pass every header
    on to the site, so it gets the login inside the proxy's URL. So does the handler for SOCKS,
    which would mangle a password with a slash if it had to take it from the header."""

    def __init__(self, url: str, settings: BaseSettings) -> None:
        parts = urlsplit(url)
        self._url = url
        self._address = _without_login(url)
        login = unquote_to_bytes(f"{parts.username or ''}:{parts.password or ''}")
        self._authorization = b"Basic " + b64encode(login) if "@" in parts.netloc else None
        self._own_handlers = own_download_handlers(settings)
        if _is_socks(url):
            use_socks_handler(settings, _ABOVE_ANY_SETTING)
        self._replaced: dict[Request, tuple[Any, Any]] = {}

    def install(self) -> None:
        wrap_sending(self._apply, self._restore)
        if self._own_handlers:  # Most of them pass ordinary requests on to Scrapy's handler.
            before_stock_handler(self._move_login_to_header)

    def _apply(self, request: Request) -> None:
        if has_own_proxy(request) or request in self._replaced:
            return
        self._replaced[request] = request.meta.get("proxy"), request.headers.get(_HEADER)
        if _is_socks(self._url) or urlparse_cached(request).scheme in self._own_handlers:
            _route(request, self._url, None)
        else:
            _route(request, self._address, self._authorization)

    def _move_login_to_header(self, request: Request) -> None:
        if request.meta.get("proxy") == self._url:
            _route(request, self._address, self._authorization)

    def _restore(self, request: Request, response: object) -> None:
        if request in self._replaced:
            _route(request, *self._replaced.pop(request))


def proxy_for(request: Request, settings: BaseSettings) -> str | None:
    """The address of the inventory's proxy, if the request goes through it."""
    url = settings.get("FLEET_PROXY")
    return _without_login(url) if url and not has_own_proxy(request) else None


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
