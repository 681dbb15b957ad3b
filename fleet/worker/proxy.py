"""The inventory's proxy. It is on a request only while that is being sent, so neither it nor its
password reaches the queue, a failure or a spider."""

from __future__ import annotations

from base64 import b64encode
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from scrapy import Request

_HEADER = b"Proxy-Authorization"


class Proxy:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        login = unquote_to_bytes(f"{parts.username or ''}:{parts.password or ''}")
        self._authorization = b"Basic " + b64encode(login) if "@" in parts.netloc else None
        self._replaced: dict[Request, tuple[Any, Any]] = {}

    def put_on(self, request: Request) -> None:
        """A request's own choice stands. One from the host's environment does not."""
        is_own = "proxy" in request.meta and not request.meta.get("_scheme_proxy")
        if not is_own and request not in self._replaced:
            self._replaced[request] = request.meta.get("proxy"), request.headers.get(_HEADER)
            _route(request, self._address, self._authorization)

    def take_off(self, request: Request, response: object) -> None:
        if request in self._replaced:
            _route(request, *self._replaced.pop(request))


def _route(request: Request, address: str | None, authorization: bytes | None) -> None:
    request.meta.pop("proxy", None)
    request.headers.pop(_HEADER, None)
    if address:
        request.meta["proxy"] = address
    if authorization:
        request.headers[_HEADER] = authorization
