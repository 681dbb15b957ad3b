"""Work that passes through every stand-in, to compare what comes out with and without them."""

from types import SimpleNamespace
from typing import Any

from scrapy import Request, Spider
from scrapy.http import HtmlResponse
from scrapy.linkextractors import LinkExtractor
from scrapy.settings import BaseSettings
from scrapy.signalmanager import SignalManager
from scrapy.spidermiddlewares.referer import DefaultReferrerPolicy
from scrapy.statscollectors import StatsCollector
from scrapy.utils.httpobj import urlparse_cached

_URL = "https://fleet-self-test.invalid/a/b/page?query#fragment"
_HREFS = (
    *("next", "../up/", "./here?a=1&b=%20#c", "/root/file.PDF", "#top", "?page=2", "", " padded "),
    *("http://Other.invalid:80/a:b", "//other.invalid/é?é#é", "a/../b//c;d", "%2e%2e/up"),
)


class _Sample(Spider):
    def parse(self, response: Any, missing: Any = None) -> Any:
        return response, missing


def sample_results() -> list[Any]:
    anchors = "".join(f'<p><a href="{href}">text</a></p>' for href in _HREFS)
    body = f'<base href="../c/"><link href="style"><area href="map" rel="nofollow">{anchors}'
    page, spider = HtmlResponse(_URL, body=body, encoding="cp1252"), _Sample("sample")
    links = LinkExtractor().extract_links(page)
    requests = page.follow_all([*links, *_HREFS], spider.parse)
    described = [_describe(request, spider) for request in requests]
    return [links, described, _send_signal(spider), _count()]


def _describe(request: Request, spider: Spider) -> tuple[Any, ...]:
    referrer = DefaultReferrerPolicy().referrer(_URL, request.url)
    return request.to_dict(spider=spider), urlparse_cached(request), referrer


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
