"""Spiders that drive Chromium with scrapy-playwright. They are in projects/rendered."""

import json
import signal
import subprocess
import time
from base64 import b64encode
from contextlib import suppress
from urllib.parse import urlsplit

import psutil
import pytest

from tests.support.browser import chromium
from tests.support.findings import said
from tests.support.rig import Rig
from tests.support.runs import Run
from tests.support.servers import HOST_PYTHON
from tests.support.waiting import gone, wait_for
from tests.support.web import Reply

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

PAGE = """<title>Shop</title><body>{links}
<button id=cookie onclick="document.cookie = 'user=ada'">in</button>
<button id=storage onclick="localStorage.user = 'ada'">in</button>
<script>
  const heading = document.body.appendChild(document.createElement("h1"));
  heading.append(`${{navigator.language}} ${{document.cookie}} ${{localStorage.user}}`);
</script>"""
PATHS = ["/0", "/1", "/2", "/3"]
HANG_SECONDS = 25
IMPATIENT = {"FLEET_BROWSER_HANG_SECONDS": HANG_SECONDS, "FLEET_LEASE_SECONDS": 20}
WHY_ALONE = {
    "handing_on": "meta['playwright_page'] holds a Page",
    "cookie": "its browser keeps cookies or storage",
    "storage": "its browser keeps cookies or storage",
    "profiled": "its browser keeps a profile",
    "localized": "a request sets up a browser's context",
}
SELENIUM = """
from selenium.webdriver.remote.webdriver import WebDriver

class Driving(Spider):
    name = "driving"

    def __init__(self, site, **others):
        WebDriver().get(site)
"""


def page(*paths):
    return Reply(PAGE.format(links="".join(f'<a href="{path}">link</a>' for path in paths)))


@pytest.fixture(scope="module", autouse=True)
def _needs_a_browser():
    chromium()
    if subprocess.run([HOST_PYTHON, "-c", "import scrapy_playwright"]).returncode:
        pytest.skip("These hosts of scripts/matrix have no scrapy-playwright.")


@pytest.fixture
def rendered(shared, rig, tmp_path, site):
    site.routes = {path: page() for path in PATHS} | {"/0": page(*PATHS)}
    rendered = Rig(tmp_path / "rendered", rig.name, *shared, project="rendered")
    yield rendered
    rendered.end_commands()


def tally(items):
    return sorted(json.dumps(item, sort_keys=True) for item in items)


def run(rig, spider, site, *options, exit=0):
    output = rig.folder / "out.jsonl"
    output.unlink(missing_ok=True)
    [ended] = rig.json("run", spider, f"-asite={site.url}", "-o", output, *options, exit=exit)[
        "runs"
    ]
    rows = output.read_text().splitlines() if output.exists() else []
    return ended, list(map(json.loads, rows))


def of_each(processes, read):
    """A browser's processes come and go."""
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found.append(read(process))
    return found


def processes_of(*jobs):
    """Of the one job whose browser is running: the worker, the driver and Chromium's."""
    workers = of_each(jobs, psutil.Process)
    for worker, children in of_each(workers, lambda each: (each, each.children())):
        for driver in children:
            with suppress(psutil.NoSuchProcess):
                if "run-driver" in driver.cmdline() and driver.children():
                    return worker, driver, driver.children(recursive=True)
    return None


def send(number, *processes):
    of_each(processes, lambda each: each.send_signal(number))


def all_gone(*processes):
    return wait_for(lambda: all(gone(process.pid) for process in processes))


def is_resting(rig):
    return any(said(run, "resting") for run in rig.json("status")["runs"])


def test_a_run_gives_what_scrapy_crawl_gives(rendered, site):
    rendered.run("deploy")
    reference = rendered.scrapy_crawl("everything", f"-asite={site.url}")
    for spider in ("mixed", *WHY_ALONE):
        case = spider if spider in WHY_ALONE else "default"
        expected = tally(item for item in reference if item["case"] == case)
        assert expected and ("ada" in str(expected)) == (spider in ("cookie", "storage"))
        ended, items = run(rendered, spider, site, "--workers=2")
        assert (ended["outcome"], ended["failed"], tally(items)) == ("done", 0, expected)
        if spider in WHY_ALONE:
            assert WHY_ALONE[spider] in said(ended, "one-worker")
        else:
            assert (ended["warnings"], ended["hosts"]) == ([], ["a", "b"])


@pytest.mark.parametrize(
    ("workers", "faults"),
    [
        (1, {"browser": signal.SIGKILL, "driver": signal.SIGSTOP}),
        (2, {"browser": signal.SIGSTOP, "driver": signal.SIGKILL}),
    ],
)
def test_a_lost_browser_costs_a_worker_and_an_outage_nothing(rendered, site, workers, faults):
    """With a page for each of two requests, one that is left open would soon block the crawl."""
    site.routes["/0"] = page(*PATHS, "/gone")
    # It ends for all pages at once: one that fails while others load is taken to be broken.
    well = site.routes | {"/gone": Reply("gone", 404)}
    down = {"/1": Reply("busy", 503), "/2": None, "/3": Reply("busy", 503), "/gone": None}
    site.routes |= down
    site.hold("/0")
    rendered.run("deploy")
    crawl = Run(rendered, "including", f"--workers={workers}", site=site.url, settings=IMPATIENT)
    crawl.start()
    for earlier, (part, fault) in enumerate(faults.items()):
        wait_for(lambda earlier=earlier: site.hits["/0"] > earlier, timeout=180)
        worker, driver, browser = processes_of(*rendered.pids("a", "b"))
        send(fault, *(browser if part == "browser" else [driver]))
        all_gone(worker, driver, *browser)
    site.release()
    wait_for(lambda: len(site.hits.keys() & down) > 2 and is_resting(rendered), timeout=180)
    site.routes = well
    crawl.wait()
    assert (crawl.result["outcome"], crawl.result["items"]) == ("done", 4)
    reasons = [job["reason"] or "" for job in rendered.json("jobs")["jobs"]]
    assert sum("Its browser is lost" in reason for reason in reasons) == 2

    crawl.retry()
    crawl.wait()
    assert crawl.result["attempts"] == (3 if workers == 1 else 1)
    assert not said(crawl.result, "one-worker")
    crawl.look_at(crawl.result["attempts"])
    assert sorted(item["path"] for item in crawl.items) == PATHS
    [failure] = crawl.failures.values()
    assert (failure.reason, failure.retryable) == ("HTTP 404", True)


def test_no_browser_outlives_its_worker(rendered, servers, site):
    """The run with a time limit goes on beside the others, whose endings must leave it alone."""
    rendered.add_host(servers.host("c"))
    rendered.keep_hosts("c")
    rendered.run("deploy")
    site.hold("/0")

    def held(spider, *options, patience=600):
        earlier, settings = site.hits["/0"], {"FLEET_BROWSER_HANG_SECONDS": patience}
        crawl = Run(rendered, spider, *options, site=site.url, settings=settings).start()
        wait_for(lambda: site.hits["/0"] > earlier, timeout=180)
        worker, driver, browser = processes_of(crawl.heartbeat.pid)
        return crawl, worker, [driver, *browser]

    def all_ended(worker, children):
        all_gone(worker, *children)
        wait_for(lambda: worker.pid not in rendered.pids("c"))

    limited, last_worker, last_children = held("localized", "--time-limit=100s")
    send(signal.SIGSTOP, *last_children)

    crawl, worker, children = held("including", patience=HANG_SECONDS)
    wait_for(lambda: crawl.heartbeat.quiet_seconds > 2 + HANG_SECONDS)  # A slow page is no hang.
    assert crawl.heartbeat.error is None
    resident = sum(of_each([worker, *children], lambda each: each.memory_info().rss))
    least = worker.memory_info().rss + children[0].memory_full_info().uss
    wait_for(lambda: least < crawl.heartbeat.memory_bytes < 0.8 * resident)
    send(signal.SIGSTOP, *children)
    [job] = rendered.json("stop", "including", "--timeout=180")["jobs"]
    assert job["outcome"] == "stopped"
    all_ended(worker, children)

    _, worker, children = held("handing_on")
    send(signal.SIGSTOP, *children)
    worker.kill()
    all_ended(worker, children)

    limited.wait(exit=1)
    assert "time limit" in limited.result["detail"]
    all_ended(last_worker, last_children)
    assert not rendered.jobs("c")


def test_the_proxy_carries_all_requests_and_its_password_stays_out_of_sight(rendered, site, web):
    login, carried, shown = f"Basic {b64encode(b'ops:hunter@2').decode()}", [], []

    def proxy(request):
        if request.headers["Proxy-Authorization"] != login:
            return Reply(status=407, headers={"Proxy-Authenticate": 'Basic realm="proxy"'})
        carried.append(path := urlsplit(request.path).path)
        shown.append(request.headers["Authorization"])
        if path == "/1":
            shown.extend(of_each(processes_of(*rendered.pids("a"))[2], psutil.Process.cmdline))
        if path == "/private":
            return Reply("who?", 401, {"WWW-Authenticate": 'Basic realm="site"'})
        return page(*PATHS, "/private") if path in PATHS else Reply("none", 404)

    address = web(proxy).url.removeprefix("http://")
    rendered.keep_hosts("a")
    keys = {"proxy": f"http://ops:hunter%402@{address}", "rate_limit": 0.25}
    rendered.config["spiders"] = {"including": keys, "driving": {"proxy": keys["proxy"]}}
    rendered.append("rendered/spiders.py", SELENIUM)
    fetches = "from urllib.request import urlopen\nclass WebDriver: get = staticmethod(urlopen)"
    rendered.write("selenium/webdriver/remote/webdriver.py", fetches)
    own = {"server": site.url, "bypass": "127.0.0.1"}
    rendered.append(
        "rendered/settings.py", f"PLAYWRIGHT_CONTEXTS = {{'default': {{'proxy': {own}}}}}"
    )
    rendered.append(
        "rendered/settings.py", "PLAYWRIGHT_LAUNCH_OPTIONS['args'] += ['--no-proxy-server']"
    )
    rendered.run("deploy")
    began = time.monotonic()
    ended, items = run(rendered, "including", site)
    assert time.monotonic() - began > 5 / 0.25  # Six requests can't have had their permits sooner.
    assert (len(items), site.requests) == (4, [])
    assert {*PATHS, "/robots.txt", "/private"} <= set(carried)
    [job] = rendered.jobs("a", "finished")
    shown += [
        ended,
        rendered.log("a", "including", job["id"]),
        rendered.run("failed", "--run", ended["id"]).output,
    ]
    assert "hunter" not in str(shown) and login not in str(shown)

    ended, _ = run(rendered, "including", site, "-sPLAYWRIGHT_CDP_URL=" + site.url, exit=1)
    assert "PLAYWRIGHT_CDP_URL, the browser's requests might bypass the proxy" in ended["detail"]
    ended, _ = run(rendered, "driving", site, exit=1)
    assert "Selenium's requests would bypass the proxy" in ended["detail"]
    assert site.requests == []


def test_doctor_and_a_run_say_what_to_install(rendered, site, tmp_path):
    def findings(exit):
        found = rendered.json("doctor", exit=exit)["findings"]
        return {each["subject"]: each for each in found if each["severity"] == "problem"}

    rendered.config["hosts"]["b"]["settings"] = {"PLAYWRIGHT_LAUNCH_OPTIONS": "{}"}
    rendered.config["defaults"] = {"env": {"PLAYWRIGHT_BROWSERS_PATH": str(tmp_path / "none")}}
    rendered.run("deploy")
    [(subject, found)] = findings(exit=1).items()
    assert (subject, found["check"]) == ("host b", "no-browser")
    assert found["cause"].startswith("It can't start chromium: Executable doesn't exist")
    assert "install --with-deps chromium" in found["fix"]

    rendered.keep_hosts("b")
    ended, _ = run(rendered, "mixed", site, exit=1)
    assert (found["fix"] in ended["detail"], ended["attempts"]) == (True, 1)


def test_a_page_is_kept_as_the_browser_rendered_it(rendered, site):
    rendered.run("deploy")
    ended, _ = run(rendered, "mixed", site, "--keep-pages")
    assert ended["kept_pages"] >= ended["pages"] > 0
    assert ended["unkept_pages"] == 0
    assert "<h1>" in rendered.run("pages", "mixed", "--url", f"{site.url}/1").stdout


def test_a_replay_has_the_rendered_pages_and_their_results_and_starts_no_browser(rendered, site):
    rendered.run("deploy")
    first, items = run(rendered, "localized", site, "--keep-pages")
    assert [item["path"] for item in items] == ["/0"]
    site.requests.clear()
    no_browser = 'PLAYWRIGHT_LAUNCH_OPTIONS={"executable_path": "/nowhere"}'
    output = rendered.folder / "again.jsonl"
    rendered.run("run", "--replay", first["id"], "-s", no_browser, "-o", output)
    assert tally(map(json.loads, output.read_text().splitlines())) == tally(items)
    assert site.requests == []
