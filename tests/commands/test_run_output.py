"""`fleet run -o` writes what `scrapy crawl -o` writes, and destroys no file that no run wrote."""

import codecs
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from fleet import Fleet
from fleet.control.loop import Rounds
from fleet.errors import FleetError
from fleet.outputs.disk import move
from tests.commands.test_run import last, names_in, urls_in, walk
from tests.commands.test_supervisor import come_due, once
from tests.support.item_rig import read
from tests.support.servers import HOST_PYTHON, host_scrapy_is_at_least
from tests.support.waiting import wait_for
from tests.support.web import Reply

FORMATS = ("csv", "jsonl", "json")
slow = pytest.mark.slow


@pytest.fixture
def plain(plain, monkeypatch):
    monkeypatch.chdir(plain.folder)
    monkeypatch.setenv("XDG_STATE_HOME", str(plain.folder / "state"))
    return plain


def both_files(rig, spider, *options, formats=FORMATS):
    """By format: what fleet wrote, and what Scrapy did. None is no file."""
    feeds = [f"-o{rig.folder}/scrapy.{each}" for each in formats]
    command = [HOST_PYTHON, "-m", "scrapy", "crawl", spider, *feeds, *options]
    subprocess.run(command, cwd=rig.project, capture_output=True, check=True, timeout=120)
    rig.run("run", spider, "--each", f"to={','.join(formats)}", "-o", "fleet.{to}", *options)
    files = {each: (Path(f"fleet.{each}"), Path(f"scrapy.{each}")) for each in formats}
    return {
        each: tuple(file.read_bytes() if file.exists() else None for file in pair)
        for each, pair in files.items()
    }


def assert_same(files):
    for suffix, (ours, theirs) in files.items():
        assert ours == theirs + b"\n" * (suffix == "json")


def test_each_kind_of_item_is_written_as_scrapy_writes_it(kinds):
    files = both_files(kinds, "kinds")
    assert_same(files)
    assert b'"12.50"' in files["jsonl"][0]
    assert "would be empty" in kinds.run("items", "kinds", "-o", "again.csv", exit=2).stderr
    assert not Path("again.csv").exists()


def test_a_table_has_the_types_that_the_spider_gave(kinds):
    renamed = {"day": "Day", "seen": "seen", "exact": "exact", "price": "price", "tags": "tags"}
    kinds.run("run", "kinds", "-s", f"FEED_EXPORT_FIELDS={json.dumps(renamed)}", "-o", "a.parquet")
    assert read(Path("a.parquet"))[0] == {
        "Day": date(2026, 3, 1),
        "seen": datetime(2026, 3, 1, 2, 30),
        "exact": Decimal("-1.10"),
        "price": "12.50",
        "tags": ["a", "b c"],
    }


@slow
def test_a_table_has_only_the_rows_of_the_last_attempt(plain, site, monkeypatch):
    site.grow(3)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "xlsxwriter", None)
        patch.delitem(sys.modules, "fleet.outputs.xlsx", raising=False)
        assert "needs xlsxwriter" in plain.run(*walk(site), "-o", "a.xlsx", exit=2).stderr
    assert not plain.json("runs")["runs"]

    site.hold("/2")
    command = plain.spawn(*walk(site), "--retries", 1, "-o", "a.parquet")
    wait_for(lambda: any(file.stat().st_size for file in plain.folder.glob("..a.*-rows")))
    assert not Path("a.parquet").exists()
    plain.kill_workers(*last(plain)["hosts"])
    site.release()
    assert command.wait(60) == 0
    assert sorted(row["url"] for row in read(Path("a.parquet"))) == site.pages
    assert [file.name for file in plain.folder.glob("*a.parquet*")] == ["a.parquet"]


def test_a_field_that_is_left_out_is_never_published(kinds):
    assert_same(both_files(kinds, "picked"))

    kinds.run("run", "picked", "-s", "FEED_EXPORT_FIELDS=title,cost")
    items = ("items", "picked", "--run", "last")
    assert list(json.loads(kinds.run(*items).stdout.splitlines()[0])) == ["title", "cost"]
    kinds.run(*items, "-o", "a.csv", "--fields", "price")
    assert read(Path("a.csv"))[0] == {"price": "12.50"}
    assert "not among FEED_EXPORT_FIELDS" in kinds.run(*items, "--key", "day", exit=2).stderr
    assert "discards that" in kinds.run(*items, "--drain", "-o", "a.jsonl", exit=2).stderr
    kinds.run(*items, "--drain", "-o", "a.jsonl", "--yes")
    assert {name for row in read(Path("a.jsonl")) for name in row} == {"title", "cost"}


@slow
def test_settings_from_the_command_line(kinds):
    settings = ["FEED_EXPORT_FIELDS=title,missing,price", "FEED_EXPORT_ENCODING=cp1252"]
    assert_same(both_files(kinds, "kinds", *(f"-s{each}" for each in settings)))


@slow
def test_settings_from_the_project_hold_for_a_shared_run_with_a_redis_pipeline(kinds):
    kinds.append("kinds/settings.py", "FEED_EXPORT_FIELDS = ['price', 'seen']")
    kinds.append("kinds/settings.py", "FEED_EXPORT_INDENT = None")
    kinds.append("kinds/settings.py", f"REDIS_URL = {kinds.redis_url!r}")
    kinds.append(
        "kinds/settings.py", "ITEM_PIPELINES = {'scrapy_redis.pipelines.RedisPipeline': 1}"
    )
    kinds.run("deploy")
    assert_same(files := both_files(kinds, "kinds"))
    kinds.run("run", "kinds", "--workers", 2, "-o", "shared.csv")
    assert Path("shared.csv").read_bytes() == files["csv"][1]
    kinds.run("run", "kinds", "--fields", "cost,title", "--key", "cost", "-o", "own.jsonl")
    assert [row["cost"] for row in read(Path("own.jsonl"))] == [900, None]


@slow
def test_a_byte_order_mark_comes_once(kinds):
    """Scrapy repeats it before each item of JSON, which no parser then reads."""
    encoding = "utf-8-sig"
    files = both_files(kinds, "kinds", f"-sFEED_EXPORT_ENCODING={encoding}")
    assert files["csv"][0] == files["csv"][1]
    text = files["jsonl"][1].decode(encoding).replace("\ufeff", "")
    assert files["jsonl"][0] == text.encode(encoding)
    assert json.loads(files["json"][0]) == list(map(json.loads, text.splitlines()))


@slow
def test_nested_values_are_json_and_odd_ones_are_text(kinds):
    files = both_files(kinds, "nested")
    del files["csv"]
    assert_same(files)
    [row], [item] = read(Path("fleet.csv")), read(Path("scrapy.jsonl"))
    if host_scrapy_is_at_least("2.20"):  # It joins a set's texts, as it does a list's.
        assert [row.pop("set")] == [read(Path("scrapy.csv"))[0]["set"]] == item.pop("set")
    assert {name: json.loads(cell) for name, cell in row.items()} == item

    assert kinds.json("run", "odd", "-o", "odd.jsonl")["runs"][0]["failed"] == 0
    assert read(Path("odd.jsonl")) == [
        {"body": "é", "headers": {"Server": ["x"]}},
        {"Server": ["x"], "2026-03-01": {"cost": {"(1, 2)": 3}}},
    ]


@slow
def test_a_row_that_a_serializer_refuses_is_missing_and_its_page_is_listed(kinds):
    ours, theirs = both_files(kinds, "unpriced", formats=["jsonl"])["jsonl"]
    assert sorted(ours.splitlines()) == sorted(theirs.splitlines())
    [reason] = kinds.json("failed", "--run", "last")["reasons"]
    assert (reason["reason"], reason["count"]) == ("serializer raised TypeError", 1)


@slow
def test_no_items(kinds):
    files = both_files(kinds, "empty", "-sFEED_STORE_EMPTY=0", formats=["csv"])
    assert files == {"csv": (None, None)}
    files = both_files(kinds, "empty", "-sFEED_STORE_EMPTY=1", "-sFEED_EXPORT_FIELDS=title")
    assert list(map(json.loads, files.pop("json"))) == [[], []]
    assert_same(files)


@slow
@pytest.mark.parametrize(
    ("setting", "options"),
    [
        ('FEED_EXPORTERS={"csv": "kinds.spiders.Semicolons"}', []),
        ("FEED_EXPORT_BATCH_ITEM_COUNT=2", ["--workers", 2]),
        ("FEED_EXPORT_ENCODING=utf-9", []),
        ("FEED_EXPORT_FIELDS=title", ["--key", "cost"]),
    ],
)
def test_a_setting_that_cannot_be_followed_fails_before_the_first_page(kinds, setting, options):
    [run] = kinds.json("run", "kinds", "-s", setting, "-o", "a.csv", *options, exit=1)["runs"]
    assert setting.partition("=")[0] in run["detail"]
    assert (run["pages"], run["is_written"], list(Path().glob("*a.csv*"))) == (0, True, [])


def test_a_file_is_replaced_only_if_a_run_wrote_it(plain, site):
    plain.config["project"]["keep_runs"] = 1
    site.grow(2)
    file, command = Path("a.jsonl"), (*walk(site), "-o", "a.jsonl")
    file.write_text('{"url": "history"}\n')
    said = " ".join(plain.run(*command, exit=2).stderr.split())
    assert "--overwrite" in said
    assert "--append" in said
    assert (urls_in(file), site.requests) == (["history"], [])

    [first] = plain.json(*command, "--overwrite")["runs"]
    assert urls_in(file) == site.pages
    plain.run("reset", "--run", first["id"], "--yes")
    os.utime(file, (0, 0))  # As after a checkout.
    plain.run(*command, "--detach")

    file.write_text(edited := file.read_text() + '{"url": "added meanwhile"}\n')
    assert "Move it away" in plain.run("wait", "--run", "last", exit=1).stderr
    assert file.read_text() == edited
    file.unlink()
    plain.run("wait", "--run", "last")
    assert urls_in(file) == site.pages


@slow
def test_a_file_that_only_a_runs_record_tells_of_is_known_after_pruning(plain, site):
    """That is all that an earlier fleet kept."""
    site.grow(2)
    for name in ("kept.csv", "pruned.csv"):
        plain.run(*walk(site), "-o", name)
    plain.redis.delete(*plain.redis.keys("*:written:*"))
    plain.run("reset", "--run", "last", "--yes")
    for name in ("pruned.csv", "kept.csv"):
        plain.run(*walk(site), "-o", name)


def test_only_a_good_run_appends(plain, site):
    site.grow(3)
    file, command = Path("a.csv"), (*walk(site), "-o", "a.csv", "--append")
    file.write_bytes(history := codecs.BOM_UTF8 + b"note,url\r\nold,history\r\n")
    plain.config["spiders"]["walk"] = {"expect": {"min_items": 10}}
    site.routes["/1"] = Reply(status=404)
    [run] = plain.json(*command, exit=5)["runs"]
    assert file.read_bytes() == history

    plain.run("runs", "--accept", run["id"])
    assert file.read_bytes().startswith(history)
    assert len(urls_in(file)) == 3
    del plain.config["spiders"]["walk"], site.routes["/1"]
    plain.run("retry", "--run", run["id"])
    plain.run("wait", "--run", run["id"])
    assert urls_in(file) == sorted(["history", *site.pages])
    assert not {name for name in names_in(".") if "a.csv" in name} - {"a.csv"}
    assert "--append" in plain.run(*command[:-1], exit=2).stderr

    Path("twice.json").write_text('[\n{"a": 1}\n][\n{"a": 1}\n]')
    said = plain.run(*walk(site), "-o", "twice.json", "--append", exit=1).stderr
    assert "Cannot add to" in said
    assert last(plain)["id"] == run["id"]


@slow
@pytest.mark.parametrize("step", ["fleet.outputs.disk.move", "fleet.outputs.file.File.release"])
def test_rows_are_appended_once_though_that_is_cut_short(plain, site, step):
    def fail(*args):
        if len(args) == 1 or args[1].name == "a.json":
            raise FleetError("Cut short.")
        return move(*args)

    site.grow(2)
    Path("a.json").write_text('[{"url": "history"}]')
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(step, fail)
        plain.run(*walk(site), "-o", "a.json", "--append", exit=1)
    plain.run("wait", "--run", "last")
    assert sorted(row["url"] for row in read(Path("a.json"))) == sorted(["history", *site.pages])


@slow
def test_a_schedule_appends(plain, site):
    site.grow(2)
    Path("a.jsonl").write_text('{"url": "history"}\n')
    cron = time.strftime("%M %H * * *", time.gmtime(time.time() - 120))
    schedule = {"command": "run", "spider": "walk", "args": {"url": site.seed}, "cron": cron}
    plain.config["schedules"] = {"daily": schedule | {"output": "a.jsonl"}}
    once(plain)
    come_due(plain)
    assert once(plain) == ["schedule_failed"]
    plain.config["schedules"]["daily"]["append"] = True
    come_due(plain)
    wait_for(lambda: once(plain) is not None and last(plain)["is_written"])
    assert urls_in(Path("a.jsonl")) == sorted(["history", *site.pages])


@pytest.mark.parametrize("change", ["hours", pytest.param("release", marks=slow)])
def test_last_nights_run_is_finished_and_not_joined(plain, site, change):
    site.grow(2)
    command = (*walk(site), "-o", "{run}.jsonl" if change == "hours" else "a.jsonl")
    [old] = plain.json(*command, "--detach")["runs"]
    fleet = Fleet.load(plain.inventory)
    wait_for(lambda: Rounds(fleet).take() or not fleet.store.runs.going())
    if change == "hours":
        fleet.store.runs.update(old["id"], lambda run: replace(run, ended_at=run.ended_at - 3700))
    else:
        plain.append("plain/settings.py", "RETRY_TIMES = 1")
        plain.run("deploy")
    pages = site.pages
    site.grow(3)
    tonight = plain.json(*command)
    assert (tonight["joined"], urls_in(Path(tonight["runs"][0]["output"]))) == (0, site.pages)
    [old] = plain.json("runs", "--run", old["id"])["runs"]
    assert old["is_written"]
    assert urls_in(Path(old["output"])) == (pages if change == "hours" else site.pages)


@slow
def test_last_months_run_is_not_joined_though_its_jobs_are_forgotten(plain, site):
    site.grow(2)
    command = (*walk(site), "-o", "a.jsonl")
    plain.run(*command, "--detach")
    fleet = Fleet.load(plain.inventory)
    Rounds(fleet).take()
    [slots] = plain.redis.keys("*:seats:*")
    [job] = plain.redis.zrange(slots, 0, -1)

    def has_finished():
        jobs = plain.json("jobs")["jobs"]
        return any(each["id"] in job.decode() and each["state"] == "finished" for each in jobs)

    wait_for(has_finished)
    plain.redis.zincrby(slots, -30 * 86_400, job)
    plain.redis.delete(*plain.redis.keys("*:job:*"))
    site.grow(3)
    assert plain.json(*command)["joined"] == 0
    assert urls_in(Path("a.jsonl")) == site.pages


@slow
def test_a_detached_run_whose_machine_went_away_says_how_to_get_its_items(plain, site, monkeypatch):
    site.grow(2)
    plain.run(*walk(site), "--detach", "-o", "ci/a.jsonl")
    shutil.rmtree("ci")
    wait_for(lambda: once(plain) is not None and last(plain)["outcome"] == "done")
    monkeypatch.setattr("fleet.runs.broken.UNWRITTEN_SECONDS", 0)
    wait_for(lambda: "runs_ended" in once(plain))
    [run] = plain.json("runs", "--broken")["runs"]
    # As if its command had moved one to the hidden file before the machine went away.
    [items] = plain.redis.keys(f"*{run['id']}*:items")
    moved = plain.redis.lpop(items)
    partly = plain.run("items", "--run", run["id"], "-o", "part.jsonl")
    assert f"1 of its {run['items']} items are only in the hidden file" in partly.stderr
    assert plain.json("runs", "--broken")["runs"] == [run]
    plain.redis.lpush(items, moved)

    plain.run(*run["reason"].split("`")[1].replace("FILE", "a.jsonl").split()[1:])
    assert urls_in(Path("a.jsonl")) == sorted(site.pages)
    assert plain.json("runs", "--broken")["runs"] == []
