"""A crawl has one set of cookie jars, as one Scrapy process has."""

from http.cookies import SimpleCookie

import pytest

from tests.support.findings import said
from tests.support.probes import skip_probe
from tests.support.site import links, redirect
from tests.support.waiting import wait_for
from tests.support.web import Reply

SETTINGS = """
from scrapy.downloadermiddlewares import cookies
from tldextract import TLDExtract

# Or it would download the list of public suffixes.
cookies._split_domain = TLDExtract(suffix_list_urls=(), cache_dir=None)
DOWNLOADER_MIDDLEWARES = {"lab.spiders.members.%s": 700}
"""
SPIDER = """
import os
import pickle

from scrapy import FormRequest, Request, Spider
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware

JARS = {"ann": None, "bob": 0, "cat": ("shop", 1)}


class Saving(CookiesMiddleware):
    def process_response(self, request, response, spider=None):
        pickle.dumps(self.jars)
        return super().process_response(request, response, spider)


class OwnStorage(CookiesMiddleware):
    def __init__(self, debug):
        self.debug, self.kept = debug, {}

    def process_request(self, request, spider=None):
        request.headers["Cookie"] = list(self.kept)

    def process_response(self, request, response, spider=None):
        self.kept |= dict.fromkeys(response.headers.getlist("Set-Cookie"))
        return response


class Members(Spider):
    name = "members"

    async def start(self):
        for request in self.start_requests():
            yield request

    def start_requests(self):
        for user, jar in JARS.items():
            meta = {"cookiejar": jar}
            url = f"{self.site}/login"
            yield FormRequest(url, formdata={"user": user}, cookies={"lang": user}, meta=meta)

    def parse(self, response):
        sent = response.request.headers.get("Cookie", b"").decode()
        yield {"url": response.url, "sent": sorted(sent.split("; ")), "pid": os.getpid()}
        for href in response.css("a::attr(href)").getall():
            meta = {"cookiejar": response.meta["cookiejar"], "dont_merge_cookies": "bare" in href}
            yield Request(response.urljoin(href), meta=meta)
"""
USERS, PAGES = ("ann", "bob", "cat"), 20
# Each step of a user's chain sets these, and links to the next.
STEPS = [
    ["session=SECRET-rotated-{user}; Path=/", "extra=1; Path=/", "narrow=1; Path=/{user}/step3"],
    ["extra=; Max-Age=0; Path=/"],
    ["lang=; Expires=Thu, 01 Jan 1970 00:00:00 GMT; Path=/", "later=1; Max-Age=3600; Path=/"],
    [],
]


def members_only(user, reply, cookies=()):
    def respond(request):
        session = SimpleCookie(request.headers.get("Cookie", "")).get("session")
        if not (session and session.value.endswith(user)):
            return redirect("/login")
        headers = reply.headers | {"Set-Cookie": [each.format(user=user) for each in cookies]}
        return Reply(reply.body, headers=headers)

    return respond


def log_in(request):
    if request.command == "GET":
        return Reply("Sign in")
    user = request.body.decode().removeprefix("user=")
    headers = {"Location": f"/{user}/home", "Set-Cookie": f"session=SECRET-{user}; Path=/"}
    return Reply(status=302, headers=headers)


def set_up(rig, site, middleware="Saving"):
    """Each user's pages are a fan of leaves, and then a chain that changes the cookies."""
    site.routes["/login"] = log_in
    for user in USERS:
        leaves = [f"/{user}/leaf{n}" for n in range(PAGES)]
        site.routes |= dict.fromkeys(leaves, members_only(user, Reply()))
        site.routes[f"/{user}/home"] = members_only(user, links(*leaves, f"/{user}/step0"))
        for n, cookies in enumerate(STEPS):
            onward = f"/{user}/step{n + 1}" if cookies else f"/{user}/bare"
            site.routes[f"/{user}/step{n}"] = members_only(user, links(onward), cookies)
        site.routes[f"/{user}/bare"] = Reply(headers={"Set-Cookie": "ignored=1"} | Reply().headers)
    rig.append("lab/settings.py", SETTINGS % middleware)
    rig.write("lab/spiders/members.py", SPIDER)
    rig.config["spiders"]["members"] = {"args": {"site": site.url}}
    rig.run("deploy")


def start(rig, *options):
    skip_probe(rig, "members", takes_seeds=False, starts_once=True)
    return rig.run("start", "members", *options)


def cookies_by_page(items):
    """What a leaf is sent depends on how far the chain has got, in one process too."""
    return sorted((i["url"], [] if "leaf" in i["url"] else i["sent"]) for i in items)


def under_scrapy(rig, site):
    plain = [
        "SCHEDULER=scrapy.core.scheduler.Scheduler",
        "DUPEFILTER_CLASS=scrapy.dupefilters.RFPDupeFilter",
        "ITEM_PIPELINES={}",
    ]
    return rig.scrapy_crawl("members", "-a", f"site={site.url}", *(f"-s{each}" for each in plain))


@pytest.mark.slow
def test_a_sign_in_outlives_its_worker_and_holds_on_every_other(rig, site):
    set_up(rig, site)
    site.hold_after(12)
    start(rig, "--host", "a")
    wait_for(lambda: len(site.waiting) == 8 and len(rig.items("members")) >= 3)
    shown = [rig.run(command, "members").output for command in ("status", "queue", "logs")]
    rig.kill_workers("a")
    start(rig)
    site.release()
    done = rig.json("wait", "members", "--timeout", 60)
    assert (done["outcome"], done["failed"], done["warnings"]) == ("done", 0, [])
    assert "SECRET" not in "".join(shown)

    items = rig.items("members")
    assert len(items) == len(USERS) * (PAGES + len(STEPS) + 2)
    assert cookies_by_page(items) == cookies_by_page(under_scrapy(rig, site))
    rig.run("stop", "members")
    assert rig.redis.keys("*:cookies")
    rig.run("reset", "members", "--yes")
    assert not rig.redis.keys("*cookie*")


@pytest.mark.slow
def test_per_worker_keeps_them_out_of_redis_and_other_storage_is_reported(rig, site):
    rig.keep_hosts("a")
    set_up(rig, site, middleware="OwnStorage")
    start(rig)
    assert "not shared" in said(rig.json("wait", "members", "--timeout", 60), "cookies-lost")
    rig.run("stop", "members")

    rig.append("lab/settings.py", SETTINGS % "Saving")
    rig.config["spiders"]["members"]["cookies"] = "per_worker"
    rig.run("deploy")
    rig.run("reset", "members", "--items", "--yes")
    start(rig, "--fresh")
    assert rig.json("wait", "members", "--timeout", 60)["warnings"] == []
    assert len(rig.items("members")) == len(USERS) * (PAGES + len(STEPS) + 2)
    assert not rig.redis.keys("*cookie*")
