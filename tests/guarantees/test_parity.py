"""A crawl under fleet's runtime behaves as it does under plain Scrapy-Redis."""

import json
from collections import Counter

import pytest

from tests.support.site import redirect
from tests.support.waiting import wait_for
from tests.support.web import Reply

REACTORS = {
    "asyncio": "twisted.internet.asyncioreactor.AsyncioSelectorReactor",
    "select": "twisted.internet.selectreactor.SelectReactor",
}
ZOO_HITS = {
    **dict.fromkeys(("/0", "/moved", "/moved-again", "/target", "/moved-to-seen", "/missing"), 1),
    **dict.fromkeys(("/fallback", "/mirror", "/allowed", "/generator", "/from-generator"), 1),
    **{"/coroutine": 1, "/seen?a=1&b=2": 1, "/post": 2, "/again": 2, "/flaky": 3},
}
ZOO_ITEMS = [
    {"drop": "late"},
    {"path": "target", "tag": "moved", "redirect_times": 2, "depth": 1},
    {"path": "flaky", "kept": {"a": [1]}, "retry_times": 2, "depth": 1},
    {"status": 404},
    {"path": "fallback", "depth": 2},
    {"gave_up_after": 2},
    {"twin": True},
    {"twin": True},
    {"path": "allowed", "depth": 1},
    {"step": 0},
    {"step": 1},
    {"path": "from-generator", "depth": 2},
    {"coroutine": True},
    {"path": "post", "text": "POST a=1 posted", "depth": 1},
    {"path": "post", "text": "POST a=2 posted", "depth": 1},
    {"path": "seen?a=1&b=2", "depth": 1},
    {"path": "again", "tag": "first", "depth": 1},
    {"path": "again", "tag": "second", "depth": 1},
]


def tally(items):
    return Counter(json.dumps(item, sort_keys=True) for item in items)


def start_zoo(rig, site, reactor):
    site.routes = dict.fromkeys((*ZOO_HITS, "/gated", "/after-gate"), Reply()) | {
        "/moved": redirect("/moved-again"),
        "/moved-again": redirect("/target"),
        "/moved-to-seen": redirect("/moved"),
        "/flaky": lambda _: Reply(status=200 if site.hits["/flaky"] >= 3 else 503),
        "/missing": Reply(status=404),
        "/allowed": Reply(status=404),
        "/hangs-up": lambda _: None,
        "/post": lambda got: Reply(f"{got.command} {got.body.decode()} {got.headers['X-Tag']}"),
    }
    rig.keep_hosts("a")
    settings = {"TWISTED_REACTOR": REACTORS[reactor], "FLEET_LEASE_SECONDS": 2}
    rig.config["spiders"]["zoo"] = {"settings": settings}
    return rig.run("start", "zoo", "--url", site.seed)


def check_zoo(rig, site, reactor):
    items = [*ZOO_ITEMS, {"asyncio": reactor == "asyncio"}]
    expected = tally(item | {"stamped": True} for item in items)
    assert tally(rig.items("zoo")) == tally(rig.items("archive")) == expected
    hits = site.hits
    assert hits.pop("/hangs-up") >= 3  # Twisted itself tries again on a reused connection.
    assert hits == ZOO_HITS


def test_the_zoo_under_plain_scrapy_redis(rig, site):
    rig.keep_hosts("a")
    rig.config["project"]["runtime"] = False
    rig.run("deploy")
    assert "runtime = false" in start_zoo(rig, site, "asyncio").stderr
    rig.await_items(len(ZOO_ITEMS) + 1, "archive")
    check_zoo(rig, site, "asyncio")


@pytest.mark.parametrize("reactor", REACTORS)
def test_the_zoo_under_fleet_and_a_kill_while_a_later_pipeline_waits(lab, site, reactor):
    start_zoo(lab, site, reactor)
    lab.run("wait", "zoo", "--timeout", 60)  # A broken page that comes last rests for 20 s.
    check_zoo(lab, site, reactor)
    assert lab.spider("zoo")["warnings"] == []

    lab.redis.delete("zoo:items", "archive:items")
    lab.redis.rpush("zoo:start_urls", f"{site.url}/gated")
    wait_for(lambda: int(lab.redis.get("gate:waits") or 0) > 20)
    lab.kill_workers("a")
    assert lab.items("zoo") == lab.items("archive") == []
    lab.redis.set("gate:open", 1)
    lab.run("start", "zoo", "--wait", "--timeout", 90)
    expected = [{"gated": True}, {"path": "after-gate", "depth": 1}]
    assert lab.items("zoo") == lab.items("archive") == [i | {"stamped": True} for i in expected]
    assert (site.hits["/gated"], site.hits["/after-gate"]) == (2, 1)


@pytest.mark.parametrize(
    ("queue", "order"),
    [("PriorityQueue", "54321"), ("FifoQueue", "24153"), ("LifoQueue", "35142")],
)
def test_each_queue_keeps_its_order(lab, site, queue, order):
    site.grow(6)
    setting = f"SCHEDULER_QUEUE_CLASS=scrapy_redis.queue.{queue}"
    lab.run("start", "ranked", "--host", "a", "-s", setting, "--url", site.seed, "--wait")
    assert site.requests == [f"/{page}" for page in f"0{order}"]


@pytest.mark.slow
def test_a_crawl_passes_from_plain_scrapy_redis_to_fleet_and_back(rig, site):
    def crawl_without_fleet(*settings):
        options = {"spider": "tree", "_version": plain_version}
        settings = ["SCHEDULER_PERSIST=1", *settings]
        assert rig.api("a", "schedule", post=True, setting=settings, **options)["status"] == "ok"

    site.grow(150)
    site.routes["/149"] = lambda _: Reply('<a href="/1">seen by both</a><a href="/30">too</a>')
    rig.keep_hosts("a")
    rig.append("lab/settings.py", "REDIS_PARAMS = {}")
    rig.deploy_without_fleet("a")
    [plain_version] = rig.versions("a")
    rig.redis.rpush("tree:start_urls", site.seed)
    crawl_without_fleet("CLOSESPIDER_PAGECOUNT=15")
    wait_for(lambda: rig.jobs("a", "finished"))
    by_plain = len(rig.items())

    rig.run("deploy")
    rig.run("start", "tree", "--max-pages", 40, "--wait")
    rig.run("stop")
    assert 15 <= by_plain < len(rig.items()) < 150

    crawl_without_fleet()
    rig.await_items(150)
    assert rig.crawled() == site.pages
    assert rig.redis.scard("tree:dupefilter") == 149
    assert set(site.hits.values()) == {1}


@pytest.mark.slow
def test_own_parts_are_kept_and_what_is_off_is_said(lab, site):
    site.grow(6)
    lab.keep_hosts("a")
    spiders = {f"own_{part}": f"its own {part}" for part in ("dupefilter", "queue", "scheduler")}
    for name, notice in spiders.items():
        assert notice in lab.run("start", name, "--url", site.seed, columns=500).stderr
    for name, notice in spiders.items():
        lab.run("wait", name, "--timeout", 90)
        assert lab.crawled(name) == site.pages[:5]
        output = lab.run("status", name, columns=500).output
        assert notice in output
        assert "a crash loses the pages in flight" in output
