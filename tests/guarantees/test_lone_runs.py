"""A run's lone worker crawls as `scrapy crawl` does, and accounts for it as any worker does."""

import json
import subprocess

import pytest

from tests.support.runs import Run
from tests.support.servers import HOST_PYTHON
from tests.support.site import links
from tests.support.waiting import long_delay, wait_for
from tests.support.web import Reply


def test_closures_and_state_work_and_everything_is_counted(plain, site):
    site.grow(30)
    site.routes["/29"] = Reply(status=404)
    run = Run(plain, "closures", url=site.seed)
    counts = run.wait()

    assert run.crawled == [page for page in site.pages if not page.endswith("/29")]
    assert sorted(item["number"] for item in run.items) == list(range(1, 30))
    assert (counts.pages, counts.succeeded, counts.failed, counts.remaining) == (30, 29, 1, 0)
    assert (run.heartbeat.close_reason, counts.close_reason) == ("finished", None)
    [failure] = run.failures.values()
    assert (failure.reason, failure.retryable) == ("HTTP 404", False)
    assert "can't be serialized" in failure.detail
    [stats] = run.records.stats.by_job().values()
    assert (stats["item_scraped_count"], stats["finish_reason"]) == (29, "finished")
    assert not run.store.spiders.infos()
    assert not plain.redis.keys("*:crawl:closures:*")


def test_a_retry_fetches_only_what_is_missing(plain, site):
    site.grow(12, children=3)
    site.routes = {"/1": Reply(status=404), "/2": Reply("raise")}
    run = Run(plain, "touchy", url=site.seed)
    assert run.wait().failed == 2
    assert run.failures[f"{site.url}/2"].reason == "callback raised ValueError"

    site.routes = {"/4": links("/3", "/10")}
    site.requests.clear()
    run.retry()
    assert run.wait().failed == 0
    assert run.crawled == site.pages
    assert sorted(site.requests) == [*(f"/{n}" for n in (1, 2, 4, 5, 6, 7, 8, 9)), "/robots.txt"]


def test_a_rate_limit_and_a_budget_hold_for_requests_that_stay_in_memory(plain, site):
    site.grow(40)
    plain.config["spiders"]["closures"] = {"rate_limit": 10, "max_pages_per_site": 12}
    times = []
    site.routes = {f"/{n}": lambda got: times.append(got.arrived) or links() for n in range(40)}
    site.routes["/0"] = lambda got: times.append(got.arrived) or links(*site.routes)
    run = Run(plain, "closures", url=site.seed)
    counts = run.wait()

    assert (counts.pages, len(run.items)) == (12, 12)
    assert counts.counters["dropped:max_pages_per_site"] == 28
    assert max(times) - times[0] > 0.9  # The other 11 can't have had a permit before /0 came.


@pytest.mark.slow
def test_its_own_scheduler_orders_the_crawl_up_to_the_page_limit(plain, site):
    site.grow(30, children=29)
    run = Run(plain, "ordered", "--max-pages=5", url=site.seed)
    counts = run.wait()

    assert run.crawled == site.pages[:5]
    assert (counts.close_reason, counts.remaining) == ("page_limit", 25)


@pytest.mark.slow
def test_repeats_start_items_and_idle_handlers_work(plain, site):
    site.routes["/0?idle"] = links()
    run = Run(plain, "persistent", url=site.seed)
    counts = run.wait()

    pages = [url for url in run.crawled if url.startswith("http")]
    assert pages == [*[site.seed] * 4, f"{site.seed}?idle"]
    assert (counts.pages, counts.counters.get("unclaimed")) == (5, None)


@pytest.mark.slow
def test_close_spider_is_a_reason_and_no_failure(plain, site):
    site.routes["/0"] = Reply("close")
    run = Run(plain, "touchy", url=site.seed)
    counts = run.wait()
    assert (counts.close_reason, counts.succeeded, counts.failed) == ("seen enough", 1, 0)


@pytest.mark.slow
def test_an_error_in_the_start_requests_is_listed(plain, site):
    run = Run(plain, "long_start", site=site.url, pages="1", error="no such file")
    assert run.wait(exit=1).succeeded == 1
    assert run.failures["start()"].reason == "start raised OSError"


@pytest.mark.slow
def test_a_feed_keeps_its_name_and_its_items_are_only_counted(plain, site, tmp_path):
    site.grow(7)
    site.routes["/6"] = Reply(status=404)
    feeds = json.dumps({str(tmp_path / "out.jsonl"): {"format": "jsonlines", "overwrite": True}})
    run = Run(plain, "walk", settings={"FEEDS": feeds}, url=site.seed)
    assert (run.wait().counters["items"], run.items) == (6, [])

    site.routes.clear()
    run.retry()
    assert run.wait().counters["items"] == 7
    rows = [len(file.read_text().splitlines()) for file in sorted(tmp_path.glob("out*.jsonl"))]
    assert rows == [1, 6]


@pytest.mark.slow
def test_a_stop_leaves_no_reason_and_says_what_is_left(plain, site):
    site.grow(60, children=59)
    settings = {"DOWNLOAD_DELAY": str(long_delay()), "ROBOTSTXT_OBEY": "0"}
    run = Run(plain, "walk", settings=settings, url=site.seed).start()
    wait_for(lambda: run.items)
    plain.run("stop", "--run", run.id)
    counts = run.wait(exit=1)

    assert (run.heartbeat.close_reason, counts.close_reason) == ("shutdown", None)
    assert counts.pages == 1
    assert counts.pages + run.store.runs.get([run.id])[run.id].remaining == 60


@pytest.mark.slow
def test_a_worker_whose_results_redis_lost_fails(plain, site):
    site.grow(3)
    site.hold("/1")
    run = Run(plain, "walk", url=site.seed).start()
    wait_for(lambda: run.items)
    plain.redis.delete(*plain.redis.keys(f"{run.names.prefix}*"))
    wait_for(lambda: run.heartbeat.error)
    site.release()
    run.wait(exit=1)
    assert "lost some of this run's results" in run.heartbeat.error


@pytest.mark.slow
def test_a_ban_rests_the_site_and_loses_no_closure(plain, site):
    site.grow(6)
    replies = iter([Reply("captcha")])
    site.routes["/3"] = lambda _: next(replies, links())
    plain.config["spiders"]["closures"] = {"ban": {"text": ["captcha"]}}
    run = Run(plain, "closures", url=site.seed)
    counts = run.wait()
    assert (run.crawled, counts.failed, site.hits["/3"]) == (site.pages, 0, 2)


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({}, id="redis queue"),
        pytest.param(
            {
                "SCHEDULER": "scrapy.core.scheduler.Scheduler",
                "DUPEFILTER_CLASS": "scrapy.dupefilters.RFPDupeFilter",
                "REDIS_START_URLS_AS_SET": "1",
            },
            id="queue in memory",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_redis_spider_takes_the_runs_seeds_and_closes(lab, site, settings):
    site.grow(20)
    lab.redis.rpush("tree:start_urls", f"{site.url}/not-for-the-run")
    run = Run(lab, "tree", "--url", site.seed, settings=settings)
    counts = run.wait()

    assert (run.crawled, counts.pages, run.heartbeat.close_reason) == (site.pages, 20, "finished")
    assert sorted(lab.redis.keys("tree:*")) == [b"tree:items", b"tree:start_urls"]
    assert lab.crawled() == site.pages


@pytest.mark.slow
def test_without_the_runtime_a_run_still_ends_and_counts(rig, site):
    site.grow(6)
    rig.config["project"]["runtime"] = False
    rig.run("deploy")
    run = Run(rig, "tree", "--url", site.seed)
    assert (run.wait().all_pages, run.crawled) == (6, site.pages)


def test_an_annotation_may_name_what_only_type_checkers_import(plain, site):
    if subprocess.call([HOST_PYTHON, "-c", "import sys; sys.exit(sys.version_info < (3, 14))"]):
        pytest.skip("It needs hosts with Python 3.14, as scripts/matrix has")
    source = (plain.project / "plain/spiders/walk.py").read_text()
    plain.write("plain/spiders/walk.py", source.replace("url, **", "url: Missing, **"))
    plain.run("deploy")
    run = Run(plain, "walk", url=site.seed)
    assert (run.wait().failed, run.crawled) == (0, site.pages)
