import json
import os
import signal
from dataclasses import replace

import pytest

from fleet.findings import keys
from fleet.jobs import launch
from fleet.local.servers import free_port
from fleet.store import Store
from fleet.store.project import jobs
from fleet.store.project.spiders import Keys, SpiderInfo
from tests.support.egg_projects import write
from tests.support.servers import clear_jobs
from tests.support.waiting import wait_for


class Found:
    def __init__(self, rig, *args, exit=None):
        self.result = json.loads(rig.run("doctor", *args, "--json", exit=exit).stdout)
        self.unchecked = " ".join(self.result["unchecked"])
        assert all(finding["cause"] and finding["fix"] for finding in self.result["findings"])

    def __call__(self, check):
        return {finding["subject"]: finding["severity"] for finding in self._of(check)}

    def text(self, check):
        return " ".join(f"{finding['cause']} {finding['fix']}" for finding in self._of(check))

    def _of(self, check):
        return [finding for finding in self.result["findings"] if finding["check"] == check]


def report_keys(rig, spider, **names):
    profile = SpiderInfo("", replace(Keys.default(spider), start_type="list", **names))
    Store(rig.redis, rig.name).spiders.save_info(spider, profile)


def test_a_healthy_fleet_has_only_warnings_and_keeps_its_data(lab):
    lab.redis.rpush("tree:start_urls", "http://127.0.0.1:1/")
    found = Found(lab, "tree", exit=0)
    assert {finding["check"] for finding in found.result["findings"]} == {
        *("host-open", "redis-open", "no-workers")
    }
    assert found("host-open") == {"host a": "warning", "host b": "warning"}
    assert list(found.result["versions"]) == ["a", "b"] and not found.unchecked
    assert lab.redis.keys("tree:*") == [b"tree:start_urls"]

    shown = lab.run("doctor", "tree", "--no-probe", "--strict", exit=1).stdout
    assert "host a, host b" in shown and "Fix: " in shown and "No problems" in shown
    assert max(map(len, shown.splitlines())) <= 80
    assert "Did you mean 'tree'" in lab.run("doctor", "tre", exit=2).stderr


def test_hosts_and_redis_down(rig):
    rig.config["hosts"]["b"]["url"] = f"http://127.0.0.1:{free_port()}"
    rig.config["redis"]["url"] = f"redis://:hunter2@127.0.0.1:{free_port()}/0"
    found = Found(rig, exit=1)
    assert found("host-unreachable") == {"host b": "problem"}
    assert found("redis-unreachable") == {"redis": "problem"}
    assert found("release-drift") == {"host a": "problem"}
    assert "hunter2" not in str(found.result) and "need Redis" in found.unchecked
    assert not Found(rig, "--host", "a")("host-unreachable")


@pytest.mark.slow
def test_a_host_of_its_own_with_a_password_one_slot_and_odd_packages(
    lab, servers, tmp_path, monkeypatch
):
    packages = write(
        tmp_path / "packages",
        {"scrapy_redis-0.7.3.dist-info/METADATA": "Name: scrapy-redis\nVersion: 0.7.3\n"},
    )
    options = {"options": {"max_proc": "1"}, "env": {"PYTHONPATH": str(packages)}}
    host = servers.host("c", username="ops", password="hunter2", **options)
    write(tmp_path, {"netrc": "machine 127.0.0.1 login ops password hunter2\n"})
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    lab.keep_hosts("a")
    lab.add_host(host)
    found = Found(lab, "--no-probe", exit=1)
    assert found("release-drift") == {"host c": "problem"}
    assert found("host-open") == {"host a": "warning"}

    lab.run("deploy")
    lab.start("tree", "--host", "c")
    found = Found(lab, "tree", exit=1)
    assert found("versions-bad") == {"host c": "problem"}
    assert "0.7.3 on c" in found.text("versions-differ")

    monkeypatch.setattr(launch, "PENDING_SECONDS", 0.5)
    found = Found(lab, "twin", "--host", "c")
    assert found("slots-full") == {"host c": "warning"} and not lab.jobs("c", "pending")
    lab.api("c", "schedule", post=True, spider="twin", _version=lab.versions("c")[-1])
    assert Found(lab, "--host", "c")("slots-full") == {"host c": "problem"}
    clear_jobs(host)

    # An egg that Scrapyd has not imported yet, on a host whose packages have broken since.
    write(host.log.parent, {"eggs/lab/9999999999.egg": ""})
    lab.redis.flushall()
    for error, fix in [
        ("ModuleNotFoundError(\"No module named 'pkg_resources'\")", "setuptools<81"),
        ("ImportError(\"cannot import name '_safe_chars' from 'w3lib.url'\")", "w3lib<2.5"),
    ]:
        write(packages, {"pkg_resources.py": f"raise {error}"})
        found = Found(lab, "--host", "c", exit=1)
        assert fix in found.text("versions-bad") and found("no-release")


def test_workers_that_cannot_reach_redis(rig):
    rig.keep_hosts("a")
    rig.config["redis"]["worker_url"] = f"redis://127.0.0.1:{free_port()}/0"
    rig.run("deploy")
    found = Found(rig, "tree", exit=1)
    assert found("worker-redis") == {"host a": "problem"}
    assert "worker_url" in found.text("worker-redis")


def test_a_frozen_worker_on_older_code(lab, monkeypatch):
    lab.keep_hosts("a")
    lab.start("tree")
    store = Store(lab.redis, lab.name)
    store.releases.publish(replace(store.releases.current(), name="2000000000-0123456789"), b"")
    os.kill(lab.pids("a")[0], signal.SIGSTOP)
    lab.redis.rpush("tree:start_urls", "http://127.0.0.1:1/")
    monkeypatch.setattr(jobs, "SILENT_AFTER_SECONDS", 0)
    found = Found(lab, exit=1)
    assert found("worker-redis") == {"host a": "problem"}
    assert found("stalled") == {"spider tree": "problem"}
    assert found("older-code") == {"spider tree": "warning"}


@pytest.mark.parametrize(
    ("config", "check"),
    [
        ({"SCHEDULER": "scrapy.core.scheduler.Scheduler"}, "scheduler-not-shared"),
        ({"DUPEFILTER_CLASS": "scrapy.dupefilters.RFPDupeFilter"}, "dupefilter-not-shared"),
        ({"SCHEDULER_QUEUE_CLASS": "lab.settings.Missing"}, "cannot-start"),
    ],
)
def test_what_a_probe_shows_of_a_spider(lab, config, check):
    lab.config["spiders"]["tree"] = {"settings": config}
    assert list(Found(lab, "tree", "--host", "a", exit=1)(check).values()) == ["problem"]


def test_a_guarantee_that_is_off(rig):
    rig.config["project"]["runtime"] = False
    rig.keep_hosts("a")
    rig.run("deploy")
    assert "runtime = false" in Found(rig, "tree", exit=0).text("guarantee-off")


def test_a_project_that_fleet_did_not_deploy(rig):
    rig.write("lab/settings.py", "raise SystemExit")
    rig.config["spiders"]["tree"] = {}
    rig.redis.set("tree:start_urls", "http://127.0.0.1:1/")
    rig.redis.sadd("tree:dupefilter", "seen")
    rig.redis.rpush("news:start_urls", "x")
    found = Found(rig, exit=1)
    assert found("scheduler-not-shared") == found("dupefilter-not-shared") == {"project": "warning"}
    assert found("wrong-type") == {"spider tree": "problem"}
    assert found("stale-dupefilter") == {"spider tree": "warning"}
    assert found("stray-seeds") == {"key news:start_urls": "warning"}
    assert "default names were assumed" in found.unchecked


def test_wrong_types_stray_seeds_and_an_unfinished_stop(lab, monkeypatch):
    report_keys(lab, "tree")
    report_keys(lab, "as_set", start="custom:seeds")
    report_keys(lab, "twin")
    Store(lab.redis, "other").spiders.save_info("x", SpiderInfo("", Keys.default("x")))
    for key in ("tree:start_url", "as_set:start_urls", "custom:seed", "x:start_urls", "unrelated"):
        lab.redis.rpush(key, "seed")
    lab.redis.rpush(b"\xff:start_urls", "seed")
    lab.redis.rpush("tree:start_urls", "seed")
    lab.redis.move("tree:start_urls", 1)
    lab.redis.sadd("twin:start_urls", "seed")
    Store(lab.redis, lab.name).crawl("twin", Keys.default("twin")).save_frontier()
    found = Found(lab, "--no-probe", exit=1)
    assert found("stray-seeds") == {
        "key tree:start_url": "problem",
        "key as_set:start_urls": "problem",
        "key custom:seed": "warning",
        "key \ufffd:start_urls": "warning",
        "key tree:start_urls": "warning",
    }
    assert "database 1" in found.text("stray-seeds")
    assert found("wrong-type") == found("unfinished-stop") == {"spider twin": "problem"}

    lab.redis.mset({f"filler:{n}": "" for n in range(3 * keys.SCAN_BATCH)})
    monkeypatch.setattr(keys, "SCAN_CALLS", 1)
    found = Found(lab, "as_set", "--no-probe")
    assert "key as_set:start_urls" in found("stray-seeds") and "too many" in found.unchecked


@pytest.mark.parametrize("config", ["CONFIG", '""'])
def test_a_careless_redis_with_or_without_config(rig, servers, config):
    options = {"appendonly": "no", "maxmemory": "20mb", "maxmemory-policy": "allkeys-lru"}
    if config != "CONFIG":
        options["rename-command"] = f"CONFIG {config}"
    rig.use_redis(servers.redis(password="hunter2", options=options), "hunter2")
    assert not Found(rig)("redis-memory")
    for n in range(220):
        rig.redis.setrange(f"ballast:{n}", 70_000, "x")
    found = Found(rig, exit=1)
    assert found("redis-eviction") == {"redis": "problem"}
    assert found("redis-persistence") == {"redis": "warning"}
    assert found("redis-memory") and not found("redis-open")


def test_a_redis_that_refuses_writes(rig, servers):
    server = servers.redis()
    rig.use_redis(server)
    rig.keep_hosts("a")
    rig.run("deploy")
    rig.redis.config_set("maxmemory", 1)
    found = Found(rig, "tree", exit=1)
    assert found("redis-memory") == {"redis": "problem"}

    (server.log.parent / "dump.rdb").mkdir()
    rig.redis.config_set("maxmemory", 0)
    rig.redis.bgsave()
    wait_for(lambda: rig.redis.info()["rdb_last_bgsave_status"] == "err")
    rig.redis.replicaof("127.0.0.1", free_port())
    found = Found(rig, "tree", exit=1)
    assert found("redis-persistence") == found("redis-unfit") == {"redis": "problem"}
    assert "Whether a worker can start" in found.unchecked


def test_an_orphan(lab):
    store = Store(lab.redis, lab.name)
    release = store.releases.current().name
    of_ended_run = f"{release}-run1a2b3c4d00000001", "b", "tree@1a2b3c4d.1"
    for job, host, run in ((f"{release}-1", "a", None), of_ended_run):
        store.jobs.create(job, jobs.JobSpec("tree", host, version=release, inputs="", run=run))
        store.jobs.beat(job, jobs.Heartbeat("tree", release, host, 1, 0, "running", leases=True))
        lab.redis.hincrby(f"fleet:lab:job:{job}", "seen", 600_000)  # It must not fall silent.
    found = Found(lab, "--no-probe")
    assert found("orphan") == {"host a": "warning", "host b": "warning"}
    assert found("other-version") == {"spider tree": "note"}
    told = lab.run("exclude", "tree", "--domain", "a.test").stderr
    assert "may ignore `fleet exclude`" in told
    assert Found(lab, "--no-probe")("rules-in-force") == {"spider tree": "note"}


@pytest.mark.slow
def test_ordinary_spiders_need_no_shared_queue_until_they_are_started(plain, site):
    site.grow(2)
    plain.keep_hosts("a")
    plain.config["spiders"]["walk"] = {"args": {"url": site.seed}}
    assert "default names" not in Found(plain, "--no-probe", exit=0).unchecked
    assert not Found(plain, "walk", exit=0)("scheduler-not-shared")
    assert plain.spider("walk")["warnings"] == []
    plain.run("throttle", "walk", 5)

    [run] = plain.json("run", "walk")["runs"]
    for command in ("items", "failed", "wait"):
        assert run["id"] in plain.run(command, "walk").output
    assert "can't be enforced" in plain.run("start", "walk", exit=2, columns=500).stderr
    plain.run("throttle", "walk", "--reset")

    plain.run("start", "walk", "-n", 1, "--wait")
    findings = plain.json("doctor", "walk", exit=1)["findings"]
    [fix] = [each["fix"] for each in findings if each["check"] == "scheduler-not-shared"]
    assert "`fleet run`" in fix
    assert "--run last" not in plain.run("failed", "walk").stderr
