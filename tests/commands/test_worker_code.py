"""New jobs get today's worker code around a release's files, whichever fleet deployed it."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fleet import Fleet
from fleet.egg import worker_digest
from fleet.jobs.snapshot import take_snapshot
from fleet.releases.uploads import ensure_uploaded
from fleet.scrapyd import Scrapyd
from fleet.specs import version_for
from tests.support.item_rig import read
from tests.support.released import Released
from tests.support.waiting import wait_for

TODAYS_SYNC = Path(__file__).parents[2] / "fleet/store/lua/crawl/sync.lua"


def as_another_fleet(rig, *args):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fleet.specs.worker_digest", lambda: "0ther0")
        return rig.json(*args)


def drift(rig):
    return {host["name"]: host["drift"] for host in rig.json("status", exit=None)["hosts"]}


def test_two_fleets_each_keep_an_upload_until_the_next_release(rig, monkeypatch):
    release = as_another_fleet(rig, "deploy", "--host", "a")["release"]
    [theirs] = rig.versions("a")
    assert drift(rig) == {"a": False, "b": True}
    assert rig.versions("a") == [theirs]

    uploads, upload = [], Scrapyd.upload
    monkeypatch.setattr(Scrapyd, "upload", lambda *args: (uploads.append(args[1]), upload(*args)))
    fleet = Fleet.load(rig.inventory)
    snapshot, (a, b) = take_snapshot(fleet), fleet.hosts
    ours = version_for(fleet.inventory, a, release)
    with ThreadPoolExecutor() as commands:
        list(commands.map(lambda host: ensure_uploaded(snapshot, host, ours), [a, a, a, b]))
    assert uploads == [ours]
    assert (set(rig.versions("a")), rig.versions("b")) == ({ours, theirs}, [])

    assert rig.json("deploy", "--host", "a")["release"] == release
    assert as_another_fleet(rig, "deploy", "--host", "a")["release"] == release
    assert (uploads, set(rig.versions("a"))) == ([ours], {ours, theirs})

    rig.append("lab/settings.py", "# A new release.")
    rig.run("deploy", "--host", "a")
    assert set(rig.versions("a")) == set(uploads)


def test_no_job_starts_in_other_code_when_todays_cannot_be_uploaded(rig, monkeypatch):
    rig.keep_hosts("a")
    release = as_another_fleet(rig, "deploy")["release"]
    before = rig.versions("a")
    with monkeypatch.context() as patch:
        patch.setattr("fleet.releases.guards.is_exposed", lambda names, is_open: is_open())
        assert "public address and no password" in rig.run("start", "tree", exit=1).stderr
    rig.redis.delete(f"fleet:{rig.name}:egg:{release}")
    assert "Redis has lost the egg" in rig.run("start", "tree", exit=1).stderr
    assert "Redis has lost the egg" in rig.run("run", "tree", "--timeout", 60, exit=1).stderr
    assert (rig.versions("a"), rig.jobs("a"), rig.jobs("a", "pending")) == (before, [], [])


@pytest.mark.slow
@pytest.mark.parametrize("commit", ["e2d82c1", "4c110f4"])
def test_a_released_fleets_deploy_is_enough(rig, site, tmp_path, monkeypatch, commit):
    released, file = Released(tmp_path / "released", commit), tmp_path / "items.jsonl"
    spider = (rig.project / "lab/spiders/tree.py").read_text()
    reveal = '"code": __import__("_fleet").__path__[0], "colour": self.colour'
    rig.write("lab/spiders/tree.py", spider.replace('"pid": os.getpid()', reveal))
    # Both releases hash this into an upload's name in another way than today's fleet.
    monkeypatch.setenv("LAB_COLOUR", "red-and-long-enough")
    rig.config["spiders"]["tree"] = {"args": {"colour": "${LAB_COLOUR}"}}
    release = json.loads(released.run(rig, "deploy", "--host", "a", "--json"))["release"]
    released.run(rig, "start", "tree", "--host", "a")
    shutil.rmtree(rig.project)
    [old] = rig.versions("a")

    def are_todays(items):
        syncs = {Path(item["code"], "store/lua/crawl/sync.lua").read_bytes() for item in items}
        colours = {item["colour"] for item in items}
        return (syncs, colours) == ({TODAYS_SYNC.read_bytes()}, {"red-and-long-enough"})

    assert drift(rig) == {"a": False, "b": True}
    assert rig.spider(exit=None)["workers"] == 1
    rig.run("supervise", "--once")
    assert rig.versions("a") == [old]

    site.grow(5)
    rig.kill_workers("a")
    wait_for(lambda: rig.run("supervise", "--once", exit=None) and rig.pids("a"))
    rig.run("seed", "tree", "--url", site.seed)
    assert are_todays(rig.await_items(5))

    rig.run("run", "tree", "--url", site.seed, "-o", file)
    assert len(read(file)) == 5 and are_todays(read(file))
    [new] = set(rig.versions("a")) - {old}
    assert new.startswith(release) and new.endswith(worker_digest())
    assert (old in rig.versions("a"), rig.versions("b")) == (True, [])
    assert [row["name"] for row in rig.json("releases")["releases"]] == [release]
