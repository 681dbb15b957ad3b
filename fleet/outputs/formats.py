"""Choosing the destination that -o names. A new kind of destination is added here."""

import os
from pathlib import Path

from fleet.inventory.variables import with_home
from fleet.outputs.database import Database, SqliteFile
from fleet.outputs.destination import Destination, expanded
from fleet.outputs.file import File
from fleet.store.project.runs import Output, Run

_SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")


def destination_for(typed: str, inventory: Path | None = None) -> Destination:
    """That of an export."""
    named = expanded(typed, inventory)
    if "://" in named:
        return Database(Output(typed))
    output = Output(os.path.realpath(with_home(named)))
    return SqliteFile(output) if _is_sqlite(named) else File(output, named=named)


def destination_of(run: Run, url: str | None = None) -> Destination | None:
    """That of the run's output, if it has one. `url` has the password that Redis must not."""
    return destination_at(run.output, run.id, url) if run.output else None


def destination_at(output: Output, run_id: str = "", url: str | None = None) -> Destination:
    if not Path(output.to.removeprefix("sqlite:///")).is_absolute():
        return Database(output, run_id, url)
    return (SqliteFile if _is_sqlite(output.to) else File)(output, run_id, url)


def _is_sqlite(file: str) -> bool:
    return file.startswith("sqlite:///") or file.lower().endswith(_SQLITE_SUFFIXES)
