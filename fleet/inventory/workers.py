"""How many workers a host runs: a number, or "auto" for one per core."""

from functools import partial
from typing import Literal

from fleet.errors import UsageError
from fleet.inventory.table import Getter, Table

MAX_WORKERS = 1000
Workers = int | Literal["auto"]


def workers_in(table: Table, key: str, minimum: int, maximum: int) -> Workers | None:
    if (table.number_or_word(key) or "").strip().lower() == "auto":
        return "auto"
    try:
        return table.count(key, minimum, maximum)
    except UsageError:
        problem = f'must be a whole number from {minimum} to {maximum}, or "auto"'
        raise table.error(key, problem) from None


def worker_count(minimum: int) -> Getter:
    return partial(workers_in, minimum=minimum, maximum=MAX_WORKERS)
