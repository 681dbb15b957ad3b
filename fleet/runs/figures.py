"""What a run has counted, as its record keeps it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from fleet.crawls.crawl import Crawl
from fleet.crawls.losses import signs_of_loss
from fleet.crawls.outputs import disabled_components, feed_files
from fleet.naming import fingerprint
from fleet.runs.checks import checks_of, signs_of_breakage
from fleet.store import Store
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
        remaining=counts.remaining,
    )


def totals(crawl: Crawl) -> dict[str, int | None]:
    failed = crawl.counts.failed + crawl.counts.by_workers.failed
    return {"pages": crawl.pages, "items": crawl.items_total, "failed": failed}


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
    is_judged = run.ended_well and run.has_fetched

    def lacking(name: str) -> list[str]:
        return list(map(redact, crawl.records.coverage.lacking(name)))

    run = replace(run, checks=checks_of(run, crawl.config.expect, lacking) if is_judged else [])
    breakage = signs_of_breakage(run) if is_judged else ()
    return replace(
        run,
        warnings=[
            redact(text) for text in (*breakage, *signs_of_loss(crawl), *disabled_components(jobs))
        ],
        feeds=list(dict.fromkeys(f"{feed.host}: {feed.uri}" for feed in feed_files(jobs))),
        has_item_list=run.kind == "run" and crawl.keys.items is not None,
    )


def like(run: Run) -> str:
    """Equal for runs that are compared with each other."""
    return fingerprint([run.spider, run.args])[:16]


def note_as_baseline(store: Store, run: Run) -> None:
    if run.outcome == "done" and run.is_good and run.has_fetched:
        store.runs.save_baseline(like(run), Baseline(run.id, run.items, run.fields))


def summed_stats(by_worker: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    values: dict[str, list[Any]] = defaultdict(list)
    for stats in by_worker:
        for name, value in stats.items():
            if value is not None:
                values[name].append(value)
    return {name: _combined(name, values[name]) for name in sorted(values)}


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
