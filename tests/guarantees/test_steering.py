"""Watching a running crawl's sites, and steering it."""

from tests.support.waiting import wait_for


def test_a_shrinking_queue_has_an_estimate(lab, site):
    lab.keep_hosts("a")
    site.size, site.children = 600, 600
    lab.config["spiders"]["tree"] = {"rate_limit": 10}
    lab.start("tree", "--url", site.seed)
    assert lab.spider()["seconds_left"] is None
    assert 30 < wait_for(lambda: lab.spider()["seconds_left"]) < 300
    assert " left" in lab.run("status", "tree").stdout
    assert "which will take about" in lab.run("wait", "tree", "--timeout", 0, exit=4).stdout
    lab.run("stop", "tree")
    assert lab.spider()["seconds_left"] is None
