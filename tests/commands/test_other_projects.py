import json
import os
import signal
from contextlib import contextmanager, suppress

import psutil
import pytest

from fleet.scrapyd import Scrapyd
from tests.support.findings import said
from tests.support.waiting import gone, wait_for
from tests.support.web import Reply


def test_a_spider_with_its_own_dupefilter_and_log_format(lab, site):
    site.grow(12)
    lab.keep_hosts("a")
    started = lab.run("start", "own_filter", "--url", site.seed, "--wait", "--json")
    warnings = [line for line in started.stderr.splitlines() if line.startswith("Warning")]
    assert len(warnings) == len(set(warnings)) > 0
    waited = json.loads(started.stdout)["wait"]
    assert [waited[name] for name in ("outcome", "pages", "items")] == ["done", 12, 12]
    assert lab.spider("own_filter")["pages"] == 12
    assert "12 x Nothing is wrong with URL" in lab.run("logs", "own_filter", "--errors").stdout


def test_a_spider_without_a_shared_queue_is_done_only_if_it_finished(lab, site):
    site.grow(4)
    site.hold("/3")
    lab.keep_hosts("a")
    lab.run("start", "ordinary", "-a", f"seed={site.seed}")
    wait_for(lambda: lab.spider("ordinary")["pages"] == 3)
    lab.kill_workers("a")
    said = lab.run("wait", "ordinary", exit=1).stdout
    assert "Its worker on a crashed" in said and "begins it again" in said
    assert lab.spider("ordinary")["state"] == "idle"
    site.release()
    waited = lab.json("start", "ordinary", "--wait")["wait"]
    assert (waited["outcome"], waited["fetched"]) == ("done", 4)
    wait_for(lambda: lab.spider("ordinary")["state"] == "done")


def test_stop_reaches_a_removed_host_and_says_what_it_cannot_resume(lab, site):
    site.grow(2000, delay=0.1)
    lab.run("start", "ordinary", "-n", 1, "-a", f"seed={site.seed}")
    wait_for(lambda: lab.spider("ordinary")["pages"])
    lab.keep_hosts("a")
    assert "Redis holds no queue for ordinary" in lab.run("stop").stdout
    assert lab.spider("ordinary")["state"] == "idle"
    assert [run["outcome"] for run in lab.json("runs")["runs"]] == ["stopped"]


@pytest.mark.slow
def test_an_ordinary_spider_is_judged_by_its_latest_start_and_is_pointed_to_run(plain, site):
    site.routes["/0"] = Reply("close")
    plain.keep_hosts("a")
    good = plain.run("start", "touchy", "-a", f"url={site.seed}", "--wait")
    assert "touchy is done" in good.stdout
    assert "`fleet run`" in good.stderr

    site.routes["/0"] = Reply("raise")
    wait_for(lambda: not plain.jobs("a"))
    assert plain.json("start", "touchy", "--wait", exit=1)["wait"]["outcome"] == "nothing succeeded"
    assert "No page succeeded. 1 of 1 " in said(plain.spider("touchy"), "pages-raised")
    wait_for(lambda: not plain.jobs("a"))
    assert "No page succeeded." in [job["reason"] for job in plain.json("jobs", "touchy")["jobs"]]


def test_starting_a_finished_crawl_again_says_that_nothing_was_fetched(lab, site):
    site.grow(3)
    lab.keep_hosts("a")
    assert "3 pages" in lab.start("tree", "--url", site.seed, "--wait").stdout
    again = lab.run("start", "tree", "--url", site.seed, "--wait").stdout
    assert "nothing was fetched" in again and "3 pages" not in again
    assert lab.json("wait", "tree")["fetched"] == 0


def test_a_release_without_spiders_is_refused(rig):
    rig.keep_hosts("a")
    rig.append("lab/settings.py", "SPIDER_MODULES = []")
    refused = rig.run("deploy", exit=1).stdout
    assert "has no spiders" in refused and "SPIDER_MODULES" in refused
    assert (rig.json("releases")["current"], rig.versions("a")) == (None, [])


@contextmanager
def leaving_children(lab, site, *options):
    """They must be gone at the end."""
    lab.keep_hosts("a")
    lab.start("parent", "--url", site.seed, *options)
    [item] = lab.await_items(1, "parent")
    children = [psutil.Process(pid) for pid in item["pids"]]
    try:
        yield item
        wait_for(lambda: all(map(gone, item["pids"])))
    finally:
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()


def test_a_windows_worker_stops_through_redis_and_its_children_hold_no_slot(lab, site, monkeypatch):
    with leaving_children(lab, site, "-a", "windows=1"):
        wait_for(lambda: lab.spider("parent")["by_worker"][0]["heartbeat"]["system"] == "Windows")
        monkeypatch.delattr(Scrapyd, "cancel")
        monkeypatch.setattr(Scrapyd, "has_exited", lambda *_: False)
        assert [job["outcome"] for job in lab.json("stop", "--timeout", 30)["jobs"]] == ["stopped"]
        assert (lab.jobs("a"), lab.json("jobs")["jobs"][0]["state"]) == ([], "stopped")


@pytest.mark.slow
def test_a_child_that_starts_as_the_spider_closes_lives_on_and_is_named(lab, site, tmp_path):
    with leaving_children(lab, site, "-a", f"late={tmp_path / 'pid'}"):
        try:
            for _ in range(2):
                stopped = lab.run("stop", "--timeout", 30)
                assert "a process that it started still runs" in stopped.stderr
        finally:
            os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)


@pytest.mark.slow
def test_children_count_as_its_memory_and_only_they_die_with_a_killed_worker(lab, site):
    with leaving_children(lab, site) as first:
        wait_for(lambda: lab.spider("parent")["by_worker"][0]["heartbeat"]["memory_bytes"] > 300e6)
        lab.start("tree")
        for pid in first["pids"]:
            os.kill(pid, signal.SIGSTOP)
        os.kill(first["worker"], signal.SIGKILL)
    wait_for(lambda: [job["spider"] for job in lab.jobs("a")] == ["tree"])
    lab.run("seed", "tree", "--url", site.seed)
    assert lab.await_items(1)
