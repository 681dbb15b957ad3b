"""Field coverage and `unique` in whole crawls. See the spiders in goods.py."""

import json

import pytest

from fleet.store import Store
from fleet.store.crawl.coverage import Coverage
from tests.support.findings import said
from tests.support.runs import Run
from tests.support.servers import host_has_start
from tests.support.waiting import wait_for
from tests.support.web import Reply

KEEP = {"FLEET_KEEP_ITEMS": "1"}
WITHOUT_LIST = {"ITEM_PIPELINES": {"lab.spiders.goods.Prices": 1}}


def coverage_of(items, with_sku, sold_out=0):
    filled = {"url": items, "sku": with_sku, "sold_out": items, "price": items - sold_out}
    return Coverage(items, filled | {"seller": 0, "seller.name": 0})


def records_of(rig):
    store = Store(rig.redis, rig.name)
    return store.crawl("goods", store.spiders.info("goods").keys)


def assert_one_of_each(items, pages):
    skus = [item["sku"] for item in items if item["sku"]]
    assert (len(skus), len(set(skus)), len(items)) == (pages + 10, pages + 10, 2 * pages + 10)


@pytest.mark.parametrize(
    "spider",
    [
        pytest.param({}, marks=pytest.mark.slow),
        {"unique": "sku", "keep_items": True, "settings": WITHOUT_LIST},
        pytest.param({"unique": "sku"}, marks=pytest.mark.slow),
        pytest.param({"unique": "sku", "settings": WITHOUT_LIST}, marks=pytest.mark.slow),
    ],
)
def test_each_item_counts_once_though_a_worker_is_killed(lab, site, spider):
    lab.config["spiders"]["goods"] = spider
    site.grow(200, children=20)
    site.routes["/150"] = Reply("sold out")
    site.hold_after(60)
    lab.run("start", "goods", "--url", site.seed, "-s", "FLEET_LEASE_SECONDS=1.5")
    wait_for(lambda: len(site.waiting) == 16)
    site.release()
    lab.kill_workers("a")
    waited, status = lab.json("wait", "goods", "--timeout", 60), lab.spider("goods")

    expected = coverage_of(410, 210, 2) if spider else coverage_of(800, 600, 4)
    coverage = records_of(lab).coverage
    assert (coverage.whole(), status["fields"]) == (expected, expected.shares)
    assert coverage.lacking("price") == [f"{site.url}/150"]
    assert waited["items"] == expected.items
    assert waited["repeated"] == status["repeated"] == 800 - expected.items
    has_list = "settings" not in spider or "keep_items" in spider
    if spider and has_list:
        assert_one_of_each(lab.items("goods"), 200)
        assert "390 repeated items" in lab.run("status").stdout


@pytest.mark.slow
def test_a_retried_page_counts_only_its_new_items(rig, site, tmp_path):
    flag = tmp_path / "mended"
    rig.append(
        "lab/spiders/goods.py",
        "sells = Sells.item\n"
        f"Sells.item = lambda *args: sells(*args) if args[2] or open({str(flag)!r}) else None",
    )
    rig.config["spiders"]["goods"] = {"unique": "sku"}
    rig.run("deploy")
    rig.run("start", "goods", "--url", site.seed)
    assert rig.json("wait", "goods", exit=1)["failed"] == 1
    flag.touch()
    rig.run("retry", "goods")
    waited = rig.json("wait", "goods")
    assert (waited["items"], waited["repeated"]) == (3, 1)
    assert records_of(rig).coverage.whole() == coverage_of(3, 2)


@pytest.mark.slow
@pytest.mark.parametrize("own", [{}, {"keep_items": True, "settings": WITHOUT_LIST}])
def test_without_the_runtime(rig, site, own):
    site.grow(30)
    rig.config["project"]["runtime"] = False
    rig.config["spiders"]["goods"] = {"unique": "sku", **own}
    rig.run("deploy")
    rig.run("start", "goods", "--url", site.seed)
    wait_for(lambda: rig.spider("goods")["repeated"] == 50)
    rig.run("stop")
    assert records_of(rig).coverage.whole() == coverage_of(70, 40)
    assert_one_of_each(rig.items("goods"), 30)


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_run(lab, site, workers, tmp_path):
    site.grow(30)
    lab.config["spiders"]["own_goods"] = {"unique": "sku", "expect": {"filled": {"stock": 1}}}
    feed = {} if workers > 1 else {"feed": str(tmp_path / "feed.jl")}
    run = Run(lab, "own_goods", "--workers", workers, settings=KEEP, url=site.seed, **feed)
    run.wait(exit=5)
    assert run.result["repeated"] == 50
    whole = run.records.coverage.whole()
    first = int(workers > 1 or host_has_start())  # The item that start() yields.
    assert (whole.items - first, whole.filled["price"] - first, whole.filled["stock"]) == (
        70,
        70,
        0,
    )
    assert len({*run.records.coverage.lacking("stock")} & {*site.pages}) == 3
    assert_one_of_each([item for item in run.items if item["sku"] != "first"], 30)
    if feed:
        assert len(next(tmp_path.glob("feed*.jl")).read_text().splitlines()) == 70 + first


MONITORS = """
from urllib.request import urlopen

class Listed:
    @classmethod
    def from_crawler(cls, crawler):
        urlopen(crawler.settings["CHAT"])
        return cls()

class Added(Listed):
    pass

class Addon:
    def update_settings(self, settings):
        settings["EXTENSIONS"][Added] = 1
"""


def test_a_trial_has_no_pipelines_feeds_or_extensions(rig, site, tmp_path):
    site.routes["/chat"] = Reply("")
    rig.keep_hosts("a")
    rig.write("lab/monitors.py", MONITORS)
    rig.append("lab/settings.py", f"CHAT = '{site.url}/chat'")
    rig.append("lab/settings.py", "EXTENSIONS = {'lab.monitors.Listed': 1}")
    rig.append("lab/settings.py", "ADDONS = {'lab.monitors.Addon': 1}")
    rig.run("deploy")
    settings = KEEP | {"FLEET_TRIAL": "no-pipelines"}
    run = Run(rig, "own_goods", settings=settings, url=site.seed, feed=str(tmp_path / "f.jl"))
    run.wait()
    assert len(run.items) == 4 + 2 * host_has_start()
    assert not any("price" in item for item in run.items)
    assert not list(tmp_path.glob("*.jl"))
    assert not run.heartbeat.disabled_components
    assert site.hits["/chat"] == 0
    rig.run("try", "own_goods", "-a", f"url={site.seed}", "--pipelines")
    assert site.hits["/chat"] == 2


def alerts(rig):
    lines = rig.run("supervise", "--once", "--json").stdout.splitlines()
    return [r["message"] for r in map(json.loads, lines) if r.get("event") == "check_failed"]


def test_a_field_that_empties_in_mid_crawl_is_told_of_once(lab, site):
    lab.config["spiders"]["goods"] = {"expect": {"filled": {"price": 0.98, "url": 1}}}
    site.grow(400)
    site.hold("/held")

    def crawl(pages, text):
        site.routes |= {f"/{n}": Reply(text) for n in pages}
        before = lab.spider("goods")["items"]
        lab.run("seed", "goods", *(w for n in pages for w in ("--url", f"{site.url}/{n}")))
        wait_for(lambda: lab.spider("goods")["items"] == before + 4 * len(pages))
        return lab.spider("goods")["warnings"], alerts(lab)

    lab.run("start", "goods", "--url", f"{site.url}/held")
    assert crawl(range(20), "") == ([], [])
    [warning], [alert] = crawl(range(20, 30), "sold out")
    assert warning.startswith(
        "price is filled in 80 of the latest 120 items, and 98% are expected."
    )
    assert f"{site.url}/2" in warning
    assert alert == f"goods: {warning}"
    assert crawl(range(30, 35), "sold out")[1] == []
    assert crawl(range(40, 240), "") == ([], [])
    assert len(crawl(range(300, 320), "sold out")[1]) == 1

    lab.config["spiders"]["goods"]["unique"] = "sku"
    assert "or unique. `fleet restart goods`" in said(lab.spider("goods"), "older-settings")


@pytest.mark.slow
def test_a_running_run_is_watched(lab, site):
    lab.config["spiders"]["own_goods"] = {"expect": {"filled": {"seller.name": 0.5}}}
    site.grow(12)
    site.hold("/11")
    command = lab.spawn("run", "own_goods", "-a", f"url={site.seed}")
    warning = f"seller.name is filled in 0 of the latest {44 + host_has_start()}"
    wait_for(lambda: warning in lab.run("status").stdout)
    [alert] = alerts(lab)
    assert alert.startswith("Run ")
    assert alerts(lab) == []
    site.release()
    assert (command.wait(60), alerts(lab)) == (5, [])
