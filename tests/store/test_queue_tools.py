"""Looking into a queue, and forgetting URLs."""

import json
import pickle
from types import SimpleNamespace

import pytest
from scrapy import Request
from scrapy_redis.queue import FifoQueue, LifoQueue, PriorityQueue

from fleet.commands.queue import fingerprint
from tests.support.queues import URL, Touches, pickled, report
from tests.support.servers import IS_KVROCKS


@pytest.mark.parametrize(
    ("queue_class", "kind", "order"),
    [(PriorityQueue, "zset", "priority"), (FifoQueue, "list", "fifo"), (LifoQueue, "list", "lifo")],
)
def test_queue_lists_requests_as_they_will_be_popped(rig, queue_class, kind, order):
    report(rig, queue_type=kind, queue_order=order)
    queue = queue_class(rig.redis, SimpleNamespace(name="tree"), "tree:requests")
    for n in range(70):
        queue.push(Request(f"http://{'aab'[n % 3]}.test/{n}", priority=n % 4, meta={"depth": n}))
    seen = rig.json("queue", "tree", "--limit", 60)
    popped = [queue.pop() for _ in range(60)]
    assert [(each["url"], each["priority"], each["depth"]) for each in seen["next"]] == [
        (request.url, request.priority, request.meta["depth"]) for request in popped
    ]
    assert (seen["queue"], seen["order"], seen["order_guessed"]) == (70, order, False)
    assert [tuple(each.values()) for each in seen["sample"]["domains"]] == [
        ("a.test", 47),
        ("b.test", 23),
    ]
    memory = {use["role"]: use["bytes"] for use in seen["keys"]}
    assert memory["queue"] > (0 if IS_KVROCKS else 70 * 100)  # Kvrocks estimates from its files.
    assert memory["items"] == 0


@pytest.mark.parametrize("columns", [80, 120])
def test_queue_shows_odd_entries_as_text(rig, tmp_path, columns):
    entries = [
        pickle.dumps(Touches(tmp_path / "ran")),
        b"\xff not a pickle",
        b'{"a":' * 5000,
        json.dumps({"url": "http://j.test/[bold]\x1b[2J\n", "callback": "parse_it"}),
        json.dumps({"url": "http://j.test/big", "body": "x" * 100_000, "priority": []}),
        pickled("http://user:hunter2@p.test/", method="POST", body="x" * 100_000),
        pickled("http://p.test/" + "long" * 500, method="PUT"),
    ]
    rig.redis.lpush("tree:requests", *entries)
    shown = rig.run("queue", "tree", columns=columns).stdout
    assert not (tmp_path / "ran").exists()
    assert shown.startswith("7 requests queued, oldest first (assumed).")
    for text in (r"j.test/[bold]\x1b[2J\n", "j.test/big", "? http://user:***@p.test/"):
        assert text in shown
    assert " PUT" in shown
    assert shown.count(" unreadable") == 3
    assert "Default key names assumed" in shown
    assert ("parse_it" in shown) == (columns == 120)
    assert max(map(len, shown.splitlines())) <= columns


def test_a_large_queue_is_sampled_across_its_length(rig):
    entries = [json.dumps({"url": f"http://d{n // 15_000}.test/{n}"}) for n in range(60_000)]
    rig.redis.zadd("ranked:requests", {entry: n for n, entry in enumerate(entries)})
    rig.redis.rpush("listed:requests", *entries)
    before = rig.redis.info("stats")["total_net_output_bytes"]
    ranked, listed = (rig.json("queue", name)["sample"] for name in ("ranked", "listed"))
    assert rig.redis.info("stats")["total_net_output_bytes"] - before < 200_000
    assert [each["count"] for each in ranked["domains"]] == ([1000] if IS_KVROCKS else [250] * 4)
    assert [each["count"] for each in listed["domains"]] == [375, 375, 125, 125]
    assert (ranked["only_ends"], listed["only_ends"]) == (False, True)
    assert (ranked["only_front"], listed["only_front"]) == (IS_KVROCKS, False)


def test_forget_refuses_what_it_cannot_do(rig):
    assert "dupefilter_key" in rig.run("forget", "tree", URL, exit=2).stderr
    rig.config["spiders"]["tree"] = {"dupefilter_key": "seen"}
    rig.redis.sadd("seen", fingerprint(URL))
    assert "Cannot forget 'a.test'" in rig.run("forget", "tree", URL, "a.test", exit=2).stderr
    assert rig.json("forget", "tree", URL, f"{URL}#top")["forgotten"] == [URL, f"{URL}#top"]
    rig.redis.setbit("seen", 100, 1)
    assert "Bloom filter" in rig.run("forget", "tree", URL, exit=1).stderr
