"""Bloom filters and expiring dupefilters: mostly the sync call itself, and one crawl of each."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from fleet.errors import UsageError
from fleet.inventory import Spider, load_inventory
from fleet.inventory.dupefilter import MAX_BITS
from fleet.operations.dupefilters import wanted_dupefilter
from fleet.operations.forget import fingerprint
from fleet.operations.orders import inputs_of
from fleet.store import Store
from fleet.store.crawl.dupefilters import Dupefilter
from fleet.store.crawl.lease import Call, Lease, Result, Wishes
from fleet.store.crawl.script import CrawlScript
from fleet.store.project.spiders import DesiredState, Keys, SpiderInfo
from fleet.worker.runtime import seen
from tests.support.waiting import wait_for

KEYS = Keys("tree:start_urls", "list", "tree:requests", "list", "fifo", "tree:dupefilter", "set")
TREE_KEYS = replace(KEYS, queue_type="zset", queue_order="priority", items="tree:items")
BLOOM = {"dupefilter": "bloom", "dupefilter_capacity": 2000, "dupefilter_error_rate": 0.01}
HOURLY = {"recrawl_after": "1h"}
URL = "http://a.test/page"


def shape_of(rig, keys):
    rig.config["spiders"]["tree"] = keys
    return wanted_dupefilter(load_inventory(rig.inventory).spider("tree"))


class Sender:
    """A worker's calls, without the cost of a worker."""

    def __init__(self, rig, fallback=None, job="w"):
        self.store = store = Store(rig.redis, rig.name)
        self.crawl = store.crawl("tree", KEYS)
        script = CrawlScript(rig.redis, store.names.crawl("tree"), KEYS)
        self.lease = Lease(script, job, 60, False, False, fallback)
        self.sequence = 0

    def send(self, *fingerprints):
        """Returns those that were queued."""
        self.sequence += 1
        results = [Result("request", "", text, 0, text) for text in map(str, fingerprints)]
        self.call = Call(self.sequence, results, Wishes())
        return self.repeat()

    def repeat(self):
        self.answer = self.lease.sync(self.call, may_take_over=False, was_cut_off=False)
        return [text.decode() for text in self.store.client.rpop(KEYS.queue, 10_000) or []]


def begin(rig, keys):
    sender = Sender(rig)
    sender.crawl.use_dupefilter(shape_of(rig, keys))
    report(rig)
    return sender


def report(rig, spider="tree", **changes):
    """As a probe would have, so that `start` needs none."""
    store = Store(rig.redis, rig.name)
    release = store.releases.current()
    inputs = release and inputs_of(
        load_inventory(rig.inventory), spider, release.name, DesiredState()
    )
    profile = SpiderInfo(inputs or "", KEYS, "json", leases=True)
    store.spiders.save_info(spider, replace(profile, **changes))


def age(rig, seconds):
    """Move the crawl's past back, in place of waiting."""
    for member in rig.redis.zrange(KEYS.dupefilter, 0, -1):
        rig.redis.zincrby(KEYS.dupefilter, -seconds * 1000, member)
    state = Store(rig.redis, rig.name).names.crawl("tree").state
    rig.redis.hincrby(state, "round_began", -seconds * 1000)


def findings(rig):
    found = rig.json("doctor", "tree", "--no-probe", exit=None)["findings"]
    return {f["check"]: f["severity"] for f in found if "dupefilter" in f["check"]}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dupefilter": "cuckoo"}, "must be one of set, bloom"),
        (BLOOM | HOURLY, "recrawl_after cannot go with"),
        ({"dupefilter_capacity": 1000}, "has no effect"),
        (BLOOM | {"dupefilter_capacity": 0}, "must be a whole number"),
        (BLOOM | {"dupefilter_error_rate": 1}, "must be a number from"),
        (BLOOM | {"dupefilter_error_rate": "nan"}, "must be a number from"),
        ({"dupefilter": "bloom", "dupefilter_capacity": 300_000_000}, "at most 298,"),
        *(({"recrawl_after": bad}, "must be a time") for bad in (24, "", "0s", "-1h", "1y", True)),
    ],
)
def test_bad_inventory_keys_are_refused(rig, keys, message):
    with pytest.raises(UsageError, match=message):
        shape_of(rig, keys)


def test_inventory_keys_give_a_shape(rig):
    assert shape_of(rig, {"dupefilter": "set"}) == Dupefilter()
    assert shape_of(rig, {"recrawl_after": "1.5d 1h30m5s"}).recrawl_after == 135_005
    largest = shape_of(rig, {"dupefilter": "bloom", "dupefilter_capacity": 298_000_000})
    assert MAX_BITS * 0.99 < largest.bits <= MAX_BITS
    assert largest.error_rate_at(largest.capacity) == pytest.approx(0.001)


def test_a_bloom_filter_misses_no_repeat_and_keeps_to_its_error_rate(rig):
    sender = begin(rig, BLOOM)
    queued = sender.send(*range(2000), *range(10))
    assert 1990 <= len(queued) == len(set(queued))
    assert sender.repeat() == sender.send(*range(2000)) == []
    assert sender.crawl.measure().dupefilter == sender.answer.dupefilter_size == len(queued)
    assert len(rig.redis.get(KEYS.dupefilter)) < 2000 * 1.25

    rig.redis.copy(KEYS.dupefilter, "full")
    skipped = 0
    for first in range(2000, 7000, 50):
        skipped += 50 - len(sender.send(*range(first, first + 50)))
        rig.redis.copy("full", KEYS.dupefilter, replace=True)
    assert 0.005 < skipped / 5000 < 0.016


def test_workers_follow_the_crawl_and_bring_back_a_lost_record(rig):
    first = begin(rig, BLOOM)
    shape = first.crawl.measure().dupefilter_shape
    assert first.send("a") == ["a"]
    other = wanted_dupefilter(Spider("tree", dupefilter="bloom"))
    assert Sender(rig, other.record, "other").send("a", "b") == ["b"]

    rig.redis.flushdb()
    assert Sender(rig, shape.record).send("a") == ["a"]
    assert first.crawl.measure().dupefilter_shape == shape


def test_a_request_is_queued_again_once_it_is_old(rig):
    sender = begin(rig, HOURLY)
    assert sender.send("a") == ["a"]
    age(rig, 3500)
    assert sender.send("a", "b") == ["b"]  # Meeting it again does not make it younger.
    age(rig, 100)
    assert sender.crawl.measure().dupefilter == 1
    assert sender.send("a", "b", "a") == ["a"]


def test_trimming_is_bounded_and_does_not_look_like_a_loss(rig):
    sender = begin(rig, HOURLY)
    sender.send(*range(700))
    age(rig, 3600)
    for left in (200, 0):
        sender.send()
        assert (rig.redis.zcard(KEYS.dupefilter), sender.answer.dupefilter_size) == (left, 700)
    sender.send("a")
    rig.redis.delete(KEYS.dupefilter)
    sender.send()
    assert (sender.answer.dupefilter_size, sender.answer.recrawl_after) == (700, 3600)


@pytest.mark.parametrize(("recrawl_after", "life"), [(1000, 10), (86_400, 60), (0, None)])
def test_a_workers_cache_is_short_lived_where_requests_expire(monkeypatch, recrawl_after, life):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(seen, "time", clock)
    cache = seen.Seen()
    cache.add(URL)
    for now, is_kept in (((life or 1e6) - 1, True), ((life or 1e6) + 1, life is None)):
        clock.monotonic = lambda now=now: now
        cache.follow_dupefilter(1, 0, recrawl_after)
        assert (URL in cache) == is_kept


def test_the_tools_on_a_bloom_filter(rig):
    sender = begin(rig, BLOOM)
    count = len(sender.send(*range(1500)))
    assert rig.spider()["warnings"] == []
    count += len(sender.send(*range(1500, 1700)))
    shown = rig.run("status", "tree", columns=200).stdout
    assert f"~{count:,}" in shown
    assert "Bloom filter is 85% full" in shown
    assert findings(rig)["dupefilter-full"] == "warning"
    count += len(sender.send(*range(1700, 2500)))
    assert findings(rig)["dupefilter-full"] == "problem"

    entries = {use["role"]: use["entries"] for use in rig.json("queue", "tree")["keys"]}
    assert entries["dupefilter"] == count
    assert "Bloom filter" in rig.run("forget", "tree", URL, exit=1).stderr
    [cleared] = rig.json("reset", "tree", "--dupefilter", "--yes")["cleared"]
    assert cleared["count"] == count
    after = rig.spider()
    assert (after["dupefilter"], after["dupefilter_shape"]["kind"]) == (0, "set")


def test_the_tools_on_an_expiring_dupefilter(rig):
    sender = begin(rig, HOURLY)
    sender.send(fingerprint(URL), "other")
    assert (rig.spider()["dupefilter"], rig.spider()["warnings"], findings(rig)) == (2, [], {})
    assert rig.json("forget", "tree", URL)["forgotten"] == [URL]
    assert sender.send(fingerprint(URL), "other") == [fingerprint(URL)]
    rig.run("reset", "tree", "--yes")
    assert rig.spider()["state"] == "idle"


@pytest.mark.parametrize(
    ("old", "new"),
    [({}, BLOOM), (BLOOM, {}), (BLOOM, BLOOM | {"dupefilter_capacity": 3000}), (HOURLY, BLOOM)],
)
def test_changing_the_kind_takes_fresh(lab, old, new):
    sender = begin(lab, old)
    sender.send("a", "b")
    sender.store.spiders.save_desired_state("tree", DesiredState(started_hosts=["a"]))
    before, wanted = sender.crawl.measure(), shape_of(lab, new)
    for command in (("start", "tree", "--url", URL), ("restart", "tree")):
        assert "--fresh" in lab.run(*command, exit=2).stderr
        assert sender.crawl.measure() == before
    status = lab.spider()
    [warning] = status["warnings"]
    assert (status["dupefilter"], "the inventory asks for" in warning) == (2, True)

    lab.run("start", "tree", "--fresh", "-n", 0)
    after = sender.crawl.measure()
    assert (after.dupefilter, after.dupefilter_shape) == (0, wanted)


def test_the_time_can_change_under_a_crawl(lab):
    sender = begin(lab, HOURLY)
    sender.send("a")
    age(lab, 120)
    lab.config["spiders"]["tree"] = {"recrawl_after": "1m"}
    lab.run("start", "tree", "-n", 0)
    assert sender.send("a") == ["a"]


def test_they_need_the_runtime_and_a_key_of_their_own(lab):
    lab.config["spiders"]["tree"] = HOURLY
    report(lab, leases=False, warnings=["It has its own scheduler."])
    assert "needs the worker runtime" in lab.run("start", "tree", "--fresh", exit=2).stderr
    assert findings(lab) == {"dupefilter-needs-runtime": "problem"}
    report(lab)
    report(lab, "twin")
    assert "shares the dupefilter" in lab.run("start", "tree", exit=2).stderr
    assert findings(lab) == {"dupefilter-shared": "problem"}


def test_a_worker_that_turns_out_to_lack_the_runtime_does_not_start(lab):
    lab.config["spiders"]["tree"] = BLOOM | {
        "settings": {"SCHEDULER": "scrapy.core.scheduler.Scheduler"}
    }
    report(lab)
    assert "needs the runtime" in lab.run("start", "tree", "--host", "a", exit=1).stdout


def test_a_crawl_with_a_bloom_filter(lab, site):
    site.grow(40)
    lab.config["spiders"]["tree"] = {"dupefilter": "bloom", "dupefilter_capacity": 1000}
    report(lab, keys=TREE_KEYS)
    seeds = ("--url", site.seed, "--url", f"{site.seed}#again")
    lab.run("start", "tree", "--host", "a", *seeds, "--close-when-done", "--wait")
    assert dict(site.hits) == {f"/{n}": 1 for n in range(1, 40)} | {"/0": 2}
    assert lab.spider()["dupefilter"] == 39
    assert lab.redis.type(KEYS.dupefilter) in (b"string", b"bitmap")


def test_a_running_worker_recrawls_what_has_expired(lab, site):
    site.grow(10)
    lab.config["spiders"]["tree"] = {"recrawl_after": "100s"}
    report(lab, keys=TREE_KEYS)
    start = ("start", "tree", "--host", "a", "--url", site.seed, "--wait")
    lab.run(*start)
    lab.run(*start)
    assert lab.crawled() == site.pages

    age(lab, 100)
    cache_is_gone = Store(lab.redis, lab.name).now() + 1.3
    wait_for(lambda: Store(lab.redis, lab.name).now() > cache_is_gone)
    lab.run(*start)
    assert lab.crawled() == sorted(site.pages * 2)
