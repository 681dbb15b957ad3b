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

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

PAGE = """<title>Shop</title><body>{links}
<button id=cookie onclick="document.cookie = 'user=ada'">in</button>
<button id=storage onclick="localStorage.user = 'ada'">in</button>
<script>
  const heading = document.body.appendChild(document.createElement("h1"));
  heading.append(`${{navigator.language}} ${{document.cookie}} ${{localStorage.user}}`);
</script>"""
PATHS = ["/0", "/1", "/2", "/3"]
HANG_SECONDS = 15
IMPATIENT = {"FLEET_BROWSER_HANG_SECONDS": HANG_SECONDS, "FLEET_LEASE_SECONDS": 5}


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
    rendered.run("deploy")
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


def processes_of(rig):
    """Of the one job whose browser is running: the worker, the driver and Chromium's."""
    for pid in rig.pids(*rig.config["hosts"]):
        with suppress(psutil.NoSuchProcess):
            for driver in psutil.Process(pid).children():
                if "run-driver" in driver.cmdline() and driver.children():
                    return psutil.Process(pid), driver, driver.children(recursive=True)
    return None


def send(number, *processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def all_gone(*processes):
    return wait_for(lambda: all(gone(process.pid) for process in processes))


@pytest.mark.parametrize(
    ("spider", "options", "why_alone"),
    [
        ("methods", [], None),
        ("including", [], None),
        ("handing_on", [], "meta['playwright_page'] holds a Page"),
        ("signing_in", ["-aby=cookie"], "its browser keeps cookies or storage"),
        ("signing_in", ["-aby=storage"], "its browser keeps cookies or storage"),
        ("profiled", [], "its browser keeps a profile"),
        ("localized", [], "a request sets up a browser's context"),
    ],
)
def test_a_run_gives_what_scrapy_crawl_gives(rendered, site, spider, options, why_alone):
    expected = tally(rendered.scrapy_crawl(spider, f"-asite={site.url}", *options))
    assert expected and ("ada" in str(expected)) == (spider == "signing_in")
    ended, items = run(rendered, spider, site, "--workers=2", *options)
    assert (ended["outcome"], ended["failed"], tally(items)) == ("done", 0, expected)
    if why_alone:
        assert why_alone in said(ended, "one-worker")
    else:
        assert (ended["warnings"], ended["hosts"]) == ([], ["a", "b"])


@pytest.mark.parametrize("workers", [1, 2])
def test_outages_and_failures_are_as_for_other_requests(rendered, site, workers):
    """With a page for each of two requests, one that is left open would soon block the crawl."""
    faults = {"/1": [Reply("busy", 503)] * 2, "/2": [None] * 3, "/3": [None] * 3}
    for path, replies in faults.items():
        site.routes[path] = lambda request, left=replies: left.pop() if left else page()
    site.routes |= {"/0": page(*PATHS, "/gone"), "/gone": Reply("gone", 404)}
    crawl = Run(rendered, "including", f"--workers={workers}", site=site.url)
    crawl.wait()
    crawl.retry()
    crawl.wait()
    assert crawl.result["attempts"] == 1 and not said(crawl.result, "one-worker")
    assert sorted(item["path"] for item in crawl.items) == PATHS
    [failure] = crawl.failures.values()
    assert (failure.reason, failure.retryable) == ("HTTP 404", True)


@pytest.mark.parametrize(
    ("workers", "part", "fault"),
    [
        (1, "browser", signal.SIGKILL),
        (1, "driver", signal.SIGSTOP),
        (2, "browser", signal.SIGSTOP),
        (2, "driver", signal.SIGKILL),
    ],
)
def test_a_worker_whose_browser_fails_is_replaced(rendered, site, workers, part, fault):
    site.hold("/0")
    crawl = Run(rendered, "including", f"--workers={workers}", site=site.url, settings=IMPATIENT)
    waiting = rendered.spawn("wait", "--run", crawl.id)
    wait_for(lambda: site.waiting, timeout=90)
    worker, driver, browser = processes_of(rendered)
    send(fault, *(browser if part == "browser" else [driver]))
    all_gone(worker, driver, *browser)
    site.release()
    assert waiting.wait(120) == 0
    [ended] = rendered.json("runs", "--run", crawl.id)["runs"]
    assert (ended["outcome"], ended["items"], ended["failed"]) == ("done", 4, 0)
    reasons = [job["reason"] or "" for job in rendered.json("jobs")["jobs"]]
    assert any("Its browser is lost" in reason for reason in reasons)


@pytest.mark.parametrize("ending", ["kill -9", "stop", "time limit"])
def test_no_browser_outlives_its_worker(rendered, servers, site, ending):
    rendered.add_host(servers.host("c"))
    rendered.keep_hosts("c")
    rendered.run("deploy")
    site.hold("/0")
    settings = IMPATIENT if ending == "stop" else {"FLEET_BROWSER_HANG_SECONDS": 600}
    limit = ["--time-limit=60s"] if ending == "time limit" else []
    crawl = Run(rendered, "methods", *limit, site=site.url, settings=settings).start()
    wait_for(lambda: site.waiting, timeout=90)
    worker, driver, browser = processes_of(rendered)
    if ending == "stop":  # A page that is only slow is no hang.
        wait_for(lambda: crawl.heartbeat.quiet_seconds > 2 + HANG_SECONDS)
        assert crawl.heartbeat.error is None
        resident = sum(each.memory_info().rss for each in (worker, driver, *browser))
        least = worker.memory_info().rss + driver.memory_full_info().uss
        wait_for(lambda: least < crawl.heartbeat.memory_bytes < 0.8 * resident)
    send(signal.SIGSTOP, driver, *browser)
    if ending == "stop":
        assert [job["outcome"] for job in rendered.json("stop")["jobs"]] == ["stopped"]
    elif limit:
        crawl.wait(exit=1)
        assert "time limit" in crawl.result["detail"]
    else:
        worker.kill()
    all_gone(worker, driver, *browser)
    wait_for(lambda: not rendered.jobs("c"))


def test_the_proxy_carries_all_requests_and_its_password_stays_out_of_sight(rendered, site, web):
    login, carried, shown = f"Basic {b64encode(b'ops:hunter@2').decode()}", [], []

    def proxy(request):
        if request.headers["Proxy-Authorization"] != login:
            return Reply(status=407, headers={"Proxy-Authenticate": 'Basic realm="proxy"'})
        carried.append(path := urlsplit(request.path).path)
        shown.append(request.headers["Authorization"])
        if path == "/1":
            shown.extend(each.cmdline() for each in processes_of(rendered)[2])
        if path == "/private":
            return Reply("who?", 401, {"WWW-Authenticate": 'Basic realm="site"'})
        return page(*PATHS, "/private") if path in PATHS else Reply("none", 404)

    address = web(proxy).url.removeprefix("http://")
    rendered.keep_hosts("a")
    keys = {"proxy": f"http://ops:hunter%402@{address}", "rate_limit": 0.25}
    rendered.config["spiders"]["including"] = keys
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
    ended, _ = run(rendered, "methods", site, exit=1)
    assert (found["fix"] in ended["detail"], ended["attempts"]) == (True, 1)
