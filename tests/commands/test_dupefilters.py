"""Bloom filters and expiring dupefilters under the commands, and one crawl of each."""

import pytest

from fleet.commands.queue import fingerprint
from fleet.store import Store
from fleet.store.project.spiders import DesiredState
from tests.support.dupefilters import BLOOM, HOURLY, KEYS, URL, age, begin, report, shape_of
from tests.support.findings import codes
from tests.support.probes import skip_probe
from tests.support.waiting import wait_for


def findings(rig):
    found = rig.json("doctor", "tree", "--no-probe", exit=None)["findings"]
    return {f["check"]: f["severity"] for f in found if "dupefilter" in f["check"]}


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
    assert (status["dupefilter"], codes(status)) == (2, ["dupefilter-changed"])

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
    skip_probe(lab)
    seeds = ("--url", site.seed, "--url", f"{site.seed}#again")
    lab.run("start", "tree", "--host", "a", *seeds, "--close-when-done", "--wait")
    assert dict(site.hits) == {f"/{n}": 1 for n in range(1, 40)} | {"/0": 2}
    assert lab.spider()["dupefilter"] == 39
    assert lab.redis.type(KEYS.dupefilter) in (b"string", b"bitmap")


def test_a_running_worker_recrawls_what_has_expired(lab, site):
    site.grow(10)
    lab.config["spiders"]["tree"] = {"recrawl_after": "100s"}
    skip_probe(lab)
    start = ("start", "tree", "--host", "a", "--url", site.seed, "--wait")
    lab.run(*start)
    lab.run(*start)
    assert lab.crawled() == site.pages

    age(lab, 100)
    cache_is_gone = Store(lab.redis, lab.name).now() + 1.3
    wait_for(lambda: Store(lab.redis, lab.name).now() > cache_is_gone)
    lab.run(*start)
    assert lab.crawled() == sorted(site.pages * 2)
