"""How a crawl begins: from seeds in Redis, or from the spider itself."""

import json

import pytest

from tests.support.waiting import wait_for
from tests.support.web import Reply

BAD_SEEDS = [b"12345", b"no-scheme.example", b"", b'{"no": "url"}', b"\xff\xfe", b"each nonsense"]


@pytest.mark.parametrize("kind", ["list", "set", "zset"])
@pytest.mark.slow
def test_seeds_are_taken_idle_or_busy_and_bad_ones_harm_no_other(lab, site, kind):
    def push(*seeds):
        key = "seeded:start_urls"
        if kind == "zset":
            lab.redis.zadd(key, {seed: -place for place, seed in enumerate(seeds)})
        else:
            (lab.redis.sadd if kind == "set" else lab.redis.rpush)(key, *seeds)

    def await_fetch(path):
        push(site.url + path)
        wait_for(lambda: path in site.requests)

    paths = [f"/{letter}" for letter in "abcdefgh"]
    site.routes = dict.fromkeys([*paths, "/late"], Reply())
    urls = [site.url + path for path in paths]
    settings = {"CONCURRENT_REQUESTS": 1, f"REDIS_START_URLS_AS_{kind.upper()}": True}
    lab.config["spiders"]["seeded"] = {"settings": settings}
    lab.run("start", "seeded", "--host", "a")
    for path in paths[:3]:
        await_fetch(path)

    post = json.dumps({"url": urls[4], "method": "post", "field": "value"})
    site.routes["/e"] = lambda got: Reply(status=200 if got.body == b"field=value" else 400)
    push(urls[3], *BAD_SEEDS[:3], post, *BAD_SEEDS[3:], urls[5], f"each {urls[6]} {urls[7]}")
    lab.run("wait", "seeded", "--timeout", 90)
    assert lab.crawled("seeded") == urls
    assert kind == "set" or site.requests[3:6] == paths[3:6]
    [bad] = lab.json("failed", "seeded")["reasons"]
    assert bad["reason"] == "bad seed"
    listed = sorted(request["url"] for request in bad["requests"])
    assert listed == sorted(seed.decode(errors="replace") for seed in BAD_SEEDS)

    site.grow(100_000)
    push(site.seed)
    wait_for(lambda: lab.redis.zcard("seeded:requests") > 60)  # Each claim takes some away.
    await_fetch("/late")
    assert lab.redis.zcard("seeded:requests") > 30


@pytest.mark.parametrize("spider", ["from_start_urls", "from_start_requests"])
@pytest.mark.slow
def test_a_spider_starts_once_across_workers_and_restarts(lab, site, spider):
    site.grow(12)
    options = ("-a", f"seed={site.seed}", "-s", "SCHEDULER_PERSIST=1")
    lab.run("start", spider, *options, "--close-when-done", "--wait")
    wait_for(lambda: not lab.pids("a", "b"))
    lab.run("start", spider, "--host", "a", "--wait")
    lab.run("stop")
    assert lab.crawled(spider) == site.pages
    assert set(site.hits.values()) == {1}


def test_a_start_that_is_killed_halfway_loses_and_doubles_nothing(lab, site):
    name = "from_long_start"
    site.grow(40, children=0)
    site.routes["/poll"] = Reply()
    options = ("-a", f"site={site.url}", "-a", "pages=40", "-s", "FLEET_LEASE_SECONDS=2")
    lab.run("start", name, "--host", "a", *options)
    lab.await_items(21, name)
    lab.run("start", name, "--host", "b", *options)
    assert lab.spider(name)["state"] == "crawling"
    lab.kill_workers("a")
    lab.redis.set("gate:open", 1)
    lab.run("wait", name, "--timeout", 90)
    assert lab.crawled(name) == ["from start()", *site.pages]
    assert site.hits["/poll"] == 3


def test_a_huge_start_is_queued_whole_and_its_error_is_kept(lab, site):
    name = "from_huge_start"
    lab.run("start", name, "--host", "a", "-a", f"site={site.url}")
    [worker] = lab.spider(name)["by_worker"]
    is_lazy = worker["heartbeat"]["versions"]["scrapy"].startswith(("2.11.", "2.12."))
    taken = 0

    def failures():
        nonlocal taken
        if is_lazy:  # That Scrapy reads on only once the queue is empty.
            taken += len(lab.redis.zpopmin(f"{name}:requests", 4500))
        return lab.json("failed", name)["reasons"]

    [group] = wait_for(failures)
    assert group["reason"] == "start raised OSError"
    assert lab.redis.scard(f"{name}:dupefilter") == 4500
    assert lab.redis.zcard(f"{name}:requests") + taken == 4500


def test_every_key_in_a_list_is_read_counted_waited_for_and_cleared(lab, site):
    def push():
        for key, paths in zip(keys, ("a", "bc", "de"), strict=True):
            lab.redis.rpush(key, *(f"{site.url}/{path}" for path in paths))

    keys = ["several_keys:urgent", "several_keys:later", "backlog"]
    site.routes = {f"/{path}": Reply() for path in "abcde"}
    push()
    lab.run("start", "several_keys", "--host", "a", "--close-when-done", "--wait")
    assert site.requests == list(site.routes)
    wait_for(lambda: not lab.jobs("a"))

    push()
    lab.redis.delete(keys[0])
    status = lab.spider("several_keys")
    assert (status["state"], status["start_urls"]) == ("paused", 4)
    assert "stray-seeds" not in lab.run("doctor", "--no-probe", "--json", exit=None).stdout
    [seeds] = lab.json("reset", "several_keys", "--seeds", "--yes")["cleared"]
    assert (seeds["count"], lab.redis.exists(*keys)) == (4, 0)
