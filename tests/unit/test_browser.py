"""What a worker makes of a browser's settings and errors. guarantees/ drives a real one."""

from importlib import metadata

import pytest
from playwright.async_api import Error, TimeoutError
from scrapy import Request, Spider
from scrapy.settings import Settings
from scrapy_playwright.handler import ScrapyPlaywrightDownloadHandler

from fleet.worker.compat.browser import browser_handlers
from fleet.worker.compat.components import BROWSER_HANDLER, own_download_handler
from fleet.worker.extensions.browser import why_not_through_proxy
from fleet.worker.extensions.proxy import Proxy
from fleet.worker.runtime.refusals import Refusals, is_unreachable

PROXY = "http://ops:hunter%402@127.0.0.1:3128"


def settings(**values):
    return Settings({"DOWNLOAD_HANDLERS": {"https": BROWSER_HANDLER}} | values)


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (Error("Page.goto: net::ERR_EMPTY_RESPONSE at http://a/"), "net::ERR_EMPTY_RESPONSE"),
        (TimeoutError("Page.goto: Timeout 30000ms exceeded."), "Timeout"),
        (TimeoutError("Page.wait_for_selector: Timeout 30000ms exceeded."), None),
        (Error("Page.goto: net::ERR_TOO_MANY_REDIRECTS at http://a/"), None),
        (ValueError("Page.goto: Timeout"), None),
    ],
)
def test_only_a_page_that_did_not_come_may_be_an_outage(error, reason):
    refusal = Refusals(Settings(), Spider("shop")).of(error)
    assert (refusal and refusal.reason) == reason


def test_a_refused_connection_is_not_the_pages_fault():
    error = Error("Page.goto: net::ERR_CONNECTION_REFUSED at http://a/")
    assert is_unreachable(Refusals(Settings(), Spider("shop")).of(error))


@pytest.mark.parametrize(
    ("url", "is_asked", "has_header"),
    [("https://a/", True, False), ("https://a/", False, True), ("http://a/", True, True)],
)
def test_the_proxys_login_is_no_header_of_a_browsers_request(url, is_asked, has_header):
    proxy, request = Proxy(PROXY, settings()), Request(url, meta={"playwright": is_asked})
    proxy.before_sending(request)
    assert ("Proxy-Authorization" in request.headers) == ("proxy" in request.meta) == has_header
    assert proxy.address_for(request) == "http://127.0.0.1:3128"


@pytest.mark.parametrize(
    ("values", "version", "cause"),
    [
        ({}, "1.65.0", None),
        ({}, "1.64.0", "to any site that asks for one. Put playwright>=1.65 in"),
        ({"FLEET_PROXY": "http://127.0.0.1:3128"}, "1.64.0", None),
        ({"FLEET_PROXY": f"{PROXY} socks5://127.0.0.1:1080"}, "1.65.0", "SOCKS"),
        ({"PLAYWRIGHT_CONNECT_URL": "ws://127.0.0.1:1"}, "1.65.0", "PLAYWRIGHT_CONNECT_URL"),
        ({"PLAYWRIGHT_BROWSER_PROVIDER": "own.Provider"}, "1.65.0", "PLAYWRIGHT_BROWSER_PROVIDER"),
        ({"FLEET_PROXY": None, "PLAYWRIGHT_CDP_URL": "http://127.0.0.1:1"}, "1.64.0", None),
    ],
)
def test_a_proxy_that_cannot_safely_reach_it_is_refused(monkeypatch, values, version, cause):
    monkeypatch.setattr(metadata, "version", lambda package: version)
    refusal = why_not_through_proxy(settings(**{"FLEET_PROXY": PROXY} | values))
    assert cause in refusal if cause else refusal is None


def test_a_subclass_of_the_handler_is_watched_but_not_trusted_with_the_proxy():
    class Own(ScrapyPlaywrightDownloadHandler):
        pass

    own = settings(DOWNLOAD_HANDLERS={"http": Own})
    assert (browser_handlers(own), own_download_handler(own)) == (["http"], f"{__name__}.Own")
    assert (browser_handlers(settings()), own_download_handler(settings())) == (["https"], None)
    named = Settings({"DOWNLOAD_HANDLERS_BY_NAME": {"chromium": BROWSER_HANDLER}})
    assert (browser_handlers(named), own_download_handler(named)) == (["chromium"], BROWSER_HANDLER)
