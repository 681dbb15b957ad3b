"""What becomes of each value in a .parquet or .xlsx file."""

import json
import math
import zipfile
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.errors import FleetError, UsageError
from fleet.outputs import disk, parquet, rows, shape, xlsx
from fleet.outputs.batch import Entries
from fleet.outputs.destination import Options
from fleet.outputs.formats import destination_for
from tests.support.tables import column_types, query, read_table, sheets

both = pytest.mark.parametrize("suffix", ["parquet", "xlsx"])


@pytest.fixture(autouse=True, scope="module")
def each_row_comes_late():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "_CHUNK_BYTES", 1)
        patch.setattr(disk, "sync", lambda path: None)  # That would take most of the time.
        yield


def export(path, items, *, types=(), picked=None, **options):
    """Returns the warnings."""
    warned = []
    options = Options("", "", lambda *_: None, types=lambda: types, warn=warned.append, **options)
    entries = [item if isinstance(item, bytes) else json.dumps(item).encode() for item in items]
    batch = Entries("", entries)
    with (sink := destination_for(str(path)).sink(options)).opened():
        sink.write(batch.with_fields(picked) if picked else batch)
    return " ".join(warned)


def nested(depth):
    return b'{"v": ' + b"[" * depth + b'{"a": 1, "b": "x"}' + b"]" * depth + b"}"


SAME = None
COLUMNS = {
    "flags": ([True, None, False], "BOOLEAN", SAME),
    "integers": ([2**63 - 1, 1 - 2**63], "BIGINT", SAME),
    "fractions": ([1, 0.1 + 0.2], "DOUBLE", SAME),
    "infinite": ([1, math.inf], "DOUBLE", SAME),
    "huge": ([1, 2**64 + 1, -(10**37) - 1], "DECIMAL(38,0)", SAME),
    "least": ([-(10**38) + 1], "DECIMAL(38,0)", SAME),
    "like_others": (["00123", "2026-03-01", "NaN", ""], "VARCHAR", SAME),
    "nulls": ([None], "VARCHAR", SAME),
    "empty_lists": ([[], None], "VARCHAR[]", SAME),
    "lists": ([[], [1], [None, 2.5]], "DOUBLE[]", SAME),
    "widened": ([[1], [2, None], None, [], [0.5]], "DOUBLE[]", SAME),
    "was_null": ([None, None, [], [], [[True]]], "BOOLEAN[][]", SAME),
    "grown": (
        [[{"a": 1}], [None, {"a": 2}], [{"a": 0.5, "b": "x"}]],
        "STRUCT(a DOUBLE, b VARCHAR)[]",
        [[{"a": 1, "b": None}], [None, {"a": 2, "b": None}], [{"a": 0.5, "b": "x"}]],
    ),
    "empty_objects": ([{}], "VARCHAR", ["{}"]),
    "surrogate": (["a", "\ud83d", "\ude00"], "VARCHAR", ["a", "\\ud83d", "\\ude00"]),
    "objects": (
        [{}, {"a": 1}, {"b": [{"c": "x"}]}],
        "STRUCT(a BIGINT, b STRUCT(c VARCHAR)[])",
        [{"a": None, "b": None}, {"a": 1, "b": None}, {"a": None, "b": [{"c": "x"}]}],
    ),
}
CHANGED = {
    "rounded": ([2**53 + 1, 0.5], "VARCHAR", [str(2**53 + 1), "0.5"]),
    "rounded_late": ([0.5, 2**53 + 1], "VARCHAR", ["0.5", str(2**53 + 1)]),
    "rounded_inner": ([[1], [2**53 + 1], [0.5]], "VARCHAR[]", [["1"], [str(2**53 + 1)], ["0.5"]]),
    "text_first": ([None, "1", 2], "VARCHAR", [None, "1", "2"]),
    "text_later": ([1, "2"], "VARCHAR", ["1", "2"]),
    "too_huge": ([-(10**38)], "VARCHAR", [str(-(10**38))]),
    "mixed": ([1, "n/a", True, {"a": None}], "VARCHAR", ["1", "n/a", "true", '{"a": null}']),
    "listed": (["a", None, ["b"], "", []], "VARCHAR[]", [["a"], None, ["b"], [""], []]),
    "odd_keys": ([{"a": 1}, {"": 2}], "VARCHAR", ['{"a": 1}', '{"": 2}']),
    "ids": ([ids := {str(n): n for n in range(251)}], "VARCHAR", [json.dumps(ids)]),
    "inner": ([{"a": 1}, [{"a": "x"}]], "STRUCT(a VARCHAR)[]", [[{"a": "1"}], [{"a": "x"}]]),
}


@pytest.mark.parametrize("name", COLUMNS | CHANGED)
def test_a_parquet_column_fits_all_its_values(tmp_path, name):
    values, kind, expected = (COLUMNS | CHANGED)[name]
    file = tmp_path / "a.parquet"
    warned = export(file, [{}, *({name: value} for value in values)])
    for _ in ("as written", "and written anew"):
        assert column_types(file) == {name: kind}
        assert [row[name] for row in query(file)] == [None, *(expected or values)]
        export(file, [], append=True)
    assert (f"column(s) {name}" in warned) == (name in CHANGED)


@pytest.mark.parametrize("picked", [None, ["n"]])
def test_nan_is_a_number_in_parquet(tmp_path, picked):
    export(file := tmp_path / "a.parquet", [{"n": 1}, {"n": math.nan}], picked=picked)
    assert query(file, "SELECT isnan(n) AS nan FROM t") == [{"nan": False}, {"nan": True}]


def test_what_was_json_text_can_become_a_struct(tmp_path):
    export(file := tmp_path / "a.parquet", [{"a": [{}]}])
    export(file, [{"a": [{"b": 1}]}], append=True)
    assert query(file) == [{"a": [{"b": None}]}, {"a": [{"b": 1}]}]


@pytest.mark.parametrize("depth", [20, 1010])
def test_deep_values_end_in_json(tmp_path, depth):
    file = tmp_path / "a.parquet"
    assert "JSON text" in export(file, [nested(depth)])
    value, levels = query(file)[0]["v"], 0
    while isinstance(value, list):
        [value], levels = value, levels + 1
    assert f'{{"v": {"[" * levels}{value}{"]" * levels}}}'.encode() == nested(depth)


def test_nested_columns_are_bounded_in_all(tmp_path, monkeypatch):
    monkeypatch.setattr(shape, "_MAX_LEAVES", 4)
    item = {"small": {"a": 1}, "wide": dict.fromkeys("abcd", 1)}
    export(file := tmp_path / "a.parquet", [item])
    assert query(file) == [item | {"wide": json.dumps(item["wide"])}]


TYPED = {
    "at": "2026-03-01 02:30:00",
    "day": "2026-03-01",
    "price": "19.90",
    "zoned": "2026-03-01T02:30:00.000001+01:00",
    "offers": [{"price": "0.001"}],
    "sometimes": "2026-03-01",
    "text": "2026-03-01",
}
TYPES = [["datetime", "at"], ["date", "day"], ["decimal", "price"], ["datetime", "zoned"]]
TYPES += [["decimal", "offers", "price"], ["date", "sometimes"]]


def test_only_types_that_a_worker_saw_are_restored(tmp_path):
    for file in (table := tmp_path / "a.parquet", book := tmp_path / "a.xlsx"):
        export(file, [TYPED, {"sometimes": "20260302", "price": 5}], types=TYPES)
        export(file, [], append=True)
    real = {"at": datetime(2026, 3, 1, 2, 30), "day": date(2026, 3, 1)}
    first, second = query(table, "SELECT * REPLACE (epoch_us(zoned) AS zoned) FROM t")
    assert first == TYPED | real | {
        "price": Decimal("19.90"),
        "zoned": 1772328600_000001,
        "offers": [{"price": Decimal("0.001")}],
    }
    assert (second["sometimes"], second["price"]) == ("20260302", 5)
    assert column_types(table)["zoned"] == "TIMESTAMP WITH TIME ZONE"
    cells = {"price": 19.9, "offers": '[{"price": "0.001"}]', "sometimes": date(2026, 3, 1)}
    assert read_table(book) == [TYPED | real | cells, {"price": 5, "sometimes": "20260302"}]


NOON = "2026-03-01T12:00:00"
# After the first of its kind, the second must be left to Arrow. The rest may be, if they fit.
LOOKALIKES = [
    [NOON, f"{NOON}.000120", "2026-03-01 12:00:00", f"{NOON}.000000", f"{NOON}.12", f"{NOON}Z"],
    [f"{NOON}+00:00", f"{NOON}.500000-05:30", f"{NOON}-00:00", f"{NOON}+24:00", NOON],
    ["2026-03-01", "1066-10-14", "2026-02-30", "0000-01-01", "2026-03-01\n", NOON],
    ["19.90", "-0.5", "1.500", "100", "01.5", "1.", "+1", "1E+3", "0.0000001", 7, 0.5, "n/a"],
    [f"0.{'1' * 37}", "0.5", "5.1", "55.1", f"0.{'1' * 38}"],
    [1, 2, 0.5, math.nan, "19.90", f"0.{'1' * 30}", "n/a", [1], {}],
]


@pytest.mark.parametrize("values", LOOKALIKES)
def test_the_fast_parser_changes_no_result(tmp_path, monkeypatch, values):
    def written(values, parse):
        monkeypatch.setattr(parquet, "_parsed_as", parse)
        items = [{"a": [{"b": value}], "text": "2026-03-01"} for value in values]
        warned = export(file := tmp_path / "a.parquet", items, types=types, overwrite=True)
        return warned, (table := pq.read_table(file)).schema, repr(table.to_pylist())

    def fast(*args):
        parsed.append(parsed_as(*args))
        return parsed[-1]

    types = [[kind, "a", "b"] for kind in ("date", "datetime", "decimal")]
    parsed_as, (first, second, *others) = parquet._parsed_as, values
    for other in (None, *others):
        parsed, values = [], [first, second, None, other, second, other]
        assert written(values, fast) == written(values, lambda *_: None)
        assert parsed[1] is not None


@pytest.mark.parametrize("text", ["0E+50", "1E-39", "1E+38", "NaN", "1E+999999999"])
def test_a_decimal_that_no_column_holds_is_text(tmp_path, text):
    export(file := tmp_path / "a.parquet", [{"n": text}], types=[["decimal", "n"]])
    assert query(file) == [{"n": text}]


TEXTS = [
    *("=1+1", "{=A1}", "+1", "-1", "@A1", "00123", "1" * 20, "1e5", "#N/A", "TRUE", "2026-03-01"),
    *("https://example.com/", "mailto:a@example.com", " padded\t", "a\r\nb\0\x1b\uffff", "'"),
    *("_x000D_", "_x005F_x000D_", "_x0041\r", "<r><t>a</t></r>", "a & b]]>", "😀"),
]


def test_text_stays_text_in_a_workbook(tmp_path):
    items = [{"=name": text} for text in TEXTS]
    file = tmp_path / "a.xlsx"
    assert export(file, items) == ""
    export(file, items, append=True)
    assert read_table(file) == items * 2
    cells = [cell for [cell] in openpyxl.load_workbook(file).active]
    assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}


def test_numbers_that_excel_would_round_are_text(tmp_path):
    kept = [10**15 - 1, 0.1 + 0.2, 0, 1e300, True]
    texts = {10**15 + 1: "1000000000000001", 5e-324: "5e-324", math.nan: "NaN"}
    export(file := tmp_path / "a.xlsx", [{"n": n} for n in [*kept, *texts]])
    assert [row["n"] for row in read_table(file)] == [*kept, *texts.values()]


def test_long_text_goes_on_in_further_columns(tmp_path):
    text = "x" * (32_767 + 32_766) + "😀" * 9
    file = tmp_path / "a.xlsx"
    assert "such as 'body (2)'" in export(file, [{"body": text, "body (2)": "own"}])
    export(file, [{"body": "y" * 32_767}], append=True)
    assert sheets(file)["items"] == [
        ["body", "body (2)", "body (3)", "body (2)"],
        ["x" * 32_767, "x" * 32_766, "😀" * 9, "own"],
        ["y" * 32_767, "", "", ""],
    ]


def test_rows_go_on_in_further_sheets(tmp_path, monkeypatch):
    monkeypatch.setattr(xlsx, "SHEET_ROWS", 3)
    file = tmp_path / "a.xlsx"
    assert export(file, [{"n": 0}, {}]) == ""
    assert "has 2 sheets" in export(file, [{"n": 2}], append=True)
    export(file, [{"n": 3}], append=True)
    assert sheets(file) == {"items": [["n"], [0]], "items (2)": [["n"], [2], [3]]}


def test_a_sheet_that_would_be_too_wide_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(xlsx, "SHEET_COLUMNS", 1)
    with pytest.raises(FleetError, match="columns that a sheet has"):
        export(tmp_path / "a.xlsx", [{"body": "x" * 40_000}])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("suffix", "count"), [("parquet", 1001), ("xlsx", 16_385)])
def test_fields_without_a_column_go_to_extra(tmp_path, suffix, count):
    items = [{"_extra": "own", "": 1, "\ud800": 2}, {f"f{n}": n for n in range(count)}]
    file = tmp_path / f"a.{suffix}"
    assert "column _extra" in export(file, items)
    assert read_table(file) == items


@both
def test_extra_and_entries_that_are_no_objects_outlast_an_append(tmp_path, suffix):
    file = tmp_path / f"a.{suffix}"
    export(file, [{"_extra": "own"}, b"not json", b"7", b"\xff"])
    export(file, [b'{"a":\n1}'], append=True)
    wrapped = [{"_raw": "not json"}, {"_value": 7}, {"_raw_base64": "/w=="}]
    assert read_table(file) == [{"_extra": "own"}, *wrapped, {"a": 1}]


@pytest.mark.parametrize("entry", [b'{"a": "b"}{"a": "c"}', b'{"a": "\xff"}', b"null", b"", b"{"])
def test_the_fast_parser_takes_no_entry_that_is_not_an_item(tmp_path, entry):
    export(file := tmp_path / "a.parquet", [{"a": "a"}, entry])
    assert [row["a"] for row in query(file)] == ["a", None]


def test_a_table_without_items_has_columns(tmp_path):
    export(table := tmp_path / "a.parquet", [])
    export(book := tmp_path / "a.xlsx", [], fields=("a", "b"))
    assert (query(table), sheets(book)) == ([], {"items": [["a", "b"]]})
    export(table, [{"a": 1}], append=True)
    assert query(table) == [{"a": 1}]


@both
def test_a_key_is_known_again_whatever_its_column_became(tmp_path, suffix):
    file, items = tmp_path / f"a.{suffix}", [{"id": 1}, {"id": 2.0}, {"id": 2.5}]
    export(file, items, key="id")
    export(file, [*items, {"id": 3}], key="id", append=True)
    assert [row["id"] for row in read_table(file)] == [1, 2, 2.5, 3]


@both
def test_another_programs_file_is_not_written_anew(tmp_path, suffix):
    export(file := tmp_path / f"a.{suffix}", [{"a": 1}])
    if suffix == "xlsx":
        openpyxl.load_workbook(file).save(file)
    else:
        query(file, f"COPY (SELECT 1::TINYINT AS a) TO '{file}'")
    for content in (file.read_bytes(), b"damaged"):
        file.write_bytes(content)
        for drain in (False, True):
            with pytest.raises(UsageError, match="another program"):
                export(file, [{"a": 2}], append=True, drain=drain)
        assert (file.read_bytes(), list(tmp_path.iterdir())) == (content, [file])


def test_a_damaged_file_is_named(tmp_path):
    export(table := tmp_path / "a.parquet", [{"a": "x" * 100}])
    table.write_bytes(b"PAR1" + b"\xff" * 40 + table.read_bytes()[44:])
    with zipfile.ZipFile(book := tmp_path / "a.xlsx", "w") as archive:
        archive.comment = b"fleet"
    for file in (table, book):
        with pytest.raises(FleetError, match=f"Cannot add to {file}"):
            export(file, [], append=True)


def leaves(value):
    """Its scalars as text, each with the names that lead to it."""
    if isinstance(value, str) and value[:1] in ("{", "["):
        value = json.loads(value)
    if isinstance(value, dict):
        return [(name, *leaf) for name in sorted(value) for leaf in leaves(value[name])]
    if isinstance(value, list):
        return [leaf for each in value for leaf in leaves(each)]
    if value is None or isinstance(value, bool) or value in ("x", "true", "false"):
        return [] if value is None else [(str(value).lower(),)]
    return [(Decimal(str(value)),)]


SCALARS = st.sampled_from([None, True, 0, 7, 2**53 + 1, 2**70, 0.5, "x"])
OBJECTS = lambda values: st.dictionaries(st.sampled_from("ab"), values)  # noqa: E731
VALUES = st.recursive(SCALARS, lambda v: st.lists(v, max_size=2) | OBJECTS(v), max_leaves=5)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(items=st.lists(OBJECTS(VALUES), max_size=5), first=st.integers(0, 5))
def test_no_mix_of_types_loses_a_value(tmp_path_factory, items, first):
    export(file := tmp_path_factory.mktemp("mix") / "a.parquet", items[:first])
    export(file, items[first:], append=True)
    assert list(map(leaves, query(file))) == list(map(leaves, items))
