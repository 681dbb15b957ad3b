"""Turns Scrapy's requests and responses into kept pages, without their secrets, and back."""

import hashlib
import io
import pickle
import re
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import ip_address
from typing import Any
from urllib.parse import quote

from scrapy import Request, Spider, http
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.misc import load_object

from ...redaction import MASK, is_secret
from ...storage.pages import Key, Page, Reply
from ...store.crawl.coverage import FILLED
from ..compat.components import extends
from ..compat.downloader import given_encoding, with_body_where_asked
from ..secrets import Secrets

_KINDS = ("HtmlResponse", "XmlResponse", "JsonResponse", "TextResponse")
_SET_COOKIE = (b"Set-Cookie", b"Set-Cookie2")
_CREDENTIALS = (b"Authorization", b"Proxy-Authorization", b"Cookie")
# A browser, or a proxy, may join several in one header.
_COOKIE_VALUE = re.compile(r"(?m)(^[^=;\n]*=|^(?![^;\n]*=)|,\s*[^=;,\s]+=)([^;\n]+)")
_SENT_VALUE = re.compile(r"[^\s;=\"]{8,}(?==*\"?(?:;|$))")
_LEAST_SECRET_LENGTH = 8
_LOGIN = re.compile(r"(?<=://)[^\s/?#]*@")
# Of `meta`: what is about one attempt's way to the site, or holds a part of the request.
_UNKEPT = re.compile(
    r"_fleet_|_auth_proxy|_scheme_proxy|proxy$|(http|ftp)_user$|cached_response$"
    r"|playwright_(page_methods|\w+_kwargs)$|splash$|zyte_api"
)
# The second bounds the time that a page takes, if each request carries all rows so far.
_MAX_CALL_BYTES, _MAX_CALL_VALUES = 1_000_000, 20_000
# Since the epoch, in seconds or a finer unit. A request may be sent long after it was made.
_TIMESTAMP = re.compile(r"(?:(?<!\d)|(?<=%\w\d))([12]\d{9})(?:\.\d+|(?:\d{3}){0,3})(?!\d)")
_RECENT_SECONDS, _CLOCK_SKEW = 6 * 3600, 60
_MAX_ERROR_LENGTH = 1000


@dataclass
class Call:
    """What a request's callback is given, as it was before the callback could change it."""

    cb_kwargs: dict[str, Any]
    meta: dict[str, Any]


class Recorder:
    def __init__(self, crawler: Crawler, secrets: Secrets) -> None:
        self._secrets, self._spider = secrets, crawler.spider
        self._fingerprinter: Any = crawler.request_fingerprinter
        self.has_jars = crawler.settings.getbool("COOKIES_ENABLED")

    def key_of(self, request: Request) -> Key:
        """Ask before any downloader middleware has seen the request."""
        meta, jar = request.meta, request.meta.get("cookiejar")
        login: list[Any] = [
            (name.title(), values) for name, values in request.headers.items() if _is_login(name)
        ]
        if not self.has_jars or meta.get("dont_merge_cookies"):  # Or the jar replaces the header.
            login += request.headers.getlist("Cookie")
        login += filter(None, (request.cookies, meta.get("http_user")))
        context = meta.get("playwright_context")
        return Key(
            self._fingerprinter.fingerprint(request).hex(),
            "" if jar is None and context is None else _digest([jar, context]),
            _digest(sorted(login, key=repr)) if login else "",
        )

    def steady_fingerprint(self, request: Request) -> str:
        """Of the request without what a replay can't make again: the time, and its cookies' values,
        which are masked there. Empty if it has neither."""
        address, mark, query = request.url.partition("?")
        cookies = request.headers.get(b"Cookie") or b""
        if not (query or request.body or cookies or MASK in address):
            return ""
        values = _SENT_VALUE.findall(_text(cookies))
        spellings = [text for value in (*values, MASK) for text in (value, quote(value, safe=""))]

        def without_cookies(text: str) -> str:
            for spelling in spellings:
                text = text.replace(spelling, MASK)
            return text

        query, body = (
            _TIMESTAMP.sub(_if_recent, without_cookies(each))
            for each in (query, _text(request.body))
        )
        url = without_cookies(address) + mark + query
        if MASK not in url and MASK not in body:
            return ""
        steady = request.replace(url=url, body=_bytes(body))
        return f"~{self._fingerprinter.fingerprint(steady).hex()}"

    def page_of(
        self,
        request: Request,
        answer: Response | BaseException,
        result: object,
        call: tuple[bytes, list[str]],
        *,
        was_sent: bool,
    ) -> Page:
        """`answer` came to the downloader middlewares, and `result` came out of them."""
        reply = error = final = None
        if isinstance(answer, Response):
            reply = self._reply_of(answer, request)
        else:
            kind, message = type(answer), self.hide(str(answer))[:_MAX_ERROR_LENGTH]
            error = [f"{kind.__module__}.{kind.__qualname__}", message]
        if isinstance(result, Response) and not (reply and reply.body == result.body):
            final = self._reply_of(result, request)
        pickled, left_out = call
        names = {part: self._name_of(getattr(request, part)) for part in ("callback", "errback")}
        left_out = left_out + [p for p, name in names.items() if getattr(request, p) and not name]
        return Page(
            self.hide(request.url),
            request.method,
            was_sent,
            reply,
            error,
            final,
            names["callback"],
            names["errback"],
            call=pickled,
            left_out=left_out,
        )

    def response_of(self, page: Page, reply: Reply, request: Request) -> Response:
        """One of the page's replies, as the answer to this request."""
        login = _LOGIN.search(request.url)

        def reveal(text: str) -> str:
            text = self._secrets.reveal(text)
            return text.replace(f"://{MASK}@", f"://{login[0]}") if login else text

        headers = http.Headers()
        for name, value in reply.headers:
            headers.appendlist(_bytes(name), _bytes(reveal(value)))
        response: Response = getattr(http, reply.kind, http.TextResponse)(
            request.url if reply.url == page.url else reveal(reply.url),
            status=reply.status,
            headers=headers,
            body=reply.body,
            flags=reply.flags,
            ip_address=ip_address(reply.ip_address) if reply.ip_address else None,
            protocol=reply.protocol,
            **({"encoding": reply.encoding} if reply.encoding else {}),
        )
        return with_body_where_asked(response, request)

    def pickled(self, call: Call) -> tuple[bytes, list[str]]:
        """Also names what it had to leave out."""
        meta = {name: value for name, value in call.meta.items() if not _is_unkept(name)}
        parts = {"cb_kwargs": dict(call.cb_kwargs), "meta": meta}
        if data := self._pickle(parts):
            return data, []
        left_out = []
        for part, values in parts.items():
            for name in [name for name in values if not self._pickle({name: values[name]})]:
                del values[name]
                left_out.append(f"{part}[{name!r}]")
        data = self._pickle(parts)
        return data, left_out if data else list(parts)

    def call_of(self, page: Page) -> Call:
        """It raises if the project no longer has a class that the page's request used."""
        if not page.call:
            return Call({}, {})
        return Call(**_Unpickler(io.BytesIO(page.call), self._secrets).load())

    def hide(self, text: str) -> str:
        text = self._secrets.hide(text)
        return _LOGIN.sub(f"{MASK}@", text) if "@" in text else text

    def _pickle(self, value: object) -> bytes:
        with suppress(Exception):
            _Pickler(file := io.BytesIO(), self).dump(value)
            if file.tell() <= _MAX_CALL_BYTES:
                return file.getvalue()
        return b""

    def _name_of(self, method: Any) -> str | None:
        name = getattr(method, "__name__", "")
        return name if name and getattr(self._spider, name, None) == method else None

    def _reply_of(self, response: Response, request: Request) -> Reply:
        kind: Any = response.__class__
        return Reply(
            self.hide(response.url),
            response.status,
            self._headers_of(response, request),
            response.body,
            next((name for name in _KINDS if extends(kind, name)), "Response"),
            given_encoding(response),
            list(map(str, response.flags)),
            response.protocol,
            str(response.ip_address) if response.ip_address else None,
        )

    def _headers_of(self, response: Response, request: Request) -> list[list[str]]:
        """A header may echo what was sent, or a cookie. But a redirect must still lead on."""
        secret = [
            value
            for name in _CREDENTIALS
            for line in request.headers.getlist(name)
            for value in _SENT_VALUE.findall(_text(line))
        ]
        for name in _SET_COOKIE:
            found = _COOKIE_VALUE.findall(_text(b"\n".join(response.headers.getlist(name))))
            secret += (value.strip('"') for _, value in found if len(value) >= _LEAST_SECRET_LENGTH)
        headers = []
        for spelled, values in dict.items(response.headers):
            name = spelled.title()  # Scrapy keeps a header's case since 2.20.
            for value in map(_text, values):
                if name in _SET_COOKIE:
                    value = _COOKIE_VALUE.sub(rf"\1{MASK}", value)
                elif name in _CREDENTIALS:
                    value = MASK
                elif name not in (b"Location", b"Link", b"Content-Type"):
                    for each in secret:
                        value = value.replace(each, MASK)
                headers.append([_text(spelled), self.hide(value)])
        return headers


def caller_of(request: Request) -> str:
    """Tells apart the requests that ask for one page for different reasons."""
    plain = [pair for pair in request.cb_kwargs.items() if isinstance(pair[1], str | int)]
    referrer, fragment = request.headers.get(b"Referer"), request.url.partition("#")[2]
    return _digest([callback_of(request), referrer, fragment, plain])


def callback_of(request: Request) -> str:
    return getattr(request.callback, "__name__", "")


def step_of(request: Request) -> str:
    """Tells a request from the like ones that led to it."""
    meta = request.meta
    return f"{meta.get('depth', 0)}.{meta.get('retry_times', 0)}.{meta.get('redirect_times', 0)}"


def filled_by(shapes: Mapping[str, int]) -> dict[str, int]:
    """How many of the items with these shapes fill each field. All of them fill ""."""
    filled: Counter[str] = Counter()
    for shape, count in shapes.items():
        for name in ("", *(line[1:] for line in shape.split("\n") if line[:1] == FILLED)):
            filled[name] += count
    return dict(filled)


def error_of(page: Page) -> Exception:
    """Of the class that it had, if this worker has that, and with the same words."""
    path, message = page.error or ("", "")
    module, _, name = path.rpartition(".")
    try:
        base = load_object(path)
    except Exception:
        base = Exception
    base = base if isinstance(base, type) and issubclass(base, Exception) else Exception
    with suppress(Exception):
        if base.__name__ == name and str(error := base(message)) == message:
            return error
    members = {"__module__": module, "__init__": Exception.__init__, "__str__": Exception.__str__}
    return type(name, (base,), members)(message)  # type: ignore[no-any-return]


def _if_recent(timestamp: re.Match[str]) -> str:
    is_recent = -_CLOCK_SKEW < time.time() - int(timestamp[1]) < _RECENT_SECONDS
    return MASK if is_recent else timestamp[0]


class _Pickler(pickle.Pickler):
    """It sees every value, however deep in the project's own classes, and replaces secrets."""

    def __init__(self, file: io.BytesIO, recorder: Recorder) -> None:
        super().__init__(file, protocol=5)
        self._hide, self._values = recorder.hide, 0

    def persistent_id(self, value: Any) -> Any:
        self._values += 1
        if self._values > _MAX_CALL_VALUES:
            raise pickle.PicklingError("it is too large")
        if isinstance(value, str):
            return None if (hidden := self._hide(value)) == value else hidden
        if isinstance(value, bytes):
            return None if (hidden := self._hide(_text(value))) == _text(value) else _bytes(hidden)
        if isinstance(value, dict) and any(map(_is_secret_name, value)):
            return {name: self._masked(name, inner) for name, inner in value.items()}
        if isinstance(value, Request | Response | Spider):
            raise pickle.PicklingError("it may hold cookies")
        return None

    def _masked(self, name: object, value: Any) -> Any:
        if not (value and _is_secret_name(name)) or isinstance(value, bool):
            return value
        is_known = isinstance(value, str) and Secrets.is_hidden(self._hide(value))
        return value if is_known else MASK


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, secrets: Secrets) -> None:
        super().__init__(file)
        self._reveal = secrets.reveal

    def persistent_load(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return value
        return self._reveal(value) if isinstance(value, str) else _bytes(self._reveal(_text(value)))


@lru_cache(maxsize=4096)
def _is_secret_name(name: object) -> bool:
    if not isinstance(name, str | bytes):
        return False
    text = _text(name) if isinstance(name, bytes) else name
    return is_secret(text, "?") or ("cookie" in text.lower() and text != "cookiejar")


@lru_cache(maxsize=256)
def _is_login(header: bytes) -> bool:
    return is_secret(_text(header), "?") and not header.title().startswith(b"Proxy-")


@lru_cache(maxsize=256)
def _is_unkept(name: object) -> bool:
    return isinstance(name, str) and _UNKEPT.match(name) is not None


def _digest(value: object) -> str:
    """Too little of a hash to tell a password from the many that share it."""
    return hashlib.blake2b(ascii(value).encode(), digest_size=4).hexdigest()


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
