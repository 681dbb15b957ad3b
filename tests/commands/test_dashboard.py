import json
import os
import re
import shutil
import signal
import time

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from fleet.dashboard import PASSWORD_VARIABLE
from fleet.specs import version_for
from fleet.store.crawl.failures import Failure
from fleet.store.crawl.frontier import Dupefilter
from fleet.store.project.jobs import Heartbeat
from fleet.store.project.runs import Baseline, Check
from tests.support.contrast import faint_text
from tests.support.dashboard import KEYS, beat, count_sites, fail, fleet_of, record_run, total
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
    server = rig.spawn("dashboard", "--port", 0, "--interval", 0.2, "--json")
    return json.loads(server.stdout.readline())["url"]


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("The browser test needs Chromium on PATH: run scripts/install-chromium.")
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
    with browser.new_context(http_credentials=credentials, **phone) as context:
        yield context.new_page()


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
def test_the_shown_spider_stays_and_is_in_the_address(page, lab, url):
    page.goto(url)
    expect(page).to_have_url(f"{url}#spider=tree")
    lab.run("reset", "tree", "--all", "--yes")
    lab.redis.rpush("twin:start_urls", "http://127.0.0.1:1/")
    expect(page.locator(".spider").first).to_contain_text("twin")
    expect(page.locator(".spider.chosen a")).to_have_text("tree")

    page.goto(f"{url}#spider=gone")
    expect(page.locator("#problems")).to_contain_text("no spider named gone")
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
        for spider in answer.get("status", {}).get("spiders", []):
            spider.update(dupefilter=1234, warnings=["Run `fleet deploy`."])
        route.fulfill(json=answer)

    page.route("**/api/page*", with_estimate_and_warning)
    page.goto(f"{url}#spider=tree")
    expect(page.locator(".chosen [data-label=Dupefilter]")).to_have_text("~1,234")
    expect(page.locator("#problems code").first).to_have_text("fleet deploy")
    expect(page.locator(".reasons li")).to_have_text(["HTTP 404: 11", "TimeoutError: 1"])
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
        checks=[Check("filled.price", False, 0.98, 0, [EMAIL_URL])],
    )
    page.goto(url := serve(lab))
    expect(page.locator(".spider.chosen")).to_contain_text("rejected")
    expect(page.locator("#runs .chosen [data-label=Change]")).to_have_text("-62")
    expect(page.locator("#run code")).to_have_text(f"fleet runs --accept {broken}")
    expect(page.locator(".checks")).to_contain_text(f"at least 98%missedLacks it: {EMAIL_URL}")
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
    expect(page.locator("#run")).to_contain_text(f"twin has no run {other}")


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

    site.release()
    checks = page.locator(".checks li")
    expect(checks.first).to_contain_text("filled.price 0%, expected at least 100%")
    expect(checks.locator(".badge")).to_have_text(["missed", "passed", "not judged", "not judged"])
    expect(page.locator(".spider.chosen .badge")).to_have_text(["rejected"])
    expect(page.locator("#charts .plot")).to_have_count(4)
