"""What a worker does to Scrapy's own jar, given answers from Redis."""

from types import SimpleNamespace

import pytest
from scrapy import Request
from scrapy.http import Response
from scrapy.http.cookies import CookieJar

from fleet.store.crawl.lease import CookieUpdate
from fleet.worker.compat.downloader import Jars
from fleet.worker.runtime.claims import Claim, Claims
from fleet.worker.runtime.cookies import SharedCookies

REQUEST = Request("http://shop.test/a/page")


class Worker:
    def __init__(self):
        self.jar, self.claim = CookieJar(), Claim("1:1")
        self.claims = Claims(SimpleNamespace(secrets=SimpleNamespace(excerpt=None)))
        self.claims.held.add(self.claim)
        jars = Jars(SimpleNamespace(jars={None: self.jar}))
        self.cookies = SharedCookies(jars, self.claims, tracker=None, not_shared=None)

    def receive(self, *headers):
        self.jar.extract_cookies(Response(REQUEST.url, headers={"Set-Cookie": headers}), REQUEST)
        self.cookies.share_changes(REQUEST, self.claim)

    def follow(self, groups, version, oldest):
        update = CookieUpdate(groups, version, True, oldest, 0)
        trip = SimpleNamespace(
            state=SimpleNamespace(cookies_since=self.cookies.replica.version),
            answer=SimpleNamespace(cookies=update, earlier_claims_void=False),
            confirmed=self.claims.outbox.taken,
        )
        self.cookies.follow(trip)


@pytest.fixture
def worker():
    """It has set cookies for two paths, and Redis has confirmed them."""
    worker = Worker()
    worker.receive("session=1; Path=/", "narrow=2; Path=/a")
    sent = [result.arguments for result in worker.claims.outbox.take()]
    worker.follow([(name.encode(), 1, b"-" + lines.encode()) for name, _, lines in sent], 1, 1)
    assert len(worker.jar) == 2
    return worker


def test_what_redis_dropped_leaves_the_jar(worker):
    worker.follow([], version=3, oldest=3)
    assert len(worker.jar) == 0


def test_a_response_to_a_lost_claim_changes_nothing(worker):
    worker.claims.void_all()
    worker.receive("session=late; Path=/", "other=3; Path=/b")
    assert {cookie.name: cookie.value for cookie in worker.jar} == {"session": "1", "narrow": "2"}
    assert not worker.claims.outbox


def test_only_real_changes_are_sent_and_a_projects_own_are_too(worker):
    worker.receive("session=1; Path=/")
    assert not worker.claims.outbox
    worker.jar.clear()
    worker.receive()
    sent = {(result.claim, result.arguments[2]) for result in worker.claims.outbox.take()}
    assert sent == {("1:1", '"session"\t\n'), ("1:1", '"narrow"\t\n')}
