"""Staging beside production, with the same hosts or the same Redis."""

import copy
import json

import pytest
import tomli_w

from fleet.names import release_of
from tests.support.waiting import wait_for


def other(rig, name, **tables):
    """Runs commands with another inventory. A later -i wins over the rig's own."""
    file = rig.inventory.parent / name
    file.parent.mkdir(exist_ok=True)
    file.write_text(tomli_w.dumps(tables))
    return lambda *args, **options: rig.run("-i", file, *args, columns=500, **options)


def copy_of(rig, name, hosts):
    project = rig.config["project"] | {"path": str(rig.project)}
    return other(rig, name, **rig.config | {"project": project, "hosts": hosts})


def test_environments_that_share_hosts_remove_nothing_of_each_others(rig, servers):
    def deploy(run):
        return json.loads(run("deploy", "--json").stdout)["release"]

    def held():
        return set(map(release_of, rig.versions("a")))

    rig.keep_hosts("a")
    rig.config["project"]["keep_releases"] = 1
    redis = {"url": f"redis://127.0.0.1:{servers.redis().port}/0"}
    staging = other(rig, "staging.toml", extends="inventory.toml", redis=redis)
    first, second = deploy(rig.run), deploy(staging)
    assert held() == {first, second} and len(held()) == 2
    rig.append("lab/settings.py", "CHANGED = True")
    third = deploy(rig.run)
    assert held() == {second, third}
    assert "keeps the releases of another" in staging("undeploy", "--yes").stderr
    assert held() == {third}


@pytest.mark.slow
def test_staging_neither_counts_nor_stops_productions_jobs(rig, servers, site):
    rig.keep_hosts("a")
    server = servers.redis()
    redis = {"url": f"redis://127.0.0.1:{server.port}/0"}
    staging = other(rig, "staging.toml", extends="inventory.toml", redis=redis)
    rig.run("deploy")
    site.hold("/0")
    running = rig.spawn("run", "tree", "--url", site.seed)
    wait_for(lambda: site.waiting)
    [job] = rig.jobs("a")

    staging("deploy")
    assert json.loads(staging("status", "--json").stdout)["hosts"][0]["running"] == 0
    assert json.loads(staging("jobs", "--json").stdout)["jobs"] == []
    assert job["id"] not in staging("logs", "--json").stdout
    assert "another environment" in staging("stop", "--job", job["id"], exit=2).stderr
    staging("start", "tree")
    assert rig.json("status")["hosts"][0]["running"] == 1
    assert "1 job(s) of another environment go on" in staging("stop").stderr

    staging("start", "tree")
    server.stop()
    stopped = staging("stop", "--force", "--timeout", 1, "--json")
    assert len(json.loads(stopped.stdout)["jobs"]) == 1
    assert "may be another environment's" in stopped.stderr
    assert rig.jobs("a") == [job]
    site.release()
    assert running.wait(60) == 0


CHANGES = (
    "deploy; deploy --dry-run; rollback; undeploy --yes; start tree; restart tree; stop; "
    "stop --run last; run tree --detach; try tree; wait tree; runs --accept last; retry tree; "
    "seed tree --url http://a.test/; throttle tree 1; exclude tree --match x; "
    "forget tree http://a.test/; reset tree --yes; reset --run last --yes; "
    "items tree --drain -o a.jsonl; supervise --once; supervise"
)


def test_a_project_in_another_environments_redis_is_only_looked_at(rig, monkeypatch):
    def stored():
        return {key: rig.redis.dump(key) for key in rig.redis.scan_iter()}

    monkeypatch.chdir(rig.folder)
    b = {"b": rig.config["hosts"]["b"]}
    rig.keep_hosts("a")
    rig.run("deploy")
    before = stored()
    heir = other(rig, "heir.toml", extends="inventory.toml", hosts=b)
    twin = copy_of(rig, "staging/inventory.toml", b)
    for command in CHANGES.split(";"):
        assert "inherits its Redis" in heir(*command.split(), exit=2).stderr
        assert "belongs to another environment" in twin(*command.split(), exit=2).stderr
    heir("deploy", "--take-over", exit=2)
    assert "other-environment" in twin("doctor", "--no-probe", "--json", exit=1).stdout
    twin("runs")
    twin("throttle", "tree")
    assert (stored(), rig.versions("b")) == (before, [])

    rig.redis.delete(f"fleet:{rig.name}:environment")  # As an earlier fleet leaves it.
    twin("stop", exit=2)
    rig.run("stop")
    twin("deploy", "--take-over")
    rig.run("stop", exit=2)


def test_ones_own_hosts_can_change_and_ones_file_can_move(rig):
    hosts = copy.deepcopy(rig.config["hosts"])
    for names in ("a", "b", "ab", "a"):
        rig.config["hosts"] = {name: hosts[name] for name in names}
        assert "Warning" not in rig.run("deploy").stderr

    tunnel = {"a": {"url": hosts["a"]["url"].replace("127.0.0.1", "localhost")}}
    copy_of(rig, "tunnel.toml", tunnel)("deploy")
    copy_of(rig, "colleague/inventory.toml", rig.config["hosts"])("stop")
    copy_of(rig, "colleague/inventory.toml", {"b": hosts["b"]})("deploy")
    rig.run("stop")
