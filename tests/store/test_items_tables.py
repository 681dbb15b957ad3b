"""Exports to .parquet and .xlsx files, which are rendered only at the end."""

import sys
from itertools import count

import pytest

from fleet import Fleet
from fleet.findings.table import Shown, of_inventory
from fleet.outputs import disk
from fleet.outputs.table import TableSink
from tests.support import item_rig
from tests.support.item_rig import interrupting, numbered, numbers
from tests.support.tables import read_table

shop = item_rig.shop


@pytest.mark.parametrize("name", ["a.parquet", "A.XLSX"])
def test_copies_and_drains(shop, name):
    file = shop.folder / name
    shop.push(numbered(3))
    shop.export("-o", file, "--fields", "n")
    assert read_table(file) == [{"n": 0}, {"n": 1}, {"n": 2}]
    assert "--overwrite" in shop.export("-o", file, exit=2).stderr
    assert "--append" in shop.drain(file, exit=2).stderr

    shop.push(numbered(1, start=3))
    shop.drain(file, "--append", "--key", "n")
    shop.push(numbered(2, start=4))
    shop.drain_without_release(file)
    shop.drain(file)
    assert (numbers(read_table(file)), shop.left) == ([0, 1, 2, 3, 4, 5], 0)
    assert "drained items" in shop.export("-o", file, "--overwrite", exit=2).stderr
    assert [each.name for each in shop.folder.glob(f".{name}*")] == [f".{name}.fleet-checkpoint"]


def test_a_drain_that_is_cut_short_at_any_step_writes_each_item_once(shop, monkeypatch):
    def move_or_die(new, path):
        if next(steps) == last:
            raise SystemExit(9)
        move(new, path)

    move = disk.move
    monkeypatch.setattr(disk, "move", move_or_die)
    monkeypatch.setattr(disk, "sync", lambda path: None)
    file = shop.folder / "a.parquet"
    for last in count():
        steps = count()
        shop.push(numbered(2, start=2 * last))
        status = shop.drain(file, exit=None).exit_code
        steps = count(last + 1)
        shop.drain(file)
        assert numbers(read_table(file)) == list(range(2 * last + 2))
        if status == 0:
            break
    assert last > 5


def test_rows_that_an_unfinished_drain_holds_are_safe_from_a_copy(shop):
    file = shop.folder / "a.parquet"
    shop.push(numbered(2))
    with interrupting(TableSink, "completed"):
        shop.drain(file, exit=130)
    assert (file.exists(), shop.left) == (False, 0)
    assert "drained items" in shop.export("-o", file, exit=2).stderr
    shop.drain(file)
    assert numbers(read_table(file)) == [0, 1]


@pytest.mark.parametrize(("suffix", "package"), [("parquet", "pyarrow"), ("xlsx", "xlsxwriter")])
def test_a_missing_library_is_named(shop, monkeypatch, suffix, package):
    def findings():
        return list(map(str, of_inventory(Fleet.load(shop.inventory), Shown.SCHEDULES)))

    output = f"out/{{date}}.{suffix}"
    schedule = {"command": "run", "spider": "shop", "cron": "0 2 * * *", "output": output}
    shop.config["schedules"] = {"nightly": schedule}
    assert findings() == []
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"fleet.outputs.{suffix}")
    shop.push(numbered(1))
    [found] = findings()
    for said in (found, shop.drain(shop.folder / f"a.{suffix}", exit=2, columns=500).stderr):
        assert f"needs {package}, which is not installed" in said
        assert f"pip install {package}" in said.replace("'", "")
    assert shop.left == 1


def test_an_xlsxwriter_that_would_take_text_for_xml_is_refused(shop, monkeypatch):
    monkeypatch.setattr("xlsxwriter.__version__", "3.2.9")
    monkeypatch.delitem(sys.modules, "fleet.outputs.xlsx", raising=False)
    shop.push(numbered(1))
    said = shop.drain(shop.folder / "a.xlsx", exit=2, columns=500).stderr
    assert "needs xlsxwriter 3.3.6 or later" in said and "'xlsxwriter>=3.3.6'" in said
