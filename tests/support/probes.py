"""What a probe job would find, so that a test that is not about probes starts one process fewer."""

from dataclasses import replace
from itertools import pairwise

from fleet.inventory import load_inventory
from fleet.specs import inputs_of
from fleet.store import Store
from fleet.store.project.spiders import DesiredState, FeedOptions, Keys, SpiderInfo


def usual_info(spider):
    """Of a RedisSpider with Scrapy-Redis's default keys. test_start.py checks it."""
    types = {"start_type": "list", "queue_type": "zset", "dupefilter_type": "set"}
    keys = replace(Keys.default(spider), queue_order="priority", **types)
    feed = FeedOptions(encoding=None)
    return SpiderInfo("", keys, "json", leases=True, takes_seeds=True, persists=False, feed=feed)


def skip_probe(rig, spider="tree", *options, **changes):
    """`options` are those of the `start` or `restart` to come. Its workers correct what differs."""
    store = Store(rig.redis, rig.name)
    desired = store.spiders.desired_states().get(spider, DesiredState())
    args, settings = (_values_of(flag, options) for flag in ("-a", "-s"))
    desired = replace(desired, args=args or desired.args, settings=settings or desired.settings)
    release = store.releases.current()
    inventory = load_inventory(rig.inventory)
    inputs = inputs_of(inventory, spider, release.name, desired) if release else ""
    store.spiders.save_info(spider, replace(usual_info(spider), inputs=inputs, **changes))


def _values_of(flag, options):
    pairs = (value for name, value in pairwise(options) if name == flag)
    return dict(pair.split("=", 1) for pair in pairs)
