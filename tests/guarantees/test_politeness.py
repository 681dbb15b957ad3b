"""Rate limits, Retry-After and proxies, as the sites and the proxy see them."""

import time
from base64 import b64encode
from bisect import bisect_left
from collections import defaultdict
from itertools import pairwise

import pytest

from fleet.store import Store
from tests.support.findings import codes, said
from tests.support.runs import Run
from tests.support.site import links
from tests.support.waiting import long_delay, wait_for
from tests.support.web import Reply


def most_within(seconds, times):
    times = sorted(times)
    return max(bisect_left(times, start + seconds) - i for i, start in enumerate(times))


def assert_paused(times, asked_at, seconds):
    """The silence begins once every worker has heard, which a busy one does late."""
    after = sorted([asked_at, *(at for at in times if at > asked_at)])
    begin, end = max(pairwise(after), key=lambda pair: pair[1] - pair[0])
    assert end > asked_at + seconds - 0.1
    assert end - begin > seconds / 2


@pytest.mark.slow
def test_workers_share_a_limit_and_a_retry_after(lab, web):
    times, busy = [], []

    def respond(request):
        times.append(request.arrived)
        if len(times) > 70 and not busy:
            busy.append(request.arrived)
            return Reply(status=429, headers={"Retry-After": "86400"})
        if request.path == "/0":
            return links(*(f"/moved/{n}" for n in range(60)))
        if request.path.startswith("/moved"):
            return Reply(status=302, headers={"Location": request.path.replace("moved", "page")})
        return Reply("<html>")

    url = web(respond).url
    settings = {"ROBOTSTXT_OBEY": True, "FLEET_MAX_RETRY_AFTER": 8}
    lab.config["spiders"]["tree"] = {"rate_limit": 10, "settings": settings, "stall_after": 4}
    lab.start("tree")
    lab.run("seed", "tree", "--url", f"{url}/0")
    wait_for(lambda: busy)
    assert most_within(5, times) <= 55

    [pause] = wait_for(lambda: lab.json("throttle", "tree")["pauses"])
    assert pause["site"] == "127.0.0.1"
    assert pause["seconds_left"] <= 8
    lab.run("throttle", "tree", "off")
    wait_for(lambda: time.time() > busy[0] + 6)
    assert lab.spider()["state"] != "stalled"
    lab.run("wait", "tree", "--timeout", 90)
    assert_paused(times, busy[0], 8)
    assert lab.crawled() == sorted([f"{url}/0", *(f"{url}/page/{n}" for n in range(60))])
    assert len({item["pid"] for item in lab.items()}) == 2


class Timed:
    """A site of endless trees, one under each `/<name>/`, that notes when each is asked."""

    def __init__(self, web):
        self.times, self.answers = defaultdict(list), []
        self.url = web(self._respond).url

    def seed(self, name):
        return f"{self.url}/{name}/0"

    def since(self, moment, *names):
        return [at for name in names for at in list(self.times[name]) if at > moment]

    def _respond(self, request):
        name, _, page = request.path[1:].partition("/")
        self.times[name].append(request.arrived)
        if self.answers:
            return self.answers.pop()()
        return links(*(f"/{name}/{int(page or 0) * 9 + n}" for n in range(1, 10)))


def assert_one_allowance(rig, web):
    """For runs of `tree` and the crawl of `twin`, and then a run that has no limit."""
    site, busy = Timed(web), []
    rig.config["spiders"] = {"tree": {"rate_limit": 4}, "twin": {"rate_limit": 10}}
    rig.spawn("run", "tree", "--url", site.seed("lone"))
    rig.spawn("run", "tree", "--url", site.seed("shared"), "--workers=2")
    rig.run("start", "twin", "--host", "a", "--url", site.seed("twin"))
    wait_for(lambda: len(site.times) == 3)
    began = time.time()
    wait_for(lambda: len(site.since(began, "twin")) >= 20)
    wait_for(lambda: min(len(site.since(began, name)) for name in ("lone", "shared")) >= 7)
    assert most_within(3, site.since(0, "lone", "shared")) <= 4 * 3.25 + 1
    assert most_within(3, site.since(0, *site.times)) <= 10 * 3.25 + 1

    rig.run("stop", "twin", "--force")
    del rig.config["spiders"]["twin"]
    rig.spawn("run", "twin", "--url", site.seed("free"), "-s", "DOWNLOAD_DELAY=0.1")
    wait_for(lambda: site.since(0, "free"))

    def too_many():
        busy.append(time.time())
        return Reply(status=429, headers={"Retry-After": "8"})

    site.answers.append(too_many)
    wait_for(lambda: busy and all(site.since(busy[0] + 7.9, n) for n in ("lone", "shared", "free")))
    assert_paused(site.since(0, *site.times), busy[0], 8)


@pytest.mark.slow
def test_runs_and_crawls_share_a_sites_limit_and_its_retry_after(lab, web):
    assert_one_allowance(lab, web)


@pytest.mark.parametrize(
    "source",
    [
        "setting",
        pytest.param("slot", marks=pytest.mark.slow),
        pytest.param("attribute", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_a_delay_holds_for_a_shared_run_until_a_limit_takes_its_place(plain, web, source):
    def crawl(pages, delay, **keys):
        settings = {
            "setting": {"DOWNLOAD_DELAY": delay},
            "slot": {"DOWNLOAD_SLOTS": {"127.0.0.1": {"delay": delay}}},
            "attribute": {"AUTOTHROTTLE_ENABLED": True, "AUTOTHROTTLE_START_DELAY": delay},
        }[source]
        if source == "attribute":
            plain.append("plain/spiders/walk.py", f"Walk.download_delay = {delay}")
            plain.run("deploy")
        site = Timed(web)
        plain.config["spiders"]["walk"] = {"settings": settings, **keys}
        options = ("--workers=3", f"--max-pages={pages}", "-a", f"url={site.seed('p')}")
        [run] = plain.json("run", "walk", *options, "--timeout=90")["runs"]
        return site.since(0, *site.times), run

    times, run = crawl(12, delay=0.3)
    assert most_within(2, times) <= 2.25 / 0.3 + 1
    assert codes(run) == ["download-delay"]
    assert "rate_limit under [spiders.walk]" in said(run, "download-delay")

    times, run = crawl(60, delay=30, rate_limit=30)  # Even as each worker's own, that's 10 minutes.
    assert most_within(1, times) <= 30 * 1.25 + 1
    assert (run["pages"], codes(run)) == (60, [])


@pytest.mark.slow
def test_each_worker_of_a_scrapy_redis_project_has_its_own_delay(lab, site):
    """A second page is within reach, but only of a second worker."""
    site.grow(20)
    options = ("--url", site.seed, "--workers=2", "--max-pages=2")
    run = Run(lab, "tree", *options, settings={"DOWNLOAD_DELAY": long_delay()})
    run.wait()
    assert len({item["pid"] for item in run.items}) == len(site.requests) == 2
    assert run.result["warnings"] == []


def test_a_throttled_site_is_parked_and_the_site_behind_it_goes_on(lab, site):
    lab.keep_hosts("a")
    other = site.url.replace("127.0.0.1", "localhost")
    site.size = 2000
    site.routes["/0"] = links(*(f"/{n}" for n in range(500, 2000)))
    site.routes["/other"] = links(*(f"/{n}" for n in range(400, 440)))
    lab.run("start", "tree", "-s", "SCHEDULER_QUEUE_CLASS=scrapy_redis.queue.FifoQueue")
    shown = lab.run("throttle", "tree", 0.001, "--domain", "127.0.0.1").stdout
    assert "127.0.0.1: 0.001 a second" in shown
    lab.run("seed", "tree", "--url", site.seed)
    lab.await_items(1)
    lab.run("seed", "tree", "--url", f"{other}/other", "--url", f"{site.url}/499")
    lab.await_items(42)
    wait_for(lambda: lab.json("throttle", "tree")["parked"] == 1501)
    status = lab.spider()
    assert (status["state"], status["queue"], status["in_flight"]) == ("crawling", 1501, 0)
    assert lab.json("queue", "tree")["parked"] == 1501
    assert len(site.requests) == 42

    lab.run("stop", "tree", "--timeout", 90)
    assert lab.redis.llen("tree:requests") == 1500
    assert b"/500" in lab.redis.lindex("tree:requests", -1)
    assert lab.redis.llen("tree:start_urls") == 1
    assert not lab.redis.keys("*parked*")

    # What a killed fleet left parked.
    store = Store(lab.redis, "lab")
    names = store.names.crawl("tree")
    crawl = store.crawl("tree", store.spiders.infos()["tree"].keys)
    for clear in (lambda: lab.run("reset", "tree", "--yes"), crawl.start_over):
        lab.redis.zadd(names.parked("a.example"), {"000000000000001r0|x": 0})
        lab.redis.zadd(names.parked_sites, {"a.example": 0})
        lab.redis.hset(names.state, "parked", 1)
        clear()
        assert not lab.redis.keys("*parked*")
        assert crawl.measure().queue == 0
    assert lab.json("throttle", "tree")["limits"] == [
        {"domain": None, "rate": None, "set_by": "inventory", "run": None},
        {"domain": "127.0.0.1", "rate": 0.001, "set_by": "throttle", "run": None},
    ]


def test_a_site_that_hangs_or_pauses_its_robots_txt_leaves_places_to_the_others(lab, site, web):
    def seed(*urls):
        lab.run("seed", "tree", *(part for url in urls for part in ("--url", url)))

    quick = web(lambda request: Reply("<html>")).url
    busy = web(lambda request: Reply(status=429, headers={"Retry-After": "600"})).url
    hanging, busy = (url.replace("127.0.0.1", "localhost") for url in (site.url, busy))
    lab.keep_hosts("a")
    lab.config["spiders"]["tree"] = {"rate_limit": 100, "settings": {"ROBOTSTXT_OBEY": True}}
    lab.start("tree", "--url", f"{quick}/first")
    lab.await_items(1)
    site.size, site.children = 30, 0
    site.hold_after(1)
    seed(*(f"{hanging}/{n}" for n in range(30)))
    wait_for(lambda: len(site.waiting) >= 6)
    seed(*(f"{quick}/{n}" for n in range(20)))
    lab.await_items(21)
    assert len(site.waiting) == 6  # Two thirds of CONCURRENT_REQUESTS.
    site.release()
    lab.await_items(51)

    seed(*(f"{busy}/{n}" for n in range(30)))
    wait_for(lambda: "localhost" in said(lab.spider(), "retry-after"))
    seed(*(f"{quick}/later/{n}" for n in range(20)))
    lab.await_items(71)


@pytest.mark.slow
def test_a_changed_limit_takes_a_restart_and_then_applies_at_once(lab, site):
    lab.keep_hosts("a")
    site.grow(6)
    lab.config["spiders"] = {"tree": {"rate_limit": 0.001}, "tre": {"rate_limit": 1}}
    assert "[spiders.tre] has no effect" in lab.start("tree", "--url", site.seed).stderr
    assert "Did you mean 'tree'" in lab.run("throttle", "tre", 1, exit=2).stderr
    assert "unknown-spider" in codes(lab.json("doctor", "--no-probe"))
    wait_for(lambda: lab.json("throttle", "tree")["parked"] == 5)
    assert lab.spider()["warnings"] == []

    lab.config["spiders"] = {"tree": {"rate_limit": 50}}
    for command in ("start", "status", "throttle"):
        assert "lack the inventory's rate limits" in lab.run(command, "tree", columns=200).output
    # A second worker that stays would keep the work parked, as on a larger fleet.
    lab.redis.zadd(Store(lab.redis, "lab").names.crawl("tree").workers, {"another": 2**50})
    lab.run("restart", "tree", "--observe", 1)
    lab.await_items(6)
    assert lab.spider()["warnings"] == []


@pytest.mark.slow
def test_a_proxy_carries_the_crawl_and_its_password_stays_out_of_sight(rig, site, web):
    seen = []

    def respond(request):
        seen.append((request.path, request.headers["Proxy-Authorization"]))
        return None if request.path.endswith("/1") else links("/1")

    address = web(respond).url.removeprefix("http://")
    rig.keep_hosts("a")
    rig.config["spiders"]["tree"] = {"proxy": f"http://{address}"}
    rig.config["hosts"]["a"]["proxy"] = f"http://ops:hunter%402@{address}"
    rig.run("deploy")
    rig.start("tree", "--url", site.seed, "-s", "LOG_LEVEL=DEBUG")
    rig.run("wait", "tree", "--timeout", 90, exit=None)
    token = b64encode(b"ops:hunter@2").decode()
    assert set(seen) == {(f"{site.url}/{n}", f"Basic {token}") for n in (0, 1)}
    assert not site.requests
    assert f"through the proxy http://{address}" in str(rig.json("failed", "tree"))

    [job] = rig.jobs("a")
    hashes = [rig.redis.hgetall(key) for key in rig.redis.scan_iter(_type="hash")]
    assert "retry_times" in repr(hashes)  # The failed request, as it was queued.
    visible = repr([job, hashes, rig.log("a", "tree", job["id"])])
    assert "hunter" not in visible
    assert token not in visible


def test_a_proxy_is_refused_under_a_download_handler_that_may_ignore_it(lab, site, web):
    seen = []
    lab.keep_hosts("a")
    lab.config["hosts"]["a"]["proxy"] = web(seen.append).url
    handlers = {"DOWNLOAD_HANDLERS": {"http": "lab.handlers.Direct"}}
    lab.config["spiders"]["tree"] = {"settings": handlers}
    for command, status in [("start", 2), ("run", 1)]:
        said = lab.run(command, "tree", "--url", site.seed, exit=status, columns=500).output
        assert "lab.handlers.Direct, so its requests might bypass the proxy" in said
    assert (site.requests, seen) == ([], [])


@pytest.mark.slow
def test_what_needs_the_runtime_is_refused_without_it(lab, site):
    def refusal(*command, exit=2):
        return lab.run(*command, exit=exit, columns=500).output

    spider = "own_scheduler"
    lab.keep_hosts("a")
    lab.run("throttle", spider, 1)
    assert "`fleet throttle` can't be enforced" in refusal("start", spider, "--url", site.seed)
    lab.run("throttle", spider, "--reset")
    lab.run("start", spider)
    before = lab.pids("a")

    lab.config["spiders"][spider] = {"rate_limit": 1, "ban": {"text": ["captcha"]}}
    for command in ("start", "restart"):
        said = refusal(command, spider)
        assert "rate_limit, ban can't be enforced" in said
        assert "its own scheduler, OwnScheduler" in said
    assert lab.pids("a") == before
    findings = lab.json("doctor", "--no-probe", exit=1)["findings"]
    assert "unenforceable" in [finding["check"] for finding in findings]

    lab.kill_workers("a")
    lab.run("seed", spider, "--url", site.seed)
    wait_for(lambda: "can't be enforced" in refusal("supervise", "--once", exit=None))

    lab.config["project"]["runtime"] = False
    lab.config["spiders"]["tree"] = {"rate_limits": {"127.0.0.1": 1}}
    lab.run("deploy")
    assert "rate_limit can't be enforced" in refusal("run", "tree", "--url", site.seed, exit=1)
    assert site.requests == []
