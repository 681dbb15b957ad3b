"""What a kept page holds of a request and its response, and what it must not."""

from dataclasses import dataclass
from datetime import date
from types import SimpleNamespace

import pytest
from scrapy import Request, Spider
from scrapy.http import HtmlResponse, Response
from scrapy.settings import Settings
from scrapy.utils.request import fingerprint

from fleet.storage.pages import Page
from fleet.worker.runtime.recording import Call, Recorder
from fleet.worker.secrets import Secrets

KEY = "k3y/of the+inventory"
URL = "http://shop.test/"


@dataclass
class Account:
    name: str
    password: str


class Shop(Spider):
    name = "shop"

    def product(self, response):
        pass


SPIDER = Shop()


@pytest.fixture
def recorder():
    fingerprinter = SimpleNamespace(fingerprint=fingerprint)
    crawler = SimpleNamespace(
        spider=SPIDER, request_fingerprinter=fingerprinter, settings=Settings()
    )
    return Recorder(crawler, Secrets({"secrets": {"key": KEY}, "redis_url": "redis://redis"}))


def kept(recorder, request, response):
    """The page as it is read back, and its bytes."""
    call = recorder.pickled(Call(request.cb_kwargs, request.meta))
    data = b"".join(recorder.page_of(request, response, response, call, was_sent=True).parts())
    return Page.read(data, 0), data


def test_a_call_comes_back_without_its_secrets_and_with_the_inventorys(recorder):
    cb_kwargs = {"day": date(2026, 1, 31), "account": Account("ann", "s3cret-1"), "api_key": KEY}
    cb_kwargs |= {"parent": Response(URL), "rows": list(range(50_000))}
    meta = {"depth": 2, "proxy": "http://u:s3cret-2@p", "http_pass": "s3cret-3", "f": lambda: 0}
    meta |= {"login": {b"Cookie": [b"s3cret-4"]}, "from": ["https://s3cret-5@shop.test/a"]}
    meta |= {"playwright_page_methods": [("fill", "#pw", "s3cret-6")], "cookiejar": 7}
    request = Request(URL, SPIDER.product, errback=lambda _: 0, cb_kwargs=cb_kwargs, meta=meta)

    page, data = kept(recorder, request, Response(URL))

    assert b"s3cret" not in data
    assert b"k3y" not in data
    assert recorder.call_of(page) == Call(
        {"day": date(2026, 1, 31), "account": Account("ann", "***"), "api_key": KEY},
        {"depth": 2, "http_pass": "***", "login": {b"Cookie": "***"}, "cookiejar": 7}
        | {"from": ["https://***@shop.test/a"]},
    )
    assert page.callback == "product"
    assert page.left_out == ["cb_kwargs['parent']", "cb_kwargs['rows']", "meta['f']", "errback"]


def test_a_response_comes_back_with_its_redirect_whole_and_no_cookies_value(recorder):
    location = "http://ann:s3cret-1@shop.test/next?key=k3y%2Fof+the%2Binventory"
    cookies = ["a=s3cret-2; Expires=Wed, 21 Oct 2026 07:28:00 GMT", "s3cret-3", "gone=; Max-Age=0"]
    cookies += ["b=s3cret-4\nc=s3cret-5; Path=/, d=s3cret-6"]
    headers = {"Location": location, "Set-Cookie": cookies, "X-Name": b"\xff"}
    headers |= {"X-Echo": "Basic s3cret-7==, s3cret-8 and s3cret-2"}
    sent = {"Authorization": "Basic s3cret-7==", "Cookie": "e=s3cret-8; f=1"}
    request = Request("http://ann:s3cret-1@shop.test/", headers=sent, body="s3cret-9")
    response = HtmlResponse(request.url, 302, headers, b"\xfc", encoding="cp1251", flags=["cached"])

    page, data = kept(recorder, request, response)

    assert b"s3cret" not in data
    assert b"k3y" not in data
    again = recorder.response_of(page, page.reply, request)
    assert isinstance(again, HtmlResponse)
    for part in ("url", "status", "text", "flags"):
        assert getattr(again, part) == getattr(response, part)
    assert (again.headers["Location"], again.headers["X-Name"]) == (location.encode(), b"\xff")
    assert again.headers.getlist("Set-Cookie") == [
        b"a=***; Expires=Wed, 21 Oct 2026 07:28:00 GMT",
        b"***",
        b"gone=; Max-Age=0",
        b"b=***\nc=***; Path=/, d=***",
    ]


def test_accounts_have_keys_of_their_own_and_a_retry_has_its_requests(recorder):
    accounts = [{}, *({"meta": {"cookiejar": n}} for n in (0, 1)), {"cookies": {"id": "1"}}]
    accounts += ({"headers": {name: "1"}} for name in ("Authorization", "X-Api-Key"))
    accounts += [{"headers": {"Cookie": "id=1"}, "meta": {"dont_merge_cookies": True}}]
    keys = [recorder.key_of(Request(URL, **account)) for account in accounts]
    assert len(set(keys)) == len(keys)
    assert {key.fingerprint for key in keys} == {fingerprint(Request(URL)).hex()}

    retry = Request(URL, headers={"Cookie": "id=1", "Proxy-Authorization": "1", "User-Agent": "1"})
    assert recorder.key_of(retry) == keys[0]
