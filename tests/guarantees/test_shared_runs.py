"""An ordinary spider, unedited, on several workers."""

import pytest

from tests.support.run_jobs import Attempt
from tests.support.site import links
from tests.support.waiting import wait_for
from tests.support.web import Reply


def test_workers_share_an_ordinary_spider_and_close_when_it_is_done(plain, site):
    site.grow(40)
    site.hold("/0")
    run = Attempt(plain, "walk", shared=True, url=site.seed).start("a", "b")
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
    run = Attempt(plain, "long_start", shared=True, **arguments).start()
    wait_for(lambda: site.waiting)
    plain.kill_workers("a")
    site.release()
    run.jobs.clear()
    run.start("b").wait()
    assert run.crawled == site.pages


@pytest.mark.slow
def test_the_projects_fingerprints_are_used(plain, site):
    site.routes = {"/0": links("/1?a", "/1?b"), "/1?a": links(), "/1?b": links(), "/1": links()}
    run = Attempt(plain, "queryless", shared=True, url=site.seed).start()
    assert run.wait().pages == 2


@pytest.mark.slow
def test_close_spider_closes_every_worker(plain, site):
    site.grow(2000, delay=0.05)
    site.routes["/7"] = Reply("close")
    run = Attempt(plain, "touchy", shared=True, url=site.seed).start("a", "b")
    counts = run.wait()
    assert (counts.close_reason, counts.failed) == ("seen enough", 0)
    assert counts.pages < 1000


@pytest.mark.parametrize(
    ("spider", "cause"),
    [
        ("closures", "can't be serialized"),
        pytest.param("ordered", "its own scheduler, Alphabetical", marks=pytest.mark.slow),
    ],
)
def test_a_spider_that_cannot_be_shared_is_told_why(plain, site, spider, cause):
    site.grow(6)
    run = Attempt(plain, spider, shared=True, url=site.seed).start()
    counts = run.wait()
    assert cause in counts.refusal
    assert "or run it on one worker" in counts.refusal
    assert (run.heartbeat.close_reason, counts.close_reason) == ("refused", None)
