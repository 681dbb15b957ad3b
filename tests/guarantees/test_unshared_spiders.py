"""`--workers` never changes the data. See the spiders in stateful.py."""

import json
import os
import signal
import sqlite3
from contextlib import closing

import pytest

from tests.support.findings import codes, said
from tests.support.runs import Run
from tests.support.servers import host_lets_start_allow_domains
from tests.support.site import links
from tests.support.waiting import wait_for

slow = pytest.mark.slow
widens = pytest.mark.skipif(not host_lets_start_allow_domains(), reason="Scrapy would not widen")


@pytest.fixture
def arguments(site, tmp_path):
    site.grow(21, children=0)
    site.routes = {"/1?a=1&b=2": links(), "/1?b=2&a=1": links()}
    return {"site": site.url, "file": tmp_path / "rows.jl"}


def flags(arguments):
    return [word for name, value in arguments.items() for word in ("-a", f"{name}={value}")]


def tally(items):
    return sorted(json.dumps(item, sort_keys=True) for item in items)


def rows_in(file):
    return tally(map(json.loads, file.read_text().splitlines()))


@pytest.mark.parametrize(
    ("spider", "reason"),
    [
        ("deduplicated", "changes DropsSeenIds.ids_seen, and plain/spiders/stateful.py:"),
        ("gathering", "several requests carry one 'parts' in meta or cb_kwargs"),
        pytest.param("filed", "writes a file anew", marks=slow),
        pytest.param("converting", "changes Converting.rate", marks=slow),
        pytest.param("pager", "changes Pager.number", marks=slow),
        pytest.param("widening", "changes Widening.allowed_domains", marks=[slow, widens]),
        pytest.param("summing", "spider_idle handler", marks=slow),
        pytest.param("methodical", "meta['then'] holds a method", marks=slow),
        pytest.param("verbatim", None, marks=slow),
        ("harmless", None),
    ],
)
def test_a_run_gives_what_scrapy_crawl_gives(plain, arguments, tmp_path, spider, reason):
    own, output = arguments["file"], tmp_path / "out.jsonl"
    expected = tally(plain.scrapy_crawl(spider, *flags(arguments)))
    has_file = own.exists()
    own.unlink(missing_ok=True)

    [run] = plain.json("run", spider, "--workers=2", "-o", output, *flags(arguments))["runs"]
    assert rows_in(output) == expected != []
    assert not has_file or rows_in(own) == expected
    assert (run["outcome"], run["attempts"]) == ("done", 1)
    if reason:
        assert codes(run)[0] == "one-worker"
        assert reason in said(run, "one-worker")
    else:
        assert (run["warnings"], run["hosts"]) == ([], ["a", "b"])


def test_a_finding_in_mid_run_costs_no_retry_and_no_row_and_is_remembered(plain, arguments, site):
    database = plain.folder / "out.db"
    command = ("run", "secretive", "--workers=2", *flags(arguments))
    [run] = plain.json(*command, "-o", database)["runs"]
    with closing(sqlite3.connect(database)) as rows:
        assert rows.execute("SELECT price FROM secretive").fetchall() == [(30,)] * 20
    assert "Secretive.rate changed as it crawled" in said(run, "one-worker")
    assert "share = true under [spiders.secretive]" in said(run, "one-worker")

    site.requests.clear()
    [again] = plain.json(*command)["runs"]
    assert (again["warnings"], site.hits["/0"]) == (run["warnings"], 1)


@slow
def test_share_overrules_a_finding_but_not_what_cannot_be_serialized(plain, arguments):
    plain.config["spiders"] = {name: {"share": True} for name in ("converting", "methodical")}
    command = ("run", "converting", "methodical", "--workers=2", *flags(arguments))
    shared, failed = plain.json(*command, exit=3)["runs"]
    assert (shared["hosts"], shared["items"], shared["warnings"]) == (["a", "b"], 20, [])
    assert (failed["outcome"], "meta['then']" in failed["detail"]) == ("failed", True)


@slow
def test_an_error_in_the_start_requests_fails_a_shared_run(plain, site, tmp_path):
    site.grow(6)
    arguments = {"site": site.url, "pages": 6}
    command = ("run", "long_start", "--workers=2", "-o", tmp_path / "a.jsonl", *flags(arguments))
    plain.run(*command)
    good = (tmp_path / "a.jsonl").read_text()
    [run] = plain.json(*command, "-a", "error=no such file", exit=1)["runs"]
    assert (run["outcome"], run["items"], run["failed"]) == ("failed", 6, 1)
    assert (tmp_path / "a.jsonl").read_text() == good


@pytest.mark.parametrize("retries", [0, pytest.param(1, marks=slow)])
def test_a_death_that_costs_a_pipeline_its_batch_is_no_success(plain, arguments, site, retries):
    site.hold("/20")
    options = ("--workers=2", f"--retries={retries}")
    run = Run(plain, "harmless", *options, settings={"FLEET_LEASE_SECONDS": 2}, **arguments).start()
    wait_for(
        lambda: (counts := run.records.measure()).pages == 20 and len(counts.open_pipelines) == 2
    )
    os.kill(plain.pids("a")[0], signal.SIGKILL)
    site.release()
    run.wait(exit=0 if retries else 3)
    assert run.result["attempts"] == 1 + retries
    assert run.result["may_lack_rows"] == ([] if retries else ["Batches"])
    if not retries:
        assert "Batches may lack rows" in plain.run("wait", "--run", run.id, exit=3).output


def test_unique_holds_for_the_projects_own_pipelines_and_feeds(plain, arguments, tmp_path):
    feed, output = tmp_path / "feed.jl", tmp_path / "out.jsonl"
    settings = {"FEEDS": {str(feed): {"format": "jsonlines"}}}
    plain.config["spiders"]["harmless"] = {"unique": "id", "settings": settings}
    [run] = plain.json("run", "harmless", "--workers=2", "-o", output, *flags(arguments))["runs"]
    expected = tally({"id": str(number), "tags": ["shared"]} for number in range(5))
    assert rows_in(output) == rows_in(feed) == rows_in(arguments["file"]) == expected
    assert (run["items"], run["repeated"]) == (5, 15)
    assert "repeated items from Batches and its feeds" in said(run, "one-worker")

    refused = plain.run("start", "harmless", "--host=a", *flags(arguments), exit=2, columns=300)
    assert "`unique` can't keep repeated items from Batches and its feeds" in refused.stderr


def test_a_spider_with_deltafetch_has_one_worker_and_one_attempt(plain, arguments):
    arguments |= {"pages": 3, "error": "no such file"}
    options = ("--workers=2", "--retries=1", "-s", "DELTAFETCH_ENABLED=1", *flags(arguments))
    [run] = plain.json("run", "long_start", *options, exit=1)["runs"]
    assert "one worker, as scrapy-deltafetch" in said(run, "one-worker")
    assert (run["attempts"], "It is not retried" in run["detail"]) == (1, True)


@slow
def test_doctor_finds_a_run_that_nobody_gives_workers(plain, arguments, site):
    site.hold("/20")
    run = Run(plain, "harmless", "--workers=2", **arguments)
    waiting = plain.spawn("wait", "--run", run.id)
    wait_for(lambda: run.records.measure().pages == 20 and len(plain.pids("a", "b")) == 2)
    waiting.kill()

    def causes():
        findings = plain.json("doctor", "--no-probe", exit=None)["findings"]
        return [finding["cause"] for finding in findings if finding["check"] == "no-workers"]

    assert causes() == []
    plain.kill_workers("a", "b")
    assert wait_for(causes) == [f"Run {run.id} has work left, but no workers."]
