"""The thread that talks to Redis. Because it is a thread, a blocking callback does not lose the
lease, and a Redis outage does not freeze the reactor."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from redis import RedisError

from ...store.client.connection import is_outage
from ...store.crawl.lease import Answer, Call, Lease, WorkerState
from ...store.crawl.lines import Lines
from ...store.project.allowances import Ask
from .claims import Outbox
from .sites import Grant, Lane

# An idle worker must see a seed within half a second.
POLL_SECONDS = 0.15
# Lets results gather, so that a busy worker makes a few large calls and not many small ones.
MIN_GAP_SECONDS = 0.005
RETRY_SECONDS = 0.5

logger = logging.getLogger("fleet")


@dataclass(frozen=True)
class RoundTrip:
    """One call and its answer. `confirmed` counts all the results that Redis has got so far."""

    state: WorkerState
    answer: Answer
    confirmed: int
    grants: Mapping[Lane, Grant]


class Syncer(threading.Thread):
    """Sends the outbox and the worker's state, puts the answer in `inbox`, and calls `notify`."""

    def __init__(
        self,
        lease: Lease,
        outbox: Outbox,
        read_state: Callable[[], WorkerState],
        take_room: Callable[[], dict[str, int]],
        read_asks: Callable[[], Mapping[Lane, Ask]],
        ask_for_permits: Callable[[Mapping[Lane, Ask]], Mapping[Lane, Grant]],
        notify: Callable[[], None],
        on_failure: Callable[[Exception], None],
        max_hold: float,
    ) -> None:
        super().__init__(name="fleet-syncer", daemon=True)
        self._lease, self._outbox, self._max_hold = lease, outbox, max_hold
        self._read_state, self._take_room, self._notify = read_state, take_room, notify
        self._read_asks, self._ask_for_permits = read_asks, ask_for_permits
        self._on_failure = on_failure
        self._hurry = threading.Event()
        self._leaving = self._parts_are_left = False
        self._sequence = self._answered_up_to = 0
        self._answered = threading.Condition()
        self._connected_since = self._last_answer = time.monotonic()
        self.reactor_seen = time.monotonic()
        self.inbox: deque[RoundTrip] = deque()
        self.error: str | None = None
        self.poll_seconds = POLL_SECONDS

    def hurry(self) -> None:
        """Make the next call now, without waiting for the poll interval."""
        self._hurry.set()

    def leave(self) -> None:
        """Send what is left and give up the lease. If Redis stays away, the lease runs out."""
        self._leaving = True
        self.hurry()
        thread: threading.Thread = self
        if not self.is_alive():  # It has left before, and more results have come since.
            thread = threading.Thread(target=self.run, name=self.name, daemon=True)
            thread.start()
        answered = None
        while thread.is_alive() and answered != self._last_answer:  # A large page takes many calls.
            answered = self._last_answer
            thread.join(self._lease.seconds)
        if thread.is_alive():
            logger.warning("Closing without Redis. The pages in flight will be fetched again.")

    def announce(self) -> bool:
        """Block until Redis has the worker's current state. False if it does not answer soon."""
        with self._answered:
            wanted = self._sequence + 1
            self.hurry()
            return self._answered.wait_for(lambda: self._answered_up_to >= wanted, RETRY_SECONDS)

    def run(self) -> None:
        try:
            self._keep_syncing()
        except Exception as error:  # A worker without its syncer would look alive, and do nothing.
            logger.critical("The worker runtime failed", exc_info=True)
            self._on_failure(error)
            os._exit(1)

    def _keep_syncing(self) -> None:
        nudged_at = None
        while True:
            self._hurry.clear()
            # If the reactor is stuck, let the lease expire, so that others finish its work.
            if self._leaving or time.monotonic() - self.reactor_seen < self._max_hold:
                self._sequence += 1
                call, asks = self._next_call(self._sequence)
                answer, grants = self._send(call, asks)
                self._parts_are_left = answer.parts_are_left
                if call.is_leaving:
                    with suppress(RedisError):  # `fleet stop` and `fleet start` also do this.
                        while Lines(self._lease.script).return_some():
                            self._last_answer = time.monotonic()
                    return
                if answer.is_sorting:
                    self.hurry()
                self.inbox.append(RoundTrip(call.state, answer, self._outbox.taken, grants))
                self._notify()
                with self._answered:
                    self._answered_up_to = call.sequence
                    self._answered.notify_all()
            elif nudged_at != self.reactor_seen:  # It answers if the process was only paused.
                nudged_at = self.reactor_seen
                self._notify()
            time.sleep(MIN_GAP_SECONDS)
            if not (self._leaving or self._outbox.is_backed_up or self._parts_are_left):
                self._hurry.wait(self.poll_seconds)

    def _next_call(self, sequence: int) -> tuple[Call, Mapping[Lane, Ask]]:
        is_leaving, has_unread = self._leaving, bool(self.inbox)
        state, asks = self._read_state(), self._read_asks()
        if has_unread or is_leaving:  # What is still in the inbox may be all that it would ask for.
            state, asks = replace(state, free_slots=0, cookies_since=None), {}
        else:  # Only now does the room allow for every claim that Redis has given.
            state = replace(state, room=self._take_room())
        results = self._outbox.take()
        has_more = self._outbox or any(result.action == "commit" for result in results)
        is_last = is_leaving and not (has_more or self._parts_are_left)
        return Call(sequence, results, state, is_last), asks

    def _send(self, call: Call, asks: Mapping[Lane, Ask]) -> tuple[Answer, Mapping[Lane, Grant]]:
        """Repeat a call until it is answered. No work is claimed meanwhile, which bounds memory."""
        while True:
            now, lease = time.monotonic(), self._lease.seconds
            # After a gap in its own calls, this worker can't tell whether others died or shared its
            # outage. So it revokes no lease until they have had a whole lease's time to return.
            is_cut_off = self.error is not None
            if is_cut_off or now - self._last_answer > lease / 3:
                self._connected_since = now
            try:
                call = _told_of(call, grants := self._ask_for_permits(asks))
                may_take_over = now - self._connected_since > lease
                answer = self._lease.sync(call, may_take_over=may_take_over, was_cut_off=is_cut_off)
            except RedisError as error:
                if not is_outage(error):
                    raise
                if not self.error:
                    logger.warning("Waiting for Redis: %s", error)
                self.error = "Redis is full" if "maxmemory" in str(error) else str(error)
                self._notify()
                time.sleep(RETRY_SECONDS)
                continue
            if self.error:
                logger.info("Redis is back")
            self.error, self._last_answer = None, now
            return answer, grants


def _told_of(call: Call, grants: Mapping[Lane, Grant]) -> Call:
    """The crawl gives out a limited site's work only as fast as its permits come."""
    by_site = {lane.site: grant for lane, grant in grants.items() if lane.slot is None}
    if not by_site:
        return call
    demand = replace(
        call.state.demand,
        permits={site: grant.short for site, grant in by_site.items()},
        next_permits={site: grant.following for site, grant in by_site.items()},
    )
    return replace(call, state=replace(call.state, demand=demand))
