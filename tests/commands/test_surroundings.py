"""A project's environment variables and relative paths, on real hosts."""

import json

import pytest

from tests.support.findings import codes, said
from tests.support.waiting import wait_for

SPIDER = """
import glob, json, os, pathlib, scrapy
from scrapy_redis.spiders import RedisSpider

NEEDED = os.environ["{needs}"]

class Spider(scrapy.Spider):
    name = "{name}"

    def __init__(self, **arguments):
        super().__init__(**arguments)
        seen = {{k: v for k, v in os.environ.items() if k.startswith("SHOP_")}}
        seen.update((name, open(name).read()) for name in glob.glob("lists/*.txt"))
        pathlib.Path({report!r}).write_text(json.dumps(seen))
        self.logger.warning("Using %s", seen)
        print("Printing", seen, flush=True)
"""
WRITER = """
import pathlib, scrapy

class Spider(scrapy.Spider):
    name = "writer"

    def __init__(self, **arguments):
        super().__init__(**arguments)
        (pathlib.Path(__file__).parent / "beside.txt").write_text("beside")
        words = open("data/words.txt").read()
        open("out.txt", "w").write(words)
        open("data/seen.txt", "a").write("more")
"""


def test_variables_reach_the_project_and_nothing_else(rig):
    rig.keep_hosts("a")
    report = rig.folder / "report.json"
    for name, needs in (("one", "SHOP_TOKEN"), ("two", "SHOP_OTHER")):
        rig.write(
            f"lab/spiders/{name}.py", SPIDER.format(name=name, needs=needs, report=str(report))
        )
    rig.append("lab/settings.py", "import os\nSHOP = os.environ['SHOP_TOKEN']")
    rig.write(".env", "SHOP_TOKEN=from-the-file\nSHOP_LAYER=file\nSCRAPY_SETTINGS_MODULE=other")
    rig.write("lists/a.txt", "found")
    assert "project/.env is not passed on" in rig.run("deploy", exit=2).stderr
    assert rig.versions("a") == []
    rig.config["project"]["exclude"] = [".env"]
    assert "env or env_file" in rig.run("deploy", exit=1).output
    del rig.config["project"]["exclude"]

    rig.config["defaults"] = {"env_file": "project/.env", "env": {"SHOP_HOST": "any"}}
    rig.config["spiders"]["one"] = {"env": {"SHOP_LAYER": "spider", "SHOP_HOST": "spider"}}
    rig.config["spiders"]["two"] = {"env": {"SHOP_OTHER": "only-for-two"}}
    rig.config["hosts"]["a"]["env"] = {"SHOP_HOST": 1}
    assert "not passed on" not in rig.run("deploy").stderr
    rig.start("one")
    expected = {"SHOP_TOKEN": "from-the-file", "SHOP_LAYER": "spider", "SHOP_HOST": "1"}
    assert json.loads(report.read_text()) == expected | {"lists/a.txt": "found"}

    listed = rig.api("a", "listjobs")  # Once, as the job may be just ending.
    [job] = [j for j in listed["running"] + listed["finished"] if j["spider"] == "one"]
    log = rig.log("a", "one", job["id"])
    assert "'SHOP_TOKEN': '***'" in log
    stored = [rig.redis.hgetall(key) for key in rig.redis.scan_iter(_type="hash")]
    wait_for(lambda: "Printing" in rig.servers["a"].log.read_text())
    assert "from-the-file" not in f"{log} {stored} {rig.api('a', 'listjobs')}"
    assert "from-the-file" not in rig.servers["a"].log.read_text()


def test_only_commands_that_start_jobs_need_the_workers_secrets(rig, site, monkeypatch):
    rig.keep_hosts("a")
    rig.write("workers.env", "SHOP_TOKEN=1")
    settings = {"SCRAPERAPI_KEY": "${SHOP_KEY}", "LOG_LEVEL": "${SHOP_LEVEL}"}
    rig.config["defaults"] = {"env_file": "project/workers.env", "settings": settings}
    rig.config["alerts"] = {"chat": {"webhook": "${SHOP_HOOK}"}}
    with monkeypatch.context() as variables:
        variables.setenv("SHOP_KEY", "0123abcd4567")
        variables.setenv("SHOP_LEVEL", "INFO")
        rig.run("deploy")
        rig.start("tree", "--url", site.seed)
        assert "SHOP_HOOK" in rig.run("supervise", "--once", exit=2).stderr
    rig.await_items(1)
    stored = [rig.redis.hgetall(key) for key in rig.redis.scan_iter(_type="hash")]
    assert "SCRAPERAPI_KEY" in str(stored) and "0123abcd4567" not in str(stored)
    (rig.project / "workers.env").unlink()

    status = rig.json("status")
    assert [(host["running"], host["drift"]) for host in status["hosts"]] == [(1, None)]
    assert "arning" not in rig.run("status", "tree").output
    assert " INFO" in rig.run("logs", "tree").stdout
    for command in ("jobs", "releases", "runs", "schedules", "failed tree", "queue tree"):
        rig.run(*command.split())
    rig.run("seed", "tree", "--url", site.seed)
    assert "SHOP_KEY, which is not set" in rig.run("start", "tree", exit=2).stderr
    with monkeypatch.context() as variables:
        variables.setenv("SHOP_KEY", "0123abcd4567")
        variables.setenv("SHOP_LEVEL", "INFO")
        for command in ("deploy", "start tree", "run tree", "restart tree", "rollback", "try tree"):
            assert "workers.env, which is not a file" in rig.run(*command.split(), exit=2).stderr
    assert len(rig.json("stop")["jobs"]) == 1
    rig.run("reset", "tree", "--yes")
    rig.run("undeploy", "--yes")


@pytest.mark.slow
def test_a_changed_variable_is_deployed_and_then_restarted_into(rig):
    rig.keep_hosts("a")
    report = rig.folder / "report.json"
    spider = SPIDER.format(name="one", needs="SHOP_TOKEN", report=str(report))
    rig.write("lab/spiders/one.py", spider.replace("scrapy.Spider", "RedisSpider"))
    rig.config["defaults"] = {"env": {"SHOP_TOKEN": "first"}}
    rig.run("deploy")
    rig.start("one")
    rig.config["defaults"] = {"env": {"SHOP_TOKEN": "second"}}
    assert "`fleet deploy && fleet restart one`" in said(rig.spider("one"), "older-secrets")
    assert "earlier variables or secrets. `fleet restart one`" in rig.run("deploy").stderr
    rig.run("restart", "one")
    assert json.loads(report.read_text()) == {"SHOP_TOKEN": "second"}
    assert "older-secrets" not in codes(rig.spider("one"))


@pytest.mark.slow
def test_relative_paths_work_and_what_is_written_outlives_the_release(rig):
    rig.keep_hosts("a")
    rig.config["project"]["keep_releases"] = 1
    rig.write("lab/spiders/writer.py", WRITER)
    rig.write("data/seen.txt", "")
    work = rig.servers["a"].log.parent / "fleet-work" / rig.name

    def deploy(words):
        rig.write("data/words.txt", words)
        return rig.json("deploy")["release"]

    rig.config["project"]["working_dir"] = "scrapyd"
    deploy("first")
    assert "data/words.txt" in rig.run("start", "writer", exit=1).output
    wait_for(lambda: not rig.api("a", "listjobs")["running"])  # Its probe.

    del rig.config["project"]["working_dir"]
    deploy("second")
    rig.start("writer")
    rig.run("stop")
    deploy("third")
    latest = deploy("fourth")
    rig.run("undeploy", "--yes")
    names = ("out.txt", "data/seen.txt", "lab/spiders/beside.txt", "data/words.txt")
    kept = {name: (work / latest / name).read_text() for name in names}
    assert kept == {
        "out.txt": "second",
        "data/seen.txt": "more",
        "lab/spiders/beside.txt": "beside",
        "data/words.txt": "fourth",
    }
    assert len(list(work.rglob("beside.txt"))) == 2
    assert not list(work.rglob("deployment.json"))


def test_doctor_prints_the_install_command_before_any_release(rig):
    rig.keep_hosts("a")
    lines = [
        "--extra-index-url https://hunter2@index.test/simple",
        "Absent_One[fast]>=1 --hash=sha256:00",
        "absent-two; sys_platform == 'none'",
        "absent-three; python_version >= '3'",
        "Scrapy<2",
        "w3lib",
    ]
    rig.write("requirements.txt", "\n".join(lines))

    def finding():
        findings = rig.json("doctor", exit=1)["findings"]
        return next((each for each in findings if each["check"] == "requirements"), None)

    found = finding()
    assert "lacks Absent_One, absent-three, and has Scrapy 2." in found["cause"]
    assert found["fix"].endswith(
        " -m pip install --extra-index-url https://***@index.test/simple "
        "'Absent_One[fast]>=1' absent-three 'Scrapy<2'"
    )
    assert not rig.api("a", "listversions", project="fleet-packages")["versions"]
    rig.config["project"]["include_dependencies"] = True
    assert (found["severity"], finding()) == ("problem", None)
