"""Protecting the queue from jobs that fleet did not deploy, which delete it as they close."""

from collections.abc import Collection
from dataclasses import replace

from fleet.crawls.crawl import Crawl
from fleet.crawls.snapshot import Snapshot
from fleet.crawls.workers import Worker


def back_up_queues(snapshot: Snapshot, workers: list[Worker]) -> None:
    """Before these workers are signalled: ask, and copy what they might delete."""
    spiders = sorted(
        {w.spider for w in workers if w.foreign and w.state == "running" and not w.stopping}
    )
    if not spiders:
        return
    crawls = [] if snapshot.redis_error else [snapshot.crawl(spider) for spider in spiders]
    remedy = "Without Redis, fleet cannot protect them."
    if crawls:
        guessed = any(crawl.keys_guessed for crawl in crawls)
        where = " (under Scrapy-Redis's default key names)" if guessed else ""
        remedy = (
            f"fleet will copy both first{where} and put them back if that happens, but links "
            "found on the last pages in flight would be lost."
        )
    snapshot.fleet.confirm(
        f"fleet did not start the jobs of {', '.join(spiders)}. Unless the project sets "
        "SCHEDULER_PERSIST = True, a job wipes the shared queue and dupefilter as it closes. "
        + remedy
    )
    for crawl in crawls:
        crawl.records.restore_frontier()
        crawl.records.save_frontier()


def restore_queue(crawl: Crawl, gone: Collection[str]) -> None:
    """Once the signalled jobs are gone, also if an earlier `stop` signalled them."""
    left = [worker for worker in crawl.workers if worker.foreign and worker.job not in gone]
    records = crawl.fleet.store.jobs.get(worker.job for worker in left)
    is_closing = any(replace(w, record=records.get(w.job)).stopping for w in left)
    if not is_closing and crawl.records.restore_frontier():
        crawl.fleet.operator.warn(
            f"A closing {crawl.name} job deleted the queue. The copy was put back."
        )
