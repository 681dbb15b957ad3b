"""Telling the rows that a database refuses from a database that does not work."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import sqlalchemy as sa
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError

from fleet.outputs.sql_table import Row

# SQLSTATE classes: bad data, a constraint, a view's check, a limit of size or depth, and a trigger.
_POSTGRESQL_CLASSES = ("22", "23", "44", "54", "P0")
# Those that drivers don't class as bad data: a row too large, a bad date, a missing value, bad
# text, no partition, a trigger, a value out of range, bad or deep JSON, and checks.
_MYSQL_CODES = (1118, 1292, 1364, 1366, 1526, 1644, 1690, 3140, 3157, 3819, 4025)
_MYSQL_ESCAPED = (b"\\", b"'", b'"', b"\n", b"\r", b"\x1a")
# For a column's name, quotes and commas, and once for the rest of the statement.
_SYNTAX_BYTES = 200


def is_refusal(error: BaseException) -> bool:
    """Whether the error is about what a row holds. Any other is about the table or the server."""
    if isinstance(error, DataError | IntegrityError | UnicodeEncodeError):
        return True
    if not isinstance(error, DBAPIError) or error.orig is None or error.connection_invalidated:
        return False
    cause = error.orig
    state = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None) or ""
    return state.startswith(_POSTGRESQL_CLASSES) or next(iter(cause.args), 0) in _MYSQL_CODES


def refused_rows(
    connection: sa.Connection, put: Callable[[list[Row]], object], rows: list[Row]
) -> dict[int, BaseException]:
    """Find them by halving, and write none. Each is tried after the rows before it that pass."""

    def search(start: int, end: int) -> Iterator[tuple[int, BaseException]]:
        try:
            with _savepoint(connection):
                put(rows[start:end])
            return
        except Exception as error:
            if not is_refusal(error):
                raise
            if end - start == 1:
                yield start, getattr(error, "orig", error).with_traceback(None)
                return
        yield from search(start, middle := (start + end) // 2)
        yield from search(middle, end)

    trial = connection.begin_nested()
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET CONSTRAINTS ALL IMMEDIATE")
    refused = dict(search(0, len(rows)))
    trial.rollback()
    return refused


@contextmanager
def _savepoint(connection: sa.Connection) -> Iterator[None]:
    """SQLAlchemy's own are kept after a rollback, and PostgreSQL has no room for thousands."""
    connection.exec_driver_sql("SAVEPOINT fleet_rows")
    try:
        yield
    except Exception as error:
        if is_refusal(error):
            connection.exec_driver_sql("ROLLBACK TO SAVEPOINT fleet_rows")
            connection.exec_driver_sql("RELEASE SAVEPOINT fleet_rows")
        raise
    connection.exec_driver_sql("RELEASE SAVEPOINT fleet_rows")


def oversized_rows(connection: sa.Connection, rows: Sequence[Row]) -> dict[int, BaseException]:
    """MySQL hangs up on a statement that is too long, which would look like an outage."""
    if connection.dialect.name != "mysql":
        return {}
    limit = connection.scalar(sa.text("SELECT @@max_allowed_packet"))
    error = ValueError(f"the row is larger than the max_allowed_packet of {limit:,} bytes")
    return {index: error for index, row in enumerate(rows) if _exceeds(row, limit)}


def _exceeds(row: Row, limit: int) -> bool:
    values = [(v if isinstance(v, str) else json.dumps(v)).encode() for v in row.values()]
    size = sum(map(len, values)) + _SYNTAX_BYTES * (len(row) + 1)
    if size * 2 <= limit:
        return False
    return size + sum(value.count(byte) for value in values for byte in _MYSQL_ESCAPED) > limit
