"""Reading .parquet and .xlsx files, with other libraries than those that wrote them."""

import json
from functools import cache

import duckdb
from python_calamine import CalamineWorkbook


@cache
def _database():
    settings = {"autoinstall_known_extensions": False, "enable_external_file_cache": False}
    return duckdb.connect(config={"threads": 1, **settings})


def query(path, sql="SELECT * FROM t"):
    _database().read_parquet(str(path)).create_view("t")
    result = _database().execute(sql)
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


def column_types(path):
    return {row["column_name"]: row["column_type"] for row in query(path, "DESCRIBE t")}


def sheets(path):
    """By name: its rows, in which an empty cell is an empty string."""
    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    named = {
        name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names
    }
    return {name: sheet.to_python() for name, sheet in named.items()}


def read_table(path):
    """Its records, with the fields of `_extra` and without empty values."""
    if ".parquet" in path.name:
        rows = query(path)
    else:
        tables = sheets(path).values()
        rows = [dict(zip(names, row, strict=True)) for names, *rest in tables for row in rest]
    rows = [{name: value for name, value in row.items() if value not in (None, "")} for row in rows]
    return [json.loads(row.pop("_extra", "{}")) | row for row in rows]
