"""Finding a spider's list of items."""

from fleet.errors import UsageError
from fleet.operations.context import Fleet
from fleet.operations.keys import current_profile, refuse_wrong_types, reported_crawl
from fleet.operations.survey import take_survey
from fleet.store.crawl.items import ItemList
from fleet.store.project.spiders import DesiredState, Keys


def item_list(fleet: Fleet, spider: str, *, may_guess: bool) -> ItemList:
    store = fleet.store
    key = reported_crawl(fleet, spider).keys.items
    has_reported = spider in store.spiders.infos()
    if not has_reported and not fleet.inventory.spider(spider).items_key:
        key = None if may_guess else _probed_key(fleet, spider)
    if key is None:
        key = store.crawl(spider, Keys.default(spider)).keys.items or ""
        if not may_guess:
            raise UsageError(
                f"{spider} has not reported a key for its items, and a drain does not guess.",
                f'Name it in the inventory: items_key = "{key}" under [spiders.{spider}].',
            )
        fleet.operator.tell(f"{spider} has not reported a key for its items: assuming {key}.")
    counts = store.crawl(spider, Keys(items=key)).measure()
    refuse_wrong_types(counts)
    return ItemList(store.client, store.names.crawl(spider), key)


def _probed_key(fleet: Fleet, spider: str) -> str | None:
    release = fleet.store.releases.current()
    if release is None or spider not in release.spiders:
        return None
    plan = fleet.store.spiders.desired_states().get(spider, DesiredState())
    survey = take_survey(fleet, fleet.hosts)
    return current_profile(fleet, survey, spider, release.name, plan).keys.items
