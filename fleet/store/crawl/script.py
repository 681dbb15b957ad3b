"""Calling the Lua scripts that work on a whole crawl. See lua/shared/crawl.lua."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from redis import Redis

from ..client import scripts
from ..names import CrawlNames
from ..project.spiders import Keys

MAX_FAILURES = 100_000
MAX_FAILURE_BYTES = 100_000_000


@dataclass(frozen=True)
class CrawlScript:
    client: Redis
    names: CrawlNames
    keys: Keys
    max_failures: int = MAX_FAILURES

    def run(self, name: str, arguments: Iterable[Any] = (), **options: Any) -> Any:
        keys, names = self.keys, self.names
        spiders = (keys.start, keys.queue, keys.dupefilter, keys.items)
        call = {
            "prefix": names.prefix,
            "job_prefix": names.job_prefix,
            "more_starts": keys.more_starts,
            "start_type": keys.start_type,
            "queue_order": keys.queue_order,
            "max_failures": self.max_failures,
            "max_failure_bytes": MAX_FAILURE_BYTES,
            **options,
        }
        all_keys = [*(key or "" for key in spiders), *names.for_scripts]
        return scripts.run(self.client, name, all_keys, [json.dumps(call), *arguments])
