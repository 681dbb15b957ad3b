"""Run Scrapy crawls on many Scrapyd hosts. `Fleet` is the Python API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fleet.errors import Exit, FleetError, LockedError, StoreError, UsageError

if TYPE_CHECKING:
    from fleet.api import Fleet
    from fleet.commands.doctor import Diagnosis
    from fleet.commands.failures import Failed, Retried
    from fleet.commands.jobs import Jobs, Logs
    from fleet.commands.pages import KeptPage, Pages
    from fleet.commands.queue import Excluded, Forgotten, QueueReport
    from fleet.commands.releases import Deployed, ReleaseList, Undeployed
    from fleet.commands.runs import Ran, RunList
    from fleet.commands.sites import Sites, Throttled
    from fleet.commands.start import Restarted, Started
    from fleet.commands.status import Status, Waited
    from fleet.commands.stop import Reset, Stopped
    from fleet.commands.supervisor import ScheduleList
    from fleet.commands.trials import Tried, TriedAll
    from fleet.crawls.seeding import Seeded
    from fleet.listener import Listener
    from fleet.outputs.exporter import Exported
    from fleet.scrapyd import HostError

__all__ = [
    "Deployed",
    "Diagnosis",
    "Excluded",
    "Exit",
    "Exported",
    "Failed",
    "Fleet",
    "FleetError",
    "Forgotten",
    "HostError",
    "Jobs",
    "KeptPage",
    "Listener",
    "LockedError",
    "Logs",
    "Pages",
    "QueueReport",
    "Ran",
    "ReleaseList",
    "Reset",
    "Restarted",
    "Retried",
    "RunList",
    "ScheduleList",
    "Seeded",
    "Sites",
    "Started",
    "Status",
    "Stopped",
    "StoreError",
    "Throttled",
    "Tried",
    "TriedAll",
    "Undeployed",
    "UsageError",
    "Waited",
]


def _import_on_first_use(name: str) -> Any:
    """Importing redis and requests at once would make `fleet --help` several times as slow."""
    if name in __all__:
        return getattr(import_module("fleet.scrapyd" if name == "HostError" else "fleet.api"), name)
    raise AttributeError(f"module 'fleet' has no attribute {name!r}")


if not TYPE_CHECKING:  # A type checker would otherwise accept any name.
    __getattr__ = _import_on_first_use
