"""Which column suits some values, and which values a column can hold unchanged."""

import math
import re
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.mysql import LONGTEXT

from fleet.outputs.records import NonFinite, to_text

Type = sa.types.TypeEngine[Any]

TEXT: Type = sa.Text().with_variant(LONGTEXT, "mysql")
EXACT_IN_FLOAT = 2**53
_INTEGERS = range(-(2**63), 2**63)
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def type_for(values: list[Any], dialect: sa.Dialect) -> Type:
    kinds = {float if kind is NonFinite else kind for kind in set(map(type, values))}
    if kinds == {bool}:
        return sa.Boolean()
    if kinds <= {int, float}:
        if dialect.name == "sqlite":  # It holds both kinds as they are.
            return sa.Numeric()
        return sa.Double() if float in kinds else sa.BigInteger()
    return TEXT


def for_writing(reflected: Type) -> Type:
    """The type to write a column with. Dates and the like go as text, for the database to parse."""
    if isinstance(reflected, sa.JSON):
        return sa.JSON(none_as_null=True)
    if isinstance(reflected, sa.Integer) and getattr(reflected, "display_width", None) == 1:
        return sa.Boolean()  # As MySQL has it.
    if isinstance(reflected, sa.Boolean | sa.Integer | sa.Float | sa.String):
        return reflected
    return _Number() if isinstance(reflected, sa.Numeric) else sa.types.NullType()


def needs_fractions(column: Type, values: list[Any]) -> bool:
    return isinstance(column, sa.Integer) and float in map(type, values)


def stored(value: Any, column: Type) -> Any:
    """What to put in the column, or None if it can't hold the value."""
    kind = type(value)
    if isinstance(column, sa.Boolean):
        return value if kind is bool else None
    if isinstance(column, sa.Integer | sa.Float | _Number):
        if kind is float:
            return value if math.isfinite(value) and not isinstance(column, sa.Integer) else None
        if kind is int and isinstance(column, sa.Float):
            return value if abs(value) <= EXACT_IN_FLOAT else None
        return value if kind is int and value in _INTEGERS else None
    text = to_text(value)
    if _UNSTORABLE.search(text):
        return None
    return value if isinstance(column, sa.JSON) else text


class _Number(sa.types.NullType):
    """A NUMERIC column. SQLAlchemy's own type would turn SQLite's integers into floats."""
