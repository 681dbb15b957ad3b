"""Faster stand-ins for functions of Scrapy. Each gives the same results as the one it replaces.

No guarantee rests on them, so they have a self-test of their own, which switches only them off.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache
from pkgutil import resolve_name
from typing import Any

from lxml.etree import XPath
from scrapy.settings import BaseSettings

from ..hooks import wrap
from . import calls, links, urls
from .sample import sample_results

_EXTRACTOR = "scrapy.linkextractors.lxmlhtml"
_REFERER = "scrapy.spidermiddlewares.referer"
# Each name is replaced only in the module that calls it, so the project's own calls are untouched.
STAND_INS: tuple[tuple[str, str, Callable[[Any], Any]], ...] = (
    (f"{_EXTRACTOR}:LxmlParserLinkExtractor", "_iter_links", links.faster_iter_links),
    (_EXTRACTOR, "_collect_string_content", links.faster_link_text),
    (_EXTRACTOR, "url_has_any_extension", links.faster_has_extension),
    (_EXTRACTOR, "urljoin", urls.faster_urljoin),
    (_EXTRACTOR, "safe_url_string", urls.faster_safe_url_string),
    (_EXTRACTOR, "urlparse", urls.faster_urlparse),
    ("scrapy.http.response.text", "urljoin", urls.faster_urljoin),
    ("scrapy.http.request", "safe_url_string", urls.faster_safe_url_string),
    ("scrapy.utils.httpobj", "urlparse", urls.faster_urlparse),
    (_REFERER, "urlparse", urls.faster_urlparse),
    (_REFERER, "strip_url", lru_cache(64)),
    ("scrapy.http.request", "_find_method", calls.faster_find_method),
    ("scrapy.utils.signal", "robustApply", calls.faster_robust_apply),
    ("scrapy.statscollectors:StatsCollector", "__getattribute__", calls.faster_stats_lookup),
)
_LIBRARIES = ("pydispatch.", "scrapy.", "urllib.", "w3lib.")


def are_wanted(settings: BaseSettings) -> bool:
    return settings.getbool("FLEET_SHORTCUTS", True)


def install() -> ExitStack:
    """Put the stand-ins in place, until the result is closed.

    If they don't fit this Scrapy, it raises, and leaves nothing changed.
    """
    expected = sample_results()
    with ExitStack() as undo:
        for path, name, faster in STAND_INS:
            owner = resolve_name(path)
            if _is_stock(original := getattr(owner, name)):
                wrap(owner, name, faster(original))
                undo.callback(wrap, owner, name, original)
        if sample_results() != expected:
            raise ValueError("they changed the results for a sample page")
        return undo.pop_all()


def _is_stock(function: Any) -> bool:
    """Some projects patch these names themselves, as to keep Scrapy from escaping their URLs."""
    if isinstance(function, XPath):
        return bool(function.path == "string()")
    defined_in: str = getattr(function, "__globals__", {}).get("__name__", "")
    return defined_in.startswith(_LIBRARIES)
