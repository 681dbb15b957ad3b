"""Runs on a Redis that has only snapshots, as it ships, and is killed."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

from fleet import Fleet, FleetError
from fleet.fanout import in_background
from fleet.runs.losses import refreshed
from fleet.store import Store
from tests.commands.test_supervisor import come_due, once
from tests.support.dashboard import fleet_of
from tests.support.runs import Run
from tests.support.servers import SNAPSHOTS_ONLY, not_on_kvrocks
from tests.support.waiting import wait_for

# In one process of pytest, so that they share an upload.
pytestmark = [not_on_kvrocks("has no snapshots"), pytest.mark.xdist_group("rollbacks")]
PAGES = 120


@pytest.fixture
def go_back(plain, servers, site, redis_port):
    server = servers.redis(redis_port, options=SNAPSHOTS_ONLY)
    plain.name = plain.config["project"]["name"] = "snapshots"
    plain.use_redis(server)
    plain.run("deploy")
    site.grow(PAGES, children=10)
    site.hold(f"/{PAGES - 1}")
    return lambda: servers.crash_redis(server)


def urls_in(file):
    if file.suffix == ".db":
        with closing(sqlite3.connect(file)) as database:
            return sorted(url for [url] in database.execute("SELECT url FROM walk"))
    return sorted(json.loads(line)["url"] for line in file.read_text().splitlines())


def await_drained(rig, count):
    wait_for(lambda: sum(int(rig.redis.get(key)) for key in rig.redis.keys("*:drained")) >= count)


def take_snapshot_early(rig, site, *args):
    """Returns the command, once it has written all but the last page's item."""
    site.hold("/5")
    command = rig.spawn("run", "walk", "-a", f"url={site.seed}", *args)
    await_drained(rig, 1)
    rig.redis.save()
    site.release("/5")
    await_drained(rig, PAGES - 1)
    return command


@pytest.mark.parametrize(
    ("name", "workers"),
    [
        ("a.jsonl", 2),
        pytest.param("a.jsonl", 1, marks=pytest.mark.slow),
        pytest.param("a.db", 1, marks=pytest.mark.slow),
    ],
)
def test_a_run_whose_output_is_ahead_of_redis_fails(plain, site, go_back, name, workers):
    command = take_snapshot_early(plain, site, "--workers", workers, "-o", plain.folder / name)
    go_back()
    site.release()
    said = " ".join(command.communicate(timeout=90)[0].split())
    assert command.returncode == 1 and "Redis lost some of the run's results" in said
    assert f"Wrote {PAGES - 1} items" in said
    [written] = plain.folder.glob("*a.*")
    assert written.name.startswith("a.db" if name == "a.db" else "a.jsonl.partial-")
    assert urls_in(written) == sorted(set(site.pages) - {f"{site.url}/{PAGES - 1}"})
    assert plain.pids("a", "b") == []


@pytest.mark.slow
def test_a_database_that_gets_its_rows_at_the_end_has_each_once(plain, site, go_back):
    site.hold("/5")
    run = Run(plain, "walk", "--workers=2", "-o", file := plain.folder / "a.db", url=site.seed)
    waiting = plain.spawn("wait", "--run", run.id)
    wait_for(lambda: len(run.items) > 20)
    plain.redis.save()
    site.release("/5")
    wait_for(lambda: len(run.items) == PAGES - 1)
    go_back()
    site.release()
    assert (waiting.wait(90), urls_in(file)) == (0, site.pages)
    assert site.hits["/5"] > 1


@pytest.mark.slow
def test_with_retries_it_begins_again(plain, site, go_back):
    file = plain.folder / "a.jsonl"
    command = take_snapshot_early(plain, site, "--workers=2", "--retries=1", "-o", file)
    go_back()
    site.release()
    assert f"Wrote {PAGES} items" in command.communicate(timeout=90)[0]
    assert (command.returncode, urls_in(file)) == (0, site.pages)


@pytest.mark.slow
def test_a_lone_worker_adds_nothing_to_a_run_that_is_queued_again(plain, site, go_back):
    run = Run(plain, "walk", "-o", file := plain.folder / "a.jsonl", url=site.seed)
    plain.redis.save()
    waiting = plain.spawn("wait", "--run", run.id)
    await_drained(plain, PAGES - 1)
    go_back()
    wait_for(lambda: site.hits["/0"] == 2)
    site.release()
    assert (waiting.wait(90), urls_in(file)) == (0, site.pages)


@pytest.mark.slow
@pytest.mark.parametrize("watcher", ["api", "wait", "supervise"])
def test_a_run_that_redis_has_lost_fails(plain, site, go_back, watcher):
    file = plain.folder / "a.jsonl"
    if watcher == "api":
        fleet, options = Fleet.load(plain.inventory), {"workers": 2, "output": str(file)}
        result = in_background(lambda: fleet.run("walk", args={"url": site.seed}, **options))
    else:
        run = Run(plain, "walk", "-o", file, url=site.seed)
        command = plain.spawn(watcher, *["--run", run.id] * (watcher == "wait"))
    await_drained(plain, PAGES - 1)
    go_back()

    runs = Store(plain.redis, plain.name).runs
    [lost] = wait_for(lambda: [run for run in runs.latest() if not run.is_open])
    assert (lost.outcome, lost.items) == ("failed", PAGES - 1)
    wait_for(lambda: not plain.pids("a", "b"))
    [written] = plain.folder.glob("*a.jsonl*")
    assert (written.name, len(set(urls_in(written)))) == (f"a.jsonl.partial-{lost.id}", PAGES - 1)
    if watcher == "api":
        with pytest.raises(FleetError, match="Redis lost the run"):
            result.result(60).check()
    elif watcher == "wait":
        assert "Redis lost the run" in "".join(command.communicate(timeout=60))
        assert command.returncode == 1


@pytest.mark.slow
def test_a_lost_run_keeps_the_rows_that_came_after_it_was_last_seen(plain, site, go_back):
    run = Run(plain, "walk", "-o", plain.folder / "a.jsonl", url=site.seed)
    plain.run("supervise", "--once")
    seen = run.store.runs.find(run.id)
    assert (seen.attempts, seen.output.attempt) == (1, 0)
    run.start()
    await_drained(plain, PAGES - 1)
    plain.end_commands()
    go_back()

    refreshed(fleet_of(plain), [seen])
    run.wait(exit=1)
    assert len(urls_in(plain.folder / f"a.jsonl.partial-{run.id}")) == PAGES - 1


@pytest.mark.slow
def test_workers_of_a_lost_run_close_though_nobody_waits(plain, site, go_back):
    site.hold_after(5)
    Run(plain, "walk", "--workers=2", url=site.seed)
    plain.run("supervise", "--once")
    wait_for(lambda: site.waiting)
    site.delay = 0.5
    go_back()
    site.release()
    wait_for(lambda: not plain.pids("a", "b"))
    assert len(site.hits) < PAGES


@pytest.mark.slow
def test_a_run_fails_if_only_its_crawl_is_lost(plain, site):
    """As when one shard of a Cluster restarts."""
    site.grow(3)
    site.hold("/1")
    run = Run(plain, "walk", "--workers=2", url=site.seed)
    plain.run("supervise", "--once")
    wait_for(lambda: run.items)
    plain.redis.delete(*plain.redis.keys(f"{run.names.prefix}*"))
    site.release()
    run.wait(exit=1)
    assert "Redis lost some of the run's results" in run.result["detail"]


@pytest.mark.slow
def test_a_scheduled_crawl_goes_on_without_its_output(rig, servers, site):
    rig.use_redis(server := servers.redis(options=SNAPSHOTS_ONLY))
    rig.keep_hosts("a")
    cron = time.strftime("%M %H * * *", time.gmtime(time.time() - 120))
    daily = {"spider": "tree", "cron": cron, "urls": [site.seed], "output": "a.jsonl"}
    rig.config["schedules"] = {"daily": daily}
    rig.run("deploy")
    site.grow(30)
    site.hold("/5")
    site.hold("/25")
    once(rig)
    come_due(rig)
    rig.spawn("supervise")
    await_drained(rig, 1)
    rig.redis.save()
    site.release("/5")
    await_drained(rig, 29)
    servers.crash_redis(server)
    [written] = wait_for(lambda: list(rig.folder.glob("a.jsonl*")))
    site.release()
    rig.run("wait", "tree", "--timeout", 60)
    [run] = rig.json("runs")["runs"]
    assert (run["outcome"], run["items"], ".partial-" in written.name) == ("failed", 29, True)
    assert len(urls_in(written)) == len(set(urls_in(written))) == 29
