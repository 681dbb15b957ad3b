"""Where a crawl's items go outside Redis, and signs that some did not get there."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from fleet.crawls.crawl import Crawl
from fleet.crawls.warnings import way_to_move
from fleet.store.crawl.records import SCRAPED_ITEMS
from fleet.store.project.jobs import JobRecord
from fleet.store.project.spiders import KEEP_ITEMS

_NAMED_HOSTS = 5


@dataclass(frozen=True)
class FeedFile:
    host: str
    job: str
    uri: str


def how_to_keep_items(spider: str) -> str:
    return f"keep_items = true under [spiders.{spider}] keeps every item for `fleet items`."


def outputs_lacking_rows(crawl: Crawl) -> list[str]:
    """The pipelines and feeds that may have held rows when a worker died, or failed to close."""
    alive, opened = {worker.job for worker in crawl.workers}, crawl.counts.open_pipelines
    # The counts can be newer than the snapshot, which knows of no worker that began after it.
    if not (
        dead := [job for job, at in opened.items() if job not in alive and at < crawl.snapshot.now]
    ):
        return []
    beats = (record.heartbeat for record in crawl.fleet.store.jobs.get(dead).values())
    names = {name for beat in beats if beat for name in beat.open_pipelines}
    return sorted(map(crawl.fleet.inventory.redact, names)) or ["Its pipelines"]


def rows_lost(outputs: list[str]) -> str:
    cause = "a worker died with its pipelines open, or failed to close them"
    return f"{', '.join(outputs)} may lack rows, as {cause}."


def deaths_with_open_pipelines(crawl: Crawl) -> Iterator[str]:
    """A run has this as its problem."""
    if crawl.run_id is None and (outputs := outputs_lacking_rows(crawl)):
        way_out = how_to_keep_items(crawl.name)
        if crawl.info and crawl.info.keys.items and crawl.has_leases:
            keeper = "keep_items" if crawl.info.keeps_items else "RedisPipeline, like keep_items,"
            way_out = f"The list that {keeper} fills for `fleet items` is not affected."
        yield f"{rows_lost(outputs)} {way_out}"


def items_not_kept(crawl: Crawl) -> Iterator[str]:
    info = crawl.info
    if not crawl.config.keep_items or info is None or (info.keys.items and not info.keeps_items):
        return
    # One with no record has ended, though Scrapyd still lists it.
    workers = [worker for worker in crawl.workers if worker.record and not worker.stopping]
    if earlier := sum(not (w.spec and w.spec.settings.get(KEEP_ITEMS)) for w in workers):
        cause = f"{earlier} worker(s) were started without keep_items."
        yield f"{cause} {way_to_move(crawl.name, workers, crawl.snapshot)} applies it."
    if not info.keeps_items and crawl.is_deployed and crawl.has_current_info:
        yield "keep_items has no effect, as an older fleet built this release. Run `fleet deploy`."
    if counted := crawl.counts.counters.get(SCRAPED_ITEMS):
        yield f"{counted:,} item(s) were scraped without keep_items, so `fleet items` lacks them."


def workers_as_started(crawl: Crawl) -> list[JobRecord]:
    """Those that fill the chosen hosts' slots. A small crawl's workers may have closed already."""
    store = crawl.fleet.store
    slots = store.slots.of(crawl.name, [host.name for host in crawl.fleet.hosts])
    return list(store.jobs.get(job for jobs in slots.values() for job in jobs).values())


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
