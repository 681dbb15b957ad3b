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
from fleet.control.start import StartOptions, as_asked, begin, record_failed_start
from fleet.crawls.probe import with_capacities, with_current_info
from fleet.crawls.view import CrawlView, look_again, view_of
from fleet.errors import Exit, FleetError
from fleet.fanout import fan_out
from fleet.findings.table import Shown, of_inventory, warn_of, warn_of_crawl
from fleet.inventory import Host
from fleet.jobs.launch import await_start
from fleet.jobs.snapshot import take_snapshot
from fleet.jobs.stopping import STOP_SECONDS, Stopper
from fleet.jobs.workers import FeedFile, feed_files
from fleet.results import ResultOnHosts
from fleet.scrapyd import HostError, Scrapyd
from fleet.seeds import read_seeds
from fleet.specs import refuse_reserved_settings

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
        read_seeds(options.seeds, fleet.listener) as seeds,
        fleet.locked(f"start {spider}", LOCK_WAIT_SECONDS) as lock,
    ):
        fleet.require_fit_redis()
        fleet.require_storage_client()
        fleet.release_with(spider)
        warn_of(fleet, of_inventory(fleet, Shown.START))
        # --fresh must know of workers on every host, chosen or not.
        hosts = fleet.inventory.hosts if options.fresh else fleet.hosts
        settle_locked(before := _once_closed(fleet, spider, hosts))
        view = as_asked(before, options)
        if not view.fit_hosts:  # Nothing is changed, and each host's row says why.
            return Started(spider, view.release, _once_alive(view, {}))

        view.crawl.recover_work(view.snapshot)
        view = look_again(with_capacities(with_current_info(view)))
        run, seeded = begin(before, view, options, seeds)
        view, stopper = look_again(view), Stopper(fleet, STOP_SECONDS)
        rows = _once_alive(view, step(fleet, [Lasting(view)], stopper, lock, f"Starting {spider}"))

        after = _on_chosen_hosts(look_again(view))
        warn_of_crawl(after, Shown.START)

        counts = (seeded.added, seeded.skipped, seeded.already_waiting, seeds.repeats)
        feeds = feed_files([slot.record for slot in after.slots if slot.record])
        started = Started(spider, view.release, rows, *counts, seeds.invalid, feeds)
        if started.exit is Exit.FAILED and not view.workers:
            view.crawl.save_desired(before.desired)  # Or a supervisor would keep trying the same.
            record_failed_start(after, run, next(row.error for row in rows if row.error))
        return started


def _once_closed(fleet: Context, spider: str, hosts: Sequence[Host]) -> CrawlView:
    """Workers that are about to exit would be taken for those of a crawl that goes on."""
    deadline = time.monotonic() + STOP_SECONDS
    fleet.listener.progress("Looking at the hosts")
    while True:
        view = view_of(take_snapshot(fleet, hosts, confirm=True), spider)
        is_over = view.counts.at_limit or view.state() == "done"
        if not (is_over and view.has_closing_workers) or time.monotonic() >= deadline:
            return view
        fleet.listener.progress("Waiting for the last crawl's workers to close")
        time.sleep(_POLL_SECONDS)


def _on_chosen_hosts(view: CrawlView) -> CrawlView:
    """With only the jobs that this start has left in their slots."""
    chosen = {host.name for host in view.crawl.fleet.hosts}
    slots = [slot for slot in view.slots if slot.host in chosen]
    jobs = {slot.job for slot in slots}
    kept = [worker for worker in view.workers if worker.job in jobs]
    return replace(view, slots=slots, snapshot=replace(view.snapshot, workers=kept))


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
