"""The dashboard's history, routes and access, without a browser."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from fleet.dashboard import PASSWORD_VARIABLE
from fleet.dashboard.access import Access
from fleet.dashboard.activity import MAX_POINTS, activity, chart
from fleet.dashboard.app import create_app
from fleet.dashboard.feed import Feed
from fleet.local.servers import free_port
from fleet.store import Store
from fleet.store.crawl.failures import Failure
from fleet.store.crawl.history import TIERS
from fleet.store.crawl.lease import Call, Lease, Result
from fleet.store.crawl.script import CrawlScript
from fleet.store.project.jobs import Heartbeat
from tests.support.dashboard import KEYS, fleet_of, history_of, total
from tests.support.web import Reply

DAY = 86_400


def client_of(rig, password=None, names=(), interval=60):
    access = Access(password, names, is_loopback=True)
    return create_app(Feed(fleet_of(rig), interval), access).test_client()


def beat(rig, report):
    Store(rig.redis, rig.name).jobs.beat("job", report)
    history_of(rig).record("job", report)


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


def test_the_latest_failures_are_found_among_many_until_they_are_cleared(rig):
    script = CrawlScript(rig.redis, Store(rig.redis, rig.name).names.crawl("tree"), KEYS)
    failures = [Failure(f"http://a.test/{n}", "HTTP 500", "", "a", "job", n) for n in range(900)]
    results = [Result.lost(failure.dump()) for failure in failures]
    lease = Lease(script, "job", 60, takes_seeds=False, has_start=False)
    lease.sync(Call(1, results))
    assert history_of(rig).latest_failures(3) == failures[:-4:-1]
    rig.redis.delete(script.names.failures)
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


def test_the_api_is_the_json_of_status_and_looking_changes_nothing(rig, stand_in):
    rig.config["hosts"]["down"] = {"url": f"http://127.0.0.1:{free_port()}"}
    rig.redis.rpush("tree:items", "{}")
    changes = rig.redis.info()["rdb_changes_since_last_save"]
    client = client_of(rig)
    assert client.get("/api/status").json | {"time": 0} == rig.json("status", exit=3) | {"time": 0}
    assert client.get("/api/page?spider=gone&span=never").json["spider"] == "tree"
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
    assert answer.json["activity"] is None
    assert "hunter2" not in answer.text


def test_trouble_with_one_view_spares_the_others_and_the_status(rig, stand_in, monkeypatch):
    app, reading, release = client_of(rig).application, threading.Event(), threading.Event()

    def page(span):
        return app.test_client().get(f"/api/page?span={span}").json

    def slow_for_a_day(fleet, spider, keys, span):
        if span == DAY:
            reading.set()
            assert release.wait(30)
        return activity(fleet, spider, keys, span)

    monkeypatch.setattr("fleet.dashboard.feed.activity", slow_for_a_day)
    app.test_client().get("/api/status")
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(page, "24h")
        assert reading.wait(30) and page("1h")["activity"]
        release.set()
        assert slow.result()["activity"]

    rig.redis.hset(Store(rig.redis, rig.name).names.crawl("tree").failures, "id", "damaged")
    damaged = page("6h")
    assert (damaged["activity"], damaged["spider"]) == (None, "tree")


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
