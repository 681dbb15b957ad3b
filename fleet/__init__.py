"""Run Scrapy crawls on many Scrapyd hosts. `Fleet` is the Python API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fleet.errors import Exit, FleetError, LockedError, StoreError, UsageError

if TYPE_CHECKING:
    from fleet.api import Fleet
    from fleet.crawls.clearing import Reset
    from fleet.crawls.exporter import Exported
    from fleet.crawls.seeding import Seeded
    from fleet.crawls.watcher import Waited
    from fleet.doctor import Diagnosis
    from fleet.listener import Listener
    from fleet.operations.deploy import Deployed
    from fleet.operations.exclude import Excluded
    from fleet.operations.failed import Failed
    from fleet.operations.forget import Forgotten
    from fleet.operations.jobs import Jobs
    from fleet.operations.logs import Logs
    from fleet.operations.queue import QueueReport
    from fleet.operations.releases import ReleaseList
    from fleet.operations.restart import Restarted
    from fleet.operations.retry import Retried
    from fleet.operations.run import Ran
    from fleet.operations.runs import RunList
    from fleet.operations.schedules import ScheduleList
    from fleet.operations.sites import Sites
    from fleet.operations.start import Started
    from fleet.operations.status import Status
    from fleet.operations.stop import Stopped
    from fleet.operations.throttle import Throttled
    from fleet.operations.trial import Tried
    from fleet.operations.undeploy import Undeployed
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
