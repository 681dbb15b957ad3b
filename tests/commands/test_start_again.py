"""What `start` does with a crawl that is over, and with a spider that has no crawl to share."""

import pytest

from tests.support.findings import said
from tests.support.waiting import wait_for
from tests.support.web import Reply


def start_and_wait(lab, spider, *options, exit=0):
    return lab.json("start", spider, *options, "--wait", "--timeout", 60, exit=exit)["wait"]


def test_an_ordinary_spider_gets_one_worker_unless_more_are_asked_for(plain, site):
    site.grow(4)
    plain.config["hosts"]["a"] |= {"workers": 2, "groups": ["all"]}
    plain.config["hosts"]["b"]["groups"] = ["all"]
    start = ("start", "walk", "-a", f"url={site.seed}")
    for options in ((), ("--group", "all")):
        assert "`fleet run walk`" in plain.run(*start, *options, exit=2, columns=200).stderr
    plain.run("supervise", "--once")
    assert not site.requests

    started = plain.json(*start, "--host", "a", "--host", "b")
    assert [host["started"] for host in started["hosts"]] == [1, 1]


@pytest.mark.slow
def test_a_crawl_that_does_not_persist_begins_anew_once_it_is_done(lab, site):
    site.grow(40)
    for _ in range(2):
        waited = start_and_wait(lab, "signs_off", "-a", f"seed={site.seed}", "-s", "NAPS=40")
        assert (waited["pages"], lab.pids("a", "b")) == (40, [])
    assert lab.crawled("signs_off") == ["closed()"] * 4 + sorted(site.pages * 2)
    assert [run["pages"] for run in lab.json("runs", "signs_off")["runs"]] == [40, 40]


@pytest.mark.parametrize(
    ("settings", "is_kept"),
    [
        ([], False),
        (["-sSCHEDULER_PERSIST=1"], True),
        pytest.param(
            ["-sSCHEDULER_PERSIST=1", "-sSCHEDULER_FLUSH_ON_START=1"], False, marks=pytest.mark.slow
        ),
    ],
)
def test_the_projects_settings_decide_whether_it_is_kept(lab, site, settings, is_kept):
    lab.keep_hosts("a")
    lab.redis.sadd("tree:dupefilter", "of a crawl that is done")
    lab.redis.hset("fleet:lab:crawl:tree:state", "finished", 1)
    lab.run("start", "tree", "-n", 0, *settings)
    assert lab.redis.exists("tree:dupefilter")  # There is nothing new to crawl yet.
    assert ("stale-dupefilter" in lab.run("doctor", "tree", "--json", exit=None).stdout) == is_kept
    lab.run("start", "tree", "--url", site.seed)
    assert lab.redis.exists("tree:dupefilter") == is_kept


@pytest.mark.slow
def test_a_retry_goes_on_with_the_crawl_and_new_seeds_begin_another(lab, site):
    lab.keep_hosts("a")
    site.grow(6)
    site.routes["/5"] = Reply(status=404)
    start_and_wait(lab, "tree", "--url", site.seed, "--close-when-done")
    site.routes.clear()
    lab.run("retry", "tree")
    assert start_and_wait(lab, "tree", "--close-when-done")["fetched"] == 1
    lab.run("seed", "tree", "--url", site.seed)
    assert start_and_wait(lab, "tree")["fetched"] == 6


@pytest.mark.slow
def test_a_closespider_limit_holds_for_the_crawl_until_the_next_start(lab, site):
    site.grow(200, delay=0.05)
    limit = ("-s", "CLOSESPIDER_PAGECOUNT=25")
    waited = start_and_wait(lab, "tree", "--url", site.seed, *limit)
    assert (waited["outcome"], waited["pages"], len(site.requests)) == ("done", 25, 25)
    lab.run("supervise", "--once")
    assert not lab.pids("a", "b") + lab.jobs("a", "pending") + lab.jobs("b", "pending")
    assert "CLOSESPIDER_PAGECOUNT" in said(lab.spider(), "no-workers")
    assert "fleet start tree" in lab.run("restart", "tree", exit=1).stderr

    assert start_and_wait(lab, "tree")["pages"] == len(set(lab.crawled())) == 50
    assert start_and_wait(lab, "tree", "--url", site.seed)["pages"] == 25
    assert site.hits["/0"] == 2


@pytest.mark.slow
def test_a_crawl_that_reaches_its_error_count_has_failed(lab, site):
    site.routes["/0"] = Reply(b"\1", headers={"Content-Type": "image/png"})
    options = ("--url", site.seed, "-s", "CLOSESPIDER_ERRORCOUNT=1")
    assert start_and_wait(lab, "tree", *options, exit=1)["outcome"] == "failed"
    assert lab.json("runs", "tree", exit=None)["runs"][0]["outcome"] == "failed"


@pytest.mark.slow
def test_without_the_runtime_a_worker_keeps_its_own_limit(plain, site):
    site.grow(500, children=1)
    plain.run("start", "walk", "--host", "a", f"-aurl={site.seed}", "-sCLOSESPIDER_ITEMCOUNT=3")
    wait_for(lambda: not plain.pids("a"))
    assert 3 <= len(site.requests) < 10
