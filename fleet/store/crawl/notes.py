"""A list of the lines of store/trail.py, whose oldest are replaced by compressed packs."""

from __future__ import annotations

from typing import Any

from redis import Redis

from ..client import scripts
from ..names import CrawlNames
from .items import ItemList


class Notes:
    def __init__(self, client: Redis, names: CrawlNames, key: str) -> None:
        self._client: Any = client
        self._packs = f"{key}:packs"
        self.unpacked = ItemList(client, names.of_trail, key)
        self.keys = key, self._packs, self.unpacked.lock("").copy

    def count_packs(self) -> int:
        return int(self._client.llen(self._packs))

    def pack(self, number: int) -> bytes | None:
        pack: bytes | None = self._client.lindex(self._packs, number)
        return pack

    def replace_by_pack(self, lines: list[bytes], number: int, pack: bytes) -> bool:
        """`number` is what `count_packs` was before the lines were read."""
        args = [number, len(lines), lines[-1], pack]
        return bool(scripts.run(self._client, "items/pack_notes", self.keys[:2], args))
