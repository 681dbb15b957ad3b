"""Which requests keep a place under CONCURRENT_REQUESTS, with a stand-in for Scrapy's engine."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from scrapy import Request
from scrapy.settings import Settings

from fleet.store.crawl.rate_limits import Rules
from fleet.worker.runtime import gate as gate_module
from fleet.worker.runtime.gate import Gate
from fleet.worker.runtime.sites import Sites


class Worker:
    def __init__(self):
        engine = Mock(is_closing=False, queued_for_a_slot=list)
        sites = Sites(Settings({"FLEET_RATE_LIMITS": {"*": 10}}), Mock())
        self.gate = Gate(engine, sites, Mock(), 2, Mock())
        [self.downloads] = engine.count_downloads_in.call_args.args
        self.arrive, self.sent = engine.wrap_sending.call_args.args

    def begin(self, url, **meta):
        self.downloads.add(request := Request(url, meta=meta))
        return request

    def hear(self, rules=None):
        answer = SimpleNamespace(parked_work_waits=False, rules=rules, turns={})
        self.gate.hear(SimpleNamespace(answer=answer, asked_at=0, answered_at=0))


@pytest.fixture
def worker(monkeypatch):
    monkeypatch.setattr(gate_module, "HELD_UP_SECONDS", -1)
    return Worker()


@pytest.mark.parametrize(("slot", "places"), [("a.test", 0), ("shared", 1), (None, 1)])
def test_only_waiting_for_its_own_site_frees_a_requests_place(worker, slot, places):
    request = worker.begin("http://a.test/", download_slot=slot)
    worker.hear()
    assert (len(worker.downloads), worker.gate.demand.crowded) == (places, {"a.test": True})
    worker.downloads.remove(request)
    worker.begin("http://b.test/")
    assert len(worker.downloads) == 1


def test_requests_that_gave_up_their_places_wait_for_others_when_the_limit_is_lifted(worker):
    requests = [worker.begin(f"http://{n}.test/", download_slot=f"{n}.test") for n in range(5)]
    worker.hear()
    worker.hear(Rules("new", {"*": 0}, {}))
    may_go = [worker.arrive(request) for request in requests]
    assert [each.called for each in may_go] == [True, True, False, False, False]
    worker.sent(requests[0], None)
    assert [each.called for each in may_go] == [True, True, True, False, False]
