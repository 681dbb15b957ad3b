import json
import re
import signal
import sqlite3
from contextlib import closing

import pytest

from tests.commands.test_supervisor import once
from tests.support.waiting import wait_for
from tests.support.web import Reply

SPIDER = """
import scrapy

class Prices(scrapy.Spider):
    name = "prices"

    @property
    def start_urls(self):
        return [self.url]

    def parse(self, response):
        if "banned" in response.text:
            raise scrapy.exceptions.CloseSpider("banned")
        if not response.text:
            return
        assert response.css("b")
        yield {"url": response.url, "price": response.css(".price::text").get()}
        yield from response.follow_all(css="a")
"""


def shop(site, style="price", pages=4):
    links = "".join(f'<a href="/{n}">link</a>' for n in range(1, pages))
    site.routes = {f"/{n}": Reply(f'<b class="{style}">1</b>{links}') for n in range(pages)}


@pytest.fixture
def prices(plain, site, monkeypatch):
    monkeypatch.chdir(plain.folder)
    monkeypatch.setenv("XDG_STATE_HOME", str(plain.folder / "state"))
    plain.write("plain/spiders/prices.py", SPIDER)
    plain.config["spiders"]["prices"] = {"args": {"url": site.seed}}
    shop(site)
    return plain


@pytest.mark.slow
def test_a_run_that_misses_replaces_nothing_until_it_is_accepted(prices, site):
    prices.config["spiders"]["prices"]["expect"] = {"filled": {"price": 0.98}}
    prices.run("deploy")
    prices.run("run", "prices", "-o", "prices.csv")
    good = (file := prices.folder / "prices.csv").read_text()

    shop(site, "renamed")
    [run] = prices.json("run", "prices", "-o", "prices.csv", exit=5)["runs"]
    [check] = [check for check in run["checks"] if check["passed"] is False]
    assert set(check.pop("urls")) <= {f"{site.url}/{n}" for n in range(4)}
    assert check == {"name": "filled.price", "passed": False, "expected": 0.98, "got": 0}
    assert (run["fields"], file.read_text()) == ({"price": 0, "url": 1}, good)
    rejected = (prices.folder / f"prices.csv.rejected-{run['id']}").read_text()
    assert site.url in prices.run("wait", "--run", "last", exit=5).stdout
    first, *others = once(prices)
    assert (first, set(others), once(prices)) == ("check_failed", {"runs_ended"}, [])

    [held] = prices.json("run", "prices", "-o", "prices.db", exit=5)["runs"]
    with closing(sqlite3.connect("prices.db")) as database:
        assert database.execute("SELECT count(*) FROM prices").fetchone() == (0,)
        prices.run("runs", "--accept", held["id"])
        assert database.execute("SELECT count(*) FROM prices").fetchone() == (4,)
    prices.run("runs", "--accept", run["id"])
    assert (file.read_text(), list(prices.folder.glob("*prices.csv?*"))) == (rejected, [])
    assert prices.json("try", "prices", exit=5)["previous"] == run["id"]


@pytest.mark.slow
def test_accepting_claims_no_rows_once_the_items_have_been_drained(prices):
    prices.config["spiders"]["prices"]["expect"] = {"min_items": 5}
    prices.run("deploy")
    assert "No row was written" in prices.run("run", "prices", "-o", "prices.db", exit=5).stdout
    prices.run("items", "--run", "last", "--drain", "-o", "elsewhere.jsonl")
    accepted = prices.run("runs", "--accept", "last")
    assert "prices.db gets no rows" in accepted.stderr
    assert "Wrote" not in accepted.stdout


@pytest.mark.slow
def test_broken_nights_are_rejected_with_nothing_configured(prices, site):
    def night(output="prices.csv", exit=5):
        [run] = prices.json("run", "prices", "-o", output, exit=exit)["runs"]
        return run["id"], {c["name"]: c["passed"] for c in run["checks"] if not c["passed"]}

    def fail_most():
        shop(site, pages=40)
        site.routes |= {f"/{n}": Reply("", status=404) for n in range(3, 40)}

    prices.run("deploy")
    shop(site, pages=40)
    assert night(exit=0)[1] == {"max_drop": None, "filled": None}
    good = (file := prices.folder / "prices.csv").read_text()
    prices.redis.delete(*prices.redis.keys("*:good-runs:*"))  # As an earlier fleet leaves it.

    fail_most()
    assert night()[1] == {"max_drop": False, "max_failed": False}
    prices.run("retry", "--run", "last")
    assert "of its pages failed" in prices.run("wait", "--run", "last", exit=5).stdout
    site.routes["/0"] = Reply("")
    assert night()[1] == {"max_drop": False, "filled": None}
    shop(site, pages=2)
    site.routes["/1"] = Reply("banned")
    assert night()[1] == {"max_drop": False}
    assert "with the reason 'banned'" in prices.run("runs", "--run", "last").stdout
    shop(site, "renamed", pages=40)
    assert night()[1] == {"filled.price": False}
    assert file.read_text() == good

    fail_most()
    rejected, _ = night("prices.db")
    assert "Wrote 3 items" in prices.run("runs", "--accept", rejected).output
    with closing(sqlite3.connect("prices.db")) as database:
        assert database.execute("SELECT count(*) FROM prices").fetchone() == (3,)
    assert night(exit=0)[1] == {"max_drop": None}


@pytest.mark.slow
def test_a_started_crawl_is_compared_unless_it_was_resumed(lab, site):
    def drop(*options, exit=0):
        waited = json.loads(lab.start("tree", *options, "--wait", "--json", exit=exit).stdout)
        return next(c["passed"] for c in waited["wait"]["checks"] if c["name"] == "max_drop")

    lab.keep_hosts("a")
    site.grow(12)
    assert drop("--url", site.seed) is None
    site.routes["/new"] = Reply("A page that was added.")
    assert drop("--url", f"{site.url}/new") is None
    lab.run("stop")
    site.grow(3)
    assert drop("--url", site.seed, "--fresh", exit=5) is False


def test_a_started_crawl_is_judged_too(lab, site):
    lab.keep_hosts("a")
    lab.config["spiders"]["tree"] = {"expect": {"min_items": 5, "filled": {"url": 1}}}
    site.grow(3)
    assert "min_items is 5" in lab.start("tree", "--url", site.seed, "--wait", exit=5).stdout
    checks = {c["name"]: c["passed"] for c in lab.json("wait", "tree", exit=5)["checks"]}
    assert (checks["min_items"], checks["filled.url"]) == (False, True)
    [rejected] = lab.json("runs", "tree")["runs"]
    lab.run("start", "tree", "--url", site.seed, "--wait", exit=5)  # It fetches nothing.
    lab.run("runs", "tree", "--accept", rejected["id"])
    lab.run("wait", "tree")


def left_by(rig):
    keys = [key for key in rig.redis.keys("*") if not 0 <= rig.redis.ttl(key) <= 3600]
    lasting = {key.decode().split(":", 2)[2] for key in keys}
    folders = (rig.servers[host].log.parent for host in "ab")
    files = {path for folder in folders for path in folder.glob(f"*/{rig.name}/0000000000-*")}
    return lasting - {"capacities"}, files, rig.versions("a"), rig.versions("b"), rig.pids("a", "b")


@pytest.mark.slow
def test_try_runs_the_working_folder_without_its_pipelines_and_leaves_nothing(prices, site):
    prices.append(
        "plain/settings.py", f"FEEDS = {{'{prices.folder}/feed.csv': {{'format': 'csv'}}}}"
    )
    site.routes["/3"] = Reply("Out of stock.")
    prices.run("deploy")  # Or Scrapyd would remove the project's whole folder with the trial.
    before = left_by(prices)
    tried = prices.json("try", "prices")
    assert (len(tried["items"]), tried["fields"], tried["failed"]) == (3, {"price": 1, "url": 1}, 1)
    assert "Traceback" in tried["errors"][0]["example"]["text"]
    one = prices.json("try", "prices", "--url", f"{site.url}/2", "--pages", 1)["items"]
    assert one == [{"url": f"{site.url}/2", "price": "1"}]
    assert (left_by(prices), (prices.folder / "feed.csv").exists()) == (before, False)

    shown = prices.run("try", "prices", "--url", f"{site.url}/3", exit=1).stdout
    assert re.findall('File "(.*)", line', shown) == ["plain/spiders/prices.py"]


@pytest.mark.parametrize(
    "ending", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_an_interrupted_trial_leaves_nothing(prices, site, ending):
    before = left_by(prices)
    site.hold("/0")
    command = prices.spawn("try", "prices")
    wait_for(lambda: site.waiting)
    command.send_signal(ending)
    assert (command.wait(60), left_by(prices)) == (130, before)


def test_try_seeds_a_redis_spider_and_touches_no_crawl(lab, site):
    site.grow(30)
    lines = lab.run("try", "tree", "--url", site.seed, "--json").stdout
    assert (json.loads(lines)["pages"], lab.redis.keys("tree:*")) == (20, [])
