"""A program that keeps a fleet in its desired state, runs schedules and sends alerts.

Each round, `loop` reads the `state` and hands it to `alerts`, `crawls` and `schedules`. `runs` has
quicker rounds of its own. What they find or do goes out as `events`.
"""

from fleet.supervisor.events import Event
from fleet.supervisor.loop import Supervisor

__all__ = ["Event", "Supervisor"]
