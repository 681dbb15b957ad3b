"""How much room a worker reports in a download slot, with a stand-in for Scrapy's downloader."""

from types import SimpleNamespace

import pytest
from scrapy import Request

from fleet.worker.runtime.pace import Pace


class Worker:
    def __init__(self, **slot):
        usual = {"concurrency": 4, "delay": 0, "least_wait": 0, "queued": 0, "active": 0}
        self.slot = SimpleNamespace(name="a.test", is_busy=False, **usual | slot)
        self.pace = Pace(SimpleNamespace(slot_for=lambda request: self.slot), concurrency=16)
        self._room = {}

    @property
    def room(self):
        self._room |= self.pace.take_changes()
        return self._room["a.test"]

    def start(self):
        request = Request("http://a.test/", meta={"download_slot": "a.test"})
        self.pace.claimed("a.test")
        self.pace.started("a.test", request)
        return request

    def download(self, seconds):
        request = self.start()
        self.pace.reached_slot(request)
        self.pace.sent(request, seconds)
        self.pace.ended(request)


@pytest.mark.parametrize(
    ("slot", "seconds", "room"),
    [
        ({}, 2, 4),
        ({}, 0.1, 8),
        ({"active": 3}, 2, 1),
        ({"delay": 0.2}, 0.1, 3),
        ({"delay": 0.2, "queued": 2, "active": 2}, 0.1, 1),
        ({"delay": 60, "least_wait": 0.4}, 0.1, 1),
        ({"delay": 60, "least_wait": 0.6}, 0.1, 0),
    ],
)
def test_the_room_is_what_can_be_sent_soon(slot, seconds, room):
    worker = Worker(**slot)
    worker.download(seconds)
    assert worker.room == room


def test_answers_from_a_cache_widen_the_room_until_a_request_is_sent():
    worker = Worker(delay=60)
    for _ in range(5):
        worker.pace.ended(worker.start())
    assert worker.room == 6
    worker.slot.least_wait = 60
    worker.download(0.1)
    assert worker.room == 0


def test_a_lost_lease_frees_the_room_of_claims_that_were_not_started():
    worker = Worker()
    worker.start()
    for _ in range(3):
        worker.pace.claimed("a.test")
    assert worker.room == 0
    worker.pace.start_over()
    assert worker.room == 3
