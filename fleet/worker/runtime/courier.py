"""The thread that talks to Redis, so that a blocking callback keeps its lease and an outage
does not freeze the reactor."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from redis import RedisError

from ...store.crawl.lease import Answer, Call, Lease, Wishes
from ...store.crawl.rate_limits import RateLimits
from .ledger import Outbox

# An idle worker must see a seed within half a second.
POLL_SECONDS = 0.15
# Lets results gather, so that a busy worker makes a few large calls and not many small ones.
MIN_GAP_SECONDS = 0.005
RETRY_SECONDS = 0.5
# Keeps one call to a few milliseconds of Redis's time.
RESULTS_PER_CALL = 2000

logger = logging.getLogger("fleet")


@dataclass(frozen=True)
class Delivery:
    """`confirmed` is how many of the outbox's results Redis has dealt with so far."""

    wishes: Wishes
    answer: Answer
    confirmed: int
    asked_at: float
    answered_at: float


class Courier:
    def __init__(
        self,
        lease: Lease,
        outbox: Outbox,
        wishes: Callable[[], Wishes],
        notify: Callable[[], None],
        max_hold: float,
    ) -> None:
        self._lease = lease
        self._outbox = outbox
        self._wishes = wishes
        self._notify = notify
        self._max_hold = max_hold
        self._hurry = threading.Event()
        self._leaving = False
        self._sequence = self._answered_up_to = 0
        self._answered = threading.Condition()
        self._thread = threading.Thread(
            target=self._run_or_crash, name="fleet-courier", daemon=True
        )
        self._in_touch_since = self._last_answer = time.monotonic()
        self.reactor_seen = time.monotonic()
        self.inbox: deque[Delivery] = deque()
        self.trouble: str | None = None

    def start(self) -> None:
        self._thread.start()

    def hurry(self) -> None:
        self._hurry.set()

    def leave(self) -> None:
        """Send what is left and give up the lease. If Redis stays away, the lease runs out."""
        self._leaving = True
        self.hurry()
        self._thread.join(self._lease.seconds)
        if self._thread.is_alive():
            logger.warning("Closing without Redis. The pages in flight will be fetched again.")

    def announce(self) -> bool:
        """Block until Redis has heard the present wishes. False if it does not answer soon."""
        with self._answered:
            wanted = self._sequence + 1
            self.hurry()
            return self._answered.wait_for(lambda: self._answered_up_to >= wanted, RETRY_SECONDS)

    def _run_or_crash(self) -> None:
        try:
            self._run()
        except Exception:  # A worker without its courier would look alive, and do nothing.
            logger.critical("The worker runtime failed", exc_info=True)
            os._exit(1)

    def _run(self) -> None:
        nudged_at = None
        while True:
            self._hurry.clear()
            # A reactor that is stuck for this long must lose its lease, or its work never ends.
            if self._leaving or time.monotonic() - self.reactor_seen < self._max_hold:
                self._sequence += 1
                call = self._next_call(self._sequence)
                answer = self._send(call)
                if call.is_leaving:
                    with suppress(RedisError):  # `stop` and `start` do it too.
                        RateLimits(self._lease.script).return_parked()
                    return
                times = self._last_answer, time.monotonic()
                self.inbox.append(Delivery(call.wishes, answer, self._outbox.taken, *times))
                self._notify()
                with self._answered:
                    self._answered_up_to = call.sequence
                    self._answered.notify_all()
            elif nudged_at != self.reactor_seen:  # The whole process may have been frozen.
                nudged_at = self.reactor_seen
                self._notify()
            time.sleep(MIN_GAP_SECONDS)
            if not self._leaving and len(self._outbox) < RESULTS_PER_CALL:
                self._hurry.wait(POLL_SECONDS)

    def _next_call(self, sequence: int) -> Call:
        is_leaving, wishes = self._leaving, self._wishes()
        if self.inbox or is_leaving:  # The room may be filled by work that is not yet unpacked.
            wishes = replace(wishes, room=0, pace=replace(wishes.pace, turns={}))
        results = self._outbox.take(RESULTS_PER_CALL)
        return Call(sequence, results, wishes, is_leaving and not self._outbox)

    def _send(self, call: Call) -> Answer:
        """Repeat a call until it is answered. No work is claimed meanwhile, which bounds memory."""
        while True:
            now, lease = time.monotonic(), self._lease.seconds
            # After a gap in its own contact, this worker can't tell a death from an outage that
            # others shared. It gives them a whole lease to come back.
            is_cut_off = self.trouble is not None
            if is_cut_off or now - self._last_answer > lease / 3:
                self._in_touch_since = now
            try:
                may_take_over = now - self._in_touch_since > lease
                answer = self._lease.sync(call, may_take_over=may_take_over, was_cut_off=is_cut_off)
            except RedisError as error:
                if not self.trouble:
                    logger.warning("Waiting for Redis: %s", error)
                self.trouble = "Redis is full" if "maxmemory" in str(error) else str(error)
                self._notify()
                time.sleep(RETRY_SECONDS)
                continue
            if self.trouble:
                logger.info("Redis is back")
            self.trouble, self._last_answer = None, now
            return answer
