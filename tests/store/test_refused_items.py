"""Items that a table refuses, on SQLite. test_items_databases.py has the other databases."""

import pytest

from fleet.outputs.sql import SqlSink
from fleet.store.client import scripts
from fleet.store.crawl.items import ItemList, LockLostError
from fleet.store.names import Names
from tests.support import item_rig
from tests.support.databases import Sqlite, running
from tests.support.item_rig import KEY, interrupting, numbered, numbers, read
from tests.support.refusals import execute, sets_aside_what_is_refused
from tests.support.relay import Relay

shop = item_rig.shop


@pytest.fixture
def database():
    """Its table refuses every seventh item."""
    with running(Sqlite) as database:
        execute(database, "CREATE TABLE shop (n INTEGER CHECK (n % 7 <> 3), url TEXT)")
        yield database


def assert_each_is_in_one_place(shop, database, count):
    shop.export("--refused", "-o", file := shop.folder / "refused.jsonl")
    assert numbers(read(file)) == list(range(3, count, 7))
    assert numbers(database.rows("shop")) == [n for n in range(count) if n % 7 != 3]
    assert (shop.left, shop.drained) == (0, count)


def test_the_rest_go_on_and_the_refused_can_be_had_back(shop, database):
    sets_aside_what_is_refused(shop, database)


def test_they_are_listed_until_they_are_drained_or_reset(shop, database):
    shop.push(numbered(5))
    copied = shop.json("items", "shop", "-o", database.url, exit=3)
    assert (copied["items"], copied["refused"], shop.left) == (4, 1, 5)
    assert len(database.rows("shop")) == 4
    [refusal] = shop.json("items", "shop", "--drain", "--append", "-o", database.url, exit=3)[
        "refusals"
    ]
    assert refusal["item"] == '{"n": 3, "url": "/3"}'
    assert "CHECK constraint failed" in refusal["reason"]
    assert "refused 1 item" in shop.run("status", "shop", exit=None).output
    shop.run("reset", "shop", "--items", "--yes", "--ignore-unreachable")
    assert shop.export("--refused").stdout == ""


@pytest.mark.parametrize("step", ["set_aside", "rest", "release"])
def test_a_crash_at_each_step(shop, database, monkeypatch, step):
    shop.push(numbered(20))
    write = SqlSink.write

    def write_but_not_the_rest(self, batch):
        if len(batch) < 20:
            raise KeyboardInterrupt
        return write(self, batch)

    if step == "rest":
        with monkeypatch.context() as patch:
            patch.setattr(SqlSink, "write", write_but_not_the_rest)
            shop.drain(database.url, exit=130)
    else:
        with interrupting(ItemList, step):
            shop.drain(database.url, exit=130)
    shop.drain(database.url, exit=3 if step == "set_aside" else 0)
    assert_each_is_in_one_place(shop, database, 20)


def test_lost_replies(shop, database, shared_redis):
    shop.push(numbered(20))
    relay = Relay(shared_redis.port)
    shop.use_redis(relay)
    shop.drain(database.url, "--limit", 4, exit=3)  # Redis now knows the script.
    relay.lose_replies(2, scripts._load("items/refuse_items")[1].encode())
    shop.drain(database.url, exit=3)
    assert relay.lost == 2
    assert_each_is_in_one_place(shop, database, 20)
    relay.close()


def test_a_drain_that_lost_its_lock_sets_nothing_aside(shop):
    shop.push(numbered(2))
    items = ItemList(shop.redis, Names("lab").crawl("shop"), KEY)
    batch = items.stage(lock := items.lock("first"), "id", "name", 2)
    lock.release()
    with pytest.raises(LockLostError):
        items.set_aside(lock, batch.id, 2, [0], release=False)
    assert shop.left == 2


def test_a_table_that_refuses_everything_stops_the_drain(shop, database):
    shop.push([{"n": 3, "url": f"/{n % 4}"} for n in range(30)])
    for flags in ([], ["--key", "url"]):
        assert "30 items in a row" in shop.drain(database.url, *flags, exit=1).stderr
    assert (shop.left, shop.export("--refused").stdout) == (30, "")
    shop.push(numbered(1))
    assert "refused 30 item" in shop.drain(database.url, "--yes", exit=3).stdout
    assert numbers(database.rows("shop")) == [0]


def test_a_broken_table_is_not_blamed_on_the_items(shop, database):
    execute(database, "CREATE TRIGGER t AFTER INSERT ON shop BEGIN DELETE FROM gone; END")
    shop.push(numbered(2))
    assert "No item was lost" in shop.drain(database.url, "--yes", exit=1).stderr
    assert (shop.left, shop.export("--refused").stdout) == (2, "")
