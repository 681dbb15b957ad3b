"""Looking into a queue, forgetting URLs and resetting a crawl."""

import json
import os
import pickle
import subprocess
import sys
from collections import OrderedDict
from dataclasses import replace
from types import SimpleNamespace

import pytest
from scrapy import FormRequest, Request
from scrapy_redis.dupefilter import RFPDupeFilter
from scrapy_redis.queue import FifoQueue, LifoQueue, PriorityQueue

from fleet.local.servers import free_port
from fleet.operations.forget import fingerprint
from fleet.operations.queued_request import read_request
from fleet.store import Store
from fleet.store.crawl.items import ItemList
from fleet.store.project.jobs import Heartbeat
from fleet.store.project.releases import Release
from fleet.store.project.spiders import Keys, SpiderInfo
from tests.support.servers import IS_KVROCKS, not_on_kvrocks
from tests.support.site import links
from tests.support.waiting import wait_for

KEYS = replace(
    Keys.default("tree"),
    start_type="list",
    queue_type="zset",
    queue_order="priority",
    dupefilter_type="set",
)
URL = "http://a.test/page"


def report(rig, spider="tree", project=None, **keys):
    """As a worker would have, without the cost of one."""
    store = Store(rig.redis, project or rig.name)
    store.spiders.save_info(spider, SpiderInfo("", replace(KEYS, **keys), leases=True))
    return store


def pickled(url, **options):
    return pickle.dumps(Request(url, **options).to_dict(), -1)


def fill(rig):
    """A paused crawl with one of everything. Returns the prefix of fleet's keys for it."""
    prefix = report(rig).names.crawl("tree").prefix
    rig.redis.rpush("tree:start_urls", URL)
    rig.redis.zadd("tree:requests", {pickled(URL): 0})
    rig.redis.sadd("tree:dupefilter", fingerprint(URL))
    rig.redis.rpush("tree:items", "{}")
    rig.redis.hset(prefix + "failures", "id", "{}")
    rig.redis.hset(prefix + "state", mapping={"start": "done", "finished": 5, "unlisted": 1})
    rig.redis.sadd(prefix + "accepted", f"tree:start_urls {URL}")
    rig.redis.set(prefix + "drained", 7)
    return prefix


def counts(sizes):
    return {size["part"]: size["count"] for size in sizes}


class Touches:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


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
    assert memory["queue"] > 70 * 100
    assert memory["items"] == 0


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_is_read_whole_or_cut_and_never_run(tmp_path, protocol):
    meta = {"trap": Touches(tmp_path / "ran"), "odd": [OrderedDict(a=1), {1}, (1, 2)], "depth": 3}
    request = FormRequest(URL, formdata={"a": "b"}, meta=meta, priority=-2)
    data = pickle.dumps(request.to_dict(), protocol)
    fields = read_request(data)
    assert (fields["url"], fields["method"], fields["priority"]) == (URL, "POST", -2)
    assert fields["meta"] == {"trap": None, "odd": None, "depth": 3}
    urls = [read_request(data[:length]).get("url") for length in range(len(data))]
    assert set(urls[:60]) == {None, URL}
    assert set(urls[60:]) == {URL}
    assert not (tmp_path / "ran").exists()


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


@not_on_kvrocks("has no maxmemory")
def test_the_tools_work_on_a_full_redis_that_refuses_memory_usage(rig, servers):
    rig.use_redis(servers.redis(options={"rename-command": 'MEMORY ""'}))
    fill(rig)
    Store(rig.redis, rig.name).mark_format()
    rig.redis.config_set("maxmemory", 1)
    assert {use["bytes"] for use in rig.json("queue", "tree")["keys"]} == {None}
    assert "Memory is unknown" in rig.run("queue", "tree").stdout
    assert rig.json("forget", "tree", URL)["forgotten"] == [URL]
    rig.run("reset", "tree", "--all", "--yes")
    assert rig.redis.keys("*tree:*") == []


def test_the_fingerprint_is_that_of_scrapy_redis():
    real = RFPDupeFilter(None, "key").request_fingerprint
    for url in (
        "http://a.test",
        "HTTP://A.test:80/x/../y?b=2&a=1&c#part",
        "https://bücher.test/straße ö?q=ü+1&r=%e4",
        "http://u:p@[::1]:8080/%7e%2F|;p=1?x=[]",
    ):
        assert fingerprint(url) == real(Request(url))


def test_the_tools_do_not_import_scrapy():
    modules = ", ".join(f"fleet.cli.commands.{name}" for name in ("queue", "forget", "reset"))
    code = f"import sys, {modules}; sys.exit('scrapy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_forget_refuses_what_it_cannot_do(rig):
    assert "dupefilter_key" in rig.run("forget", "tree", URL, exit=2).stderr
    rig.config["spiders"]["tree"] = {"dupefilter_key": "seen"}
    rig.redis.sadd("seen", fingerprint(URL))
    assert "Cannot forget 'a.test'" in rig.run("forget", "tree", URL, "a.test", exit=2).stderr
    assert rig.json("forget", "tree", URL, f"{URL}#top")["forgotten"] == [URL, f"{URL}#top"]
    rig.redis.setbit("seen", 100, 1)
    assert "Bloom filter" in rig.run("forget", "tree", URL, exit=1).stderr


def test_a_probe_finds_the_keys_and_a_fingerprint_of_its_own(rig):
    rig.append(
        "lab/spiders/zoo.py",
        "class ByUrl(RFPDupeFilter):\n"
        "    def request_fingerprint(self, request): return request.url\n"
        "class Own(RedisSpider):\n"
        "    name, redis_key = 'own', 'elsewhere'\n"
        "    custom_settings = {'DUPEFILTER_CLASS': ByUrl}",
    )
    rig.keep_hosts("a")
    rig.run("deploy")
    rig.redis.rpush("elsewhere", URL)
    rig.redis.rpush("own:start_urls", URL)
    rig.run("reset", "own", "--yes")
    assert (rig.redis.exists("elsewhere"), rig.redis.exists("own:start_urls")) == (0, 1)
    assert "its own fingerprints" in rig.run("forget", "own", URL, exit=1).stderr
    assert "Did you mean 'own'?" in rig.run("reset", "owm", exit=2).stderr


def test_forget_reaches_a_running_worker_and_reset_clears_what_it_died_with(lab, site):
    site.grow(3)
    start = ("start", "tree", "--host", "a", "--url", site.seed)
    lab.run(*start, "--wait")
    # New links keep the dupefilter from shrinking, which a worker would notice by itself.
    with lab.redis.pipeline() as transaction:
        transaction.sadd("tree:dupefilter", "x").srem("tree:dupefilter", fingerprint(site.pages[2]))
        transaction.execute()
    result = lab.json("forget", "tree", site.seed, site.pages[2], URL)
    assert (result["forgotten"], result["not_found"]) == ([site.seed], [site.pages[2], URL])
    lab.run(*start, "--wait")
    assert site.hits == {"/0": 2, "/1": 1, "/2": 2}

    site.hold("/held")
    site.routes["/0"] = links("/1", "/held")
    assert "Forgot 2 URLs" in lab.run("forget", "tree", site.seed, site.pages[1]).stdout
    lab.run(*start)
    wait_for(lambda: site.waiting and lab.redis.llen("tree:items") == 7)
    assert site.hits["/1"] == 2
    assert "fleet stop tree" in lab.run("reset", "tree", "--yes", exit=2).stderr

    lab.kill_workers("a")
    result = lab.json("reset", "tree", "--yes")
    assert counts(result["cleared"]) == {"seeds": 0, "queue": 1, "dupefilter": 4, "failed": 0}
    assert counts(result["kept"]) == {"items": 7}
    lab.run("reset", "tree", "--items", "--yes")
    status = lab.spider()
    assert (status["state"], status["queue"], status["in_flight"]) == ("idle", 0, 0)


@pytest.mark.parametrize(
    ("flags", "gone"),
    [
        ("--seeds", {"start_urls", "accepted"}),
        ("--queue", {"requests"}),
        ("--dupefilter", {"dupefilter", "accepted", "start"}),
        ("--failed", {"failures", "unlisted"}),
        ("--items", {"items", "drained"}),
        (
            "--seeds --queue --dupefilter",
            {"start_urls", "requests", "dupefilter", "accepted", "start", "finished"},
        ),
    ],
)
def test_reset_clears_only_what_is_named(rig, flags, gone):
    prefix = fill(rig)
    rig.redis.rpush("tree:other", "x")

    def present():
        names = rig.redis.keys("*tree:*") + rig.redis.hkeys(prefix + "state")
        return {name.decode().rpartition(":")[2] for name in names}

    before = present()
    rig.run("reset", "tree", *flags.split(), "--yes")
    assert before - present() == gone


def test_reset_shows_counts_and_asks(rig):
    fill(rig)
    asked = " ".join(rig.run("reset", "tree", exit=2).stderr.split())
    assert "queue 1 tree:requests dupefilter 1 tree:dupefilter failed 2 It keeps: items." in asked
    assert "--yes" in asked
    assert len(rig.redis.keys("tree:*")) == 4


def test_reset_of_items_waits_for_a_drain_to_end_and_takes_its_batch(rig):
    fill(rig)
    items = ItemList(rig.redis, Store(rig.redis, rig.name).names.crawl("tree"), "tree:items")
    lock = items.lock("a drain")
    items.stage(lock, "id", "out.jsonl", 10)
    assert "drained by a drain" in rig.run("reset", "tree", "--items", "--yes", exit=2).stderr
    lock.release()
    assert counts(rig.json("reset", "tree", "--all", "--yes")["cleared"])["items"] == 1
    assert rig.redis.keys("*tree:*") == []


def test_reset_leaves_no_saved_copy_to_come_back(rig):
    fill(rig)
    crawl = Store(rig.redis, rig.name).crawl("tree", KEYS)
    crawl.save_frontier()
    rig.redis.delete("tree:requests", "tree:dupefilter")
    assert counts(rig.json("reset", "tree", "--queue", "--yes")["cleared"]) == {"queue": 1}
    assert not crawl.restore_frontier()
    assert (crawl.measure().queue, crawl.measure().dupefilter) == (0, 1)


def test_reset_neither_guesses_keys_nor_clears_shared_ones(rig):
    rig.config["spiders"]["tree"] = {"queue_key": "tree:requests"}
    assert "start_key, dupefilter_key" in rig.run("reset", "tree", "--yes", exit=2).stderr
    fill(rig)
    report(rig, "twin", start="twin:start", queue="twin:queue", items=None)
    refusal = rig.run("reset", "tree", "--yes", exit=2).stderr
    assert "shares tree:dupefilter with twin" in refusal
    assert "`fleet reset tree --seeds --queue --failed`" in refusal
    report(rig, project="shop").releases.publish(Release("1", ["tree"]), b"")
    assert "tree of project shop" in rig.run("reset", "tree", "--queue", "--yes", exit=2).stderr
    assert len(rig.redis.keys("tree:*")) == 4


def test_reset_with_a_host_that_does_not_answer(rig):
    fill(rig)
    rig.config["hosts"]["down"] = {"url": f"http://127.0.0.1:{free_port()}"}
    assert "--ignore-unreachable" in rig.run("reset", "tree", "--yes", exit=1).stderr

    jobs, beat = Store(rig.redis, rig.name).jobs, Heartbeat("tree", "1", "down", 1, 0)
    command = rig.spawn("reset", "tree", "--yes", "--ignore-unreachable")
    wait_for(lambda: jobs.beat("job", beat) or command.poll() is not None)
    assert "1 running or pending worker(s)" in command.stderr.read()
    assert rig.redis.exists("tree:requests")

    jobs.beat("job", replace(beat, phase="ended"))
    rig.run("reset", "tree", "--yes", "--ignore-unreachable")
    assert rig.redis.keys("tree:*") == [b"tree:items"]
