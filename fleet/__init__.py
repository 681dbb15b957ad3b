"""Run Scrapy crawls on many Scrapyd hosts. `Fleet` is the Python API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fleet.errors import Exit, FleetError, LockedError, StoreError, UsageError

if TYPE_CHECKING:
    from fleet.api import Fleet
    from fleet.commands.deploy import Deployed
    from fleet.commands.exclude import Excluded
    from fleet.commands.failed import Failed
    from fleet.commands.forget import Forgotten
    from fleet.commands.jobs import Jobs
    from fleet.commands.logs import Logs
    from fleet.commands.queue import QueueReport
    from fleet.commands.releases import ReleaseList
    from fleet.commands.reset import Reset
    from fleet.commands.restart import Restarted
    from fleet.commands.retry import Retried
    from fleet.commands.run import Ran
    from fleet.commands.runs import RunList
    from fleet.commands.schedules import ScheduleList
    from fleet.commands.sites import Sites
    from fleet.commands.start import Started
    from fleet.commands.status import Status
    from fleet.commands.stop import Stopped
    from fleet.commands.throttle import Throttled
    from fleet.commands.trial import Tried
    from fleet.commands.undeploy import Undeployed
    from fleet.commands.wait import Waited
    from fleet.crawls.exporter import Exported
    from fleet.crawls.seeding import Seeded
    from fleet.doctor import Diagnosis
    from fleet.listener import Listener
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
    "Listener",
    "LockedError",
    "Logs",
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
