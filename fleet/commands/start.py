"""Add start URLs and start workers on every host. Running it again doubles neither."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self, cast

from fleet.context import LOCK_WAIT_SECONDS, Context
from fleet.crawls.crawl import Crawl
from fleet.crawls.lapses import failed_self_tests
from fleet.crawls.outputs import (
    FeedFile,
    disabled_components,
    feed_files,
    items_not_kept,
    workers_as_started,
)
from fleet.crawls.snapshot import take_snapshot
from fleet.crawls.starting import (
    StartOptions,
    as_asked,
    begins_anew,
    prepare,
    refuse_reserved_settings,
)
from fleet.crawls.warnings import outdated_limits, outdated_workers, unused_tables, warn_of
from fleet.crawls.watcher import Waited
from fleet.errors import Exit
from fleet.inventory import Host
from fleet.jobs.probe import with_capacities, with_current_info
from fleet.jobs.reconciler import HostStart, reconcile
from fleet.jobs.stopping import STOP_SECONDS
from fleet.results import Result
from fleet.runs.pruning import prune
from fleet.runs.started import next_run, record_failed_start, record_start, settle
from fleet.seeds import read_seeds

_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Started(Result):
    spider: str
    release: str
    hosts: list[HostStart]
    seeded: int = 0
    skipped: int = 0
    already_waiting: int = 0
    repeats: int = 0
    invalid: int = 0
    feeds: list[FeedFile] = field(default_factory=list)
    wait = cast("Waited | None", None)  # Not a field: the JSON has it only with --wait.

    @property
    def exit(self) -> Exit:
        some_alive = [True] if any(host.workers for host in self.hosts) else []
        return Exit.across_hosts([host.error is None for host in self.hosts] + some_alive)


@dataclass(frozen=True)
class StartedAndWaited(Started):
    wait: Waited = field(kw_only=True)

    @property
    def exit(self) -> Exit:
        return self.wait.exit or super().exit

    def check(self) -> Self:
        self.wait.check()
        return super().check()


def start(fleet: Context, spider: str, options: StartOptions) -> Started:
    refuse_reserved_settings(options.settings)
    with (
        read_seeds(options, fleet.operator) as seeds,
        fleet.locked(f"start {spider}", LOCK_WAIT_SECONDS),
    ):
        fleet.require_fit_redis()
        warn_of(fleet, unused_tables(fleet.inventory, fleet.release_with(spider)))
        fleet.operator.progress("Looking at the hosts")
        # --fresh must know of workers on every host, chosen or not.
        hosts = fleet.inventory.hosts if options.fresh else fleet.hosts
        before = _once_closed(take_snapshot(fleet, hosts, confirm=True).crawl(spider), hosts)
        crawl = as_asked(before, options)
        if not crawl.fit_hosts:  # Nothing is changed, and each host's row says why.
            return Started(spider, crawl.release, reconcile(crawl)[0])

        was_cut_off = bool(before.counts.in_flight)  # Its workers died, and this resumes it.
        crawl.recover_work()
        crawl = with_capacities(with_current_info(crawl))
        earlier = settle(before)
        may_be_over = not (options.fresh or was_cut_off)
        if may_be_over and begins_anew(crawl, earlier, has_seeds=seeds.count > 0):
            fleet.operator.tell("A new crawl begins, as its project does not persist the last one.")
            options = replace(options, fresh=True)
        run = next_run(crawl, earlier, fresh=options.fresh)
        seeded, resumes = prepare(crawl, options, seeds, is_new_run=not run.revision)
        run = replace(run, is_resumed=run.is_resumed or resumes)
        record_start(crawl, run)
        warn_of(fleet, prune(fleet, [spider]))
        rows, kept = reconcile(crawl)
        warn_of(
            fleet,
            outdated_workers(fleet.inventory, kept, crawl.release, crawl.snapshot),
            outdated_limits(crawl, kept),
        )
        records = workers_as_started(crawl)
        warn_of(fleet, disabled_components(records), items_not_kept(replace(crawl)), about=spider)
        warn_of(fleet, failed_self_tests(replace(crawl)), about=spider)  # With new counts.

        counts = (seeded.added, seeded.skipped, seeded.already_waiting)
        started = Started(spider, crawl.release, rows, *counts, seeds.repeats, seeds.invalid)
        if started.exit is Exit.FAILED and not crawl.workers:
            before.save_desired()  # Or a supervisor would keep trying what has just failed.
            record_failed_start(crawl, run, next(r.error for r in rows if r.error))
        return replace(started, feeds=feed_files(records))


def _once_closed(crawl: Crawl, hosts: Sequence[Host]) -> Crawl:
    """Workers that are about to exit would be taken for those of a crawl that goes on."""
    deadline = time.monotonic() + STOP_SECONDS
    while crawl.has_closing_workers and time.monotonic() < deadline:
        if not (crawl.counts.at_limit or crawl.state() == "done"):
            break
        crawl.fleet.operator.progress("Waiting for the last crawl's workers to close")
        time.sleep(_POLL_SECONDS)
        crawl = take_snapshot(crawl.fleet, hosts, confirm=True).crawl(crawl.name)
    return crawl
