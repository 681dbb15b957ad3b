"""Faster versions of the URL functions that Scrapy calls several times for every link.

Most URLs are a *head* that many share, such as `https://example.com/` or `../`, and a *tail* of
plain characters that these functions only copy. So the real function runs once for each head, with
a sample tail that has every plain character. If that comes back unchanged, so would any tail.
The caches hold heads and not URLs, so they stay small, and new links gain as much as repeated ones.
"""

import re
import string
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from urllib.parse import ParseResult

_CACHED_HEADS = 1024
_RECENT_URLS = 128  # Scrapy handles each URL several times in a row.

_PLAIN = string.ascii_letters + string.digits + "-._~%+,=&:@()"
_SAMPLE_FRAGMENT = f"{_PLAIN}/"
_SAMPLE_PATH = f"a/{_PLAIN}/?{_PLAIN}/#{_SAMPLE_FRAGMENT}"

_ROOT = r"(?:https?://[\w.:-]{1,255})?/"
_FOLDER = r"(?:\.\.?/){1,32}|(?![^/?#]*:)"  # A colon that early would end a scheme.
_SEGMENT = rf"(?!\.|%2)[{re.escape(_PLAIN)}]+"  # Not . or .., which may be percent-encoded.
_TEXT = rf"[{re.escape(_PLAIN)}/]+"
_PATH = rf"{_SEGMENT}(?:/{_SEGMENT})*/?"
_URL = re.compile(rf"({_ROOT}|{_FOLDER})(({_PATH})(?:\?({_TEXT}))?(?:#({_TEXT}))?)", re.ASCII)
_split_at_path = lru_cache(_RECENT_URLS)(_URL.fullmatch)
_split_at_fragment = re.compile(rf"([^#]{{0,255}}#)({_TEXT})").fullmatch


def faster_urljoin(urljoin: Callable[..., Any]) -> Callable[..., Any]:
    convert = _by_head(lambda url, base: urljoin(base, url))

    def join(base: Any, url: Any, allow_fragments: bool = True) -> Any:
        return convert(url, base) if allow_fragments else urljoin(base, url, allow_fragments)

    return join


def faster_safe_url_string(safe_url_string: Callable[..., Any]) -> Callable[..., Any]:
    convert = _by_head(safe_url_string)

    def make_safe(url: Any, encoding: str = "utf8", *args: Any, **kwargs: Any) -> Any:
        if args or kwargs:
            return safe_url_string(url, encoding, *args, **kwargs)
        return convert(url, encoding)

    return make_safe


def faster_urlparse(urlparse: Callable[..., Any]) -> Callable[..., Any]:
    parse_head = lru_cache(_CACHED_HEADS)(urlparse)

    @lru_cache(_RECENT_URLS)
    def parse_text(url: str) -> Any:
        if not (match := _split_at_path(url)):
            return urlparse(url)
        head, _, path, query, fragment = match.groups("")
        scheme, netloc, folder, *_ = parse_head(head)
        return ParseResult(scheme, netloc, folder + path, "", query, fragment)

    def parse(url: Any, *args: Any, **kwargs: Any) -> Any:
        is_usual = type(url) is str and not (args or kwargs)
        return parse_text(url) if is_usual else urlparse(url, *args, **kwargs)

    return parse


def _by_head(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Speed up `function(url, context)`, whose context is an encoding or a base URL."""

    @lru_cache(_CACHED_HEADS)
    def convert_head(head: str, sample: str, context: str) -> str | None:
        try:
            converted: str = function(head + sample, context)
        except Exception:  # Let the real URL raise it, so that the message is about that.
            return None
        return converted.removesuffix(sample) if converted.endswith(sample) else None

    def convert(url: Any, context: Any) -> Any:
        if type(url) is str:
            if match := _split_at_path(url):
                head = convert_head(match[1], _SAMPLE_PATH, context)
            elif match := _split_at_fragment(url):
                head = convert_head(match[1], _SAMPLE_FRAGMENT, context)
            if match and head is not None:
                return head + match[2]
        return function(url, context)

    return convert
