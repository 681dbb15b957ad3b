"""Runs that fetch only what has changed, and still give what a full crawl does."""

import gzip
import json
import shutil
import sqlite3
import zlib
from collections import Counter
from contextlib import closing
from itertools import count, cycle

import pytest
from warcio import ArchiveIterator

from fleet import Fleet
from fleet.runs.record import schedule_of
from fleet.store.project.supervision import ScheduleState
from fleet.store.project.trust import DISTRUST_SECONDS, FULL
from fleet.supervisor.schedules import _queue_runs
from tests.support.rig import Rig
from tests.support.site import redirect
from tests.support.waiting import wait_for
from tests.support.web import Reply

HTML, XML = {"Content-Type": "text/html"}, {"Content-Type": "application/xml"}
LONG_AGO = "Mon, 05 Jan 2015 10:00:00 GMT"
SITE = "127.0.0.1"


class Shop:
    """A list and its products, with ETags and sitemaps. If it `lies`, those never change."""

    def __init__(self, site, size):
        self.site, self.prices = site, dict.fromkeys((f"/p{n}" for n in range(size)), "1")
        self.lies = self.has_nonces = False
        self.maps_at = site.url
        self.answers, self._nonces = [], count()
        site.routes |= dict.fromkeys(("/0", "/new", *self.prices), self._page)
        site.routes |= {"/index.xml": self._index, "/pages.xml.gz": self._sitemap}

    def downloaded(self):
        """Since it was last asked."""
        answers, self.answers = self.answers, []
        self.site.requests.clear()
        return {path for path, status in answers if status == 200}

    def _page(self, request):
        links = "".join(f'<a href="{path}">.</a>' for path in self.prices)
        body = links if request.path == "/0" else f"<b>{self.prices[request.path]}</b>"
        tag = f'W/"{0 if self.lies else zlib.crc32(body.encode())}"'
        body += f"<!-- {'padding ' * 100} {next(self._nonces) if self.has_nonces else ''} -->"
        is_same = request.headers["If-None-Match"] == tag
        self.answers.append((request.path, 304 if is_same else 200))
        return Reply("" if is_same else body, self.answers[-1][1], HTML | {"ETag": tag})

    def _index(self, request):
        part = f"<loc>{self.maps_at}/pages.xml.gz</loc><lastmod>2015-01-01</lastmod>"
        return Reply(f"<sitemapindex><sitemap>{part}</sitemap></sitemapindex>", headers=XML)

    def _sitemap(self, request):
        days = {path: 1 if self.lies else int(price) for path, price in self.prices.items()}
        urls = "".join(
            f"<url><loc>{self.site.url}{path}</loc><lastmod>2015-01-{day:02}</lastmod></url>"
            for path, day in days.items()
        )
        return Reply(gzip.compress(f"<urlset>{urls}</urlset>".encode()), headers={})


@pytest.fixture
def nightly(shared, rig, tmp_path, site):
    nightly = Rig(tmp_path / "nightly", "nightly", *shared, project="nightly")
    nightly.config["spiders"]["*"] = {"args": {"site": site.url}, "incremental": True}
    nightly.run("deploy")
    yield nightly
    nightly.end_commands()


def night(rig, spider, *options, exit=0):
    """The run, and its items without their time."""
    file = rig.folder / "items.jsonl"
    [run] = rig.json("run", spider, "-o", file, *options, exit=exit)["runs"]
    items = [json.loads(line) | {"scraped_at": None} for line in file.read_text().splitlines()]
    return run, sorted(items, key=json.dumps)


def prices(items):
    assert len({item["path"] for item in items}) == len(items)
    assert all((item["status"], item["leaked"]) == (200, []) for item in items)
    return {item["path"]: item["price"] for item in items}


def codes(run):
    return [finding["check"] for finding in run["findings"]]


def test_the_second_night_fetches_what_changed_and_outlives_the_first(nightly, site, tmp_path):
    shop, fleet = Shop(site, 20), Fleet.load(nightly.inventory)
    first, _ = night(nightly, "linked")
    assert (first["builds_on"], len(shop.downloaded())) == (None, 21)

    shop.prices["/p3"] = "2"
    run, items = night(nightly, "linked")
    assert prices(items) == shop.prices
    assert len(shop.downloaded() - {"/p3"}) <= 1  # The audit's.
    assert (run["builds_on"], run["unchanged_pages"], codes(run)) == (first["id"], 20, [])
    assert run["saved_bytes"] > 19 * 800
    assert "20 of 21 pages" in nightly.run("runs", "--run", "last").stdout

    nightly.run("reset", "--run", first["id"], "--yes")
    file = tmp_path / "pages.warc.gz"
    assert nightly.json("pages", "linked", "-o", file)["not_kept"] == 0
    with file.open("rb") as stream:
        bodies = [record.content_stream().read() for record in ArchiveIterator(stream)]
    assert sum(b"padding" in body for body in bodies) == 21
    assert night(nightly, "linked", "--replay", "last")[1] == items
    assert not site.requests

    nightly.run("reset", "--run", run["id"], "--yes")
    assert not fleet.storage.list("pages/")
    assert not nightly.redis.keys("*:page-loans") + nightly.redis.keys("*:borrowed")


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_what_a_sitemap_calls_unchanged_is_not_requested_and_takes_no_permit(
    nightly, site, workers
):
    shop = Shop(site, 300)
    shop.maps_at = site.url.replace(SITE, "localhost")
    settings = {"ROBOTSTXT_OBEY": False}
    nightly.config["spiders"]["mapped"] = {"args": {"site": shop.maps_at}, "settings": settings}
    night(nightly, "mapped", "--workers", workers)
    shop.downloaded()

    # The pages' site gives one permit in this test's lifetime, and the rest must not wait for more.
    nightly.config["spiders"]["mapped"]["rate_limits"] = {SITE: 0.001}
    shop.prices |= {"/p7": "2", "/new": "3"}
    file = nightly.folder / "second.jsonl"
    command = nightly.spawn("run", "mapped", "--workers", workers, "-o", file, "--json")
    wait_for(lambda: nightly.json("runs")["runs"][0]["unchanged_pages"] >= 293)
    nightly.run("throttle", "mapped", 1000, "--domain", SITE)
    [run] = json.loads(command.communicate(timeout=120)[0])["runs"]
    assert prices(list(map(json.loads, file.read_text().splitlines()))) == shop.prices
    asked = {path for path in site.requests if path in shop.prices}
    assert {"/p7", "/new"} <= asked
    assert 5 <= len(asked - {"/p7", "/new"}) <= 6
    assert (run["attempts"], codes(run)) == (1, [])


def serve_odd_pages(site, night):
    """All but a few call themselves unchanged, whenever they are asked."""
    asked, polls, flaky = [], cycle(["wait", "done"]), iter([503] * (night - 1))

    def page(body, status=200, if_asked=None, **headers):
        def answer(request):
            more = {name.replace("_", "-"): value for name, value in headers.items()}
            more = HTML | {"ETag": '"1"', "X-Night": str(night)} | more
            more = {name: value for name, value in more.items() if value}
            if request.headers["If-None-Match"] or request.headers["If-Modified-Since"]:
                asked.append(request.path)
                if status == 200:
                    return Reply("", 304, more | (if_asked or {}))
            return Reply(body(request) if callable(body) else body, status, more)

        return answer

    session, news = f"session-of-night-{night}", f"night {night}"
    site.routes |= {
        "/sets-cookie": page(news, Set_Cookie=f"id={session}"),
        "/plain": page("plain", ETag=None, Last_Modified=LONG_AGO),
        "/zipped": page(gzip.compress(b"zipped"), Content_Encoding="gzip"),
        "/moved": redirect("/landed"),
        "/landed": page("landed"),
        "/flaky": lambda request: page("flaky", next(flaky, 200))(request),
        "/breaks": page(news, 200 if night == 1 else 404),
        "/rolled-back": page(news, ETag=f'"{night}"'),
        "/echo": page(news, X_Night=session),
        "/renews": page("renews", if_asked={"Set-Cookie": "seen=1; Path=/renews"}),
        "/balanced": page("balanced", Set_Cookie=f"id={session}"),
        "/counts": page(news, Set_Cookie=f"id={session}", if_asked={"Set-Cookie": "a=; Path=/a"}),
        "/just-changed": page(news, ETag=None, Last_Modified="Mon, 05 Jan 2099 10:00:00 GMT"),
        "/unvalidated": page("unvalidated", ETag=None),
        "/posted": page(news),
        "/head": page(news),
        "/own": page("own"),
        "/varied": page(lambda request: request.headers["X-Size"], Vary="X-Size"),
        "/polled": page(lambda request: next(polls)),
        "/account": page(lambda request: request.headers["Cookie"]),
    }
    return asked


def test_odd_pages_give_what_a_full_crawl_does(nightly, site):
    serve_odd_pages(site, 1)
    night(nightly, "odd")
    asked = serve_odd_pages(site, 2)
    run, items = night(nightly, "odd")
    assert (run["attempts"], codes(run)) == (1, [])
    # /plain has only a date, which says nothing of a page that may be a signed-in user's.
    once = ["/zipped", "/landed", "/breaks", "/rolled-back", "/renews", "/own"]
    once += ["/balanced", "/counts"]
    assert Counter(asked) == Counter([*once, *["/flaky", "/account"] * 2])

    asked = serve_odd_pages(site, 2)
    full, expected = night(nightly, "odd", "--full")
    assert (asked, full["builds_on"], items) == (["/own"], None, expected)


@pytest.mark.slow
def test_another_setting_may_mean_another_account(nightly, site):
    serve_odd_pages(site, 1)
    night(nightly, "odd", "-s", "ACCOUNT=ann")
    asked = serve_odd_pages(site, 1)
    night(nightly, "odd", "-s", "ACCOUNT=bob")
    assert set(asked) == {"/own", "/account"}  # Those have no session.


@pytest.mark.slow
@pytest.mark.parametrize(("spider", "workers"), [("linked", 1), ("mapped", 2)])
def test_a_site_that_lies_is_fetched_again_and_distrusted(nightly, site, spider, workers):
    shop, database = Shop(site, 110), nightly.folder / "items.db"
    shop.lies = True
    night(nightly, spider)
    shop.prices = dict.fromkeys(shop.prices, "2")
    [run] = nightly.json("run", spider, "-o", database, "--workers", workers)["runs"]
    with closing(sqlite3.connect(database)) as db:
        rows = db.execute(f"SELECT path, price FROM {spider}").fetchall()
    assert sorted(rows) == sorted(shop.prices.items())
    assert (run["attempts"], run["distrusted"], codes(run)) == (1, [SITE], ["site-not-trusted"])

    shop.downloaded()
    fleet = Fleet.load(nightly.inventory)
    key = fleet.store.names.distrusted(spider)
    nightly.redis.zincrby(key, 3600 - DISTRUST_SECONDS, SITE)
    shop.prices["/p5"] = "3"
    run, items = night(nightly, spider)
    assert prices(items) == shop.prices
    assert (run["distrusted"], run["saved_bytes"], codes(run)) == ([SITE], 0, [])
    assert set(site.hits.values()) == {1}
    # It has lied again, so its time begins anew.
    now = fleet.store.now()
    assert fleet.store.series.distrusted(spider, now + DISTRUST_SECONDS - 3600) == [SITE]
    assert fleet.store.series.distrusted(spider, now + DISTRUST_SECONDS + 1) == []


@pytest.mark.slow
def test_a_lie_passes_no_http_cache_and_a_feed_that_had_it_is_not_whole(nightly, site, tmp_path):
    shop, cache = Shop(site, 110), tmp_path / "cache"
    shop.lies = True
    settings = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(cache)}
    settings["FEEDS"] = {str(tmp_path / "feed.jsonl"): {"format": "jsonlines"}}
    nightly.config["spiders"]["linked"] = {"settings": settings}
    night(nightly, "linked")
    shutil.rmtree(cache)  # As if it had expired.
    shop.prices = dict.fromkeys(shop.prices, "2")
    run, items = night(nightly, "linked", exit=3)
    assert (prices(items), run["may_have_stale_rows"]) == (shop.prices, ["its feeds"])
    [broken] = nightly.json("runs", "--broken", exit=None)["runs"]
    assert broken["reason"].startswith("its feeds may have stale and repeated rows")
    assert night(nightly, "linked")[0]["may_have_stale_rows"] == []


@pytest.mark.slow
def test_a_page_with_only_links_can_lie(nightly, site):
    shop = Shop(site, 1)
    shop.lies = True
    night(nightly, "linked")
    shop.prices["/new"] = "1"
    runs = [night(nightly, "linked") for _ in range(2)]  # Each of its two pages has its turn.
    assert prices(runs[-1][1]) == shop.prices
    assert runs[-1][0]["distrusted"] == [SITE]


@pytest.mark.slow
def test_a_scrape_time_a_nonce_or_a_new_release_is_no_lie(nightly, site):
    shop = Shop(site, 110)
    shop.has_nonces = True
    night(nightly, "linked")
    source = (nightly.project / "nightly/spiders.py").read_text()
    nightly.write("nightly/spiders.py", source.replace('text").get()', 'text").get() + " EUR"'))
    nightly.run("deploy")
    shop.downloaded()
    for _ in range(2):
        run, items = night(nightly, "linked")
        assert set(prices(items).values()) == {"1 EUR"}
        assert (run["distrusted"], codes(run), len(shop.downloaded())) == ([], [], 3)


@pytest.mark.slow
def test_a_crash_and_pruning_and_eviction_lose_nothing(nightly, site):
    shop, storage = Shop(site, 60), Fleet.load(nightly.inventory).storage
    nightly.config["spiders"]["linked"] = {"keep_pages": 1}
    first, _ = night(nightly, "linked")
    shop.downloaded()
    shop.prices["/p9"] = "2"
    site.hold_after(20)
    file = nightly.folder / "crashed.jsonl"
    command = nightly.spawn("run", "linked", "--workers", 2, "-o", file, "--json")
    wait_for(lambda: site.waiting)
    nightly.kill_workers("a", "b")
    site.release()
    [run] = json.loads(command.communicate(timeout=120)[0])["runs"]
    assert prices(list(map(json.loads, file.read_text().splitlines()))) == shop.prices
    assert run["builds_on"] == first["id"]
    assert run["kept_pages"] + run["unkept_pages"] >= run["pages"] == 61

    # A run that fails does not push out the pages that the next one needs.
    site.routes["/0"], page = Reply(status=404), site.routes["/0"]
    nightly.run("run", "linked", exit=1)
    site.routes["/0"] = page
    storage.delete([name for name in storage.list("pages/") if first["id"] in name])
    shop.downloaded()
    last, items = night(nightly, "linked")
    assert (prices(items), last["builds_on"]) == (shop.prices, run["id"])
    assert len(shop.downloaded()) >= 60


@pytest.mark.slow
def test_files_are_reused_and_autothrottle_speeds_up_as_in_a_full_crawl(nightly, site):
    shop = Shop(site, 10)
    _, expected = night(nightly, "brochures")
    shop.downloaded()
    run, items = night(nightly, "brochures")
    assert (items, len(items[0]["files"]), len(shop.downloaded())) == (expected, 10, 1)
    assert run["saved_bytes"] > 9 * 800
    # Only a 200 lowers it, by half at most.
    [run] = nightly.json("runs", "--run", run["id"])["runs"]
    assert run["stats"]["last_delay"] < 0.5


def test_full_in_a_schedule_and_where_it_is_refused(plain):
    weekly = {"command": "run", "spider": "walk", "cron": "@daily"}
    plain.config["schedules"] = {"weekly": weekly | {"full": True}, "nightly": weekly}
    fleet = Fleet.load(plain.inventory)
    for schedule in fleet.inventory.schedules.values():
        _queue_runs(fleet, schedule, ScheduleState(due=fleet.store.now()))
    is_full = {schedule_of(run): FULL in run.settings for run in fleet.store.runs.latest()}
    assert is_full == {"weekly": True, "nightly": False}
    refused = plain.run("run", "walk", "--full", "--replay=last", exit=2)
    assert "a replay fetches none" in refused.stderr
