"""One record for each run: what was asked for, how far it has got, and how it ended."""

from typing import Any

from redis import Redis

from ..client.connection import await_replica
from ..names import Names
from .spiders import SpiderInfo


class Runs:
    def __init__(self, client: Redis, names: Names) -> None:
        self._client = client
        self._names = names

    def info(self, crawl: str) -> SpiderInfo | None:
        stored: Any = self._client.get(self._names.crawl(crawl).spider_info)
        return SpiderInfo.load(stored) if stored else None

    def save_info(self, crawl: str, info: SpiderInfo) -> None:
        self._client.set(key := self._names.crawl(crawl).spider_info, info.dump())
        await_replica(self._client, key)
