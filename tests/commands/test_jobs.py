import os
import signal

from fleet.local.servers import free_port
from fleet.store import Store
from fleet.store.project.jobs import Heartbeat, JobSpec
from tests.support.waiting import wait_for

RELEASE = "1798200000-3f9a1c27be"


def by_id(rig, *args, exit=0):
    return {job["id"]: job for job in rig.json("jobs", *args, exit=exit)["jobs"]}


def remember(rig, name, *, host="a", stop=None, silent=True, **report):
    """A record of a job that no Scrapyd lists, as after its restart."""
    store, job = Store.open(rig.redis_url, rig.name, 5), f"{RELEASE}-{name}"
    store.jobs.create(job, JobSpec("tree", host, RELEASE, ""))
    if report:
        store.jobs.beat(job, Heartbeat("tree", RELEASE, "box", 1, store.now() - 3760, **report))
        seen = store.now() + (-60 if silent else 60)
        rig.redis.hset(f"fleet:{rig.name}:job:{job}", "seen", int(seen * 1000))
    if stop:
        store.jobs.mark_stop(job, stop)
    return job


def test_real_jobs_that_finish_crash_and_are_stopped(lab, site):
    lab.keep_hosts("a")
    earlier = set(by_id(lab, "-n", 1000))
    site.grow(5)
    lab.start("tree", "-n", 2, "--url", site.seed)
    killed, stopped = lab.jobs("a")
    wait_for(lambda: sum(job["items"] or 0 for job in by_id(lab, "-n", 0).values()) == 5)
    assert [job["state"] for job in by_id(lab, "-n", 0).values()] == ["running"] * 2
    os.kill(killed["pid"], signal.SIGKILL)
    wait_for(lambda: len(lab.jobs("a")) == 1)
    lab.run("stop")
    lab.start("tree", "-n", 1, "-s", "CLOSESPIDER_TIMEOUT=1")
    [finished] = {job["id"] for job in lab.json("jobs", "-n", 1)["jobs"]} - {stopped["id"]}
    wait_for(lambda: not lab.jobs("a"))

    jobs = {name: job for name, job in by_id(lab).items() if name not in earlier}
    expected = {finished: "finished", stopped["id"]: "stopped", killed["id"]: "crashed"}
    assert [(name, job["state"]) for name, job in jobs.items()] == list(expected.items())
    assert jobs[finished]["reason"] == "closespider_timeout"
    assert sum(job["pages"] for job in jobs.values()) == 5
    assert all(0 < job["duration_seconds"] < 120 for job in jobs.values())

    # Without Redis they are as foreign jobs, of which only the logs tell.
    lab.config["redis"]["url"] = f"redis://127.0.0.1:{free_port()}/0"
    blind = by_id(lab, exit=3)
    assert {name: blind[name]["state"] for name in expected} == expected
    assert blind[stopped["id"]]["items"] == jobs[stopped["id"]]["items"]
    assert blind[killed["id"]]["pages"] is blind[killed["id"]]["started_at"] is None
    assert "On the host's clock" in lab.run("jobs", exit=3).stdout


def test_jobs_that_scrapyd_has_forgotten(rig):
    rig.config["hosts"]["down"] = {"url": f"http://127.0.0.1:{free_port()}", "password": "hunter22"}
    rig.config["hosts"]["down"]["username"] = "ops"
    error = "KeyError: [red]hunter22\x1b[2J"
    expected = {
        remember(
            rig, "00000001", phase="ended", close_reason="finished", pages=1234567
        ): "finished",
        remember(rig, "00000002", phase="ended", close_reason="shutdown"): "stopped",
        remember(rig, "00000003", phase="running", stop="kill"): "stopped",
        remember(rig, "00000004", stop="signalled"): "stopped",
        remember(rig, "00000005", phase="ended", error=error): "crashed",
        remember(rig, "00000006", phase="running"): "lost",
        remember(rig, "00000007", phase="running", silent=False): "running",
        remember(rig, "00000008", phase="running", silent=False, host="down"): "running",
        remember(rig, "00000009", host="down"): "unknown",
        remember(rig, "probe000a", phase="ended", error=error): "crashed",
    }
    remember(rig, "probe000b", phase="ended", close_reason="probed")
    assert {name: job["state"] for name, job in by_id(rig, exit=3).items()} == expected
    assert len(by_id(rig, "--host", "a")) == 8
    assert rig.json("jobs", "tree", "-n", 3, exit=3)["older"] == 5

    for columns, shown in ((80, "00000001"), (120, f"{RELEASE}-00000001")):
        text = rig.run("jobs", exit=3, columns=columns).stdout
        [row] = [line for line in text.splitlines() if line.startswith(shown)]
        assert "finished" in row and "1h 01m" in row
        assert ("1.2M" if columns == 80 else "1,234,567") in row
        assert r"crashed: KeyError: [red]***\x1b[2J" in text
        assert "refused the connection" in text


def test_a_misspelled_spider_is_refused(lab):
    assert "Did you mean 'twin'?" in lab.run("jobs", "twinn", exit=2).stderr
