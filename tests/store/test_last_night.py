"""What broke, and the alert on it, from runs' records in a real Redis."""

import json
import time
from dataclasses import replace
from datetime import date, timedelta
from itertools import count

import pytest

from fleet import Fleet
from fleet.crawls.status import crawl_figures
from fleet.crawls.view import view_of, views_of
from fleet.jobs.snapshot import take_snapshot
from fleet.runs.broken import UNWRITTEN_SECONDS
from fleet.runs.record import prune
from fleet.store import Store
from fleet.store.project.releases import Release
from fleet.store.project.runs import Check, Output, Run
from fleet.store.project.supervision import ScheduleState
from tests.support.web import Reply

FAILED = {"outcome": "failed", "detail": "No page succeeded."}
REJECTED = {"checks": [Check("min_items", False, 10, 5)]}


@pytest.fixture
def store(rig, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    store = Store(rig.redis, rig.name)
    store.releases.publish(Release("r1", list("abcdefgh")), b"")
    return store


@pytest.fixture
def add(store):
    """Stores a run that is later than all before it. `ago` is in seconds."""
    numbers, now = count(), store.now()

    def add(spider, ago=3600, **values):
        number, batch = next(numbers), now - ago
        ended = {"outcome": "done", "attempts": 1, "pages": 1, "items": 5, "release": "r1"}
        ended |= {"started_at": batch, "ended_at": batch + 1, "batch": batch, "command": "c"}
        return store.runs.save(Run(f"{number:08x}", spider, batch + number / 1e4, **ended | values))

    return add


@pytest.fixture
def alerts(rig, web, store):
    """Has a new supervisor look once, and gives what a target got. Rounds for runs are left out."""
    got = {"/all": [], "/each": []}
    url = web(lambda request: got[request.path].append(json.loads(request.body)) or Reply()).url
    rig.config["alerts"] = {
        "all": {"webhook": f"{url}/all"},
        "each": {"webhook": f"{url}/each", "events": ["run_failed"]},
    }

    def look():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("fleet.supervisor.runs.RunKeeper.once", lambda _: None)
            rig.run("supervise", "--once", exit=3)
        new = [alert for alert in got["/all"] if alert["event"] != "host_down"]
        got["/all"].clear()
        return new

    look.each = got["/each"]
    look()
    return look


def broken(rig, *options):
    return {run["id"]: run["reason"] for run in rig.json("runs", "--broken", *options)["runs"]}


def ids(rig, *options):
    return [run["id"] for run in rig.json("runs", *options)["runs"]]


def test_the_latest_of_each_series_is_listed_if_it_is_broken(rig, add):
    assert "No run is broken." in rig.run("runs", "--broken").stdout
    add("a", **FAILED), add("a")
    eu = add("b", args={"region": "eu"}, commonest_failure="HTTP 503", **FAILED)
    add("b", args={"region": "us"})
    rejected, lossy = add("c", **REJECTED), add("d", may_lack_rows=["Db"])
    refused = add("e", output=Output("x.db", step="closed", refused=2))
    add("f", is_accepted=True, **REJECTED), add("g", outcome="stopped"), add("h", items=0)
    reasons = broken(rig)
    assert list(reasons) == [refused.id, lossy.id, rejected.id, eu.id]
    assert reasons[eu.id] == "No page succeeded. The commonest failure is HTTP 503."
    assert reasons[rejected.id] == "It has 5 item(s), and min_items is 10."
    assert reasons[lossy.id].startswith("Db may lack rows")
    assert reasons[refused.id] == "The database refused 2 of its items."
    assert rig.json("runs", "--broken", "b") == {
        "runs": rig.json("runs", "b")["runs"][1:],
        "older": 0,
    }
    assert rig.json("runs", "--broken", "-n", 1)["older"] == 3
    shown = rig.run("runs", "--broken").stdout
    assert f"HTTP 503.\n  {eu.id}  b region=eu  failed" in shown
    assert f"{lossy.id}  d  lost data" in shown
    status = {line[0]: line for line in rig.run("status", exit=3).stdout.splitlines() if line}
    assert "lost data" in status["d"]
    assert ("NONE" in status["h"], "NONE" in status["f"]) == (True, False)
    assert rig.run("runs").stdout.count("NONE") == 1
    findings = rig.json("doctor", "--no-probe", exit=1)["findings"]
    [finding] = [finding for finding in findings if finding["check"] == "broken-runs"]
    assert finding["cause"] == "The latest run is broken for e, d, c, b region=eu."


def test_runs_takes_a_glob_and_says_what_it_looked_at(rig, add):
    rig.config["spiders"]["c"] = {"enabled": False}
    good, failed, disabled, _ = add("a"), add("b", **FAILED), add("c", **FAILED), add("d", **FAILED)
    assert ids(rig, "[a-c]") == [disabled.id, failed.id, good.id]
    assert list(broken(rig, "[a-c]")) == [failed.id]
    assert "run `fleet run --broken '[a-c]'`" in rig.run("runs", "--broken", "[a-c]").stdout
    assert "no spider like 'x*'" in rig.run("runs", "--broken", "x*", exit=2).stderr
    for narrowed in (["a"], ["--since", "1m"]):
        assert rig.run("runs", "--broken", *narrowed).stdout == "No such run is broken.\n"
    assert "No run of a is broken" in rig.run("run", "--broken", "a").stdout


def test_runs_that_broke_in_the_same_words_share_a_line(rig, add):
    for spider, limit in zip("abc", ("2h", "1h", "2h"), strict=True):
        add(spider, outcome="failed", detail=f"It reached its time limit of {limit}.")
    shown = rig.run("runs", "--broken").stdout
    assert "2 runs: It reached its time limit of 2h." in shown
    assert shown.count("time limit") == 2


def test_what_takes_a_run_off_the_list(rig, add, store):
    first, disabled, removed = add("a", **FAILED), add("b", **FAILED), add("gone", **FAILED)
    misspelled = add("typo", release=None, **FAILED)
    rig.config["spiders"]["b"] = {"enabled": False}
    assert list(broken(rig)) == [misspelled.id, first.id]
    assert [*broken(rig, "b"), *broken(rig, "gone")] == [disabled.id, removed.id]

    repeat = add("a", outcome="queued")
    assert list(broken(rig)) == [misspelled.id]
    assert "1 run(s) are queued or running." in rig.run("runs", "--broken").stderr
    assert "is not broken" in rig.run("runs", "--run", repeat.id, "--dismiss", exit=2).stderr
    store.runs.save(replace(repeat, outcome="stopped"))
    assert first.id in broken(rig)

    rig.run("runs", "--dismiss", exit=2)
    [run] = rig.json("runs", "--run", misspelled.id, "--dismiss")["runs"]
    assert (run["outcome"], run["broken"], list(broken(rig))) == ("failed", False, [first.id])
    assert "Dismissed 1 run." in rig.run("runs", "--broken", "--dismiss").stdout
    assert broken(rig) == {}


def test_pruning_keeps_what_is_broken_until_it_is_repaired(rig, add, store):
    rig.config["project"]["keep_runs"] = 1

    def pruned():
        assert not list(prune(Fleet.load(rig.inventory), ["a"]))
        assert set(map(bytes.decode, rig.redis.hkeys(store.names.run_series))) == set(ids(rig))
        return ids(rig)

    add("a", args={"n": "1"}, **FAILED)
    bad, _, last = add("a", args={"n": "1"}, **FAILED), add("a", args={"n": "2"}), add("a")
    assert (pruned(), list(broken(rig))) == ([last.id, bad.id], [bad.id])
    repair = add("a", args={"n": "1"})  # Which is not in the index yet, as a released fleet's.
    assert (broken(rig), pruned()) == ({}, [repair.id])


def test_since_and_schedule(rig, add, store):
    rig.config["schedules"] = {"nightly": {"command": "run", "spiders": "all", "cron": "@daily"}}
    nightly = {"command": "schedule nightly"}
    old, slow = add("a", 5 * 86_400, **FAILED), add("b", 4 * 86_400, ended_at=time.time(), **FAILED)
    done, failed = add("c", **nightly), add("d", **nightly, **FAILED)
    add("e", items=0, **nightly)
    again = add("d", 60, **FAILED)
    assert ids(rig, "--since", "10m") == [again.id]
    assert list(broken(rig, "--since", "yesterday")) == [again.id, slow.id]
    assert old.id in broken(rig, "--since", date.today() - timedelta(7))
    assert len(Fleet.load(rig.inventory).runs(since=timedelta(days=1)).runs) == 4
    assert ids(rig, "--schedule", "nightly")[1:] == [failed.id, done.id]
    assert list(broken(rig, "--schedule", "nightly")) == [again.id]
    assert "nightly" in rig.run("runs", "--schedule", "nighty", exit=2).stderr
    assert "12h" in rig.run("runs", "--since", "soon", exit=2).stderr

    store.supervision.save_schedule("nightly", ScheduleState(due=done.batch, outcome="started"))
    counts = rig.json("schedules")["schedules"][0]["runs"]
    assert (counts["done"], counts["broken"], counts["empty"]) == (2, 1, 1)
    shown = rig.run("schedules").stdout
    assert ("2 done" in shown, "1 broken" in shown, "started" in shown) == (True, True, False)


def test_one_alert_tells_of_a_batch_once_its_outputs_are_written(add, store, alerts):
    failed = add("a", 10, **FAILED)
    last = add("b", 10, outcome="queued", output=Output("/elsewhere/b.csv"))
    assert alerts() == []
    last = store.runs.save(replace(last, outcome="done", ended_at=store.now()))
    assert alerts() == []
    store.runs.update_output(last.id, lambda to: replace(to, step="closed", written=to.to))
    [alert] = alerts()
    assert (alert["event"], alert["schedule"], alert["counts"]["broken"]) == ("runs_ended", None, 1)
    assert alert["message"].startswith(
        "2 run(s) of 2 spiders ended: 1 done, 1 broken.\n- a: No page succeeded.\n"
    )
    told = [(run["id"], run["broken"], run["output"]) for run in alert["runs"]]
    assert told == [(failed.id, True, None), (last.id, False, "/elsewhere/b.csv")]
    assert (alerts(), [each["event"] for each in alerts.each]) == ([], ["run_failed"])

    for outcome in ("queued", "done"):  # As after `retry`.
        failed = store.runs.save(replace(failed, outcome=outcome, was_reopened=True))
    assert [[run["id"] for run in alert["runs"]] for alert in alerts()] == [[failed.id]]


def test_an_alert_on_hundreds_of_broken_runs_fits_a_chat(rig, add, alerts):
    del rig.config["alerts"]["each"]
    for n in range(400):
        cause = f"Its worker on h{n} crashed. {'abcdefg'[n % 7]}Error: {n} {'long ' * 99}"
        values = {"detail": cause, "placement": {f"h{n}": 1}, "command": "schedule nightly"}
        add(f"city_{n}", outcome="failed", **values)
    [alert] = alerts()
    assert (alert["subject"], len(alert["runs"])) == ("nightly", 400)
    assert len(alert["message"]) < 1800
    assert "- city_0, city_7, " in alert["message"]
    assert "- 114 more, for other reasons." in alert["message"]


def test_an_output_that_nobody_can_write_breaks_its_run_after_a_while(rig, add, store, alerts):
    run = add("a", 0, output=Output("/elsewhere/a.csv"))
    assert (broken(rig), alerts()) == ({}, [])
    run = store.runs.save(replace(run, ended_at=store.now() - UNWRITTEN_SECONDS - 1))
    assert f"`fleet items --run {run.id} -o FILE`" in broken(rig)[run.id]
    [alert] = alerts()
    assert (alert["runs"][0]["is_written"], run.id in alert["message"]) == (False, True)
    store.runs.save(replace(run, is_exported=True))
    assert (broken(rig), alerts()) == ({}, [])


def test_status_reads_many_spiders_as_it_would_one(rig, add):
    add("a", 7200), add("a", args={"n": "1"}, siblings=1), add("a", items=0, siblings=1)
    rig.redis.rpush("b:start_urls", "http://127.0.0.1:1/")
    snapshot = take_snapshot(Fleet.load(rig.inventory), ())
    views = views_of(snapshot, "ab")
    assert [view.is_blank for view in views] == [True, False]
    assert list(map(crawl_figures, views)) == [crawl_figures(view_of(snapshot, s)) for s in "ab"]
    assert "2 done, 1 with no items" in rig.run("status", exit=3, columns=120).stdout


def test_only_pruning_fills_the_index(rig, add, store, monkeypatch):
    monkeypatch.setattr("fleet.runs.record._MANY_RECORDS", 2)
    failed, _ = add("a", **FAILED), add("b", **FAILED)
    assert (len(broken(rig)), rig.redis.hlen(store.names.run_series)) == (2, 0)
    add("b")
    assert (list(broken(rig)), rig.redis.hlen(store.names.run_series)) == ([failed.id], 0)
    list(prune(Fleet.load(rig.inventory), []))
    assert (list(broken(rig)), rig.redis.hlen(store.names.run_series)) == ([failed.id], 3)


def test_an_unwritten_output_keeps_only_its_own_run_from_pruning(rig, add):
    rig.config["project"]["keep_runs"] = 1
    unwritten = add("a", output=Output("/elsewhere/a.csv"))
    add("b"), add("c", items=0, output=Output("/elsewhere/c.csv"))
    latest = [add(spider, 60).id for spider in "abc"]
    [warning] = prune(Fleet.load(rig.inventory), "abc")
    assert (ids(rig), unwritten.id in warning.fix) == ([*latest[::-1], unwritten.id], True)


def test_a_name_that_has_a_run_is_no_misspelling(rig, add):
    run = add("typo", release=None, attempts=0, **FAILED)
    for command in (("logs", "--run", run.id), ("status", "typo")):
        assert "no spider" not in rig.run(*command, exit=None).stderr
    assert "no spider 'tpyo'" in rig.run("status", "tpyo", exit=2).stderr


def test_status_shows_the_most_pressing_spiders_or_all(rig, add, monkeypatch):
    monkeypatch.setattr("fleet.cli.status_view._SHOWN_SPIDERS", 1)
    add("c"), add("d", **FAILED)
    shown, whole = (rig.run("status", *flags, exit=3).stdout for flags in ([], ["--all"]))
    assert ("\nd " in shown, "\nc " in shown, "1 more: 1 done" in shown) == (True, False, True)
    assert ("\nd " in whole, "\nc " in whole, "1 more" in whole) == (True, True, False)


def test_a_schedule_alerts_on_its_lasting_crawl_and_on_what_it_left_out(rig, add, store, alerts):
    add("a", kind="start", command="")
    crawl = add("b", kind="start", command="schedule news", output=Output("/b.csv", step="closed"))
    [alert] = alerts()
    assert (alert["schedule"], [run["id"] for run in alert["runs"]]) == ("news", [crawl.id])

    rig.config["schedules"] = {"nightly": {"command": "run", "spiders": "all", "cron": "@yearly"}}
    due = add("c", command="schedule nightly").batch
    state = ScheduleState(due=due, outcome="started", detail="Left out d.", left_out=1)
    store.supervision.save_schedule("nightly", state)
    [alert] = alerts()
    assert "1 more were left out" in alert["message"]
    assert "nightly: Left out d." in rig.run("schedules").stdout
