"""Which work a worker gets from the sites' lines, against Redis alone."""

import pickle
import time
from collections import Counter
from itertools import count

import pytest

from fleet.store import Store
from fleet.store.crawl.failures import Failure
from fleet.store.crawl.lease import Call, Lease, WorkerState
from fleet.store.crawl.politeness import Demand
from fleet.store.crawl.results import WorkResult
from fleet.store.crawl.script import CrawlScript
from fleet.store.project.spiders import Keys


class Crawl:
    def __init__(self, client, order="priority"):
        kind = "zset" if order == "priority" else "list"
        keys = Keys("s:start", "list", "s:queue", kind, order, "s:seen", "set", "s:items")
        store = Store(client, "p")
        self.client, self.names = client, store.names.crawl("s")
        self.records, self.script = store.crawl("s", keys), CrawlScript(client, self.names, keys)

    def worker(self, host="a"):
        return Worker(Lease(self.script, host, 60, True, False, host=host))

    def sites(self, sort="queued"):
        return [row[:4] for row in self.records.lines.top(sort, 10, time.time())]


class Worker:
    def __init__(self, lease):
        self._lease, self._sequence, self.demand = lease, count(1), Demand()

    def sync(self, *results, slots=0, **room):
        state = WorkerState(slots, demand=self.demand, room=room)
        self.answer = answer = self._lease.sync(Call(next(self._sequence), results, state))
        if answer.holds:
            self.demand = Demand(holds_since=answer.holds.latest)
        return answer.work

    def take(self, *results, slots=100, **room):
        work = self.sync(*results, slots=slots, **room)
        return [each.payload.decode().removeprefix("http://") for each in work]


def requests(site, number, priority=0):
    return [WorkResult.request("", -priority, f"http://{site}/{n}".encode()) for n in range(number)]


@pytest.fixture
def crawl(redis_client):
    return Crawl(redis_client)


@pytest.mark.parametrize(
    ("payload", "site"),
    [
        (
            pickle.dumps({"url": "https://Shop.test", "headers": "http://from.test/"}, -1),
            "shop.test",
        ),
        (b'{"url": "http://user:p%40ss@a.test.:8080/x@y"}', "a.test"),
        (b"http://[::1]:80/", "::1"),
        (b"product-17", ""),
    ],
)
def test_the_site_is_read_from_a_seed_or_request(crawl, payload, site):
    crawl.client.rpush("s:start", payload)
    assert [work.site for work in crawl.worker().sync(slots=1)] == [site]


def test_one_site_stays_in_the_shared_queue_and_no_worker_gets_more_than_its_room(crawl):
    one, other = crawl.worker("a"), crawl.worker("b")
    assert len(one.take(*requests("x", 600), x=2)) == 2
    assert (one.take(x=0), len(other.take(x=3))) == ([], 3)
    assert (crawl.client.zcard("s:queue"), crawl.sites()) == (595, [("x", 595, 0, 0)])


def test_a_seed_that_shows_no_site_is_not_stuck_behind_a_site_without_room(crawl):
    crawl.client.rpush("s:start", "http://x/0", "http://x/1", "product-17")
    worker = crawl.worker()
    assert (worker.take(x=1), crawl.client.llen("s:start")) == (["x/0"], 2)
    assert worker.take(x=0) == ["product-17"]


def test_priority_holds_within_a_site_and_decides_between_those_with_room(crawl):
    worker = crawl.worker()
    urgent = WorkResult.request("", -5, b"http://y/urgent")
    worker.sync(*requests("x", 3), *requests("y", 2), urgent, *requests("z", 2, priority=10**9))
    assert worker.take(slots=5, z=1) == ["z/0", "y/urgent", "x/0", "y/0", "x/1"]
    assert worker.take(z=0) == ["y/1", "x/2"]


@pytest.mark.parametrize(("order", "pages"), [("fifo", "0123"), ("lifo", "3210")])
def test_a_list_queues_order_holds_in_a_line_and_after_a_stop(redis_client, order, pages):
    crawl = Crawl(redis_client, order)
    worker = crawl.worker()
    [first] = worker.sync(*requests("x", 4), *requests("y", 1), slots=9, x=1, y=0)
    worker.sync(WorkResult.finish(first.claim, "passed"))
    crawl.records.hand_back(["a"])
    assert crawl.sites() == [("x", 3, 0, 0), ("y", 1, 0, 0)]
    left = [url[-1:].decode() for url in redis_client.lrange("s:queue", 0, -1) if b"x" in url]
    assert first.payload[-1:].decode() + "".join(left[:: -1 if order == "fifo" else 1]) == pages


@pytest.mark.parametrize("order", ["priority", "fifo"])
def test_a_call_of_thousands_of_links_queues_each_new_one_once(redis_client, order):
    crawl = Crawl(redis_client, order)
    worker, pages = crawl.worker(), [f"{'xy'[n % 2]}/{n:04}" for n in range(4500)]
    links = [WorkResult.request(page, 0, f"http://{page}".encode()) for page in pages]
    worker.sync(*links[:10])
    worker.sync(links[-1].under("0:0"), *links[:4400], *links[4000:4400])
    worker.sync(*links[4300:])  # While thousands are still to be sorted.
    while worker.answer.is_sorting:
        worker.sync()
    assert crawl.sites() == [("x", 2250, 0, 0), ("y", 2250, 0, 0)]
    taken = worker.take(slots=3000, y=0)
    assert (taken if order == "fifo" else sorted(taken)) == pages[::2]


@pytest.mark.parametrize("key", ["s:start", "s:queue"])
def test_small_sites_behind_a_huge_one_are_reached(redis_client, key):
    crawl = Crawl(redis_client, "fifo")
    urls = [*(f"http://huge/{n}" for n in range(600)), "http://y/0", "http://z/0"]
    redis_client.rpush(key, *urls[:: -1 if key == "s:queue" else 1])
    worker = crawl.worker()
    assert [worker.take(huge=0) for _ in range(3)] == [[], [], ["y/0", "z/0"]]
    assert not worker.answer.is_sorting
    crawl.records.hand_back(["a"])
    assert redis_client.llen(key) == len(urls)


def test_a_line_is_found_behind_many_that_this_worker_has_no_room_for(crawl):
    worker, full = crawl.worker(), {f"s{n}": 0 for n in range(1500)}
    worker.sync(*(r for site in full for r in requests(site, 1, 1)), *requests("x", 1), **full)
    assert [page for _ in range(9) for page in worker.take()] == ["x/0"]


def test_a_download_slot_has_its_own_line_and_its_room_is_shared_by_its_sites(crawl):
    worker = crawl.worker()
    work = worker.sync(*requests("x", 3), *requests("y", 3), slots=6)
    parks = [
        WorkResult.park(each.claim, each.site, "one" if n < 4 else "")
        for n, each in enumerate(work)
    ]
    assert Counter(w.slot for w in worker.sync(*parks, slots=9, one=1)) == {
        "one": 1,
        "x": 1,
        "y": 1,
    }


def test_holds_probes_and_giving_up(crawl):
    one, other = crawl.worker("a"), crawl.worker("b")
    assert one.take(*requests("x", 6), WorkResult.pause("x", 600, host="a")) == []
    assert one.answer.parked_work_waits
    assert list(one.answer.holds.seconds_left) == [("x", True)]
    assert (other.take(slots=1), other.answer.holds.seconds_left) == (["x/0"], {})

    [probe] = other.sync(WorkResult.pause("x", 0, probe_seconds=600), slots=9)
    assert probe.is_probe
    assert other.take() == []
    assert other.take(WorkResult.lift("x"), slots=1) == ["x/2"]

    other.sync(WorkResult.pause("x", 600), slots=1)
    doomed = one.sync(WorkResult.give_up("x", "down"), slots=9, x=0)
    assert [work.fails_as for work in doomed] == ["down"] * 3
    assert [work.fails_as for work in other.sync(*requests("x", 1), slots=9)] == [""]


def test_one_call_reaches_a_ready_site_behind_any_number_that_rest(crawl):
    worker, resting = crawl.worker(), [f"s{n}" for n in range(400)]
    worker.sync(*(r for site in resting for r in requests(site, 1, 1)), *requests("x", 1))
    assert worker.take(*(WorkResult.pause(site, 600) for site in resting)) == ["x/0"]
    assert worker.take(WorkResult.lift("s7")) == ["s7/0"]


def test_a_resting_sites_work_is_dropped_as_soon_as_its_budget_is_spent(crawl):
    worker = Worker(Lease(crawl.script, "a", 60, True, False, site_budget=1))
    [last] = worker.sync(*requests("x", 3), slots=1)
    worker.sync(WorkResult.pause("x", 600), slots=1)
    worker.sync(WorkResult.finish(last.claim, "succeeded", site="x"), slots=1)
    assert not worker.answer.crawl_has_work


def test_a_limited_sites_work_is_given_out_as_its_permits_come_due(crawl):
    worker = crawl.worker()
    worker.demand = Demand(limits={"*": 10}, permits={"x": 4}, next_permits={"x": 0})
    assert len(worker.take(*requests("x", 9))) == 2
    worker.demand = Demand(limits={"*": 0.01}, next_permits={"y": 100})
    assert [url for url in worker.take(*requests("y", 9)) if url.startswith("y")] == []


def test_a_worker_hears_of_each_hold_once(crawl):
    worker = crawl.worker()
    worker.sync(*(WorkResult.pause(f"s{n}", 600) for n in range(700)))
    heard = [len(worker.answer.holds.seconds_left)]
    for results in ([], [WorkResult.pause("new", 600)], [WorkResult.lift("s1")]):
        worker.sync(*results)
        heard.append(len(worker.answer.holds.seconds_left))
    assert (heard, worker.answer.holds.seconds_left) == ([500, 200, 1, 1], {("s1", False): 0})
    assert worker.answer.rules is None


def test_a_finished_site_leaves_only_its_counters_and_a_new_crawl_not_even_those(crawl):
    worker = crawl.worker()
    *good, bad = worker.sync(*requests("x", 2), *requests("y", 1), slots=9)
    failure = Failure(bad.payload.decode(), "HTTP 500", "", "a", "a", 0).dump()
    results = [WorkResult.finish(work.claim, "succeeded", site=work.site) for work in good]
    worker.sync(*results, WorkResult.finish(bad.claim, "failed", failure, bad.site))
    assert crawl.sites("pages") == [("x", 0, 2, 1), ("y", 0, 1, 0)]
    assert crawl.records.lines.top("pages", 1, time.time())[0].pages_per_second > 0
    assert not crawl.client.keys("*parked*") + crawl.client.keys("*site-queued")

    crawl.records.failures.retry([name for name, _ in crawl.records.failures.listed()])
    assert crawl.sites("failed") == [("x", 0, 1, 0), ("y", 0, 1, 0)]
    crawl.records.start_over()
    assert crawl.sites() == []


def test_lines_can_be_read_and_filtered(crawl):
    worker, lines = crawl.worker(), crawl.records.lines
    worker.sync(*requests("x", 1100), *requests("y", 2, priority=1))
    while worker.answer.is_sorting:
        worker.sync()
    assert [entry.beginning for entry, _ in lines.next(3, 9)] == [b"http://y/"] * 2 + [b"http://x/"]
    batches = lines.scan(lambda site: site == "x")
    removed = [lines.remove([p for p in batch if p.payload[-1] % 2]) for batch in batches]
    assert (sum(removed), crawl.records.measure().parked) == (550, 552)
    assert crawl.sites() == [("x", 550, 0, 0), ("y", 2, 0, 0)]
