"""Workers that are killed, frozen, stuck or orphaned. The site's pages must match the items."""

import os
import signal
import time

import pytest

from tests.support.waiting import long_delay, wait_for

LEASES = "fleet:lab:crawl:tree:workers"
SHORT_LEASE = ("-s", "FLEET_LEASE_SECONDS=1.5")


def start_held(lab, site, *options, workers=2):
    """A crawl in which every worker has its eight requests in flight."""
    site.grow(200, children=20)
    site.hold_after(30)
    lab.start("tree", "--url", site.seed, *options)
    wait_for(lambda: len(site.waiting) == 8 * workers)


def assert_whole(lab, site, spider="tree"):
    assert lab.json("wait", spider, "--timeout", 60)["failed"] == 0
    assert lab.crawled(spider) == site.pages


@pytest.mark.slow
def test_a_survivor_takes_over_within_the_default_lease(lab, site):
    start_held(lab, site)
    lab.await_items(30)  # Or a page that was fetched and not yet stored is fetched again too.
    lab.kill_workers("a")
    leases = lab.redis.zrange(LEASES, 0, -1, withscores=True)
    assert max(ends for _, ends in leases) / 1000 < time.time() + 20
    site.release()
    assert lab.json("wait", "tree", "--timeout", 90)["outcome"] == "done"
    assert_whole(lab, site)
    assert sorted(site.hits.values())[-9:] == [1] + [2] * 8


@pytest.mark.slow
def test_all_workers_killed(lab, site):
    start_held(lab, site)
    lab.kill_workers("a", "b")
    site.release()
    assert (lab.spider()["state"], lab.spider()["in_flight"] >= 16) == ("paused", True)
    assert "no workers" in lab.run("wait", "tree", exit=1).stdout
    assert "Both workers crashed" in lab.run("runs", "tree").stdout  # As `wait` has recorded it.
    lab.start("tree", "--host", "a")
    assert_whole(lab, site)


@pytest.mark.slow
def test_a_whole_host_killed(lab, site, servers):
    lab.keep_hosts("a")
    lab.add_host(doomed := servers.host("doomed"))
    lab.run("deploy")
    start_held(lab, site, *SHORT_LEASE)
    for pid in (*lab.pids("doomed"), doomed.pid):
        os.kill(pid, signal.SIGKILL)
    site.release()
    assert_whole(lab, site)


def test_a_frozen_workers_late_results_are_refused(lab, site):
    # Not on b, which does most of the work, and would fail a page that load held up for so long.
    lab.config["hosts"]["a"]["settings"] = {"FLEET_MAX_HOLD_SECONDS": 3}
    start_held(lab, site, "-s", "FLEET_LEASE_SECONDS=3")
    [job] = lab.jobs("a")
    os.kill(job["pid"], signal.SIGSTOP)
    site.release()
    assert_whole(lab, site)

    def has_lease():
        return any(job["id"].encode() in holder for holder in lab.redis.zrange(LEASES, 0, -1))

    assert not has_lease()
    os.kill(job["pid"], signal.SIGCONT)
    wait_for(has_lease)  # It logs the loss only if it hears of it before its pages are done.

    # It has dealt with its eight late pages, and works on.
    lab.run("stop", "--host", "b")
    lab.redis.rpush("tree:start_urls", f"{site.url}/199")
    lab.run("wait", "tree")
    lab.run("stop")
    assert lab.crawled() == sorted([*site.pages, f"{site.url}/199"])


@pytest.mark.slow
def test_slow_downloads_and_blocking_callbacks_keep_their_lease(lab, site, tmp_path):
    site.grow(6)
    site.hold("/1")
    arguments = ("-a", f"block={site.url}/2", "-a", f"until={tmp_path / 'go'}")
    lab.start("hazardous", "--url", site.seed, *arguments, "-s", "FLEET_LEASE_SECONDS=5")
    wait_for(lambda: site.hits["/2"])
    assert lab.json("wait", "hazardous", "--timeout", 8, exit=4)["remaining"] >= 2
    (tmp_path / "go").touch()
    site.release()
    assert_whole(lab, site, "hazardous")
    assert set(site.hits.values()) == {1}


def test_a_reactor_stuck_past_the_maximum_hold_loses_its_work(lab, site, tmp_path):
    arguments = ("-a", f"block={site.seed}", "-a", f"until={tmp_path / 'never'}")
    settings = (*SHORT_LEASE, "-s", "FLEET_MAX_HOLD_SECONDS=1")
    lab.start("hazardous", "--url", site.seed, *arguments, *settings)
    wait_for(lambda: site.hits["/0"] == 2)


@pytest.mark.parametrize("force", [False, True])
def test_stop_then_start(lab, site, force):
    lab.keep_hosts("a")
    start_held(lab, site, workers=1)
    if force:
        for _ in range(3):  # Enough to set a killer aside, if these counted.
            lab.run("stop", "--force", "--timeout", 0)
            assert lab.spider()["in_flight"] == 0
            held = len(site.waiting)
            lab.start("tree")
            wait_for(lambda: len(site.waiting) == held + 8)  # noqa: B023
        site.release()
    else:
        stopping = lab.spawn("stop")
        wait_for(lambda: lab.spider()["by_worker"][0]["state"] == "stopping")
        site.release()
        assert stopping.wait() == 0
        assert lab.spider()["in_flight"] == 0
        lab.start("tree")
    assert_whole(lab, site)
    assert force or set(site.hits.values()) == {1}


def test_a_graceful_stop_hands_unstarted_requests_back_at_once(lab, site):
    lab.keep_hosts("a")
    site.grow(9, children=8)
    rotating = {"DOWNLOADER_MIDDLEWARES": {"lab.spiders.hazards.RotatesProxies": 543}}
    lab.config["spiders"]["tree"] = {"settings": rotating}
    lab.start("tree", "--url", site.seed, "-s", f"DOWNLOAD_DELAY={long_delay()}")
    wait_for(lambda: lab.spider()["in_flight"] == 8)
    lab.run("stop", "--timeout", 90)
    assert (lab.spider()["queue"], lab.spider()["failed"], site.requests) == (8, 0, ["/0"])
    lab.start("tree", "-s", "DOWNLOAD_DELAY=0")
    assert_whole(lab, site)


@pytest.mark.slow
def test_a_killer_is_set_aside_and_its_neighbours_are_not(lab, site):
    lab.keep_hosts("a")
    site.grow(7, children=6)
    poison = f"{site.url}/3"

    # The neighbours are in flight at the first two deaths.
    for neighbour in (1, 2, 4, 5, 6):
        site.hold(f"/{neighbour}")
    for death in (1, 2, 3):
        lab.start("hazardous", "--url", site.seed, "-a", f"poison={poison}", exit=None)
        if death == 3:
            site.release()
        wait_for(lambda: site.hits["/3"] == death and not lab.pids("a"))  # noqa: B023
    lab.start("hazardous", "-a", f"poison={poison}", "--wait")
    [reason] = lab.json("failed", "hazardous")["reasons"]
    assert (reason["reason"], reason["count"]) == ("killed its worker", 1)
    assert (reason["requests"][0]["url"], reason["requests"][0]["host"]) == (poison, "a")
    assert lab.crawled("hazardous") == [page for page in site.pages if page != poison]
    assert site.hits["/3"] == 3


@pytest.mark.slow
def test_orphans_are_shown_counted_and_stopped(lab, site, servers):
    lab.keep_hosts()
    lab.add_host(host := servers.host("restarted"))
    lab.run("deploy")
    start_held(lab, site, workers=1)
    [orphan] = lab.pids("restarted")
    os.kill(host.pid, signal.SIGKILL)
    wait_for(lambda: not host.alive())
    servers.host("restarted", port=host.port)

    assert "orphaned" in lab.run("status", "--by-worker").stdout
    assert lab.json("status")["hosts"][0]["running"] == 1
    [row] = lab.json("start", "tree")["hosts"]
    assert (row["workers"], row["started"]) == (1, 0)
    site.release()
    assert_whole(lab, site)
    assert lab.json("stop")["jobs"][0]["outcome"] == "stopped"
    wait_for(lambda: not os.path.exists(f"/proc/{orphan}/fd/0"))  # noqa: PTH110


def test_heartbeats_and_the_stalled_verdict(lab, site):
    lab.keep_hosts("a")
    lab.config["spiders"]["tree"] = {"stall_after": 2}
    began = time.time()
    start_held(lab, site, workers=1)
    wait_for(lambda: lab.spider()["by_worker"][0]["heartbeat"]["items"] == 30)
    spider = wait_for(lambda: (s := lab.spider())["state"] == "stalled" and s)
    [worker] = spider["by_worker"]
    beat = worker["heartbeat"]
    assert (worker["host"], worker["job"]) == ("a", lab.jobs("a")[0]["id"])
    assert worker["job"].startswith(beat["release"])
    assert (beat["pages"], beat["items"], beat["statuses"]) == (30, 30, {"200": 30})
    assert (beat["in_flight"], beat["errors"], beat["started_at"] > began) == (8, 0, True)
    assert beat["memory_bytes"] > 10e6
    assert beat["cpu_percent"] is not None
    assert None not in beat["machine"].values()
    for columns in (80, 120):
        output = lab.run("status", "tree", "--by-worker", columns=columns).stdout
        assert (
            len([line for line in output.splitlines() if " running " in line and "MB" in line]) == 1
        )


def test_a_job_id_can_be_used_again_with_curl(lab, site):
    lab.keep_hosts("a")
    for count in (1, 2):
        lab.redis.rpush("tree:start_urls", site.seed)
        lab.api("a", "schedule", post=True, spider="tree", jobid="nightly")
        lab.await_items(count)
        lab.api("a", "cancel", post=True, job="nightly")
        wait_for(lambda: not lab.pids("a"))
