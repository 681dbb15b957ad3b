"""A page with more results than one call may carry, sent through the worker's own outbox."""

from types import SimpleNamespace

import pytest
from redis import ResponseError

from fleet.store import Store
from fleet.store.crawl.results import BYTES_PER_CALL, RESULTS_PER_CALL, TooLarge, WorkResult
from fleet.worker.runtime.claims import Claim, Claims
from fleet.worker.secrets import Secrets
from tests.store.test_lease import KEYS, Worker


@pytest.fixture
def store(redis_client):
    redis_client.lpush("s:queue", "page")
    return Store(redis_client, "p")


def calls_for(worker, items):
    """Claim the page, and give the results of each call that it then takes."""
    [work] = worker.sync(free_slots=1).work
    job = SimpleNamespace(secrets=Secrets({"secrets": {}, "redis_url": ""}))
    claims, claim = Claims(job), Claim(work.claim)
    claims.held.add(claim)
    for item in items:
        claims.commit_with(claim, WorkResult.item("s:items", item))
    claims.finish(claim)
    return list(iter(claims.outbox.take, []))


@pytest.mark.parametrize(("count", "size"), [(210_000, 10), (12, 400_000)])
def test_no_call_carries_or_stores_more_than_its_share(store, count, size):
    worker, items = Worker(store, "w"), [b"%0*d" % (size, n) for n in range(count)]
    for results in calls_for(worker, items):
        assert sum(result.size for result in results) < BYTES_PER_CALL * 1.1
        answer = worker.sync(*results)
    stored = 0
    while answer.crawl_has_work:
        assert store.crawl("s", KEYS).measure().in_flight == 1
        answer = worker.sync()
        before, stored = stored, store.client.llen("s:items")
        assert 0 < stored - before <= min(RESULTS_PER_CALL, BYTES_PER_CALL // size)
    assert store.client.lrange("s:items", 0, -1) == items
    assert not store.client.keys("*parts")


@pytest.mark.parametrize("has_committed", [False, True])
def test_a_worker_that_dies_halfway_stores_all_or_nothing(store, has_committed):
    worker, items = Worker(store, "w"), [b"%0600d" % n for n in range(5000)]
    calls = calls_for(worker, items)
    for results in [*calls, []] if has_committed else calls[:2]:
        worker.sync(*results)
    store.crawl("s", KEYS).hand_back(["w"])
    assert store.client.lrange("s:items", 0, -1) == (items if has_committed else [])
    assert store.client.llen("s:queue") == (0 if has_committed else 1)
    assert not store.client.keys("*parts")


def test_a_committed_part_waits_for_a_key_of_the_right_type(store):
    worker, records = Worker(store, "w"), store.crawl("s", KEYS)
    for results in calls_for(worker, [b"item"] * 2001):
        worker.sync(*results)
    store.client.set("s:items", "theirs")
    with pytest.raises(ResponseError, match="s:items is a string"):
        worker.sync()
    records.hand_back([])
    assert records.measure().in_flight == 1
    store.client.delete("s:items")
    records.start_over()
    assert (store.client.llen("s:items"), records.measure().in_flight) == (2001, 0)


def test_an_item_from_start_has_its_key_checked_too(store):
    store.client.set("s:items", "theirs")
    item = WorkResult.item("s:items", b"{}").from_start("start:1")
    with pytest.raises(ResponseError, match="s:items is a string"):
        Worker(store, "w").sync(WorkResult.request("fingerprint", 0, b"child"), item)
    assert not store.client.exists("s:seen")


def test_an_item_that_redis_would_refuse_never_reaches_the_outbox(monkeypatch):
    monkeypatch.setattr("fleet.store.crawl.results.MAX_RESULT_BYTES", 10)
    with pytest.raises(TooLarge, match="11 bytes"):
        WorkResult.item("s:items", b"x" * 11)
