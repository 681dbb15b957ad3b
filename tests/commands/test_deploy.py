import os
import signal
import zipfile
from io import BytesIO

import pytest

from fleet.local.servers import free_port
from tests.commands.test_hosts import proxy_to
from tests.support.probes import skip_probe
from tests.support.rig import PROJECTS


def outcomes(result):
    return {host["name"]: host["outcome"] for host in result["hosts"]}


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


def test_uploads_once_and_lets_a_host_catch_up(rig):
    before = files_in(rig.project)
    assert outcomes(rig.json("deploy", "--dry-run")) == {"a": "would upload", "b": "would upload"}
    assert not rig.versions("a")
    assert not rig.redis.keys()

    first = rig.json("deploy", "--host", "a")
    assert outcomes(first) == {"a": "uploaded"}
    assert "tree" in first["hosts"][0]["spiders"]
    assert "printed at import" not in first["hosts"][0]["spiders"]
    assert [host["drift"] for host in rig.json("status")["hosts"]] == [False, True]

    second = rig.json("deploy")
    assert outcomes(second) == {"a": "unchanged", "b": "uploaded"}
    assert second["release"] == first["release"]
    assert files_in(rig.project) == before


def test_lost_records_are_rebuilt_without_an_upload(lab):
    release = lab.json("status")["release"]
    lab.redis.flushall()
    assert "Run `fleet deploy` first" in lab.run("start", "tree", exit=1).stderr
    assert outcomes(lab.json("deploy")) == {"a": "unchanged", "b": "unchanged"}
    assert lab.json("status")["release"] == release


@pytest.mark.slow
def test_a_release_that_one_host_rejects_is_removed_everywhere(rig, servers, tmp_path, site):
    (tmp_path / "extra").mkdir()
    (tmp_path / "extra/rare_module.py").touch()
    rig.keep_hosts("a")
    rig.add_host(servers.host("rich", env={"PYTHONPATH": str(tmp_path / "extra")}))
    good = rig.json("deploy")["release"]
    before = rig.versions("a")

    rig.append("lab/spiders/tree.py", "import rare_module")
    output = rig.run("deploy", exit=1).stdout
    assert "a: ModuleNotFoundError: No module named 'rare_module'" in output
    assert "lab/spiders/tree.py" in output
    assert f"{good} is still current" in output
    assert rig.versions("a") == rig.versions("rich") == before
    skip_probe(rig)
    assert rig.json("start", "tree", "--host", "a", "--url", site.seed)["release"] == good
    rig.await_items(1)

    # Once the release is current, the same rejection is a failed catch-up.
    newer = rig.json("deploy", "--host", "rich")["release"]
    assert outcomes(rig.json("deploy", exit=3)) == {"a": "rejected", "rich": "unchanged"}
    assert rig.versions("a") == before
    assert rig.versions("rich")[-1].startswith(newer)


def test_a_rejected_copy_left_on_a_host_is_not_taken_for_a_good_one(rig, web):
    def lose_answer(request, reply):
        return None if "addversion" in request.path else reply

    rig.keep_hosts("a")
    rig.append("lab/settings.py", "1 / 0")
    release = rig.json("deploy", "--dry-run")["release"]
    rig.config["hosts"]["a"]["url"] = web(proxy_to(rig.servers["a"].port, "", lose_answer)).url
    assert outcomes(rig.json("deploy", exit=1)) == {"a": "unknown"}

    rig.add_host(rig.servers["a"])
    assert rig.versions("a")[0].split("-")[1] == release.split("-")[1]
    assert "ZeroDivisionError" in rig.run("deploy", exit=1).stdout
    assert not rig.versions("a")


def test_down_and_frozen_hosts_do_not_hold_up_the_others(rig, servers):
    rig.keep_hosts("a")
    frozen = servers.host("frozen")
    rig.add_host(frozen, timeout=1)
    rig.config["hosts"]["down"] = {"url": f"http://127.0.0.1:{free_port()}"}
    os.kill(frozen.pid, signal.SIGSTOP)
    result = rig.json("deploy", exit=3)
    assert outcomes(result) == {"a": "uploaded", "frozen": "unreachable", "down": "unreachable"}
    assert result["current"] == result["release"]


@pytest.mark.parametrize("debug", ["off", "on"])
def test_a_host_without_pkg_resources_gets_the_fix(rig, servers, tmp_path, debug):
    (tmp_path / "broken").mkdir()
    host = servers.host(
        "new", env={"PYTHONPATH": str(tmp_path / "broken")}, options={"debug": debug}
    )
    (tmp_path / "broken/pkg_resources.py").write_text(
        "raise ModuleNotFoundError(\"No module named 'pkg_resources'\")"
    )
    rig.add_host(host)
    output = rig.run("deploy", "--host", "new", exit=1).stdout
    assert "new: ModuleNotFoundError: No module named 'pkg_resources'" in output
    assert "setuptools<81" in output


def test_the_eggs_code_and_data_win_over_a_package_on_the_host(rig, servers, tmp_path, site):
    impostor = tmp_path / "site-packages/lab"
    impostor.mkdir(parents=True)
    (impostor / "__init__.py").write_text("raise SystemExit('the wrong lab')")
    rig.keep_hosts()
    rig.add_host(servers.host("crowded", env={"PYTHONPATH": str(impostor.parent)}))
    # Under src/, with no __init__.py, and with a helper module beside scrapy.cfg.
    (rig.project / "src").mkdir()
    (rig.project / "lab").rename(rig.project / "src/lab")
    (rig.project / "src/lab/__init__.py").unlink()
    rig.write("helper.py", "LAYER = 'helper'")
    rig.append("src/lab/settings.py", "from helper import LAYER\nHOOK = lambda: object")
    rig.run("deploy")
    rig.start("echo", "--url", site.seed)
    [item] = rig.await_items(1, "echo")
    assert item["motto"] == (PROJECTS / "lab/lab/data/motto.txt").read_text().strip()
    assert item["settings"]["LAYER"] == "helper"


def test_passwords_reach_workers_and_nothing_else(rig, servers, site):
    rig.keep_hosts("a")
    rig.use_redis(servers.redis(password="hunter2"), "hunter2")
    rig.config["spiders"]["echo"] = {
        "settings": {"API_TOKEN": "t0ps3cret"},
        "args": {"login": "https://me:op3nsesame@example.com/"},
    }
    said = rig.run("deploy").output + rig.run("start", "echo", "--url", site.seed).output
    [item] = rig.await_items(1, "echo")
    assert item["settings"]["API_TOKEN"] == "t0ps3cret"
    assert item["settings"]["REDIS_PARAMS"] == {"db": 0, "password": "hunter2"}
    assert "op3nsesame" in item["args"]["login"]

    said += rig.run("status").output + rig.run("status", "--json").output
    log = rig.log("a", "echo", rig.jobs("a")[0]["id"])
    assert "Connected to redis://:***@" in log
    [egg_key] = rig.redis.keys("fleet:*:egg:*")
    with zipfile.ZipFile(BytesIO(rig.redis.get(egg_key))) as egg:
        stored = [egg.read(name) for name in egg.namelist()]
    stored += [rig.redis.hgetall(key) for key in rig.redis.scan_iter("fleet:*", _type="hash")]
    seen = said + log + rig.servers["a"].log.read_text() + str(stored)
    assert [word for word in ("hunter2", "t0ps3cret", "op3nsesame") if word in seen] == []

    # A changed secret is the same release under a new version, beside the one in use.
    [old] = rig.versions("a")
    rig.config["spiders"]["echo"]["settings"]["API_TOKEN"] = "changed"
    assert "other secrets" in rig.run("start", "echo", exit=1).stdout
    assert old.startswith(rig.json("deploy")["release"])
    assert len(rig.versions("a")) == 2


def test_deploy_and_start_refuse_without_redis(rig):
    rig.config["redis"]["url"] = f"redis://:hunter2@127.0.0.1:{free_port()}/0"
    for command in (["deploy"], ["start", "tree"]):
        output = rig.run(*command, exit=1).output
        assert "Cannot reach Redis at redis://127.0.0.1" in output
        assert "hunter2" not in output
    assert not rig.versions("a")
