"""Choosing the destination that -o names."""

import os
from pathlib import Path

from fleet.errors import UsageError
from fleet.inventory.variables import Variables
from fleet.outputs import disk
from fleet.outputs.database import Address
from fleet.outputs.destination import Destination, Options
from fleet.outputs.file import File
from fleet.outputs.layouts import Csv, JsonArray, JsonLines

_SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_LAYOUTS = dict.fromkeys(("jsonl", "jl", "ndjson", "jsonlines"), JsonLines)

_LAYOUTS |= {"json": JsonArray, "csv": Csv}


def destination_for(output: str, options: Options) -> Destination:
    """Nothing is touched until the destination is opened."""
    output = expanded(output, options.inventory)
    if "://" in output:
        return _database(Address.parse(output), options)
    path = Path(os.path.realpath(Path(output).expanduser()))
    if is_database(output):
        return _database(Address.of_sqlite(str(path)), options)
    return file_at(path, output, options)


def file_at(path: Path, named: str, options: Options) -> File:
    """`named` gives the format. It may be a link to `path`."""
    if (layout := _LAYOUTS.get(suffix_of(named))) is None:
        # Not quoted, as it may be a mistyped URL with a password in it.
        raise UsageError(
            "-o does not say which format to write.",
            "End it in .jsonl, .json or .csv (add .gz to compress), or give a database's URL.",
        )
    path = disk.beside(path, options.hidden_as) if options.hidden_as else path
    return File(path, layout, named.lower().endswith(".gz"), options)


def suffix_of(file: str) -> str:
    _, dot, suffix = Path(file).name.lower().removesuffix(".gz").rpartition(".")
    return suffix if dot else ""


def expanded(output: str, inventory: Path | None) -> str:
    """With the value of each ${VARIABLE}, which may be in the `.env` beside the inventory."""
    return Variables([inventory.parent] if inventory else []).expand(output, "fleet: -o")


def is_database(output: str) -> bool:
    return "://" in output or output.lower().endswith(_SQLITE_SUFFIXES)


def _database(address: Address, options: Options) -> Destination:
    if options.overwrite:
        raise UsageError(
            "--overwrite is for files: fleet never empties a table.",
            "Choose another with --table, or update records with --key.",
        )
    try:
        if address.kind == "mongodb":
            from fleet.outputs.mongo import Mongo

            return Mongo(address, options)
        from fleet.outputs.sql import Sql

        return Sql(address, options)
    except ImportError as error:
        raise address.missing(error) from None
