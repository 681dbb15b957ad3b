"""Which requests keep a slot under CONCURRENT_REQUESTS, with a stand-in for Scrapy's engine."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from scrapy import Request
from scrapy.settings import Settings

from fleet.store.crawl.politeness import Rules
from fleet.store.project.allowances import Ask
from fleet.worker.runtime import rate_limiter
from fleet.worker.runtime.rate_limiter import RateLimiter
from fleet.worker.runtime.sites import Grant, Lane, Permit, Sites


class Worker:
    def __init__(self):
        engine, downloader = Mock(is_closing=False), Mock()
        sites = Sites(Settings({"FLEET_RATE_LIMITS": {"*": 10}}), Mock())
        self.limiter = RateLimiter(
            engine, downloader, sites, Mock(), Mock(running={}), 2, Mock(), "crawl", None
        )
        self.downloads = self.limiter.downloads
        self.arrive, self.sent = self.limiter.before_sending, self.limiter.after_sending

    def begin(self, url, **meta):
        self.downloads.add(request := Request(url, meta=meta))
        return request

    def update(self, rules=None, **grants):
        answer = SimpleNamespace(parked_work_waits=False, rules=rules, holds=None)
        by_lane = {Lane(site): grant for site, grant in grants.items()}
        self.limiter.update(SimpleNamespace(answer=answer, grants=by_lane))


@pytest.fixture
def worker(monkeypatch):
    monkeypatch.setattr(rate_limiter, "STUCK_SECONDS", -1)
    return Worker()


def test_only_waiting_for_its_own_site_frees_a_requests_slot(worker):
    worker.arrive(robots := worker.begin("http://a.test/robots.txt"))
    behind_robots = worker.begin("http://a.test/")
    worker.begin("http://b.test/in-a-middleware")
    worker.update()
    assert (len(worker.downloads), worker.downloads.waiting) == (1, {robots, behind_robots})


def test_requests_that_gave_up_their_slots_wait_for_others_when_the_limit_is_lifted(worker):
    requests = [worker.begin(f"http://{n}.test/", download_slot=f"{n}.test") for n in range(5)]
    for request in requests:
        worker.limiter.reached_slot(request)
    worker.update(Rules("new", {"*": 0}))
    may_go = [worker.arrive(request) for request in requests]
    assert [each is None or each.called for each in may_go] == [True, True, False, False, False]
    worker.sent(requests[0], None)
    assert [each.called for each in may_go[2:]] == [True, False, False]


def test_a_missed_permit_is_returned_and_another_is_asked_for(worker):
    may_go = worker.arrive(worker.begin("http://a/"))
    worker.update(a=Grant([Permit(0, 0.25, "long ago")], short=0, following=0.1, is_tight=False))
    assert not may_go.called
    assert worker.limiter.asks == {Lane("a"): Ask("a", "crawl", 0.1, 1, missed="long ago")}
