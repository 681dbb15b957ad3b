"""Projects that store items with pipelines and feeds of their own."""

import bz2
import csv
import gzip
import json
import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.findings import codes, said
from tests.support.site import links
from tests.support.waiting import wait_for

SHORT_LEASE = ("-s", "FLEET_LEASE_SECONDS=6")  # Load alone must not end it.
DIED = "died with its pipelines open"


def kill_one_in_mid_crawl(lab, site, spider, *options):
    site.grow(200, children=20)
    site.hold_after(60)
    started = lab.json("start", spider, *options, *SHORT_LEASE)
    wait_for(lambda: len(site.waiting) == 16 and lab.spider(spider)["pages"] == 60)
    assert lab.spider(spider)["warnings"] == []
    lab.kill_workers("a")
    site.release()
    return started


def rows_in_databases(folder):
    for file in folder.glob("*.db"):
        with closing(sqlite3.connect(file)) as db:
            yield from (url for (url,) in db.execute("SELECT url FROM pages"))


@pytest.mark.slow
def test_keep_items_has_what_a_killed_workers_pipeline_lost(lab, site, tmp_path):
    lab.config["spiders"]["batching"] = {"keep_items": True}
    args = ("-a", f"seed={site.seed}", "-a", f"folder={tmp_path}")
    kill_one_in_mid_crawl(lab, site, "batching", *args)
    waited = lab.json("wait", "batching", "--timeout", 60, exit=3)
    lab.run("stop")

    items = [json.loads(line) for line in lab.run("items", "batching").stdout.splitlines()]
    assert sorted(item["url"] for item in items) == [*site.pages, "start()"]
    assert {"url": "start()", "raw": "café", "path": "x"} in items
    assert waited["items"] == 201
    assert set(rows_in_databases(tmp_path)) <= {item["url"] for item in items}

    # The worker that was stopped is not counted.
    [warning] = lab.spider("batching")["warnings"]
    assert (codes(waited), waited["warnings"]) == (["may-lack-rows"], [warning])
    assert f"Batches may lack rows, as a worker {DIED}" in warning
    assert waited["may_lack_rows"] == ["Batches"]
    assert "keep_items" in warning
    jobs = {job["host"]: job["reason"] for job in lab.json("jobs", "batching")["jobs"][:2]}
    assert all(words in jobs["a"] for words in (DIED, "Batches", "With keep_items"))
    assert jobs["b"] is None
    lab.run("reset", "batching", "--yes")
    assert lab.spider("batching")["warnings"] == []


def test_each_worker_has_its_own_feeds_and_a_kill_loses_no_row(lab, site, tmp_path):
    options = ("--url", site.seed, "-s", f"FOLDER={tmp_path}")
    started = kill_one_in_mid_crawl(lab, site, "feeding", *options)
    # With `overwrite`, the replacement would empty the dead worker's files if it had their names.
    again = lab.run("start", "feeding", columns=300).stdout
    waited = lab.json("wait", "feeding", "--timeout", 60)
    assert (waited["items"], waited["warnings"]) == (200, [])
    assert (lab.spider("feeding")["items"], lab.spider("feeding")["items_total"]) == (200, 200)
    assert "keep_items" in lab.run("items", "feeding").stderr
    assert "keep_items" in lab.run("items", "feeding", "--drain", "-o", "x.jl", exit=2).stderr
    lab.kill_workers("a", "b")

    for pattern, open_file, parse in [
        ("out-*.jsonl", open, lambda lines: map(json.loads, lines)),
        ("part*.jl", open, lambda lines: map(json.loads, lines)),
        ("old-*.csv", open, csv.DictReader),
        ("out-*.jsonl.gz", gzip.open, lambda lines: map(json.loads, lines)),
        ("out-*.jsonl.bz2", bz2.open, lambda lines: map(json.loads, lines)),
        ("out-*.jsonl.xz", lzma.open, lambda lines: map(json.loads, lines)),
    ]:
        urls = set()
        for path in tmp_path.glob(pattern):
            with open_file(path, "rt") as file:
                urls |= {row["url"] for row in parse(file)}
        assert sorted(urls) == site.pages, pattern
    named = {(f["host"], f["uri"]) for f in started["feeds"] if f["uri"].endswith(".jsonl")}
    assert named == {(f["host"], f"{tmp_path}/out-{f['job'][-8:]}.jsonl") for f in started["feeds"]}
    assert len(named) == 2
    assert all(f"{host}: {uri}" in again for host, uri in named if host == "b")


def test_a_lone_worker_keeps_the_name_of_its_feed_and_its_successor_does_not(lab, site, tmp_path):
    site.grow(3)
    lab.keep_hosts("a")
    lab.run("start", "feeding", "--url", site.seed, "-s", f"FOLDER={tmp_path}", "--wait")
    lab.run("stop")
    successor = lab.json("start", "feeding")["feeds"][0]["job"]

    rows = {path.name: len(path.read_text().splitlines()) for path in tmp_path.glob("out*.jsonl")}
    assert rows.pop("out.jsonl") == 3
    assert set(rows) <= {f"out-{successor[-8:]}.jsonl"}


def test_a_row_that_a_feed_refuses_and_a_failure_to_close_are_reported(lab, site, tmp_path):
    site.grow(4)
    lab.keep_hosts("a")
    lab.config["spiders"]["unwritable"] = {
        "settings": {"FEEDS": {f"{tmp_path}/out.jl": {"format": "jl"}}}
    }
    lab.run("start", "unwritable", "--url", site.seed)
    wait_for(lambda: lab.spider("unwritable")["pages"] == 4)
    lab.run("stop")

    assert len((tmp_path / "out.jl").read_text().splitlines()) == 3
    listed = lab.run("failed", "unwritable", "--json").stdout
    assert "feed raised TypeError" in listed
    assert f"{site.url}/2" in listed
    assert codes(lab.spider("unwritable")) == ["may-lack-rows"]
    reason = lab.json("jobs", "unwritable")["jobs"][0]["reason"]
    assert "met an error as it closed, so FailsToClose may lack rows" in reason


@pytest.mark.slow
def test_items_are_counted_once_when_start_runs_again(lab, site):
    site.grow(4, children=0)
    site.routes["/poll"] = links()
    lab.config["spiders"]["from_long_start"] = {"settings": {"ITEM_PIPELINES": {}}}
    lab.keep_hosts("a")
    lab.run("start", "from_long_start", "-a", f"site={site.url}", "-a", "pages=4")
    wait_for(lambda: lab.spider("from_long_start")["items"] == 3)
    lab.kill_workers("a")
    lab.redis.set("gate:open", 1)
    assert lab.json("start", "from_long_start", "--wait", "--timeout", 60)["wait"]["items"] == 5

    lab.config["spiders"]["from_long_start"]["keep_items"] = True
    status = lab.spider("from_long_start")
    assert "without keep_items. `fleet restart from_long_start`" in said(status, "older-settings")
    assert said(status, "items-not-kept").startswith("5 item(s)")
    lab.run("restart", "from_long_start")
    assert codes(lab.spider("from_long_start")) == ["items-not-kept"]


@pytest.mark.slow
def test_keep_items_without_the_runtime(rig, site):
    site.grow(12)
    rig.keep_hosts("a")
    rig.config["project"]["runtime"] = False
    rig.config["spiders"]["tree"] = {"keep_items": True, "settings": {"ITEM_PIPELINES": {}}}
    rig.run("deploy")
    said = rig.run("start", "tree", "--url", site.seed, columns=300).stderr
    assert "keep_items stores its items, but not exactly once" in said
    rig.await_items(12)
    rig.run("stop")
    assert rig.crawled() == site.pages


@pytest.mark.slow
def test_a_cache_outlives_its_release_and_what_is_unshared_or_off_is_named(rig, site, servers):
    rig.keep_hosts()
    rig.add_host(host := servers.host("a"))
    host.log.with_name("scrapy.cfg").unlink()  # A stock host has none.
    rig.config["spiders"]["caching"] = {"keep_items": True}  # Beside a RedisPipeline.
    crawl = ("start", "caching", "--url", site.seed, "--fresh", "--close-when-done", "--wait")
    for release in (1, 2):
        rig.append("lab/settings.py", f"RELEASE = {release}")
        rig.run("deploy")
        told = rig.run(*crawl, columns=300).stderr
        wait_for(lambda: not rig.pids("a"))
    first, second = rig.items("caching")
    assert (first["cached"], second["cached"], site.hits) == (False, True, {"/0": 1})
    assert first["folder"] == second["folder"]
    assert Path(first["folder"]).parent.name == f"{rig.name}.fleet-data"

    [off] = [line for line in told.splitlines() if "switched itself off on a" in line]
    assert "FeedExporter" in off

    found = rig.json("doctor", "caching")
    assert "FeedExporter" in said(found, "output-off")
    assert all(text in said(found, "component-off") for text in ("ItemMonitor", "needs a webhook"))
    findings = found["findings"]
    unshared = [(f["check"], f["cause"]) for f in findings if f["check"].startswith("per-")]
    assert [check for check, _ in unshared] == ["per-host", "per-worker", "per-host"]
    names = ("HTTPCACHE_ENABLED", "ItemMonitor", "FILES_STORE")
    assert all(name in cause for name, (_, cause) in zip(names, unshared, strict=True))
