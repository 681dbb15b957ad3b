import json
import os
import shutil
import signal
import threading
import time

import pytest
from redis import TimeoutError as RedisTimeout

from fleet import Fleet
from fleet.jobs.snapshot import take_snapshot
from fleet.local.servers import free_port
from fleet.results import Finding
from fleet.store.crawl.frontier import Seeding
from fleet.supervisor import schedules
from fleet.supervisor.events import for_targets, stamp
from tests.support.probes import skip_probe
from tests.support.rig import Rig
from tests.support.waiting import wait_for
from tests.support.web import Reply


@pytest.fixture(autouse=True)
def state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def hook(web):
    """A webhook that keeps the alerts that it accepts."""

    def respond(request):
        if server.status == 200:
            server.alerts.append(json.loads(request.body))
        return Reply(status=server.status)

    server = web(respond)
    server.status, server.alerts = 200, []
    server.events = lambda: [alert["event"] for alert in server.alerts]
    return server


def nowhere():
    return f"http://127.0.0.1:{free_port()}"


def once(rig, exit=0):
    lines = rig.run("supervise", "--once", "--json", exit=exit).stdout.splitlines()
    return [record["event"] for record in map(json.loads, lines) if "event" in record]


def come_due(rig, name="daily"):
    key = f"fleet:{rig.name}:schedules"
    mark = json.loads(rig.redis.hget(key, name))
    rig.redis.hset(key, name, json.dumps(mark | {"through": mark["through"] - 600}))


def test_replaces_crashed_and_frozen_workers_then_gives_up(lab, site, hook):
    lab.keep_hosts("a")
    lab.config["alerts"] = {"hook": {"webhook": hook.url, "events": ["crash_loop"]}}
    lab.config["supervisor"] = {"backoff": 0.01, "max_restarts": 2}
    site.hold("/0")
    lab.start("tree", "--url", site.seed)
    wait_for(lambda: site.waiting)
    assert once(lab) == []

    lab.kill_workers("a")
    lab.redis.set("fleet:lab:supervisor", "token another")
    assert once(lab) == []
    lab.redis.delete("fleet:lab:supervisor")
    assert (once(lab), once(lab)) == (["replaced"], [])
    wait_for(lambda: site.hits["/0"] == 2)

    [frozen] = lab.pids("a")
    os.kill(frozen, signal.SIGSTOP)
    lab.config["spiders"]["tree"] = {"stall_after": 0.1}
    job = f"fleet:lab:job:{lab.jobs('a')[0]['id']}"
    lab.redis.hincrby(job, "seen", -10_000)
    assert once(lab) == ["stalled"]
    wait_for(lambda: "replaced" in once(lab))
    assert frozen not in wait_for(lambda: lab.pids("a"))

    lab.kill_workers("a")
    assert (once(lab), once(lab), hook.events()) == (["crash_loop"], [], ["crash_loop"])
    assert not lab.jobs("a") + lab.jobs("a", "pending")


def test_a_host_that_returns_gets_the_release_and_its_workers(lab):
    urls = lab.config["hosts"]
    for version in lab.versions("b"):
        lab.api("b", "delversion", post=True, version=version)
    real, urls["b"]["url"] = urls["b"]["url"], nowhere()
    lab.start("tree", exit=3)
    shutil.rmtree(lab.project)
    lab.api("a", "cancel", post=True, job=lab.jobs("a")[0]["id"])
    wait_for(lambda: not lab.jobs("a"))
    assert (once(lab, exit=3), once(lab, exit=3)) == (["host_down"], [])

    urls["b"]["url"] = real
    assert once(lab) == ["host_up", "uploaded", "replaced"]
    wait_for(lambda: lab.jobs("b"))
    assert (once(lab), lab.jobs("a"), lab.versions("b")) == ([], [], lab.versions("a")[-1:])


def test_a_schedule_has_its_own_arguments_and_a_skip_is_alerted(lab, site, hook):
    lab.keep_hosts("a")
    lab.start("tree", "-a", "by=hand", "-s", "LAYER=hand", "-n", 0)
    cron = time.strftime("%M %H * * *", time.gmtime(time.time() - 120))
    usual = {"spider": "tree", "cron": cron, "urls": [site.seed], "workers": 1}
    lab.config["schedules"] = {"daily": usual, "other": usual | {"args": {"region": "eu"}}}
    lab.config["alerts"] = {"hook": {"webhook": hook.url}}
    site.hold("/0")
    assert once(lab) == []
    for name in lab.config["schedules"]:
        come_due(lab, name)
    assert once(lab) == ["schedule_started", "schedule_skipped"]
    assert hook.events() == ["schedule_skipped"]
    [worker] = take_snapshot(Fleet.load(lab.inventory)).workers
    assert (worker.spec.args, worker.spec.settings) == ({}, {})


@pytest.mark.slow
def test_a_schedule_runs_once_whatever_interrupts_it(lab, site, monkeypatch):
    lab.keep_hosts("a")
    skip_probe(lab)
    site.grow(3)
    cron = time.strftime("%M %H * * *", time.gmtime(time.time() - 120))
    lab.config["schedules"] = {"daily": {"spider": "tree", "cron": cron, "urls": [site.seed]}}
    lab.config["schedules"]["typo"] = {"spider": "tere", "cron": "@yearly"}
    for command in (["schedules"], ["supervise", "--once"]):
        assert "no spider 'tere'. Did you mean 'tree'?" in lab.run(*command).stderr
    del lab.config["schedules"]["typo"]
    assert once(lab) == []
    assert lab.json("schedules")["schedules"][0]["last_run"] is None

    def run_and_finish():
        come_due(lab)
        assert once(lab) == ["schedule_started"]
        lab.run("wait", "tree", "--timeout", 30)
        assert (once(lab), once(lab)) == (["finished", "runs_ended"], [])
        assert lab.json("schedules")["schedules"][0]["runs"]["done"] == 1
        assert "1 done" in lab.run("schedules").stdout

    run_and_finish()
    run_and_finish()
    assert site.hits == {"/0": 2, "/1": 1, "/2": 1}

    def start_and_die(*args, **options):
        start(*args, **options)
        raise KeyboardInterrupt

    start, idle = schedules.start, lab.pids("a")
    lab.config["schedules"]["daily"]["fresh"] = True
    come_due(lab)
    with monkeypatch.context() as patch:
        patch.setattr(schedules, "start", start_and_die)
        once(lab, exit=130)
    assert lab.json("schedules")["schedules"][0]["outcome"] == "starting"
    lab.run("wait", "tree", "--timeout", 30)
    assert once(lab) == ["finished", "schedule_started"]
    assert site.hits == {"/0": 3, "/1": 2, "/2": 2}
    assert len(lab.pids("a")) == 1 and lab.pids("a") != idle
    assert lab.json("schedules")["schedules"][0]["outcome"] == "started"


def test_a_schedule_reads_its_files_at_each_run(lab, site, monkeypatch):
    lab.keep_hosts("a")
    skip_probe(lab)
    cron = time.strftime("%M %H * * *", time.gmtime(time.time() - 120))
    daily = {"spider": "tree", "cron": cron, "files": ["seeds.txt"], "fresh": True}
    lab.config["schedules"] = {"daily": daily}
    seeds = lab.inventory.parent / "seeds.txt"
    seeds.write_text(site.seed)
    assert once(lab) == []

    def time_out(*_):
        raise RedisTimeout

    come_due(lab)
    with monkeypatch.context() as patch:
        patch.setattr(Seeding, "add", time_out)
        assert once(lab, exit=1) == []
    assert once(lab) == ["schedule_started"]
    lab.run("wait", "tree", "--timeout", 30)
    assert site.hits["/0"] == 1

    idle = lab.pids("a")
    seeds.unlink()
    come_due(lab)
    assert once(lab) == ["finished", "runs_ended", "schedule_failed"]
    assert "seeds.txt can't be read" in lab.json("schedules")["schedules"][0]["detail"]
    assert lab.pids("a") == idle


def test_a_release_that_failed_its_restart_is_not_fallen_back_on(rig):
    rig.keep_hosts("a")
    rig.run("deploy")
    rig.start("tree")
    running, key = rig.jobs("a")[0]["id"][:21], f"fleet:{rig.name}:rejections"
    good = "1700000000-0123456789"
    rig.redis.hset(key, "tree", json.dumps({"release": running, "before": good}))
    rig.append("lab/spiders/tree.py", "Follows.__init__ = lambda *a, **k: 1 / 0")
    newest = rig.json("deploy")["release"]
    rig.run("restart", "tree", exit=1)
    assert json.loads(rig.redis.hget(key, "tree")) == {"release": newest, "before": good}


def test_two_supervisors_outlast_redis_and_a_kill(shared, servers, tmp_path, hook):
    server = servers.redis()
    rig = Rig(tmp_path, "pair", server, shared[1][:1])
    rig.config["supervisor"] = {"interval": 0.1, "down_after": 0.2}
    rig.config["alerts"] = {"hook": {"webhook": hook.url}}
    try:
        first = rig.spawn("supervise")
        assert "Supervising" in first.stderr.readline()
        second = rig.spawn("supervise", env=os.environ | {"XDG_STATE_HOME": str(tmp_path / "2")})
        assert f"pid {first.pid}" in second.stderr.readline()

        server.stop()
        wait_for(lambda: len(hook.alerts) == 2)  # Neither can know that the other lives.
        assert once(rig, exit=1) == []
        servers.redis(server.port)
        wait_for(lambda: len(hook.alerts) == 4)

        first.kill()
        first.wait()
        rig.redis.delete("fleet:pair:supervisor", "fleet:pair:supervisor:held")  # As after 10 s.
        rig.config["hosts"]["gone"] = {"url": nowhere()}
        assert rig.inventory
        wait_for(lambda: len(hook.alerts) == 5)
        second.terminate()
        assert second.wait(60) == 0
        assert hook.events() == ["redis_down"] * 2 + ["redis_up"] * 2 + ["host_down"]
        assert rig.json("schedules")["supervisor"] is None
    finally:
        rig.end_commands()


def test_a_failing_target_delays_only_itself_and_loses_nothing(rig, hook, web):
    mails, answer = [], threading.Event()
    service = web(lambda request: mails.append(json.loads(request.body)) or Reply())
    frozen = web(lambda request: answer.wait(30) and None)
    rig.config["hosts"] = {"gone": {"url": nowhere()}}
    rig.config["alerts"] = {
        "hook": {"webhook": f"{hook.url}/hunter2"},
        "frozen": {"webhook": f"{frozen.url}/hunter2", "timeout": 0.2},
        "chat": {"apprise": service.url.replace("http", "json"), "timeout": 60},
        "typo": {"apprise": "nothing://hunter2"},
    }
    hook.status = 500
    result = rig.run("supervise", "--once", exit=3)
    assert "alerts.hook: HTTP 500" in result.stderr and "no answer in 0.2 s" in result.stderr
    assert "hunter2" not in result.output

    hook.status = 200
    answer.set()
    assert (once(rig, exit=3), once(rig, exit=3), hook.events()) == ([], [], ["host_down"])
    assert [mail["title"] for mail in mails] == [f"{rig.name}: host down (gone)"]
    problems = rig.json("supervise", "--test-alerts", exit=3)
    assert [name for name, problem in problems.items() if problem] == ["frozen", "typo"]


@pytest.mark.parametrize(("kind", "status"), [("webhook", 400), ("webhook", 500), ("apprise", 400)])
def test_an_alert_that_is_always_refused_blocks_no_other(rig, web, kind, status):
    taken, is_down = [], True

    def respond(request):
        message = json.loads(request.body)["message"]
        if is_down or len(message) > 500 or "rude" in message:
            return Reply(status=status)
        return taken.append(message) or Reply()

    url = web(respond).url
    rig.config["alerts"] = {"to": {kind: url.replace("http", "json") if kind == "apprise" else url}}
    fleet = Fleet.load(rig.inventory)
    records = fleet.store.supervision
    messages = [f"Run failed. {'x' * 3000} See the log.", "rude", "more rude", "fine"]
    findings = [Finding("problem", "stalled", "a", message) for message in messages]
    events = [stamp(fleet.inventory, finding, time.time() - 60) for finding in findings]
    records.remember(records.memory(), for_targets(fleet.inventory, events))
    assert "set aside" not in rig.run("supervise", "--once").stderr
    assert len(records.outbox("to")) == 4

    is_down = False
    said = rig.run("supervise", "--once", columns=200).stderr
    cut, fine = taken
    assert cut.startswith("Run failed.") and cut.endswith("See the log.") and fine == "fine"
    assert "set aside: rude" in said

    records.remember(records.memory(), for_targets(fleet.inventory, events[-1:]))
    assert "set aside: more rude" in rig.run("supervise", "--once", columns=200).stderr
    assert (taken[2:], records.outbox("to")) == (["fine"], [])
