"""The sync call itself, on a real Redis, for interleavings that processes can't be made to hit."""

import pickle
from dataclasses import replace

import pytest

from fleet.store import Store
from fleet.store.crawl.lease import Call, Lease, WorkerState
from fleet.store.crawl.results import WorkResult
from fleet.store.crawl.script import CrawlScript
from fleet.store.project.spiders import Keys

KEYS = Keys("s:start", "list", "s:queue", "list", "fifo", "s:seen", "set", "s:items")


class Worker:
    def __init__(self, store, name, seconds=60, keys=KEYS):
        script = CrawlScript(store.client, store.names.crawl("s"), keys)
        self.lease = Lease(script, name, seconds, takes_seeds=True, has_start=False)
        self.call = Call(0, [])

    def sync(self, *results, free_slots=0, **flags):
        self.call = Call(self.call.sequence + 1, results, WorkerState(free_slots=free_slots))
        return self.repeat(**flags)

    def repeat(self, may_take_over=False, was_cut_off=False):
        return self.lease.sync(self.call, may_take_over=may_take_over, was_cut_off=was_cut_off)

    def expire(self):
        script = self.lease.script
        script.client.zadd(script.names.workers, {self.lease.job: 0})


@pytest.fixture
def store(rig):
    rig.redis.lpush("s:queue", "first", "second")
    return Store(rig.redis, "p")


def results_of(work):
    item = WorkResult.item("s:items", work.payload).under(work.claim)
    return item, WorkResult.finish(work.claim, "succeeded")


def test_a_repeat_gets_the_same_answer_and_is_applied_once(store):
    worker = Worker(store, "w")
    [first] = worker.sync(free_slots=1).work
    answer = worker.sync(*results_of(first), free_slots=1)
    assert worker.repeat() == answer
    assert [work.payload for work in answer.work] == [b"second"]

    # Also when the worker was taken for dead between the call and its repeat.
    worker.expire()
    Worker(store, "survivor").sync(may_take_over=True)
    assert worker.repeat() == replace(
        answer, earlier_claims_void=True, work=[], work_is_waiting=True
    )
    assert store.client.lrange("s:items", 0, -1) == [b"first"]


@pytest.mark.parametrize(("was_cut_off", "counted"), [(True, 0), (False, 2)])
def test_late_results_are_refused_and_an_outage_is_not_blamed(store, was_cut_off, counted):
    worker = Worker(store, "w")
    first, _ = worker.sync(free_slots=2).work
    worker.expire()
    Worker(store, "survivor").sync(may_take_over=True)
    assert worker.sync(*results_of(first), was_cut_off=was_cut_off).earlier_claims_void
    assert not store.client.exists("s:items")
    assert store.client.lrange("s:queue", 0, -1) == [b"second", b"first"]
    assert store.client.hlen("fleet:p:crawl:s:strikes") == counted


def test_a_key_of_the_wrong_type_refuses_the_whole_call(store):
    worker = Worker(store, "w")
    [first] = worker.sync(free_slots=1).work
    store.client.set("s:items", "theirs")
    with pytest.raises(Exception, match="s:items is a string"):
        worker.sync(WorkResult.request("fingerprint", 0, "child"), *results_of(first))
    assert not store.client.exists("s:seen")
    store.client.delete("s:items")
    worker.repeat()
    assert store.client.lrange("s:items", 0, -1) == [b"first"]


def test_digests_match_those_in_failures_that_the_first_release_stored():
    results = [
        WorkResult.item("s:items", b"{}").under("1:1"),
        WorkResult.request("", -1, b"payload"),
    ]
    assert [result.digest() for result in results] == ["8e7f83776a8f4c3e", "3fcefbbaaef6acc7"]


def test_a_run_keeps_equal_requests_that_are_handed_back_together(store):
    keys, request = Keys.of_run(store.names.crawl("s")), {"url": "http://a.test/"}
    dead, heir = Worker(store, "dead", keys=keys), Worker(store, "heir", keys=keys)
    for _ in range(3):
        store.client.zadd(keys.queue, {pickle.dumps(request): 0})
        assert len(dead.sync(free_slots=1).work) == 1
    dead.expire()
    taken = [*heir.sync(free_slots=9, may_take_over=True).work, *heir.sync(free_slots=9).work]
    assert [pickle.loads(work.payload) for work in taken] == [request] * 3
