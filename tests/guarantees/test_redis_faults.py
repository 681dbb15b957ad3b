"""Redis away, back in time, full, or losing replies. Workers must carry on by themselves."""

import os
import subprocess
from contextlib import closing

import pytest

from fleet import Fleet
from tests.support.findings import said
from tests.support.probes import skip_probe
from tests.support.relay import Relay
from tests.support.runs import Run
from tests.support.servers import not_on_kvrocks
from tests.support.topologies import kill
from tests.support.waiting import wait_for
from tests.support.web import Reply

# In one process of pytest, so that they share an upload.
pytestmark = pytest.mark.xdist_group("redis_faults")

DURABLE = {"appendfsync": "always"}
LEASE = 5  # With less, load alone could cost a worker its pages.


@pytest.fixture
def own_redis(rig, servers, site, redis_port):
    server = servers.redis(redis_port, options=DURABLE)
    rig.name = rig.config["project"]["name"] = "durable"
    rig.use_redis(server)
    rig.run("deploy")
    site.grow(300, children=10, delay=0.02)
    return server


def start(rig, site, lease=LEASE):
    rig.start("tree", "--url", site.seed, "-s", f"FLEET_LEASE_SECONDS={lease}")
    return {host: rig.jobs(host)[0] for host in "ab"}


def await_in_logs(rig, jobs, text, spider="tree"):
    wait_for(lambda: all(text in rig.log(host, spider, job["id"]) for host, job in jobs.items()))


def assert_whole(rig, site, jobs):
    assert rig.json("wait", "tree", "--timeout", 60)["failed"] == 0
    assert rig.crawled() == site.pages
    assert rig.pids("a", "b") == [job["pid"] for job in jobs.values()]


@pytest.mark.slow
def test_down_for_longer_than_a_lease(rig, site, servers, own_redis):
    site.hold_after(50)
    jobs = start(rig, site)
    wait_for(lambda: len(site.waiting) == 16)
    waiting = rig.spawn("wait", "tree")
    assert any("Crawling" in line for line in waiting.stderr)
    kill(own_redis)
    site.release()
    await_in_logs(rig, jobs, "Waiting for Redis")
    with pytest.raises(subprocess.TimeoutExpired):
        waiting.wait(LEASE + 1)
    assert len(site.requests) < 50 + 2 * 3 * 8  # No more than what they had claimed.
    host_a = Fleet.load(rig.inventory).apis["a"]
    wait_for(lambda: host_a.is_cut_off("tree", jobs["a"]["id"]))

    servers.redis(own_redis.port, options=DURABLE)
    assert waiting.wait() == 0
    wait_for(lambda: not host_a.is_cut_off("tree", jobs["a"]["id"]))
    assert_whole(rig, site, jobs)
    assert set(site.hits.values()) == {1}


def test_down_while_workers_start(rig, site, servers, own_redis):
    spider = "slow_to_build"
    site.grow(20)
    site.routes["/gate"] = Reply()
    site.hold("/gate")
    options = ("--url", site.seed, "-a", f"gate={site.url}/gate")
    skip_probe(rig, spider, *options)
    starting = rig.spawn("start", spider, *options)
    wait_for(lambda: len(site.waiting) == 2)
    jobs = {host: rig.jobs(host)[-1] for host in "ab"}
    kill(own_redis)
    site.release()
    await_in_logs(rig, jobs, "Waiting for Redis", spider)
    assert starting.wait() == 1
    stopped = rig.run("stop", "--host", "b", "--timeout", 90, exit=None)
    assert not rig.pids("b"), stopped.output

    servers.redis(own_redis.port, options=DURABLE)
    rig.run("wait", spider, "--timeout", 60)
    assert (rig.crawled(spider), rig.pids("a")) == (site.pages, [jobs["a"]["pid"]])
    assert rig.log("a", spider, jobs["a"]["id"]).count("INFO: Redis is back") == 1


@not_on_kvrocks("has no append-only file to cut")
def test_restarted_without_its_latest_writes(rig, site, servers, own_redis):
    site.hold_after(20)
    jobs = start(rig, site)
    wait_for(lambda: len(site.waiting) == 16)
    [journal] = own_redis.log.parent.rglob("*.aof")
    earlier = journal.stat().st_size
    site.release()
    rig.await_items(150)
    kill(own_redis)
    os.truncate(journal, earlier)
    servers.redis(own_redis.port, options=DURABLE)
    assert_whole(rig, site, jobs)
    assert sum(count > 1 for count in site.hits.values()) >= 100


@not_on_kvrocks("has no maxmemory")
@pytest.mark.slow
def test_at_maxmemory(rig, site, own_redis):
    site.hold_after(50)
    jobs = start(rig, site)
    wait_for(lambda: len(site.waiting) == 16)
    rig.redis.config_set("maxmemory", 1)
    site.release()
    spider = wait_for(lambda: (s := rig.spider())["state"] == "stalled" and s)
    assert "Redis is full" in said(spider, "stalled")
    rig.run("wait", "tree", "--timeout", LEASE + 1, exit=4)
    rig.redis.config_set("maxmemory", 0)
    assert_whole(rig, site, jobs)
    assert set(site.hits.values()) == {1}

    rig.redis.config_set("maxmemory", 1)
    assert "Stopping the jobs that Scrapyd lists" not in rig.run("stop").stderr


def test_replies_lost_after_the_call_was_applied(rig, site):
    site.grow(300, children=10)
    site.hold_after(1)
    with closing(Relay(int(rig.redis.connection_pool.connection_kwargs["port"]))) as relay:
        rig.config["redis"]["worker_url"] = f"redis://127.0.0.1:{relay.port}/0"
        rig.run("deploy")
        jobs = start(rig, site, lease=60)  # A repeated call does not renew it.
        relay.lose_replies(8, marker=b"\r\nfinish\r\n")
        site.release()
        assert_whole(rig, site, jobs)
        assert relay.lost == 8
    assert set(site.hits.values()) == {1}


def test_a_scripts_error_ends_the_worker_and_the_wait_with_its_cause(plain, site):
    site.hold("/0")
    run = Run(plain, "walk", url=site.seed)
    waiting = plain.spawn("wait", "--run", run.id)
    wait_for(lambda: site.waiting)
    plain.redis.set(run.names.site_pages, "another program's")
    site.release()
    output = "".join(waiting.communicate(timeout=40))
    assert (waiting.returncode, "Waiting for Redis" in output) == (1, False)
    assert "WRONGTYPE" in output
    wait_for(lambda: not plain.pids("a", "b"))
