"""Where a crawl's items go outside Redis, and signs that some did not get there."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from fleet.crawls.view import CrawlView
from fleet.crawls.warnings import way_to_move
from fleet.names import selector
from fleet.outputs.exporter import how_to_get_refused
from fleet.store.advice import how_to_keep_items
from fleet.store.crawl.records import SCRAPED_ITEMS
from fleet.store.project.jobs import JobRecord
from fleet.store.project.spiders import KEEP_ITEMS

_NAMED_HOSTS = 5


@dataclass(frozen=True)
class FeedFile:
    host: str
    job: str
    uri: str


def rows_lost(outputs: list[str]) -> str:
    cause = "a worker died with its pipelines open, or failed to close them"
    return f"{', '.join(outputs)} may lack rows, as {cause}."


def deaths_with_open_pipelines(view: CrawlView) -> Iterator[str]:
    """A run has this as its problem."""
    if view.crawl.run_id is None and (outputs := view.may_lack_rows):
        way_out = how_to_keep_items(view.name)
        if view.info and view.info.keys.items and view.mode.has_runtime:
            keeper = "keep_items" if view.info.keeps_items else "RedisPipeline, like keep_items,"
            way_out = f"The list that {keeper} fills for `fleet items` is not affected."
        yield f"{rows_lost(outputs)} {way_out}"


def items_not_kept(view: CrawlView) -> Iterator[str]:
    info = view.info
    if not view.config.keep_items or info is None or (info.keys.items and not info.keeps_items):
        return
    # One with no record has ended, though Scrapyd still lists it.
    workers = [worker for worker in view.workers if worker.record and not worker.stopping]
    if earlier := sum(not (w.spec and w.spec.settings.get(KEEP_ITEMS)) for w in workers):
        cause = f"{earlier} worker(s) were started without keep_items."
        yield f"{cause} {way_to_move(view.name, workers, view.snapshot)} applies it."
    if counted := view.counts.counters.get(SCRAPED_ITEMS):
        yield f"{counted:,} item(s) were scraped without keep_items, so `fleet items` lacks them."


def refused_items(view: CrawlView) -> Iterator[str]:
    if not view.counts.drained:  # They count as drained, so most crawls need no call to Redis.
        return
    if count := view.crawl.records.refused_items().count():
        yield f"A database refused {count:,} item(s), which a drain set aside. " + (
            how_to_get_refused(selector(view.name, view.crawl.run_id))
        )


def feed_files(records: list[JobRecord]) -> list[FeedFile]:
    return [
        FeedFile(record.spec.host, record.id, uri)
        for record in records
        if record.spec and record.heartbeat
        for uri in record.heartbeat.feeds
    ]


def disabled_components(records: list[JobRecord]) -> Iterator[str]:
    hosts: dict[tuple[str, str], set[str]] = defaultdict(set)
    for record in records:
        if record.spec and record.heartbeat:
            for component in record.heartbeat.disabled_components.items():
                hosts[component].add(record.spec.host)
    for (name, reason), where in hosts.items():
        why = f": {reason.rstrip('.')}." if reason else ", and gave no reason."
        yield f"{name} is enabled, but switched itself off on {host_list(where)}{why}"


def host_list(hosts: set[str]) -> str:
    more = len(hosts) - _NAMED_HOSTS
    return ", ".join(sorted(hosts)[:_NAMED_HOSTS]) + f" and {more:,} more" * (more > 0)
