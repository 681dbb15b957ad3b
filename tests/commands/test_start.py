import json
from dataclasses import replace

import pytest

from fleet.local.servers import free_port
from fleet.store import Store
from fleet.store.project.jobs import Capacity
from fleet.worker.host import host_capacity
from tests.support.probes import usual_info
from tests.support.waiting import wait_for


def test_twice_doubles_neither_workers_nor_seeds(lab, site):
    site.grow(40)
    first = lab.json("start", "tree", "--url", site.seed, "--url", site.seed)
    assert (first["seeded"], [host["started"] for host in first["hosts"]]) == (1, [1, 1])
    second = lab.run("start", "tree", "--url", site.seed)
    assert "Skipped 1 start URL" in second.stdout
    assert len(lab.pids("a", "b")) == 2
    lab.await_items(40)
    assert lab.crawled() == site.pages

    lab.run("start", "tree", "--host", "a", "-n", 2)
    assert [host["workers"] for host in lab.json("start", "tree")["hosts"]] == [2, 1]
    assert "fleet restart" in lab.run("start", "tree", "-a", "x=1", exit=2).stderr
    assert "fleet stop tree" in lab.run("start", "tree", "--fresh", exit=2).stderr
    assert lab.redis.scard("tree:dupefilter") == 39

    assert [host["stopped"] for host in lab.json("start", "tree", "-n", 1)["hosts"]] == [1, 0]
    assert len(lab.pids("a", "b")) == 2


def test_a_probe_finds_the_usual_keys_and_is_not_run_for_a_known_spider(lab):
    lab.keep_hosts("a")
    lab.run("start", "tree", "-n", 0)
    found = Store(lab.redis, lab.name).spiders.infos()["tree"]
    assert replace(found, inputs="") == usual_info("tree")
    lab.run("start", "tree", "-n", 0)
    lab.start("twin", "-n", 0, "-a", "x=1", "-s", "Y=2")
    assert len(lab.redis.keys("fleet:lab:job:*")) == 1


def test_a_stale_dupefilter_is_named_and_fresh_clears_it(lab, site):
    lab.keep_hosts("a")
    site.grow(10)
    lab.start("tree", "--url", site.seed)
    lab.await_items(10)
    lab.run("stop")
    stale = "tree:dupefilter still holds"
    assert stale in lab.run("start", "tree", "-n", 0).stderr
    assert stale not in lab.run("start", "tree", "-n", 1, "--fresh", "--url", site.seed).stderr
    lab.await_items(20)
    assert lab.crawled() == sorted(site.pages * 2)


def test_seeds_go_to_the_real_key_in_its_real_type_and_form(lab, site):
    lab.keep_hosts("a")
    url = f"{site.seed}?page=2#top"
    lab.run("start", "as_set", "-n", 0, "--url", url)
    assert [json.loads(seed) for seed in lab.redis.smembers("custom:as_set")] == [{"url": url}]
    lab.run("start", "as_zset", "-n", 0, "-a", "shard=7", "--url", site.seed)
    assert lab.redis.zrange("shard:7", 0, -1) == [site.seed.encode()]
    assert lab.spider("as_zset")["state"] == "paused"
    for shard in (1, 2):
        lab.run("start", "json_only", "-n", 0, "-a", f"shard={shard}", "--url", url)
        assert json.loads(lab.redis.zrange(f"shard:{shard}", 0, -1)[0]) == {"url": url}

    # Its custom_settings name another Redis, and flush the dupefilter on start.
    lab.redis.sadd("as_set:dupefilter", "earlier")
    lab.run("start", "as_set", "-n", 1)
    wait_for(lambda: "/0?page=2" in site.requests)
    assert lab.redis.sismember("as_set:dupefilter", "earlier")
    keys = lab.spider("as_set")["keys"]
    assert (keys["queue"], keys["queue_type"], keys["items"]) == (
        "custom:queue",
        "list",
        "custom:items",
    )

    # Its constructor has no room for Scrapyd's _job and _version.
    assert "Keeping -a shard=7" in lab.run("start", "as_zset", "-n", 1).stderr
    lab.await_items(1, "as_zset")


def test_settings_apply_in_order_and_arguments_may_have_any_name(lab, site):
    lab.keep_hosts("a")
    layers = {"defaults": "ABCD", "spider": "BCD", "host": "CD"}
    settings = {layer: dict.fromkeys(names, layer) for layer, names in layers.items()}
    lab.config["defaults"] = {"settings": settings["defaults"] | {"CUSTOM": [1, 2]}}
    lab.config["spiders"]["echo"] = {"settings": settings["spider"], "args": {"priority": 5}}
    lab.config["hosts"]["a"]["settings"] = settings["host"]
    lab.run("start", "echo", "-s", "D=flag", "-a", "project=x=y", "--url", site.seed)
    [item] = lab.await_items(1, "echo")
    assert item["settings"] == {
        **{"LAYER": "project", "A": "defaults", "B": "spider", "C": "host", "D": "flag"},
        **{"CUSTOM": [1, 2], "API_TOKEN": None, "REDIS_PARAMS": {"db": 0}, "REDIS_DB": 0},
    }
    assert item["args"] == {"project": "x=y", "priority": "5", "login": None}
    assert f":{item['imported_port']}/" in lab.redis_url


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tre"], "Did you mean 'tree'?"),
        (["tree", "--url", "http://ok.example/", "--url", "example.com"], "does not start with"),
        (["tree", "--url", ""], "does not start with"),
        (["tree", "--url", "http://"], "no valid host"),
        (["tree", "--url", "http://a b/"], "no valid host"),
        (["tree", "--url", "http://a:port/"], "malformed"),
        (["tree", "-a", "novalue"], "NAME=VALUE"),
        (["tree", "-s", "REDIS_URL=redis://:pw@x"], "Set url or worker_url"),
        (["tree", "--host", "aa"], "Did you mean 'a'?"),
    ],
)
def test_bad_usage_changes_nothing(lab, arguments, message):
    before = set(lab.redis.keys())
    assert message in lab.run("start", *arguments, exit=2).stderr
    assert set(lab.redis.keys()) == before


def test_a_key_of_the_wrong_type_is_named(lab, site):
    lab.redis.sadd("tree:start_urls", "theirs")
    assert "tree:start_urls is a set" in lab.run("start", "tree", "--url", site.seed, exit=2).stderr
    assert lab.redis.smembers("tree:start_urls") == {b"theirs"}
    assert not lab.pids("a", "b")
    assert lab.spider()["start_urls"] is None


def test_a_bad_argument_gives_its_reason_and_seeds_nothing(lab, site):
    error = lab.run("start", "as_zset", "-a", "shard=x", "--url", site.seed, exit=1).stderr
    assert "ValueError: invalid literal for int()" in error
    assert not lab.redis.keys("shard:*")


def test_a_pipeline_that_cannot_open_gives_its_reason(lab):
    output = lab.run("start", "unopenable", "--host", "a", exit=1).stdout
    assert "ConnectionError: the warehouse is closed" in output


def test_a_spider_that_closes_at_once_gives_its_reason(lab):
    assert "PermissionError: no login" in lab.run("start", "no_login", "--host", "a", exit=1).stdout


def test_redis_that_the_host_cannot_reach_is_the_reason(rig):
    rig.keep_hosts("a")
    port = free_port()
    rig.config["redis"]["worker_url"] = f"redis://:hunter2@127.0.0.1:{port}/0"
    rig.run("deploy")
    error = rig.run("start", "tree", exit=1).stderr
    assert f"cannot use Redis at 127.0.0.1:{port}" in error
    assert "worker_url" in error
    assert "hunter2" not in error


def test_a_host_without_the_release_is_left_out(rig):
    rig.run("deploy", "--host", "b")
    rig.append("lab/settings.py", "NEWER = True")
    release = rig.json("deploy", "--host", "a")["release"]
    assert f"b: It lacks release {release}" in rig.run("start", "tree", exit=3).stdout
    assert all(job["id"].startswith(release) for job in rig.jobs("a"))
    assert not rig.jobs("b") + rig.jobs("b", "pending") + rig.jobs("b", "finished")


@pytest.mark.slow
def test_full_slots_are_named_and_stop_cancels_pending_jobs_first(rig, servers):
    rig.keep_hosts()
    rig.add_host(servers.host("small", warm=True, options={"max_proc": "1"}))
    rig.run("deploy")
    assert "slots are full" in rig.start("tree", "-n", 2, exit=3).stdout
    [host] = rig.json("status")["hosts"]
    assert (host["running"], host["pending"]) == (1, 1)
    pending = rig.jobs("small", "pending")[0]["id"]
    assert sorted(job["outcome"] for job in rig.json("stop")["jobs"]) == ["cancelled", "stopped"]
    assert pending not in str(rig.api("small", "listjobs"))


def test_auto_gives_a_worker_per_core_within_the_free_slots(rig, servers):
    rig.keep_hosts("a")
    rig.add_host(servers.host("small", warm=True, options={"max_proc": "1"}))
    rig.run("deploy")
    assert "or auto" in rig.run("start", "tree", "-n", "all", exit=2).stderr
    store = Store(rig.redis, rig.name)
    store.slots.save_capacity("small", Capacity(cores=64, slots=64))  # Before it was resized.
    wanted = {"a": min(host_capacity().cores, 8), "small": 1}
    started = rig.json("start", "tree", "-n", "auto")
    assert {host["name"]: host["workers"] for host in started["hosts"]} == wanted
    assert store.spiders.desired_states()["tree"].workers == wanted  # An earlier fleet reads this.
    assert "Keeping -n auto" in rig.run("start", "tree").stderr
    assert len(rig.pids("a", "small")) == sum(wanted.values())
    rig.run("start", "tree", "-n", 1, "--host", "a")
    assert store.spiders.desired_states()["tree"].auto_hosts == ["small"]
    assert len(rig.pids("a")) == 1


@pytest.mark.slow
def test_a_job_that_fleet_did_not_deploy_is_kept_and_warned_of(rig):
    rig.deploy_without_fleet("a")
    rig.api("a", "schedule", post=True, spider="tree")
    wait_for(lambda: rig.jobs("a"))
    rig.run("deploy", "--host", "a")
    told = rig.start("tree", "--host", "a", "-n", 1).stderr
    assert "`fleet stop tree && fleet start tree` moves them" in told
    assert "1 worker(s) run without fleet's runtime" in told


def test_a_spider_with_only_start_requests_crawls(lab, site):
    site.grow(6)
    assert "reads no start URLs" in lab.run("start", "old_style", "--url", site.seed, exit=2).stderr
    lab.run("start", "old_style", "--host", "a", "-a", f"seed={site.seed}")
    lab.await_items(6, "old_style")


def test_two_starts_at_once_double_nothing(lab, site):
    both = [lab.spawn("start", "tree", "--host", "a", "--url", site.seed) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    assert len(lab.pids("a")) == 1
    lab.await_items(1)
    assert site.hits["/0"] == 1
