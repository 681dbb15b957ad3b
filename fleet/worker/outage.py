"""Starting a worker while Redis is away. Once it runs, its courier does the waiting."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from typing import TypeVar

import redis

from .connection import Connection

T = TypeVar("T")
Log = Callable[[int, str], None]

# Sentinel's defaults take a little over 30 s, and `fleet start` gives a job 90.
FAILOVER_SECONDS = 60
_RETRY_SECONDS = 0.5
_NO_ANSWER = (redis.ConnectionError, redis.TimeoutError)


def first_contact(step: Callable[[], T], connection: Connection, log: Log) -> T:
    """A host that reaches nothing fails at once: it is far more often set up wrong than unlucky."""
    deadline = time.monotonic() + FAILOVER_SECONDS

    def may_pass(error: Exception) -> bool:
        is_reached = isinstance(error, redis.BusyLoadingError) or connection.is_locatable()
        return is_reached and time.monotonic() < deadline

    return _repeat(step, may_pass, log)


def later_contact(
    step: Callable[[], T],
    probe: Callable[[], object],
    is_closing: Callable[[], bool],
    log: Log,
) -> T:
    """While `probe` succeeds the error is the project's own, as from a Redis that it names."""
    answered = 0

    def may_pass(error: Exception) -> bool:
        nonlocal answered
        try:
            probe()
            answered += 1
        except _NO_ANSWER:
            answered = 0
        # Once, as the outage may have ended between the step and the probe.
        return answered <= 1 and not is_closing()

    return _repeat(step, may_pass, log)


def _repeat(step: Callable[[], T], may_pass: Callable[[Exception], bool], log: Log) -> T:
    has_warned = False
    while True:
        try:
            result = step()
            break
        except _NO_ANSWER as error:
            if isinstance(error, redis.AuthenticationError) or not may_pass(error):
                raise
            if not has_warned:
                log(logging.WARNING, f"Waiting for Redis: {error}")
            has_warned = True
            time.sleep(_RETRY_SECONDS)
    if has_warned:  # The supervisor spares a silent worker whose log says that it still waits.
        log(logging.INFO, "Redis is back")
    return result
