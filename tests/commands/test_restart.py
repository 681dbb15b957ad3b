import signal

import pytest

from tests.support.probes import skip_probe
from tests.support.waiting import wait_for

BREAKAGES = {
    "only fail": "Follows.parse = lambda self, response: 1 / 0",
    "died": "Follows.parse = lambda self, response: os._exit(9)",
}


def releases_running(rig):
    return [job["id"][:21] for host in rig.config["hosts"] for job in rig.jobs(host)]


def finish(rig, site):
    site.delay = 0
    assert rig.json("wait", "tree", "--timeout", 90)["failed"] == 0
    assert rig.crawled() == site.pages


def start_slow_crawl(rig, site, *options, size=700):
    """It fetches 12 pages a second until `finish`."""
    site.grow(size, children=30, delay=1)
    release = rig.json("deploy")["release"]
    rig.start("tree", "--url", site.seed, "-s", "CONCURRENT_REQUESTS=6", *options)
    wait_for(lambda: rig.redis.zcard("tree:requests"))
    return release


@pytest.mark.slow
def test_moves_workers_in_mid_crawl_and_keeps_their_arguments(rig, site):
    start_slow_crawl(rig, site, "-a", "kept=1", "-a", "changed=1")
    code = (rig.project / "lab/spiders/tree.py").read_text()
    fixed = '"pid": [self.kept, self.changed, self.settings["CONCURRENT_REQUESTS"]]'
    rig.write("lab/spiders/tree.py", code.replace('"pid": os.getpid()', fixed))
    assert "2 worker(s) still run older code" in rig.run("deploy").stderr

    result = rig.json("restart", "tree", "-a", "changed=2", "--observe", 1)
    assert releases_running(rig) == [result["release"]] * 2
    assert {host["outcome"] for host in rig.json("restart", "tree")["hosts"]} == {"up to date"}
    finish(rig, site)
    assert rig.items()[-1]["pid"] == ["1", "2", "6"]
    assert set(site.hits.values()) == {1}


@pytest.mark.parametrize("symptom", BREAKAGES)
@pytest.mark.slow
def test_a_bad_release_is_halted_and_the_old_one_put_back(rig, site, symptom):
    good = start_slow_crawl(rig, site)
    untouched = rig.pids("b")
    rig.append("lab/spiders/tree.py", BREAKAGES[symptom])
    rig.run("deploy")
    result = rig.json("restart", "tree", exit=1)
    assert [host["outcome"] for host in result["hosts"]] == ["put back", "not reached"]
    assert symptom in result["hosts"][0]["error"]
    assert (releases_running(rig), rig.pids("b")) == ([good] * 2, untouched)
    finish(rig, site)
    if symptom == "died":
        rig.kill_workers("a")
        assert "Started 1 worker(s)" in rig.run("supervise", "--once").stdout
        wait_for(lambda: releases_running(rig) == [good] * 2)


def restart_until_replaced(rig, *options):
    """A restart that is still watching its first new worker."""
    old = rig.pids("a")
    process = rig.spawn("restart", "tree", *options)
    wait_for(lambda: set(rig.pids("a")) - set(old))
    return process


@pytest.mark.parametrize("symptom", BREAKAGES)
@pytest.mark.slow
def test_an_interrupted_restart_to_a_bad_release_is_undone_by_the_next(rig, site, symptom):
    rig.keep_hosts("a")
    good = start_slow_crawl(rig, site)
    rig.append("lab/spiders/tree.py", BREAKAGES[symptom])
    rig.run("deploy")
    process = restart_until_replaced(rig)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    if symptom == "died":
        wait_for(lambda: not rig.pids("a"))
    shown = rig.run("restart", "tree", exit=1).stdout
    assert ("put back" in shown, releases_running(rig)) == (True, [good])
    if symptom == "only fail":
        assert "ZeroDivisionError" in rig.run(*shown.split("`")[1].split()[1:]).stdout
        assert "Add --all" in rig.run("logs", "--errors").stderr


def start_stuck_crawl(lab, site, *options):
    """It has work that it never gets to, so a restart watches it for all of --observe."""
    site.grow(6)
    lab.config["spiders"]["tree"] = {"rate_limit": 0.001}
    lab.start("tree", "--url", site.seed, *options)
    lab.await_items(1)


def test_arguments_are_remembered_after_an_interrupted_restart(lab, site):
    start_stuck_crawl(lab, site, "--host", "a")
    skip_probe(lab, "tree", "-a", "colour=red")
    process = restart_until_replaced(lab, "-a", "colour=red", "--observe", 120)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    lab.run("restart", "tree", "-a", "colour=red", "--observe", 1)
    assert "Keeping -a colour=red" in lab.start("tree", "--host", "a").stderr


def test_a_stop_in_mid_restart_holds(lab, site, monkeypatch):
    monkeypatch.setattr("fleet.jobs.stopping.SHORT_LOCK_WAIT_SECONDS", 0)
    start_stuck_crawl(lab, site)
    process = restart_until_replaced(lab, "--all", "--observe", 120)
    lab.run("stop")
    assert "`fleet stop` was run meanwhile" in process.communicate()[0]
    assert lab.pids("a", "b") == []


def test_nothing_is_stopped_for_workers_that_would_leave_the_crawl(lab):
    assert "no workers" in lab.run("restart", "tree", exit=1).stderr
    lab.start("tree", "--host", "a")
    before = lab.pids("a")
    error = lab.run("restart", "tree", "-s", "SCHEDULER_QUEUE_KEY=elsewhere", exit=2).stderr
    assert "another queue" in error
    assert (lab.spider()["keys"]["queue"], before[0] in lab.pids("a")) == ("tree:requests", True)

    lab.config["hosts"]["a"]["workers"] = 2
    [host] = lab.json("restart", "tree", "--observe", 1)["hosts"]
    assert (host["workers"], len(lab.pids("a")), before[0] in lab.pids("a")) == (2, 2, True)


@pytest.mark.slow
def test_a_release_that_empties_an_expected_field_is_halted(rig, site):
    good = start_slow_crawl(rig, site, size=1500)
    rig.await_items(10)
    # The old workers were started without this, and miss `title` too.
    rig.config["spiders"]["tree"] = {"expect": {"filled": {"pid": 0.98, "title": 1}}}
    code = (rig.project / "lab/spiders/tree.py").read_text()
    rig.write("lab/spiders/tree.py", code.replace("os.getpid()", "None"))
    rig.run("deploy")
    for _ in range(2):  # The first attempt's items must not pass for the old release's.
        result = rig.json("restart", "tree", "--observe", 60, exit=1)
        assert [host["outcome"] for host in result["hosts"]] == ["put back", "not reached"]
        error = result["hosts"][0]["error"]
        assert ("pid is filled in 0 of" in error, "title" in error) == (True, False)
        assert site.url in error
        assert releases_running(rig) == [good] * 2

    rig.write("lab/spiders/tree.py", code.replace("os.getpid()", "1"))
    rig.run("deploy")
    assert not rig.json("restart", "tree", "--observe", 4)["halted"]
    del rig.config["spiders"]["tree"]
    finish(rig, site)
