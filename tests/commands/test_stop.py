import threading

import pytest

from fleet.local.servers import free_port
from tests.support.waiting import wait_for


@pytest.mark.parametrize("runtime", [True, False])
@pytest.mark.slow
def test_stop_and_start_lose_no_page(rig, site, runtime):
    rig.config["project"]["runtime"] = runtime
    site.grow(400, children=20, delay=1.5)  # It must outlast both stops.
    rig.run("deploy")
    rig.run("start", "tree", "--url", site.seed)
    rig.await_items(20)
    assert "other hosts go on" in rig.run("stop", "--host", "a").stdout
    assert (len(rig.pids("a")), len(rig.pids("b"))) == (0, 1)
    rig.run("stop", "tree")
    assert rig.spider()["state"] == "paused"

    site.delay = 0
    rig.run("start", "tree", "--host", "a")
    rig.await_items(400)
    assert rig.crawled() == site.pages


def test_a_slow_job_is_named_signalled_once_and_killed_only_by_force(lab, site):
    lab.keep_hosts("a")
    site.hold("/0")
    lab.start("tree", "--url", site.seed)
    wait_for(lambda: site.waiting)
    [job] = lab.jobs("a")
    for _ in range(2):
        assert job["id"] in lab.run("stop", "--timeout", 0.5, exit=4).stdout
    wait_for(lambda: "shutting down gracefully" in lab.log("a", "tree", job["id"]))
    assert "unclean shutdown" not in lab.log("a", "tree", job["id"])
    assert lab.json("stop", "--force", "--timeout", 0)["jobs"][0]["outcome"] == "killed"
    assert not lab.pids("a")


def test_other_spiders_and_projects_are_left_alone(lab):
    lab.keep_hosts("a")
    lab.start("tree")
    lab.start("twin")
    assert "Did you mean 'twin'?" in lab.run("stop", "twinn", exit=2).stderr
    lab.run("stop", "twin")
    lab.config["project"]["name"] = "another"
    assert "Nothing was running" in lab.run("stop").stdout
    assert [job["spider"] for job in lab.jobs("a")] == ["tree"]

    # Without Redis, and past a dead host.
    lab.config["project"]["name"] = "lab"
    lab.config["redis"]["url"] = f"redis://127.0.0.1:{free_port()}/0"
    lab.config["hosts"]["down"] = {"url": f"http://127.0.0.1:{free_port()}"}
    lab.run("stop", exit=3)
    assert not lab.pids("a")


def test_jobs_that_fleet_did_not_start_are_shown_and_their_queue_is_guarded(rig, site):
    rig.keep_hosts("a")
    site.grow(500, children=100)
    site.hold_after(30)
    rig.append("lab/settings.py", "SCHEDULER_QUEUE_KEY = 'theirs'")
    rig.deploy_without_fleet("a")
    rig.redis.rpush("tree:start_urls", site.seed)
    rig.api("a", "schedule", post=True, spider="tree")
    rig.await_items(10)

    status = rig.json("status")
    assert status["hosts"][0]["release"] == rig.versions("a")[0]
    assert "printed at import" not in [spider["name"] for spider in status["spiders"]]
    assert rig.spider()["keys_guessed"]
    rig.config["spiders"]["tree"] = {"queue_key": "theirs"}
    assert (rig.spider()["state"], rig.spider()["workers"]) == ("crawling", 1)

    assert "SCHEDULER_PERSIST" in rig.run("stop", exit=2).stderr
    assert rig.pids("a")
    wait_for(lambda: site.waiting and rig.redis.scard("tree:dupefilter") == 499)
    rig.run("stop", "--yes", "--timeout", 0, exit=4)
    site.release()
    wait_for(lambda: not rig.pids("a"))
    assert rig.spider()["state"] == "unknown"
    assert "The copy was put back" in rig.run("stop").stderr
    assert rig.redis.zcard("theirs") > 100
    assert rig.redis.scard("tree:dupefilter") == 499
    assert not rig.redis.keys("*saved*")


def test_one_job_is_stopped_alone_and_an_empty_name_stops_nothing(lab, site):
    lab.start("tree")
    lab.run("stop", "--job", "", exit=2)
    lab.run("stop", "", exit=2)
    job, other = lab.jobs("a")[0]["id"], lab.pids("b")
    lab.config["hosts"]["broken"] = {"url": site.url}
    lab.run("stop", "--job", job[-8:])
    lab.keep_hosts("a", "b")
    assert "That job was not running" in lab.run("stop", "--job", job).stdout
    assert lab.pids("a", "b") == other


def test_many_queued_runs_are_stopped_by_a_few_threads(plain, tmp_path, monkeypatch):
    each = f"url={','.join(map(str, range(100)))}"
    plain.run("run", "walk", "--each", each, "--detach", "-o", tmp_path / "out" / "{url}.csv")
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda t: started.append(t) or start(t))
    assert len(plain.json("stop")["runs"]) == 100
    assert len(started) < 30
    assert list((tmp_path / "out").iterdir()) == []
    assert not plain.redis.exists("fleet:plain:open-runs")
