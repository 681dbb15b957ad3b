"""An ordinary spider, unedited, on several workers."""

import pytest

from tests.support.findings import said
from tests.support.runs import Run
from tests.support.site import links
from tests.support.waiting import wait_for
from tests.support.web import Reply


def test_workers_share_an_ordinary_spider_and_close_when_it_is_done(plain, site):
    site.grow(40)
    site.hold("/0")
    run = Run(plain, "walk", "--workers=2", url=site.seed).start()
    wait_for(lambda: len(run.records.lease_deadlines()) == 2)
    site.release()
    counts = run.wait()

    assert (run.crawled, counts.pages, counts.close_reason) == (site.pages, 40, None)
    assert site.hits["/0"] == 1
    assert run.info.warnings == []
    assert sum(s.get("item_scraped_count", 0) for s in run.records.stats.by_job().values()) == 40


@pytest.mark.slow
def test_a_death_loses_and_repeats_no_item(plain, site):
    site.grow(60)
    site.hold_after(20)
    arguments = {"site": site.url, "pages": "60", "settings": {"FLEET_LEASE_SECONDS": "2"}}
    run = Run(plain, "long_start", "--workers=2", **arguments).start()
    wait_for(lambda: site.waiting)
    plain.kill_workers("a", "b")
    site.release()
    run.wait()
    assert run.crawled == site.pages


@pytest.mark.slow
def test_the_projects_fingerprints_are_used(plain, site):
    site.routes = {"/0": links("/1?a", "/1?b"), "/1?a": links(), "/1?b": links(), "/1": links()}
    run = Run(plain, "queryless", "--workers=2", url=site.seed)
    assert run.wait().pages == 2


@pytest.mark.slow
def test_close_spider_closes_every_worker(plain, site):
    site.grow(2000, delay=0.05)
    site.routes["/7"] = Reply("close")
    run = Run(plain, "touchy", "--workers=2", url=site.seed)
    counts = run.wait()
    assert (counts.close_reason, counts.failed) == ("seen enough", 0)
    assert counts.pages < 1000


@pytest.mark.parametrize(
    ("limit", "value", "most_pages"),
    [
        ("pagecount", 25, 25),
        # With what it prefetches, each worker can have 46 requests in flight.
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [("itemcount", 25, 117), ("errorcount", 10, 103), ("timeout", 10, 1000)]
        ),
    ],
)
def test_closespider_settings_hold_for_the_whole_run(plain, site, limit, value, most_pages):
    site.grow(3000, delay=0.5 if limit == "timeout" else 0.1)
    if limit == "errorcount":
        site.routes = {f"/{n}": Reply("raise") for n in range(1, 200)}
        site.routes["/0"] = links(*site.routes)
    settings = {f"CLOSESPIDER_{limit.upper()}": value}
    run = Run(plain, "touchy", "--workers=2", settings=settings, url=site.seed)
    counts = run.wait(exit=int(limit == "errorcount"))
    assert counts.close_reason == f"closespider_{limit}"
    assert value <= counts.pages <= most_pages


@pytest.mark.slow
def test_equal_unfiltered_requests_are_all_fetched(plain, site):
    plain.config["spiders"]["persistent"] = {"share": True}
    site.routes["/0?idle"] = links()
    run = Run(plain, "persistent", "--workers=2", url=site.seed)
    run.wait()
    assert run.crawled.count(site.seed) == 4


@pytest.mark.parametrize(
    ("spider", "cause"),
    [
        pytest.param("closures", "changes Closures.count", marks=pytest.mark.slow),
        pytest.param("ordered", "its own scheduler, Alphabetical", marks=pytest.mark.slow),
    ],
)
def test_a_spider_that_cannot_be_shared_runs_on_one_worker(plain, site, spider, cause):
    site.grow(6)
    run = Run(plain, spider, "--workers=2", url=site.seed)
    run.wait()
    assert cause in said(run.result, "one-worker")
    assert (run.result["outcome"], run.result["items"], len(run.result["hosts"])) == ("done", 6, 1)
