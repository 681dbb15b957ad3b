"""One rule for many spiders: globs, bounds on stats, `items_within` and time limits."""

import os
import signal
from contextlib import suppress

import pytest

from fleet import Fleet
from fleet.store import Store
from tests.commands.test_supervisor import once
from tests.support.site import links
from tests.support.waiting import wait_for
from tests.support.web import Reply

SPIDERS = """
import ctypes, os, signal, time
import scrapy

class City(scrapy.Spider):
    name = "city_a"
    then = token = ""

    @property
    def start_urls(self):
        return [self.url]

    def parse(self, response):
        if response.text == "raise":
            raise ValueError("No table")
        if response.text == "log":
            self.logger.error("No date")
        if response.text:
            yield {"token": self.token, "region": os.environ.get("REGION")}
        if self.then == "deaf":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            time.sleep(300)
        if self.then == "stuck":
            ctypes.PyDLL(None).sleep(300)  # With the GIL held, as in a regular expression.
        yield from response.follow_all(css="a")

class Other(City):
    name = "city_b"

class Closed(City):
    name = "city_closed"
"""
NO_ERRORS = {"stats": {"log_count/ERROR": {"max": 0}}}


@pytest.fixture
def cities(plain, site, monkeypatch):
    monkeypatch.chdir(plain.folder)
    monkeypatch.setenv("XDG_STATE_HOME", str(plain.folder / "state"))
    plain.write("plain/spiders/cities.py", SPIDERS)
    plain.config["spiders"] = {
        "city_*": {"args": {"url": site.seed, "token": "t0ken"}, "env": {"REGION": "eu"}},
        "city_closed": {"enabled": False},
    }
    site.routes["/0"] = links()
    plain.run("deploy")
    return plain


def check_of(run, name):
    [check] = [check for check in run["checks"] if check["name"] == name]
    return check["passed"], check["got"]


def test_a_glob_runs_the_enabled_spiders_past_a_name_that_is_not_deployed(cities):
    cities.config["defaults"] = {"expect": NO_ERRORS}
    command = ("run", "gone", "city_*", "-o", "{spider}.jsonl", "--time-limit=1h", "--json")
    ran = cities.run(*command, exit=3)
    runs = {run["spider"]: run for run in cities.json("runs")["runs"]}
    outcomes = {name: run["outcome"] for name, run in runs.items()}
    assert outcomes == {"gone": "failed", "city_a": "done", "city_b": "done"}
    assert "no spider 'gone'" in runs["gone"]["detail"]
    assert "no spider 'gone'" in ran.stderr
    assert check_of(runs["city_b"], "stats.log_count/ERROR.max") == (True, 0)
    written = {file.name: file.read_text() for file in cities.folder.glob("*.jsonl*")}
    item = '{"token": "t0ken", "region": "eu"}\n'
    assert written == {"city_a.jsonl": item, "city_b.jsonl": item}
    assert "no spider 'gone'" in cities.run("run", "gone", exit=2).stderr
    shown = cities.run("doctor", "city_closed", "--no-probe", exit=None).stdout
    rows = [line.split() for line in shown.splitlines()]
    assert ["args.token", '"***"', '[spiders."city_*"]'] in rows
    assert ["enabled", "false", "[spiders.city_closed]"] in rows


@pytest.mark.slow
def test_a_schedule_takes_globs_and_a_time_limit(cities):
    schedule = {"command": "run", "spiders": ["city_*", "gone"], "time_limit": "1h"}
    cities.config["schedules"] = {"nightly": schedule | {"cron": "* * * * * *"}}
    runs = Store(cities.redis, cities.name).runs
    wait_for(lambda: once(cities) is not None and runs.latest())
    limits = {run.spider: run.time_limit for run in runs.latest()}
    assert limits == dict.fromkeys(["city_a", "city_b", "gone"], 3600)


@pytest.mark.slow
def test_errors_are_counted_as_under_scrapy_crawl(cities, site):
    pages = {"/raise": Reply("raise"), "/log": Reply("log"), "/500": Reply(status=500)}
    site.routes = {"/0": links(*pages, "/404"), **pages}
    cities.scrapy_crawl("city_a", "-a", f"url={site.seed}", "--logfile=crawl.log")
    assert "'log_count/ERROR': 3," in (cities.copy / "crawl.log").read_text()
    cities.config["defaults"] = {"expect": {"max_failed": 1}}
    cities.config["spiders"]["city_*"] |= {"expect": NO_ERRORS, "share": True}
    cities.run("run", "city_a", "--detach")
    cities.run("run", "city_b", "--workers=2", exit=5)
    cities.run("wait", "city_a", exit=5)
    shared, lone = cities.json("runs")["runs"]
    for run in (lone, shared):
        assert check_of(run, "stats.log_count/ERROR.max") == (False, 3)
    assert "log_count/ERROR.max" in cities.run("runs", "--run=last", exit=None).stdout


@pytest.mark.slow
def test_items_within_outlives_the_runs_that_are_pruned(cities, site):
    def night(within, *args, exit=0):
        cities.config["spiders"]["city_*"] |= {"keep_runs": 1, "expect": {"items_within": within}}
        [run] = cities.json("run", "city_a", "-o", "out.jsonl", *args, exit=exit)["runs"]
        return run

    def let_a_second_pass():
        since = store.now()
        wait_for(lambda: store.now() > since + 1)

    store = Store(cities.redis, cities.name)
    site.routes["/0"] = Reply("")
    assert check_of(night("1s"), "items_within") == (True, 0)
    let_a_second_pass()
    site.routes["/0"] = links()
    found = night("1s")
    site.routes["/0"] = Reply("")
    night("1h")
    assert found["id"] not in store.runs.ids()
    assert store.series.empty_since("city_a") >= found["started_at"]
    let_a_second_pass()
    assert check_of(night("1s", exit=5), "items_within")[0] is False
    assert check_of(night("1s", "-a", "day=2", exit=5), "items_within")[0] is False


def is_overtime(run):
    return (run["outcome"], run["attempts"], "time limit of" in run["detail"]) == (
        "failed",
        1,
        True,
    )


@pytest.mark.slow
def test_a_time_limit_ends_hung_and_frozen_workers_and_keeps_the_good_file(cities, site):
    fleet = Fleet.load(cities.inventory)
    fleet.run("city_a", output="deaf.jsonl", time_limit=3600).check()
    good = (cities.folder / "deaf.jsonl").read_text()
    cities.config["spiders"]["city_*"] |= {"time_limit": "8s", "share": True}
    site.routes["/frozen"] = links("/held")
    site.hold("/held")
    frozen = cities.spawn("run", "city_b", "-a", f"url={site.url}/frozen", "--workers=2")

    def pids():
        jobs = (job for host in "ab" for job in cities.jobs(host))
        return [job["pid"] for job in jobs if job["spider"] == "city_b"]

    wait_for(lambda: site.waiting or frozen.poll() is not None)
    for pid in pids():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGSTOP)
    options = ("-a", "then=deaf", "-o", "deaf.jsonl", "--retries=2", "--time-limit=5s")
    [run] = cities.json("run", "city_a", *options, exit=1)["runs"]
    assert run["detail"] == "It reached its time limit of 5s."
    assert frozen.wait(90) == 1
    assert all(map(is_overtime, [run, *cities.json("runs", "city_b")["runs"]]))
    assert (cities.folder / "deaf.jsonl").read_text() == good
    wait_for(lambda: not cities.pids("a", "b"))


@pytest.mark.slow
def test_a_time_limit_holds_with_nobody_watching(cities, site):
    site.hold("/slow")
    cities.config["spiders"]["city_a"] = {"args": {"then": "stuck"}}
    cities.config["spiders"]["city_b"] = {"args": {"url": f"{site.url}/slow"}}
    cities.run("run", "city_*", "--time-limit=3s", "--retries=1", "--detach")
    jobs = Store(cities.redis, cities.name).jobs

    def have_been_scheduled():
        cities.run("wait", "city_a", "--timeout=0", exit=None)
        return len(jobs.history()) >= 2

    wait_for(have_been_scheduled)
    wait_for(lambda: not any(cities.jobs(h, s) for h in "ab" for s in ("pending", "running")))
    assert list(map(is_overtime, cities.json("runs")["runs"])) == [True, True]
