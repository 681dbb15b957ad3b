"""Acting under the project's lock, and only on what a second snapshot confirms."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from fleet.api import Fleet
from fleet.crawls.snapshot import Snapshot
from fleet.errors import LockedError
from fleet.inventory import Schedule
from fleet.supervisor import membership, repairs, scheduled
from fleet.supervisor.events import EventHandler, stamp
from fleet.supervisor.state import SupervisorState, look
from fleet.supervisor.timetable import next_state
from fleet.supervisor.vacancies import Repair, repairs_for


@dataclass(frozen=True)
class Acting:
    fleet: Fleet
    on_event: EventHandler
    lock_patience: float

    def on(self, snapshot: Snapshot, state: SupervisorState) -> None:
        schedules = self.fleet.inventory.schedules
        for name in state.schedules.keys() - schedules.keys():
            self.fleet.store.supervision.forget_schedule(name)
        with suppress(LockedError):  # An operator's command wins. The next round sees its result.
            if membership.has_changed(snapshot):
                snapshot, state = self._update_membership(snapshot)
            if due := _due(snapshot, state):
                self._repair(snapshot, uploads=False)
            if any(repair.uploads for repair in due):
                self._repair(snapshot, uploads=True)
                self._repair(snapshot, uploads=False)
            for schedule in schedules.values():
                self._follow(schedule, snapshot, state)

    def _update_membership(self, earlier: Snapshot) -> tuple[Snapshot, SupervisorState]:
        with self._second_look(earlier) as (fleet, snapshot, state):
            for news in membership.update(snapshot, state):
                self.on_event(stamp(fleet.inventory, news, snapshot.now))
        return look(self.fleet, earlier.answering.values())

    def _repair(self, earlier: Snapshot, *, uploads: bool) -> None:
        with self._second_look(earlier) as (fleet, snapshot, state):
            due = [repair for repair in _due(snapshot, state) if repair.uploads == uploads]
            for news in (repairs.upload if uploads else repairs.replace_workers)(snapshot, due):
                self.on_event(stamp(fleet.inventory, news, snapshot.now))

    def _follow(self, schedule: Schedule, snapshot: Snapshot, state: SupervisorState) -> None:
        new, stored = next_state(schedule, snapshot, state), state.schedules.get(schedule.name)
        if new is None:
            return
        if not new.unfinished and (stored is None or stored.rule != new.rule):
            self.fleet.store.supervision.save_schedule(schedule.name, new)
            return
        with self._second_look(snapshot) as (fleet, snapshot, state):
            if new := next_state(schedule, snapshot, state):
                act = scheduled.run if new.unfinished else scheduled.record
                act(fleet, schedule, new, self.on_event)

    @contextmanager
    def _second_look(self, earlier: Snapshot) -> Iterator[tuple[Fleet, Snapshot, SupervisorState]]:
        """Without the hosts that were down, which would keep the lock held until they time out."""
        with self.fleet.locked("supervise", self.lock_patience) as lock:
            snapshot, state = look(self.fleet, earlier.answering.values())
            if not lock.renew():
                raise LockedError("The lock expired.", "The next round tries again.")
            yield replace(self.fleet, held=lock), snapshot, state


def _due(snapshot: Snapshot, state: SupervisorState) -> list[Repair]:
    return [repair for repair in repairs_for(snapshot, state) if repair.when == "now"]
