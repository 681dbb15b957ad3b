"""Done means done across the fleet."""

import pytest

from tests.support.probes import skip_probe
from tests.support.site import links
from tests.support.waiting import wait_for
from tests.support.web import Reply


@pytest.mark.slow
def test_not_before_a_slow_last_page_of_a_sequential_site(lab, site):
    site.grow(30, children=1)
    site.hold("/29")
    lab.start("tree", "--url", site.seed, "-s", "MAX_IDLE_TIME_BEFORE_CLOSE=1")
    waiting = lab.spawn("wait", "tree")
    wait_for(lambda: site.waiting)
    # Past a 5 s tick, at which an idle worker would close if it counted only its own idleness.
    lab.run("wait", "tree", "--timeout", 7, exit=4)
    assert waiting.poll() is None
    assert len(lab.pids("a", "b")) == 2
    site.release()
    assert waiting.wait() == 0
    assert lab.crawled() == site.pages
    assert lab.spider()["state"] == "done"
    wait_for(lambda: not lab.pids("a", "b"))


@pytest.mark.slow
def test_work_added_on_idle_is_waited_for_and_idle_keeps_its_cadence(lab, site):
    site.grow(2, children=0)
    arguments = ("--url", site.seed, "-a", f"more={site.url}/1", "--host", "a", "--wait")
    skip_probe(lab, "idler", *arguments)
    assert lab.json("start", "idler", *arguments)["wait"]["items"] == 2
    lab.redis.delete("idler:idle")
    wait_for(lambda: lab.redis.llen("idler:idle") >= 3)
    first, _, third = map(float, lab.redis.lrange("idler:idle", 0, 2))
    assert third - first > 4  # The second may follow at once, if the first was late.


def test_no_page_succeeded_since_the_last_seeds(lab, site, monkeypatch):
    lab.start("tree", "--host", "a", "--url", site.seed, "--wait")
    result = lab.start("tree", "--host", "a", "--url", f"{site.url}/404", "--wait", exit=1)
    assert "no page succeeded" in result.stdout
    assert "pages/s" not in result.stderr
    monkeypatch.setenv("FORCE_COLOR", "1")  # As on a terminal.
    monkeypatch.setenv("TERM", "xterm")
    shown = lab.run("wait", "tree", exit=1).stderr
    assert f"pages/s, {len(lab.items())} items, " in shown and " failed" in shown


def test_max_pages_pauses_and_close_when_done_ends(lab, site):
    site.grow(200)
    skip_probe(lab)
    for total in (50, 100):
        started = lab.json("start", "tree", "--url", site.seed, "--max-pages", 50, "--wait")
        assert started["wait"]["outcome"] == "page limit"
        wait_for(lambda: not lab.pids("a", "b"))
        assert (len(lab.items()), lab.spider()["state"]) == (total, "paused")
    lab.start("tree", "--close-when-done")
    wait_for(lambda: not lab.pids("a", "b"))
    assert lab.crawled() == site.pages
    assert lab.json("wait", "tree")["outcome"] == "done"


def test_an_awkward_spider_ends_neither_early_nor_never(lab, site):
    site.grow(4)
    site.routes["/0"] = lambda _: (
        links("/1", "/2", "/3") if site.hits["/0"] > 1 else Reply(status=500)
    )
    lab.redis.sadd("awkward:dupefilter", "an earlier crawl")
    options = ("--host", "a", "-s", "FLEET_MAX_HOLD_SECONDS=6", "--wait", "--timeout", 90)
    lab.start("awkward", "--url", site.seed, *options)
    assert lab.crawled("awkward") == site.pages[:2]
    reasons = {group["reason"] for group in lab.json("failed", "awkward")["reasons"]}
    assert reasons == {"held too long", "pipeline raised DataError"}
