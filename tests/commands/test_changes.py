"""`--changes`, with real workers."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pyarrow.parquet
import pytest

from fleet.supervisor.batches import runs_ended
from tests.support.changes import summary
from tests.support.dashboard import fleet_of
from tests.support.databases import PASSWORD, Postgresql, running
from tests.support.item_rig import read
from tests.support.site import redirect
from tests.support.web import Reply


@pytest.fixture
def stock(plain, site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spider = {"unique": "sku", "ignore_changes": "seen", "args": {"url": f"{site.url}/shop"}}
    plain.config["spiders"]["stock"] = spider | {"settings": {"RETRY_TIMES": 1}}
    return plain


def page(*skus, links=(), price=1):
    items = [{"sku": sku, "price": price, "tags": list("abcdef")} for sku in skus]
    return Reply(json.dumps({"items": items, "links": links}))


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_three_nights_of_a_shop(stock, site, workers):
    def night(*options):
        command = "run", "stock", "--changes", "c.jsonl", f"--workers={workers}", *options
        [run] = stock.json(*command)["runs"]
        return run, summary(read(Path("c.jsonl")))

    stock.config["spiders"]["stock"]["expect"] = {"max_failed": 1}
    pages = ["/toys", "/books", "/gone", "/moved", "/private", "/guarded", "/broken"]
    site.routes = {
        "/shop": page(0, links=pages),
        "/toys": page(1, links=["/deep"]),
        "/deep": page(2, links=["/shop"]),
        "/books": page(3, 4),
        "/gone": page(5),
        "/moved": page(6),
        "/private": page(7),
        "/guarded": page(9),
        "/broken": Reply(status=500),
    }
    _, changes = night("-o", "items.csv", "--fields", "tags,price")
    assert changes == [("added", sku) for sku in (*range(8), 9)]
    assert read(Path("c.jsonl"))[0]["item"]["tags"] == list("abcdef")
    assert read(Path("c.jsonl"))[0]["item"].keys() == {"sku", "price", "tags"}
    assert len(read(Path("items.csv"))) == 9

    site.routes |= {
        "/toys": Reply(status=500),
        "/books": page(3, 8, price=2),
        "/gone": Reply(status=410),
        "/moved": redirect("/broken"),
        "/private": redirect("/login"),
        "/login": page(),
        "/guarded": Reply(status=304),
    }
    run, changes = night()
    assert changes == [("added", 8), ("changed", 3), ("removed", 4), ("removed", 5)]
    assert [r["before"] for r in read(Path("c.jsonl")) if r["before"]] == [{"price": 1}]
    figures = {"added": 1, "changed": 1, "removed": 2, "unconfirmed": 5, "sequence": 2}
    assert run["changes"].items() >= figures.items()
    assert "+1 ~1 -2" in stock.run("runs").stdout
    fleet = fleet_of(stock)
    alert = runs_ended(fleet, [fleet.store.runs.find(run["id"])], 0)
    assert alert.runs[0]["changes"] == run["changes"]
    assert "1 added, 1 changed, 2 removed" in alert.message

    site.routes["/toys"] = page(1)
    stock.run("retry", "--run", run["id"])
    assert "1 added, 1 changed, 3 removed" in stock.run("wait", "--run", run["id"]).stdout
    assert summary(read(Path("c.jsonl"))) == sorted([*changes, ("removed", 2)])


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_link_that_was_dropped_as_a_duplicate_still_protects_its_item(stock, site, workers):
    command = "run", "stock", "--changes", "c.jsonl", f"--workers={workers}"
    site.routes = {"/shop": page(links=["/a", "/b", "/south"]), "/south": page(links=["/a"] * 2)}
    site.routes |= {"/a": page(1), "/b": page(2)}
    stock.config["spiders"]["stock"]["expect"] = {"max_failed": 1}
    stock.run(*command)
    site.routes |= {"/shop": page(0, links=["/south"]), "/south": Reply(status=500)}
    stock.run(*command)
    assert summary(read(Path("c.jsonl"))) == [("added", 0), ("removed", 2)]


@pytest.mark.slow
def test_a_rejected_night_is_repeated_and_replayed_into_a_table(stock, site):
    def rows():
        with closing(sqlite3.connect("shop.db")) as database:
            found = database.execute("SELECT change, item FROM stock_changes ORDER BY _row")
            return [(change, json.loads(item)["sku"]) for change, item in found]

    outputs = "-o", "shop.db", "--key", "sku", "--changes", "shop.db"
    site.routes["/shop"] = page(1)
    stock.config["spiders"]["stock"] |= {"expect": {"min_items": 2}, "keep_pages": True}
    assert "published no changes" in stock.run("run", "stock", *outputs, exit=5, columns=200).stdout
    site.routes["/shop"] = page(2, 3)
    stock.run("run", "--broken")
    assert sorted(rows()) == [("added", 2), ("added", 3)]

    stock.config["spiders"]["stock"]["ignore_changes"] = []
    stock.run("run", "stock", "--replay", "last", *outputs)
    assert sorted(rows()[2:]) == [("changed", 2), ("changed", 3)]
    stock.run("items", "stock", "--changes", "again.csv")
    assert [row["change"] for row in read(Path("again.csv"))] == ["changed"] * 2


@pytest.mark.slow
def test_unchanged_pages_count_as_read_and_a_ban_does_not(stock, site):
    def unchanged(request):
        reply = Reply(status=304) if "If-None-Match" in request.headers else page(1, links=links)
        return Reply(reply.body, reply.status, reply.headers | {"ETag": '"1"'})

    links = ["/a", "/b"]
    stock.config["spiders"]["stock"] |= {"incremental": True, "ban": {"text": "robot"}}
    stock.config["spiders"]["stock"] |= {"give_up_after": "1s", "expect": {"max_drop": 1}}
    site.routes = {"/shop": unchanged, "/a": page(2, 4, 5), "/b": page(3)}
    stock.run("run", "stock", "--changes", "c.parquet")
    site.routes |= {"/a": page(4, 5, price=2), "/b": page(links=["#robot"])}
    stock.run("run", "stock", "--changes", "c.parquet")
    records = pyarrow.parquet.read_table("c.parquet").to_pylist()
    assert summary(records) == [("changed", 4), ("changed", 5), ("removed", 2)]
    assert records[-1]["before"] == {"price": 1}


@pytest.mark.slow
def test_workers_without_the_runtime_remove_nothing_and_no_password_is_stored(stock, site):
    stock.config["project"]["runtime"] = False
    stock.run("deploy")
    with running(Postgresql) as database:
        for skus in ((1, 2), (2, 3)):
            site.routes["/shop"] = page(*skus)
            [run] = stock.json("run", "stock", "--changes", database.url)["runs"]
        assert [row["change"] for row in database.rows("stock_changes")] == ["added"] * 3
    assert run["changes"]["unconfirmed"] == 1
    assert PASSWORD not in fleet_of(stock).store.runs.find(run["id"]).dump()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["walk", "--changes", "c.jsonl"], "needs `unique`"),
        (["stock", "--changes", "c.jsonl", "-o", "c.jsonl"], "both name"),
        (["stock", "--changes", "c.jsonl", "--key", "sku"], "are for -o"),
        (["stock", "--changes", "mine.jsonl"], "no run wrote"),
        (["stock", "--changes", "c.txt"], "--changes does not say which format"),
        (["stock", "--detach", "--changes", "postgresql://me:hush@127.0.0.1:1/a"], "password"),
    ],
)
def test_what_could_not_be_written_is_refused_before_any_crawl(stock, options, said):
    Path("mine.jsonl").write_text("{}\n")
    assert said in stock.run("run", *options, exit=2, columns=200).stderr
    assert stock.json("runs")["runs"] == []
