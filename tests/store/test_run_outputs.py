"""A run's output is finished with each item once, whatever step its writer was killed at."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from threading import Event

import pymongo
import pytest

from fleet import Fleet
from fleet.control.loop import record_endings
from fleet.outputs.formats import destination_of
from fleet.outputs.mongo import MongoSink
from fleet.outputs.sql import SqlSink
from fleet.runs.output import resumed_output
from fleet.runs.writer import OutputWriter
from fleet.store.project.runs import Check, Output, Run
from tests.support import item_rig
from tests.support.databases import Mongodb, Sqlite, running
from tests.support.item_rig import numbered, numbers, read
from tests.support.released import Released

shop = item_rig.shop

# For each line of input, a child finishes or accepts a run, and dies just before its Nth change.
KILLED_WRITERS = """
import itertools, os, sys
import openpyxl, sqlalchemy.dialects.sqlite, xlsxwriter
from fleet import Fleet
from fleet.store.crawl.items import ItemList
from fleet.store import Runs

def step():
    if next(steps) == int(last):
        os._exit(9)

def after_step(method):
    return lambda *args: step() or method(*args)

for line in sys.stdin:
    run, last, action = line.split()
    if not os.fork():
        steps, os.fsync = itertools.count(), lambda file: None
        sys.addaudithook(lambda event, args: event in ("os.rename", "os.remove") and step())
        Runs.save, ItemList.release = after_step(Runs.save), after_step(ItemList.release)
        fleet = Fleet.load(sys.argv[1])
        fleet.runs(accept=run) if action == "accept" else fleet.wait(run=run)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""
ROOT = Path(__file__).parents[2]
MISSED = [Check("min_items", False, 5, 3)]


class Outputs:
    def __init__(self, rig, killer):
        self.rig, self.fleet, self._killer = rig, Fleet.load(rig.inventory), killer
        self._ids = count()

    def ended_run(self, file, *, append=False, **fields):
        """It has three items in Redis, and rows of an abandoned attempt in its hidden file."""
        output, id = Output(str(file), attempt=1, append=append), f"{next(self._ids):08x}"
        fields = {"outcome": "done", "attempts": 2, "items": 3, "output": output} | fields
        run = self.fleet.store.runs.save(Run(id, "shop", self.fleet.store.now(), **fields))
        (to := destination_of(run, None)).reserve()
        to.hidden.write_text("abandoned" * to.is_staged)
        key = self.fleet.store.names.crawl(run.crawl).items
        self.rig.redis.rpush(key, *map(json.dumps, numbered(3)))
        return run

    def each_kill(self, prepare, action="wait"):
        """Yields each run that `prepare` makes in a folder of its own, once it is finished."""
        for step in count():
            (folder := self.rig.folder / f"out{next(self._ids)}").mkdir()
            run = prepare(folder)
            print(run.id, step, action, file=self._killer.stdin, flush=True)
            status = int(self._killer.stdout.readline())
            for lock in self.rig.redis.keys("*lock*"):  # In place of waiting for them to expire.
                self.rig.redis.delete(lock)
            [run] = record_endings(self.fleet, [run])
            assert (status in (0, 9), run.owes_output) == (True, False)
            yield run, folder
            if status == 0:
                assert step > 3
                return


@pytest.fixture
def outputs(shop, tmp_path, request):
    """The killed writers are today's, or those of the release that is the parameter."""
    release = getattr(request, "param", None)
    code = Released(tmp_path / release, release).package.parent if release else ROOT
    shop.config["project"]["keep_runs"] = 1000
    command = [sys.executable, "-c", f"import sys; sys.path[0] = {str(code)!r}{KILLED_WRITERS}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, shop.inventory], **pipes) as killer:
        yield Outputs(shop, killer)


def files_in(folder):
    return sorted(path.name for path in folder.iterdir() if not path.name.endswith("-lock"))


@pytest.mark.slow
@pytest.mark.parametrize("outputs", [None, "4c110f4"], indirect=True)
def test_each_item_is_published_once(outputs):
    def stopped(folder):
        return outputs.ended_run(folder / "a.jsonl", outcome="stopped")

    def refusing(folder):
        with closing(sqlite3.connect(folder / "a.db")) as database:
            database.execute("CREATE TABLE shop (n INTEGER CHECK (n != 1))")
        return outputs.ended_run(folder / "a.db")

    for _, folder in outputs.each_kill(lambda folder: outputs.ended_run(folder / "a.csv")):
        assert (numbers(read(folder / "a.csv")), files_in(folder)) == ([0, 1, 2], ["a.csv"])
    for run, folder in outputs.each_kill(stopped):
        assert files_in(folder) == [f"a.jsonl.partial-{run.id}"]
        assert numbers(read(Path(run.output.written))) == [0, 1, 2]
    for run, folder in outputs.each_kill(refusing):
        with closing(sqlite3.connect(folder / "a.db")) as database:
            assert database.execute("SELECT n FROM shop").fetchall() == [(0,), (2,)]
        assert (run.output.refused, files_in(folder)) == (1, ["a.db"])


@pytest.mark.slow
def test_each_item_is_appended_once(outputs):
    def appending(folder):
        (folder / "a.json").write_text('[{"n": 9}]')
        return outputs.ended_run(folder / "a.json", append=True)

    for _, folder in outputs.each_kill(appending):
        assert numbers(read(folder / "a.json")) == [9, 0, 1, 2]


@pytest.mark.slow
def test_each_item_is_rendered_once(outputs):
    def appending(folder):
        record_endings(outputs.fleet, [outputs.ended_run(folder / "a.xlsx")])
        return outputs.ended_run(folder / "a.xlsx", append=True)

    for _, folder in outputs.each_kill(appending):
        assert numbers(read(folder / "a.xlsx")) == [0, 1, 2, 0, 1, 2]
        assert files_in(folder) == ["a.xlsx"]


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx"])
def test_a_rendered_file_is_accepted_reopened_and_added_to(shop, name):
    outputs, file = Outputs(shop, None), shop.folder / "out" / name
    fleet = outputs.fleet

    def ended(**fields):
        return record_endings(fleet, [outputs.ended_run(file, **fields)])[0]

    run = ended(checks=MISSED)
    assert files_in(file.parent) == [f"{name}.rejected-{run.id}"]
    fleet.runs(accept=run.id).check()
    assert numbers(read(file)) == [0, 1, 2]

    output = resumed_output(fleet, fleet.store.runs.find(run.id))  # As `retry` does.
    shop.redis.rpush(fleet.store.names.crawl(run.crawl).items, '{"n": 3, "late": [1]}')
    run = fleet.store.runs.update(run.id, lambda old: replace(old, items=4, output=output))
    record_endings(fleet, [run])
    assert numbers(read(file)) == [0, 1, 2, 3]

    ended(output=Output(str(file), key="n", attempt=1, append=True))
    ended(append=True)
    stopped = ended(outcome="stopped")
    assert numbers(read(file)) == [0, 1, 2, 3, 0, 1, 2]
    assert files_in(file.parent) == [name, f"{name}.partial-{stopped.id}"]


@pytest.mark.parametrize(
    "outputs", [None, pytest.param("4c110f4", marks=pytest.mark.slow)], indirect=True
)
def test_accepting_can_be_repeated(outputs):
    def rejected(folder):
        [run] = record_endings(outputs.fleet, [outputs.ended_run(folder / "a.csv", checks=MISSED)])
        assert files_in(folder) == [f"a.csv.rejected-{run.id}"]
        return run

    for run, folder in outputs.each_kill(rejected, "accept"):
        outputs.fleet.runs(accept=run.id).check()
        assert (numbers(read(folder / "a.csv")), files_in(folder)) == ([0, 1, 2], ["a.csv"])


@pytest.mark.parametrize(
    ("kind", "sink"), [(Sqlite, SqlSink), pytest.param(Mongodb, MongoSink, marks=pytest.mark.slow)]
)
def test_items_behind_an_earlier_crawls_are_copied_once(shop, kind, sink, monkeypatch):
    """The list has 3 items of an earlier crawl, the run's 7, and 2 of a later crawl."""

    def write(*, dies_after=None):
        def write_and_die(self, batch):
            repeats = write_batch(self, batch)
            if dies_after in numbers(batch.records):
                sys.exit()
            return repeats

        monkeypatch.setattr(sink, "write", write_and_die)
        with suppress(SystemExit):
            OutputWriter(fleet, run, {}, Event()).write()
        return numbers(database.rows("shop"))

    monkeypatch.setattr("fleet.store.crawl.items.BATCH_ENTRIES", 2)
    shop.push(numbered(12))
    fleet, write_batch = Fleet.load(shop.inventory), sink.write
    with running(kind) as database:
        fields = {"outcome": "done", "items": 7, "base": {"items": 3}}
        run = Run("0000000a", "shop", 0, "start", output=Output(database.url), **fields)
        destination_of(fleet.store.runs.save(run), None).reserve()
        assert write(dies_after=6) == [3, 4, 5, 6]
        if kind is Mongodb:  # It can die in the middle of a batch.
            with pymongo.MongoClient(database.url) as client:
                client.shop.shop.delete_one({"n": 6})
        shop.drain(shop.folder / "earlier.jsonl", "--limit=3")
        assert write(dies_after=9) == write() == [3, 4, 5, 6, 7, 8, 9]
        assert not fleet.store.runs.find(run.id).owes_output

        resumed = replace(run.output, is_copy=True)
        fleet.store.runs.update(run.id, lambda ended: replace(ended, items=8, output=resumed))
        destination_of(run, None).reserve()
        assert write() == [3, 4, 5, 6, 7, 8, 9, 10]
        assert shop.left == 9
        assert "would be added again" in shop.drain(database.url, exit=2, columns=500).stderr
