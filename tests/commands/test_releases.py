import signal
import subprocess
import time

import pytest
from click.testing import CliRunner

from fleet import Fleet
from fleet.cli.main import cli
from fleet.control.lasting import Repair
from fleet.errors import UsageError
from fleet.jobs.snapshot import take_snapshot
from fleet.specs import version_for
from fleet.store import Store
from fleet.store.project.jobs import Backoff, JobSpec
from fleet.supervisor.crawls import upload
from fleet.supervisor.state import UPLOADS
from tests.support.runs import Run
from tests.support.servers import clear_jobs
from tests.support.waiting import wait_for
from tests.support.web import Reply


def deploy_new(rig, *options):
    rig.append("lab/settings.py", f"LAYER = '{time.time()}'")
    return rig.json("deploy", *options)["release"]


def held(rig):
    return {row["name"]: row["hosts"] for row in rig.json("releases")["releases"]}


@pytest.mark.slow
def test_listing_and_rolling_back_onto_a_host_that_lacks_the_release(rig):
    for step in ("init -q", "add .", "-c user.name=ops -c user.email=ops@example.com commit -qm ."):
        subprocess.run(["git", *step.split()], cwd=rig.project, check=True)
    first = rig.json("deploy", "--host", "a")["release"]
    assert "No release before" in rig.run("rollback", exit=2).stderr
    second = deploy_new(rig)
    newer, older = rig.json("releases")["releases"]
    assert (newer["current"], older["current"], older["hosts"]) == (True, False, ["a"])
    assert newer["commit"] == f"{older['commit']}-dirty"
    assert "@" in older["deployed_by"]
    assert abs(older["deployed_at"] - time.time()) < 300
    assert f"* {second}" in rig.run("releases").stdout

    assert "No release 'x'" in rig.run("rollback", "x", exit=2).stderr
    assert rig.json("rollback")["current"] == first
    assert held(rig) == {second: ["a", "b"], first: ["a", "b"]}
    rig.start("tree", "--host", "b")
    assert rig.jobs("b")[0]["id"].startswith(first)
    deploy_new(rig, "--host", "a")
    assert rig.json("rollback", "--host", "a")["current"] == first
    assert "still run older code" in rig.run("rollback", second[11:16]).stderr


def test_a_host_that_missed_a_rollback_is_caught_up_without_undoing_it(rig, site):
    first = rig.json("deploy", "--host", "a")["release"]
    deploy_new(rig, "--host", "a")
    working, rig.config["hosts"]["b"] = rig.config["hosts"]["b"], {"url": site.url}
    assert f"`fleet rollback {first}`" in rig.run("rollback", exit=3).stdout
    rig.config["hosts"]["b"] = working
    assert f"`fleet rollback {first}`" in rig.run("doctor", "--no-probe", exit=1).stdout
    assert rig.json("rollback", first)["current"] == first


def test_pruning_spares_a_release_in_use_and_undeploy_refuses_while_it_runs(rig):
    rig.keep_hosts("a")
    rig.config["project"]["keep_releases"] = 1
    in_use = rig.json("deploy")["release"]
    rig.start("tree")
    deploy_new(rig)
    # As an interrupted deploy leaves it: Scrapyd would run it by default.
    eggs = rig.servers["a"].log.parent / "eggs" / rig.name
    inventory, left = Fleet.load(rig.inventory).inventory, f"{int(time.time()) + 100}-0123456789"
    (eggs / f"{version_for(inventory, inventory.hosts[0], left)}.egg").touch()
    latest = deploy_new(rig)
    assert held(rig) == {latest: ["a"], in_use: ["a"]}
    assert len(rig.redis.keys("*:egg:*")) == 2

    assert "fleet stop" in rig.run("undeploy", "--yes", exit=2).stderr
    rig.run("stop", "--job", rig.jobs("a")[0]["id"][-8:])
    rig.redis.rpush("tree:items", "kept")
    assert "--yes" in rig.run("undeploy", exit=2).stderr
    rig.run("undeploy", "--yes")
    assert (held(rig), eggs.exists(), rig.redis.llen("tree:items")) == ({}, False, 1)


@pytest.mark.slow
def test_a_run_without_workers_keeps_its_release_until_that_is_of_no_use(rig, site):
    rig.keep_hosts("a")
    rig.config["project"]["keep_releases"] = 1
    site.hold("/0")

    def deserted_run(name):
        run = Run(rig, "tree", "--workers=2", "--url", site.seed, "-o", rig.folder / name)
        rig.run("supervise", "--once")
        wait_for(lambda: rig.pids("a"))
        clear_jobs(rig.servers["a"])
        return run

    needed = rig.json("deploy")["release"]
    run = deserted_run("a.csv")
    latest = deploy_new(rig)
    assert held(rig) == {latest: ["a"], needed: ["a"]}

    # What the host has of it is now for other secrets.
    rig.config["hosts"]["a"]["settings"] = {"API_PASSWORD": "hunter2"}
    rig.run("deploy")
    run.wait(exit=1)
    assert f"no host can still run release {needed}" in run.result["detail"]

    running, queued = deserted_run("b.csv"), Run(rig, "tree", "-o", rig.folder / "c.csv")
    assert "It stops 2 run(s)" in rig.run("undeploy", exit=2, columns=200).stderr
    assert rig.json("undeploy", "--yes")["runs"] == [running.id, queued.id]
    assert (running.store.runs.open(), list(rig.folder.glob("*.csv*"))) == ([], [])


@pytest.mark.slow
def test_a_second_deploy_is_told_who_holds_the_lock_until_that_dies(lab, site):
    site.hold("/listjobs.json")
    site.routes["/listjobs.json"] = Reply(status=502)
    lab.config["hosts"]["slow"] = {"url": site.url, "timeout": 100}
    holder = lab.spawn("deploy")
    wait_for(lambda: site.waiting)
    lab.keep_hosts("a")
    assert f"(pid {holder.pid}, `fleet deploy` since" in lab.run("deploy", exit=1).stderr
    holder.send_signal(signal.SIGKILL)
    wait_for(lambda: not lab.redis.exists("fleet:lab:lock"))
    lab.run("deploy")


def test_completion(lab):
    lab.config["hosts"]["a"]["groups"] = ["eu"]

    def complete(line):
        words = ["fleet", "-i", str(lab.inventory), *line.split(" ")]
        shell = {"COMP_WORDS": " ".join(words), "COMP_CWORD": str(len(words) - 1)}
        result = CliRunner().invoke(cli, env=shell | {"_FLEET_COMPLETE": "bash_complete"})
        return [offer.removeprefix("plain,") for offer in result.stdout.split()]

    assert complete("sta") == ["start", "status"]
    assert complete("logs tw") == complete("start tw") == ["twin"]
    assert complete("stop --host ") == ["a", "b"]
    assert complete("deploy --group ") == ["eu"]
    for job, spider in {"17-ab-c81f02d4": "tree", "17-ab-d0000000": "twin"}.items():
        Store(lab.redis, lab.name).jobs.create(job, JobSpec(spider, "a", "17-ab", ""))
    assert complete("logs tree --job ") == complete("stop --job c") == ["c81f02d4"]
    assert complete("logs twin --job 17") == ["17-ab-d0000000"]
    assert "_FLEET_COMPLETE=zsh_complete" in lab.run("completion", "zsh").stdout


def test_no_rollback_or_repair_uploads_to_an_exposed_host(rig, monkeypatch):
    """The hosts are on loopback, and are only taken for public ones."""
    first = rig.json("deploy", "--host", "a")["release"]
    monkeypatch.setattr("fleet.releases.guards.is_exposed", lambda names, is_open: is_open())
    fleet = Fleet.load(rig.inventory)
    with pytest.raises(UsageError, match="public address and no password"):
        fleet.rollback(first)
    tried = Backoff(first, attempts=0, last_at=0)
    repair = Repair(UPLOADS, fleet.hosts[1], "It lacks the release.", tried)
    [news] = upload(take_snapshot(fleet), [repair])
    assert ("public address" in news.cause, rig.versions("b")) == (True, [])
