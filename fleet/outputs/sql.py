"""The sink of a table in SQLite, PostgreSQL or MySQL, and finding the rows that it refuses."""

import json
import logging
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, DataError, DBAPIError, IntegrityError, SQLAlchemyError

from fleet.errors import FleetError, UsageError
from fleet.outputs.address import Address
from fleet.outputs.batch import Batch, key_digest
from fleet.outputs.destination import CHECKPOINT_FORMAT, COPY_PREFIX, Options, RefusedError, Sink
from fleet.outputs.sql_table import MYSQL_OPTIONS, ItemTable, Row

_DRIVERS = {"sqlite": "pysqlite", "postgresql": "psycopg", "mysql": "pymysql"}
_CONNECT_SECONDS = 10
_CHECKPOINTS = sa.Table(
    "fleet_checkpoints",
    sa.MetaData(),
    sa.Column("item_table", sa.String(64), primary_key=True),
    sa.Column("source", sa.String(255), primary_key=True),
    sa.Column("format", sa.Integer, nullable=False),
    sa.Column("id", sa.String(32), nullable=False),
    sa.Column("owner", sa.String(32), nullable=False),
    sa.Column("batch", sa.String(32), nullable=False),
    **MYSQL_OPTIONS,
)
# SQLSTATE classes: bad data, a constraint, a view's check, a limit of size or depth, and a trigger.
_POSTGRESQL_CLASSES = ("22", "23", "44", "54", "P0")
# Those that drivers don't class as bad data: a row too large, a bad date, a missing value, bad
# text, no partition, a trigger, a value out of range, bad or deep JSON, and checks.
_MYSQL_CODES = (1118, 1292, 1364, 1366, 1526, 1644, 1690, 3140, 3157, 3819, 4025)
_MYSQL_ESCAPED = (b"\\", b"'", b'"', b"\n", b"\r", b"\x1a")
# For a column's name, quotes and commas, and once for the rest of the statement.
_SYNTAX_BYTES = 200

# Without a handler, Python would print psycopg's warning about each statement that is refused.
logging.getLogger("psycopg").addHandler(logging.NullHandler())


class SqlSink(Sink):
    def __init__(self, address: Address, options: Options) -> None:
        if options.table.casefold() == _CHECKPOINTS.name:
            raise UsageError(
                f"{_CHECKPOINTS.name} is fleet's own table, in which drains record their progress.",
                "Choose another with --table.",
            )
        self._address = address
        self._options = options
        self._engine = _engine(address)
        if address.kind == "mysql":
            sa.event.listen(self._engine, "connect", _be_strict)
        self._table = ItemTable(options.table)
        self._owner = secrets.token_hex(16)
        self._in_table = _CHECKPOINTS.c.item_table == options.table
        self._ours = self._in_table & (_CHECKPOINTS.c.source == options.source)
        self.name = self.id = f"{address.name} (table {options.table})"

    @contextmanager
    def opened(self) -> Iterator[None]:
        try:
            with self._transaction() as connection:
                if not self._table.exists(connection):
                    self._forget_checkpoints(connection)
                    self._table.create(connection)
                self._table.load(connection)
                keys = self._table.earlier_keys(connection)
                has_unkeyed = self._has_unkeyed(connection)
            self._options.confirm_repeats_in(self.name, keys, has_unkeyed=has_unkeyed)
            if self._options.drain:
                with self._transaction() as connection:
                    self._claim(connection)
            yield
        finally:
            self._engine.dispose()

    def drops_repeats(self) -> bool:
        key = self._options.key
        with self._transaction() as connection:
            return bool(key and not self._table.has_unkeyed_rows(connection, key))

    def write(self, batch: Batch) -> int:
        digests = [key_digest(record, self._options.key) for record in batch.records]
        ids = [digest or index for index, digest in enumerate(digests)]
        latest = dict(zip(ids, zip(digests, batch.records, strict=True), strict=True))
        # MySQL commits at any change to a table's columns, so those come first.
        with self._transaction() as connection:
            rows = self._table.prepare(connection, list(latest.values()))
        with self._explaining():
            try:
                with self._engine.begin() as connection:
                    if self._options.drain and not self._advance(connection, batch.id):
                        return 0
                    if not (refused := _oversized_rows(connection, rows)):
                        return len(ids) - len(latest) + self._table.put(connection, rows)
                    connection.rollback()
            except Exception as error:
                if not (_is_refusal(error) and self._table.has_transactions):
                    raise
                with self._engine.connect() as connection:
                    refused = _refused_rows(connection, partial(self._table.put, connection), rows)
                if not refused:
                    raise
        # Earlier records with a refused one's key go with it, so that they stay in order.
        by_id = {id: self._address.said(refused[n]) for n, id in enumerate(latest) if n in refused}
        reasons = {index: by_id[id] for index, id in enumerate(ids) if id in by_id}
        raise RefusedError(self.name, reasons, is_rest_written=False)

    def _has_unkeyed(self, connection: sa.Connection) -> bool:
        """Whether rows may be repeated. After an export without --drain, the first drain would."""
        if self._options.drain and sa.inspect(connection).has_table(_CHECKPOINTS.name):
            batches = connection.scalars(sa.select(_CHECKPOINTS.c.batch).where(self._in_table))
            if any(batch and not batch.startswith(COPY_PREFIX) for batch in batches.all()):
                return False
        if self._options.key:
            return self._table.has_unkeyed_rows(connection, self._options.key)
        return self._table.has_rows(connection)

    def _forget_checkpoints(self, connection: sa.Connection) -> None:
        """Checkpoints left by a dropped table of this name don't apply to the new one."""
        if sa.inspect(connection).has_table(_CHECKPOINTS.name):
            connection.execute(_CHECKPOINTS.delete().where(self._in_table))

    def _claim(self, connection: sa.Connection) -> None:
        """Take over the table's checkpoint, so that no drain that began earlier can write."""
        if not self._table.has_transactions:
            raise UsageError(
                f"{self.name} has no transactions, so a drain could write items twice.",
                "Convert it to InnoDB, or choose another with --table.",
            )
        _CHECKPOINTS.create(connection, checkfirst=True)
        saved = connection.execute(_CHECKPOINTS.select().where(self._ours)).first()
        if saved and saved.format > CHECKPOINT_FORMAT:
            raise UsageError(f"{self.name} was drained into by a later fleet.", "Upgrade fleet.")
        self.id = saved.id if saved else secrets.token_hex(16)
        if saved:
            self.latest_batch = saved.batch
            connection.execute(_CHECKPOINTS.update().where(self._ours).values(owner=self._owner))
        else:
            place = {"item_table": self._options.table, "source": self._options.source}
            state = {"format": CHECKPOINT_FORMAT, "id": self.id, "owner": self._owner, "batch": ""}
            connection.execute(_CHECKPOINTS.insert(), place | state)

    def _advance(self, connection: sa.Connection, batch: str) -> bool:
        """Record the batch in this transaction. False if an earlier one has written it."""
        owned = self._ours & (_CHECKPOINTS.c.owner == self._owner)
        update = _CHECKPOINTS.update().where(owned, _CHECKPOINTS.c.batch != batch)
        if connection.execute(update.values(batch=batch)).rowcount:
            return True
        if connection.execute(_CHECKPOINTS.select().where(owned)).first():
            return False
        raise FleetError(
            f"Another drain has taken over {self.name}.",
            "No item was lost. Let the other drain finish.",
        )

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with self._explaining(), self._engine.begin() as connection:
            yield connection

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        # Drivers raise the last three for URL options that they don't take or can't act on.
        except (SQLAlchemyError, TypeError, ValueError, RuntimeError) as error:
            raise self._address.failure(getattr(error, "orig", None) or error) from None


def _be_strict(connection: Any, record: object) -> None:
    """A MySQL that is not strict would cut a long value short, and say nothing."""
    with connection.cursor() as cursor:
        cursor.execute("SET sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES')")


def _engine(address: Address) -> sa.Engine:
    kind = address.kind
    try:
        if address.file:
            url = sa.URL.create(kind, database=address.file)
            return sa.create_engine(url, hide_parameters=True)
        url = sa.make_url(f"{kind}+{address.driver or _DRIVERS[kind]}://{address.rest}")
        if not url.database or ":memory:" in url.database or url.query.get("mode") == "memory":
            raise address.malformed()
        defaults = {} if kind == "sqlite" else {"connect_timeout": str(_CONNECT_SECONDS)}
        if kind == "mysql":
            defaults["charset"] = "utf8mb4"
        url = url.set(query={**defaults, **url.query})
        return sa.create_engine(url, pool_pre_ping=True, hide_parameters=True)
    except (ArgumentError, ValueError):
        raise address.malformed() from None


def _is_refusal(error: BaseException) -> bool:
    """Whether the error is about what a row holds. Any other is about the table or the server."""
    if isinstance(error, DataError | IntegrityError | UnicodeEncodeError):
        return True
    if not isinstance(error, DBAPIError) or error.orig is None or error.connection_invalidated:
        return False
    cause = error.orig
    state = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None) or ""
    return state.startswith(_POSTGRESQL_CLASSES) or next(iter(cause.args), 0) in _MYSQL_CODES


def _refused_rows(
    connection: sa.Connection, put: Callable[[list[Row]], object], rows: list[Row]
) -> dict[int, BaseException]:
    """Find them by halving, and write none. Each is tried after the rows before it that pass."""

    def search(start: int, end: int) -> Iterator[tuple[int, BaseException]]:
        try:
            with _savepoint(connection):
                put(rows[start:end])
            return
        except Exception as error:
            if not _is_refusal(error):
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
        if _is_refusal(error):
            connection.exec_driver_sql("ROLLBACK TO SAVEPOINT fleet_rows")
            connection.exec_driver_sql("RELEASE SAVEPOINT fleet_rows")
        raise
    connection.exec_driver_sql("RELEASE SAVEPOINT fleet_rows")


def _oversized_rows(connection: sa.Connection, rows: Sequence[Row]) -> dict[int, BaseException]:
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
