import json
import os
import re
import signal
import time
from dataclasses import replace
from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from fleet.dashboard import PASSWORD_VARIABLE
from fleet.specs import version_for
from fleet.store import Store
from fleet.store.crawl.failures import Failure
from fleet.store.crawl.frontier import Dupefilter
from fleet.store.crawl.politeness import Refusal, Rests
from fleet.store.project.jobs import Heartbeat
from fleet.store.project.releases import Release
from fleet.store.project.replay import REPLAY, Replay
from fleet.store.project.runs import Check
from fleet.store.project.series import Baseline
from tests.support.browser import chromium
from tests.support.contrast import faint_text
from tests.support.dashboard import (
    KEYS,
    beat,
    count_sites,
    fail,
    fleet_of,
    queue_run,
    record_run,
    release_spiders,
    script_of,
    total,
)
from tests.support.queues import report
from tests.support.runs import Run
from tests.support.waiting import wait_for
from tests.support.web import Reply

EMAIL_URL = "http://shop.test:8080?email=bob@example.com"
MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"


def crawl(rig, site):
    """One worker, without the probe that `start` would run first."""
    rig.redis.rpush("tree:start_urls", site.seed)
    fleet = fleet_of(rig)
    version = version_for(fleet.inventory, fleet.hosts[0], fleet.store.releases.current().name)
    rig.api("a", "schedule", post=True, spider="tree", _version=version)


def serve(rig):
    rig.dashboard = rig.spawn("dashboard", "--port", 0, "--interval", 0.2, "--json")
    return json.loads(rig.dashboard.stdout.readline())["url"]


def expect_in_sight(locator):
    """Wholly, and with nothing on top of it."""
    expect(locator).to_be_in_viewport(ratio=0.95)
    is_on_top = """(element) => {
      const {x, y, width} = element.getBoundingClientRect();
      return element.contains(document.elementFromPoint(x + width / 2, y + 3));
    }"""
    wait_for(lambda: locator.evaluate(is_on_top))


def await_polls(page, count):
    for _ in range(count):
        with page.expect_request_finished(lambda sent: "api/page" in sent.url, timeout=60_000):
            pass


@pytest.fixture(scope="module")
def browser():
    program = chromium()
    with sync_playwright() as playwright:
        # Chromium calls home as it starts. With this it can look up no name.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=program, args=[offline])
        expect.set_options(timeout=45_000)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    credentials = {"username": "anyone", "password": "sesame"}
    phone = {"viewport": {"width": 375, "height": 700}, "has_touch": True}
    phone["timezone_id"] = "Asia/Tokyo"
    with browser.new_context(http_credentials=credentials, **phone) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


@pytest.fixture
def url(lab):
    """The dashboard of a crawl that has no worker left, and has something for every panel."""
    store = report(lab)
    store.crawl("tree", KEYS).use_dupefilter(Dupefilter("bloom", 10_000, 0.01, 96_000, 7))
    beat(lab, Heartbeat("tree", "1", "a", 1, time.time() - 100, pages=500, errors=3))
    count_sites(lab, {f"{n}.test": n for n in range(1, 13)})
    reasons = ["HTTP 404"] * 11 + ["TimeoutError"]
    fail(
        lab,
        [
            Failure(f"{EMAIL_URL}&n={n}", reason, "`x`", "a", "job", n, referrer="http://1.test/")
            for n, reason in enumerate(reasons)
        ],
    )
    lab.redis.rpush("tree:items", json.dumps({"正文": "汉字" * 9000}))
    return serve(lab)


@pytest.mark.slow
def test_a_crawl_in_chromium(page, lab, site):
    site.grow(20)
    site.routes["/19"] = Reply(status=404)
    crawl(lab, site)
    environment = os.environ | {PASSWORD_VARIABLE: "sesame"}
    server = lab.spawn("dashboard", "--port", 0, "--interval", 0.2, "--json", env=environment)
    wait_for(lambda: (total(lab, "items"), total(lab, "failed")) == (19, 1))
    url = json.loads(server.stdout.readline())["url"]
    assert requests.get(url, timeout=60).status_code == 401

    loaded, complaints = [], []
    page.on("request", lambda request: loaded.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.goto(url)
    expect(page.locator(".spider.chosen .badge")).to_have_text("done")
    expect(page.locator(".spider.chosen [data-label=Items]")).to_have_text("19")
    expect(page.locator(".plot")).to_have_count(4)
    page.get_by_role("slider").first.hover()
    expect(page.locator(".cursor")).to_have_count(4)
    expect(page.locator(".gauge")).to_have_count(3)
    expect(page.locator("#workers")).to_contain_text("tree on a")
    expect(page.locator("#failures")).to_contain_text(f"{site.url}/19")
    expect(page.locator("#failures")).to_contain_text(f"Linked from {site.url}/3")
    expect(page.locator("#sites [data-label=Pages]")).to_have_text("20")

    lab.redis.rpush("tree:items", json.dumps({MARKUP: MARKUP, "long": "x" * 999}))
    expect(page.locator("#items dd").first).to_have_text(MARKUP)
    assert page.locator("#items img, #items b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 375

    page.get_by_role("link", name="twin", exact=True).click()
    expect(page.locator("#charts")).to_contain_text("No worker of this spider ran")
    expect(page.get_by_role("alert")).to_be_hidden()
    assert all(address.startswith(url) for address in loaded)
    assert complaints == []

    unanswered = []
    page.route("**/api/page*", lambda route: unanswered.append(route))
    wait_for(lambda: page.title() and unanswered)  # Playwright routes only while it is called.
    page.clock.set_fixed_time(time.time() + 3600)
    expect(page.get_by_role("alert")).to_contain_text("Stale: this data is 60 min old")
    unanswered[0].continue_()
    page.unroute_all()
    expect(page.get_by_role("alert")).to_be_hidden()

    server.send_signal(signal.SIGINT)
    assert "Traceback" not in server.communicate()[1]
    assert server.returncode == 130
    expect(page.get_by_role("alert")).to_contain_text("server does not answer")


@pytest.mark.slow
def test_the_shown_spider_stays(page, lab, url):
    page.goto(url)
    expect(page.locator(".spider.chosen a")).to_have_text("tree")
    lab.run("reset", "tree", "--all", "--yes")
    lab.redis.rpush("twin:start_urls", "http://127.0.0.1:1/")
    expect(page.locator(".spider").first).to_contain_text("twin")
    expect(page.locator(".spider.chosen a")).to_have_text("tree")
    expect(page).to_have_url(url)  # So that a bookmark of it opens on last night.

    page.goto(f"{url}#spider=gone")
    expect(page.locator("#missing")).to_contain_text("no spider named gone")
    assert page.locator(".chosen, figure, .feed").count() == 0


@pytest.mark.slow
def test_a_chart_is_read_by_keyboard_and_by_touch(page, url):
    page.goto(f"{url}#spider=tree")
    chart = page.get_by_role("slider", name="Pages per second")
    chart.press("Home")
    for _ in range(10):
        chart.press("ArrowRight")
    expect(chart).to_have_attribute("aria-valuetext", re.compile(r"^5\.0, Average, [\d:]+.[\d:]+$"))
    expect(page.locator(".cursor")).to_have_count(4)
    chart.press("Escape")
    expect(page.locator(".cursor")).to_have_count(0)

    chart.tap()
    touched = page.locator("figcaption").first.inner_text()
    with page.expect_response("**/api/page*"), page.expect_request("**/api/page*"):
        assert touched.count("5.0") == 1
    assert page.locator(".cursor").count() == 4
    assert page.locator("figcaption").first.inner_text() == touched
    page.get_by_role("heading", name="Hosts").tap()
    expect(page.locator(".cursor")).to_have_count(0)


@pytest.mark.slow
def test_sites_failures_and_warnings_are_legible(page, lab, url):
    def with_estimate_and_warning(route):
        answer = route.fetch().json()
        for spider in answer.get("spiders", []):
            spider["figures"].update(dupefilter=1234)
        answer["warnings"] = [{"spider": "tree", "text": "Run `fleet deploy`."}]
        route.fulfill(json=answer)

    page.route("**/api/page*", with_estimate_and_warning)
    page.goto(f"{url}#spider=tree")
    expect(page.locator(".chosen [data-label=Dupefilter]")).to_have_text("~1,234")
    expect(page.locator("#problems code").first).to_have_text("fleet deploy")
    expect(page.locator(".reasons li")).to_have_text(["All", "HTTP 404: 11", "TimeoutError: 1"])
    expect(page.locator("#failures .feed li").first).to_contain_text(f"{EMAIL_URL}&n=11`x`")
    expect(page.locator("#items dd")).to_contain_text("汉字汉字")
    for order, first in {"Most pages": "12.test", "Most failed": "shop.test"}.items():
        page.get_by_role("link", name=order).click()
        expect(page.locator("#sites tbody b").first).to_have_text(first)
    expect(page.locator("#sites tbody tr")).to_have_count(10)
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert faint_text(page) == []
    page.unroute_all(behavior="ignoreErrors")


@pytest.mark.slow
def test_runs_are_listed_charted_and_bookmarked(page, lab):
    args = {"q": MARKUP, "token": "hunter2"}
    good = [record_run(lab, day, args=args, items=100 + day) for day in range(30, 1, -1)]
    other = record_run(lab, 1.5, args={"q": "other"}, items=9999)
    broken = record_run(
        lab,
        1,
        args=args,
        items=40,
        fields={MARKUP: 0.9999, "price": 0},
        previous=Baseline(good[-1], 102, {MARKUP: 1, "price": 0.99}),
        checks=[
            Check("filled.price", False, 0.98, 0, [EMAIL_URL]),
            Check("stats.log_count/ERROR.max", False, 0, 1200),
            Check("items_within", True, 7 * 86400, 7200),
        ],
    )
    page.goto(url := serve(lab))
    expect(page.locator(".spider.chosen")).to_contain_text("rejected")
    expect(page.locator("#runs .chosen [data-label=Change]")).to_have_text("-62")
    expect(page.locator("#run code")).to_have_text(f"fleet runs --accept {broken}")
    expect(page.locator(".checks")).to_contain_text(f"at least 98%missedLacks it: {EMAIL_URL}")
    for judged in ("1,200, expected at most 0missed", "2 h, expected at most 7 dayspassed"):
        expect(page.locator(".checks")).to_contain_text(judged)
    expect(page.locator(".coverage li")).to_have_text(["price0%was 99%", f"{MARKUP}>99.9%was 100%"])
    expect(page.locator("#run .facts")).to_contain_text(f"q={MARKUP} token=***")
    assert (page.locator("main img").count(), "hunter2" in page.content()) == (0, False)
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert faint_text(page) == []

    chart = page.get_by_role("slider", name="Items per run")
    expect(chart).to_have_attribute("aria-valuemax", "29")
    expect(chart.locator("text").last).to_have_text(re.compile(r"^[A-Z][a-z]{2} \d+$"))
    chart.press("ArrowLeft")
    expect(chart).to_have_attribute("aria-valuetext", re.compile(f"^102, {good[-1]}, .*, done$"))

    page.get_by_role("link", name=good[0]).click()
    expect(page).to_have_url(f"{url}#spider=tree&run={good[0]}")
    page.reload()
    expect(chart).to_have_attribute("aria-valuetext", re.compile(f"^130, {good[0]}"))
    page.get_by_role("link", name=other).click()
    expect(page.locator("#run")).to_contain_text("once two runs with these arguments")
    page.get_by_role("link", name="twin", exact=True).click()
    expect(page).to_have_url(f"{url}#spider=twin")
    page.goto(f"{url}#spider=twin&run={other}")
    expect(page.locator("#missing")).to_contain_text(f"twin has no run {other}")

    replay = record_run(lab, 0.5, args=args, settings={REPLAY: Replay(broken, "", 0).dump()})
    Store(lab.redis, lab.name).runs.update(broken, partial(replace, repaired_by=replay))
    page.goto(f"{serve(lab)}#spider=tree&run={broken}")
    expect(page.locator("#run .facts")).to_contain_text(f"Repaired by run {replay}")
    expect(page.locator("#run code")).to_have_count(0)  # To accept it would undo the repair.
    for word in ("replay", "repaired"):
        expect(page.locator("#runs").get_by_text(word, exact=True)).to_have_count(1)


@pytest.mark.slow
def test_an_ordinary_spider_shows_its_run_as_it_goes_and_ends(page, plain, site):
    plain.config["spiders"]["walk"] = {"expect": {"filled": {"price": 1}}}
    site.grow(6)
    site.routes["/4"] = Reply(status=404)
    site.hold("/5")
    run = Run(plain, "walk", url=site.seed).start()
    page.goto(f"{(url := serve(plain))}#spider=walk")
    expect(page.locator(".spider.chosen .badge")).to_have_text("running")
    expect(page.locator(".spider.chosen [data-label=Items]")).to_have_text("4")
    expect(page.locator("#runs [data-label=Left]")).to_have_text("1")
    expect(page.locator("#charts .reading.violet")).to_have_text("1")
    expect(page.locator("#problems")).to_contain_text(f"walk, run {run.id}: price is filled in 0")
    expect(page.locator("#sites")).to_contain_text("1 queued request")
    expect(page.locator("#workers")).to_contain_text(f"run {run.id}")
    expect(page.locator("#hosts .gauge")).to_have_count(3)
    expect(page.locator("#failures")).to_contain_text(f"{site.url}/4")
    expect(page.locator("#items")).to_contain_text(f"{site.url}/3")
    expect(page.locator(".coverage")).to_contain_text("url100%")
    metrics = requests.get(f"{url}metrics", timeout=60).text
    assert re.search(r'^fleet_current_run_items{.*spider="walk"} 4.0$', metrics, re.MULTILINE)
    assert float(re.search(r'fleet_spider_memory_bytes{.*"walk"} (.*)', metrics)[1]) > 10e6

    site.release()
    checks = page.locator(".checks li")
    expect(checks.first).to_contain_text("filled.price 0%, expected at least 100%")
    expect(checks.locator(".badge")).to_have_text(["missed", "passed", "not judged", "not judged"])
    expect(page.locator(".spider.chosen .badge")).to_have_text(["broken", "rejected"])
    expect(page.locator("#charts .plot")).to_have_count(4)


@pytest.mark.slow
def test_it_opens_on_last_night_and_spiders_are_filtered(page, rig):
    names = release_spiders(rig, 130)
    for name in names[:128]:
        record_run(rig, 0.5, name, items=0 if name == "city_007" else 10)
    for name in names[50:62]:
        record_run(rig, 0.4, name, outcome="failed", detail=MARKUP)
    for name, share in (("city_020", 0.25), ("city_021", 0.5)):
        record_run(rig, 0.4, name, checks=[Check("filled.price", False, 1, share)])
    eu = record_run(rig, 0.4, "city_028", args={"region": "eu"}, outcome="failed", detail="Down.")
    record_run(rig, 0.3, "city_028", args={"region": "us"})
    queue_run(rig, "city_129")
    page.goto(url := serve(rig))
    expect(page.locator(".tile")).to_have_text(["15 broken", "1 going", "115 done", "1 no items"])
    expect_in_sight(page.locator(".cause").first)
    causes = [
        f"12 runs{MARKUP}",
        re.compile("^2 runsprice .*…"),
        "1 runDown.",
        re.compile("no items"),
    ]
    expect(page.locator(".cause")).to_have_text(causes)
    expect(page.locator(".own")).to_have_text(["25%", "50%"])
    assert page.locator("main img").count() == 0
    page.get_by_text("4 more runs").click()
    await_polls(page, 2)
    expect(page.locator(".chip", has_text="city_061")).to_be_visible()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert faint_text(page) == []

    rows = page.locator(".spider a")
    expect(rows).to_have_count(100)
    expect(page.locator(".spider").nth(2)).to_contain_text("city_028broken")
    page.get_by_role("link", name="Show all 130").click()
    expect(rows).to_have_count(130)
    page.locator(".chip", has_text="region=eu").click()
    expect(page.locator("#run h2")).to_contain_text(eu)
    expect_in_sight(page.locator("#runs .chosen"))

    page.get_by_role("link", name="1 no items").click()
    expect(page.locator(".spider .badge")).to_have_text(["done", "no items"])
    page.get_by_role("link", name="broken 15").click()
    expect(rows).to_have_count(15)
    page.get_by_role("searchbox").press_sequentially("CITY*_02")
    expect(rows).to_have_text(["city_020", "city_021", "city_028"])
    page.reload()
    expect(rows).to_have_text(["city_020", "city_021", "city_028"])
    expect(page.get_by_role("searchbox")).to_have_value("CITY*_02")
    page.get_by_role("searchbox").fill("(")
    expect(page.locator("#spiders")).to_contain_text("No spider matches.")
    page.goto(f"{url}#spider=city_028")
    expect(page.locator("#run .note")).to_have_text("Down.")


@pytest.mark.slow
def test_bookmarks_open_in_view_and_the_server_stays_silent(page, rig):
    names = release_spiders(rig, 30)
    for name in names[:9]:
        record_run(rig, 1, name, outcome="failed", detail=name[::-1] * 9)
    old, *_ = [record_run(rig, day, "city_027") for day in range(30, 0, -1)]
    report(rig, "city_027")
    url = serve(rig)

    def open_bookmark(choice):
        page.goto("about:blank")
        page.goto(f"{url}#{choice}")

    for width in (375, 1400):
        page.set_viewport_size({"width": width, "height": 700})
        open_bookmark("spider=city_027&run=gone")
        expect(page.locator("#missing")).to_contain_text("city_027 has no run gone")
        expect_in_sight(page.locator("#missing"))
        expect_in_sight(page.locator(".spider.chosen"))
    await_polls(page, 3)

    open_bookmark(f"run={old}")
    expect(page.locator("#run h2")).to_contain_text(old)
    expect(page.locator(".spider.chosen a")).to_have_text("city_027")
    expect_in_sight(page.locator(".spider.chosen"))
    assert page.locator("#runs .scrolls").evaluate("(list) => list.scrollTop") > 0
    page.goto(f"{url}#run=gone")
    expect(page.locator("#missing")).to_contain_text("There is no run gone.")
    await_polls(page, 3)
    rig.dashboard.kill()
    assert rig.dashboard.communicate()[1] == "Ctrl-C ends it.\n"


@pytest.mark.slow
def test_the_focus_stays_on_its_spider_and_in_view(page, rig):
    names = release_spiders(rig, 110)
    page.set_viewport_size({"width": 1400, "height": 900})
    page.goto(serve(rig))
    focused, row = page.locator(":focus"), page.locator(".spider:focus-within")
    page.get_by_role("link", name="city_030").focus()
    for _ in range(12):
        page.keyboard.press("Shift+Tab")
        expect_in_sight(row)
    record_run(rig, 1, "city_018", outcome="failed")
    expect(page.locator(".spider a").first).to_have_text("city_018")
    expect(focused).to_have_text("city_018")
    expect_in_sight(row)

    # It falls to the last place, beyond the rows that are listed.
    for name in names:
        record_run(rig, 0.5, name, outcome="done" if name == "city_018" else "failed")
    expect(page.locator(".tile").first).to_have_text("109 broken")
    expect(page.locator(".spider a").last).to_have_text("city_018")
    expect(focused).to_have_text("city_018")
    expect_in_sight(row)


@pytest.mark.slow
def test_an_older_start_has_no_crawl_and_a_rest_is_by_the_browsers_clock(page, lab, url):
    older, newest = (record_run(lab, day, kind="start") for day in (2, 1))
    runs, rests = Store(lab.redis, lab.name).runs, Rests(script_of(lab))
    runs.attach(runs.find(newest))
    page.goto(f"{url}#run={newest}")
    expect(page.locator("#failures")).to_contain_text("TimeoutError")
    page.get_by_role("link", name=older).click()
    expect(page.locator("#charts")).to_contain_text("sites, failures and items are gone")
    assert page.locator("#failures *, #sites *, #items *").count() == 0

    lab.redis.rpush("tree:start_urls", "http://1.test/")
    rests.report("1.test", "a", Refusal("outage", "HTTP 503", 600), is_confirmed=True)
    _, [rest] = rests.current(time.time(), 1)
    assert rest.until - rest.since >= 600
    in_tokyo = datetime.fromtimestamp(int(rest.until), ZoneInfo("Asia/Tokyo"))
    expect(page.locator("#problems")).to_contain_text(re.compile(f"until [\\w ]*{in_tokyo:%X}, in"))
    expect(page.locator("footer")).to_contain_text("Times are in Asia/Tokyo")


@pytest.mark.slow
def test_failures_are_chosen_by_reason_and_paged(page, lab):
    report(lab)
    reasons = ["HTTP 500", MARKUP] * 23
    fail(lab, [Failure(f"http://a.test/{n}", r, "", "a", "job", n) for n, r in enumerate(reasons)])
    page.goto(f"{serve(lab)}#spider=tree")

    def expect_failures(place, numbers):
        expect(page.locator(".pager span")).to_have_text(place.replace("-", "\N{EN DASH}"))
        urls = page.locator("#failures .feed .mono")
        expect(urls).to_have_text([f"http://a.test/{n}" for n in numbers])

    expect_failures("1-10 of 46", range(45, 35, -1))
    page.get_by_role("link", name="Older").press("Enter")
    expect_failures("11-20 of 46", range(35, 25, -1))
    page.keyboard.press("Enter")
    expect_failures("21-30 of 46", range(25, 15, -1))
    page.get_by_role("link", name=f"{MARKUP}: 23").click()
    expect_failures("1-10 of 23", range(45, 25, -2))
    page.get_by_role("link", name="Oldest").click()
    expect_failures("21-23 of 23", [5, 3, 1])
    page.reload()
    expect_failures("21-23 of 23", [5, 3, 1])


@pytest.mark.slow
def test_nothing_is_cut_or_scrolls_sideways_at_any_width(page, rig):
    name, figures = "a_spider_with_a_rather_long_name_indeed", {"pages": 1234567, "items": 7654321}
    Store(rig.redis, rig.name).releases.publish(Release("1", [name]), b"")
    for region, outcome in (("eu", "failed"), ("us", "page limit")):
        args = {"url": f"http://a.test/{'x' * 90}", "region": region}
        record_run(rig, 1, name, args=args, outcome=outcome, failed=123456, **figures)
    page.goto(serve(rig))
    expect(page.locator("#runs .args")).to_contain_text(["region=us", "region=eu"])
    for width in (320, 390, 861, 870, 900, 1024, 1181, 1400):
        page.set_viewport_size({"width": width, "height": 700})
        page.wait_for_function("() => document.documentElement.scrollWidth === innerWidth")
        cut = "(all) => all.filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.textContent)"
        assert (width, page.locator(".scrolls, .args, .chip, .tile").evaluate_all(cut)) == (
            width,
            [],
        )


@pytest.mark.slow
def test_a_failure_leads_to_its_source_which_is_only_text(page, plain, site):
    site.routes["/0"] = Reply(MARKUP, status=404)
    plain.run("run", "walk", "-a", f"url={site.seed}", exit=1)
    page.goto(f"{serve(plain)}#spider=walk&kept=1")
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Source", exact=True).click()
    expect(opened.value.locator("body")).to_have_text(MARKUP)
