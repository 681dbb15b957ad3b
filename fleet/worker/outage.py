"""Waiting for Redis while a worker starts. Once the worker runs, its syncer does the waiting."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

import redis

T = TypeVar("T")

NO_ANSWER = (redis.ConnectionError, redis.TimeoutError)
_RETRY_SECONDS = 0.5


def wait_for_redis(
    step: Callable[[], T], is_outage: Callable[[Exception], bool], log: Callable[[int, str], None]
) -> T:
    """Repeat `step` until it reaches Redis, or `is_outage` says that waiting won't help."""
    has_warned = False
    while True:
        try:
            result = step()
            break
        except NO_ANSWER as error:
            if isinstance(error, redis.AuthenticationError) or not is_outage(error):
                raise
            if not has_warned:
                log(logging.WARNING, f"Waiting for Redis: {error}")
            has_warned = True
            time.sleep(_RETRY_SECONDS)
    if has_warned:
        log(logging.INFO, "Redis is back")
    return result
