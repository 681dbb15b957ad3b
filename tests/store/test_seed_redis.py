"""Seeds reach the start key in order and once, and the count is exact however a run ends."""

import json
import re
import signal
from contextlib import closing

import pytest

from tests.support.relay import Relay
from tests.support.servers import not_on_kvrocks
from tests.support.waiting import wait_for
from tests.support.web import Reply

KEY = "theirs:start"


def write_urls(rig, count, name="urls.txt"):
    urls = [f"https://example.com/{name}/{number}" for number in range(count)]
    (rig.folder / name).write_text("\n".join(urls))
    return rig.folder / name, [url.encode() for url in urls]


def name_key(rig, kind):
    rig.config["spiders"]["theirs"] = {"start_key": KEY, "start_key_type": kind}


def test_a_key_and_its_type_are_never_guessed(rig):
    command = ("seed", "theirs", "--url", "https://example.com/")
    assert "set start_key" in rig.run(*command, exit=1).stderr
    rig.config["spiders"]["theirs"] = {"start_key": KEY}
    assert "start_key_type" in rig.run(*command, exit=2).stderr
    assert rig.redis.keys() == []

    rig.redis.sadd(KEY, "earlier")
    assert rig.json(*command)["added"] == 1
    assert rig.json(*command)["already_waiting"] == 1
    assert "has no order" in rig.run(*command, "--priority", 1, exit=2).stderr
    name_key(rig, "list")
    assert f"{KEY} is a set" in rig.run(*command, exit=2).stderr
    assert rig.redis.smembers(KEY) == {b"earlier", b"https://example.com/"}


@pytest.mark.parametrize("kind", ["list", "zset"])
def test_order_is_kept_and_priority_goes_first(rig, kind):
    name_key(rig, kind)
    (one, first), (two, second), (rush, urgent) = (write_urls(rig, 2500, name) for name in "abc")
    rig.run("seed", "theirs", "--file", one)
    rig.run("seed", "theirs", "--file", rush, "--priority", 1_000_000)
    rig.run("seed", "theirs", input=two.read_text())
    read = rig.redis.lrange if kind == "list" else rig.redis.zrevrange
    assert read(KEY, 0, -1) == urgent + first + second


def test_one_bad_line_at_the_end_writes_nothing(rig):
    name_key(rig, "list")
    file, _ = write_urls(rig, 5000)
    text = f"{file.read_text()}\noops"
    assert "line 5001" in rig.run("seed", "theirs", input=text, exit=2).stderr
    assert rig.redis.keys() == []


def test_a_lost_reply_adds_nothing_twice(rig, shared):
    name_key(rig, "list")
    file, urls = write_urls(rig, 5000)
    with closing(Relay(shared[0].port)) as relay:
        rig.config["redis"]["url"] = f"redis://127.0.0.1:{relay.port}/0"
        relay.lose_replies(3, marker=urls[2000])
        assert rig.json("seed", "theirs", "--file", file)["added"] == 5000
    assert relay.lost == 3
    assert rig.redis.lrange(KEY, 0, -1) == urls


def test_ctrl_c_says_how_many_and_how_to_go_on(rig, shared):
    name_key(rig, "list")
    file, urls = write_urls(rig, 40_000)
    with closing(Relay(shared[0].port, delay=0.1)) as relay:
        rig.config["redis"]["url"] = f"redis://127.0.0.1:{relay.port}/0"
        process = rig.spawn("seed", "theirs", "--file", file, "--json")
        wait_for(lambda: rig.redis.llen(KEY))
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate()
    assert process.returncode == 130
    assert json.loads(output)["added"] == rig.redis.llen(KEY) < len(urls)
    rig.config["redis"]["url"] = rig.redis_url
    rig.run("seed", "theirs", "--file", file, "--offset", re.search(r"--offset (\d+)", errors)[1])
    assert rig.redis.lrange(KEY, 0, -1) == urls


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
