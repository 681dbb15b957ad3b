"""The keys of [spiders.x] that choose its dupefilter."""

import math
from typing import Any

from fleet.inventory.model import Spider
from fleet.inventory.table import Table

# A Redis string holds 512 MB, and the filter's count takes 64 bits of that.
MAX_BITS = 2**32 - 64
MIN_CAPACITY = 100
MIN_ERROR_RATE, MAX_ERROR_RATE = 1e-9, 0.1


def bloom_shape(capacity: int, error_rate: float) -> tuple[int, int]:
    """The bits and the hashes that give this error rate once the filter is full."""
    return math.ceil(capacity * _bits_per_url(error_rate)), _hashes(error_rate)


def dupefilter_keys(table: Table) -> dict[str, Any]:
    """Values for a Spider. None is a key that is absent."""
    kind, recrawl_after = (
        table.choice("dupefilter", ("set", "bloom")),
        table.duration("recrawl_after"),
    )
    if kind != "bloom":
        for key in ("dupefilter_capacity", "dupefilter_error_rate"):
            if key in table:
                raise table.error(key, "has no effect", 'Add dupefilter = "bloom", or remove it.')
        return {"recrawl_after": recrawl_after}
    if recrawl_after:
        raise table.error(
            "recrawl_after",
            'cannot go with dupefilter = "bloom", which can\'t forget a URL',
            "Remove one of them.",
        )
    error_rate = table.fraction("dupefilter_error_rate", MIN_ERROR_RATE, MAX_ERROR_RATE)
    capacity = table.count("dupefilter_capacity", MIN_CAPACITY, MAX_BITS)
    most = int(MAX_BITS / _bits_per_url(error_rate or Spider.dupefilter_error_rate))
    if capacity and capacity > most:
        raise table.error(
            "dupefilter_capacity",
            f"can be at most {most:,} at this error rate, as a Redis string holds 512 MB",
            "Lower it, or raise dupefilter_error_rate.",
        )
    return {
        "dupefilter": kind,
        "dupefilter_capacity": capacity,
        "dupefilter_error_rate": error_rate,
    }


def _hashes(error_rate: float) -> int:
    return round(-math.log2(error_rate))


def _bits_per_url(error_rate: float) -> float:
    hashes = _hashes(error_rate)
    return -hashes / math.log(1 - error_rate ** (1 / hashes))
