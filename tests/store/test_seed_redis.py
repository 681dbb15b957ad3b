"""Seeds reach the start key in order and once, and the count is exact however a run ends."""

import json
import re
import signal
from contextlib import closing

import pytest

from tests.support.relay import Relay
from tests.support.seed_files import write_urls
from tests.support.waiting import wait_for

KEY = "theirs:start"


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


def test_a_lost_reply_adds_nothing_twice(rig, shared_redis):
    name_key(rig, "list")
    file, urls = write_urls(rig, 5000)
    with closing(Relay(shared_redis.port)) as relay:
        rig.config["redis"]["url"] = f"redis://127.0.0.1:{relay.port}/0"
        relay.lose_replies(3, marker=urls[2000])
        assert rig.json("seed", "theirs", "--file", file)["added"] == 5000
    assert relay.lost == 3
    assert rig.redis.lrange(KEY, 0, -1) == urls


def test_ctrl_c_says_how_many_and_how_to_go_on(rig, shared_redis):
    name_key(rig, "list")
    file, urls = write_urls(rig, 40_000)
    with closing(Relay(shared_redis.port, delay=0.1)) as relay:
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
