"""What a run has counted, as its record keeps it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from fleet.crawls.crawl import Crawl
from fleet.crawls.losses import signs_of_loss
from fleet.crawls.outputs import disabled_components, feed_files, outputs_lacking_rows
from fleet.crawls.warnings import limited_by_delay
from fleet.naming import fingerprint
from fleet.runs.checks import judged, remembering
from fleet.store import Store
from fleet.store.crawl.failures import RETRIED
from fleet.store.project.jobs import JobRecord
from fleet.store.project.runs import Baseline, Run

# Scrapy's stats that say how far a figure went, which no sum of workers does.
_PEAKS = ("max", "elapsed_time_seconds", "finish_time", "memusage/startup")


def with_counts(run: Run, crawl: Crawl) -> Run:
    counts = crawl.counts
    own = {
        name: None if total is None else max(0, total - run.base.get(name, 0))
        for name, total in totals(crawl).items()
    }
    return replace(
        run,
        pages=own["pages"],
        items=own["items"],
        failed=own["failed"],
        retried=own["retried"] or 0,
        remaining=counts.remaining,
    )


def totals(crawl: Crawl) -> dict[str, int | None]:
    failed = crawl.counts.failed + crawl.counts.by_workers.failed
    retried = crawl.counts.counters.get(RETRIED, 0)
    return {"pages": crawl.pages, "items": crawl.items_total, "failed": failed, "retried": retried}


def with_details(run: Run, crawl: Crawl) -> Run:
    coverage = crawl.records.coverage.whole()
    baseline = run.previous or crawl.fleet.store.runs.baseline(like(run))
    return replace(
        run,
        previous=baseline if baseline and baseline.id != run.id else None,
        fields=coverage.shares,
        counted_items=coverage.items,
        repeated=crawl.counts.repeated,
        stats=summed_stats(crawl.records.stats.by_job().values()),
    )


def with_findings(run: Run, crawl: Crawl, jobs: list[JobRecord]) -> Run:
    """All that is kept of a run that has ended. It must have its outcome."""
    redact, run = crawl.fleet.inventory.redact, with_details(with_counts(run, crawl), crawl)

    def lacking(name: str) -> list[str]:
        return list(map(redact, crawl.records.coverage.lacking(name)))

    run = replace(run, checks=[], built_in=[], failed_pages=_failed_pages(run, crawl))
    if run.ended_well and run.has_fetched:
        run = judged(run, crawl.config.expect, crawl.fleet.store.runs.good_runs(like(run)), lacking)
    signs = (*signs_of_loss(crawl), *disabled_components(jobs), *limited_by_delay(crawl))
    return replace(
        run,
        warnings=list(map(redact, signs)),
        feeds=list(dict.fromkeys(f"{feed.host}: {feed.uri}" for feed in feed_files(jobs))),
        may_lack_rows=outputs_lacking_rows(crawl) if run.ended_well else [],
        has_item_list=run.kind == "run" and crawl.keys.items is not None,
    )


def like(run: Run) -> str:
    """Equal for runs that are compared with each other."""
    return fingerprint([run.spider, run.args])[:16]


def note_as_baseline(store: Store, run: Run) -> None:
    if not (run.is_good and run.has_fetched):
        return
    alike = like(run)
    store.runs.save_good_runs(alike, remembering(store.runs.good_runs(alike), run))
    if run.outcome == "done":
        store.runs.save_baseline(alike, Baseline(run.id, run.items, run.fields))


def summed_stats(by_worker: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    values: dict[str, list[Any]] = defaultdict(list)
    for stats in by_worker:
        for name, value in stats.items():
            if value is not None:
                values[name].append(value)
    return {name: _combined(name, values[name]) for name in sorted(values)}


def _failed_pages(run: Run, crawl: Crawl) -> int | None:
    failed = run.failed or 0
    if crawl.has_leases:
        return failed and max(0, failed - crawl.records.failures.count_files())
    # Such workers count only the pages that raised, which can show a bad run but never a good one.
    return failed if failed * 2 > (run.pages or 0) else None


def _combined(name: str, values: list[Any]) -> Any:
    are_numbers = all(type(value) in (int, float) for value in values)
    if name.endswith(_PEAKS):
        return max(values, key=None if are_numbers else str)
    if are_numbers:
        return sum(values)
    if name == "start_time":
        return min(values, key=str)
    distinct = [value for number, value in enumerate(values) if value not in values[:number]]
    return distinct[0] if len(distinct) == 1 else distinct
