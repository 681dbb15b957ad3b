"""Resetting a crawl and forgetting URLs, where that depends on what the hosts run."""

from dataclasses import replace

import pytest

from fleet.commands.queue import fingerprint
from fleet.local.servers import free_port
from fleet.store import Store
from fleet.store.crawl.items import ItemList
from fleet.store.project.jobs import Heartbeat
from fleet.store.project.releases import Release
from tests.support.probes import skip_probe
from tests.support.queues import KEYS, URL, fill, report
from tests.support.servers import not_on_kvrocks
from tests.support.site import links
from tests.support.waiting import wait_for


def counts(sizes):
    return {size["part"]: size["count"] for size in sizes}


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
    skip_probe(lab)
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
    jobs.beat("job", beat)
    command = rig.spawn("reset", "tree", "--yes", "--ignore-unreachable")
    wait_for(lambda: jobs.beat("job", beat) or command.poll() is not None)
    assert "1 running or pending worker(s)" in command.stderr.read()
    assert rig.redis.exists("tree:requests")

    jobs.beat("job", replace(beat, phase="ended"))
    rig.run("reset", "tree", "--yes", "--ignore-unreachable")
    assert rig.redis.keys("tree:*") == [b"tree:items"]
