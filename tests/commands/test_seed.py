"""Seeding a deployed spider, whose key and form of seed come from a host."""

import json

from tests.support.seed_files import write_urls
from tests.support.servers import not_on_kvrocks
from tests.support.waiting import wait_for
from tests.support.web import Reply


@not_on_kvrocks("has no maxmemory")
def test_a_full_redis_says_how_many_and_start_adds_only_the_rest(rig, servers):
    rig.use_redis(servers.redis(options={"appendonly": "no"}))
    rig.keep_hosts("a")
    rig.run("deploy")
    file, urls = write_urls(rig, 60_000)
    expected = [json.dumps({"url": url.decode()}).encode() for url in urls]
    start = ("start", "tree", "-n", 0, "--file", file)
    rig.redis.config_set("maxmemory", rig.redis.info("memory")["used_memory"] + 1_500_000)
    stopped = rig.json(*start, exit=1)
    added = stopped["added"]
    assert f"is full. {added:,} of 60,000" in stopped["error"]
    assert 0 < added == rig.redis.llen("tree:start_urls")

    rig.redis.config_set("maxmemory", 0)
    taken = rig.redis.lpop("tree:start_urls", 100)
    resumed = rig.json(*start)
    assert (resumed["skipped"], resumed["seeded"]) == (added, 60_000 - added)
    assert taken + rig.redis.lrange("tree:start_urls", 0, -1) == expected

    file.write_bytes(b"\r\n".join(urls))
    assert "Skipped 60,000 start URLs" in rig.run(*start).stdout
    fresh = rig.json(*start, "--fresh")
    assert (fresh["seeded"], fresh["already_waiting"]) == (100, 59_900)
    assert rig.json("seed", "tree", "--file", file)["added"] == 60_000

    with_url = (*start, "--url", "https://example.com/")
    assert [rig.json(*with_url)["seeded"] for _ in range(2)] == [1, 0]

    file.write_text("oops")
    rig.redis.sadd("tree:dupefilter", "earlier")
    rig.run(*start, "--fresh", exit=2)
    assert rig.redis.exists("tree:dupefilter")


def test_before_any_worker_a_probe_finds_the_key_and_the_form(lab, site):
    lab.keep_hosts("a")
    command = ("seed", "as_zset", "-a", "shard=7")
    lab.run(*command, "--url", site.seed, "--priority", 5)
    assert lab.redis.zrange("shard:7", 0, -1, withscores=True) == [(site.seed.encode(), 5)]
    assert "plain URLs" in lab.run(*command, "--url", site.seed, "--meta", "a=b", exit=2).stderr
    lab.run(*command, "--raw", input="sku 12\n")
    assert lab.redis.zscore("shard:7", "sku 12") == 0


def test_a_running_worker_fetches_the_url_unaltered(lab, site):
    lab.keep_hosts("a")
    site.routes["/p"] = site.routes["/p?q=1"] = Reply()
    lab.start("tree")
    seed = json.dumps({"url": f"{site.url}/p?q=1", "title": "T"})
    lab.run("seed", "tree", "--meta", "job=7", "--priority", 3, input=seed)
    wait_for(lambda: site.requests)
    assert site.requests == ["/p?q=1"]
    assert "other arguments" in lab.run("seed", "tree", "-a", "x=1", input=seed, exit=2).stderr
