"""Scrapy's stats, as each of a crawl's workers last reported them."""

import json
from collections.abc import Mapping
from typing import Any

from redis import Redis

from ..names import CrawlNames


class Stats:
    def __init__(self, client: Redis, names: CrawlNames) -> None:
        self._client = client
        self._key = names.stats

    def save(self, job: str, stats: Mapping[str, Any]) -> None:
        self._client.hset(self._key, job, json.dumps(stats, default=str))

    def clear(self) -> None:
        self._client.unlink(self._key)

    def by_job(self) -> dict[str, dict[str, Any]]:
        stored: Any = self._client.hgetall(self._key)
        return {job.decode(): json.loads(stats) for job, stats in stored.items()}
