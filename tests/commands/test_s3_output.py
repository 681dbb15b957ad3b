"""Runs whose output is in S3."""

import random

import pytest

from fleet import Fleet
from fleet.outputs.bucket import Bucket
from fleet.outputs.s3 import S3Object
from tests.commands import test_changes, test_files
from tests.commands.test_run import last, walk
from tests.commands.test_supervisor import come_due, once
from tests.support import s3_folder
from tests.support.waiting import wait_for
from tests.support.web import Reply

folder, album, stock = s3_folder.folder, test_files.album, test_changes.stock


def urls_in(folder, name):
    return sorted(row["url"] for row in folder.rows(name))


def test_another_process_finishes_it_and_retry_adds_to_it(plain, site, folder, tmp_path):
    site.grow(8)
    site.routes["/1"] = Reply(status=404)
    site.hold("/5")
    command = (*walk(site), "-a", "q=a %41#", "-o", folder.url + "{q}/{spider}.csv")
    first = plain.spawn(*command, cwd=tmp_path)
    wait_for(lambda: len(folder.names()) > 1)
    first.kill()
    first.wait()
    for lock in plain.redis.keys("*lock*"):  # In place of waiting for them to expire.
        plain.redis.delete(lock)
    assert all(name.startswith("a %41#/_walk.csv.fleet-run-") for name in folder.names())
    assert "has yet to write" in plain.run(*command, "-a", "x=1", exit=2, columns=300).stderr
    site.release()
    ran = plain.json(*command)  # From another folder.
    assert (ran["joined"], ran["runs"][0]["output"]) == (1, folder.url + "a %41#/walk.csv")

    del site.routes["/1"]
    plain.run("retry", "--run", "last")
    plain.run("wait", "--run", "last")
    assert (urls_in(folder, "a %41#/walk.csv"), len(folder.names())) == (site.pages, 1)
    secret = folder.variables["AWS_SECRET_ACCESS_KEY"].encode()
    assert secret not in plain.redis.get(f"fleet:{plain.name}:run:{last(plain)['id']}")


def test_nothing_is_crawled_for_a_bucket_that_is_not_there(plain, site, folder):
    assert "NoSuchBucket" in plain.run(*walk(site), "-o", "s3://nowhere/a.csv", exit=1).stderr
    assert (plain.json("runs")["runs"], site.requests) == ([], [])


@pytest.mark.slow
def test_a_slow_run_makes_few_objects_and_outlasts_an_outage(plain, site, folder, monkeypatch):
    def put(self, key, data):
        if data and len(refused) < 2:
            refused.append(key)
            with self._doing("write to"):
                raise OSError("down")
        batches.append(bool(data))
        real_put(self, key, data)

    refused, batches, real_put = [], [], Bucket.put
    monkeypatch.setattr(Bucket, "put", put)
    monkeypatch.setattr(S3Object, "gather_seconds", 3600)
    monkeypatch.setattr("fleet.runs.writer._RETRY_SECONDS", 0)
    site.grow(12, children=1, delay=0.3)
    told = plain.run(*walk(site), "-o", f"{folder.url}a.jsonl", exit=None).stderr
    for _ in range(2):  # If the run had ended by then, the command gave up.
        plain.run("wait", "--run", "last", exit=None)
    assert "Cannot write to the bucket" in told
    assert (urls_in(folder, "a.jsonl"), folder.names()) == (site.pages, ["a.jsonl"])
    assert sum(batches) <= 3


@pytest.mark.slow
def test_the_supervisor_writes_detached_runs_and_schedules(plain, site, folder):
    site.grow(4)
    daily = {"command": "run", "spider": "walk", "cron": "* * * * *"}
    args = {"url": site.seed, "since": "{last_success}"}
    output = folder.url + "{date:%Y}/day.jsonl"
    plain.config["schedules"] = {"daily": daily | {"args": args, "output": output}}
    once(plain)
    come_due(plain)
    plain.run(*walk(site), "--detach", "-o", f"{folder.url}ci.json")
    supervisor = plain.spawn("supervise")
    runs = Fleet.load(plain.inventory).store.runs
    wait_for(lambda: sum(not run.owes_output for run in runs.latest()) >= 2)
    supervisor.kill()
    day, detached = (name for name in folder.names() if "_" not in name)
    assert urls_in(folder, detached) == sorted(set(urls_in(folder, day))) == site.pages


@pytest.mark.slow
def test_a_broken_run_is_repeated_and_the_days_object_is_continued(plain, site, folder):
    site.grow(3)
    since = "since={last_success:%s}"
    command = (*walk(site), "-a", since, "-o", folder.url + "{date:%Y}.jsonl")
    site.routes["/0"] = Reply(status=404)
    plain.run(*command, exit=1)
    assert folder.names() == []
    del site.routes["/0"]
    plain.run("run", "--broken")
    plain.run(*command)
    [name] = folder.names()
    assert urls_in(folder, name) == sorted(site.pages * 2)


@pytest.mark.slow
def test_three_nights_of_items_and_changes(stock, site, folder):
    def night(changes, *skus):
        site.routes["/shop"] = test_changes.page(*skus)
        stock.run("run", "stock", "-o", f"{folder.url}a.parquet", "--changes", folder.url + changes)
        assert [row["sku"] for row in folder.rows("a.parquet")] == list(skus)

    night("{date:%Y}.jsonl", 1, 2)
    night("{date:%Y}.jsonl", 2, 3)
    night("none.csv", 2, 3)
    dated, *others = folder.names()
    assert others == ["a.parquet", "none.csv"]
    changes = [(row["change"], row["item"]["sku"]) for row in folder.rows(dated)]
    assert sorted(changes) == [("added", 1), ("added", 2), ("added", 3), ("removed", 1)]
    assert folder.get("none.csv") == b"change,item,before\r\n"


@pytest.mark.slow
def test_changes_never_go_to_a_namesake_of_their_bucket(stock, site, folder, monkeypatch):
    site.routes |= {"/shop": test_changes.page(1, links=["/bad"]), "/bad": Reply(status=404)}
    stock.config["spiders"]["stock"]["expect"] = {"min_items": 2}
    [run] = stock.json("run", "stock", "--changes", f"{folder.url}c.jsonl", exit=5)["runs"]
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
        for command in ("runs --accept ID", "retry --run ID", "run --broken"):
            result = stock.run(*command.replace("ID", run["id"]).split(), exit=None, columns=400)
            assert result.exit_code
            assert "this machine would write to http://127.0.0.1:1" in result.output
    stock.run("runs", "--accept", run["id"])
    assert [row["change"] for row in folder.rows("c.jsonl")] == ["added"]
    assert folder.names() == ["c.jsonl"]


@pytest.mark.slow
def test_downloaded_files_arrive_beside_the_object(album, site, folder):
    spider = test_files.publish(site, 4)
    site.routes["/3.pdf"] = Reply(random.randbytes(700_000))
    album.scrapy_crawl(*spider)
    told = album.run("run", *spider, "-o", f"{folder.url}a.jsonl", columns=300).stdout
    files = {name: folder.get(name) for name in folder.names() if name != "a.jsonl"}
    assert (files, len(files)) == (test_files.files_in(album.copy), 3 * 4)
    assert f"Downloaded files are in {folder.url}media/papers" in told
    test_files.assert_storage_is_empty(album)
