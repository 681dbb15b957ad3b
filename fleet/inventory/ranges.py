"""Ranges in a host's URL, written as in Ansible: [01:20], [a:f], or [0:20:2] with a step."""

import re
from itertools import product
from math import prod

from fleet.inventory.table import Table

MAX_HOSTS = 10_000
# No IPv6 address matches. Brackets before an @ are part of a password.
_RANGE = re.compile(r"\[(\d{1,9}|[a-z]):(\d{1,9}|[a-z])(?::(\d{1,9}))?\](?!.*@)", re.IGNORECASE)
_LOOKALIKE = re.compile(r"\[\w+ *(-|\.\.|,|:) *\w*\](?!.*@)|\{\d+\.\.\d+\}")
_FORM = "Write a range as [01:20] or [a:f], or with a step as [0:20:2]."


def urls_in_range(table: Table) -> dict[str, str]:
    """Each URL that `url` stands for, by its values of the ranges. Empty if it has no range."""
    url = table.text("url") or ""
    if _LOOKALIKE.search(_RANGE.sub("", url)):
        raise table.error("url", "has a range in another form", _FORM)
    ranges = [_values(table, *match.groups()) for match in _RANGE.finditer(url)]
    if not ranges:
        return {}
    if prod(map(len, ranges)) > MAX_HOSTS:
        raise _too_many(table)
    texts = _RANGE.split(url)[:: _RANGE.groups + 1]
    return {
        "-".join(values): "".join(map("".join, zip(texts, (*values, ""), strict=True)))
        for values in product(*ranges)
    }


def _values(table: Table, first: str, last: str, step: str | None) -> list[str]:
    is_numeric, stride = first.isdigit(), int(step or 1)
    if is_numeric != last.isdigit() or first.isupper() != last.isupper() or not stride:
        raise table.error("url", "has a range that can't be counted through", _FORM)
    start, end = map(int if is_numeric else ord, (first, last))
    if start > end:
        raise table.error("url", "has a range that ends before it begins", _FORM)
    if len(numbers := range(start, end + 1, stride)) > MAX_HOSTS:
        raise _too_many(table)
    return [str(n).zfill(len(first)) if is_numeric else chr(n) for n in numbers]


def _too_many(table: Table) -> Exception:
    return table.error("url", f"stands for more than {MAX_HOSTS:,} hosts", "Narrow its range.")
