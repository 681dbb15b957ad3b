"""A Redis client that gives up on time and never repeats a command by itself."""

from __future__ import annotations

from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry


def connect(url: str, timeout: float) -> redis.Redis:
    options: dict[str, Any] = {
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        # By default redis-py resends a command whose reply was lost, which would apply it twice.
        "retry": Retry(NoBackoff(), 0),
    }
    if int(redis.__version__.split(".")[0]) >= 5:
        options["protocol"] = 2  # The same reply shapes in every redis-py.
    return redis.Redis.from_url(url, **options)
