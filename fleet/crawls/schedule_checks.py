"""Finding mistakes in schedules now, rather than at night when one is due."""

from fleet.context import Context
from fleet.errors import UsageError, suggest
from fleet.inventory import Inventory
from fleet.seeds.urls import trimmed, url_problem


def unknown_spiders(fleet: Context) -> list[str]:
    """Only warnings, as the next deploy may bring the spider."""
    schedules = fleet.inventory.schedules
    release = fleet.store.releases.current() if schedules else None
    return [
        f"schedules.{name} would fail: release {release.name} has no spider '{spider}'. "
        + suggest(spider, release.spiders)
        for name, schedule in schedules.items()
        for spider in schedule.spiders
        if release and spider not in release.spiders
    ]


def check_urls(inventory: Inventory) -> None:
    inventory.require("schedules")
    for name, schedule in inventory.schedules.items():
        for number, url in enumerate(schedule.urls, start=1):
            if problem := url_problem(trimmed(url)):
                raise UsageError(
                    f"{inventory.file.name}: URL {number} of schedules.{name}.urls is not a start "
                    f"URL: {problem}.",
                    "Give a whole URL, such as https://example.com/.",
                )
