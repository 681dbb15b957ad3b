"""A program that keeps a fleet in its desired state, runs schedules and sends alerts.

Each round, `loop` takes a snapshot and reads the supervisor's own `state`. `vacancies`, `alerts`
and `timetable` decide from those two, as plain functions. `repairs`, `runs` and `delivery` act.
"""

from fleet.supervisor.events import Event
from fleet.supervisor.loop import Supervisor

__all__ = ["Event", "Supervisor"]
