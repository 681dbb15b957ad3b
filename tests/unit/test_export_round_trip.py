"""Whatever items hold, the same ones are read back from each kind of destination."""

import csv
import gzip
import io
import json
import re
import sqlite3
from contextlib import closing
from dataclasses import replace
from math import inf, isfinite, nan
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.outputs.batch import Entries
from fleet.outputs.destination import Options
from fleet.outputs.formats import destination_for
from fleet.store.project.spiders import FeedOptions

seeded = settings(max_examples=15, derandomize=True, database=None, deadline=None)

texts = st.text(max_size=6) | st.text("=+-@' \t\r\n\",\\\0\u2028\ufeffa1", max_size=4)
scalars = st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts
values = st.none() | scalars | st.lists(scalars, max_size=2) | st.fixed_dictionaries({"k": scalars})
names = st.sampled_from(["a", "A", "b", "_row", "_extra"]) | texts
items = st.dictionaries(names, values, max_size=3)
batches = st.lists(st.lists(items, min_size=1, max_size=3), min_size=1, max_size=3)


def exported(name, batches, drain, read, feeds=(), **options):
    """Each batch is written by an export of its own, which has to pick up where the last ended."""
    options = Options("crawl", "items", consent=pytest.fail, drain=drain, append=True, **options)
    with TemporaryDirectory() as folder:
        for number, batch in enumerate(batches):
            entries = [json.dumps(item, ensure_ascii=number == 1).encode() for item in batch]
            options = replace(options, feed=feeds[number]) if feeds else options
            sink = destination_for(f"{folder}/{name}").sink(options)
            with sink.opened():
                sink.write(Entries(str(number), entries))
        return read(Path(folder, name))


def text_of(file):
    data = file.read_bytes()
    return (gzip.decompress(data) if file.suffix == ".gz" else data).decode()


def flat(batches):
    return [item for batch in batches for item in batch]


suffixes = st.sampled_from(["", ".gz"])


@seeded
@given(batches, suffixes, st.booleans())
def test_json_lines(batches, suffix, drain):
    text = exported(f"out.jsonl{suffix}", batches, drain, text_of)
    assert [json.loads(line) for line in text.split("\n")[:-1]] == flat(batches)


@seeded
@given(batches, suffixes, st.booleans())
def test_json_array(batches, suffix, drain):
    assert json.loads(exported(f"out.json{suffix}", batches, drain, text_of)) == flat(batches)


@seeded
@given(batches, suffixes, st.booleans())
def test_csv(batches, suffix, drain):
    def as_cell(value):
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    def unguarded(cell):
        return re.sub(r"^'(?=['\s]*[=+\-@])", "", cell)

    text = exported(f"out.csv{suffix}", batches, drain, text_of)
    header, *rows = ([*map(unguarded, row)] for row in csv.reader(io.StringIO(text, newline="")))
    assert len(set(header)) == len(header)
    assert [{n: c for n, c in zip(header, row, strict=True) if c} for row in rows] == [
        {name: as_cell(value) for name, value in item.items() if value not in (None, "")}
        for item in flat(batches)
    ]


@seeded
@given(batches, st.booleans())
def test_sqlite(batches, drain):
    def rows_of(file):
        with closing(sqlite3.connect(file)) as database:
            database.row_factory = sqlite3.Row
            return [dict(row) for row in database.execute("SELECT * FROM items ORDER BY _row")]

    for row, item in zip(exported("out.db", batches, drain, rows_of), flat(batches), strict=True):
        del row["_row"]
        extra = json.loads(row.pop("_extra", None) or "{}")
        stored = {name: value for name, value in row.items() if value is not None} | extra
        assert stored.keys() == {name for name, value in item.items() if value is not None}
        for name, value in stored.items():
            # A text column holds any other value as JSON.
            is_json = isinstance(value, str) and not isinstance(item[name], str)
            assert (json.loads(value) if is_json else value) == item[name]


@pytest.mark.parametrize(
    ("text", "is_evaluated"),
    [
        *[(t, False) for t in ("-0.1276", "+49", "-1,234.50", "-1e-5", "-5%", "-$5", "-", "--")],
        *[(t, False) for t in ("+44 20 7946 0000", "+1 (555) 010-0100", "+(44) 20", "-5 km/h")],
        *[(t, True) for t in ("=1", "-12+3", "+1-555-0100", "-1e5 * 2", "--1+1", "-A1", "- x")],
        *[(t, True) for t in ("@SUM(1)", " =1", "\t-1+1", "-2+3+cmd|'/C x'!A0", "+1 x|y!A0")],
    ],
)
def test_only_what_a_spreadsheet_would_evaluate_gets_an_apostrophe(text, is_evaluated):
    written = exported("out.csv", [[{"a": text}]], False, text_of)
    assert list(csv.reader(io.StringIO(written)))[1] == ["'" * is_evaluated + text]


@pytest.mark.parametrize("prices", [[[9.5, nan, 10.5]], [[nan], [10.5, 9.5]], [[-inf, 10, 9.5]]])
def test_a_number_that_json_lacks_leaves_its_column_numeric(prices):
    def rows_of(file):
        with closing(sqlite3.connect(file)) as database:
            return database.execute("SELECT price, _extra FROM items ORDER BY price").fetchall()

    batches = [[{"price": price} for price in batch] for batch in prices]
    [(nothing, extra), *rows] = exported("out.db", batches, True, rows_of)
    assert [price for price, _ in rows] == sorted(filter(isfinite, flat(prices)))
    assert (nothing, json.loads(extra)["price"] in ("NaN", "-Infinity")) == (None, True)


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.json", "out.json.gz"])
@pytest.mark.parametrize("encoding", [None, "utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_drained_file_keeps_the_encoding_that_it_began_with(name, encoding, indent):
    batches = [[{"a": "é"}], [{"a": "é"}, {"a": "b", "late": "😀"}]]
    feeds = [FeedOptions(encoding=encoding, indent=indent), FeedOptions(encoding="gbk")]
    data = exported(name, batches, True, Path.read_bytes, feeds, key="a")
    text = (gzip.decompress(data) if name.endswith(".gz") else data).decode(encoding or "utf-8")
    if name == "out.csv":
        late = "\\ud83d\\ude00" if encoding == "cp1252" else "😀"
        assert text == f"a,late\r\né,\r\nb,{late}\r\n"
    else:
        rows = [*map(json.loads, text.splitlines())] if name == "out.jsonl" else json.loads(text)
        assert rows == batches[1]
        assert encoding or text.isascii()
