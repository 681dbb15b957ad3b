"""Clear a stopped crawl or parts of it, or discard a run."""

from collections.abc import Collection

from fleet.context import SHORT_LOCK_WAIT_SECONDS, Context
from fleet.crawls.clearing import (
    ALL_PARTS,
    Reset,
    no_drain,
    question_for,
    refuse_shared_keys,
    size_up,
    stopped_crawl,
)
from fleet.crawls.ownership import refuse_others_data
from fleet.crawls.snapshot import find_crawl, take_snapshot
from fleet.errors import FleetError, UsageError
from fleet.jobs.probe import with_certain_keys
from fleet.runs.crawl import RunCrawl, find_run
from fleet.runs.files import RunFile
from fleet.runs.pruning import forget
from fleet.runs.started import settle
from fleet.store.crawl.clearing import Part


def reset(
    fleet: Context, spider: str, parts: Collection[Part], *, ignore_unreachable: bool = False
) -> Reset:
    find_crawl(fleet, spider)  # A misspelled name need not wait for the lock or the hosts.
    with fleet.locked(f"reset {spider}", SHORT_LOCK_WAIT_SECONDS) as lock:
        stopped = stopped_crawl(fleet, spider, ignore_unreachable=ignore_unreachable)
        crawl = with_certain_keys(stopped, parts)
        refuse_shared_keys(crawl, parts)
        refuse_others_data(crawl, parts)
        if unreachable := stopped.snapshot.host_errors:
            fleet.operator.warn(f"No answer from {', '.join(unreachable)}. Going on, as asked.")
        with no_drain(crawl, parts):
            fleet.confirm(question_for(size_up(crawl, parts)))
            # The answer may have taken long, and anyone can have Scrapyd start a job.
            stopped_crawl(fleet, spider, ignore_unreachable=ignore_unreachable)
            if not lock.renew():
                raise FleetError("The lock expired. Nothing was cleared.", "Run this again.")
            settle(crawl)
            result = size_up(crawl, parts)
            crawl.records.clearing.clear(parts)
            return result


def reset_run(fleet: Context, spider: str | None, typed: str) -> Reset:
    fleet.require_own_project()
    run = find_run(fleet, spider, typed)
    if run.kind == "start":
        raise UsageError(
            f"Run {run.id} was begun by `fleet start`.", f"Use `fleet reset {run.spider}`."
        )
    if run.is_going:
        raise UsageError(
            f"Run {run.id} is {run.outcome}. Nothing was cleared.",
            f"Run `fleet stop --run {run.id}` first.",
        )
    crawl = RunCrawl.of(take_snapshot(fleet, ()), run)
    result = size_up(crawl, ALL_PARTS)
    unwritten = "\nIts output will never be written." * run.owes_output
    fleet.confirm(f"{question_for(result)}\nRun {run.id} is forgotten.{unwritten}")
    forget(crawl)
    if file := RunFile.of(run):
        file.remove()
    return result
