"""Outages and bans, as the site and the operator see them."""

import gzip
import json
import threading
import time
from base64 import b64encode
from collections import Counter

import pytest

from fleet.local.servers import free_port
from tests.support.findings import codes, said
from tests.support.runs import Run
from tests.support.site import links
from tests.support.waiting import wait_for
from tests.support.web import Reply

FRAGILE = "lab.spiders.fragile"
CHALLENGE = Reply(
    gzip.compress(b"<html>Please VERIFY you are human"),
    headers={"Content-Type": "text/html", "Content-Encoding": "gzip"},
)


def flat(request, size):
    """/0 links to all of the other pages."""
    is_first = request.path.endswith("/0")
    return links(*(f"/{n}" for n in range(1, size) if is_first))


def pages(url, size):
    return sorted(f"{url}/{n}" for n in range(size))


def await_rest(lab):
    [rest] = wait_for(lambda: lab.spider()["resting"])
    return rest


def await_rest_for_everyone(lab):
    return wait_for(lambda: [rest for rest in lab.spider()["resting"] if not rest["host"]])[0]


def tell_hosts_apart(lab):
    for name, host in lab.config["hosts"].items():
        host["settings"] = {"USER_AGENT": name}


def finish(lab, exit=0):
    return lab.json("wait", "tree", "--timeout", 120, exit=exit)


@pytest.mark.slow
def test_an_outage_costs_no_page_and_no_retry(lab, web):
    answered, refused, is_down = [], [], [True]

    def respond(request):
        if len(answered) >= 50 and is_down[0]:
            refused.append(time.monotonic())
            return Reply(status=503)
        answered.append(request.path)
        return flat(request, 200)

    url = web(respond).url
    lab.config["spiders"]["tree"] = {"stall_after": 2, "settings": {"RETRY_ENABLED": False}}
    lab.start("tree", "--url", f"{url}/0")
    rest = await_rest_for_everyone(lab)
    assert (rest["site"], rest["kind"], rest["reason"]) == ("127.0.0.1", "outage", "HTTP 503")
    wait_for(lambda: lab.spider()["in_flight"] == 0)
    before = len(refused)
    waited = lab.json("wait", "tree", "--timeout", 5, exit=4)
    assert "127.0.0.1 is resting: HTTP 503." in said(waited, "resting")
    assert (waited["failed"], len(waited["resting"]), lab.spider()["state"]) == (0, 1, "crawling")
    assert len(refused) - before <= 3
    supervised = lab.run("supervise", "--once", "--json").stdout
    assert "retry-after" not in codes(lab.spider())
    assert "site_down" in supervised
    assert "stalled" not in supervised

    is_down[0] = False
    assert (finish(lab)["failed"], lab.spider()["resting"]) == (0, [])
    assert lab.crawled() == pages(url, 200)


def test_a_rest_is_shown_wherever_a_run_is_and_a_note_only_by_doctor(plain, web):
    def respond(request):
        if len(answered) >= 20 and is_down[0]:
            return Reply(status=503)
        answered.append(request.path)
        return flat(request, 60)

    answered, is_down = [], [True]
    url = web(respond).url
    plain.keep_hosts("a")
    switched_off = ("-s", "MEMUSAGE_LIMIT_MB=999", "-s", "MEMUSAGE_ENABLED=0")
    command = plain.spawn("run", "walk", "-a", f"url={url}/0", *switched_off)
    notice = "127.0.0.1 is resting: HTTP 503."
    [run] = wait_for(lambda: [r for r in plain.json("status")["runs"] if r["findings"]])
    assert (codes(run), notice in run["warnings"][0]) == (["resting"], True)
    for looking in (["status"], ["runs"], ["runs", "--run", run["id"]], ["doctor", "--no-probe"]):
        assert notice in plain.run(*looking, columns=200).stdout
    assert any(notice in line for line in command.stderr)

    is_down[0] = False
    assert "switched itself off" not in "".join(command.communicate(timeout=60))
    [run] = plain.json("runs")["runs"]
    assert (run["outcome"], run["warnings"], run["findings"]) == ("done", [], [])
    found = plain.json("doctor", "--no-probe")
    assert "MemoryUsage" in said(found, "component-off")
    assert (found["findings"][-1]["severity"], found["warnings"]) == ("note", len(codes(found)) - 1)


def test_a_url_with_state_is_fetched_only_for_the_spider(plain, site):
    def scroll(request):
        if site.hits["/scroll"] in (4, 5):
            return Reply(status=503)
        return Reply(json.dumps([records.pop(0) for _ in records[:10]]))

    site.routes["/scroll"], records = scroll, [*range(200)]
    expected = plain.scrapy_crawl("scroll", "-a", f"url={site.url}")
    sent, site.requests, records = site.requests, [], [*range(200)]
    run = Run(plain, "scroll", url=site.url)
    run.wait()
    assert (run.items, len(expected), site.requests) == (expected, 200, sent)


def accounts_site(web, status, refused):
    def respond(request):
        if (account := request.headers["Authorization"]) and account in refused:
            server.refused += 1
            return Reply(status=status)
        return Reply(account or "")

    server = web(respond)
    server.refused = 0
    return server


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_403_for_one_account_costs_the_others_nothing(plain, web, workers):
    options = ("--workers", workers)
    first, last = (accounts_site(web, 403, account) for account in "ae")
    runs = [Run(plain, "accounts", *options, url=server.url) for server in (first, last)]
    runs.append(Run(plain, "accounts", *options, url=last.url, accounts="de", pages=1))
    for run, pages in zip(runs, (30, 30, 1), strict=True):
        assert run.wait(exit=None).failed == pages
    assert [len(run.items) for run in runs] == [120, 120, 1]
    assert len(runs[0].items) == len(plain.scrapy_crawl("accounts", "-a", f"url={first.url}"))
    if workers == 1:
        assert (first.refused, last.refused) == (60, 31)


@pytest.mark.slow
def test_a_probe_is_unlike_the_refused_requests(plain, web):
    """With no time to wait, only a probe from another account can show that the site is well."""
    server = accounts_site(web, 503, "ab")
    plain.config["spiders"]["accounts"] = {"give_up_after": "3s"}
    run = Run(plain, "accounts", url=server.url, settings={"RETRY_ENABLED": False})
    assert (run.wait(exit=None).failed, len(run.items)) == (60, 90)
    assert {failure.detail for failure in run.failures.values()} == {""}


@pytest.mark.slow
def test_a_site_that_is_given_up_fails_only_what_is_like_the_refused(lab, site):
    down = [f"/down/{n}" for n in range(2000)]
    well = "/well/and-last-in-the-queue"
    site.routes = dict.fromkeys(down, Reply(status=503)) | {well: Reply("<html>")}
    site.routes["/0"] = links(*down, well)
    lab.keep_hosts("a")
    lab.config["spiders"]["tree"] = {"give_up_after": "1s"}
    lab.start("tree", "--url", site.seed, "-s", "RETRY_ENABLED=0", "-s", "LOG_LEVEL=WARNING")
    assert (finish(lab, exit=5)["failed"], lab.crawled()) == (2000, [site.seed, site.url + well])


def outage_site(web, respond, *, after, seconds, hangs_up=False):
    """It goes down once it has answered that many requests, and lists those that it answers."""

    def unless_down(request):
        if len(server.answered) >= after:
            server.down_at = server.down_at or time.monotonic()
            if time.monotonic() < server.down_at + seconds:
                return None if hangs_up else Reply(status=503)
        server.answered.append(request.path)
        return respond(request)

    server = web(unless_down)
    server.answered, server.down_at = [], None
    return server


def chain(request):
    n = int(request.path[1:])
    return links(f"/{n + 1}") if n < 9 else links()


@pytest.mark.slow
def test_the_http_cache_keeps_no_refusal(plain, web, tmp_path):
    def respond(request):
        is_banned = request.path == "/40" and server.answered.count("/40") == 1
        return CHALLENGE if is_banned else flat(request, 60)

    plain.config["spiders"]["walk"] = {"ban": {"text": ["verify you are human"]}}
    server = outage_site(web, respond, after=20, seconds=2)
    settings = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": tmp_path / "cache"}
    for _ in range(2):
        run = Run(plain, "walk", url=f"{server.url}/0", settings=settings)
        assert (run.wait().failed, run.crawled) == (0, pages(server.url, 60))
    assert (
        len(server.answered) == 62
    )  # With robots.txt and the ban.  The second run got everything from the cache.


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("shape", ["chain", "wide"])
def test_a_15_s_outage_fails_nothing(plain, web, workers, shape):
    respond, size = (chain, 10) if shape == "chain" else (lambda got: flat(got, 60), 60)
    server = outage_site(web, respond, after=4, seconds=15, hangs_up=workers == 2)
    options = {"url": f"{server.url}/0", "settings": {"ROBOTSTXT_OBEY": False}}
    run = Run(plain, "walk", "--workers", workers, **options)
    assert (run.wait().failed, run.crawled) == (0, pages(server.url, size))
    assert len(server.answered) == size


@pytest.mark.slow
def test_a_last_page_that_is_broken_ends_the_crawl_after_a_short_rest(plain, site):
    site.routes = {"/0": links("/1"), "/1": Reply(status=500)}
    run = Run(plain, "walk", url=site.seed)
    assert (run.wait(exit=None).failed, site.hits["/0"]) == (1, 1)
    # Scrapy's attempts, and probes after 1, 3, 7, 15 and 20 s, or fewer if they are late.
    assert (3 + 3 <= site.hits["/1"] <= 3 + 5, run.result["seconds"] >= 20) == (True, True)


ROBOTS = Reply("User-agent: *\nDisallow: /private\n")


@pytest.mark.slow
def test_a_worker_that_starts_during_an_outage_still_obeys_robots_txt(lab, site):
    private, public = ([f"/{part}/{n}" for n in range(30)] for part in ("private", "public"))
    well = {"/robots.txt": ROBOTS, "/0": links(*private, *public)}
    site.routes = well = dict.fromkeys(public, Reply("<html>")) | well
    lab.keep_hosts("a")
    lab.config["spiders"]["tree"] = {"settings": {"ROBOTSTXT_OBEY": True}}
    lab.start("tree", "--url", site.seed, "--max-pages", 1, "--wait")
    wait_for(lambda: not lab.pids("a"))

    site.routes = dict.fromkeys((*well, *private), Reply(status=503))
    lab.start("tree")
    wait_for(lambda: site.hits["/robots.txt"] >= 5)
    site.routes = well
    assert (finish(lab)["failed"], len(lab.items())) == (0, 31)
    assert not site.hits.keys() & private


@pytest.mark.parametrize(("refusals", "asked", "crawled"), [(3, 4, 2), (100, 4, 3)])
def test_a_refused_robots_txt_is_asked_for_once_a_page_works(plain, site, refusals, asked, crawled):
    site.routes = dict.fromkeys(("/private", "/public"), Reply("<html>")) | {
        "/0": links("/private", "/public"),
        "/robots.txt": lambda _: (
            Reply(status=503) if site.hits["/robots.txt"] <= refusals else ROBOTS
        ),
    }
    run = Run(plain, "walk", url=site.seed)
    assert (run.wait().failed, len(run.items), site.hits["/robots.txt"]) == (0, crawled, asked)


@pytest.mark.slow
def test_a_site_rests_though_one_request_hangs(lab, site):
    site.hold("/1")
    site.routes = {f"/{n}": Reply(status=503) for n in range(1, 600)}
    site.routes["/0"] = links(*site.routes)
    lab.keep_hosts("a")
    lab.start("tree", "--url", site.seed)
    await_rest(lab)
    assert (len(site.requests) < 300, lab.spider()["failed"]) == (True, 0)


@pytest.mark.slow
def test_broken_pages_fail_at_once_and_a_site_that_stays_down_is_given_up(lab, site):
    broken = {f"/broken/{n}": Reply(status=(403, 500)[n % 2]) for n in range(30)}

    def slow_but_well(request):
        wait_for(lambda: site.hits.keys() >= broken.keys())
        return links("/b")

    site.routes = broken | {"/0": links("/a", *broken), "/a": slow_but_well, "/b": links()}
    lab.keep_hosts("a")
    lab.config["spiders"]["tree"] = {"give_up_after": "2s"}
    lab.start("tree", "--url", site.seed, "--url", "http://127.0.0.2:1/")
    assert finish(lab, exit=5)["failed"] == 31
    assert Counter(site.hits[path] for path in broken) == {1: 15, 3: 15}
    assert len(lab.items()) == 3

    def go_down(request):
        site.routes = dict.fromkeys(("/index", *later), Reply(status=503))
        return links(*later)

    later = [f"/later/{n}" for n in range(300)]
    site.routes, sent = {"/index": go_down}, len(site.requests)
    lab.run("seed", "tree", "--url", f"{site.url}/index")
    assert finish(lab, exit=5)["failed"] == 331
    assert len(site.requests) - sent < 100
    site.routes = dict.fromkeys(later, Reply("<html>"))
    assert lab.json("retry", "tree", "--reason", "503")["retried"] == 300
    assert (finish(lab)["failed"], len(lab.items())) == (31, 304)


def test_a_host_that_is_refused_or_banned_leaves_the_site_to_the_other(lab, web):
    def respond(request):
        if request.headers["User-Agent"] == "b":
            return Reply(status=403) if "localhost" in request.headers["Host"] else CHALLENGE
        time.sleep(0.05)
        if request.path == "/99" and "localhost" in request.headers["Host"]:
            was_shown.wait(120)  # A rest is shown only while its site has work left.
        return flat(request, 100)

    url, was_shown = web(respond).url, threading.Event()
    other = url.replace("127.0.0.1", "localhost")
    tell_hosts_apart(lab)
    lab.config["spiders"]["tree"] = {"ban": {"text": ["verify you are human"]}}
    lab.start("tree", "--host", "b", "--url", f"{url}/0")
    assert await_rest(lab)["reason"] == 'banned: "verify you are human"'
    assert "banned" in lab.run("supervise", "--once", "--json").stdout
    lab.start("tree", "--url", f"{other}/0")
    wait_for(lambda: "Host b is resting for localhost: HTTP 403." in said(lab.spider(), "resting"))
    was_shown.set()
    assert finish(lab)["failed"] == 0
    assert lab.crawled() == sorted(pages(url, 100) + pages(other, 100))


@pytest.mark.parametrize("renews", ["1", pytest.param("", marks=pytest.mark.slow)])
def test_an_errback_may_end_a_403_by_signing_in_again(lab, web, renews):
    answers_left = [5]

    def respond(request):
        answers_left[0] = 1000 if request.path == "/sign-in" else answers_left[0] - 1
        return flat(request, 30) if answers_left[0] >= 0 else Reply(status=403)

    url = web(respond).url
    lab.keep_hosts("a")
    lab.start("member", "--url", f"{url}/0", "-a", f"renews={renews}")
    if not renews:
        wait_for(lambda: any(r["until"] > r["since"] + 6 for r in lab.spider("member")["resting"]))
        assert lab.spider("member")["failed"] == 0
        answers_left[0] = 1000
    lab.run("wait", "member", "--timeout", 90)
    assert lab.crawled("member") == pages(url, 30)


@pytest.mark.slow
def test_a_page_that_always_looks_like_a_ban_fails_alone(lab, site):
    site.grow(20)
    site.routes["/19"] = CHALLENGE
    lab.keep_hosts("a")
    lab.config["spiders"]["tree"] = {"ban": {"text": ["verify you are human"]}}
    lab.start("tree", "--url", site.seed)
    assert (finish(lab)["failed"], len(lab.items())) == (1, 19)
    assert lab.json("failed", "tree")["reasons"][0]["reason"].startswith("banned")


@pytest.mark.slow
def test_the_crawl_rests_while_its_database_is_down(lab, site, tmp_path):
    site.grow(200)
    (down := tmp_path / "down").touch()
    pipelines = {f"{FRAGILE}.Database": 1, "scrapy_redis.pipelines.RedisPipeline": 2}
    settings = {"ITEM_PIPELINES": pipelines, "DOWN_WHILE": str(down)}
    lab.keep_hosts("a")
    lab.config["spiders"]["tree"] = {"settings": settings, "stall_after": 1.5}
    lab.start("tree", "--url", site.seed)
    rest = await_rest(lab)
    assert (rest["site"], rest["reason"]) == (None, "pipeline raised ConnectionRefusedError")
    wait_for(lambda: time.time() > rest["since"] + 5.5)
    assert (lab.spider()["state"], len(site.requests) < 60) == ("crawling", True)
    assert [row["state"] for row in lab.json("sites", "tree")["sites"]] == ["resting"]
    down.unlink()
    assert finish(lab)["failed"] == 0
    assert lab.crawled() == site.pages


@pytest.mark.parametrize("chosen_by", ["inventory", "project"])
def test_one_proxys_retry_after_holds_up_no_other(rig, web, chosen_by):
    seen = Counter()

    def proxy(name):
        def respond(request):
            seen[name, request.headers["Proxy-Authorization"]] += 1
            is_busy = name == "busy"
            return Reply("", 429, {"Retry-After": "300"}) if is_busy else flat(request, 60)

        return web(respond).url.replace("//", f"//ops:hunter-{name}@")

    names = ("busy", "second", "third")
    proxies, chooser = [proxy(name) for name in names], {f"{FRAGILE}.ChoosesProxies": 610}
    rig.keep_hosts("a")
    rig.config["spiders"]["tree"] = {
        "inventory": {"proxy": proxies, "settings": {"RETRY_ENABLED": False}},
        "project": {"settings": {"PROXIES": proxies, "DOWNLOADER_MIDDLEWARES": chooser}},
    }[chosen_by]
    rig.run("deploy")
    rig.start("tree", "--url", "http://127.0.0.1:1/0", "-s", "LOG_LEVEL=DEBUG")
    assert finish(rig)["failed"] == 0
    assert rig.crawled() == pages("http://127.0.0.1:1", 60)
    logins = [(n, f"Basic {b64encode(f'ops:hunter-{n}'.encode()).decode()}") for n in names]
    assert set(seen) == set(logins)
    if chosen_by == "inventory":
        assert [seen[login] for login in logins] == [1, 30, 30]
        [job] = rig.jobs("a")
        hashes = [rig.redis.hgetall(key) for key in rig.redis.scan_iter(_type="hash")]
        visible = repr([job, hashes, rig.log("a", "tree", job["id"])])
        assert "Resting the proxy http://127.0.0.1" in visible
        assert "hunter" not in visible


def test_dead_proxies_cost_no_site_its_first_page(rig, web):
    dead = [f"http://127.0.0.1:{free_port()}" for _ in range(3)]
    rig.keep_hosts("a")
    rig.config["spiders"]["tree"] = {
        "proxy": [*dead, web(lambda request: links()).url],
        "settings": {"RETRY_ENABLED": False},
    }
    rig.run("deploy")
    seeds = sorted(f"http://site-{n}.test/0" for n in range(20))
    rig.start("tree", *(f"--url={seed}" for seed in seeds))
    assert (finish(rig)["failed"], rig.crawled()) == (0, seeds)


@pytest.mark.slow
def test_a_host_that_is_cut_off_leaves_new_sites_to_the_other(rig, web):
    rig.config["hosts"]["a"]["proxy"] = web(lambda request: links()).url
    rig.config["hosts"]["b"]["proxy"] = f"http://127.0.0.1:{free_port()}"
    rig.config["spiders"]["tree"] = {"settings": {"RETRY_ENABLED": False}}
    rig.run("deploy")
    rig.start("tree")
    seeds = sorted(f"http://site-{n}.test/0" for n in range(100))
    rig.run("seed", "tree", input="\n".join(seeds))
    assert (finish(rig)["failed"], rig.crawled()) == (0, seeds)
