"""Whole crawls through failovers and crashes of the server. CI and scripts/servers run these."""

import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest
from redis.crc import key_slot

from fleet import Fleet
from fleet.dashboard.activity import activity
from fleet.dashboard.feed import Feed
from fleet.inventory import load_inventory
from fleet.store import Store
from fleet.store.crawl.lease import Call, Lease
from fleet.store.crawl.results import WorkResult
from fleet.store.crawl.script import CrawlScript
from fleet.store.project.spiders import Keys
from tests.commands.test_files import PAPERS, files_in
from tests.guarantees.test_politeness import assert_one_allowance
from tests.support.findings import said
from tests.support.servers import IS_KVROCKS
from tests.support.topologies import SENTINEL_PASSWORD, Secured, kill
from tests.support.waiting import wait_for
from tests.support.web import Reply

pytestmark = [pytest.mark.servers, pytest.mark.timeout(300)]

DURABLE = {"appendfsync": "always"}
CALL_SIZE = 50_000


@pytest.fixture
def secured(rig, servers):
    if IS_KVROCKS:
        pytest.skip("Kvrocks has no ACL users, and its own kind of cluster")
    return Secured(servers, rig.folder)


@pytest.fixture
def sentinel(rig, secured):
    master, replica, sentinels = secured.replicated()
    rig.config["redis"] = secured.inventory | {
        "sentinels": [f"127.0.0.1:{each.port}" for each in sentinels],
        "master": "crawls",
        "sentinel_password": SENTINEL_PASSWORD,
    }
    return master, replica, sentinels


@pytest.fixture
def shards(rig, secured):
    pairs = secured.cluster()
    # The project's records and the spider's keys are then on different shards.
    rig.name = rig.config["project"]["name"] = next(
        name for n in range(99) if shard_of(name := f"{rig.name}{n}") != shard_of("tree")
    )
    rig.config["redis"] = secured.inventory | {
        "url": f"rediss://127.0.0.1:{pairs[shard_of('tree')][0].port}",
        "cluster": True,
        "nodes": [f"127.0.0.1:{replica.port}" for _, replica in pairs],
    }
    return pairs


def shard_of(tag):
    return key_slot(tag.encode()) // 5462


def begin_crawl(rig, site):
    """Returns the workers' pids once they are held up with pages in flight."""
    site.grow(400, children=10, delay=0.02)
    site.hold_after(60)
    rig.run("deploy")
    rig.run("start", "tree", "--url", site.seed, "-s", "FLEET_LEASE_SECONDS=4")
    wait_for(lambda: len(site.waiting) == 16)
    return rig.pids("a", "b")


def go_on(site, pages):
    limit = len(site.requests) + pages
    site.release()
    wait_for(lambda: len(site.requests) >= limit, 90)
    site.hold_after(0)


def assert_whole(rig, site, pids):
    site.release()
    wait_for(lambda: rig.run("status", exit=None).exit_code == 0)
    assert rig.json("wait", "tree", "--timeout", 90)["failed"] == 0
    assert stored(rig) == site.pages
    assert rig.pids("a", "b") == pids
    # Heartbeats go to the project's shard, which may come back after the crawl has ended.
    wait_for(lambda: max(worker["silent_seconds"] for worker in rig.spider()["by_worker"]) < 2)
    # A pipeline that wrote by itself, and not through the runtime, would have met the outage.
    logs = [rig.log(host, "tree", job["id"]) for host in "ab" for job in rig.jobs(host)]
    assert not any("Error processing" in log for log in logs)


def stored(rig, spider="tree", *flags):
    file = rig.folder / f"{spider}{len(flags)}.jsonl"
    rig.run("items", spider, "-o", file, *flags)
    return sorted(json.loads(line)["url"] for line in file.read_text().splitlines())


def use_every_command(rig, site):
    rig.run("seed", "tree", "--url", f"{site.url}/missing")
    rig.run("wait", "tree", "--timeout", 90, exit=None)
    assert "HTTP 404" in rig.run("failed", "tree").stdout
    findings = rig.json("doctor", "tree")["findings"]
    assert "redis-unfit" not in {finding["check"] for finding in findings}
    rig.run("stop")
    rig.run("retry", "tree")
    assert rig.spider()["start_urls"] == 1
    for command in (["queue", "tree"], ["jobs"], ["logs", "tree"], ["releases"]):
        rig.run(*command)
    rig.run("forget", "tree", f"{site.url}/1")
    assert rig.spider()["dupefilter"] == site.size - 2
    assert stored(rig, "tree", "--drain") == site.pages
    rig.run("reset", "tree", "--yes")
    spider = rig.spider()
    assert (spider["dupefilter"], spider["items"], spider["items_total"]) == (0, 0, site.size)
    rig.run("undeploy", "--yes")


def test_sentinel_master_killed(rig, site, secured, sentinel):
    master, replica, sentinels = sentinel
    pids = begin_crawl(rig, site)
    # The replica stops following, and so lacks writes that the master has acknowledged.
    secured.client(replica).config_set("masterauth", "wrong")
    secured.client(master).client_kill_filter(_type="slave")
    go_on(site, 60)
    kill(master)
    kill(sentinels[0])
    assert_whole(rig, site, pids)
    assert sum(count > 1 for count in site.hits.values()) >= 20
    use_every_command(rig, site)


def test_deposed_master_still_answers(rig, site, secured, sentinel):
    master, replica, sentinels = sentinel
    pids = begin_crawl(rig, site)
    # The Sentinels can then never make it a replica.
    secured.client(master).execute_command("ACL", "SETUSER", "default", "-slaveof", "-replicaof")
    secured.client(sentinels[0], SENTINEL_PASSWORD).sentinel_failover("crawls")
    site.release()
    wait_for(lambda: re.search("(MASTER|PRIMARY) MODE enabled", replica.log.read_text()))
    rig.redis = secured.client(replica)
    rig.await_items(site.size)
    assert_whole(rig, site, pids)
    assert rig.crawled() == site.pages
    assert secured.client(master).info()["role"] == "master"

    rig.config["redis"]["sentinel_password"] = "wrong"
    assert "sentinel_password" in rig.run("deploy", exit=1).stderr


def test_a_job_that_begins_in_a_failover_waits_for_it(rig, site, secured, sentinel):
    master, _, sentinels = sentinel

    def set_quorum(count):
        for each in sentinels:
            secured.client(each, SENTINEL_PASSWORD).sentinel_set("crawls", "quorum", count)

    site.grow(20)
    rig.keep_hosts("a")
    rig.run("deploy")
    rig.run("seed", "tree", "--url", site.seed)
    set_quorum(9)
    kill(master)
    job = rig.api("a", "schedule", post=True, spider="tree")["jobid"]
    log = rig.servers["a"].log.parent / f"logs/{rig.name}/tree/{job}.log"
    wait_for(lambda: log.exists() and "Waiting for Redis" in log.read_text())
    pids = rig.pids("a")
    set_quorum(2)
    assert_whole(rig, site, pids)


def test_cluster_masters_killed(rig, site, secured, shards):
    pids = begin_crawl(rig, site)
    master, replica = shards[shard_of("tree")]
    secured.client(replica).config_set("masterauth", "wrong")
    secured.client(master).client_kill_filter(_type="slave")
    go_on(site, 60)
    kill(master)
    go_on(site, 100)
    kill(shards[shard_of(rig.name)][0])
    assert_whole(rig, site, pids)
    assert sum(count > 1 for count in site.hits.values()) >= 20
    assert secured.client(replica).llen("{tree}:items") == site.size
    assert secured.client(replica).zcard(f"fleet:{rig.name}:crawl:{{tree}}:history:2")
    use_every_command(rig, site)


@pytest.mark.parametrize("topology", ["shards", "sentinel"])
def test_limits_dupefilters_and_supervision(rig, site, web, request, monkeypatch, topology):
    request.getfixturevalue(topology)
    monkeypatch.setenv("XDG_STATE_HOME", str(rig.folder / "state"))
    rig.keep_hosts("a")
    site.grow(30)
    alerts = []
    hook = web(lambda alert: alerts.append(json.loads(alert.body)["event"]) or Reply())
    cron = time.strftime("%M %H * * *", time.gmtime(time.time() - 120))
    rig.config["alerts"] = {"hook": {"webhook": hook.url, "events": ["finished"]}}
    rig.config["schedules"] = {"daily": {"spider": "tree", "cron": cron, "urls": [site.seed]}}
    bloom = {"dupefilter": "bloom", "dupefilter_capacity": 10_000}
    rig.config["spiders"]["tree"] = bloom | {"rate_limit": 0.001, "max_pages_per_site": 30}
    rig.run("deploy")
    inventory = load_inventory(rig.inventory)
    fleet = Fleet(inventory, inventory.hosts)

    def supervise():
        return rig.run("supervise", "--once").stdout

    supervise()
    mark = fleet.store.supervision.schedules()["daily"]
    fleet.store.supervision.save_schedule("daily", replace(mark, through=mark.through - 600))
    assert "Added 1 start URL" in supervise()
    wait_for(lambda: rig.json("throttle", "tree")["parked"] == 5)
    rig.run("seed", "tree", "--url", f"{site.url}/trap")
    assert rig.json("exclude", "tree", "--match", "/trap")["dropped"] == 1
    assert [site["queued"] for site in rig.json("sites", "tree")["sites"]] == [5]
    before = rig.pids("a")
    rig.run("restart", "tree", "--all", "--observe", 1)
    assert rig.pids("a") not in ([], before)
    wait_for(lambda: rig.json("throttle", "tree")["parked"] == 5)
    rig.kill_workers("a")
    wait_for(lambda: "Started 1 worker(s)" in supervise())
    assert site.requests == ["/0"]
    rig.run("throttle", "tree", 50)
    rig.run("wait", "tree", "--timeout", 60)
    assert (stored(rig), rig.spider()["dupefilter"]) == (site.pages, 29)
    wait_for(lambda: (supervise(), alerts)[1] == ["finished"])

    reading = Feed(fleet, 60).latest(30)
    [tree] = [spider for spider in reading.status.spiders if spider.name == "tree"]
    assert reading.runs is not None
    assert activity(fleet, "tree", tree.keys, None).items

    rig.run("stop")
    rig.config["spiders"]["tree"] = {"recrawl_after": "1h"}
    assert "--fresh" in rig.run("start", "tree", exit=2).stderr
    rig.run("start", "tree", "--fresh", "--url", site.seed)
    rig.run("wait", "tree", "--timeout", 60)
    rig.run("forget", "tree", f"{site.url}/1")
    assert (set(site.hits.values()), rig.spider()["dupefilter"]) == ({2}, 28)


def test_cluster_gives_a_site_one_allowance(rig, web, shards):
    rig.run("deploy")
    assert_one_allowance(rig, web)


def test_cluster_with_keys_of_any_name_and_no_runtime(rig, site, secured, shards):
    rig.keep_hosts("a")
    rig.config["project"]["runtime"] = False
    site.grow(20)
    rig.run("deploy")
    for spider in ("as_set", "as_zset"):
        rig.run("start", spider, "--url", site.seed)
        wait_for(lambda spider=spider: rig.spider(spider)["items"] == 20)
        assert stored(rig, spider) == site.pages
    assert secured.client(shards[shard_of("as_set")][0]).llen("{as_set}:custom:items") == 20


@pytest.mark.parametrize("topology", ["shards", "sentinel"])
def test_files_pass_through_storage(rig, site, request, tmp_path, topology):
    request.getfixturevalue(topology)
    rig.config["storage"] = {"max_size": "100 kB"}
    paper = os.urandom(400_000)
    site.routes = {"/0": Reply(json.dumps([f"{site.url}/a.pdf"])), "/a.pdf": Reply(paper)}
    rig.write("lab/spiders/papers.py", PAPERS)
    rig.run("deploy")
    rig.run("run", "papers", "--url", site.seed, "-o", tmp_path / "out/a.jsonl")
    assert list(files_in(tmp_path / "out").values()) == [paper]


def test_cluster_counts_each_item_once(rig, site, secured, shards):
    rig.config["spiders"]["goods"] = {"unique": "sku", "expect": {"filled": {"seller.name": 1}}}
    site.grow(200, children=20)
    site.hold_after(60)
    rig.run("deploy")
    rig.run("start", "goods", "--url", site.seed, "-s", "FLEET_LEASE_SECONDS=2")
    wait_for(lambda: len(site.waiting) == 16)
    site.release()
    rig.kill_workers("a")
    rig.run("wait", "goods", "--timeout", 60, exit=None)
    status = rig.spider("goods")
    assert (status["items"], status["repeated"], status["fields"]["sku"]) == (410, 390, 210 / 410)
    assert "seller.name is filled in 0 of" in said(status, "empty-field")
    rig.run("stop")
    rig.run("reset", "goods", "--yes")
    assert (rig.spider("goods")["fields"], rig.spider("goods")["repeated"]) == ({}, 0)


@pytest.mark.parametrize("runtime", [True, False])
def test_cluster_gives_a_runs_items_to_the_spiders_list(rig, site, secured, shards, runtime):
    rig.config["project"]["runtime"] = runtime
    rig.config["spiders"]["tree"] = {"unique": "url"}
    site.grow(30)
    rig.run("deploy")
    rig.run("run", "tree", "--url", site.seed)
    assert stored(rig) == stored(rig, "tree", "--run", "last") == site.pages
    assert secured.client(shards[shard_of("tree")][0]).llen("{tree}:items") == 30


def test_cluster_client(rig, secured, shards):
    store = Fleet(load_inventory(rig.inventory), ()).store
    client, keys = store.client, {f"mine:{n}".encode() for n in range(50)}
    with client.pipeline(transaction=False) as pipeline:
        for key in keys:
            pipeline.set(key, 1)
        assert pipeline.execute() == [True] * 50
    assert set(client.scan_iter("mine:*", count=5)) == keys
    assert client.register_script("return redis.call('INCR', KEYS[1])")(["mine:1"]) == 2
    assert client.transaction(lambda p: (p.multi(), p.incr("mine:1")), "mine:1") == [3]

    slot, here = key_slot(b"mine:1"), shard_of("mine:1")
    source, target = (secured.client(shards[n][0]).execute_command for n in (here, here - 1))
    target("CLUSTER", "SETSLOT", slot, "IMPORTING", source("CLUSTER", "MYID"))
    source("DEL", "mine:1")
    source("CLUSTER", "SETSLOT", slot, "MIGRATING", target("CLUSTER", "MYID"))
    assert client.incr("mine:1") == 1
    for node in (target, source):
        node("CLUSTER", "SETSLOT", slot, "NODE", target("CLUSTER", "MYID"))
    assert client.pipeline().incr("mine:1").execute() == [2]


def test_cluster_blames_no_request_for_a_forced_stop(rig, site, secured, shards):
    begin_crawl(rig, site)
    rig.run("stop", "--force", "--timeout", 1)
    assert rig.spider()["in_flight"] == 0
    shard = secured.client(shards[shard_of("tree")][0])
    assert shard.exists(f"fleet:{rig.name}:crawl:{{tree}}:state")
    assert not shard.exists(f"fleet:{rig.name}:crawl:{{tree}}:strikes")


def test_a_worker_killed_and_then_the_server(rig, site, servers):
    server = servers.redis(options=DURABLE)
    rig.use_redis(server)
    pids = begin_crawl(rig, site)
    os.kill(pids.pop(), signal.SIGKILL)
    go_on(site, 100)
    kill(server)
    servers.redis(server.port, options=DURABLE)
    assert_whole(rig, site, pids)
    use_every_command(rig, site)


def test_a_call_that_the_server_dies_in_is_applied_whole_or_not_at_all(rig, servers):
    server = servers.redis(options=DURABLE)
    rig.use_redis(server)
    keys = replace(Keys.default("tree"), queue_type="zset", queue_order="priority")
    store = Store.open(rig.redis_url, rig.name, timeout=60)
    lease = Lease(CrawlScript(store.client, store.names.crawl("tree"), keys), "w", 60, False, False)
    process = psutil.Process(server.pid)

    def queue(sequence):
        """Returns the server's CPU time for it."""
        before = process.cpu_times().user
        names = [f"{sequence}:{n}" for n in range(CALL_SIZE)]
        results = [WorkResult.request(name, 0, name) for name in names]
        lease.sync(Call(sequence, results))
        return process.cpu_times().user - before

    halfway = queue(1) / 2 + process.cpu_times().user
    with ThreadPoolExecutor() as pool:
        second = pool.submit(queue, 2)
        wait_for(lambda: process.cpu_times().user > halfway or second.done())
        kill(server)
    servers.redis(server.port, options=DURABLE)
    assert rig.redis.zcard(keys.queue) == rig.redis.scard(keys.dupefilter)
    assert rig.redis.zcard(keys.queue) in (CALL_SIZE, 2 * CALL_SIZE)


def test_one_shard_that_evicts_is_refused(rig, site, secured, shards):
    rig.keep_hosts("a")
    rig.run("deploy")
    [other] = {0, 1, 2} - {shard_of(rig.name), shard_of("tree")}
    master = secured.client(shards[other][0])
    master.config_set("maxmemory-policy", "allkeys-lru")
    master.config_set("maxmemory", "100mb")
    said = rig.run("run", "tree", "--url", site.seed, exit=2, columns=200).stderr
    assert f"127.0.0.1:{shards[other][0].port} has maxmemory-policy allkeys-lru" in said
