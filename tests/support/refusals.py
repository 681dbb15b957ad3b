"""A table of the user's own, and items that each database refuses to put in it."""

import json

import pymongo
import sqlalchemy as sa

from tests.support.databases import Mongodb, Mysql, Postgresql

COLUMNS = "n INTEGER NOT NULL UNIQUE, name VARCHAR(5), kind VARCHAR(9) NOT NULL DEFAULT 'plain'"


def execute(database, *statements):
    with database.connect() as connection:
        for statement in statements:
            connection.execute(sa.text(statement))


def make_strict_table(database):
    """Returns items that it refuses, if it has one with n = 0."""
    refused = [{"n": 0, "name": "again"}, {"n": -1, "name": "too long"}, {"name": "no n"}]
    huge = {"n": -2, "text": "x" * 17_000_000}
    if isinstance(database, Mongodb):
        schema = {"required": ["n"], "properties": {"name": {"maxLength": 5}}}
        with pymongo.MongoClient(database.url) as client:
            strict = client.shop.create_collection("own_rules", validator={"$jsonSchema": schema})
            strict.create_index("n", unique=True)
        return [*refused, huge]
    if isinstance(database, Postgresql):
        more = "tags JSONB, day DATE, code INTEGER UNIQUE DEFERRABLE INITIALLY DEFERRED"
        execute(database, f"CREATE TABLE own_rules ({COLUMNS}, {more})")
        execute(database, "INSERT INTO own_rules (n, code) VALUES (-9, 7)")
        others = [{"n": 2**40}, {"n": -3, "tags": ["\0"]}, {"n": -4, "day": "soon"}]
        return [*refused, *others, {"n": -5, "code": 7}]
    if isinstance(database, Mysql):
        execute(database, f"CREATE TABLE own_rules ({COLUMNS}, day DATE, CHECK (n <> -3))")
        execute(database, "SET GLOBAL sql_mode = ''")  # Now it would cut long values short.
        return [*refused, {"n": 2**40}, {"n": -3}, {"n": -4, "day": "soon"}, huge]
    execute(database, f"CREATE TABLE own_rules ({COLUMNS}, CHECK (length(name) <= 5))")
    return refused


def stored_numbers(database):
    return sorted(row["n"] for row in database.rows("own_rules") if row["n"] != -9)


def sets_aside_what_is_refused(shop, database):
    bad, to = make_strict_table(database), (database.url, "--table", "own_rules", "--append")
    good = [{"n": n} | ({"kind": "special"} if n % 2 else {}) for n in range(40)]
    shop.push(good[:1])
    for n, item in enumerate(bad):
        shop.push([good[n + 1], item])
    shop.push(good[len(bad) + 1 :])

    shop.drain_without_release(*to, "--limit", 5)
    said = shop.drain(*to, exit=3).output
    assert "fleet items shop --refused" in said
    assert (stored_numbers(database), shop.left) == (list(range(40)), 0)
    refused = [json.loads(line) for line in shop.export("--refused").stdout.splitlines()]
    assert sorted(map(json.dumps, refused)) == sorted(map(json.dumps, bad))

    again = shop.json("items", "shop", "--refused", "--drain", "-o", *to, exit=3)
    assert (again["items"], again["refused"], again["in_redis"]) == (0, len(bad), len(bad))
    shop.drain(database.url, "--refused", "--table", "lenient", exit=None)
    large = isinstance(database, Mongodb | Mysql)
    assert len(database.rows("lenient")) == len(bad) - large
    shop.drain(shop.folder / "refused.jsonl", "--refused")
    assert shop.export("--refused").stdout == ""
