import base64
import gzip
import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from fleet.outputs.formats import destination_for
from fleet.runs.output import resolved
from fleet.store.crawl import items as store
from tests.support import item_rig
from tests.support.item_rig import KEY, PREFIX, numbered, numbers, read
from tests.support.servers import count_writes
from tests.support.waiting import wait_for

shop = item_rig.shop
FILES = ["a.jsonl", "a.json", "a.csv", "a.jsonl.gz", "a.json.gz", "a.csv.gz"]
ODD = [
    (b'{"a": {"b": [1, "\\u4e66"]}}', {"a": {"b": [1, "书"]}}),
    (b'{\r\n "a": "pretty"\n}', {"a": "pretty"}),
    (b'{"a": NaN}', {"a": "NaN"}),
    (b'{"a": "\\ud83d"}', {"a": "\ud83d"}),
    (b"not\njson", {"_raw": "not\njson"}),
    (b"", {"_raw": ""}),
    (b"[1]", {"_value": [1]}),
    (b"\x80\x04", {"_raw_base64": base64.b64encode(b"\x80\x04").decode()}),
]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(store, "BATCH_ENTRIES", 3)


def piped(shop, *args):
    return [json.loads(line) for line in shop.export(*args).stdout.splitlines()]


def test_a_copy_has_every_item_and_changes_nothing(shop, tmp_path):
    for name in FILES:
        shop.export("-o", tmp_path / f"empty-{name}")
        assert read(tmp_path / f"empty-{name}") == []
    shop.push([*numbered(7), {"n": 7, "late": "é"}])
    changes = count_writes(shop.redis)
    for name in FILES:
        assert "Exported 8 items" in shop.export("-o", tmp_path / name).stdout
        assert numbers(read(tmp_path / name)) == list(range(8))
        assert read(tmp_path / name)[-1]["late"] == "é"
    assert piped(shop, "--limit", 4) == numbered(4)
    assert shop.json("items", "shop", "-o", tmp_path / "b.jsonl")["in_redis"] == 8
    assert count_writes(shop.redis) == changes
    assert not list(tmp_path.glob(".*"))


def test_a_tilde_before_no_users_name_is_part_of_the_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    of_run = resolved("~items.csv", {}, tmp_path, tmp_path / "inventory.toml")
    assert destination_for("~items.csv").output.to == of_run == str(tmp_path / "~items.csv")


def test_odd_entries_are_kept(shop, tmp_path):
    broken = [b'{"a": [{}', b"{}]}", b"{}, {}"]
    shop.push(broken + [entry for entry, _ in ODD])
    expected = [{"_raw": entry.decode()} for entry in broken] + [record for _, record in ODD]
    assert piped(shop) == expected
    assert piped(shop, "--fields", "a")[0] == {"a": None, "_raw": '{"a": [{}'}
    shop.export("-o", tmp_path / "a.csv")
    assert [row["_raw"] for row in read(tmp_path / "a.csv")][7] == "not\njson"
    shop.drain(tmp_path / "a.json")
    assert read(tmp_path / "a.json") == expected


def test_spreadsheets_get_text_and_numbers(shop, tmp_path):
    cells = {"a": "=1+1", "b": "+49", "c": "-x", "d": "@x", "e": -5, "f": -1.5, "=g": ["书"]}
    for _ in range(2):
        shop.push([cells])
        shop.drain(tmp_path / "a.csv")
    row = {"a": "'=1+1", "b": "+49", "c": "'-x", "d": "'@x", "e": "-5", "f": "-1.5"}
    assert read(tmp_path / "a.csv") == [row | {"'=g": '["书"]'}] * 2


def test_a_key_holds_across_drains(shop, tmp_path):
    for name in FILES:
        for start in (0, 3):
            shop.push([*numbered(5, start), {"n": 9, "url": "=a"}, *numbered(1), {"n": -1}])
            shop.drain(tmp_path / name, "--key", "url", "--fields", "url,n")
        assert numbers(read(tmp_path / name)) == [0, 1, 2, 3, 4, 9, -1, 5, 6, 7, -1]
        assert list(read(tmp_path / name)[0]) == ["url", "n"]


def test_files_are_not_replaced_unasked(shop, tmp_path):
    shop.push(numbered(2))
    file = tmp_path / "a.jsonl"
    file.write_text('{"n": 9}')
    assert "--overwrite" in shop.export("-o", file, exit=2).stderr
    assert "--append" in shop.drain(file, exit=2).stderr
    assert file.read_text() == '{"n": 9}'
    shop.export("-o", file, "--overwrite")
    shop.drain(file, "--overwrite", exit=2)
    shop.drain(file, "--append")
    assert "holds drained items" in shop.export("-o", file, "--overwrite", exit=2).stderr
    assert numbers(read(file)) == [0, 1, 0, 1]


def test_a_drain_adds_to_files_from_elsewhere(shop, tmp_path):
    old = {"a.jsonl": b'{"n": 9}', "a.json": b'[\n {"n": 9}\n]', "a.csv": b"\xef\xbb\xbfx,n\n1,9"}
    old["a.csv.gz"] = gzip.compress(old["a.csv"])
    for name, content in old.items():
        (tmp_path / name).write_bytes(content)
        shop.push(numbered(1))
        shop.drain(tmp_path / name, "--append")
        assert numbers(read(tmp_path / name)) == [9, 0]
    shop.push(numbered(1))
    (tmp_path / "cut.json").write_text('[{"n"')
    assert "Cannot add to" in shop.drain(tmp_path / "cut.json", "--append", exit=1).stderr
    assert shop.left == 1


def test_bad_requests_change_nothing(shop, tmp_path):
    shop.push(numbered(2))
    file = tmp_path / "a.csv"
    for args, said in [
        ([], "needs -o"),
        (["-o", tmp_path / "a.xls"], "which format"),
        (["-o", tmp_path / "a.parquet.gz"], "which format"),
        (["-o", tmp_path / "no/a.csv"], "no folder"),
        (["-o", "oracle://me:hunter2@127.0.0.1/x"], "postgresql://"),
        (["-o", "postgresql://me:hunter2@127.0.0.1:port/x"], "not a valid"),
        (["-o", "postgresql://me:${NOT_SET}@127.0.0.1/x"], "NOT_SET"),
        (["-o", "sqlite:///:memory:"], "not a valid"),
        (["-o", file, "--table", "t"], "--table is for databases"),
        (["-o", tmp_path / "a.db", "--table", "Fleet_Checkpoints"], "fleet's own table"),
        (["-o", file, "--key", "url", "--fields", "n"], "not among"),
        (["-o", file, "--fields", "ulr"], "would keep nothing"),
        (["-o", file, "--fields", "n,URL"], "discard their url for good"),
    ]:
        error = shop.export("--drain", *args, exit=2).stderr
        assert said in error and "hunter2" not in error
    assert "--table is for databases" in shop.export("--table", "t", exit=2).stderr
    del shop.config["spiders"]["shop"]
    assert "does not guess" in shop.drain(file, exit=2).stderr
    assert f"assuming {KEY}" in shop.export().stderr
    assert shop.left == 2
    shop.redis.set(KEY, "text")
    assert "is a string" in shop.export(exit=2).stderr


def test_a_sqlite_path_is_not_read_as_a_url(shop):
    shop.push(numbered(1))
    shop.export("-o", shop.folder / "what?%41.db")
    assert [path.name for path in shop.folder.glob("what*")] == ["what?%41.db"]


def test_drivers_are_optional(shop):
    hide = "import sys; sys.modules.update(sqlalchemy=None, pymongo=None); import fleet.__main__"
    for url, package in [("sqlite:///a.db", "sqlalchemy"), ("mongodb://127.0.0.1/a", "pymongo")]:
        command = [sys.executable, "-c", hide, "-i", shop.inventory, "items", "shop", "-o", url]
        result = subprocess.run(command, capture_output=True, text=True, cwd=shop.folder)
        assert result.returncode == 2
        assert f"pip install '{package}>=" in " ".join(result.stderr.split())


def test_a_terminal_shows_the_latest(shop):
    wide = {f"field{n}": "书" * 40 for n in range(5)}
    shop.push([*numbered(30), {"n": 30, "url": "\x1b[2J[bold]\n"} | wide])
    screen, device = pty.openpty()
    environment = os.environ | {"COLUMNS": "80", "TERM": "dumb"}
    process = shop.spawn("items", "shop", "--limit", 3, stdout=device, env=environment)
    os.close(device)
    shown = b""
    with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as output:
        while chunk := output.read(4096):
            shown += chunk
    assert [line.split()[0] for line in shown.decode().splitlines()] == ["n", "28", "29", "30"]
    assert rb"\x1b[2J[bold]" in shown
    assert "3 of 31 items" in (said := process.stderr.read()) and "field4" in said


def test_follow_ends_on_ctrl_c_or_with_the_crawl(shop, tmp_path):
    copy, drained = tmp_path / "copy.json", tmp_path / "drained.jsonl"
    shop.push(numbered(2))
    process = shop.spawn("items", "shop", "--follow", "-o", copy)
    wait_for(lambda: copy.exists() and b"/1" in copy.read_bytes())
    shop.redis.pipeline().lpop(KEY).rpush(KEY, b'{"n": 2, "url": "/2"}').execute()
    wait_for(lambda: b"/2" in copy.read_bytes())
    process.send_signal(signal.SIGINT)
    assert "Exported 3 items" in process.communicate()[0]
    assert process.returncode == 130
    assert read(copy) == numbered(3)

    shop.redis.zadd("shop:requests", {"request": 0})
    shop.redis.hset(PREFIX + "state", "finished", 1)
    process = shop.spawn_drain(drained, "--follow")
    wait_for(lambda: shop.drained == 2)
    shop.push(numbered(2, 3))
    shop.redis.delete("shop:requests")
    assert process.wait(30) == 0
    assert numbers(read(drained)) == [1, 2, 3, 4]


def test_batches_are_bounded_in_bytes(shop, tmp_path):
    shop.push(numbered(3, padding=store.BATCH_BYTES))
    shop.drain_without_release(tmp_path / "a.jsonl")
    assert shop.redis.llen(KEY) == 2
