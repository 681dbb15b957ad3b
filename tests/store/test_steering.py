"""`sites`, `exclude`, `queue` and the budget of each site, against Redis alone."""

import json
import random
import re
from collections import Counter

import pytest

from fleet.crawls.queue import read_url
from fleet.store.crawl.clearing import FRONTIER
from fleet.store.crawl.failures import Failure
from fleet.store.crawl.lease import Call, Lease, WorkerState
from fleet.store.crawl.politeness import Refusal
from fleet.store.crawl.results import WorkResult
from fleet.store.crawl.script import CrawlScript
from tests.support.findings import said
from tests.support.queues import KEYS, pickled, report


class Worker:
    def __init__(self, store, name, budget=0):
        script = CrawlScript(store.client, store.names.crawl("tree"), KEYS)
        self.lease = Lease(script, name, 60, True, False, site_budget=budget)
        self.sequence = 0

    def sync(self, *results, slots=0):
        self.sequence += 1
        return self.lease.sync(Call(self.sequence, results, WorkerState(free_slots=slots))).work


def finish(work, outcome="succeeded"):
    url = read_url(work.payload, is_seed=work.is_seed)
    failure = Failure(url, "HTTP 500", "", "host", "job", 0).dump() if outcome == "failed" else ""
    return WorkResult.finish(work.claim, outcome, failure, work.site)


def enqueue(rig, **sizes):
    urls = [f"http://{site}.test/{n}" for site, size in sizes.items() for n in range(size)]
    rig.redis.zadd(KEYS.queue, {pickled(url): 0 for url in urls})


def sites(rig, *flags):
    rows = rig.json("sites", "tree", *flags)["sites"]
    return [(row["site"], row["queued"], row["pages"], row["failed"]) for row in rows]


def test_sites_and_queue_show_work_before_and_after_it_is_parked(rig):
    worker = Worker(report(rig), "w")
    assert "no sites yet" in rig.run("sites", "tree").stdout
    enqueue(rig, a=3, b=30, c=1)
    rig.redis.rpush(KEYS.start, "http://A.test/seed")
    before = [("b.test", 30, 0, 0), ("a.test", 4, 0, 0), ("c.test", 1, 0, 0)]
    assert sites(rig) == before
    worker.sync(*(WorkResult.park(work.claim, work.site) for work in worker.sync(slots=1)))
    assert (rig.redis.exists(KEYS.queue), sites(rig)) == (0, before)

    seen = rig.json("queue", "tree", "--limit", 20)
    assert (len({each["url"] for each in seen["next"]}), seen["parked"]) == (20, 35)
    assert seen["sample"]["domains"][0] == {"domain": "b.test", "count": 30}
    assert "http://c.test/0" in rig.run("queue", "tree").stdout

    claimed = worker.sync(slots=8)
    worker.sync(*(finish(w, "failed" if w.site == "c.test" else "succeeded") for w in claimed))
    worker.sync(WorkResult.pause("b.test", 60))
    assert sites(rig, "--sort", "failed", "--limit", 1) == [("c.test", 0, 1, 1)]
    top = rig.json("sites", "tree")["sites"][0]
    assert (top["site"], top["state"], top["pages_per_second"] > 0) == ("b.test", "resting", True)
    assert "--limit shows more" in rig.run("sites", "tree", "--limit", 2).stdout


@pytest.mark.parametrize("kind", ["list", "set", "zset"])
def test_exclude_drops_seeds_and_keeps_the_order_of_the_rest(rig, kind):
    report(rig, start_type=kind)
    hosts = ["bücher.test", "www.bücher.test", "xbücher.test"]
    urls = [f"http://{hosts[n % 3]}/{n}" for n in range(1500)]
    seeds = [json.dumps({"url": url}) if n % 2 else url for n, url in enumerate(urls)]
    seeds.append("a format of its own")
    if kind == "zset":
        rig.redis.zadd(KEYS.start, {seed: n for n, seed in enumerate(seeds)})
    else:
        (rig.redis.rpush if kind == "list" else rig.redis.sadd)(KEYS.start, *seeds)
    assert rig.json("exclude", "tree", "--domain", "Bücher.test")["dropped"] == 1000
    kept = [seed.encode() for seed in [*seeds[2::3], seeds[-1]]]
    if kind == "set":
        assert rig.redis.smembers(KEYS.start) == set(kept)
    else:
        read = rig.redis.lrange if kind == "list" else rig.redis.zrange
        assert read(KEYS.start, 0, -1) == kept


def test_exclude_drops_queued_and_parked_requests_and_counts_them(rig):
    store = report(rig)
    enqueue(rig, a=700, b=20)
    worker = Worker(store, "w")
    worker.sync(*(WorkResult.release(work.claim) for work in worker.sync(slots=1)))
    enqueue(rig, c=20)
    records = store.crawl("tree", KEYS)
    assert 0 < records.measure().parked < 740

    assert rig.json("exclude", "tree", "--match", r"/1\d$")["dropped"] == 30
    assert "Dropped 690 requests" in rig.run("exclude", "tree", "--domain", "a.test").stdout
    assert rig.json("exclude", "tree", "--domain", "a.test")["dropped"] == 0
    assert rig.json("exclude", "tree")["rules"] == [
        {"domain": "a.test", "match": None, "dropped": 690, "run": None},
        {"domain": None, "match": r"/1\d$", "dropped": 30, "run": None},
    ]
    assert sites(rig) == [("b.test", 10, 0, 0), ("c.test", 10, 0, 0)]
    assert (records.measure().queue, records.measure().counters["dropped:excluded"]) == (20, 720)

    worker.sync(*(WorkResult.release(work.claim) for work in worker.sync(slots=1)))
    records.hand_back(["w"])  # As `stop` does, which returns parked work to the shared queue.
    rig.run("exclude", "tree", "--domain", "c.test")
    assert (records.measure().parked, sites(rig)) == (0, [("b.test", 10, 0, 0)])

    undo = ("exclude", "tree", "--domain", "a.test", "--undo")
    assert [rig.json(*undo)["undone"] for _ in range(2)] == [True, False]
    assert len(records.exclusions.rules()) == 2
    records.start_over()
    assert len(records.exclusions.rules()) == 2
    records.clearing.clear(FRONTIER)
    assert "excludes nothing" in rig.run("exclude", "tree").stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--match", "*.pdf"], "not a regular expression: nothing to repeat"),
        (["--match", "calendar|"], "every request"),
        (["--match", r"(\w+/?)+calendar"], "takes too long"),
        (["--domain", "http://a.test/"], "not a domain"),
        (["--domain", "a.test", "--match", "b"], "not both"),
        (["--undo"], "needs the rule's"),
    ],
)
def test_a_bad_rule_is_refused(rig, flags, message):
    assert message in rig.run("exclude", "tree", *flags, exit=2, columns=200).stderr
    assert not rig.redis.keys()


def test_a_rule_that_runs_away_on_a_queued_url_is_removed(rig):
    report(rig)
    enqueue(rig, **{"z" * 60: 1})
    assert "was removed" in rig.run("exclude", "tree", "--match", "(z+)+y", exit=2).stderr
    assert (rig.json("exclude", "tree")["rules"], rig.redis.zcard(KEYS.queue)) == ([], 1)


def test_status_tells_pauses_from_rests_and_leaves_out_an_excluded_site(rig):
    store = report(rig)
    enqueue(rig, a=5, b=5, c=5)
    Worker(store, "w").sync(
        WorkResult.pause("a.test", 90, "", 0), WorkResult.pause("c.test", 99, "x", 0)
    )
    down = Refusal("outage", "HTTP 503")
    store.crawl("tree", KEYS).rests.report("b.test", "", down, is_confirmed=True)
    status = rig.spider(exit=None)
    assert re.match(r"a.test is .* for \d+ s more\.", said(status, "retry-after"))
    assert "b.test" in said(status, "resting")
    rig.run("exclude", "tree", "--domain", "b.test")
    assert rig.spider(exit=None)["resting"] == []


def test_the_budget_is_exact_however_claims_end(rig):
    store, dice = report(rig), random.Random(1)
    records = store.crawl("tree", KEYS)
    enqueue(rig, a=900, b=40, c=6)
    workers = {Worker(store, name, budget=25): [] for name in "xyz"}
    pages, passed = Counter(), 0
    while records.measure().remaining:
        worker, held = dice.choice(list(workers.items()))
        results = []
        while held and dice.random() < 0.8:
            work, end = held.pop(), dice.choice(["succeeded", "failed", "passed", "release"])
            end = "succeeded" if end == "passed" and work.site != "a.test" else end
            results.append(
                WorkResult.release(work.claim) if end == "release" else finish(work, end)
            )
            pages[work.site] += end in ("succeeded", "failed")
            passed += end == "passed"
        held += worker.sync(*results, slots=8)
        if dice.random() < 0.1:  # It dies, and another takes its place.
            records.hand_back([worker.lease.job])
            del workers[worker]
            workers[Worker(store, f"{worker.lease.job}+", budget=25)] = []
    assert pages == {"a.test": 25, "b.test": 25, "c.test": 6}
    assert records.measure().counters["dropped:max_pages_per_site"] == 946 - 56 - passed
    assert not rig.redis.exists(store.names.crawl("tree").prefix + "budget-claims")

    retried = rig.json("retry", "tree")["retried"]
    assert len(Worker(store, "again", budget=25).sync(slots=100)) == retried > 0
