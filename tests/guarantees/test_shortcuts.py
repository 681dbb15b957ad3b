"""Every shortcut must crawl the same pages as plain Scrapy-Redis."""

import os
import random
import subprocess

import pytest

from tests.support.servers import HOST_PYTHON
from tests.support.site import links
from tests.support.waiting import wait_for
from tests.support.web import Reply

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
@pytest.mark.slow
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


def odd_site(url, seed):
    """Levels of pages that link to the next level and to themselves, so that no depth depends on
    timing. Sections are linked from <nav>, and each link is spelled in one of many ways."""
    choose = random.Random(seed).choice
    names = ("section-a", "section-b", "page-a", "page-b", "page-c?x=1", "page-%C3%A9")

    def link_to(level):
        name = choose(names)
        start = choose(["../", "./../", "/", f"{url}/", "../../../", " /x/../"])
        href = f"{start}{level}/{name}{choose(['', '', '#part', '#é ', '#'])}"
        if name.startswith("section"):
            href = href.replace(name, f"{name};session=1")
            return f'<nav><a href="{href}">{name}</a></nav>'
        return f'<a href="{href}" rel="{choose(["", "", "nofollow"])}">{name}</a>'

    def page(level):
        base = choose(["", '<base href="/elsewhere/">'])
        return Reply(f"<html>{base}<a href=#top></a>" + "".join(map(link_to, [level + 1] * 15)))

    return {"/0": page(0)} | {f"/{n}/{name}": page(n) for n in range(1, 5) for name in names}


@pytest.mark.parametrize(
    ("setting", "has_stand_ins"),
    [
        ("FLEET_SHORTCUTS=True", True),
        ('SPIDER_MIDDLEWARES={"lab.spiders.ruled.CountsLinks": 950}', True),
        ("FLEET_SHORTCUTS=False", False),
    ],
)
@pytest.mark.slow
def test_rules_give_the_same_items_as_without_fleet(lab, site, setting, has_stand_ins):
    site.routes = odd_site(site.url, seed=1)
    crawl_plainly(lab, site, "ruled", ["DEPTH_LIMIT=3", setting])
    expected = sorted(lab.items("ruled"), key=str)
    assert {item["meta"][0] for item in expected if "meta" in item} == {1, 2, 3}
    lab.redis.delete("ruled:items")
    options = ("--host", "a", "--url", site.seed, "--fresh", "--wait", "-s", "DEPTH_LIMIT=3")
    lab.start("ruled", *options, "-s", setting)
    assert sorted(lab.items("ruled"), key=str) == expected
    [job] = lab.jobs("a")
    assert f"Stand-ins: {has_stand_ins}" in lab.log("a", "ruled", job["id"])


def test_repeats_are_asked_for_again_once_the_dupefilter_is_gone(lab, site):
    site.grow(6)
    lab.start("tree", "--host", "a", "--url", site.seed, "--wait")
    lab.redis.delete("tree:dupefilter")
    lab.redis.rpush("tree:start_urls", site.seed)
    lab.run("wait", "tree")
    assert lab.crawled() == sorted(site.pages * 2)
