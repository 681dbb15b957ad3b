"""The crawl's cookies in Redis: how workers copy them, their bounds, and what clears them."""

from dataclasses import replace

import pytest

from fleet.store import Store
from fleet.store.crawl.clearing import FRONTIER
from fleet.store.crawl.cookies import CookieReplica
from fleet.store.crawl.lease import Call, Lease, WorkerState
from fleet.store.crawl.script import CrawlScript
from fleet.store.project.spiders import SpiderInfo
from tests.store.test_lease import KEYS
from tests.support.findings import said

ROOM = 20_000


class Worker:
    def __init__(self, store, name, room=ROOM):
        script = CrawlScript(store.client, store.names.crawl("s"), KEYS)
        self.lease = replace(Lease(script, name, 60, True, False), max_cookie_bytes=room)
        self.results, self.confirmed, self.sequence = [], 0, 0
        self.replica = CookieReplica(lambda r: self.results.append(r) or len(self.results))

    def set(self, site, signs_in=False, **cookies):
        self.replica.change(site, "/", cookies, "", signs_in=signs_in)

    def get(self, site):
        return self.replica.cookies(site, "/")

    def sync(self):
        self.sequence, since = self.sequence + 1, self.replica.version
        results, self.confirmed = self.results[self.confirmed :], len(self.results)
        answer = self.lease.sync(Call(self.sequence, results, WorkerState(cookies_since=since)))
        is_void = answer.earlier_claims_void
        self.replica.follow(since, answer.cookies, is_void=is_void, confirmed=self.confirmed)
        return self


@pytest.fixture
def store(rig):
    store = Store(rig.redis, "lab")
    store.spiders.save_info("s", SpiderInfo("", KEYS, leases=True))
    return store


def warnings(rig):
    return said(rig.spider("s", exit=None), "cookies-lost")


def test_changes_to_different_cookies_merge_and_the_later_of_the_same_wins(store):
    a, b = Worker(store, "a"), Worker(store, "b")
    a.set("site", session="1", theme="dark", old="x")
    a.sync()
    b.set("site", session="2", old="", cart="3")
    assert b.sync().get("site") == a.sync().get("site")
    assert a.get("site") == {"session": "2", "theme": "dark", "cart": "3"}


def test_a_new_worker_is_not_current_until_it_has_read_every_answer(store):
    a, b = Worker(store, "a", room=10**7), Worker(store, "b")
    for n in range(1200):
        a.set(f"site{n}", id="1")
    a.sync()
    assert [b.sync().replica.is_current for _ in range(3)] == [False, False, True]
    assert all(b.get(f"site{n}") for n in range(1200))


def test_a_broad_crawl_drops_idle_sites_and_keeps_sign_ins_and_busy_ones(store, rig):
    a, b = Worker(store, "a"), Worker(store, "b")
    a.set("idle sign-in", signs_in=True, session="SECRET")
    a.set("busy", session="SECRET")
    for n in range(1000):
        a.set(f"site{n}", id="SECRET")
        if n % 10 == 0:
            a.sync()
            b.sync().replica.use("busy", "/", signs_in=False)
    for worker in (a.sync(), b.sync(), Worker(store, "new").sync()):
        assert worker.get("idle sign-in") == worker.get("busy") == {"session": "SECRET"}
        kept = [n for n in range(1000) if worker.replica.paths(f"site{n}")]
        assert kept == list(range(1000 - len(kept), 1000))
        assert len(kept) + 2 == store.client.hlen(store.names.crawl("s").cookies[0]) < ROOM / 150
    told = warnings(rig)
    assert f"cookies of {1000 - len(kept)} site(s)" in told
    assert "none of them looked like a sign-in" in told
    assert "SECRET" not in told


def test_too_many_sign_ins_and_too_large_a_cookie_are_reported(store, rig):
    worker = Worker(store, "a", room=100_000)
    for n in range(100):
        worker.set(f"site{n}", signs_in=True, id="x" * 1000)
    worker.sync()
    dropped = sum(not worker.get(f"site{n}") for n in range(100))
    assert dropped
    assert f"{dropped} of them looked like a sign-in" in warnings(rig)

    worker.set("site99", expired=f'[1,"{"x" * 40_000}"]')
    worker.set("site99", fits="x" * 40_000, huge="x" * 40_000)
    assert list(worker.sync().get("site99")) == ["id", "fits"]
    assert "1 cookie(s) were dropped" in warnings(rig)


@pytest.mark.parametrize(
    ("clear", "is_kept"),
    [
        (lambda records: records.start_over(), False),
        (lambda records: records.clearing.clear(FRONTIER), False),
        (lambda records: records.clearing.clear(["dupefilter", "failed"]), True),
    ],
)
def test_cookies_go_when_the_whole_crawl_does(store, clear, is_kept):
    worker = Worker(store, "a")
    worker.set("site", session="1")
    worker.sync()
    clear(store.crawl("s", KEYS))
    assert bool(store.client.keys("*cookie*")) == is_kept
    assert bool(Worker(store, "b").sync().get("site")) == is_kept
