"""A table of items, which gains a column of a suitable type for each new field."""

import hashlib
import json
import math
import re
import unicodedata
from collections import defaultdict
from itertools import groupby
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.mysql import LONGTEXT
from sqlalchemy.schema import CreateColumn

from fleet.errors import UsageError
from fleet.outputs.batch import EXTRA, SAMPLED_RECORDS, Item, NonFinite, keys_behind, to_text

Row = dict[str, Any]
Type = sa.types.TypeEngine[Any]

MYSQL_OPTIONS: dict[str, Any] = {"mysql_engine": "InnoDB", "mysql_charset": "utf8mb4"}
_ROW, _KEY = "_row", "_key"
_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")  # PostgreSQL's
_INNODB_COLUMNS = ("db_row_id", "db_trx_id", "db_roll_ptr", "fts_doc_id")
_RESERVED = {_ROW, _KEY, EXTRA, *_SYSTEM_COLUMNS, *_INNODB_COLUMNS}
_PLAIN_NAME = re.compile(r"\w([\w .-]*\w)?")
_NAME_BYTES = 63
# MySQL's rows have room for about 190 text columns.
_MAX_COLUMNS = 150
_KEYS_AT_ONCE = 500
_TEXT: Type = sa.Text().with_variant(LONGTEXT, "mysql")
_EXACT_IN_FLOAT = 2**53
_INTEGERS = range(-(2**63), 2**63)
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


class ItemTable:
    _table: sa.Table
    _columns: dict[str, sa.Column[Any]]

    def __init__(self, name: str) -> None:
        if not _is_plain(name):
            raise UsageError(f"'{name}' can't be a table's name.", "Choose one with --table.")
        self._name = name

    @property
    def has_transactions(self) -> bool:
        return self._table.kwargs.get("mysql_engine") not in ("MyISAM", "Aria", "MEMORY", "CSV")

    def exists(self, connection: sa.Connection) -> bool:
        return sa.inspect(connection).has_table(self._name)

    def create(self, connection: sa.Connection) -> None:
        row = sa.Column(_ROW, sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)
        sa.Table(self._name, sa.MetaData(), row, quote=True, **MYSQL_OPTIONS).create(connection)

    def load(self, connection: sa.Connection) -> None:
        def adjust(inspector: object, table: sa.Table, column: Any) -> None:
            # Parameters are named after keys, which keeps field names out of them.
            column.update(key=f"c{len(table.columns)}", quote=True)
            column["type"] = _for_writing(column["type"])

        metadata = sa.MetaData()
        sa.event.listen(metadata, "column_reflect", adjust)
        self._table = sa.Table(
            self._name, metadata, autoload_with=connection, resolve_fks=False, quote=True
        )
        self._columns = {column.name: column for column in self._table.columns}

    def has_rows(self, connection: sa.Connection) -> bool:
        return connection.scalar(sa.select(1).select_from(self._table).limit(1)) is not None

    def has_unkeyed_rows(self, connection: sa.Connection, key: str) -> bool:
        """Whether a row has a value in this field, and yet can't be replaced by its key."""
        if key not in self._columns:
            return False
        rows = sa.select(1).where(sa.cast(self._columns[key], sa.Text) != "")
        if _KEY in self._columns:
            rows = rows.where(self._columns[_KEY].is_(None))
        return connection.scalar(rows.limit(1)) is not None

    def earlier_keys(self, connection: sa.Connection) -> set[str]:
        if (key := self._columns.get(_KEY)) is None:
            return set()
        sample = self._table.select().where(key.is_not(None)).order_by(key).limit(SAMPLED_RECORDS)
        rows = [dict(zip(self._columns, row, strict=True)) for row in connection.execute(sample)]
        return keys_behind((row[_KEY], row) for row in rows)

    def prepare(self, connection: sa.Connection, keyed: list[tuple[str | None, Item]]) -> list[Row]:
        """Give the table the columns that these records need, and return them as rows."""
        self._make_room(connection, [record for _, record in keyed])
        rows = [self._row(record) | ({_KEY: key} if key else {}) for key, record in keyed]
        if EXTRA not in self._columns and any(EXTRA in row for row in rows):
            self._add(connection, EXTRA, _TEXT)
        if any(key for key, _ in keyed):
            self._index_keys(connection)
        return rows

    def put(self, connection: sa.Connection, rows: list[Row]) -> int:
        """Returns how many rows with the same keys were replaced."""
        keys, replaced = [row[_KEY] for row in rows if _KEY in row], 0
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            same = self._columns[_KEY].in_(keys[start : start + _KEYS_AT_ONCE])
            replaced += connection.execute(self._table.delete().where(same)).rowcount
        # A row that lacks a field must get the column's default, even if its neighbours have it.
        defaults = {name for name, column in self._columns.items() if column.server_default}
        for _, group in groupby(rows, defaults.intersection):
            alike = list(group)
            used = {name: self._columns[name].key for name in set().union(*alike)}
            values = [{key: row.get(name) for name, key in used.items()} for row in alike]
            connection.execute(self._table.insert(), values)
        return replaced

    def _row(self, record: Item) -> Row:
        row, extra = {}, {}
        for name, value in record.items():
            if value is None:
                continue
            column = None if name in _RESERVED else self._columns.get(name)
            stored = None if column is None else _stored(value, column.type)
            if stored is None:
                extra[name] = value
            else:
                row[name] = stored
        return row | {EXTRA: json.dumps(extra)} if extra else row

    def _make_room(self, connection: sa.Connection, records: list[Item]) -> None:
        by_field = defaultdict(list)
        for record in records:
            for name, value in record.items():
                if value is not None:
                    by_field[name].append(value)
        if any(name not in self._columns for name in by_field):
            self.load(connection)  # Another spider's export may have added them.
        for name, values in by_field.items():
            column = self._columns.get(name)
            if column is None:
                if self._can_be_column(name):
                    self._add(connection, name, _type_for(values, connection.dialect))
            elif name not in _RESERVED and _needs_fractions(column.type, values):
                self._allow_fractions(connection, column)

    def _can_be_column(self, name: str) -> bool:
        if not _is_plain(name) or len(self._columns) >= _MAX_COLUMNS:
            return False
        return _folded(name) not in {*_RESERVED, *map(_folded, self._columns)}

    def _add(self, connection: sa.Connection, name: str, kind: Type) -> None:
        column = sa.Column(name, kind, quote=True)
        sa.Table(self._name, sa.MetaData(), column)
        self._alter(connection, f"ADD COLUMN {CreateColumn(column).compile(connection)}")

    def _allow_fractions(self, connection: sa.Connection, column: sa.Column[Any]) -> None:
        """Only in a table that fleet made, and only if no number in it would be rounded."""
        exact = column.between(-_EXACT_IN_FLOAT, _EXACT_IN_FLOAT)
        if _ROW not in self._columns or connection.scalar(sa.select(1).where(~exact).limit(1)):
            return
        name = connection.dialect.identifier_preparer.quote_identifier(column.name)
        if connection.dialect.name == "postgresql":
            self._alter(connection, f"ALTER COLUMN {name} TYPE DOUBLE PRECISION")
        elif connection.dialect.name == "mysql":
            self._alter(connection, f"MODIFY {name} DOUBLE")

    def _index_keys(self, connection: sa.Connection) -> None:
        if _KEY not in self._columns:
            self._add(connection, _KEY, sa.String(64))
        name = f"fleet_key_{hashlib.sha256(self._name.encode()).hexdigest()[:16]}"
        if name not in {index.name for index in self._table.indexes}:
            sa.Index(name, self._columns[_KEY], unique=True).create(connection)

    def _alter(self, connection: sa.Connection, change: str) -> None:
        table = connection.dialect.identifier_preparer.format_table(self._table)
        connection.exec_driver_sql(f"ALTER TABLE {table} {change}")
        self.load(connection)


def _is_plain(name: str) -> bool:
    """Whether every database takes it, in quotes, as a name."""
    if not _PLAIN_NAME.fullmatch(name):
        return False
    return len(name.encode()) <= _NAME_BYTES and max(name) <= "\uffff"


def _folded(name: str) -> str:
    """Some databases see no difference of case or accents in names."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _type_for(values: list[Any], dialect: sa.Dialect) -> Type:
    kinds = {float if kind is NonFinite else kind for kind in set(map(type, values))}
    if kinds == {bool}:
        return sa.Boolean()
    if kinds <= {int, float}:
        if dialect.name == "sqlite":  # It holds both kinds as they are.
            return sa.Numeric()
        return sa.Double() if float in kinds else sa.BigInteger()
    return _TEXT


def _for_writing(reflected: Type) -> Type:
    """The type to write a column with. Dates and the like go as text, for the database to parse."""
    if isinstance(reflected, sa.JSON):
        return sa.JSON(none_as_null=True)
    if isinstance(reflected, sa.Integer) and getattr(reflected, "display_width", None) == 1:
        return sa.Boolean()  # As MySQL has it.
    if isinstance(reflected, sa.Boolean | sa.Integer | sa.Float | sa.String):
        return reflected
    return _Number() if isinstance(reflected, sa.Numeric) else sa.types.NullType()


def _needs_fractions(column: Type, values: list[Any]) -> bool:
    return isinstance(column, sa.Integer) and float in map(type, values)


def _stored(value: Any, column: Type) -> Any:
    """What to put in the column, or None if it can't hold the value."""
    kind = type(value)
    if isinstance(column, sa.Boolean):
        return value if kind is bool else None
    if isinstance(column, sa.Integer | sa.Float | _Number):
        if kind is float:
            return value if math.isfinite(value) and not isinstance(column, sa.Integer) else None
        if kind is int and isinstance(column, sa.Float):
            return value if abs(value) <= _EXACT_IN_FLOAT else None
        return value if kind is int and value in _INTEGERS else None
    text = to_text(value)
    if _UNSTORABLE.search(text):
        return None
    return value if isinstance(column, sa.JSON) else text


class _Number(sa.types.NullType):
    """A NUMERIC column. SQLAlchemy's own type would turn SQLite's integers into floats."""
