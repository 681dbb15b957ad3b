"""What must hold before any worker is stopped."""

from fleet.errors import UsageError
from fleet.operations.context import Fleet
from fleet.operations.dupefilters import refuse_unfit_dupefilter, wanted_dupefilter
from fleet.operations.keys import reported_crawl
from fleet.store.project.spiders import SpiderInfo


def refuse_another_crawl(
    fleet: Fleet, spider: str, before: SpiderInfo | None, after: SpiderInfo
) -> None:
    shared = ("queue", "queue_type", "dupefilter")
    if before and any(getattr(before.keys, k) != getattr(after.keys, k) for k in shared):
        fleet.store.spiders.save_info(spider, before)
        raise UsageError(
            f"The new workers would use another queue or dupefilter than {before.keys.queue} "
            f"and {before.keys.dupefilter}, and so leave this crawl behind.",
            "If that is meant, use `fleet stop` and `fleet start`.",
        )


def keep_dupefilter(fleet: Fleet, spider: str, before: SpiderInfo | None) -> None:
    """Only recrawl_after's time can change under a crawl."""
    after, crawl = fleet.store.spiders.infos().get(spider), reported_crawl(fleet, spider)
    if after is None:
        return
    try:
        refuse_unfit_dupefilter(fleet, spider, after, crawl, is_running=True, fresh=False)
    except UsageError:
        fleet.store.spiders.save_info(spider, before or after)
        raise
    crawl.use_dupefilter(wanted_dupefilter(fleet.inventory.spider(spider)))
