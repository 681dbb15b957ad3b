import csv
import json
import os
import re
import shutil
import signal
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from fleet import Fleet
from fleet.runs.writer import WriterPool
from tests.commands.test_supervisor import come_due, once
from tests.support.waiting import wait_for
from tests.support.web import Reply

FIELDS = {"id", "spider", "args", "release", "outcome", "attempts", "pages", "items", "failed"}
FIELDS |= {"started_at", "seconds", "output"}
# The second worker's engine takes 3 s to start, or until its spider is closed.
LATE_PIPELINE = """
from scrapy import signals
from twisted.internet.defer import Deferred

class Late:
    @classmethod
    def from_crawler(cls, crawler):
        self = cls()
        self.started = Deferred()
        crawler.signals.connect(self.hold, signals.engine_started)
        crawler.signals.connect(self.closed, signals.spider_closed)
        return self

    def hold(self):
        from twisted.internet import reactor
        try:
            open({marker!r}, "x").close()
        except FileExistsError:
            open({marker!r} + "-late", "x").close()
            self.timer = reactor.callLater(3, self.started.callback, None)
            return self.started

    def closed(self):
        if hasattr(self, "timer") and self.timer.active():
            self.timer.reset(0.2)
"""


@pytest.fixture
def plain(plain, monkeypatch):
    """Files are written to its folder."""
    monkeypatch.chdir(plain.folder)
    monkeypatch.setenv("XDG_STATE_HOME", str(plain.folder / "state"))
    return plain


def walk(site):
    return "run", "walk", "-a", f"url={site.seed}"


def urls_in(file):
    text = file.read_text().splitlines()
    rows = csv.DictReader(text) if ".csv" in file.name else map(json.loads, text)
    return sorted(row["url"] for row in rows)


def names_in(folder):
    return {path.name for path in Path(folder).iterdir()}


def last(rig):
    return rig.json("runs", "--run", "last")["runs"][0]


def test_a_run_writes_its_file_and_is_compared_with_the_last(plain, site):
    site.grow(12)
    [run] = plain.json(*walk(site), "-o", "out/{spider}.csv")["runs"]
    assert run.keys() >= FIELDS
    assert [run[name] for name in ("outcome", "pages", "items", "failed")] == ["done", 12, 12, 0]
    assert names_in("out") == {"walk.csv"}
    assert urls_in(plain.folder / "out/walk.csv") == site.pages

    site.grow(9)
    assert "fleet items --run" in plain.run(*walk(site)).stdout
    listed = plain.json("runs", "walk")["runs"]
    assert [(each["items"], each["items_change"]) for each in listed] == [(9, -3), (12, None)]
    assert last(plain)["stats"]["item_scraped_count"] == 9
    assert len(plain.run("items", "walk", "--run", "last").stdout.splitlines()) == 9
    assert plain.json("sites", "--run", run["id"])["sites"][0]["pages"] == 12
    jobs = {
        json.loads(line)["job"]
        for line in plain.run("logs", "--run", run["id"], "--json").stdout.splitlines()
    }
    assert len(jobs) == 1
    assert "-3" in plain.run("runs").stdout
    assert re.search(r"^walk +done +\d+s ago +0 +0 +9 +9 +0$", plain.run("status").stdout, re.M)


def test_some_runs_fail_and_leave_good_files_alone(plain, site):
    site.routes["/bad"] = Reply(status=404)
    each = f"url={site.seed},{site.url}/bad"
    result = plain.json("run", "walk", "--each", each, "-o", "{run}.jsonl", exit=3)
    done, failed = result["runs"]
    assert (done["outcome"], failed["outcome"], failed["output"]) == ("done", "failed", None)
    assert {done["hosts"][0], failed["hosts"][0]} == {"a", "b"}
    assert plain.json("failed", "--run", failed["id"])["reasons"][0]["reason"] == "HTTP 404"

    (plain.folder / "good.csv").write_text("yesterday's")
    said = plain.run(
        "run", "walk", "-a", f"url={site.url}/bad", "-o", "good.csv", "--overwrite", exit=1
    ).stdout
    assert "No page succeeded" in said
    assert (plain.folder / "good.csv").read_text() == "yesterday's"


def test_a_crashed_run_is_retried_elsewhere_with_each_item_once(plain, site):
    site.grow(20)
    site.hold("/19")
    command = plain.spawn(*walk(site), "--retries", 1, "-o", "a.jsonl", "--json")
    wait_for(
        lambda: any(
            file.stat().st_size for file in plain.folder.glob(".a.jsonl.fleet-run-????????")
        )
    )
    [first] = last(plain)["hosts"]
    assert plain.json("status")["runs"][0]["outcome"] == "running"
    plain.kill_workers(first)
    site.release()
    [run] = json.loads(command.communicate(timeout=60)[0])["runs"]
    assert (run["outcome"], run["attempts"], command.returncode) == ("done", 2, 0)
    assert run["hosts"] != [first]
    assert urls_in(plain.folder / "a.jsonl") == site.pages


def test_a_shared_run_replaces_a_dead_worker(plain, site):
    site.grow(60)
    site.hold_after(20)
    command = plain.spawn(*walk(site), "--workers", 2, "-o", "a.db", "--json")
    wait_for(lambda: site.waiting and plain.pids("a") and plain.pids("b"))
    [victim] = plain.pids("a")
    os.kill(victim, signal.SIGKILL)
    wait_for(lambda: len(set(plain.pids("a", "b")) - {victim}) == 2)
    site.release()
    [run] = json.loads(command.communicate(timeout=60)[0])["runs"]
    assert (run["outcome"], run["attempts"], run["items"]) == ("done", 1, 60)
    with closing(sqlite3.connect("a.db")) as database:
        assert sorted(url for (url,) in database.execute("SELECT url FROM walk")) == site.pages


@pytest.mark.slow
def test_a_worker_that_starts_too_late_has_lost_nothing(plain, site):
    site.grow(3)
    plain.write("plain/late.py", LATE_PIPELINE.format(marker=str(plain.folder / "started")))
    plain.append("plain/settings.py", "ITEM_PIPELINES = {'plain.late.Late': 1}")
    plain.run("deploy")
    site.hold_after(1)
    command = plain.spawn(*walk(site), "--workers", 2, "--json")
    wait_for(lambda: len(list(plain.folder.glob("started*"))) == 2)
    site.release()
    [run] = json.loads(command.communicate(timeout=60)[0])["runs"]
    wait_for(lambda: not plain.pids("a", "b"))
    assert (run["outcome"], run["warnings"], last(plain)["warnings"]) == ("done", [], [])


def test_ctrl_c_leaves_it_going_and_the_same_command_joins_it(plain, site):
    site.grow(5)
    site.hold("/4")
    command = plain.spawn(*walk(site), "-o", "a.csv")
    wait_for(lambda: site.waiting)
    command.send_signal(signal.SIGINT)
    assert "fleet stop --run" in command.communicate(timeout=30)[1]
    assert command.returncode == 130
    assert "has yet to write" in plain.run(*walk(site), "-a", "x=1", "-o", "a.csv", exit=2).stderr
    site.release()
    assert plain.json(*walk(site), "-o", "a.csv")["joined"] == 1
    assert urls_in(plain.folder / "a.csv") == site.pages
    assert set(site.hits.values()) == {1}


def test_a_run_whose_hidden_file_is_gone_does_not_block_its_command(plain, site):
    site.grow(3)
    command = (*walk(site), "-o", "out/a.csv")
    [orphan] = plain.json(*command, "--detach")["runs"]
    shutil.rmtree("out")
    assert "keep the --workers" in plain.run(*command, "--retries", 1, exit=1).stderr
    assert f"fleet items --run {orphan['id']}" in plain.run(*command).stderr
    assert urls_in(plain.folder / "out/a.csv") == site.pages


def test_a_file_that_has_just_got_its_name_is_not_taken_for_a_lost_one(plain, site):
    plain.run(*walk(site), "-o", "a.csv", "--detach")
    fleet = Fleet.load(plain.inventory)
    [stale] = fleet.store.runs.open()
    plain.run("stop", "--run", stale.id)
    assert not list(plain.folder.glob(".a.csv*"))
    assert WriterPool(fleet).will_finish(stale)
    assert not WriterPool(fleet).will_finish(*fleet.store.runs.latest())


def test_a_database_that_has_its_rows_needs_no_hidden_file_to_be_closed(plain, site):
    site.grow(2)
    [run] = plain.json(*walk(site), "-o", "a.db")["runs"]
    # As it stands between the hidden file's removal and the record of that.
    Fleet.load(plain.inventory).store.runs.update(
        run["id"], lambda run: replace(run, output=replace(run.output, step="drained"))
    )
    assert plain.json("wait", "--run", run["id"])["run"]["is_written"]


@pytest.mark.slow
def test_a_job_that_never_started_is_replaced_without_a_retry(plain, site, servers):
    plain.add_host(doomed := servers.host("doomed", options={"poll_interval": "3600"}))
    plain.run("deploy")
    site.grow(3)
    plain.keep_hosts("doomed")
    [run] = plain.json(*walk(site), "--timeout", 0, exit=4)["runs"]
    assert plain.jobs("doomed", "pending")
    doomed.stop(grace=0)
    command = plain.spawn("wait", "--run", run["id"])
    assert any("No host answers" in line for line in command.stderr)
    servers.host("doomed", port=doomed.port)
    assert command.wait(60) == 0
    assert (last(plain)["attempts"], last(plain)["items"]) == (1, 3)


@pytest.mark.slow
def test_a_database_that_failed_in_mid_run_is_tried_again_and_may_refuse_rows(plain, site):
    site.grow(4)
    site.hold("/3")
    with closing(sqlite3.connect("a.db")) as database:
        database.execute("CREATE TABLE walk (url TEXT CHECK (url NOT LIKE '%/3'))")
    plain.run(*walk(site), "-o", "a.db", "--detach")
    sound = Path("a.db").read_bytes()
    Path("a.db").write_text("For now, this is no database. " * 10)
    command = plain.spawn("wait", "--run", "last")
    assert any("Cannot write" in line for line in command.stderr)
    Path("a.db").write_bytes(sound)
    site.release()
    said = " ".join(command.communicate(timeout=60)[0].split())
    assert f"`fleet items --run {last(plain)['id']} --refused`" in said
    assert "Wrote 3 items" in said
    assert command.returncode == 3


def test_a_secret_argument_is_masked_in_logs_and_failures(plain):
    plain.run("run", "walk", "-a", "url=hunter2", "-a", "token=hunter2", exit=1)
    said = plain.run("logs", "--run", "last").stdout + plain.run("failed", "--run", "last").stdout
    assert "Missing scheme in request url: ***" in " ".join(said.split())
    assert "hunter2" not in said


def test_stop_keeps_what_a_run_had_under_another_name(plain, site):
    site.grow(100_000, delay=0.05)
    run = plain.json(*walk(site), "-o", "a.csv", "--timeout", 0, exit=4)["runs"][0]
    queued = plain.run(*walk(site), "-a", "x=1", "--detach")
    assert "No supervisor" in queued.stderr
    wait_for(lambda: len(site.requests) > 8)
    assert len(plain.json("stop", "walk")["runs"]) == 2
    assert [each["outcome"] for each in plain.json("runs")["runs"]] == ["stopped"] * 2
    assert not (plain.folder / "a.csv").exists()
    assert urls_in(plain.folder / f"a.csv.partial-{run['id']}")
    plain.run("wait", "--run", run["id"], exit=1)


@pytest.mark.slow
def test_retry_says_that_it_resumes_a_shared_run(plain, site):
    site.grow(30)
    plain.run(*walk(site), "--workers", 2, "--max-pages", 20, "-o", "a.csv")
    assert "The run is resumed" in plain.run("retry", "--run", "last").stdout
    plain.run("wait", "--run", "last")
    assert urls_in(plain.folder / "a.csv") == site.pages


def test_retry_adds_the_failed_pages_to_the_output(plain, site):
    site.grow(8)
    site.routes["/1"] = Reply(status=404)
    assert plain.json(*walk(site), "-o", "a.csv")["runs"][0]["failed"] == 1
    del site.routes["/1"]
    assert plain.json("retry", "walk", "--run", "last")["retried"] == 1
    assert plain.json("wait", "walk", "--run", "last")["failed"] == 0
    assert urls_in(plain.folder / "a.csv") == site.pages


@pytest.mark.slow
def test_retry_leaves_a_later_runs_file_alone(plain, site):
    def night():
        return plain.json(*walk(site), "-o", "a.csv")["runs"][0]["id"]

    def retry(run):
        plain.run("retry", "--run", run)
        return plain.run("wait", "--run", run).stdout

    site.grow(8)
    site.routes["/7"] = Reply(status=404)
    done = night()
    plain.config["spiders"] = {"walk": {"expect": {"min_items": 8}}}
    rejected = plain.json(*walk(site), "-o", "a.csv", exit=5)["runs"][0]["id"]
    del site.routes["/7"]
    pages = site.pages
    site.grow(9)
    night()

    assert f"a.csv.superseded-{rejected}" in "".join(retry(rejected).split())
    assert urls_in(plain.folder / f"a.csv.superseded-{rejected}") == pages
    retry(done)
    assert "lacks 7 of the run's items" in plain.run("items", "--run", done, "-o", "b.csv").stderr
    assert "was not rejected" in plain.run("runs", "--accept", done).stdout
    assert urls_in(plain.folder / "a.csv") == site.pages != pages


def test_the_format_of_seeds_is_not_taken_for_the_outputs(plain, site):
    said = plain.run(*walk(site), "-o", "a.json", "--format", "csv", exit=2).stderr
    assert "--file of start URLs" in said


@pytest.mark.slow
def test_runs_wait_for_a_slot_by_priority_and_then_by_age(plain, site, servers):
    plain.add_host(servers.host("small", warm=True, options={"max_proc": "1"}))
    plain.keep_hosts("small")
    plain.run("deploy")
    site.routes = {f"/{page}": Reply("No links.") for page in (1, 2, 3)}
    for page, priority in ((1, 0), (2, 5), (3, 0)):
        plain.run("run", "walk", "-a", f"url={site.url}/{page}", "--priority", priority, "--detach")
    waiters = [plain.spawn("wait", "--run", "last") for _ in range(2)]
    assert [waiter.wait(90) for waiter in waiters] == [0, 0]
    assert [path for path in site.requests if path in ("/1", "/2", "/3")] == ["/2", "/1", "/3"]


def test_pruning_spares_items_that_nobody_exported(plain, site):
    plain.config["project"]["keep_runs"] = 1
    kept = plain.json(*walk(site))["runs"][0]["id"]
    assert f"fleet items --run {kept}" in plain.run(*walk(site), "-o", "a.csv").stderr
    plain.run("items", "--run", kept, "-o", "kept.csv")
    newest = plain.json(*walk(site))["runs"][0]["id"]
    assert [run["id"] for run in plain.json("runs")["runs"]] == [newest]
    plain.run("reset", "--run", newest, "--yes")
    assert [key for key in plain.redis.keys("*@*") if plain.redis.ttl(key) < 0] == []


def test_a_schedule_queues_runs_once_and_a_failure_is_alerted(plain, site):
    cron = time.strftime("%M %H * * *", time.gmtime(time.time() - 120))
    each = {"url": [site.seed, f"{site.url}/missing"]}
    schedule = {"command": "run", "spiders": ["walk"], "each": each, "output": "out/{run}.csv"}
    plain.config["schedules"] = {"daily": schedule | {"cron": cron}}
    once(plain)
    come_due(plain)
    assert once(plain) == ["schedule_started"]
    events = []
    wait_for(lambda: events.extend(once(plain)) or "runs_ended" in events)
    assert (events, once(plain)) == (["run_failed", "runs_ended"], [])
    assert all(run["is_written"] for run in plain.json("runs")["runs"])
    [listed] = plain.json("runs", "--broken", "--schedule", "daily")["runs"]
    assert listed["reason"] == "No page succeeded. The commonest failure is HTTP 404."
    failed, done = plain.json("runs")["runs"]
    assert (failed["outcome"], done["outcome"], len(names_in("out"))) == ("failed", "done", 1)


@pytest.mark.slow
def test_a_redis_spiders_run_leaves_its_started_crawl_alone(lab, site):
    site.grow(6)
    lab.start("tree", "--url", site.seed, "--wait")
    [run] = lab.json("run", "tree", "--url", site.seed)["runs"]
    assert (run["outcome"], run["items"], len(lab.items())) == ("done", 6, 12)
    assert lab.spider()["workers"] == 2
    again = lab.run("run", "tree", "--url", site.seed, "--detach")
    assert "Loading spider" not in again.stderr
    lab.run("stop", "--run", "last")
    lab.run("reset", "--run", "last", "--yes")
    assert "--url or --file" in " ".join(lab.run("run", "tree", exit=1).stdout.split())
    lab.run("reset", "--run", "last", "--yes")

    lab.run("stop")
    site.grow(4)
    lab.start("tree", "--url", site.seed, "--fresh", "--wait")
    listed = [(r["command"], r["outcome"], r["items"]) for r in lab.json("runs")["runs"]]
    assert listed == [("start", "done", 4), ("run", "done", 6), ("start", "done", 6)]


@pytest.mark.slow
def test_a_scheduled_crawl_writes_only_its_own_items(lab, site, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(lab.folder / "state"))
    lab.keep_hosts("a")
    lab.redis.rpush("tree:items", json.dumps({"url": "earlier"}))
    site.grow(4)
    cron = time.strftime("%M %H * * *", time.gmtime(time.time() - 120))
    schedule = {"spider": "tree", "urls": [site.seed], "output": "{spider}.jsonl", "cron": cron}
    lab.config["schedules"] = {"daily": schedule}
    once(lab)
    come_due(lab)
    wait_for(lambda: once(lab) is not None and (lab.folder / "tree.jsonl").exists())
    assert urls_in(lab.folder / "tree.jsonl") == site.pages


@pytest.mark.slow
def test_a_drain_between_two_crawls_follows_the_next(lab, site):
    lab.keep_hosts("a")
    site.grow(3)
    lab.start("tree", "--url", site.seed, "--close-when-done", "--wait")
    lab.run("items", "tree", "--drain", "--follow", "-o", lab.folder / "first.jsonl")
    drain = lab.spawn("items", "tree", "--drain", "--follow", "-o", lab.folder / "next.jsonl")
    assert any("Following the next" in line for line in drain.stderr)
    wait_for(lambda: not lab.pids("a"))
    lab.start("tree", "--url", site.seed, "--fresh")
    assert drain.wait(60) == 0
    assert urls_in(lab.folder / "next.jsonl") == site.pages


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--each", "n=1,2", "-o", "a.csv"], "Two runs would write"),
        (["--each", "n=a,A", "-o", "{n}.csv"], "Two runs would write"),
        (["-a", "n=../x", "-o", "out/{n}.csv"], "can't be part of a file's name"),
        (["-a", "n=..", "-o", "out/{n}/x.csv"], "can't be part of a file's name"),
        (["-o", "{spiders}.csv"], "Did you mean 'spider'?"),
        (["-o", "n" * 220 + ".csv"], "too long"),
        (["-o", "out/a.txt"], "which format"),
        (["-o", "%(name)s.csv"], "Write {spider}"),
        (["-o", "a.csv", "--overwrite", "--append"], "can't go with"),
        (["-o", "a.db", "--overwrite"], "never empties a table"),
        (["--append"], "Add -o"),
        (["-a", "n=1", "--each", "n=2"], "both -a and --each"),
        (["--detach", "-o", "postgresql://me:hunter2@127.0.0.1:1/db"], "must not be stored"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_made(plain, options, message):
    before = names_in(".")
    said = plain.run("run", "walk", *options, exit=2).stderr
    assert message in said
    assert "hunter2" not in said
    assert (names_in("."), plain.json("runs")["runs"]) == (before, [])
