"""The dashboard's history, routes and access, without a browser."""

import gzip
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from fleet.commands.runs import broken_runs
from fleet.dashboard import PASSWORD_VARIABLE
from fleet.dashboard.activity import ITEM_BYTES, MAX_POINTS, activity, chart
from fleet.dashboard.feed import Feed
from fleet.dashboard.server import Access, create_app
from fleet.local.servers import free_port
from fleet.runs.report import Tally
from fleet.store import Store
from fleet.store.crawl.failures import Failure
from fleet.store.crawl.history import TIERS
from fleet.store.project.jobs import Heartbeat
from fleet.store.project.runs import Check, Run
from fleet.store.project.series import Baseline
from fleet.store.project.spiders import SpiderInfo
from tests.support.dashboard import (
    KEYS,
    beat,
    count_sites,
    fail,
    fleet_of,
    history_of,
    queue_run,
    record_run,
    release_spiders,
    total,
)
from tests.support.queues import report
from tests.support.web import Reply

DAY = 86_400


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """Or on a busy machine, the first answer for the page would have no data yet."""
    monkeypatch.setattr("fleet.dashboard.server.PAGE_PATIENCE_SECONDS", 60)


def client_of(rig, password=None, names=(), interval=60):
    access = Access(password, names, is_loopback=True)
    return create_app(Feed(fleet_of(rig), interval), access).test_client()


def samples(text):
    return {
        (
            sample.name,
            *(v for k, v in sorted(sample.labels.items()) if k != "project"),
        ): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


@pytest.fixture
def stand_in(rig, web):
    """The rig's only host is one that answers at once. Gives the paths that it was asked for."""
    asked = []

    def respond(request):
        asked.append(request.path.partition("?")[0])
        lists = {"pending": [], "running": [], "versions": ["1"], "spiders": ["tree"]}
        return Reply(json.dumps({"status": "ok", **lists}))

    rig.config["hosts"] = {"a": {"url": web(respond).url}}
    return asked


def test_history_counts_a_repeated_call_once_and_adds_up_processes(rig):
    rig.redis.zadd("tree:requests", {"a": 0, "b": 0})
    report = Heartbeat(
        "tree", "1", "a", 1, time.time() - 100, pages=500, items=40, errors=3, failed=2
    )
    overtaken = replace(report, pages=100)
    for sent in (report, report, overtaken, report, replace(report, pid=2)):
        beat(rig, sent)
    for tier in TIERS:
        figures = [total(rig, figure, tier) for figure in ("pages", "items", "errors", "failed")]
        assert figures == [1000, 80, 6, 4]
    first, *_, last = history_of(rig).buckets(TIERS[0], 0)
    assert (first.queue, last.queue) == (None, 2)
    young = chart(history_of(rig), time.time(), None)
    assert young.step == 2
    assert max(point.pages for point in young.points) == pytest.approx(10, rel=0.1)


def test_history_keeps_one_day_in_bounded_space(rig):
    keys = [f"fleet:{rig.name}:crawl:tree:history:{tier.step}" for tier in TIERS]
    for key in keys:
        rig.redis.zadd(key, {"[60,0,1,1,1,1]": 60})
    beat(rig, Heartbeat("tree", "1", "a", 1, time.time() - 3 * DAY, pages=3 * DAY * 7))
    for key, tier in zip(keys, TIERS, strict=True):
        assert rig.redis.zcard(key) == tier.kept / tier.step + 1
        assert 0 < rig.redis.ttl(key) <= tier.kept
    assert sum(map(rig.redis.memory_usage, keys)) < 300_000
    points = chart(history_of(rig), time.time(), None).points
    assert len(points) <= MAX_POINTS
    assert points[-1].time - points[0].time > 0.98 * DAY
    assert {round(point.pages) for point in points[:-1]} == {7}


@pytest.mark.parametrize("span", [None, 900, 3600, DAY])
@pytest.mark.parametrize("age", [8, 15, 75])
def test_errors_get_no_rate_from_a_part_of_a_minute(rig, span, age):
    start = time.time() // 960 * 960
    for tier in TIERS:
        key = f"fleet:{rig.name}:crawl:tree:history:{tier.step}"
        rig.redis.zadd(key, {json.dumps([start, 5, 1, 1, 1, 1]): start})
    points = chart(history_of(rig), start + age, span).points
    known = [point for point in points if point.per_minute]
    assert all(point.until - point.per_minute.since >= 60 for point in known)
    assert max(point.per_minute.failed for point in known) <= 1
    if span is None:
        assert points[-1].per_minute.failed == (age < 60)
    if age > 8:  # The newest point ends where its figures do.
        assert start + age - 11 <= points[-1].until < start + age


def test_the_latest_failures_are_found_among_many_until_they_are_cleared(rig):
    failures = [Failure(f"http://a.test/{n}", "HTTP 500", "", "a", "job", n) for n in range(900)]
    fail(rig, failures)
    assert history_of(rig).latest_failures(3) == failures[:-4:-1]
    rig.redis.delete(Store(rig.redis, rig.name).names.crawl("tree").failures)
    assert history_of(rig).latest_failures(3) == []


def test_items_of_any_size_and_form_are_shown_short_and_without_passwords(rig):
    huge = json.dumps({"body": "x" * 2_000_000})
    exact = json.dumps({"id": 2**63 + 1, "db": "redis://:hunter2@db", "text": "y" * 999})
    rig.redis.rpush("tree:items", *range(50), b"\x80pickle", "[" * 5000, huge, exact)
    latest, cut, nested, binary, number = activity(fleet_of(rig), "tree", KEYS, None).items
    assert latest.fields[:2] == [("id", str(2**63 + 1)), ("db", "redis://:***@db")]
    assert (cut.size, cut.shortened, len(cut.fields[0][1])) == (len(huge), True, 301)
    assert latest.shortened
    assert nested.shortened
    assert (binary.fields, number.fields) == ([("", "\ufffdpickle")], [("", "49")])
    assert activity(fleet_of(rig), "tree", replace(KEYS, items=None), None).items == []


@pytest.mark.parametrize("wrap", [str, lambda text: [text]])
@pytest.mark.parametrize("is_escaped", [True, False])
def test_a_large_item_is_shown_as_its_text(rig, wrap, is_escaped):
    item = {"标题": "你好 😀", "正文": wrap('汉"字' * 9000)}
    rig.redis.rpush("tree:items", json.dumps(item, ensure_ascii=is_escaped))
    [shown] = activity(fleet_of(rig), "tree", KEYS, None).items
    title, (name, body) = shown.fields
    assert (title, name) == (("标题", "你好 😀"), "正文")
    assert '汉"字' * 90 in body


def test_a_password_that_is_cut_in_two_is_not_shown(rig):
    item = json.dumps({"body": "x" * (ITEM_BYTES - 36), "db": "redis://:hunter2hunter2@db"})
    assert item[:ITEM_BYTES].endswith(":hunter2")
    rig.redis.rpush("tree:items", item)
    assert activity(fleet_of(rig), "tree", KEYS, None).items[0].fields[1] == ("db", "…")


def test_metrics_have_the_sites_with_the_most_pages(rig, stand_in):
    report(rig)
    count_sites(rig, {f"{n}.test": n for n in range(1, 61)})
    fail(rig, [Failure("http://60.test/", "HTTP 500", "", "a", "job", 0)])
    metrics = samples(client_of(rig).get("/metrics").text)
    pages = {key[1]: value for key, value in metrics.items() if key[0] == "fleet_site_pages"}
    assert pages == {f"{n}.test": n for n in range(11, 61)}
    assert metrics["fleet_site_failed_requests", "60.test", "tree"] == 1
    assert metrics["fleet_site_state", "60.test", "tree", "done"] == 1

    report(rig).spiders.save_info("tree", SpiderInfo("", KEYS, leases=False))
    assert "60.test" not in client_of(rig).get("/metrics").text


def test_metrics_have_the_last_run_with_each_of_the_latest_arguments(rig, stand_in):
    for day in range(3, 16):
        record_run(rig, day, args={"day": str(day)})
    record_run(rig, 2, items=900)
    fields = {f"a{n}": 1 for n in range(60)} | {"price": 0.25}
    missed = [Check("filled.price", False, 0.98, 0.25), Check("min_items", True, 1, 7)]
    record_run(rig, 1, items=7, fields=fields, checks=missed, previous=Baseline("x", 9, {"a": 1}))
    queue_run(rig)
    metrics = samples(client_of(rig).get("/metrics").text)

    def family(name):
        return {key[1:-1]: n for key, n in metrics.items() if key[0] == f"fleet_last_run_{name}"}

    assert family("items") == {("",): 7} | {(f"day={day}",): 10 for day in range(3, 12)}
    assert family("check_passed") == {("", "filled.price"): 0, ("", "min_items"): 1}
    assert (family("outcome")["", "rejected"], family("outcome")["", "done"]) == (1, 0)
    filled = family("field_filled_ratio")
    assert (len(filled), filled["", "price"], filled["", "a"]) == (50, 0.25, 0)
    assert metrics["fleet_spider_runs", "queued", "tree"] == 1
    latest = [metrics["fleet_spider_latest_runs", each, "tree"] for each in ("queued", "done")]
    assert latest == [1, 0]


def test_arguments_make_short_distinct_labels_and_show_no_secret(rig, stand_in):
    rig.config["hosts"]["a"] |= {"username": "me", "password": "hunter2"}
    long = "x" * 500
    for args in (
        {"api_key": "first-key"},
        {"api_key": "second-key"},
        {"login": "me hunter2"},
        {"q": f"{long}1"},
        {"q": f"{long}2"},
        {"a": "1 b=2"},
        {"b": "2", "a": "1"},
        {"q": '"\n\udcff'},
    ):
        record_run(rig, 1, args=args)
    client = client_of(rig)
    text = client.get("/metrics").text
    labels = [key[1] for key in samples(text) if key[0] == "fleet_last_run_items"]
    assert len(labels) == text.count("\nfleet_last_run_items{") == 7
    assert max(map(len, labels)) < 120
    for shown in (text, client.get("/api/page").text):
        assert ("hunter2" in shown, "-key" in shown, "***" in shown) == (False, False, True)


def test_a_run_is_charted_with_those_of_its_arguments_however_old(rig, stand_in):
    old = [record_run(rig, day, args={"token": "a"}) for day in (203, 202)]
    others = [record_run(rig, day, args={"token": "b"}) for day in range(1, 111)]
    queued = [queue_run(rig) for _ in range(25)]
    client = client_of(rig)
    runs = client.get("/api/page").json["runs"]
    assert [row["id"] for row in runs["rows"]] == queued[:20] + others[:100]
    assert (runs["run"]["id"], runs["has_more"]) == (others[0], True)
    runs = client.get(f"/api/page?spider=tree&run={old[0]}").json["runs"]
    assert [row["id"] for row in runs["alike"]] == old
    assert runs["rows"][-1]["id"] == old[0]
    assert client.get("/api/page?spider=tree&run=gone").json["runs"]["run"] is None


def test_dated_nights_are_one_series_in_the_chart_and_the_metrics(rig, stand_in):
    written = {"since": "{date}"}
    ids = [record_run(rig, day, args={"since": str(day)}, written_args=written) for day in (2, 1)]
    client = client_of(rig)
    metrics = samples(client.get("/metrics").text)
    assert [key[1] for key in metrics if key[0] == "fleet_last_run_items"] == ["since='{date}'"]
    assert [row["id"] for row in client.get("/api/page").json["runs"]["alike"]] == ids


def test_last_night_is_the_day_before_the_latest_run_and_whatever_is_still_broken(rig, stand_in):
    names = release_spiders(rig, 6)
    record_run(rig, 9, names[0])
    old = record_run(rig, 9, names[1], outcome="failed")
    record_run(rig, 4, names[2], outcome="failed")
    record_run(rig, 3.5, names[2])
    record_run(rig, 3, names[3], outcome="stopped")
    record_run(rig, 3, names[4], items=0)
    typo = record_run(rig, 3, "typo", outcome="failed")
    record_run(rig, 3, "retired", outcome="failed", release="0")
    client = client_of(rig)
    client.get("/api/status")
    view = json.loads(
        gzip.decompress(client.get("/api/page", headers={"Accept-Encoding": "gzip"}).data)
    )
    assert view["night"]["counts"] == vars(Tally(broken=2, done=2, stopped=1, empty=1))
    [group] = view["night"]["broken"]
    assert [(run["id"], bool(run["ended_at"])) for run in group] == [(old, True), (typo, False)]
    assert {run.id for run in broken_runs(fleet_of(rig))} == {old, typo}
    assert [row["name"] for row in view["spiders"]][:3] == [names[1], "typo", names[4]]
    assert client.get(f"/api/page?run={typo}").json["runs"]["run"]["id"] == typo


def test_any_page_of_failures_can_be_asked_for_and_the_first_needs_no_scan(
    rig, stand_in, monkeypatch
):
    report(rig)
    fail(rig, [Failure(f"http://a.test/{n}", "HTTP 500", "", "a", "job", n) for n in range(25)])
    client = client_of(rig)
    client.get("/api/status")

    def shown(query):
        failures = client.get(f"/api/page?{query}").json["failures"]
        return failures["page"], failures["listed"], [row["time"] for row in failures["rows"]]

    assert shown(f"page={'9' * 5000}") == (3, 25, [4, 3, 2, 1, 0])
    assert shown("reason=HTTP&page=2") == (1, 0, [])
    monkeypatch.delattr("fleet.store.crawl.failures.Failures.listed")
    for typed in ("", "0", "-1", "x"):
        assert shown(f"page={typed}") == (1, 25, list(range(24, 14, -1)))


def test_a_run_that_is_newer_than_the_snapshot_does_not_hide_the_last(rig, stand_in):
    record_run(rig, 1, items=7)
    client = client_of(rig)
    client.get("/api/status")
    queue_run(rig)
    assert samples(client.get("/metrics").text)["fleet_last_run_items", "", "tree"] == 7


def test_only_the_runs_in_view_are_read(rig, stand_in, monkeypatch):
    for day in range(1, 301):
        record_run(rig, day)
    client, loaded, load = client_of(rig, interval=0), [], Run.load
    client.get("/metrics"), client.get("/api/page")
    monkeypatch.setattr(Run, "load", lambda data: loaded.append(data) or load(data))
    record_run(rig, 0, items=3)
    assert samples(client.get("/metrics").text)["fleet_last_run_items", "", "tree"] == 3
    assert len(set(loaded)) == 1
    client.get("/api/page")
    assert len(set(loaded)) == 100


def test_the_chart_of_a_run_stops_at_its_end(rig):
    now = time.time()
    beat(rig, Heartbeat("tree", "1", "a", 1, now - 10, pages=50))
    for later, most in ((60, 30), (DAY / 2, 300)):
        points = chart(history_of(rig), now + later, None, has_ended=True).points
        assert 0 < points[-1].time - points[0].time < most
        assert sum(p.pages * (p.until - p.time) for p in points) == pytest.approx(50, abs=1)


def test_the_api_is_the_json_of_status_and_looking_changes_nothing(rig, stand_in):
    rig.config["hosts"]["down"] = {"url": f"http://127.0.0.1:{free_port()}"}
    rig.redis.rpush("tree:items", "{}")
    record_run(rig, 1)
    changes = rig.redis.info()["rdb_changes_since_last_save"]
    client = client_of(rig)
    assert client.get("/api/status").json | {"time": 0} == rig.json("status", exit=3) | {"time": 0}
    assert client.get("/api/page?span=never&sort=never").json["spider"] == "tree"
    assert client.get("/api/page?spider=gone").json["spider"] is None
    metrics = samples(client.get("/metrics").text)
    assert (metrics["fleet_host_up", "a"], metrics["fleet_host_up", "down"]) == (1, 0)
    assert metrics["fleet_spider_items_total", "tree"] == 1
    assert ("fleet_host_running_jobs", "down") not in metrics
    assert client.post("/api/status").status_code == 405
    assert rig.redis.info()["rdb_changes_since_last_save"] == changes


def test_many_readers_share_one_look_and_none_means_no_look(rig, stand_in):
    app = client_of(rig).application
    paths = ["/api/page", "/api/status", "/metrics"] * 10
    with ThreadPoolExecutor(10) as pool:
        assert set(pool.map(lambda path: app.test_client().get(path).status_code, paths)) == {200}
    assert stand_in.count("/listjobs.json") == 1

    eager = client_of(rig, interval=0.01)
    eager.get("/metrics")
    time.sleep(0.2)  # Twenty intervals, in which nothing must happen.
    assert stand_in.count("/listjobs.json") == 2
    eager.get("/metrics")
    assert stand_in.count("/listjobs.json") == 3


def test_redis_being_down_is_a_result_and_a_failed_look_is_an_error(rig, stand_in):
    rig.redis.set(f"fleet:{rig.name}:format", 99)
    client = client_of(rig, interval=0)
    assert client.get("/metrics").status_code == 503
    assert "Upgrade fleet" in client.get("/api/page").json["problem"]
    rig.redis.flushall()
    assert client.get("/api/status").status_code == 200

    rig.config["redis"]["url"] = f"redis://:hunter2@127.0.0.1:{free_port()}"
    client = client_of(rig)
    metrics = samples(client.get("/metrics").text)
    assert metrics["fleet_redis_up",] == 0
    assert ("fleet_spider_queued_requests", "tree") not in metrics
    answer = client.get("/api/page")
    assert ("activity" in answer.json, answer.json["is_night_unknown"]) == (False, True)
    assert "hunter2" not in answer.text


def test_trouble_with_one_view_spares_the_others_and_the_status(rig, stand_in, monkeypatch):
    app, reading, release = client_of(rig).application, threading.Event(), threading.Event()

    def page(span):
        return app.test_client().get(f"/api/page?span={span}").json

    def slow_for_a_day(fleet, spider, keys, span, **options):
        if span == DAY:
            reading.set()
            assert release.wait(30)
        return activity(fleet, spider, keys, span, **options)

    monkeypatch.setattr("fleet.dashboard.page.activity", slow_for_a_day)
    app.test_client().get("/api/status")
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(page, "24h")
        assert reading.wait(30) and page("1h")["activity"]
        release.set()
        assert slow.result()["activity"]

    rig.redis.hset(Store(rig.redis, rig.name).names.crawl("tree").failures, "id", "damaged")
    damaged = page("6h&page=2")
    assert (damaged["failures"], damaged["spider"]) == (None, "tree")
    assert damaged["activity"]


def test_every_path_checks_the_host_header_and_the_password(rig, stand_in):
    client = client_of(rig, "sésame", ["Fleet.test"])

    def code(path, host="localhost", auth=("anyone", "sésame")):
        with client.get(path, headers={"Host": host}, auth=auth) as response:
            assert "default-src 'none'" in response.headers["Content-Security-Policy"]
            return response.status_code

    for path in ("/", "/static/main.js", "/api/page", "/api/status", "/metrics"):
        assert code(path) == 200
        assert (code(path, auth=None), code(path, auth=("anyone", "sesame"))) == (401, 401)
        assert code(path, "other.test") == 400
    assert {code("/", host) for host in ("127.0.0.1:1", "[::1]:80", "fleet.test:443")} == {200}
    assert {code("/", host) for host in ("127.0.0.1.other.test", "192.0.2.1", "a@localhost")} == {
        400
    }
    assert Access("sésame", [], is_loopback=False).knows_host("192.0.2.1:8800")


def test_refuses_an_open_address_without_a_password_and_explains_a_taken_port(rig, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, "")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = ("dashboard", "--port", taken.getsockname()[1])
        assert PASSWORD_VARIABLE in rig.run(*command, "--bind", "0.0.0.0", exit=2).stderr
        assert "not a host name" in rig.run(*command, "--allow-host", "http://a/", exit=2).stderr
        assert "is taken" in rig.run(*command, exit=1).stderr
