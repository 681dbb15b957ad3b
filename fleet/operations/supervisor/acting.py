"""Acting on a scene: under the project's lock, and only on what a second look confirms."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from fleet.inventory import Schedule
from fleet.operations.context import Fleet, LockedError
from fleet.operations.supervisor import repairs, runs
from fleet.operations.supervisor.events import Listener, stamp
from fleet.operations.supervisor.scene import Scene, look, records_of
from fleet.operations.supervisor.staffing import Repair, repairs_for
from fleet.operations.supervisor.timetable import next_mark


class Acting:
    def __init__(self, fleet: Fleet, listener: Listener, lock_patience: float) -> None:
        self._fleet = fleet
        self._listener = listener
        self._lock_patience = lock_patience

    def on(self, scene: Scene) -> None:
        schedules = scene.inventory.schedules
        for name in scene.marks.keys() - schedules.keys():
            records_of(self._fleet).forget_mark(name)
        with suppress(LockedError):  # An operator's command wins. The next look sees its result.
            if due := _due(scene):
                self._repair(scene, uploads=False)
            if any(repair.uploads for repair in due):
                self._repair(scene, uploads=True)
                self._repair(scene, uploads=False)
            for schedule in schedules.values():
                self._keep(scene, schedule)

    def _repair(self, earlier: Scene, *, uploads: bool) -> None:
        with self._second_look(earlier) as (fleet, scene):
            due = [repair for repair in _due(scene) if repair.uploads == uploads]
            for news in (repairs.upload if uploads else repairs.staff)(fleet, scene, due):
                self._listener(stamp(fleet.inventory, news, scene.now))

    def _keep(self, scene: Scene, schedule: Schedule) -> None:
        mark = next_mark(scene, schedule)
        if mark is None:
            return
        stored = scene.marks.get(schedule.name)
        if not mark.unfinished and (stored is None or stored.rule != mark.rule):
            records_of(self._fleet).mark(schedule.name, mark)
            return
        with self._second_look(scene) as (fleet, scene):
            if mark := next_mark(scene, schedule):
                act = runs.run if mark.unfinished else runs.record
                act(fleet, schedule, mark, self._listener)

    @contextmanager
    def _second_look(self, earlier: Scene) -> Iterator[tuple[Fleet, Scene]]:
        """Without the hosts that were down, which would keep the lock held until they time out."""
        with self._fleet.locked("supervise", self._lock_patience) as lock:
            scene = look(self._fleet, earlier.answering)
            if not lock.renew():
                raise LockedError("The lock lapsed.")
            yield replace(self._fleet, held=lock), scene


def _due(scene: Scene) -> list[Repair]:
    return [repair for repair in repairs_for(scene) if repair.when == "now"]
