"""However entries are sized and ordered, reading them costs Redis little memory."""

import json
import pickle

import pytest

from fleet.store import Store
from fleet.store.crawl.frontier import Seeding
from fleet.store.crawl.history import History
from fleet.store.project.spiders import Keys
from tests.support.item_rig import KEY, ItemRig, numbered, numbers, read
from tests.support.probes import skip_probe
from tests.support.servers import not_on_kvrocks

pytestmark = not_on_kvrocks("does not report the memory of one command")
LARGE = 1_000_000


@pytest.fixture
def shop(servers, tmp_path):
    """A server of its own, whose peak of memory is this test's."""
    return ItemRig(tmp_path, servers.redis(options={"appendonly": "no"}))


def growth(client, since):
    """Lua's memory is not in the peak, but all that it holds has passed through a reply that is."""
    return client.info("memory")["used_memory_peak"] - since


def used(client):
    return client.info("memory")["used_memory"]


@pytest.mark.parametrize(("tiny", "most_loaded"), [(508, 15), (20_476, 25)])
@pytest.mark.slow
def test_large_items_after_tiny_ones(shop, tmp_path, tiny, most_loaded):
    shop.push(numbered(tiny))
    for item in numbered(50, tiny, padding=LARGE):
        shop.push([item])
    before = used(shop.redis)

    history = History(shop.redis, Store(shop.redis, "lab").names.crawl("shop"), Keys(items=KEY))
    latest = history.latest_items(50, 9)
    assert latest[0] == (f'{{"n": {tiny + 49},'.encode()[:9], len(shop.redis.lindex(KEY, -1)))
    assert len(latest) == 50
    shop.export("-o", tmp_path / "copy.jsonl")
    shop.drain(tmp_path / "drained.jsonl")

    assert growth(shop.redis, before) < most_loaded * LARGE
    for name in ("copy.jsonl", "drained.jsonl"):
        assert numbers(read(tmp_path / name)) == list(range(tiny + 50))


def test_large_requests_and_seeds(shop):
    skip_probe(shop, "tree")
    seeds = [json.dumps(seed).encode() for seed in numbered(40, padding=LARGE) + numbered(9000, 40)]
    for n in range(40):
        request = {"url": f"http://127.0.0.1/{n}", "body": b"x" * LARGE}
        shop.redis.zadd("tree:requests", {pickle.dumps(request): n})
        shop.redis.rpush("tree:start_urls", seeds[n])
    shop.redis.rpush("tree:start_urls", *seeds[40:])
    before = used(shop.redis)

    shown = shop.run("queue", "tree", "--limit", 40, "--json").stdout
    names = Store(shop.redis, "lab").names.crawl("tree")
    pages = Seeding(shop.redis, names, "tree:start_urls", "list").waiting_in_list()

    assert sorted(seed for page in pages for seed in page) == sorted(seeds)
    assert all(f'"http://127.0.0.1/{n}"' in shown for n in range(40))
    assert growth(shop.redis, before) < 20 * LARGE
