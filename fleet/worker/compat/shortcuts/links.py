"""Faster versions of the steps from a page's elements to its links."""

import operator
import re
from collections.abc import Callable, Iterable
from functools import partial
from types import SimpleNamespace
from typing import Any
from urllib.parse import ParseResult

from lxml import etree
from scrapy.linkextractors import lxmlhtml

_TAG_TESTS = (operator.contains, getattr(lxmlhtml, "_name_matches", None))
_is_tag_name = re.compile(r"[a-z][a-z0-9]*").fullmatch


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
