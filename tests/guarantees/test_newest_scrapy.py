"""What Scrapy 2.20 has brought, beside `scrapy crawl`."""

import json
import os
import signal

import pytest

from tests.guarantees.test_parity import tally
from tests.support.servers import host_scrapy_is_at_least
from tests.support.site import links, redirect
from tests.support.waiting import wait_for
from tests.support.web import Reply

pytestmark = pytest.mark.skipif(not host_scrapy_is_at_least("2.20"), reason="It needs Scrapy 2.20")

SPIDERS = """
import asyncio
from pathlib import Path

import scrapy
from scrapy.downloadermiddlewares.retry import get_retry_request
from scrapy.exceptions import CloseSpider
from scrapy.pipelines.files import FilesPipeline
from scrapy.spiders import SitemapSpider

class Price(scrapy.Item):
    amount = scrapy.Field(serializer="{} EUR".format)

class Token:
    async def process_request(self, request):
        if request.url.endswith("/index"):
            await scrapy.Request(request.url.replace("index", "token"))

class Recent(scrapy.Spider):
    name = "recent"
    custom_settings = {"DOWNLOADER_MIDDLEWARES": {Token: 1}}

    async def start(self):
        first = await scrapy.Request(f"{self.site}/first")
        yield scrapy.Request(f"{self.site}/{first.text}")
        yield scrapy.Request(f"{self.site}/large", self.saved, meta={"body_file": True})

    def parse(self, response):
        if response.text == "try again":
            yield get_retry_request(response.request, spider=self)
            return
        is_linked = response.request.parent_id is not None
        yield {"url": response.url, "price": Price(amount=3), "sizes": range(2), "is": is_linked}
        yield from response.follow_all(css="a")

    def saved(self, response):
        with open(response.body_file) as file:
            yield {"saved": file.read()}

class Closer:
    def process_request(self, request):
        if request.url.endswith("/2"):
            raise CloseSpider("banned", error=request.meta["is_error"])

class Closed(scrapy.Spider):
    name = "closed"
    custom_settings = {"DOWNLOADER_MIDDLEWARES": {Closer: 1}}

    async def start(self):
        yield scrapy.Request(f"{self.site}/0")

    def parse(self, response):
        yield {"url": response.url}
        yield response.follow("/2", meta={"is_error": self.is_error == "True"})

class Mapped(SitemapSpider):
    name = "mapped"
    custom_settings = {"ROBOTSTXT_OBEY": True}

    def __init__(self, site, **more):
        super().__init__(sitemap_urls=[f"{site}/robots.txt"], **more)

    def parse(self, response):
        yield {"url": response.url}

class Sidecars(FilesPipeline):
    async def item_completed(self, results, item, info):
        await asyncio.sleep(0.2)
        Path("sidecars", results[0][1]["path"] + ".txt").write_text("about it")
        return item

class Papers(scrapy.Spider):
    name = "papers"
    custom_settings = {"ITEM_PIPELINES": {Sidecars: 1}, "FILES_STORE": "sidecars"}

    async def start(self):
        yield scrapy.Request(f"{self.site}/0")

    def parse(self, response):
        return [{"file_urls": [f"{self.site}/{n}"]} for n in range(1, 6)]
"""


@pytest.fixture
def recent(plain):
    plain.write("plain/spiders/recent.py", SPIDERS)
    plain.run("deploy")
    return plain


def serve(site):
    """/flaky is retried, and then leads to a page that has been seen."""
    site.requests.clear()
    site.routes = {
        "/robots.txt": Reply(),
        "/token": Reply(),
        "/first": Reply("index"),
        "/large": Reply("on disk"),
        "/index": links("/flaky", "/moody"),
        "/flaky": lambda _: Reply(status=503) if site.hits["/flaky"] < 2 else redirect("/index"),
        "/moody": lambda _: Reply("try again" if site.hits["/moody"] < 2 else "there"),
    }


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_retries_awaited_requests_saved_bodies_and_nested_items(recent, site, workers):
    serve(site)
    expected, hits = recent.scrapy_crawl("recent", "-a", f"site={site.url}"), site.hits
    assert len(expected) == 3 and hits["/index"] == 1
    serve(site)
    out = recent.folder / "out.jsonl"
    options = ("-a", f"site={site.url}", "--workers", workers, "--keep-pages", "-o", out)
    [run] = recent.json("run", "recent", *options)["runs"]
    assert tally(map(json.loads, out.read_text().splitlines())) == tally(expected)
    assert (run["attempts"], run["unkept_pages"]) == (1, 0)
    assert site.hits | {"/robots.txt": 1} == hits | {"/robots.txt": 1}

    site.requests.clear()
    recent.run("run", "recent", "--replay", "last", "-o", again := recent.folder / "again.jsonl")
    assert tally(map(json.loads, again.read_text().splitlines())) == tally(expected)
    assert not site.requests


@pytest.mark.slow
@pytest.mark.parametrize(("is_error", "outcome"), [(False, "done"), (True, "failed")])
def test_a_middleware_closes_the_spider(recent, site, is_error, outcome):
    site.grow(3)
    args = ("-a", f"site={site.url}", "-a", f"{is_error=}")
    [run] = recent.json("run", "closed", *args, exit=int(is_error))["runs"]
    assert (run["outcome"], run["pages"], run["items"]) == (outcome, 1, 1)
    assert "banned" in run["detail"]


@pytest.mark.slow
def test_a_spiders_own_request_for_robots_txt_may_be_retried(recent, site):
    rules = f"User-agent: *\nDisallow: /private\nSitemap: {site.url}/map.xml"
    urls = "".join(f"<url><loc>{site.url}/{name}</loc></url>" for name in ("open", "private"))
    site.routes = {
        "/robots.txt": lambda _: Reply(rules, 200 if site.hits["/robots.txt"] > 1 else 503),
        "/map.xml": Reply(f"<urlset>{urls}</urlset>", headers={"Content-Type": "text/xml"}),
        "/open": Reply(),
    }
    [run] = recent.json("run", "mapped", "-a", f"site={site.url}", "--timeout", 60)["runs"]
    assert (run["items"], site.hits["/private"]) == (1, 0)


@pytest.mark.slow
def test_what_an_async_item_completed_writes_arrives(recent, site):
    site.grow(6)
    recent.run("run", "papers", "-a", f"site={site.url}", "-o", recent.folder / "out/a.jsonl")
    assert len([*recent.folder.glob("out/sidecars/full/*.txt")]) == 5


@pytest.mark.slow
def test_a_feed_that_may_not_be_replaced_is_named(plain, site):
    (feed := plain.folder / "feed.jsonl").write_text("yesterday")
    feeds = json.dumps({str(feed): {"format": "jsonlines", "mode": "create"}})
    ended = plain.run("run", "walk", "-a", f"url={site.seed}", "-s", f"FEEDS={feeds}", exit=3)
    assert "it was there already: remove it" in " ".join(ended.output.split())
    assert feed.read_text() == "yesterday"


def test_downloads_that_a_second_signal_drops_go_back_to_the_queue(lab, site):
    site.grow(6)
    site.hold("/3")
    lab.start("tree", "--host", "a", "--url", site.seed)
    lab.await_items(5)
    [job], [pid] = lab.jobs("a"), lab.pids("a")
    os.kill(pid, signal.SIGTERM)
    wait_for(lambda: "Closing spider" in lab.log("a", "tree", job["id"]))
    os.kill(pid, signal.SIGTERM)
    wait_for(lambda: not lab.jobs("a"))
    site.release()
    lab.start("tree", "--host", "a", "--wait")
    assert lab.crawled() == site.pages
