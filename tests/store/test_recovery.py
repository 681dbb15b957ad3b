from dataclasses import replace

from fleet import Fleet
from fleet.crawls.crawl import Crawl
from fleet.jobs.snapshot import take_snapshot
from fleet.jobs.workers import HostView
from fleet.store.crawl.lease import Call, Lease, WorkerState
from fleet.store.crawl.script import CrawlScript
from fleet.store.project.jobs import Heartbeat, JobSpec
from tests.support.probes import usual_info


def test_a_stale_snapshot_takes_no_work_from_a_worker_that_started_after_it(rig):
    fleet, info = Fleet.load(rig.inventory), usual_info("tree")
    store = fleet.store
    store.spiders.save_info("tree", info)
    rig.redis.zadd("tree:requests", {"first": 0, "second": 1})

    def run_worker(job):
        store.jobs.create(job, JobSpec("tree", "a", "", ""))
        store.jobs.beat(job, Heartbeat("tree", "", "a", 1, 0, "running"))
        script = CrawlScript(store.client, store.names.crawl("tree"), info.keys)
        Lease(script, job, 60, True, False).sync(Call(1, [], WorkerState(free_slots=1)))

    run_worker("dead")
    rig.redis.hincrby("fleet:lab:job:dead", "seen", -10_000)
    stale = replace(take_snapshot(fleet, ()), hosts={"a": HostView()})
    run_worker("new")
    rig.redis.hincrby("fleet:lab:job:new", "seen", 1)  # Heartbeats are timed in whole milliseconds.
    crawl = Crawl.of(stale, "tree")
    crawl.recover_work(stale)
    assert list(crawl.records.lease_deadlines()) == ["new"]
    assert rig.redis.zrange("tree:requests", 0, -1) == [b"first"]
