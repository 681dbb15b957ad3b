"""What Redis keeps of failures and redirects when there are too many to keep them all."""

from dataclasses import replace

import pytest

from fleet.findings.losses import common_redirects, drops_of_tiny_crawl
from fleet.store import Store
from fleet.store.crawl.failures import Failure
from fleet.store.crawl.results import WorkResult
from tests.store.test_lease import KEYS, Worker
from tests.support.scenes import scene, with_view


@pytest.fixture
def store(redis_client):
    return Store(redis_client, "p")


def view_with(counts):
    return with_view(scene(), counts=counts).views["s"]


def fail(store, worker, reason, count, size=10):
    payloads = {f"{reason} {n} ".encode().ljust(size) for n in range(count)}
    store.client.lpush(KEYS.queue, *payloads)
    failure = Failure("http://a.test/", reason, "", "host", "job", 0).dump()
    claimed = worker.sync(free_slots=count).work
    worker.sync(*(WorkResult.finish(work.claim, "failed", failure) for work in claimed))
    return payloads


@pytest.mark.parametrize("limit", ["count", "bytes"])
def test_lasting_failures_make_room_and_other_work_is_never_discarded(store, monkeypatch, limit):
    worker, records = Worker(store, "w"), store.crawl("s", KEYS)
    if limit == "count":
        worker.lease = replace(worker.lease, script=replace(worker.lease.script, max_failures=10))
    else:
        monkeypatch.setattr("fleet.store.crawl.script.MAX_FAILURE_BYTES", 510_000)
    fail(store, worker, "HTTP 404", 12, 50_000)
    assert records.failures.unlisted() == {"HTTP 404": 2}
    wanted = fail(store, worker, "HTTP 503", 4, 50_000)
    assert records.failures.unlisted() == {"HTTP 404": 6}
    wanted |= fail(store, worker, "TimeoutError", 20, 50_000)
    fail(store, worker, "HTTP 410", 1, 50_000)
    assert records.failures.unlisted() == {"HTTP 404": 12, "HTTP 410": 1}
    assert records.measure().failed == 37
    commonest = [("TimeoutError", 20), ("HTTP 404", 12), ("HTTP 503", 4)]
    assert records.failures.commonest_reasons(3) == commonest

    assert records.failures.retry([name for name, _ in records.failures.listed()]) == 24
    assert set(store.client.lrange(KEYS.queue, 0, -1)) == wanted
    assert records.measure().counters["retried"] == 24
    assert records.failures.commonest_reasons(3) == [("HTTP 404", 12), ("HTTP 410", 1)]


def test_a_failure_that_an_earlier_release_listed_anew_is_not_evicted(store):
    worker, records = Worker(store, "w"), store.crawl("s", KEYS)
    worker.lease = replace(worker.lease, script=replace(worker.lease.script, max_failures=1))
    fail(store, worker, "HTTP 404", 1)
    [(name, failure)] = records.failures.listed()
    store.client.hset("fleet:p:crawl:s:failures", name, replace(failure, reason="HTTP 500").dump())
    fail(store, worker, "HTTP 503", 1)
    assert {each.reason for _, each in records.failures.listed()} == {"HTTP 500", "HTTP 503"}


@pytest.mark.parametrize("how", ["fresh", "reset"])
def test_clearing_leaves_nothing_of_them(store, how):
    worker, records = Worker(store, "w"), store.crawl("s", KEYS)
    fail(store, worker, "HTTP 404", 1)
    worker.sync(WorkResult.dropped("duplicate_redirect", "http://a.test/login"))
    if how == "fresh":
        records.start_over()
    else:
        records.clearing.clear(["seeds", "queue", "dupefilter", "failed"])
    assert not store.client.keys("*fail*")
    assert (records.measure().redirect_ends, records.measure().counters) == ([], {})


def test_a_late_sign_in_page_stands_out_among_countless_redirects(store):
    def redirect(url):
        dropped = WorkResult.dropped("duplicate_redirect", url)
        return WorkResult.request(url, 0, b"request").or_else(dropped)

    worker, login = Worker(store, "w"), "http://a.test/login"
    worker.sync(*(redirect(f"http://a.test/{n // 3}") for n in range(3000)))
    for n in range(100):
        worker.sync(redirect(login), *(redirect(f"http://a.test/{n}/{m // 2}") for m in range(4)))
    counts = store.crawl("s", KEYS).measure()
    assert len(counts.redirect_ends) <= 48
    [finding] = common_redirects(view_with(counts))
    assert finding.cause.startswith(f"99 requests were redirected to {login} and dropped")


@pytest.mark.parametrize(
    ("pages", "queued", "dropped", "is_told"),
    [(1, 0, 3, True), (0, 0, 1, True), (10, 0, 1, False), (1, 5, 3, False), (500, 0, 9000, False)],
)
def test_drops_are_named_only_if_they_explain_a_tiny_crawl(store, pages, queued, dropped, is_told):
    Worker(store, "w").sync(WorkResult.increment("dropped:depth", dropped))
    counts = replace(store.crawl("s", KEYS).measure(), pages=pages, queue=queued)
    assert any("DEPTH_LIMIT" in f.cause for f in drops_of_tiny_crawl(view_with(counts))) == is_told


@pytest.mark.parametrize(("pages", "is_told"), [(2, True), (30, False)])
def test_a_footer_link_to_another_site_explains_only_the_tiniest_crawl(store, pages, is_told):
    Worker(store, "w").sync(WorkResult.increment("dropped:offsite", 60))
    counts = replace(store.crawl("s", KEYS).measure(), pages=pages)
    assert any(drops_of_tiny_crawl(view_with(counts))) == is_told
