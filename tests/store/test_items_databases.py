"""Each database's cases are in one test, so that its server is set up once."""

import json
import random

import pytest
import sqlalchemy as sa

from fleet.errors import FleetError
from fleet.outputs.batch import Batch
from fleet.outputs.destination import Options
from fleet.outputs.formats import destination_for
from tests.support import item_rig
from tests.support.databases import PASSWORD, Mongodb, Mysql, Postgresql, Sqlite, running
from tests.support.item_rig import numbered, numbers
from tests.support.refusals import sets_aside_what_is_refused
from tests.support.waiting import wait_for

shop = item_rig.shop
AWKWARD = {
    'x"); DROP TABLE shop; --': 1,
    "100%(s)s :a `b`": 2,
    "": 3,
    "URL": "differs only in case",
    "l" * 70: 4,
    "xmin": 5,
    "_id": 6,
    "_extra": 7,
    "$set": 8,
    "select": "a keyword",
    "a b": "a space",
    "a_b": "no space",
    "书名": "é😀",
    "nul": "a\x00b",
    "half": "\ud83d",
    "huge": 10**30,
    "long": "x" * 100_000,
}


@pytest.mark.parametrize("kind", [Sqlite, Postgresql, Mysql, Mongodb])
@pytest.mark.slow
def test_database(shop, kind, monkeypatch):
    with running(kind) as database:
        keeps_everything(shop, database)
        keeps_the_latest_for_a_key(shop, database)
        asks_before_it_repeats_a_copy(shop, database)
        asks_before_the_key_changes(shop, database)
        asks_after_redis_has_gone_back(shop, database)
        survives_kills(shop, database)
        sets_aside_what_is_refused(shop, database)
        if kind is not Mongodb:
            keeps_numbers_numeric(shop, database)
            fences_off_an_earlier_drain(database)
            fills_a_table_of_the_users(shop, database)
        if kind is not Sqlite:
            hides_the_password(shop, database, monkeypatch)
            survives_an_outage(shop, database)
        if kind is Mongodb:
            waits_for_the_journal(database)
    assert shop.left == 0


def asks_after_redis_has_gone_back(shop, database):
    to, drained = (database.url, "--table", "twice"), shop.drained
    shop.push(numbered(3))
    shop.drain(*to)
    shop.push(numbered(3))
    shop.redis.set(item_rig.PREFIX + "drained", drained)
    for key in ([], ["--key", "n"]):  # Its rows have no key to be known by.
        assert "Redis has lost writes" in shop.drain(*to, *key, exit=2).stderr
    assert numbers(database.rows("twice")) == [0, 1, 2]
    shop.drain(*to, "--yes", "--limit", 1)
    shop.drain(*to)
    assert numbers(database.rows("twice")) == [0, 1, 2] * 2

    keyed, drained = (database.url, "--table", "once", "--key", "n"), shop.drained
    for count in (3, 2):
        shop.redis.set(item_rig.PREFIX + "drained", drained)
        shop.push(numbered(count))
        shop.drain(*keyed)
    assert sorted(numbers(database.rows("once"))) == [0, 1, 2]


def keeps_everything(shop, database):
    first = {"url": "/a", "price": 10, "sold": True}
    late = {"url": "/b", "price": 0.1, "sold": False, "tags": {"a": [1]}}
    drifted = {"price": "on request", **AWKWARD}
    for item in (first, late, drifted, b"not json", {}):
        shop.push([item])
        shop.drain(database.url)
    rows = [
        {name: value for name, value in row.items() if name != "_extra"}
        | json.loads(row.get("_extra", "{}"))
        for row in database.rows("shop")
    ]
    if not isinstance(database, Mongodb):
        late["tags"] = '{"a": [1]}'
    assert rows == [first, late, drifted, {"_raw": "not json"}, {}]
    assert database.rows("shop")[1] == late
    assert database.rows("shop")[2]["书名"] == "é😀"


def keeps_numbers_numeric(shop, database):
    nan = float("nan")
    shop.push([{"price": 9.5, "note": nan}, {"price": nan, "note": "text"}, {"price": 10.5}])
    shop.drain(database.url, "--table", "priced")
    assert database.rows("priced") == [
        {"price": 9.5, "note": "NaN"},
        {"note": "text", "_extra": '{"price": "NaN"}'},
        {"price": 10.5},
    ]


def keeps_the_latest_for_a_key(shop, database):
    to = ("-o", database.url, "--table", "keyed")
    shop.push([*numbered(3), {"n": 7, "url": "/0"}])
    shop.export(*to, "--key", "url")
    assert "--append" in shop.export(*to, exit=2).stderr
    shop.push([{"n": 8, "url": "/1"}, {"n": 9}])
    shop.export(*to, "--key", "url", "--drain")
    assert sorted(numbers(database.rows("keyed"))) == [2, 7, 8, 9]


def asks_before_it_repeats_a_copy(shop, database):
    to = ("-o", database.url, "--table", "copied")
    shop.push(numbered(2))
    shop.export(*to)
    assert "no drain wrote" in shop.export(*to, "--drain", exit=2).stderr
    assert "without --key" in shop.export(*to, "--key", "n", exit=2).stderr
    assert (len(database.rows("copied")), shop.left) == (2, 2)
    shop.export(*to, "--drain", "--append")
    assert len(database.rows("copied")) == 4


def asks_before_the_key_changes(shop, database):
    to = ("-o", database.url, "--table", "rekeyed")
    shop.push(numbered(3))
    shop.export(*to, "--key", "n", "--drain", "--limit", 1)
    shop.export(*to, "--key", "n")
    for flags in (["--key", "url"], ["--key", "url", "--drain"], ["--drain"]):
        assert "written with --key n" in shop.export(*to, *flags, exit=2).stderr
    assert (len(database.rows("rekeyed")), shop.left) == (3, 2)
    shop.export(*to, "--key", "url", "--drain", "--append")
    assert len(database.rows("rekeyed")) == 5


def survives_kills(shop, database):
    to = (database.url, "--table", "killed")
    shop.push(numbered(800, padding=10_000))
    shop.drain_without_release(*to, "--limit", 10)
    shop.kill_drains(*to, times=2, chance=random.Random(1))
    shop.drain(*to)
    assert sorted(numbers(database.rows("killed"))) == list(range(800))


def fences_off_an_earlier_drain(database):
    options = Options("source", "fenced", pytest.fail, drain=True)
    earlier, later = (destination_for(database.url).sink(options) for _ in range(2))
    with earlier.opened(), later.opened():
        for n in (0, 1):
            later.write(Batch(f"batch{n}", [{"n": n}]))
        with pytest.raises(FleetError, match="taken over"):
            earlier.write(Batch("batch0", [{"n": 0}]))
    assert numbers(database.rows("fenced")) == [0, 1]


def fills_a_table_of_the_users(shop, database):
    with database.connect() as connection:
        columns = "n INTEGER NOT NULL, day DATE, price NUMERIC(6, 2), tags JSON"
        connection.execute(sa.text(f"CREATE TABLE own ({columns})"))
    shop.push([{"n": 1, "day": "2024-02-29", "price": 1.5, "tags": ["a"]}, {"url": "/"}])
    shop.drain(database.url, "--table", "own", "--limit", 1)
    shop.drain(database.url, "--table", "own", exit=3)
    [row] = database.rows("own")
    assert (str(row["day"]), row["price"]) == ("2024-02-29", 1.5)
    assert row["tags"] in (["a"], '["a"]')
    shop.drain(database.url, "--table", "refused", "--refused")
    assert database.rows("refused") == [{"url": "/"}]


def hides_the_password(shop, database, monkeypatch):
    monkeypatch.setenv("SECRET", "wr@ng/hunter2")
    scheme, _, place = database.url.replace(f"fleet:{PASSWORD}@", "").partition("://")
    output = shop.drain(f"{scheme}://fleet:${{SECRET}}@{place}", exit=1).output
    assert "hunter2" not in output
    assert "authentication failed" in output.lower() or "Access denied" in output


def survives_an_outage(shop, database):
    to = (database.url, "--table", "outage")
    shop.push(numbered(10))
    process = shop.spawn_drain(*to, "--follow")
    wait_for(lambda: not shop.left)
    database.crash()
    shop.push(numbered(10, 10))
    said = "".join(process.communicate())
    assert (process.returncode, shop.left) == (1, 10)
    assert "No item was lost" in said
    assert "s3cr" not in said + str(shop.redis.hgetall(item_rig.PREFIX + "staged-batch"))
    database.start()
    shop.drain(*to)
    assert numbers(database.rows("outage")) == list(range(20))


def waits_for_the_journal(database):
    options = Options("source", "journaled", pytest.fail, drain=True)
    sink = destination_for(database.url + "&socketTimeoutMS=3000").sink(options)
    with sink.opened():
        sink.write(Batch("batch0", [{"n": 0}]))
        database.pause_journal()
        with pytest.raises(FleetError, match="timed out"):
            sink.write(Batch("batch1", [{"n": 1}]))
