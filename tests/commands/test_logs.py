"""Most logs here are written by the test, and served by a real Scrapyd."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import requests

from fleet.jobs.log_reader import Format
from fleet.local.servers import free_port
from fleet.store import Store
from fleet.store.project.jobs import Heartbeat, JobSpec
from tests.support.waiting import wait_for
from tests.support.web import Reply

RELEASE = "1798200000-3f9a1c27be"
TRACEBACK = """
Traceback (most recent call last):
  File "/eggs/shop/spider.py", line 7, in parse
    price = row["price"]
KeyError: 'price'"""


def line(second, message, level="INFO"):
    return f"2026-01-01 10:00:{second:02} [shop] {level}: {message}\n"


def worker(rig, host, name, text, *, running=True):
    """Record a job, and return its log file."""
    store, job = Store.open(rig.redis_url, rig.name, 5), f"{RELEASE}-{name:0>8}"
    store.jobs.create(job, JobSpec("tree", host, RELEASE, ""))
    phase = "running" if running else "ended"
    store.jobs.beat(job, Heartbeat("tree", RELEASE, "box", 1, store.now(), phase, "finished"))
    if running:
        rig.redis.hset(f"fleet:{rig.name}:job:{job}", "seen", int((store.now() + 600) * 1000))
    file = rig.servers[host].log.parent / f"logs/{rig.name}/tree/{job}.log"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return file


def records(rig, *args, exit=0):
    return list(map(json.loads, rig.run("logs", *args, "--json", exit=exit).stdout.splitlines()))


def texts(rig, *args, exit=0):
    return [record["text"] + "\n" for record in records(rig, *args, exit=exit)]


def append(file, text):
    with file.open("a") as log:
        log.write(text)


def test_logs_are_merged_by_time_and_filtered_by_whole_records(rig):
    failure = line(3, "Spider error" + TRACEBACK, "ERROR")
    first, warning, last = line(1, "one"), line(2, "two", "WARNING"), line(4, "four")
    worker(rig, "a", "1", first + failure)
    worker(rig, "b", "2", warning + last)
    worker(rig, "b", "3", line(0, "old"), running=False)
    assert texts(rig) == [first, warning, failure, last]
    assert texts(rig, "tree", "-n", 2) == [failure, last]
    assert texts(rig, "--level", "warning") == [warning, failure]
    assert texts(rig, "--grep", "^KeyErr") == [failure]
    assert texts(rig, "--host", "b", "--all") == [line(0, "old"), warning, last]
    assert texts(rig, "--job", "03") == [line(0, "old")]
    shown = rig.run("logs", "--level", "error").stdout.splitlines()
    assert shown == [f"a 00000001 | {text}" for text in failure.splitlines()]
    for wrong in (["--grep", "("], ["--job", "9"], ["--errors", "-f"], ["-n", -1]):
        rig.run("logs", *wrong, exit=2)

    rig.config["hosts"]["down"] = {"url": f"http://127.0.0.1:{free_port()}"}
    assert len(records(rig, exit=3)) == 4


def test_the_last_to_end_are_shown_when_none_runs_and_a_missing_log_is_named(rig):
    assert "no logs" in rig.run("logs").stderr
    worker(rig, "a", "1", line(1, "earlier"), running=False)
    file = worker(rig, "a", "2", line(2, "later"), running=False)
    result = rig.run("logs")
    assert "No worker is running" in result.stderr
    assert result.stdout == "a 00000002 | " + line(2, "later")
    file.unlink()
    assert "There is no log of job 00000002 on a" in rig.run("logs", exit=1).stderr


def test_equal_errors_are_grouped_across_hosts(rig):
    def failure(n):
        message = f"Spider error processing <GET http://shop/{'x' * n}> (referer: None)"
        return line(n, message + TRACEBACK, "ERROR")

    other = failure(5).replace("KeyError", "IndexError")
    worker(rig, "a", "1", failure(1) + line(2, "An ERROR, they said") + failure(3))
    worker(rig, "b", "2", failure(4) + other)
    common, rare = records(rig, "--errors")
    assert (common["count"], common["hosts"], rare["count"]) == (3, {"a": 2, "b": 1}, 1)
    assert common["example"]["text"] + "\n" == failure(4)
    shown = rig.run("logs", "--errors").stdout
    assert "3 x Spider error processing <GET URL>: KeyError: 'price' (spider.py, in parse)" in shown


def test_a_gigabyte_is_tailed_by_range(rig, web):
    file = worker(rig, "a", "1", line(0, "out of reach", "ERROR"))
    with file.open("r+b") as log:
        log.seek(10**9)
        log.write(b"\n" + "".join(line(1, n) for n in range(5000)).encode())
    upstream, sent, pass_range = rig.config["hosts"]["a"]["url"], [], True

    def relay(request):
        span = request.headers["Range"]
        if span and not pass_range:
            return Reply("whole file")
        assert span or request.command == "HEAD" or ".json" in request.path
        url = upstream + request.path.removeprefix("/prefix")
        reply = requests.request(request.command, url, headers={"Range": span}, timeout=30)
        sent.append(len(reply.content))
        length = reply.headers.get("Content-Length", len(reply.content))
        return Reply(reply.content, reply.status_code, {"Content-Length": length})

    rig.config["hosts"] = {"a": {"url": f"{web(relay).url}/prefix"}}
    assert texts(rig, "-n", 3) == [line(1, n) for n in (4997, 4998, 4999)]
    assert sum(sent) < 100_000
    assert texts(rig, "-n", 5000) == [line(1, n) for n in range(5000)]
    sent.clear()
    result = rig.run("logs", "--errors", "--scan-mb", 2)
    assert "Only the last 2 MB" in result.stderr and not result.stdout
    assert 2_000_000 < sum(sent) < 2_100_000
    pass_range = False
    assert "Range header" in rig.run("logs", exit=1).stderr
    file.unlink()


def test_logged_text_stays_text_and_is_bounded(rig):
    rig.config["defaults"] = {"settings": {"DB_PASSWORD": "hunter22"}}
    hostile = line(1, "[red]x[/] \x1b[2J\r hunter22 redis://:other@db/0 ").encode()[:-1] + b"\xff\n"
    long_line, many_lines = line(2, "word " * 100_000), line(3, "go" + "\n  on" * 100_000 + "\nend")
    worker(rig, "a", "1", hostile + (long_line + many_lines).encode())
    shown = rig.run("logs", "--grep", "red").stdout
    assert shown.endswith(r"[red]x[/] \x1b[2J\r *** redis://:***@db/0 \xff" + "\n")
    _, cut, shortened = texts(rig)
    assert len(cut) < 20_000 and cut.endswith("word [line cut]\n")
    assert len(shortened) < 150_000 and "lines left out]" in shortened
    assert shortened.startswith(line(3, "go")) and shortened.endswith("end\n")


@pytest.mark.parametrize(
    "layout", ["{level}: {text}", "[2026-01-01T10:00:00,123] shop {level} {text}", "{text}"]
)
def test_other_log_formats_keep_their_tracebacks(rig, layout):
    fine = layout.format(level="INFO", text="fine") + "\n"
    failure = layout.format(level="ERROR", text="failed" + TRACEBACK) + "\n"
    worker(rig, "a", "1", fine + failure + fine)
    assert texts(rig) == [fine, failure, fine]
    assert texts(rig, "--level", "error") == [failure]


@pytest.mark.parametrize(
    "layout", ["{level}: {text}", "2026-01-01 10:00:05 {level} {text}", "{text}"]
)
def test_a_format_that_takes_over_after_the_first_lines(layout):
    failure = layout.format(level="ERROR", text="failed")
    log = line(1, "started") + (layout.format(level="INFO", text="fine") + "\n") * 30
    log_format = Format(log.encode())
    assert not log_format.starts_record(failure)
    log_format.follow_change(log.encode())
    assert log_format.starts_record(failure) and log_format.starts_record(line(1, "started"))
    assert not log_format.starts_record("KeyError: 'price'")


def test_hosts_in_different_time_zones_are_merged_in_true_order(rig, web):
    now = datetime.now(UTC).replace(tzinfo=None, microsecond=0)
    for host, hours, second in (("a", 9, 1), ("b", -5, 2)):
        wall = now + timedelta(hours=hours)
        log = f"{wall + timedelta(seconds=second)} [shop] INFO: hello\n"
        job = {"id": worker(rig, host, host, "").stem, "project": rig.name, "spider": "tree"}
        listing = json.dumps({"status": "ok", "running": [job | {"start_time": str(wall)}]})
        server = web(
            lambda r, log=log, listing=listing: Reply(log if ".log" in r.path else listing)
        )
        rig.config["hosts"][host]["url"] = server.url
    assert [record["host"] for record in records(rig)] == ["a", "b"]


@pytest.mark.slow
def test_following_survives_rotation_and_picks_up_a_new_worker(lab, tmp_path):
    lab.keep_hosts("a")
    file = worker(lab, "a", "1", line(1, "before") + line(2, "half a li")[:-1])
    out, err = tmp_path / "out", tmp_path / "err"
    with out.open("w") as stdout, err.open("w") as stderr:
        lab.spawn("logs", "-f", stdout=stdout, stderr=stderr)
    wait_for(lambda: "before" in out.read_text())
    append(file, "ne" + TRACEBACK + "\n")
    wait_for(lambda: "KeyError" in out.read_text())
    file.write_text(line(3, "a longer file " * 50))
    wait_for(lambda: "a longer file" in out.read_text())
    file.unlink()
    wait_for(lambda: "There is no log" in err.read_text())
    assert err.read_text().count("was rotated") == 1
    assert out.read_text().count("half a li") == out.read_text().count("half a line") == 1

    lab.start("twin")
    [job] = lab.jobs("a")
    one_job = lab.spawn("logs", "-f", "--job", job["id"][-8:])
    assert one_job.stdout.readline()
    lab.run("stop", "twin")
    assert "Spider closed (shutdown)" in one_job.stdout.read()
    assert one_job.wait() == 0
    wait_for(lambda: "Spider closed" in out.read_text())
    prefix = f"a {job['id'][-8:]} | "
    followed = [x.removeprefix(prefix) for x in out.read_text().splitlines() if prefix in x]
    logged = lab.log("a", "twin", job["id"]).splitlines()
    assert list(filter(None, followed)) == list(filter(None, logged))
