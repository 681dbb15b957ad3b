"""Every shortcut must crawl the same pages as plain Scrapy-Redis."""

import os
import subprocess

import pytest

from tests.support.servers import HOST_PYTHON
from tests.support.site import links
from tests.support.waiting import wait_for

# /3 links back to /1. /far is first found too deep, through /3, and then within reach, on /late.
PAGES = {
    "/0": ["/1", "/late"],
    "/1": ["/2", "/1"],
    "/2": ["/3", "/1#fragment"],
    "/3": ["/1", "/far"],
    "/late": ["/far"],
    "/far": [],
    "/1?again": [],
}
ORDINARY = ["/0", "/1", "/2", "/3", "/far", "/late"]


def crawl_plainly(lab, site, spider, settings):
    lab.redis.rpush(f"{spider}:start_urls", site.seed)
    settings = [*settings, f"REDIS_URL={lab.redis_url}", "MAX_IDLE_TIME_BEFORE_CLOSE=-1"]
    command = [HOST_PYTHON, "-m", "scrapy", "crawl", spider, *(f"-s{s}" for s in settings)]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    subprocess.run(command, cwd=lab.project, env=environment, check=True, capture_output=True)


@pytest.mark.parametrize(
    ("spider", "settings", "extra"),
    [
        ("every_link", ["DEPTH_LIMIT=3"], []),
        ("rewritten", [], ["/1?again"]),
        ("signalled", [], ["/1"]),
    ],
)
def test_the_same_pages_as_plain_scrapy_redis(lab, site, spider, settings, extra):
    def late(request):
        wait_for(lambda: "/3" in site.requests)
        return links(*PAGES["/late"])

    site.routes = {path: links(*targets) for path, targets in PAGES.items()} | {"/late": late}
    crawl_plainly(lab, site, spider, settings)
    plainly, site.requests = sorted(site.requests), []
    flags = (part for setting in settings for part in ("-s", setting))
    lab.start(spider, "--host", "a", "--url", site.seed, "--fresh", "--wait", *flags)
    assert sorted(site.requests) == plainly == sorted(ORDINARY + extra)


def test_repeats_are_asked_for_again_once_the_dupefilter_is_gone(lab, site):
    site.grow(6)
    lab.start("tree", "--host", "a", "--url", site.seed, "--wait")
    lab.redis.delete("tree:dupefilter")
    lab.redis.rpush("tree:start_urls", site.seed)
    lab.run("wait", "tree")
    assert lab.crawled() == sorted(site.pages * 2)
