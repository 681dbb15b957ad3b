"""Checks of the project's source, for what no spider has reported."""

from fleet.doctor.evidence import Evidence
from fleet.doctor.finding import Finding, Findings
from fleet.errors import UsageError
from fleet.scaffold.settings import read_settings, uses_scrapy_redis
from fleet.store.advice import USE_SHARED_DUPEFILTER, USE_SHARED_SCHEDULER

_SHARED = (
    ("SCHEDULER", "scheduler-not-shared", "its own queue", USE_SHARED_SCHEDULER),
    ("DUPEFILTER_CLASS", "dupefilter-not-shared", "its own dupefilter", USE_SHARED_DUPEFILTER),
)


def is_ordinary_project(evidence: Evidence) -> bool:
    """It has no use for a shared queue until someone uses `start`."""
    project, snapshot = evidence.fleet.inventory.project, evidence.snapshot
    if any(
        name in snapshot.desired or snapshot.lasting_workers(name) for name in evidence.examined
    ):
        return False
    try:
        return not uses_scrapy_redis(read_settings(project))
    except UsageError:
        return False


def unshared_settings(evidence: Evidence) -> Findings:
    inventory = evidence.fleet.inventory
    try:
        settings = read_settings(inventory.project)
    except UsageError as error:
        evidence.unchecked.append(f"The project's settings. {error.cause}")
        return
    of_spider = inventory.spider(evidence.spider or "").settings
    values = {**settings.values, **inventory.default_settings, **of_spider}
    for name, check, own, fix in _SHARED:
        value = values.get(name, "scrapy.")
        if isinstance(value, str) and value.startswith("scrapy."):
            cause = f"{settings.file.name} leaves {name} to Scrapy. Unless a spider sets it, "
            yield Finding("warning", check, "project", f"{cause}each worker has {own}.", fix)
