"""Failures are kept, shown and retried."""

from collections import Counter

from tests.support.servers import host_scrapy_is_at_least
from tests.support.site import links, redirect
from tests.support.waiting import wait_for
from tests.support.web import Reply

UTF8 = {"Content-Type": "text/html; charset=utf-8"}
HOSTILE = "raise \x1b[2J\x07[bold red]\u202e"


def by_reason(lab, site):
    return {
        group["reason"]: sorted(each["url"].removeprefix(site.url) for each in group["requests"])
        for group in lab.json("failed", "fragile")["reasons"]
    }


def test_each_kind_is_listed_and_a_retry_stores_nothing_twice(lab, site):
    broken = {
        "/gone": Reply(status=404),
        "/also-gone": Reply(status=404),
        "/down": Reply(status=503),
        "/garbled": Reply("not gzip", headers={"Content-Encoding": "gzip"}),
        "/raises": Reply(HOSTILE, headers=UTF8),
        "/pipeline": Reply("break the pipeline"),
        "/far": redirect("/far1"),
    }
    site.routes = broken | {f"/far{n}": redirect(f"/far{n + 1}") for n in (1, 2, 3)}
    site.routes |= dict.fromkeys(("/fine", "/child", "/far4"), Reply("fine"))
    site.routes["/0"] = links(*broken, "/lambda", "/fine")
    # Only an answer to a later request tells a broken page from an outage.
    site.routes["/far"] = lambda _: wait_for(lambda: site.hits["/down"]) and broken["/far"]
    output = lab.start("fragile", "--host", "a", "--url", site.seed, "--wait", exit=5).stdout
    assert "8 failures" in output
    garbled = "DecompressionError" if host_scrapy_is_at_least("2.20") else "BadGzipFile"
    assert by_reason(lab, site) == {
        "HTTP 404": ["/also-gone", "/gone"],
        "HTTP 503": ["/down"],
        garbled: ["/garbled"],
        "callback raised ValueError": ["/raises"],
        "pipeline raised KeyError": ["/pipeline"],
        "too many redirects": ["/far2"],
        "cannot be serialized": ["/lambda"],
    }
    assert (site.hits["/down"], lab.spider("fragile")["failed"]) == (3, 8)
    [raised] = lab.json("failed", "fragile", "--reason", "callback")["reasons"][0]["requests"]
    assert (raised["host"], raised["detail"]) == ("a", HOSTILE)
    shown = lab.run("failed", "fragile").stdout
    assert shown.startswith("HTTP 404: 2\n")
    assert f"{site.url}/down  on a" in shown
    linked = 7 if host_scrapy_is_at_least("2.14.2") else 8  # A redirect now replaces the referrer.
    assert shown.count(f"linked from {site.seed}\n") == linked
    assert r"raise \x1b[2J\x07[bold red]\u202e" in shown

    # Each gets its retries anew, and is listed once when it fails again.
    assert lab.json("retry", "fragile", "--reason", "503")["retried"] == 1
    assert lab.json("retry", "fragile", "--reason", "callback")["retried"] == 1
    lab.run("wait", "fragile", exit=5)
    assert (site.hits["/down"], lab.spider("fragile")["failed"]) == (6, 8)

    site.routes |= dict.fromkeys(broken, Reply("fine"))
    statuses = iter((503, 200))  # What was stored must be remembered across Scrapy's own retry.
    site.routes["/raises"] = lambda _: Reply("mended", next(statuses), UTF8)
    retried = lab.json("retry", "fragile")
    assert (retried["retried"], retried["not_retryable"]) == (7, 1)
    lab.run("wait", "fragile")
    assert by_reason(lab, site) == {"cannot be serialized": ["/lambda"]}
    stored = Counter((item["url"], item["part"]) for item in lab.items("fragile"))
    paths = {*broken, "/fine", "/child", "/far4"} - {"/far"}
    assert stored == {(site.url + path, part): 1 for path in paths for part in (1, 2)}


def test_past_the_bound_lasting_failures_are_only_counted(lab, site):
    site.routes["/0"] = links(*(f"/gone-{n}" for n in range(20)))
    options = ("--host", "a", "-s", "FLEET_MAX_FAILURES=5", "--url", site.seed)
    lab.start("fragile", *options, "--wait", exit=5)
    [group] = lab.json("failed", "fragile")["reasons"]
    assert (group["count"], group["unlisted"], len(group["requests"])) == (20, 15, 5)
    shown = lab.run("failed", "fragile", columns=200).stdout
    assert "and 15 that were only counted" in shown
    assert "can put back 5 of them" in shown
    assert lab.spider("fragile")["failed"] == 20
    retried = lab.json("retry", "fragile")
    assert (retried["retried"], retried["unlisted"]) == (5, 15)
