import json
import os
import shutil
import signal
import time

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from fleet.dashboard import PASSWORD_VARIABLE
from fleet.specs import version_for
from tests.support.dashboard import fleet_of, total
from tests.support.waiting import wait_for
from tests.support.web import Reply

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"


def crawl(rig, site):
    """One worker, without the probe that `start` would run first."""
    rig.redis.rpush("tree:start_urls", site.seed)
    fleet = fleet_of(rig)
    version = version_for(fleet.inventory, fleet.hosts[0], fleet.store.releases.current().name)
    rig.api("a", "schedule", post=True, spider="tree", _version=version)


@pytest.fixture
def page():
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
        credentials = {"username": "anyone", "password": "sesame"}
        yield browser.new_page(viewport={"width": 375, "height": 700}, http_credentials=credentials)
        browser.close()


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
    page.locator(".plot").first.hover()
    expect(page.locator(".cursor")).to_have_count(4)
    expect(page.locator(".gauge")).to_have_count(3)
    expect(page.locator("#workers")).to_contain_text("tree on a")
    expect(page.locator("#failures")).to_contain_text(f"{site.url}/19")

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
