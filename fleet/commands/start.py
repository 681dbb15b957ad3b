"""`start` and `restart`: workers of a lasting crawl, started or replaced."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self, cast

from fleet.commands.status import Waited
from fleet.context import LOCK_WAIT_SECONDS, Context
from fleet.control.controller import Applied, step
from fleet.control.lasting import Lasting, settle_locked
from fleet.control.rollout import HostRestart, RestartOptions, Rollout
from fleet.crawls.crawl import refuse_wrong_types
from fleet.crawls.ownership import claim_keys
from fleet.crawls.probe import with_capacities, with_current_info
from fleet.crawls.seeding import Seeded, Seeder, Target, target_for
from fleet.crawls.starting import (
    StartOptions,
    as_asked,
    begins_anew,
    refuse_reserved_settings,
    rules_in_force,
)
from fleet.crawls.view import CrawlView, given_count, look_again, view_of
from fleet.errors import Exit, FleetError, UsageError
from fleet.fanout import fan_out
from fleet.findings.keys import earlier_crawl
from fleet.findings.table import Shown, of_inventory, refuse_unfit, warn_of, warn_of_crawl
from fleet.inventory import Host
from fleet.jobs.launch import await_start
from fleet.jobs.snapshot import take_snapshot
from fleet.jobs.stopping import STOP_SECONDS, Stopper
from fleet.jobs.workers import FeedFile, feed_files
from fleet.names import new_run_id
from fleet.results import ResultOnHosts
from fleet.runs.record import prune, totals, with_counts
from fleet.scrapyd import HostError, Scrapyd
from fleet.seeds import Spool, read_seeds
from fleet.specs import wanted_dupefilter
from fleet.store.advice import cannot_keep_unique
from fleet.store.project.runs import Run

_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class HostStart:
    name: str
    wanted: int
    workers: int | None
    started: int = 0
    stopped: int = 0
    error: HostError | None = None


@dataclass(frozen=True)
class Started(ResultOnHosts):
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
    refuse_reserved_settings(options.settings or {})
    with (
        read_seeds(options.seeds, fleet.operator) as seeds,
        fleet.locked(f"start {spider}", LOCK_WAIT_SECONDS) as lock,
    ):
        fleet.require_fit_redis()
        fleet.release_with(spider)
        warn_of(fleet, of_inventory(fleet, Shown.START))
        # --fresh must know of workers on every host, chosen or not.
        hosts = fleet.inventory.hosts if options.fresh else fleet.hosts
        view = as_asked(before := _once_closed(fleet, spider, hosts), options)
        if not view.fit_hosts:  # Nothing is changed, and each host's row says why.
            return Started(spider, view.release, _once_alive(view, {}))

        view.crawl.recover_work(view.snapshot)
        view = look_again(with_capacities(with_current_info(view)))
        run, seeded = _begin(before, view, options, seeds)
        view, stopper = look_again(view), Stopper(fleet, STOP_SECONDS)
        rows = _once_alive(view, step(fleet, [Lasting(view)], stopper, lock, f"Starting {spider}"))

        after = look_again(view)
        jobs = [s.record for s in after.slots if s.record and s.host in {r.name for r in rows}]
        others = {worker.job for worker in view.workers} - {job.id for job in jobs}
        warn_of_crawl(replace(after, snapshot=after.snapshot.after_stopping(others)), Shown.START)

        counts = (
            seeded.added,
            seeded.skipped,
            seeded.already_waiting,
            seeds.repeats,
            seeds.invalid,
        )
        started = Started(spider, view.release, rows, *counts, feed_files(jobs))
        if started.exit is Exit.FAILED and not view.workers:
            view.crawl.save_desired(before.desired)  # Or a supervisor would keep trying the same.
            record_failed_start(after, run, next(row.error for row in rows if row.error))
        return started


def _once_closed(fleet: Context, spider: str, hosts: Sequence[Host]) -> CrawlView:
    """Workers that are about to exit would be taken for those of a crawl that goes on."""
    deadline = time.monotonic() + STOP_SECONDS
    fleet.operator.progress("Looking at the hosts")
    while True:
        view = view_of(take_snapshot(fleet, hosts, confirm=True), spider)
        is_over = view.counts.at_limit or view.state() == "done"
        if not (is_over and view.has_closing_workers) or time.monotonic() >= deadline:
            return view
        fleet.operator.progress("Waiting for the last crawl's workers to close")
        time.sleep(_POLL_SECONDS)


def _begin(
    before: CrawlView, view: CrawlView, options: StartOptions, seeds: Spool
) -> tuple[Run, Seeded]:
    """End the last run, and begin the one that this start belongs to."""
    fleet = view.crawl.fleet
    settle_locked(before)
    earlier = fleet.store.runs.of_crawl(view.name)
    # With requests in flight, its workers died, and this resumes it.
    may_be_over = not (options.fresh or before.counts.in_flight)
    if may_be_over and begins_anew(view, earlier, has_seeds=seeds.count > 0):
        fleet.operator.tell("A new crawl begins, as its project does not persist the last one.")
        options = replace(options, fresh=True)
    run = next_run(view, earlier, fresh=options.fresh)
    seeded, resumes = _prepare(view, options, seeds, is_new_run=not run.revision)
    run = replace(run, is_resumed=run.is_resumed or resumes)
    record_start(view, run)
    warn_of(fleet, prune(fleet, [view.name]))
    return run, seeded


def _prepare(
    view: CrawlView, options: StartOptions, seeds: Spool, *, is_new_run: bool
) -> tuple[Seeded, bool]:
    """Check everything first, and then clear, seed and set the crawl's end as asked.

    Also returns whether this resumes a crawl that had paused or ended.
    """
    fleet, records = view.crawl.fleet, view.crawl.records
    target = target_for(view.crawl, seeds, options.priority) if seeds.count else None
    _refuse(view, options)
    claim_keys(view)
    for pipeline in view.info.doubted_pipelines if view.info else ():
        fleet.operator.tell(
            f"{pipeline} stores exactly once the items that it passes to super().process_item(). "
            "If it writes to Redis directly, a crash may store an item twice."
        )
    warn_of(fleet, rules_in_force(view.crawl))

    if options.fresh:
        records.start_over()
    elif not any(worker.foreign for worker in view.workers):
        records.restore_frontier()  # After a `stop` that was interrupted.
    records.use_dupefilter(wanted_dupefilter(view.config))
    view = look_again(view)

    reopened = not view.has_work and _reopen(view, target)
    is_at_work = view.workers and view.has_work
    resumes = not (reopened or is_at_work) and records.skips_earlier_pages(view.counts)
    if not view.workers:
        records.never_end()
        records.forget_close_reasons(view.counts)
    if view.counts.close_limit or not view.workers:
        records.restart_close_limits(view.counts)
    records.note_start(view.counts)
    if is_new_run:  # Before the seeds, as idle workers take them at once.
        records.coverage.clear()
    seeded = Seeder(fleet, target, seeds, once=True).run() if target else Seeded(view.name)
    starts_over = not (view.keys.queue or view.workers)  # Its queue ended with its workers.
    if reopened or starts_over or (seeded.added and not view.has_work):
        records.begin_round(view.counts)
        records.forget_deaths(view.counts, [worker.job for worker in view.workers])
    # After the seeds, or workers that are idle now would close at once.
    records.end_when(done=options.close_when_done, more_pages=options.max_pages)
    view.crawl.save_desired(view.desired)
    return seeded, resumes


def _refuse(view: CrawlView, options: StartOptions) -> None:
    if view.info and not view.mode.has_runtime and (options.close_when_done or options.max_pages):
        raise UsageError(
            f"--close-when-done and --max-pages need the worker runtime. {view.info.warnings[0]}",
            f"Use `fleet wait {view.name} && fleet stop {view.name}`.",
        )
    if view.config.unique and view.info and (exposed := view.info.gets_repeats(is_lone=False)):
        raise UsageError(
            f"{cannot_keep_unique(exposed)} in a lasting crawl.",
            f"Use `fleet run {view.name}`, or remove unique under [spiders.{view.name}].",
        )
    _refuse_repeated_crawl(view)
    refuse_wrong_types(view.counts)
    refuse_unfit(view, fresh=options.fresh)


def _refuse_repeated_crawl(view: CrawlView) -> None:
    hosts = [host for host in view.crawl.fleet.hosts if view.wanted_on(host)]
    count = len({*(host.name for host in hosts), *(worker.host for worker in view.workers)})
    is_asked_for = view.crawl.fleet.are_hosts_named or all(
        given_count(view.desired, h) for h in hosts
    )
    if view.is_ordinary and count > 1 and not is_asked_for:
        raise UsageError(
            f"{view.name} has no queue in Redis, so each of {count} hosts would crawl all of it.",
            f"`fleet run {view.name}` crawls it once, and can share it with --workers. To start "
            "it anyway, name its hosts with --host, or give -n.",
        )


def _reopen(view: CrawlView, target: Target | None) -> bool:
    """Begin a new round of a finished crawl if recrawl_after allows it, and otherwise warn."""
    fleet, age = view.crawl.fleet, view.config.recrawl_after
    if age and (target or (view.info and view.info.starts_once)) and view.crawl.records.reopen(age):
        fleet.operator.tell("Its last round is older than recrawl_after, so a new one begins.")
        return True
    if target or not view.workers:
        warn_of(fleet, earlier_crawl(view), view.name)
    return False


def _once_alive(view: CrawlView, by_host: dict[str, list[Applied] | HostError]) -> list[HostStart]:
    """Each chosen host's result, once its workers have opened their spiders or failed to."""
    fleet = view.crawl.fleet

    def on_host(api: Scrapyd) -> HostStart:
        result = view.snapshot.why_unfit(api.host, view.release) or by_host[api.host.name]
        if isinstance(result, HostError):
            raise result
        return _await_workers(api, *result)

    results = fan_out(fleet, fleet.hosts, on_host, f"Starting {view.name}")
    return [
        HostStart(host.name, view.wanted_on(host), None, error=result)
        if isinstance(result, HostError)
        else result
        for host, result in zip(fleet.hosts, results.values(), strict=True)
    ]


def _await_workers(api: Scrapyd, applied: Applied) -> HostStart:
    change, new, view = applied.change, applied.new, applied.change.view
    fleet, host = view.crawl.fleet, change.host
    stopped = sum(end.gone for end in applied.ends)
    left = sum(not worker.stopping for worker in view.workers_on(host)) - stopped
    errors = await_start(fleet, api, view.name, new + [w.job for w in change.keep if w.listed])
    error = next(filter(None, errors.values()), None)
    if extra := left - len(change.keep):
        cause = f"{extra} worker(s) too many are still running."
        error = HostError("too many", cause, "`fleet stop` can end them.")
    failed = {job for job in errors if errors[job]}
    records = fleet.store.jobs.get(errors)
    closed = {job for job, r in records.items() if r.heartbeat and r.heartbeat.close_reason}
    alive, started = left + len(new) - len(failed | closed), len(set(new) - failed)
    return HostStart(host.name, view.wanted_on(host), alive, started, stopped, error)


def next_run(view: CrawlView, earlier: Run | None, *, fresh: bool) -> Run:
    """The run that a `start` belongs to. Call it before anything is cleared or seeded."""
    asked = view.desired
    is_paused = view.counts.remaining and not view.counts.close_limit
    if earlier and not fresh and (earlier.is_going or is_paused or earlier.pages == 0):
        run = earlier
    else:
        base = {name: total or 0 for name, total in totals(view).items()}
        if fresh:  # Which keeps only the item list.
            base = {"items": view.counts.items_total or 0}
        now = view.crawl.fleet.store.now()
        run = Run(new_run_id(), view.name, now, "start", attempts=1, started_at=now, base=base)
    return replace(
        run,
        outcome="running",
        detail=None,
        ended_at=None,
        release=view.release,
        args=asked.args,
        placement=dict.fromkeys({*run.placement, *asked.started_hosts}, 0),
    )


def record_start(view: CrawlView, run: Run) -> None:
    runs = view.crawl.fleet.store.runs
    if run.revision:
        runs.update(run.id, lambda last: replace(run, revision=last.revision, output=last.output))
    else:
        for other in runs.open():
            if (other.kind, other.spider) == ("start", run.spider) and other.is_going:
                runs.save(replace(other, outcome="stopped", ended_at=run.started_at))
        view.crawl.records.stats.clear()
        runs.save(run)
    runs.attach(run)


def record_failed_start(view: CrawlView, run: Run, error: FleetError) -> None:
    failed = replace(with_counts(run, view), outcome="failed", detail=error.cause)
    view.crawl.fleet.store.runs.update(
        run.id, lambda last: replace(failed, revision=last.revision, ended_at=last.started_at)
    )


@dataclass(frozen=True)
class Restarted(ResultOnHosts):
    spider: str
    release: str
    halted: bool
    retried: int
    hosts: list[HostRestart]

    @property
    def exit(self) -> Exit:
        return Exit.FAILED if self.halted else Exit.across_hosts(host.ok for host in self.hosts)


def restart(fleet: Context, spider: str, options: RestartOptions) -> Restarted:
    refuse_reserved_settings(options.settings)
    with fleet.locked(f"restart {spider}", LOCK_WAIT_SECONDS):
        release = fleet.release_with(spider).name
        snapshot = take_snapshot(fleet, confirm=True)
        rollout = Rollout(view := view_of(snapshot, spider), options)
        if not rollout.hosts and any(worker.run for worker in snapshot.workers_of(spider)):
            raise FleetError(
                f"{spider} has only the workers of runs, which keep what they began with.",
                "Stop a run with `fleet stop --run ID`, and run it again.",
            )
        # At its limit, new workers would close at once.
        if not rollout.hosts or (view.counts.at_limit and not view.workers):
            raise FleetError(f"{spider} has no workers.", f"Run `fleet start {spider}`.")
        rollout.check()
        halted = not rollout.run()
        retried = rollout.retry_failures()
        return Restarted(spider, release, halted, retried, list(rollout.hosts.values()))
