"""Dates in arguments and outputs, from night to night."""

import json
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from fleet.commands.runs import accept
from fleet.crawls.view import view_of
from fleet.jobs.snapshot import take_snapshot
from fleet.names import fingerprint
from fleet.runs.record import forget_run, like, schedule_of, wrap_up
from fleet.store import Store
from fleet.store.project.runs import Check, Output
from fleet.store.project.series import Baseline
from fleet.store.project.supervision import ScheduleState
from fleet.supervisor.schedules import _queue_runs
from tests.commands.test_supervisor import come_due, once
from tests.support.dashboard import fleet_of, record_run
from tests.support.site import links
from tests.support.web import Reply

MISSED = [Check("min_items", False, 5, 1)]


@pytest.fixture
def plain(plain, monkeypatch):
    """Files are written to its folder."""
    monkeypatch.chdir(plain.folder)
    monkeypatch.setenv("XDG_STATE_HOME", str(plain.folder / "state"))
    return plain


@pytest.fixture
def site(web):
    """It has one page, whatever the query."""
    server = web(lambda _: Reply("<html>"))
    server.seed = f"{server.url}/0"
    return server


class Nights:
    """Queues runs as if on one of the last 30 days, and ends them without a crawl."""

    def __init__(self, rig, monkeypatch):
        self.fleet, self._patch = fleet_of(rig), monkeypatch
        self.runs = self.fleet.store.runs
        self._zero = datetime.now().replace(hour=12) - timedelta(30)

    def day(self, number):
        return f"{self._zero + timedelta(number):%Y-%m-%d}"

    def queue(self, number, spider="walk", **options):
        now = (self._zero + timedelta(number)).timestamp()
        self._zero += timedelta(seconds=0.01)
        with self._patch.context() as patch:
            patch.setattr(Store, "now", lambda _: now)
            [run] = self.fleet.run(spider, detach=True, **options).runs
        return self.runs.find(run.id)

    def end(self, run, **values):
        ended = {"outcome": "done", "attempts": 1, "pages": 1, "ended_at": run.created_at}
        run = self.runs.change(run, lambda latest: replace(latest, **ended | values))
        wrap_up(self.fleet, run)
        return run


def day_of(run, days=0):
    return datetime.fromisoformat(run.dated_at) + timedelta(days)


def test_a_spider_gets_its_dates_and_its_output_is_named_by_them(plain, site):
    plain.config["spiders"]["wal*"] = {"args": {"url": site.seed + "?since={last_success}"}}
    command = "run", "walk", "-a", 'q={"a": {"b": 1}}', "--each", "to={date:%d.%m}"
    command += "-o", "{date-1w:%Y/%m}/{to}.jsonl"
    runs = fleet_of(plain).store.runs
    [shown] = plain.json(*command)["runs"]
    first = runs.find(shown["id"])
    url, to = f"{site.seed}?since={day_of(first, -1):%F}", f"{day_of(first):%d.%m}"
    assert shown["args"] == {"url": url, "q": '{"a": {"b": 1}}', "to": to}
    assert json.loads(Path(f"{day_of(first, -7):%Y/%m}/{to}.jsonl").read_text())["url"] == url

    [second] = plain.json(*command, "--detach")["runs"]
    assert second["args"]["url"] == f"{site.seed}?since={day_of(first):%F}"
    assert fleet_of(plain).store.series.baseline(like(runs.find(second["id"]))).id == first.id
    assert "{date-1x} is not" in plain.run("run", "walk", "-a", "a={date-1x}", exit=2).stderr
    assert "{date-1x} is not" in plain.run("run", "walk", "-o", "{date-1x}.csv", exit=2).stderr


def test_no_night_is_skipped(plain, monkeypatch):
    plain.config["spiders"]["walk"] = {"args": {"since": "{last_success}"}}
    nights = Nights(plain, monkeypatch)

    def night(number, since, **ending):
        run = nights.queue(number)
        assert run.args == {"since": nights.day(since)}
        return nights.end(run, **ending)

    night(1, 0, outcome="failed")
    forget_run(nights.fleet, night(2, 0))
    early = night(4, 2, checks=MISSED)
    night(5, 2, outcome="page limit")
    night(6, 2, close_reason="closespider_timeout")
    night(7, 2, pages=0)
    night(8, 2, may_lack_rows=["Pipeline"])
    night(9, 2, output=Output("sqlite:///a.db", step="closed", refused=1))
    night(10, 2, seeded_from="others")
    accept(nights.fleet, night(11, 2, checks=MISSED))
    accept(nights.fleet, early)
    night(12, 11, output=Output("/gone/a.jsonl"))
    night(13, 11)


@pytest.mark.slow
def test_a_good_run_moves_the_date_and_the_days_file_loses_nothing(plain, web):
    pages = {"/0": links("/1", "/404"), "/1": Reply("close")}
    url = web(lambda request: pages.get(request.path, Reply(status=404))).url
    plain.config["spiders"]["touchy"] = {"args": {"since": "{last_success|2020-01-01}"}}

    def night(*options):
        command = "run", "touchy", "-a", f"url={url}/0", "-o", "{date:%%}.jsonl", *options
        [run] = plain.json(*command)["runs"]
        return run["args"]["since"], run["items"], len(Path("%.jsonl").read_text().splitlines())

    assert night("-s", "CLOSESPIDER_ITEMCOUNT=1")[0] == "2020-01-01"
    assert night() == ("2020-01-01", 2, 2)  # The spider raises CloseSpider.
    since, items, rows = night()
    assert since > "2020-01-01" and (items, rows) == (2, 4)


def test_a_good_run_of_an_earlier_fleet_is_the_last_success(plain, monkeypatch):
    plain.config["spiders"]["walk"] = {"args": {"since": "{last_success|2020-01-01}"}}
    nights = Nights(plain, monkeypatch)
    old = nights.runs.find(record_run(plain, 40, "walk", args={"a": "1"}))
    nights.fleet.store.series.save_baseline(
        fingerprint(["walk", {"a": "1"}])[:16], Baseline(old.id, 10)
    )
    first = nights.end(nights.queue(1, args={"a": 1}), outcome="failed")
    plain.redis.delete(f"fleet:plain:run:{old.id}")
    assert first.args["since"] == f"{datetime.fromtimestamp(old.created_at):%F}"
    assert nights.queue(2, args={"a": 1}).args == first.args
    assert nights.queue(2, args={"a": 2}).args["since"] == "2020-01-01"


def test_tomorrows_command_joins_only_a_run_with_its_dates(plain, monkeypatch):
    nights = Nights(plain, monkeypatch)
    for options, is_joined in [
        ({"args": {"since": "{date-1d:%F %T}"}}, False),
        ({"output": "{date}.jsonl"}, False),
        ({"args": {"since": "{last_success}"}}, True),
        ({"output": "{time}.jsonl"}, True),
    ]:
        first = nights.queue(1, **options)
        assert nights.queue(1.1, **options).id == first.id
        assert (nights.queue(2, **options).id == first.id) is is_joined


def test_a_schedule_leaves_out_a_run_that_is_still_going_only_if_no_day_is_lost(plain):
    def left_out(name, **keys):
        daily = {"command": "run", "spider": "walk", "cron": "@daily"}
        plain.config["schedules"] = {name: daily | keys}
        fleet, now = fleet_of(plain), time.time()
        for due in (now - 86_400, now, now):
            state = _queue_runs(fleet, fleet.inventory.schedules[name], ScheduleState(due=due))
        made = [run for run in fleet.store.runs.latest() if schedule_of(run) == name]
        assert (len(made), "time: walk" in state.detail) == (2 - state.left_out, state.left_out)
        return state.left_out

    assert left_out("a", output="{date}.jsonl") == 1
    assert left_out("b", args={"since": "{last_success}", "to": "{date}"}) == 1
    assert left_out("c", args={"day": "{date-1d}"}, output="c-{date}.jsonl") == 0
    assert left_out("d", args={"day": "{date-1d}"}, output="d.jsonl") == 1


def test_a_schedule_has_its_own_day_and_updates_rows(plain, site):
    # In one of the two, it is another day than in UTC.
    zone = ZoneInfo("Etc/GMT+12" if datetime.now(UTC).hour < 11 else "Pacific/Kiritimati")
    due = datetime.fromtimestamp(time.time() - 120, zone)
    daily = {"command": "run", "spider": "walk", "cron": f"{due:%M %H} * * *", "timezone": zone.key}
    daily |= {"args": {"url": site.seed, "at": "{date:%F %H:%M:%S}"}, "output": "sqlite:///a.db"}
    daily |= {"key": "url", "fields": ["url"], "table": "{spider}_{date:%Y}"}
    plain.config["schedules"] = {"daily": daily}
    once(plain)
    come_due(plain)
    assert once(plain) == ["schedule_started"]
    run = plain.json("wait", "walk")["run"]
    assert (run["args"]["at"], run["key"]) == (f"{due:%F %H:%M}:00", "url")
    assert fleet_of(plain).store.runs.find(run["id"]).output.fields == ["url"]
    with closing(sqlite3.connect("a.db")) as database:
        assert database.execute(f"select url from walk_{due:%Y}").fetchall() == [(site.seed,)]


def test_a_lasting_crawl_keeps_its_dates_until_it_is_done(lab, site, monkeypatch):
    lab.keep_hosts("a")
    lab.config["spiders"]["tree"] = {"args": {"since": "{date-1d}"}}
    fleet, real = fleet_of(lab), Store.now

    def given_to_a_worker():
        return view_of(take_snapshot(fleet, ()), "tree").spec_for(fleet.hosts[0]).args

    assert datetime.fromisoformat(given_to_a_worker()["since"])  # As in doctor's probe.
    start = "start", "tree", "-n", 0, "-a", "to={date}", "--url", site.seed
    lab.run(*start)
    run = fleet.store.runs.of_crawl("tree")
    first = {"since": f"{day_of(run, -1):%F}", "to": f"{day_of(run):%F}"}
    assert run.args == given_to_a_worker() == first

    monkeypatch.setattr(Store, "now", lambda store: real(store) + 3 * 86_400)
    assert given_to_a_worker() == first
    assert "Keeping the dates" in lab.run(*start).stderr
    assert given_to_a_worker() == first
    lab.run(*start, "--fresh")
    later = fleet.store.runs.of_crawl("tree")
    assert later.args == given_to_a_worker() and later.args["to"] > first["to"]
    assert like(later) == like(run)


@pytest.mark.slow
def test_a_schedule_gives_idle_workers_new_dates_and_a_restart_keeps_them(lab, site):
    lab.keep_hosts("a")
    args = {"at": "{date:%F %T}", "since": "{last_success:%F %T|2020-01-01}"}
    lab.run("start", "tree", "--url", site.seed, *(f"-a{n}={v}" for n, v in args.items()))
    lab.run("wait", "tree", "--timeout", 60)
    fleet = fleet_of(lab)
    [first] = take_snapshot(fleet).workers
    assert first.spec.args["since"] == "2020-01-01 00:00:00"
    lab.run("restart", "tree", "--all", "--observe", 0)
    assert [worker.spec.args for worker in take_snapshot(fleet).workers] == [first.spec.args]

    began = datetime.fromisoformat(fleet.store.runs.of_crawl("tree").dated_at).astimezone(UTC)
    due = datetime.fromtimestamp(time.time() - 120, UTC)
    daily = {"spider": "tree", "cron": f"{due:%M %H} * * *", "urls": [site.seed], "args": args}
    lab.config["schedules"] = {"daily": daily}
    once(lab)
    come_due(lab)
    assert "schedule_started" in once(lab)
    [worker] = take_snapshot(fleet).workers
    assert worker.spec.args == {"at": f"{due:%F %H:%M}:00", "since": f"{began:%F %T}"}


@pytest.mark.slow
def test_a_trial_gets_dates_even_in_a_secret_argument(plain, site, monkeypatch):
    monkeypatch.setenv("SITE_KEY", "key-of-the-site")
    url = site.seed + "?key=${SITE_KEY}&year={date:%Y}"
    plain.config["spiders"]["walk"] = {"args": {"url": url}}
    years = {datetime.now().year}
    [item] = plain.json("try", "walk")["items"]
    years.add(datetime.now().year)
    assert item["url"] in {f"{site.seed}?key=key-of-the-site&year={year}" for year in years}
