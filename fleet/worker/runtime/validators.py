"""When a kept page may stand for what its site would send now: HTTP's validators, and a sitemap's
`lastmod`."""

import hashlib
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta, timezone

from scrapy import Request
from scrapy.http import Response

from ..compat.browser import PAGE_METHODS
from ..compat.components import is_from_scrapy
from ..compat.scraper import sitemap_entries
from .sites import timestamp_of

_OWN_CONDITIONS = (
    *(b"If-None-Match", b"If-Modified-Since", b"If-Match", b"If-Unmodified-Since"),
    *(b"If-Range", b"Range"),
)
# What a browser renders also depends on what the page's scripts fetch.
_NOT_REUSED = ("dont_cache", "playwright", PAGE_METHODS, "download_handler", "body_file")
# Many sites vary by these without saying so.
_ALWAYS_VARIED = (b"accept", b"accept-language", b"authorization")
# A cookie's value that is this long is a session's, and so another each night.
_TOKEN = re.compile(rb"=[^;]{16,}")
_APACHE_ENCODING = re.compile(rb'-(gzip|br)"$')
_W3C_TIME = re.compile(
    r"(\d{4})-(\d\d)-(\d\d)(?:[T ](\d\d):(\d\d)(?::(\d\d)(?:\.\d+)?)? ?(Z|[+-]\d\d:?\d\d)?)?"
)
# The last place on Earth where a day ends.
_LATEST_ZONE = "-1200"
_GZIP, _GZIP_WINDOW = b"\x1f\x8b", 31
# The protocol allows 50 MiB, and some sites take more.
_MAX_SITEMAP_BYTES = 200_000_000
_SITEMAP_HEAD_BYTES = 4096


def variant_of(request: Request, response: Response, *, has_jars: bool = True) -> str:
    """A digest of what chose this response, besides the request's key. Empty if the response can't
    be reused. Ask once the downloader middlewares have added their headers."""
    varied = _listed(response, b"Vary")
    if (
        (request.method, response.status) != ("GET", 200)
        or b"*" in varied
        or _opens_session(request, response, has_jars=has_jars)
        or not is_from_scrapy(type(response))  # What a subclass adds is not kept.
        or any(map(request.meta.get, _NOT_REUSED))
        or any(name.title() in _OWN_CONDITIONS for name in request.headers)
    ):
        return ""
    names = sorted({*varied, *_ALWAYS_VARIED} - {b"cookie"})
    cookies = _TOKEN.sub(b"", request.headers.get(b"Cookie") or b"").split(b"; ")
    chosen_by = [(name, request.headers.getlist(name)) for name in names], sorted(cookies)
    return hashlib.blake2b(repr(chosen_by).encode(), digest_size=4).hexdigest()


def may_be_personal(request: Request, kept: Response, *, has_signed_in: bool) -> bool:
    """Whether it may depend on a session. Its date then can't tell that it is the same page."""
    has_session = _TOKEN.search(request.headers.get(b"Cookie") or b"") is not None
    return has_session and (has_signed_in or _is_private(kept))


def cookies_set_by(response: Response) -> set[bytes]:
    return set(map(_cookie_name, response.headers.getlist(b"Set-Cookie")))


def conditions_of(kept: Response, *, by_date: bool = True) -> dict[bytes, bytes]:
    """The headers that ask for a page only if it is no longer this one."""
    conditions = {}
    if tag := kept.headers.get(b"ETag"):
        # Apache marks the tag of a page that it has compressed, and then does not know it.
        plain = _APACHE_ENCODING.sub(b'"', tag)
        conditions[b"If-None-Match"] = tag if plain == tag else b"%b, %b" % (tag, plain)
    modified, sent = (kept.headers.get(name) or b"" for name in (b"Last-Modified", b"Date"))
    if by_date and modified:
        modified_at, sent_at = (timestamp_of(each.decode("latin-1")) for each in (modified, sent))
        # A page that was sent in the second of a change may have changed again in that second.
        if modified_at and sent_at and sent_at - modified_at > 1:
            conditions[b"If-Modified-Since"] = modified
    return conditions


def has_same_validator(response: Response, kept: Response) -> bool | None:
    """None if they have none to compare."""
    for name in (b"ETag", b"Last-Modified"):
        values = [each.headers.get(name) for each in (response, kept)]
        if all(values):
            new, old = (_APACHE_ENCODING.sub(b'"', v or b"").removeprefix(b"W/") for v in values)
            return new == old
    return None


def confirms(not_modified: Response, kept: Response) -> bool:
    """Not if it names another version, as after a roll-back. It must also set the page's cookies
    anew, as their values are not kept."""
    is_same = has_same_validator(not_modified, kept) is not False
    return is_same and cookies_set_by(kept) <= cookies_set_by(not_modified)


def freshened(kept: Response, not_modified: Response) -> Response:
    """With the headers of the 304, but for those that describe a body."""
    response = kept.replace(certificate=not_modified.certificate)
    for name, values in not_modified.headers.items():
        if not name.title().startswith((b"Content-", b"Transfer-")):
            response.headers[name] = values
    return response


def lastmods_in(body: bytes) -> Mapping[str, str]:
    """By URL, if this is a sitemap of pages. An index's are not used: one that was out of date
    would hide every change below it."""
    lastmods: dict[str, str] = {}
    with suppress(Exception):  # What is wrong with it is for the spider to find.
        if b"urlset" in _unpacked(body, _SITEMAP_HEAD_BYTES):
            for url, lastmod in sitemap_entries(_unpacked(body, _MAX_SITEMAP_BYTES)):
                lastmods[url] = lastmod if lastmods.get(url, lastmod) == lastmod else ""
    return lastmods


def is_past(lastmod: str, now: float) -> bool:
    """Whether any change from now on would need another `lastmod`. Not so on the day that it
    names, if it has no time."""
    if not (parts := _W3C_TIME.fullmatch(lastmod)):
        return False
    *figures, zone = parts.groups()
    year, month, day, hour, minute, second = (int(figure or 0) for figure in figures)
    # Sites that know only the day often pad it with zeros.
    length = 1 if second else 60 if hour or minute else 86_400
    zone = _LATEST_ZONE if length == 86_400 else (zone or _LATEST_ZONE).replace("Z", "+0000")
    with suppress(ValueError):
        offset = timedelta(hours=int(zone[:3]), minutes=int(zone[0] + zone[-2:]))
        began = datetime(year, month, day, hour, minute, second, tzinfo=timezone(offset))
        return began.timestamp() + length <= now
    return False


def _opens_session(request: Request, response: Response, *, has_jars: bool) -> bool:
    """Its body may then hold a token that goes with the new cookie. A load balancer only renews
    the cookie that it was sent."""
    if not (names := cookies_set_by(response)):
        return False
    sent = map(_cookie_name, (request.headers.get(b"Cookie") or b"").split(b";"))
    return not names.issubset(sent) and (has_jars or _is_private(response))


def _cookie_name(cookie: bytes) -> bytes:
    return cookie.partition(b"=")[0].strip()


def _is_private(page: Response) -> bool:
    return b"private" in _listed(page, b"Cache-Control") or b"cookie" in _listed(page, b"Vary")


def _unpacked(body: bytes, most: int) -> bytes:
    is_packed = body.startswith(_GZIP)
    return zlib.decompressobj(_GZIP_WINDOW).decompress(body, most) if is_packed else body[:most]


def _listed(response: Response, header: bytes) -> set[bytes]:
    words = b",".join(response.headers.getlist(header)).lower().split(b",")
    return {word.strip() for word in words} - {b""}
