"""The stand-ins for Scrapy's functions must give what the real ones give, for any page."""

from pkgutil import resolve_name
from urllib.parse import urljoin, urlparse

import pytest
import scrapy.http.request
from hypothesis import given, settings
from hypothesis import strategies as st
from scrapy import Request, Spider
from scrapy.http import HtmlResponse, XmlResponse
from scrapy.linkextractors import LinkExtractor, lxmlhtml
from scrapy.settings import Settings
from scrapy.signalmanager import SignalManager
from scrapy.spidermiddlewares.referer import RefererMiddleware
from scrapy.spiders import CrawlSpider, Rule
from w3lib.url import safe_url_string

from fleet.worker.compat import shortcuts

SEEDED = settings(derandomize=True, database=None, deadline=None)
HEADS = (
    *("", "", "/", "./", "../", "../../../", "//", "//h.test/", "#", "?", " ", "http:", "http:/"),
    *("http://h.test", "http://h.test/", "https://H.test:443/", "http://h.test:x/", "http://../"),
    *("http://u:p@h.test/", "http://[::1]/", "http://[/", "http://bücher.test/", "HTTP://h.test/"),
    *("ftp://h.test/", "file:///", "mailto:", "javascript:", "data:,", "http://0x7f.1/"),
)
PLAIN = (
    "a",
    "b",
    "Page-1",
    "x.html",
    "y.PDF",
    "/",
    "/",
    "?q=1",
    "&r=a+b",
    "#f",
    "%41",
    "(z)",
    ";p",
)
ODD = (*".:;?#%@~'|[\\ \t\n\0éЖ例", "..", "/../", "/./", "//", "%2e", "%2E%2e", "%2f", "#!")
ENCODINGS = st.sampled_from(["utf-8", "cp1252", "koi8-r", "shift_jis", "gb18030", "utf-16"])
PAGE_URLS = st.sampled_from(
    [
        *("http://h.test", "http://h.test/a/", "http://h.test/a/b/x.html?q=/1#f"),
        *("https://u:p@h.test:443/a;p", "http://h.test//a//b", "file:///a/b"),
    ]
)
HREFS = st.builds(
    lambda head, parts: head + "".join(parts),
    st.sampled_from(HEADS),
    st.lists(st.sampled_from(PLAIN * 5 + ODD), max_size=6),
)
ELEMENTS = st.sampled_from(
    [
        *('<a href="{}">text</a>', '<A HREF="{}" rel="nofollow">other <b>text</b></A>'),
        *('<nav><a href="{}">text', "</nav><area href='{}'>", '<img src="{}">', "<a name={}>"),
        *('<base href="{}">', '<!-- <a href="{}"> -->', '<svg><a xlink:href="{}"/></svg>'),
        *('<x:a href="{}">', '<link href="{}">', '<a href="{0}" src="{0}b"></a>'),
    ]
)
BODIES = st.lists(st.builds(str.format, ELEMENTS, HREFS), max_size=12).map("".join)
PAGES = st.tuples(PAGE_URLS, BODIES, ENCODINGS)
EXTRACTORS = st.fixed_dictionaries(
    {},
    optional={
        "allow": st.sampled_from(["a", "#f$"]),
        "deny": st.just(r"\?"),
        "allow_domains": st.just("h.test"),
        "deny_extensions": st.sampled_from([[], ["html"]]),
        "restrict_css": st.sampled_from(["nav", "a", ["body", "nav"], "a::attr(href)"]),
        "restrict_text": st.just("other"),
        "tags": st.sampled_from([["a", "img", "link"], "*", "x:a", [], "A"]),
        "attrs": st.just(["href", "src"]),
        "process_value": st.just(lambda url: None if "b" in url else url.rpartition("/")[2]),
        **dict.fromkeys(["canonicalize", "unique", "strip"], st.booleans()),
    },
)


def outcome(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return repr(error)


def assert_no_difference(function):
    expected = function()
    with shortcuts.install():
        assert function() == expected


class Watchful(CrawlSpider):
    """Notes everything that its own code is given."""

    name = "watchful"

    def __init__(self, extractors):
        self.given = []
        hooks = {"process_links": "every_other_link", "process_request": "note_request"}
        self.rules = [
            Rule(LinkExtractor(**options), "parse_page", follow=True, **(hooks if n % 2 else {}))
            for n, options in enumerate(extractors)
        ]
        super().__init__()

    def every_other_link(self, links):
        self.given += [(link, type(link.text)) for link in links]
        return links[::2]

    def note_request(self, request, response):
        self.given.append(request.url)
        return request.replace(callback=self.parse_page)

    def parse_page(self, response):
        pass

    def describe(self, request, response):
        policy = RefererMiddleware(Settings()).policy(response, request)
        fields = request.to_dict(spider=self) | {"id": None, "parent_id": None}
        return fields, policy.referrer(response.url, request.url)


def response_of(url, body, encoding):
    return HtmlResponse(url, body=body.encode(encoding, "xmlcharrefreplace"), encoding=encoding)


@settings(SEEDED, max_examples=1500)
@given(HREFS, PAGE_URLS | HREFS, ENCODINGS)
def test_url_functions(url, base, encoding):
    joined = outcome(urljoin, base, url)
    assert outcome(shortcuts.faster_urljoin(urljoin), base, url) == joined
    for each in (url, joined):
        assert outcome(shortcuts.faster_urlparse(urlparse), each) == outcome(urlparse, each)
        expected = outcome(safe_url_string, each, encoding)
        assert (
            outcome(shortcuts.faster_safe_url_string(safe_url_string), each, encoding) == expected
        )


@settings(SEEDED, max_examples=120)
@given(st.lists(PAGES, min_size=2, max_size=3), st.lists(EXTRACTORS, min_size=1, max_size=3))
def test_rules_and_follow(pages, extractors):
    def crawl():
        spider = Watchful(extractors)

        def by_rules(page):
            return [spider.describe(each, page) for each in spider._requests_to_follow(page)]

        def follow(page, anchor):
            return spider.describe(page.follow(anchor, spider.parse_page), page)

        def by_hand(page):
            return [outcome(follow, page, anchor) for anchor in page.css("a")]

        results = []
        for page in (response_of(*page) for page in pages):
            results += [outcome(by_rules, page), outcome(by_hand, page)]
        return results, spider.given

    assert_no_difference(crawl)


def test_xhtml_links_are_found_and_those_of_other_namespaces_are_not():
    body = '<p xmlns="http://www.w3.org/1999/xhtml"><a href="/1"/><a xmlns="other" href="/2"/></p>'
    page = XmlResponse("http://h.test/", body=body, encoding="utf-8")
    with shortcuts.install():
        assert [link.url for link in LinkExtractor().extract_links(page)] == ["http://h.test/1"]


def test_callbacks_that_go_by_another_name():
    class Odd(Spider):
        def _original(self, response):
            pass

        renamed = _original
        del _original

    spider, other = Odd("odd"), Watchful([])
    callbacks = (spider.renamed, other.parse_page, lambda response: None)
    requests = [Request("http://h.test/", callback) for callback in callbacks]
    assert requests[0].to_dict(spider=spider)["callback"] == "renamed"
    assert_no_difference(
        lambda: [outcome(lambda r: r.to_dict(spider=spider), each) for each in requests]
    )


def test_signal_handlers_get_the_arguments_that_they_name():
    class Handlers:
        def some(self, item, absent=0, *rest, keyword=0):
            local = "not an argument"
            return item, absent, rest, keyword, local

        def every(self, item, **others):
            return item, sorted(others)

        def unmet(self, absent):
            pass

    handlers, manager, signal = Handlers(), SignalManager(object()), object()
    receivers = (handlers.some, handlers.every, handlers.unmet, lambda item: item)
    for receiver in receivers:
        manager.connect(receiver, signal)
    assert_no_difference(lambda: repr(manager.send_catch_log(signal, item=1, keyword=2, local=3)))


def test_new_links_with_a_known_head_need_no_work():
    calls = []
    join = shortcuts.faster_urljoin(lambda *args: calls.append(args) or urljoin(*args))
    joined = [join("http://h.test/a/b/", f"../{n}.html?page={n}#top") for n in range(100)]
    assert joined[7] == "http://h.test/a/7.html?page=7#top"
    assert len(calls) == 1


def test_a_function_that_the_project_has_patched_is_left_alone(monkeypatch):
    monkeypatch.setattr(scrapy.http.request, "safe_url_string", lambda url, _: url.replace("!", ""))
    own = scrapy.http.request.safe_url_string
    with shortcuts.install():
        assert scrapy.http.request.safe_url_string is own
        assert lxmlhtml.safe_url_string is not safe_url_string


# The others are for older releases of Scrapy. This one has a cache of its own around strip_url.
IN_USE = [
    (path, name, faster)
    for path, name, faster in shortcuts.STAND_INS
    if shortcuts._is_stock(getattr(resolve_name(path), name, None)) and name != "strip_url"
]


@pytest.mark.parametrize("entry", IN_USE, ids=lambda entry: " ".join(entry[:2]))
def test_the_self_test_catches_each_wrong_stand_in(entry, monkeypatch):
    path, name, _ = entry
    wrong = (path, name, lambda original: lambda *args, **kwargs: ())
    table = [wrong if each == entry else each for each in shortcuts.STAND_INS]
    monkeypatch.setattr(shortcuts, "STAND_INS", table)
    with pytest.raises((ValueError, TypeError, AttributeError)):
        shortcuts.install()
    assert lxmlhtml.urljoin is urljoin
