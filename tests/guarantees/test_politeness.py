"""Rate limits, Retry-After and proxies, as the sites and the proxy see them."""

import time
from base64 import b64encode
from bisect import bisect_left

from fleet.store import Store
from tests.support.site import links
from tests.support.waiting import wait_for
from tests.support.web import Reply


def most_within(seconds, times):
    times = sorted(times)
    return max(bisect_left(times, start + seconds) - i for i, start in enumerate(times))


def test_workers_share_a_limit_and_a_retry_after(lab, web):
    times, busy = [], []

    def respond(request):
        times.append(time.monotonic())
        if busy == ["next"]:
            busy[0] = time.monotonic()
            return Reply(status=429, headers={"Retry-After": "86400"})
        if request.path == "/0":
            return links(*(f"/moved/{n}" for n in range(60)))
        if request.path.startswith("/moved"):
            return Reply(status=302, headers={"Location": request.path.replace("moved", "page")})
        return Reply("<html>")

    url = web(respond).url
    settings = {"ROBOTSTXT_OBEY": True, "FLEET_MAX_RETRY_AFTER": 4}
    lab.config["spiders"]["tree"] = {"rate_limit": 10, "settings": settings, "stall_after": 2}
    lab.start("tree", "--url", f"{url}/0")
    wait_for(lambda: len(times) >= 70)
    assert most_within(5, times) <= 55

    busy.append("next")
    [pause] = wait_for(lambda: lab.json("throttle", "tree")["pauses"])
    assert pause["site"] == "127.0.0.1"
    assert pause["seconds_left"] <= 4
    lab.run("throttle", "tree", "off")
    wait_for(lambda: time.monotonic() > busy[0] + 3.2)
    assert lab.spider()["state"] != "stalled"
    lab.run("wait", "tree", "--timeout", 40)
    assert not [at for at in times if busy[0] + 1 < at < busy[0] + 3.9]
    assert lab.crawled() == sorted([f"{url}/0", *(f"{url}/page/{n}" for n in range(60))])
    assert len({item["pid"] for item in lab.items()}) == 2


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

    lab.run("stop", "tree", "--timeout", 20)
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
        {"domain": None, "rate": None, "set_by": "inventory"}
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
    wait_for(lambda: "localhost is paused by its Retry-After" in str(lab.spider()["warnings"]))
    seed(*(f"{quick}/later/{n}" for n in range(20)))
    lab.await_items(71)


def test_a_changed_limit_takes_a_restart_and_then_applies_at_once(lab, site):
    lab.keep_hosts("a")
    site.grow(6)
    lab.config["spiders"] = {"tree": {"rate_limit": 0.001}, "tre": {"rate_limit": 1}}
    assert "[spiders.tre] has no effect" in lab.start("tree", "--url", site.seed).stderr
    assert "Did you mean 'tree'" in lab.run("throttle", "tre", 1, exit=2).stderr
    checks = [finding["check"] for finding in lab.json("doctor", "--no-probe")["findings"]]
    assert "unknown-spider" in checks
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
    rig.run("wait", "tree", "--timeout", 40, exit=None)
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


def test_a_handler_that_ignores_the_proxy_has_no_login_to_pass_on(rig, site, web):
    logins = {}

    def respond(request):
        logins[request.path] = request.headers["Proxy-Authorization"]
        return links("/direct")

    site.routes["/direct"] = respond
    rig.keep_hosts("a")
    rig.config["spiders"]["tree"] = {
        "proxy": web(respond).url.replace("//", "//ops:hunter2@"),
        "settings": {"DOWNLOAD_HANDLERS": {"http": "lab.handlers.HalfDirect"}},
    }
    rig.run("deploy")
    assert "HalfDirect" in rig.run("start", "tree", "--url", site.seed, "--wait").stderr
    assert logins == {site.seed: f"Basic {b64encode(b'ops:hunter2').decode()}", "/direct": None}
