"""Faster stand-ins for functions of Scrapy. Each gives the same results as the one it replaces.
No guarantee rests on them, so they have a self-test of their own, which switches only them off.

Scrapy calls the URL functions several times for every link. Most URLs are a *head* that many share,
such as `https://example.com/` or `../`, and a *tail* of plain characters that these functions only
copy. So the real function runs once for each head, with a sample tail that has every plain
character. If that comes back unchanged, so would any tail. The caches hold heads and not URLs, so
they stay small, and new links gain as much as repeated ones.
"""

import operator
import re
import string
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import lru_cache, partial
from inspect import CO_VARKEYWORDS
from pkgutil import resolve_name
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any
from urllib.parse import ParseResult

from lxml import etree
from lxml.etree import XPath
from scrapy import Request, Spider
from scrapy.http import HtmlResponse
from scrapy.linkextractors import LinkExtractor, lxmlhtml
from scrapy.settings import BaseSettings
from scrapy.signalmanager import SignalManager
from scrapy.spidermiddlewares.referer import DefaultReferrerPolicy
from scrapy.statscollectors import StatsCollector
from scrapy.utils.httpobj import urlparse_cached

from .hooks import wrap

_EXTRACTOR = "scrapy.linkextractors.lxmlhtml"
_REFERER = "scrapy.spidermiddlewares.referer"
_LIBRARIES = ("pydispatch.", "scrapy.", "urllib.", "w3lib.")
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
_TAG_TESTS = (operator.contains, getattr(lxmlhtml, "_name_matches", None))
_is_tag_name = re.compile(r"[a-z][a-z0-9]*").fullmatch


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


# From a page's elements to its links


def faster_iter_links(iter_links: Callable[..., Any]) -> Callable[..., Any]:
    """Scrapy tests every element in Python. This has lxml skip those with other tags."""

    def iterate(extractor: Any, document: Any) -> Any:
        if not (tags := _wanted_tags(extractor.scan_tag)):
            return iter_links(extractor, document)
        in_any_namespace = [f"{{*}}{tag}" for tag in tags]
        narrowed = SimpleNamespace(iter=lambda _: document.iter(*in_any_namespace))
        return iter_links(extractor, narrowed)

    return iterate


def _wanted_tags(scan_tag: Any) -> set[str]:
    """Empty unless it is the test that LinkExtractor makes of a list of plain names."""
    if type(scan_tag) is not partial or scan_tag.func not in _TAG_TESTS:
        return set()
    tags = scan_tag.args[0]
    is_plain = type(tags) is set and all(type(tag) is str and _is_tag_name(tag) for tag in tags)
    return tags if is_plain else set()


def faster_has_extension(has_extension: Callable[..., bool]) -> Callable[..., bool]:
    """Scrapy tries about a hundred extensions, one by one."""

    def test(url: Any, extensions: Iterable[str]) -> bool:
        if type(url) is ParseResult:
            return url.path.lower().endswith(tuple(extensions))
        return has_extension(url, extensions)

    return test


def faster_link_text(xpath: etree.XPath) -> Callable[[Any], Any]:
    """Most links hold nothing but text, which takes no XPath to read."""
    text_class = type(xpath(etree.fromstring("<a>text</a>")))  # lxml's own subclass of str.
    return lambda element: xpath(element) if len(element) else text_class(element.text or "")


# The reflection that Scrapy does for every request


def faster_find_method(find_method: Callable[..., str]) -> Callable[..., str]:
    """Scrapy reads every attribute of the spider to name a callback. Most know their own name."""

    def find(spider: Any, callback: Any) -> str:
        name = getattr(callback, "__name__", "")
        if type(callback) is MethodType and getattr(spider, name, None) == callback:
            return name
        return find_method(spider, callback)

    return find


def faster_robust_apply(robust_apply: Callable[..., Any]) -> Callable[..., Any]:
    """Calls a signal's handler with the arguments that it takes. Most handlers are methods."""

    def apply(receiver: Any, *arguments: Any, **named: Any) -> Any:
        function = receiver.__func__ if type(receiver) is MethodType else None
        if arguments or type(function) is not FunctionType:
            return robust_apply(receiver, *arguments, **named)
        code = function.__code__
        if code.co_flags & CO_VARKEYWORDS:
            return receiver(**named)
        taken = code.co_varnames[1 : code.co_argcount]
        return receiver(**{name: named[name] for name in taken if name in named})

    return apply


def faster_stats_lookup(get_attribute: Callable[..., Any]) -> Callable[..., Any]:
    """Scrapy looks for a wrapped method first, and so raises each time a counter is touched."""

    def look_up(stats: Any, name: str) -> Any:
        return (object.__getattribute__ if name == "_stats" else get_attribute)(stats, name)

    return look_up


# The table of stand-ins

# Each name is replaced only in the module that calls it, so the project's own calls are untouched.
STAND_INS: tuple[tuple[str, str, Callable[[Any], Any]], ...] = (
    (f"{_EXTRACTOR}:LxmlParserLinkExtractor", "_iter_links", faster_iter_links),
    (_EXTRACTOR, "_collect_string_content", faster_link_text),
    (_EXTRACTOR, "url_has_any_extension", faster_has_extension),
    (_EXTRACTOR, "urljoin", faster_urljoin),
    (_EXTRACTOR, "safe_url_string", faster_safe_url_string),
    (_EXTRACTOR, "urlparse", faster_urlparse),
    ("scrapy.http.response.text", "urljoin", faster_urljoin),
    ("scrapy.http.request", "safe_url_string", faster_safe_url_string),
    ("scrapy.utils.httpobj", "urlparse", faster_urlparse),
    (_REFERER, "urlparse", faster_urlparse),
    (_REFERER, "strip_url", lru_cache(64)),
    ("scrapy.http.request", "_find_method", faster_find_method),
    ("scrapy.utils.signal", "robustApply", faster_robust_apply),
    ("scrapy.statscollectors:StatsCollector", "__getattribute__", faster_stats_lookup),
)


def are_wanted(settings: BaseSettings) -> bool:
    return settings.getbool("FLEET_SHORTCUTS", True)


def install() -> ExitStack:
    """Put the stand-ins in place, until the result is closed.

    If they don't fit this Scrapy, it raises, and leaves nothing changed.
    """
    expected = _sample_results()
    with ExitStack() as undo:
        for path, name, faster in STAND_INS:
            owner = resolve_name(path)
            if _is_stock(original := getattr(owner, name, None)):
                wrap(owner, name, faster(original))
                undo.callback(wrap, owner, name, original)
        if _sample_results() != expected:
            raise ValueError("they changed the results for a sample page")
        return undo.pop_all()


def _is_stock(function: Any) -> bool:
    """Some projects patch these names themselves, as to keep Scrapy from escaping their URLs. And a
    later Scrapy may not have them all."""
    if isinstance(function, XPath):
        return bool(function.path == "string()")
    defined_in: str = getattr(function, "__globals__", {}).get("__name__", "")
    return defined_in.startswith(_LIBRARIES)


# Work that passes through every stand-in, to compare what comes out with and without them

_SAMPLE_URL = "https://fleet-self-test.invalid/a/b/page?query#fragment"
_SAMPLE_HREFS = (
    *("next", "../up/", "./here?a=1&b=%20#c", "/root/file.PDF", "#top", "?page=2", "", " padded "),
    *("http://Other.invalid:80/a:b", "//other.invalid/é?é#é", "a/../b//c;d", "%2e%2e/up"),
)


class _Sample(Spider):
    def parse(self, response: Any, missing: Any = None) -> Any:
        return response, missing


def _sample_results() -> list[Any]:
    anchors = "".join(f'<p><a href="{href}">text</a></p>' for href in _SAMPLE_HREFS)
    body = f'<base href="../c/"><link href="style"><area href="map" rel="nofollow">{anchors}'
    page, spider = HtmlResponse(_SAMPLE_URL, body=body, encoding="cp1252"), _Sample("sample")
    links = LinkExtractor().extract_links(page)
    requests = page.follow_all([*links, *_SAMPLE_HREFS], spider.parse)
    described = [_describe(request, spider) for request in requests]
    return [links, described, _send_signal(spider), _count()]


def _describe(request: Request, spider: Spider) -> tuple[Any, ...]:
    referrer = DefaultReferrerPolicy().referrer(_SAMPLE_URL, request.url)
    fields = request.to_dict(spider=spider) | {"id": None}
    return fields, urlparse_cached(request), referrer


def _send_signal(spider: _Sample) -> list[Any]:
    manager, signal = SignalManager(spider), object()
    manager.connect(spider.parse, signal)
    answers = manager.send_catch_log(signal, response="taken", request="left out")
    manager.disconnect(spider.parse, signal)
    return [answer for _, answer in answers]


def _count() -> Any:
    crawler: Any = SimpleNamespace(settings=BaseSettings())
    stats = StatsCollector(crawler)
    stats.inc_value("sample")
    return stats.get_stats()
