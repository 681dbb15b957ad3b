"""A job that fleet did not prepare deletes the shared queue as it closes, unless it persists."""

from collections.abc import Collection
from dataclasses import replace

from fleet.operations.context import Fleet
from fleet.operations.keys import are_guessed, keys_for
from fleet.operations.status import known_spiders
from fleet.operations.survey import Survey, Worker
from fleet.store.crawl.records import CrawlRecords


def guard_queues(fleet: Fleet, workers: list[Worker], *, with_redis: bool) -> None:
    """Before these workers are signalled: ask, and copy what they might delete."""
    spiders = sorted(
        {w.spider for w in workers if w.foreign and w.state == "running" and not w.stopping}
    )
    if not spiders:
        return
    remedy = "Without Redis, fleet cannot protect them."
    if with_redis:
        profiles = fleet.store.spiders.infos()
        guessed = any(are_guessed(fleet.inventory.spider(s), profiles.get(s)) for s in spiders)
        where = " (under Scrapy-Redis's default key names)" if guessed else ""
        remedy = (
            f"fleet will copy both first{where} and put them back if that happens, but links "
            "found on the last pages in flight would be lost."
        )
    fleet.operator.confirm(
        f"fleet did not start the jobs of {', '.join(spiders)}. Unless the project sets "
        "SCHEDULER_PERSIST = True, a job wipes the shared queue and dupefilter as it closes. "
        + remedy
    )
    for spider in spiders if with_redis else ():
        crawl = _crawl(fleet, spider)
        crawl.restore_frontier()
        crawl.save_frontier()


def restore_queues(fleet: Fleet, survey: Survey, spider: str | None, gone: Collection[str]) -> None:
    """Once the signalled jobs are gone, also if an earlier `stop` signalled them."""
    for name in [spider] if spider else known_spiders(fleet, survey):
        left = [worker for worker in survey.workers_of(name) if worker.job not in gone]
        closing = any(w.foreign and w.stopping for w in _refreshed(fleet, left))
        if not closing and _crawl(fleet, name).restore_frontier():
            fleet.operator.warn(f"A closing {name} job deleted the queue. The copy was put back.")


def _refreshed(fleet: Fleet, workers: list[Worker]) -> list[Worker]:
    records = fleet.store.jobs.get(worker.job for worker in workers)
    return [replace(worker, record=records.get(worker.job)) for worker in workers]


def _crawl(fleet: Fleet, spider: str) -> CrawlRecords:
    profile = fleet.store.spiders.infos().get(spider)
    return fleet.store.crawl(spider, keys_for(fleet.inventory.spider(spider), profile))
