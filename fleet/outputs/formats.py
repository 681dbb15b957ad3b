"""Choosing the destination that -o names. A new kind of destination is added here."""

import os
from pathlib import Path

from fleet.inventory import Inventory
from fleet.inventory.variables import with_home
from fleet.outputs.database import Database, SqliteFile
from fleet.outputs.destination import Destination, expanded
from fleet.outputs.file import File
from fleet.outputs.s3 import S3Object, is_s3, s3_url
from fleet.store.project.runs import Output, Run

_SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")


def destination_for(typed: str, inventory: Inventory | None = None) -> Destination:
    """That of an export."""
    named = expanded(typed, inventory.file if inventory else None)
    if is_s3(named):
        return S3Object(Output(s3_url(named)), "", inventory)
    if "://" in named:
        return Database(Output(typed))
    output = Output(os.path.realpath(with_home(named)))
    return SqliteFile(output) if _is_sqlite(named) else File(output, named=named)


def destination_of(
    run: Run, inventory: Inventory | None, url: str | None = None
) -> Destination | None:
    """That of the run's output, if it has one. `url` has the password that Redis must not.

    The `inventory` leads to the keys for S3. Without it, a destination can only be asked about.
    """
    return destination_at(run.output, run.id, url, inventory) if run.output else None


def destination_at(
    output: Output, run_id: str = "", url: str | None = None, inventory: Inventory | None = None
) -> Destination:
    if is_s3(output.to):
        return S3Object(output, run_id, inventory)
    if not Path(output.to.removeprefix("sqlite:///")).is_absolute():
        return Database(output, run_id, url)
    return (SqliteFile if _is_sqlite(output.to) else File)(output, run_id, url)


def _is_sqlite(file: str) -> bool:
    return file.startswith("sqlite:///") or file.lower().endswith(_SQLITE_SUFFIXES)
