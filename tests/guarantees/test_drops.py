"""Whatever Scrapy drops without a word is listed as failed, or counted."""

import gzip
import json

from tests.support.findings import codes, said
from tests.support.site import links, redirect
from tests.support.waiting import wait_for
from tests.support.web import Reply

BOMB = gzip.compress(b"x" * 100_000)


def flags(**settings):
    return [part for name, value in settings.items() for part in ("-s", f"{name}={value}")]


def failures(lab, site, spider="lossy"):
    return {
        group["reason"]: sorted(each["url"].removeprefix(site.url) for each in group["requests"])
        for group in lab.json("failed", spider)["reasons"]
    }


def test_every_request_is_a_page_a_failure_or_a_counted_drop(lab, site, tmp_path):
    files = ("/ok.pdf", "/gone.pdf", "/empty.pdf", "/private.pdf", "/bomb.pdf")
    members = [f"/member-{n}" for n in range(12)]
    orders = [f"/order-{n}" for n in range(11)]
    site.routes = {
        "/robots.txt": Reply("User-agent: *\nDisallow: /private"),
        "/0": links(
            *("/bomb", "/huge", "/private", "/ignored", "/resent", "/files", "/away"),
            *("http://localhost:1/a", "http://localhost:1/b", "/" + "x" * 200),
            *members,
            *orders,
        ),
        "/huge": Reply("x" * 100_000),
        "/away": redirect("http://localhost:1/c"),
        "/files": Reply(
            '<a href="/deep">' * 20 + "".join(f'<img src="{site.url}{file}">' for file in files)
        ),
        "/empty.pdf": Reply(""),
    }
    site.routes |= dict.fromkeys(
        ("/bomb", "/bomb.pdf"), Reply(BOMB, headers={"Content-Encoding": "gzip"})
    )
    # The first is dropped as a duplicate. The second differs each time, and so is fetched.
    site.routes |= dict.fromkeys(members, redirect("/wall?key=hunter2"))
    site.routes |= {path: redirect(f"/account?next={path}") for path in orders}
    walls = ["/wall?key=hunter2", *(f"/account?next={path}" for path in orders)]
    site.routes |= dict.fromkeys(("/ok.pdf", "/ignored", "/resent", *walls), Reply("fine"))
    pipelines = {
        "scrapy.pipelines.files.FilesPipeline": 1,
        "scrapy_redis.pipelines.RedisPipeline": 2,
    }
    settings = flags(
        ROBOTSTXT_OBEY=1,
        DEPTH_LIMIT=1,
        URLLENGTH_LIMIT=100,
        DOWNLOAD_MAXSIZE=10_000,
        FILES_STORE=tmp_path / "files",
        ITEM_PIPELINES=json.dumps(pipelines),
        DOWNLOADER_MIDDLEWARES=json.dumps({"lab.spiders.lossy.Meddles": 1}),
    )
    waited = lab.start("lossy", "--host", "a", "--url", site.seed, *settings, "--wait")

    found = failures(lab, site)
    [cancelled] = [reason for reason in found if reason.endswith("CancelledError")]
    assert found == {
        "larger than DOWNLOAD_MAXSIZE": ["/bomb"],
        cancelled: ["/huge"],
        "file: HTTP 404": ["/gone.pdf"],
        "file: ignored": ["/private.pdf"],
        "file: larger than DOWNLOAD_MAXSIZE": ["/bomb.pdf"],
        "file: not stored": ["/empty.pdf"],
    }
    listed = lab.json("failed", "lossy")
    assert [group["kind"] for group in listed["reasons"]] == 2 * ["page"] + 4 * ["file"]
    assert listed["reasons"][2]["requests"][0]["detail"] == f"for an item of {site.url}/files"
    assert "`fleet retry lossy` puts them back" in lab.run("failed", "lossy", columns=200).stdout
    [item] = [item for item in lab.items("lossy") if item["file_urls"]]
    assert [file["url"] for file in item["files"]] == [f"{site.url}/ok.pdf"]

    status = lab.spider("lossy")
    assert (status["pages"], status["failed"]) == (16, 6)
    checks = {check["name"]: check["got"] for check in lab.json("wait", "lossy")["checks"]}
    assert checks["max_failed"] == 2 / 16  # Files are no pages.
    assert status["dropped"] == {
        "offsite": 3,
        "depth": 20,
        "robots_txt": 1,
        "url_length": 1,
        "middleware": 2,
        "duplicate_redirect": 11,
        "excluded": 0,
        "max_pages_per_site": 0,
    }
    for told in (waited.stderr, said(status, "redirected") + said(status, "links-dropped")):
        assert f"11 requests were redirected to {site.url}/wall and dropped" in told
        assert f"11 requests were redirected to {site.url}/account." in told
        assert "20 by depth (DEPTH_LIMIT), 3 as offsite" in told
        assert "hunter2" not in told


def test_a_page_that_closes_the_spider_is_listed_and_its_links_are_not_lost(lab, site):
    site.routes = {"/0": links("/1"), "/1": Reply("banned"), "/2": Reply("fine")}
    options = ("--host", "a", "--wait", "--json")
    waited = json.loads(lab.start("lossy", "--url", site.seed, *options).stdout)["wait"]
    assert waited["failed"] == 1
    assert codes(waited) == ["closed-early"]
    assert said(waited, "closed-early").startswith("1 worker(s) closed with the reason 'banned'.")
    assert failures(lab, site) == {"banned": ["/1"]}

    wait_for(lambda: not lab.pids("a"))
    site.routes["/1"] = links("/2")
    lab.run("retry", "lossy")
    waited = json.loads(lab.start("lossy", *options).stdout)["wait"]
    assert (waited["failed"], waited["warnings"]) == (0, [])
    assert lab.crawled("lossy") == [f"{site.url}/{n}" for n in range(3)]


def test_a_sitemap_that_unpacks_past_the_limit_is_listed(lab, site):
    site.routes["/map.gz"] = Reply(BOMB, headers={"Content-Type": "application/gzip"})
    options = ("-a", f"sitemap={site.url}/map.gz", *flags(DOWNLOAD_MAXSIZE=10_000))
    lab.run("start", "mapped", "--host", "a", *options, "--wait", exit=1)
    assert failures(lab, site, "mapped") == {"invalid sitemap": ["/map.gz"]}


def test_the_rest_of_a_start_that_closes_the_spider_can_be_retried(lab, site):
    site.routes = dict.fromkeys(("/1", "/2"), Reply("fine"))
    options = ("start", "gives_up", "--host", "a", "-a", f"site={site.url}")
    lab.run(*options, exit=None)  # It fails if the worker closes before it has had a page.
    wait_for(lambda: not lab.pids("a"))
    assert failures(lab, site, "gives_up") == {"no token": ["start()"]}
    lab.run("retry", "gives_up")
    lab.run(*options, "--wait")
    assert lab.crawled("gives_up") == [f"{site.url}/1", f"{site.url}/2"]
