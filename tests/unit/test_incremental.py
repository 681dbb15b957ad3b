"""When a kept page may be reused, and what counts as a lie."""

import gzip
from dataclasses import dataclass
from datetime import datetime

import pytest
from scrapy import Request
from scrapy.http import Response

from fleet.store.project.trust import Trust
from fleet.worker.runtime.auditor import ENOUGH_PAGES, MAX_FIELDS, Auditor, Outputs, differences
from fleet.worker.runtime.validators import (
    conditions_of,
    confirms,
    freshened,
    is_past,
    lastmods_in,
    may_be_personal,
    variant_of,
)

URL = "http://shop.test/"
SESSION = "id=0123456789abcdef"


def response(status=200, **headers):
    return Response(URL, status, {n.replace("_", "-"): v for n, v in headers.items()}, b"body")


def request(**headers):
    return Request(URL, headers={name.replace("_", "-"): v for name, v in headers.items()})


@pytest.mark.parametrize(
    ("lastmod", "since"),
    [
        ("2026-03-01", "2026-03-02T12:00:00Z"),
        ("2026-03-01T00:00:00+00:00", "2026-03-02T12:00:00Z"),
        ("2026-03-01T10:30+05:30", "2026-03-01T05:01:00Z"),
        ("2026-03-01T10:30:15.123-0330", "2026-03-01T14:00:16Z"),
        ("2026-03-01T10:30:15Z", "2026-03-01T10:30:16Z"),
        ("2026-03-01 10:30:15", "2026-03-01T22:30:16Z"),
    ],
)
def test_a_lastmod_counts_once_the_time_that_it_names_is_over(lastmod, since):
    moment = datetime.fromisoformat(since).timestamp()
    assert (is_past(lastmod, moment - 1), is_past(lastmod, moment)) == (False, True)


@pytest.mark.parametrize("lastmod", ["", "2026", "2026-03", "2026-13-01", "0000-00-00", "Monday"])
def test_a_vague_or_broken_lastmod_never_counts(lastmod):
    assert not is_past(lastmod, 4e9)


def test_sitemaps_are_read_as_sites_write_them():
    entries = [("a", "1"), ("é b", "2"), ("twice", "3"), ("twice", "4")]
    urls = "".join(f"<url><loc> {URL}{p}\n</loc><lastmod>{n}</lastmod></url>" for p, n in entries)
    xml = f'\ufeff<?xml version="1.0"?><urlset xmlns="x"><url/>{urls}</urlset><!-- cached -->'
    wanted = {Request(URL + p).url: n for p, n in [*entries[:2], ("twice", "")]}
    assert lastmods_in(xml.encode()) == lastmods_in(gzip.compress(xml.encode())) == wanted
    index = xml.replace("urlset", "sitemapindex").replace("url>", "sitemap>").encode()
    for other in (index, b"", b"\x1f\x8bnot packed", b"<p>about urlset"):
        assert not lastmods_in(other)


def test_a_date_within_a_second_of_its_response_is_no_validator():
    def asked(second):
        date = f"Mon, 05 Jan 2015 10:00:0{second} GMT"
        return list(conditions_of(response(Last_Modified=date[:-5] + "0 GMT", Date=date)))

    assert [asked(0), asked(1), asked(2)] == [[], [], [b"If-Modified-Since"]]
    assert conditions_of(response(ETag='"a-gzip"')) == {b"If-None-Match": b'"a-gzip", "a"'}


def test_a_variant_goes_by_what_may_choose_the_page():
    page = response(Vary="Accept-Encoding, X-Size")
    usual = variant_of(request(Cookie=f"cur=EUR; {SESSION}"), page)
    assert variant_of(request(Cookie=f"{SESSION}0; cur=EUR", User_Agent="b"), page) == usual
    others = [{"Cookie": f"cur=USD; {SESSION}"}, {"Cookie": "cur=EUR"}, {"X_Size": "s"}]
    for other in (*others, {"Authorization": "a"}, {"Accept_Language": "de"}):
        assert variant_of(request(**{"Cookie": f"cur=EUR; {SESSION}"} | other), page) != usual

    for unfit in (response(404), response(Vary="*"), response(Set_Cookie="a=b")):
        assert not variant_of(request(), unfit)
    browser, uncached = (Request(URL, meta={key: True}) for key in ("playwright", "dont_cache"))
    for unfit in (request(Range="bytes=0-1"), Request(URL, method="HEAD"), browser, uncached):
        assert not variant_of(unfit, page)


def test_a_page_that_sets_cookies_is_reused_if_they_are_only_renewed():
    page, private = response(Set_Cookie="id=***"), response(Set_Cookie="id=***", Vary="Cookie")
    assert variant_of(request(Cookie=f"a=b; {SESSION}"), page)
    assert not variant_of(request(Cookie="a=b"), page)
    assert variant_of(request(), page, has_jars=False)
    assert not variant_of(request(), private, has_jars=False)
    assert confirms(response(304, Set_Cookie=["a=b", SESSION]), page)
    assert not confirms(response(304, Set_Cookie="a=b"), page)


def test_only_a_page_with_a_session_may_be_personal():
    private, session = response(Cache_Control="max-age=0, Private"), request(Cookie=SESSION)
    assert may_be_personal(session, private, has_signed_in=False)
    assert may_be_personal(session, response(Vary="Cookie"), has_signed_in=False)
    assert may_be_personal(session, response(), has_signed_in=True)
    assert not may_be_personal(session, response(), has_signed_in=False)
    assert not may_be_personal(request(), private, has_signed_in=True)


def test_a_304_brings_its_headers_but_says_nothing_of_the_body():
    kept = response(Content_Type="text/csv", Date="old", X_Kept="1")
    fresh = freshened(kept, response(304, Content_Type="text/html", Date="new", Set_Cookie="a=b"))
    assert (fresh.status, fresh.body) == (200, b"body")
    wanted = response(Content_Type="text/csv", Date="new", X_Kept="1", Set_Cookie="a=b")
    assert fresh.headers == wanted.headers


def outputs(*yielded):
    digests = Outputs()
    for output in yielded:
        digests.add(output)
    return digests


@dataclass
class Offer:
    price: int
    seller: dict


def test_outputs_differ_by_field_and_not_by_order():
    first, second = Offer(1, {"name": "a"}), {"price": 2}
    assert outputs(first, second, request()) == outputs(request(), second, None, first)
    assert differences(outputs(first), outputs(Offer(1, {"name": "b"}))) == {"seller.name"}
    assert differences(outputs(request()), outputs(Request(URL + "new"))) == {"(requests)"}
    carrying = (outputs(Request(URL, meta={"item": {"price": n, "sku": 1}})) for n in (1, 2))
    assert differences(*carrying) == {"(requests).item.price"}
    assert outputs({"password": "a"}) == outputs({"password": "b"})
    wide = [outputs(dict.fromkeys(range(1000), 0) | {"last": n}) for n in (1, 2)]
    assert differences(*wide)
    assert len(wide[0]) <= MAX_FIELDS + 1


class Audit:
    """Of a worker that has taken pages on trust. Each page has these fields."""

    BEFORE = dict.fromkeys(["price", "rank", "time", "seen.at", "(requests).item.seen"], 0)

    def __init__(self, **trust):
        self._results = []
        trust = Trust("", "", ignored_fields=["seen"], **trust)
        self.auditor = Auditor(trust, self._results.append, trusts_any=True)
        self.auditor.has_trusted = True

    def differs_in(self, *fields):
        self.auditor.compare(URL, self.BEFORE, self.BEFORE | dict.fromkeys(fields, 1))

    def learn(self, pages):
        for n in range(pages):
            self.auditor.learn(self.BEFORE, self.BEFORE | {"time": 1, "rank": int(n == 3)})

    @property
    def said(self):
        return [
            action if action == "refusal" else arguments[0].partition(":")[0]
            for action, arguments, *_ in self._results
        ]


@pytest.mark.parametrize(
    ("field", "is_same_release", "said"),
    [
        ("price", True, ["suspect", "lied", "refusal"]),
        ("price", False, ["suspect", "lied", "refusal"]),
        ("rank", True, ["suspect", "lied", "refusal"]),
        ("rank", False, ["suspect", "cleared"]),
        ("time", True, ["suspect", "cleared"]),
        ("seen.at", True, []),
        ("(requests).item.seen", True, []),
    ],
)
def test_a_suspect_waits_for_identical_pages_to_show_what_it_means(field, is_same_release, said):
    audit = Audit(is_same_release=is_same_release)
    audit.differs_in(field)
    audit.differs_in(field)
    assert audit.said == said[:1]
    audit.learn(ENOUGH_PAGES)
    assert (audit.said, audit.auditor.trusts("shop.test")) == (said, "lied" not in said)


@pytest.mark.parametrize(
    ("trust", "pages", "said"),
    [
        ({}, 0, ["suspect", "lied", "refusal"]),
        ({"is_same_release": False}, 0, ["suspect", "refusal"]),
        ({"distrusted": ["shop.test"]}, 0, []),
        ({"distrusted": ["shop.test"]}, 1, ["lied"]),
    ],
)
def test_a_doubt_that_is_left_lasts_only_if_nothing_else_could_explain_it(trust, pages, said):
    audit = Audit(**trust)
    audit.learn(pages)
    audit.differs_in("price")
    audit.auditor.judge(is_last_chance=True)
    assert audit.said == said
