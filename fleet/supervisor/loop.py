"""The supervisor's rounds: take a snapshot, send alerts, and repair."""

import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from redis import RedisError

from fleet.api import Fleet
from fleet.commands.supervisor import check_urls
from fleet.context import SHORT_LOCK_WAIT_SECONDS, this_process
from fleet.control.loop import Grace
from fleet.errors import Exit, FleetError, LockedError, UsageError
from fleet.fanout import in_background
from fleet.findings.table import Shown, of_inventory
from fleet.inventory import Inventory, load_inventory
from fleet.listener import Reminders
from fleet.results import Finding
from fleet.store.client.connection import is_outage
from fleet.store.lock import Lock
from fleet.supervisor.alerts import Covered, Outage, review
from fleet.supervisor.batches import ended_batches, runs_ended
from fleet.supervisor.crawls import repair_crawls
from fleet.supervisor.events import EventHandler, Sender, for_targets, stamp
from fleet.supervisor.runs import RunKeeper
from fleet.supervisor.schedules import follow_schedules
from fleet.supervisor.state import SupervisorState, read_state, with_endings


class Supervisor:
    def __init__(self, fleet: Fleet, listener: EventHandler) -> None:
        _check(fleet.inventory)
        self._fleet = fleet
        self._listener = listener
        self._lead: Lock | None = None
        self._other_leader: str | None = None
        self._sender = Sender()
        self._outage = Outage()
        self._runs: RunKeeper | None = None
        self._acting: Future[None] | None = None
        self._grace, self._reminders = Grace(), Reminders(fleet.listener)

    def run_once(self) -> Exit:
        try:
            # There is no next round to wait for. A killed supervisor's lock is worth waiting out.
            seen = self._look(patience=0)
            if seen:
                self._act(self._fleet, seen, SHORT_LOCK_WAIT_SECONDS)
                with self._fleet.explaining_redis():
                    RunKeeper(self._fleet).once()
        finally:
            self._sender.begin(self._fleet, from_redis=self._lead is not None)
            self._sender.finish()
            self._resign()
        return Exit.PARTIAL if seen and seen.snapshot.host_errors else Exit.OK

    def run_forever(self) -> NoReturn:
        with suppress(RedisError):  # The first round alerts on that.
            self._fleet.check_owner()
        try:
            while True:
                began = time.monotonic()
                self._reload()
                self._tick()
                pause = began + self._fleet.inventory.supervisor.interval - time.monotonic()
                time.sleep(max(pause, 0))
        finally:
            self._resign()

    def _tick(self) -> None:
        seen = None
        try:
            seen = self._look(self._fleet.inventory.supervisor.down_after)
            self._reminders.clear("look")
        except FleetError as error:
            self._warn(str(error), "look")
            self._grace.begin()
        self._sender.begin(self._fleet, from_redis=seen is not None)
        if seen:
            self._runs = self._runs or RunKeeper(self._fleet)
            self._runs.keep_going()
        if self._acting and self._acting.done():
            self._acting.result()
            self._acting = None
        # In the background, as an upload or a scheduled start can take minutes.
        if seen and not self._acting and self._grace.is_over:
            self._acting = in_background(self._act_or_warn, self._fleet, seen)

    def _act(self, fleet: Fleet, state: SupervisorState, patience: float) -> None:
        with suppress(LockedError):  # An operator's command wins. The next round sees its result.
            for finding in repair_crawls(state, patience):
                self._listener(stamp(fleet.inventory, finding, fleet.store.now()))
            follow_schedules(fleet, state, patience, self._listener)

    def _act_or_warn(self, fleet: Fleet, seen: SupervisorState) -> None:
        try:
            with fleet.explaining_redis():
                self._act(fleet, seen, patience=0)
            self._reminders.clear("act")
        except FleetError as error:
            self._warn(str(error), "act")

    def _look(self, patience: float) -> SupervisorState | None:
        """Take a snapshot and alert, if this is the supervisor that leads."""
        fleet = self._fleet
        try:
            fleet.require_own_project()
            fleet.store.supervision.check_writable(time.time())
            seen = self._review(patience) if self._leads() else None
            for mistake in of_inventory(fleet, Shown.SCHEDULES):
                self._warn(str(mistake))
        except UsageError:
            self._resign()  # To the supervisor of the environment that has taken over.
            raise
        except RedisError as error:
            explained = fleet.explain(error)
            what = "Redis is down." if is_outage(error) else "The supervisor cannot work."
            cause = f"{what} {explained.cause}"
            # One that stands by alerts too: the other may have gone down with Redis's machine.
            self._tell_directly(self._outage.goes_on(fleet.inventory, cause, patience))
            raise explained from None
        self._tell_directly(self._outage.is_over(fleet.inventory))
        return seen

    def _review(self, patience: float) -> SupervisorState | None:
        fleet, inventory = self._fleet, self._fleet.inventory
        state = with_endings(read_state(fleet, inventory.hosts))
        (memory, alerts), now = review(state, patience), state.snapshot.now
        events = [stamp(inventory, alert, now) for alert in alerts]
        covered = [e for e, alert in zip(events, alerts, strict=True) if isinstance(alert, Covered)]
        awaited, over = ended_batches(fleet, memory.awaited, state.were_open, state.ended)
        events += [runs_ended(fleet, batch, now) for batch in over]
        memory = replace(memory, awaited=awaited)
        if not fleet.store.supervision.remember(memory, for_targets(inventory, events, covered)):
            return None
        for event in events:
            self._listener(event)
        return replace(state, memory=memory)

    def _tell_directly(self, alerts: list[Finding]) -> None:
        for alert in alerts:
            event = stamp(self._fleet.inventory, alert, time.time())
            self._sender.hand_over(for_targets(self._fleet.inventory, [event]))
            self._listener(event)

    def _leads(self) -> bool:
        if self._lead and self._lead.renew():
            return True
        fleet = self._fleet
        if self._lead:
            self._lead.release()
        lead = fleet.store.supervision.lead(this_process())
        other = lead.acquire()
        self._lead = None if other else lead
        if other is None:
            fleet.listener.tell(f"Supervising {fleet.inventory.project.name}.")
        else:
            # Not before. A Redis that has lost the lead may have lost runs that only we remember.
            self._end_runs()
            if other != self._other_leader:
                fleet.listener.tell(f"Standing by: {other} is supervising.")
        self._other_leader = other
        return other is None

    def _end_runs(self) -> None:
        if self._runs:
            self._runs.end()
            self._runs = None

    def _resign(self) -> None:
        self._end_runs()
        if self._lead:
            self._lead.release()
            self._lead = None

    def _reload(self) -> None:
        old = self._fleet.inventory
        try:
            new = load_inventory(old.file)
            _check(new)
        except FleetError as error:
            self._warn(f"{error} Going on with the inventory as it was.", "inventory")
            return
        self._reminders.clear("inventory")
        if new != old:
            if _home(new) != _home(old):
                self._resign()
            self._end_runs()
            self._fleet = Fleet(new, new.hosts, self._fleet.listener)
            if new != old.rediscovered():
                self._fleet.listener.tell(f"Read {new.file.name} again.")

    def _warn(self, problem: str, topic: str | None = None) -> None:
        self._reminders.warn(self._fleet.inventory.redact(problem), topic)


def _check(inventory: Inventory) -> None:
    inventory.require("workers", "alerts")
    check_urls(inventory)


def _home(inventory: Inventory) -> tuple[str, str]:
    return inventory.project.name, inventory.redis.url
