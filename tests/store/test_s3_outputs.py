"""`-o s3://`, on a real S3 server, for items that no crawl had to fetch."""

import json
import math
import subprocess
import sys
from contextlib import closing, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from threading import Event

import pytest

from fleet import Fleet
from fleet.commands.runs import accept
from fleet.control.loop import record_endings
from fleet.errors import FleetError, UsageError
from fleet.findings.table import Shown, of_inventory
from fleet.outputs.bucket import Bucket, Service
from fleet.outputs.formats import destination_of
from fleet.outputs.staging import Staging
from fleet.runs.output import check_outputs, resolved
from fleet.runs.record import prune
from fleet.runs.writer import OutputWriter
from fleet.store.crawl.items import ItemList
from fleet.store.project.run_records import Runs
from fleet.store.project.runs import Check, Output, Run
from tests.support import item_rig, s3_folder
from tests.support.item_rig import numbered, numbers
from tests.support.released import Released
from tests.support.s3 import S3

shop, folder = item_rig.shop, s3_folder.folder
MISSED = [Check("min_items", False, 5, 3)]
CHANGES = [(Bucket, "put"), (Bucket, "upload"), (Bucket, "delete")]
CHANGES += [(Runs, "save"), (ItemList, "release")]


class Night:
    """Runs that have ended, with three items in Redis that make two batches."""

    def __init__(self, rig, folder):
        self.rig, self.folder, self._ids = rig, folder, count()

    @property
    def fleet(self):
        return Fleet.load(self.rig.inventory)

    def run(self, name, items=None, how=None, **fields):
        items, fleet = numbered(3) if items is None else items, self.fleet
        output = Output(self.folder.url + name, attempt=1, **how or {})
        fields = {"outcome": "done", "attempts": 1, "items": len(items), "output": output} | fields
        run = Run(f"{next(self._ids):08x}", "shop", fleet.store.now(), **fields)
        check_outputs(fleet, [replace(run, attempts=0)], attended=False)
        destination_of(run, fleet.inventory).reserve()
        for item in items:
            self.rig.redis.rpush(fleet.store.names.crawl(run.crawl).items, json.dumps(item))
        return fleet.store.runs.save(run)

    def write(self, run):
        OutputWriter(self.fleet, run, {}, Event()).write()
        return self.fleet.store.runs.find(run.id)

    def stage(self, run):
        """Its writer dies just before it would publish."""
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(Staging, "read", lambda *_: sys.exit())
            self.write(run)
        return run

    def each_death(self, prepare, act):
        """Yields each run once it is finished, after `act` died just before its Nth change."""
        for last in count():
            self.folder.delete(*self.folder.names())
            run, steps, has_died = prepare(), count(), True

            def dying(method, steps=steps, last=last):
                return lambda *args: sys.exit() if next(steps) >= last else method(*args)

            with pytest.MonkeyPatch.context() as patch, suppress(SystemExit):
                for owner, name in CHANGES:
                    patch.setattr(owner, name, dying(getattr(owner, name)))
                act(run)
                has_died = False
            assert not act(run).owes_output
            yield run
            if not has_died:
                assert last > 5
                return


@pytest.fixture
def night(shop, folder, monkeypatch):
    monkeypatch.setattr("fleet.store.crawl.items.BATCH_ENTRIES", 2)
    shop.config["project"]["keep_runs"] = 1000
    return Night(shop, folder)


def test_each_item_is_appended_once_whatever_step_its_writer_dies_at(night, folder):
    def prepare():
        folder.put("a.json", b'[{"n": 9}]')
        return night.run("a.json", how={"append": True})

    for _ in night.each_death(prepare, night.write):
        assert (numbers(folder.rows("a.json")), folder.names()) == ([9, 0, 1, 2], ["a.json"])


@pytest.mark.slow
@pytest.mark.parametrize("append", [False, True])
def test_accepting_can_be_repeated(night, folder, append):
    def prepare():
        night.write(night.run("a.csv", numbered(1, 9)))
        run = night.write(night.run("a.csv", how={"append": append}, checks=MISSED))
        assert folder.names() == [f"_a.csv.rejected-{run.id}", "a.csv"]
        assert numbers(folder.rows("a.csv")) == [9]
        return run

    def act(run):
        accept(night.fleet, night.write(run))
        return night.write(run)

    for _ in night.each_death(prepare, act):
        assert numbers(folder.rows("a.csv")) == [9] * append + [0, 1, 2]
        assert folder.names() == ["a.csv"]


def test_only_a_good_run_replaces_the_object(night, folder):
    night.write(night.run("a.jsonl", numbered(1, 9)))
    failed = night.write(night.run("a.jsonl", outcome="failed"))
    rejected = night.write(night.run("a.jsonl", numbered(2), checks=MISSED))
    night.write(night.run("a.jsonl", [], outcome="failed"))
    aside = [f"_a.jsonl.partial-{failed.id}", f"_a.jsonl.rejected-{rejected.id}"]
    assert folder.names() == [*aside, "a.jsonl"]
    assert [numbers(folder.rows(name)) for name in folder.names()] == [[0, 1, 2], [0, 1], [9]]
    assert rejected.output.written == folder.url + aside[1]

    night.fleet.runs(accept=rejected.id).check()
    assert (numbers(folder.rows("a.jsonl")), folder.names()) == ([0, 1], [aside[0], "a.jsonl"])


def test_a_retried_run_leaves_a_later_runs_object(night, folder):
    retried = night.run("a.jsonl", was_reopened=True)
    night.write(night.run("a.jsonl", numbered(1, 9)))
    night.write(retried)
    assert folder.names() == [f"_a.jsonl.superseded-{retried.id}", "a.jsonl"]
    assert [numbers(folder.rows(name)) for name in folder.names()] == [[0, 1, 2], [9]]


def test_key_and_fields_apply_across_batches_and_appends(night, folder):
    how = {"key": "url", "fields": ["url", "n"], "append": True}
    night.write(night.run("a.csv.gz", [*numbered(3, padding=1), {"url": "/0", "n": 7}], how))
    night.write(night.run("a.csv.gz", numbered(2, 2), how))
    rows = folder.rows("a.csv.gz")
    assert (numbers(rows), list(rows[0])) == ([0, 1, 2, 3], ["url", "n"])


@pytest.mark.parametrize("name", ["a.parquet", pytest.param("a.xlsx", marks=pytest.mark.slow)])
def test_a_table_is_added_to_once_its_run_is_accepted(night, folder, name):
    night.write(night.run(name, [{"n": 9, "price": 1.5}]))
    items = [{"n": 0, "price": math.inf}, {"n": 1}, {"n": 2, "late": "=1+1"}]
    run = night.write(night.run(name, items, {"append": True}, checks=MISSED))
    night.fleet.runs(accept=run.id).check()
    rows = folder.rows(name)
    assert (numbers(rows), rows[3]["late"], folder.names()) == ([9, 0, 1, 2], "=1+1", [name])
    assert rows[1]["price"] == math.inf or name == "a.xlsx"  # A sheet has no such number.


def test_what_no_run_wrote_is_not_replaced(night, folder):
    folder.put("a.json", b"mine")
    with pytest.raises(UsageError, match="content that no run wrote"):
        night.run("a.json")
    with pytest.raises(FleetError, match=f"Cannot add to {folder.url}a.json"):
        night.run("a.json", how={"append": True})
    night.write(night.run("a.json", how={"overwrite": True}))
    night.write(night.run("a.json", numbered(1, 3), {"append": True}))
    with pytest.raises(UsageError, match="--overwrite"):  # It has the rows of two runs.
        night.run("a.json")

    run = night.run("b.json")
    folder.put("b.json", b"mine")
    with pytest.raises(FleetError, match="Move it away"):
        night.write(run)
    assert folder.get("b.json") == b"mine"
    folder.delete("b.json")
    night.write(run)
    assert numbers(folder.rows("b.json")) == [0, 1, 2]


def test_an_abandoned_attempts_rows_are_left_out_even_if_they_arrive_late(night, folder):
    run = night.stage(night.run("a.jsonl", numbered(3, 7)))
    late = {name: folder.get(name) for name in folder.names()}
    again = replace(run, attempts=2, items=1)
    night.fleet.store.runs.update(run.id, lambda old: replace(again, revision=old.revision))
    night.rig.redis.rpush(night.fleet.store.names.crawl(again.crawl).items, '{"n": 0}')
    night.stage(run)
    for name, data in late.items():
        folder.put(name, data)
    night.write(run)
    assert (numbers(folder.rows("a.jsonl")), folder.names()) == ([0], ["a.jsonl"])


@pytest.mark.parametrize("lost", [0, 1])
def test_staged_rows_that_were_deleted_are_noticed_and_a_reset_removes_the_rest(
    night, folder, lost
):
    run = night.stage(night.run("a.jsonl"))
    assert all(part[0] == "_" for name in folder.names() for part in name.split("/"))
    folder.delete(folder.names()[lost])
    with pytest.raises(FleetError, match="has deleted rows"):
        night.write(run)
    night.rig.run("reset", "--run", run.id, "--yes")
    assert folder.names() == []


def test_pruning_removes_what_was_staged(night, folder):
    night.rig.config["project"]["keep_runs"] = 1
    night.stage(night.run("a.jsonl", is_exported=True, ended_at=1, command="old"))
    night.write(night.run("b.jsonl"))
    assert list(prune(night.fleet, ["shop"])) == []
    assert folder.names() == ["b.jsonl"]


def test_a_machine_with_other_settings_leaves_the_run_for_one_with_the_right_ones(
    night, folder, monkeypatch, tmp_path
):
    runs = [night.run("a.jsonl"), night.stage(night.run("b.jsonl"))]
    with closing(S3(tmp_path)) as other:
        other.make_bucket()
        for variables, why in (
            (s3_folder.S3Folder(other, tmp_path).variables, "began at another service"),
            ({"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}, "No keys are set"),
            ({"AWS_ENDPOINT_URL": "http://127.0.0.1:1"}, "at http://127.0.0.1:1"),
        ):
            with monkeypatch.context() as patch:
                for name, value in variables.items():
                    patch.setenv(name, value) if value else patch.delenv(name)
                for run in record_endings(night.fleet, runs):
                    assert run.owes_output
                    assert why in run.write_error
        assert other.objects() == []
    record_endings(night.fleet, runs)
    assert [numbers(folder.rows(name)) for name in folder.names()] == [[0, 1, 2]] * 2


def test_only_its_object_shows_that_another_address_is_the_runs_service(night, folder):
    def run(name):
        run = night.write(night.run(name, checks=MISSED))
        runs.update_output(run.id, lambda output: replace(output, service="http://s3.example"))
        return run.id

    runs = night.fleet.store.runs
    here, elsewhere = run("a.jsonl"), run("b.jsonl")
    folder.delete(f"_b.jsonl.rejected-{elsewhere}")
    night.fleet.runs(accept=here).check()
    with pytest.raises(UsageError, match=r"is at http://s3\.example, and this machine"):
        night.fleet.runs(accept=elsewhere)
    assert folder.names() == ["a.jsonl"]


@pytest.mark.slow
def test_the_first_release_leaves_it_alone(night, folder, tmp_path):
    runs = [night.run("a.jsonl"), night.stage(night.run("b.jsonl"))]
    code = Released(tmp_path / "released", "4c110f4").package.parent
    for run in runs:
        wait = f"from fleet import Fleet; Fleet.load(sys.argv[1]).wait(run={run.id!r})"
        program = f"import sys; sys.path[0] = {str(code)!r}; {wait}"
        subprocess.run([sys.executable, "-c", program, night.rig.inventory], check=True, timeout=99)
    record_endings(night.fleet, runs)
    assert [numbers(folder.rows(name)) for name in folder.names()] == [[0, 1, 2]] * 2


def test_items_are_copied(shop, folder):
    shop.push(numbered(3))
    name = "é %41 [x]#?+&/a.csv"
    to = folder.url + name
    assert f"3 items to {to}" in shop.export("-o", to, columns=200).stdout
    assert "--overwrite" in shop.export("-o", to, exit=2).stderr
    shop.push(numbered(1, 3))
    assert shop.json("items", "shop", "-o", to, "--append", "--key=url")["repeats"] == 3
    assert (numbers(folder.rows(name)), folder.names()) == ([0, 1, 2, 3], [name])
    shop.export("-o", to, "--overwrite", "--limit=1")
    for flag in ("--drain", "--follow"):
        assert "written once" in shop.export("-o", to, flag, exit=2, columns=200).stderr
    with item_rig.interrupting(ItemList, "read"):
        shop.export("-o", to, "--overwrite", exit=130)
    assert (numbers(folder.rows(name)), shop.left) == ([0], 4)


def test_a_large_object_goes_in_parts(shop, folder):
    shop.push(numbered(9, padding=1 << 20))
    for how in ("--overwrite", "--append"):
        shop.export("-o", f"{folder.url}a.jsonl", how)
    assert numbers(folder.rows("a.jsonl")) == [*range(9)] * 2


def test_where_the_keys_come_from(shop, folder, s3, monkeypatch):
    """At each step the environment has an endpoint, so nothing can go to AWS."""
    variables, to = folder.variables, f"{folder.url}a.jsonl"
    monkeypatch.setenv("AWS_ENDPOINT", "http://127.0.0.1:1")
    for name in variables:
        monkeypatch.delenv(name)
    (env := shop.folder / ".env").write_text("\n".join(map("=".join, variables.items())))
    shop.export("-o", to)

    env.write_text("AWS_ACCESS_KEY_ID=other\nAWS_SECRET_ACCESS_KEY=other")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:1")
    shop.config["storage"] = s3.table
    shop.export("-o", to)
    said = shop.export("-o", "s3://else/a.jsonl", exit=1, columns=300).stderr
    assert "bucket else at http://127.0.0.1:1:" in said


def test_storage_speaks_for_any_bucket_unless_the_variables_do(shop):
    shop.config["storage"] = {"url": "s3://pages", "endpoint": "http://127.0.0.1:1"}
    assert Service.of("else", Fleet.load(shop.inventory).inventory).name == "http://127.0.0.1:1"
    (shop.folder / ".env").write_text("AWS_ACCESS_KEY_ID=a\nAWS_SECRET_ACCESS_KEY=b")
    assert Service.of("else", Fleet.load(shop.inventory).inventory).name == "AWS"


@pytest.mark.parametrize(
    ("to", "variables", "said"),
    [
        ("s3://nowhere/a.csv", {}, "NoSuchBucket"),
        ("s3://readonly/a.csv", {}, "Cannot write to the bucket readonly"),
        ("s3://shop/a.csv", {"AWS_SECRET_ACCESS_KEY": "hunter22"}, "AccessDenied"),
        ("s3://shop/a.csv", {"AWS_SECRET_ACCESS_KEY": ""}, "Only one of"),
        ("s3://shop/a.csv", {"AWS_ACCESS_KEY_ID": "hunter22\nx"}, "special character"),
        ("s3://shop/a.csv", {"AWS_ENDPOINT_URL": "127.0.0.1:1"}, "not an address"),
        ("s3://KEY:hunter22/x@shop/a.csv", {}, "has keys"),
        ("s3://shop", {}, "not a URL like"),
        ("s3://shop/a/", {}, "not a URL like"),
        ("s3://shop/a//b.csv", {}, "not a URL like"),
        ("s3://shop/../b.csv", {}, "not a URL like"),
        ("s3://shop/a.txt", {}, "which format"),
    ],
)
def test_bad_input_is_named(shop, folder, s3, monkeypatch, to, variables, said):
    if "readonly" in to:
        s3.make_read_only_bucket("readonly")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    result = shop.export("-o", to, exit=None, columns=300)
    assert (result.exit_code in (1, 2), "hunter22" in result.output) == (True, False)
    assert said in result.stderr


def test_an_empty_endpoint_is_refused(shop, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "")
    with pytest.raises(UsageError, match="unset it"):
        Service.of("shop", Fleet.load(shop.inventory).inventory)


def test_a_missing_extra_is_named(night, monkeypatch):
    schedule = {"command": "run", "spider": "shop", "cron": "0 2 * * *"}
    night.rig.config["schedules"] = {"nightly": schedule | {"output": "s3://shop/{date}.csv"}}
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(UsageError, match=r"needs obstore.*pip install"):
        night.run("a.csv")
    [found] = of_inventory(night.fleet, Shown.SCHEDULES)
    assert "needs obstore" in str(found)


def test_values_in_a_key_stay_text(monkeypatch):
    def named(template, value):
        return resolved(template, {"spider": "s", "q": value}, Path("/in"), Path("/in/i.toml"))

    monkeypatch.setenv("OUT", "s3://shop/x")
    assert named("S3://shop/{q}.csv", "a b%20?${OUT}") == "s3://shop/a b%20?${OUT}.csv"
    assert named("${OUT}/{spider}/{q}.csv", "é") == "s3://shop/x/s/é.csv"
    with pytest.raises(UsageError, match="can't be part"):
        named("s3://shop/{q}.csv", "../b")
