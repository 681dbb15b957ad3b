"""A paused crawl's keys, written without a worker."""

import os
import pickle
from dataclasses import replace

from scrapy import Request

from fleet.commands.queue import fingerprint
from fleet.store import Store
from fleet.store.project.spiders import Keys, SpiderInfo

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


class Touches:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)
