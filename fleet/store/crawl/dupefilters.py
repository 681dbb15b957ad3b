"""What kind of dupefilter a crawl has. lua/shared/dupefilter.lua works each kind."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

from ..record import Record


@dataclass(frozen=True)
class Dupefilter(Record):
    """`recrawl_after` is in seconds, for the expiring kind. The rest are a Bloom filter's."""

    kind: Literal["set", "bloom", "expiring"] = "set"
    capacity: int = 0
    error_rate: float = 0
    bits: int = 0
    hashes: int = 0
    recrawl_after: int = 0

    @property
    def key_type(self) -> str:
        return {"set": "set", "bloom": "string", "expiring": "zset"}[self.kind]

    @property
    def record(self) -> str | None:
        """A set has none, as under plain Scrapy-Redis."""
        return None if self.kind == "set" else self.dump()

    def can_become(self, other: Dupefilter) -> bool:
        """Whether what it holds means the same to the other."""
        return replace(self, recrawl_after=other.recrawl_after) == other

    def error_rate_at(self, count: int) -> float:
        """The share of new requests that a Bloom filter with this many takes for seen."""
        return (1 - math.exp(-self.hashes * count / self.bits)) ** self.hashes


def record_field(key: str | None) -> str:
    """Where the crawl's state holds the record. Settings can move a spider to another key."""
    return f"dupefilter:{key}"
