"""What the dashboard reads."""

import time
from dataclasses import replace

from fleet import Fleet
from fleet.inventory import load_inventory
from fleet.names import new_run_id
from fleet.store import Store
from fleet.store.crawl.history import TIERS, History
from fleet.store.crawl.lease import Call, Lease
from fleet.store.crawl.results import WorkResult
from fleet.store.crawl.script import CrawlScript
from fleet.store.project.releases import Release
from fleet.store.project.runs import Run
from fleet.store.project.spiders import Keys

KEYS = replace(Keys.default("tree"), queue_type="zset", dupefilter_type="set")


def fleet_of(rig):
    inventory = load_inventory(rig.inventory)
    return Fleet(inventory, inventory.hosts)


def history_of(rig):
    return History(rig.redis, Store(rig.redis, rig.name).names.crawl("tree"), KEYS)


def beat(rig, report):
    Store(rig.redis, rig.name).jobs.beat("job", report)
    history_of(rig).record("job", report)


def script_of(rig):
    return CrawlScript(rig.redis, Store(rig.redis, rig.name).names.crawl("tree"), KEYS)


def fail(rig, failures):
    lease = Lease(script_of(rig), "job", 60, takes_seeds=False, has_start=False)
    lease.sync(Call(1, [WorkResult.lost(failure.dump()) for failure in failures]))


def count_sites(rig, pages):
    rig.redis.zadd(Store(rig.redis, rig.name).names.crawl("tree").site_pages, pages)


def release_spiders(rig, count):
    """On record only. Returns their names."""
    names = [f"city_{number:03}" for number in range(count)]
    Store(rig.redis, rig.name).releases.publish(Release("1", names), b"")
    return names


def record_run(rig, days_ago, spider="tree", **values):
    began = time.time() - days_ago * 86_400
    ended = {"outcome": "done", "attempts": 1, "started_at": began, "ended_at": began + 60}
    counts = {"pages": 10, "items": 10, "failed": 0}
    run = Run(new_run_id(), spider, **({"created_at": began} | ended | counts | values))
    return Store(rig.redis, rig.name).runs.save(run).id


def queue_run(rig, spider="tree", **values):
    run = Run(new_run_id(), spider, **({"created_at": time.time()} | values))
    return Store(rig.redis, rig.name).runs.save(run).id


def total(rig, figure, tier=TIERS[-1]):
    return round(sum(getattr(bucket, figure) for bucket in history_of(rig).buckets(tier, 0)))
