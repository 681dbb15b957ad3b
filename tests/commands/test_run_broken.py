"""`fleet run --broken`: the broken runs again, just as they were."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from fleet import FleetError
from fleet.commands.runs import broken_runs
from fleet.control.loop import Rounds
from fleet.runs.queue import submit
from fleet.runs.record import has_seeds
from fleet.runs.repeat import plan_repeats
from fleet.seeds import Spool
from fleet.store.project.runs import Output
from tests.commands.test_dates import Nights
from tests.support.dashboard import fleet_of, record_run
from tests.support.databases import PASSWORD, Postgresql, running
from tests.support.waiting import wait_for
from tests.support.web import Reply


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_repeat_has_its_old_dates_and_file_and_takes_the_run_off_the_list(
    plain, site, monkeypatch
):
    plain.config["spiders"]["walk"] = {"args": {"since": "{last_success}"}}
    nights = Nights(plain, monkeypatch)
    options = {"args": {"url": site.seed, "to": "{date}"}, "output": "{spider}/{date}.jsonl"}
    options |= {"settings": {"DEPTH_LIMIT": 3}, "max_pages": 9, "retries": 1, "priority": 2}
    options |= {"time_limit": "1h", "hosts": "b", "fields": "url"}
    old = nights.end(nights.queue(1, **options), outcome="failed", attempts=0)
    record_run(plain, 2, "touchy", outcome="failed")
    record_run(plain, 1, "touchy")

    [queued] = plain.json("run", "--broken", "--detach")["runs"]
    assert queued["args"] == {"url": site.seed, "to": nights.day(1), "since": nights.day(0)}
    ran = plain.json("run", "--broken", "wa*")
    assert (ran["joined"], [run["id"] for run in ran["runs"]]) == (1, [queued["id"]])
    assert json.loads(Path(f"walk/{nights.day(1)}.jsonl").read_text()) == {"url": site.seed}
    new = nights.runs.find(queued["id"])
    for name in ("settings", "max_pages", "retries", "priority", "time_limit", "hosts"):
        assert getattr(new, name) == getattr(old, name) != getattr(type(old), name, None)

    assert plain.json("runs", "--broken", exit=None)["runs"] == []
    assert "No run is broken" in plain.run("run", "--broken").stdout
    assert nights.fleet.run("walk", broken=True).check().runs == []
    # It was repeated a month later, and has only its own night's data.
    assert nights.queue(30, **options).args["since"] == nights.day(1)


def test_an_output_that_can_still_be_written_needs_no_second_crawl(plain, site):
    fleet, command = fleet_of(plain), ("run", "walk", "-a", f"url={site.seed}", "-o", "a.jsonl")
    [queued] = plain.json(*command, "--detach")["runs"]
    runs = fleet.store.runs
    wait_for(lambda: Rounds(fleet).take() or not runs.find(queued["id"]).is_going, timeout=60)
    runs.update(queued["id"], lambda run: replace(run, ended_at=run.ended_at - 3600))
    assert "has now written its items" in plain.run("run", "--broken").stderr
    assert (json.loads(Path("a.jsonl").read_text()), site.hits["/0"]) == ({"url": site.seed}, 1)


def test_a_repeat_follows_a_format_that_was_corrected_in_the_inventory(plain, monkeypatch):
    plain.config["spiders"]["walk"] = {"args": {"since": "{date-1d:%d/%m}"}}
    nights = Nights(plain, monkeypatch)
    nights.end(nights.queue(1), outcome="failed")
    plain.config["spiders"]["walk"] = {"args": {"since": "{date-1d}"}}
    [run] = plain.json("run", "--broken", "--detach")["runs"]
    assert run["args"] == {"since": nights.day(0)}


@pytest.mark.slow
def test_a_repeat_has_the_start_urls_of_a_file_that_is_gone(lab, site):
    Path("seeds.txt").write_text(site.seed)
    site.routes["/0"] = Reply(status=404)
    lab.run("run", "tree", "--file", "seeds.txt", "-o", "tree.jsonl", exit=1)
    Path("seeds.txt").unlink()
    lab.run("run", "--broken", exit=1)
    store = fleet_of(lab).store
    assert [has_seeds(store, run) for run in store.runs.latest()] == [True, False]
    del site.routes["/0"]
    lab.run("run", "--broken", "tree")
    assert json.loads(Path("tree.jsonl").read_text())["url"] == site.seed
    assert not lab.redis.keys("*:seeds")


def test_a_run_that_cannot_be_repeated_is_named_and_holds_up_no_other(plain, tmp_path):
    (tmp_path / "file").touch()
    failed = {"outcome": "failed"}
    elsewhere = Output(f"{tmp_path}/file/a.csv", step="closed")
    left_out = {
        record_run(plain, 5, "closures", hosts=["old"], **failed): "--host",
        record_run(plain, 4, "touchy", kind="start", **failed): "fleet start touchy",
        record_run(plain, 3, "ordered", seeded_from="gone", **failed): "no longer in Redis",
        record_run(plain, 2, "queryless", output=elsewhere, **failed): "file/a.csv",
    }
    assert "no longer in Redis" in plain.run("run", "--broken", "ordered", exit=2).stderr
    record_run(plain, 1, "walk", workers=1, asked_workers=3, why_alone="Mended since.", **failed)
    ran = fleet_of(plain).run(broken=True, detach=True)
    assert (ran.exit, [run.spider for run in ran.runs]) == (3, ["walk"])
    assert fleet_of(plain).store.runs.find(ran.runs[0].id).workers == 3
    assert [each.subject for each in ran.not_repeated] == list(left_out)
    assert all(left_out[each.subject] in str(each) for each in ran.not_repeated)
    with pytest.raises(FleetError, match="is not repeated"):
        ran.check()


@pytest.mark.slow
def test_a_password_that_was_not_stored_is_given_again(plain, site):
    with running(Postgresql) as database:
        site.routes["/0"] = Reply(status=404)
        plain.run("run", "walk", "-a", f"url={site.seed}", "-o", database.url, "--key=url", exit=1)
        del site.routes["/0"]
        assert "Add -o with that" in plain.run("run", "--broken", exit=2).stderr
        other = plain.run("run", "--broken", "-o", database.url + "2", exit=2)
        assert "No broken run needs" in other.stderr and PASSWORD not in other.output
        [run] = plain.json("run", "--broken", "-o", database.url)["runs"]
        assert (run["key"], [row["url"] for row in database.rows("walk")]) == ("url", [site.seed])
        assert PASSWORD not in fleet_of(plain).store.runs.find(run["id"]).dump()


def test_rows_that_a_database_would_get_twice_need_append(plain, tmp_path):
    def failed(spider, written, **how):
        to = f"sqlite:///{tmp_path}/a.db"
        output = Output(to, step="closed", written=written and to, **how)
        return record_run(plain, 1, spider, outcome="failed", items=3, output=output)

    unkeyed = failed("walk", True)
    failed("touchy", True, key="url"), failed("ordered", None)
    ran = plain.json("run", "--broken", "--detach", exit=3)
    assert [run["spider"] for run in ran["runs"]] == ["touchy", "ordered"]
    assert [(each["subject"], "--append" in each["fix"]) for each in ran["not_repeated"]] == [
        (unkeyed, True)
    ]
    [run] = plain.json("run", "--broken", "walk", "--append", "--detach")["runs"]
    assert run["output"].endswith("a.db")


def test_two_commands_that_plan_at_once_repeat_a_run_once(plain):
    fleet = fleet_of(plain)
    for spider in ("walk", "touchy"):
        record_run(plain, 1, spider, outcome="failed")
    some, every = (
        plan_repeats(fleet, broken_runs(fleet, spider), Output(""), attended=False)[0]
        for spider in ("walk", None)
    )
    queued = [submit(fleet, runs, Spool(is_raw=False), attended=False) for runs in (some, every)]
    assert ([each.joined for each in queued], len(fleet.store.runs.going())) == ([0, 1], 2)


def test_options_that_would_change_the_runs_are_refused(plain):
    for options in (("-a", "a=1"), ("--workers", 2), ("-o", "a.csv"), ("--url", "http://a.test")):
        assert "that it had" in plain.run("run", "--broken", *options, exit=2).stderr
    assert "Did you mean 'walk'" in plain.run("run", "--broken", "wakl", exit=2).stderr
