"""Seeding a deployed spider, whose key and form of seed come from a host."""

import json

from tests.support.seed_files import write_urls
from tests.support.servers import not_on_kvrocks
from tests.support.waiting import wait_for
from tests.support.web import Reply


@not_on_kvrocks("has no maxmemory")
def test_a_full_redis_says_how_many_and_start_adds_only_the_rest(lab, servers):
    lab.use_redis(servers.redis(options={"appendonly": "no"}))
    lab.keep_hosts("a")
    lab.run("deploy")
    file, urls = write_urls(lab, 60_000)
    expected = [json.dumps({"url": url.decode()}).encode() for url in urls]
    start = ("start", "tree", "-n", 0, "--file", file)
    lab.redis.config_set("maxmemory", lab.redis.info("memory")["used_memory"] + 1_500_000)
    stopped = lab.json(*start, exit=1)
    added = stopped["added"]
    assert f"is full. {added:,} of 60,000" in stopped["error"]
    assert 0 < added == lab.redis.llen("tree:start_urls")

    lab.redis.config_set("maxmemory", 0)
    taken = lab.redis.lpop("tree:start_urls", 100)
    resumed = lab.json(*start)
    assert (resumed["skipped"], resumed["seeded"]) == (added, 60_000 - added)
    assert taken + lab.redis.lrange("tree:start_urls", 0, -1) == expected

    file.write_bytes(b"\r\n".join(urls))
    assert "Skipped 60,000 start URLs" in lab.run(*start).stdout
    fresh = lab.json(*start, "--fresh")
    assert (fresh["seeded"], fresh["already_waiting"]) == (100, 59_900)
    assert lab.json("seed", "tree", "--file", file)["added"] == 60_000

    with_url = (*start, "--url", "https://example.com/")
    assert [lab.json(*with_url)["seeded"] for _ in range(2)] == [1, 0]

    file.write_text("oops")
    lab.redis.sadd("tree:dupefilter", "earlier")
    lab.run(*start, "--fresh", exit=2)
    assert lab.redis.exists("tree:dupefilter")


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
    lab.run("start", "tree")
    seed = json.dumps({"url": f"{site.url}/p?q=1", "title": "T"})
    lab.run("seed", "tree", "--meta", "job=7", "--priority", 3, input=seed)
    wait_for(lambda: site.requests)
    assert site.requests == ["/p?q=1"]
    assert "other arguments" in lab.run("seed", "tree", "-a", "x=1", input=seed, exit=2).stderr
