"""A crawl's dupefilter, filled and aged without a worker."""

from fleet.inventory import load_inventory
from fleet.specs import wanted_dupefilter
from fleet.store import Store
from fleet.store.crawl.lease import Call, Lease
from fleet.store.crawl.results import WorkResult
from fleet.store.crawl.script import CrawlScript
from fleet.store.project.spiders import Keys
from tests.support.probes import skip_probe

KEYS = Keys("tree:start_urls", "list", "tree:requests", "list", "fifo", "tree:dupefilter", "set")
BLOOM = {"dupefilter": "bloom", "dupefilter_capacity": 2000, "dupefilter_error_rate": 0.01}
HOURLY = {"recrawl_after": "1h"}
URL = "http://a.test/page"


def shape_of(rig, keys):
    rig.config["spiders"]["tree"] = keys
    return wanted_dupefilter(load_inventory(rig.inventory).spider("tree"))


class Sender:
    """A worker's calls, without the cost of a worker."""

    def __init__(self, rig, fallback=None, job="w"):
        self.store = store = Store(rig.redis, rig.name)
        self.crawl = store.crawl("tree", KEYS)
        script = CrawlScript(rig.redis, store.names.crawl("tree"), KEYS)
        self.lease = Lease(script, job, 60, False, False, fallback)
        self.sequence = 0

    def send(self, *fingerprints):
        """Returns those that were queued."""
        self.sequence += 1
        results = [WorkResult.request(text, 0, text) for text in map(str, fingerprints)]
        self.call = Call(self.sequence, results)
        return self.repeat()

    def repeat(self):
        self.answer = self.lease.sync(self.call)
        return [text.decode() for text in self.store.client.rpop(KEYS.queue, 10_000) or []]


def begin(rig, keys):
    sender = Sender(rig)
    sender.crawl.use_dupefilter(shape_of(rig, keys))
    report(rig)
    return sender


def report(rig, spider="tree", **changes):
    skip_probe(rig, spider, **{"keys": KEYS} | changes)


def age(rig, seconds):
    """Move the crawl's past back, in place of waiting."""
    for member in rig.redis.zrange(KEYS.dupefilter, 0, -1):
        rig.redis.zincrby(KEYS.dupefilter, -seconds * 1000, member)
    state = Store(rig.redis, rig.name).names.crawl("tree").state
    rig.redis.hincrby(state, "round_began", -seconds * 1000)
