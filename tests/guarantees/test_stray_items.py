"""Items that `scrapy crawl` gives, and that a run could easily lose or send elsewhere."""

import json

import pytest
import redis

from fleet.local.servers import free_port
from tests.support.runs import Run
from tests.support.waiting import wait_for

KEYS = ("publishing:items", "even", "odd")


def urls(items):
    return sorted(item["url"] for item in items)


def rows(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def take_lists(rig):
    """Those that the spider `publishing` fills, of which one is in another database."""
    with redis.Redis.from_url(elsewhere(rig)) as other:
        lists = {key: sorted(rig.redis.lpop(key, 10_000) or []) for key in KEYS}
        return lists, sorted(other.lpop("copies", 10_000) or [])


def elsewhere(rig):
    return rig.redis_url.removesuffix("/0") + "/1"


def kill_midway(rig, site, run, ready):
    run.start()
    wait_for(lambda: site.waiting and ready())
    rig.kill_workers(*rig.config["hosts"])
    site.release()
    run.wait()


@pytest.mark.slow
def test_a_jobdir_carries_nothing_over_to_another_attempt_or_run(plain, site, tmp_path):
    plain.keep_hosts("a")
    site.grow(60)
    options = ("-a", f"url={site.seed}", "-s", f"JOBDIR={tmp_path / 'job'}")
    expected = plain.scrapy_crawl("resumable", *options)
    left_by_scrapy = set((tmp_path / "job").rglob("*"))
    site.hold_after(len(site.requests) + 20)
    run = Run(plain, "resumable", "--retries=1", *options, "-o", out := tmp_path / "out.jsonl")
    kill_midway(plain, site, run, lambda: True)

    assert urls(rows(out)) == urls(expected) == site.pages
    assert sorted(row["number"] for row in rows(out)) == list(range(1, 61))
    wait_for(lambda: not plain.pids("a"))
    left = set((tmp_path / "job").rglob("*")) - left_by_scrapy
    assert {path.name for path in left} == {"fleet-jobs", ".in-use"}


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_items_that_are_sent_as_the_spider_closes(plain, site, tmp_path, workers):
    site.grow(4)
    out = tmp_path / "out.jsonl"
    run = Run(plain, "closing", f"--workers={workers}", "-o", out, url=site.seed)
    assert "unclaimed" not in run.wait().counters
    assert urls(rows(out)) == ["close_spider()", "closed()", *site.pages]


@pytest.mark.slow
def test_a_page_whose_errback_gives_a_row_has_not_failed(plain, site):
    with_rows = [*(f"{site.url}/row{n}" for n in range(3)), f"http://127.0.0.1:{free_port()}/row"]
    logged, raised = f"{site.url}/logged", f"{site.url}/row-and-raise"
    settings = {"RETRY_ENABLED": "0", "ROBOTSTXT_OBEY": "0"}
    run = Run(plain, "checker", urls=" ".join([*with_rows, logged, raised]), settings=settings)
    counts = run.wait()

    assert (run.result["outcome"], counts.succeeded) == ("done", 4)
    assert run.crawled == sorted([*with_rows, raised])
    assert {url: f.retryable for url, f in run.failures.items()} == {logged: True, raised: True}


def test_a_run_fills_the_lists_of_a_redis_pipeline(lab, site):
    site.grow(30)
    options = ("-a", f"url={site.seed}", "-a", f"elsewhere={elsewhere(lab)}")
    expected = lab.scrapy_crawl(
        "publishing", *options, f"-sREDIS_URL={lab.redis_url}", "-sREDIS_PARAMS={}"
    )
    lists = take_lists(lab)
    assert len(lists[0]["publishing:items"]) == len(lists[1]) == 60

    lab.run("run", "publishing", *options)
    assert take_lists(lab) == lists
    kept = lab.run("items", "publishing", "--run", "last").stdout
    assert urls(map(json.loads, kept.splitlines())) == urls(expected)


@pytest.mark.slow
@pytest.mark.parametrize("option", ["--retries=1", "--workers=2"])
def test_a_death_repeats_nothing_in_those_lists(lab, site, tmp_path, option):
    lab.keep_hosts("a")
    site.grow(30)
    site.hold_after(12)
    arguments = {"url": site.seed, "elsewhere": elsewhere(lab)}
    out, settings = tmp_path / "out.jsonl", {"FLEET_LEASE_SECONDS": "2"}
    run = Run(lab, "publishing", option, "-o", out, settings=settings, **arguments)
    kill_midway(lab, site, run, lambda: lab.redis.llen("publishing:items") >= 10)

    expected = sorted([*site.pages, *["on every page"] * 30])
    assert [line.decode() for line in take_lists(lab)[0]["publishing:items"]] == expected
    assert urls(rows(out)) == expected
    wait_for(lambda: not lab.redis.keys("*deliver*"))


@pytest.mark.slow
def test_a_trial_leaves_those_lists_alone(lab, site):
    options = ("-a", f"url={site.seed}", "-a", f"elsewhere={elsewhere(lab)}")
    assert len(lab.json("try", "publishing", "--pipelines", *options)["items"]) == 2
    assert take_lists(lab) == ({key: [] for key in KEYS}, [])
    assert not lab.redis.keys("*deliver*")


@pytest.mark.slow
def test_a_copy_of_those_items_is_pruned_and_a_key_that_is_no_list_is_named(lab, site):
    lab.config["project"]["keep_runs"] = 1
    lab.run("run", "tree", "--url", site.seed)
    lab.redis.set("tree:items", "theirs")
    failed = lab.run("run", "tree", "--url", site.seed, exit=1, columns=200)
    assert "tree:items is a string" in failed.output
    assert [run["outcome"] for run in lab.json("runs", exit=None)["runs"]] == ["failed"]
    assert lab.redis.get("tree:items") == b"theirs"
