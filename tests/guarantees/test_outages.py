"""Outages and bans, as the site and the operator see them."""

import gzip
import time
from base64 import b64encode
from collections import Counter

import pytest

from fleet.local.servers import free_port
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
    return lab.json("wait", "tree", "--timeout", 60, exit=exit)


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
    wait_for(lambda: time.time() > rest["since"] + 0.7)
    before = len(refused)
    waited = lab.json("wait", "tree", "--timeout", 5, exit=4)
    assert "127.0.0.1 is resting: HTTP 503." in waited["warnings"][0]
    assert (waited["failed"], len(waited["resting"]), lab.spider()["state"]) == (0, 1, "crawling")
    assert len(refused) - before <= 3
    supervised = lab.run("supervise", "--once", "--json").stdout
    assert "Retry-After" not in str(lab.spider()["warnings"])
    assert "site_down" in supervised
    assert "stalled" not in supervised

    is_down[0] = False
    assert (finish(lab)["failed"], lab.spider()["resting"]) == (0, [])
    assert lab.crawled() == pages(url, 200)


@pytest.mark.slow
def test_a_site_rests_though_the_page_that_worked_now_hangs(lab, site):
    def go_down(request):
        site.hold("/0")
        return links(*site.routes)

    site.routes = {f"/{n}": Reply(status=503) for n in range(1, 600)} | {"/0": go_down}
    lab.keep_hosts("a")
    lab.start("tree", "--url", site.seed)
    await_rest(lab)
    assert (len(site.requests) < 300, lab.spider()["failed"]) == (True, 0)


def test_broken_pages_fail_at_once_and_a_site_that_stays_down_is_given_up(lab, site):
    broken = {f"/broken/{n}": Reply(status=(403, 500)[n % 2]) for n in range(30)}
    site.routes = broken | {"/0": links(*broken)}
    lab.keep_hosts("a")
    lab.config["spiders"]["tree"] = {"give_up_after": "2s"}
    lab.start("tree", "--url", site.seed, "--url", "http://127.0.0.2:1/")
    assert finish(lab, exit=5)["failed"] == 31
    assert Counter(site.hits[path] for path in broken) == {1: 15, 3: 15}
    assert len(lab.items()) == 1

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
    assert (finish(lab)["failed"], len(lab.items())) == (31, 302)


def test_a_host_that_is_refused_or_banned_leaves_the_site_to_the_other(lab, web):
    def respond(request):
        if request.headers["User-Agent"] == "b":
            return Reply(status=403) if "localhost" in request.headers["Host"] else CHALLENGE
        time.sleep(0.05)
        return flat(request, 100)

    url = web(respond).url
    other = url.replace("127.0.0.1", "localhost")
    tell_hosts_apart(lab)
    lab.config["spiders"]["tree"] = {"ban": {"text": ["verify you are human"]}}
    lab.start("tree", "--host", "b", "--url", f"{url}/0")
    assert await_rest(lab)["reason"] == 'banned: "verify you are human"'
    assert "banned" in lab.run("supervise", "--once", "--json").stdout
    lab.start("tree", "--url", f"{other}/0")
    wait_for(lambda: "Host b is resting for localhost: HTTP 403." in str(lab.spider()["warnings"]))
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
    lab.run("wait", "member", "--timeout", 40)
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
