"""A crawl for commands that delete from it, which must never go by default key names."""

from collections.abc import Collection

from fleet.errors import UsageError
from fleet.operations.context import Fleet
from fleet.operations.keys import current_profile, reported_crawl
from fleet.operations.survey import take_survey
from fleet.store.crawl.clearing import Part
from fleet.store.crawl.records import CrawlRecords
from fleet.store.project.spiders import DesiredState

_INVENTORY_KEYS: dict[Part, str] = {
    "seeds": "start_key",
    "queue": "queue_key",
    "dupefilter": "dupefilter_key",
    "items": "items_key",
}


def certain_crawl(fleet: Fleet, spider: str, parts: Collection[Part]) -> CrawlRecords:
    """The keys of these parts come from the spider's last report, the inventory, or a probe."""
    crawl, named = reported_crawl(fleet, spider), fleet.inventory.spider(spider)
    unnamed = [k for part, k in _INVENTORY_KEYS.items() if part in parts and not getattr(named, k)]
    if not unnamed or spider in fleet.store.spiders.infos():
        return crawl
    if fleet.store.releases.current() is None:
        raise UsageError(
            f"{spider} has never reported its Redis keys, and fleet deletes nothing on a guess.",
            f"Run `fleet deploy`, or set {', '.join(unnamed)} under [spiders.{spider}].",
        )
    plan = fleet.store.spiders.desired_states().get(spider, DesiredState())
    current_profile(fleet, take_survey(fleet), spider, fleet.release_with(spider).name, plan)
    return reported_crawl(fleet, spider)
