"""Replacing a crawl's workers a few hosts at a time, and putting the old ones back on failure."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from fleet.control.controller import Change, apply_change, plan_change
from fleet.control.lasting import reset_slots
from fleet.crawls.fields import regressions, with_examples
from fleet.crawls.ownership import claim_keys
from fleet.crawls.probe import with_current_info
from fleet.crawls.view import CrawlView
from fleet.errors import UsageError
from fleet.fanout import fan_out
from fleet.findings.table import refuse_unfit
from fleet.inventory import Host
from fleet.jobs.launch import await_start, ended_well
from fleet.jobs.snapshot import take_snapshot
from fleet.jobs.stopping import Stopper
from fleet.jobs.workers import Worker
from fleet.names import short_id
from fleet.results import values_of
from fleet.scrapyd import HostError, Scrapyd
from fleet.specs import wanted_dupefilter
from fleet.store.crawl.coverage import Coverage
from fleet.store.project.jobs import Heartbeat, JobSpec, Rejection
from fleet.store.project.spiders import Arguments, Keys

RestartOutcome = Literal["restarted", "up to date", "put back", "failed", "left out", "not reached"]
# Two heartbeats, and enough pages that a few dead links in a row are not taken for bad code.
MIN_SECONDS = 2
ENOUGH_PAGES = 10
# The first items may all be of one kind, such as those of listing pages.
ENOUGH_ITEMS = 30
_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class RestartOptions:
    args: Mapping[str, str]
    settings: Mapping[str, str]
    batch: int | None
    observe: float
    timeout: float
    force: bool
    even_if_current: bool


@dataclass(frozen=True)
class HostRestart:
    name: str
    outcome: RestartOutcome
    workers: int | None
    error: HostError | None = None

    @property
    def ok(self) -> bool:
        return self.outcome in ("restarted", "up to date")


class Rollout:
    """`hosts` has the result so far of each host that has workers, or should have."""

    def __init__(self, running: CrawlView, options: RestartOptions) -> None:
        desired = running.desired_with(running.desired.args_as_written | dict(options.args))
        settings = running.desired.settings | dict(options.settings)
        view = replace(running, desired=replace(desired, settings=settings))
        self._view, self._fleet, self._options = view, view.crawl.fleet, options
        self._earlier = _specs_before_interruption(running, view)
        self._bad_jobs: set[str] = set()
        changes = (self._plan(host) for host in view.crawl.fleet.hosts)
        self._changes = {c.host.name: c for c in changes if c.keep or c.start}
        old = [worker.job for change in self._changes.values() for worker in _old(change)]
        self._old_coverage = running.crawl.records.coverage.of_workers(old)
        self.hosts = {name: self._at_first(change) for name, change in self._changes.items()}
        self._due = [
            c.host for n, c in self._changes.items() if self.hosts[n].outcome == "not reached"
        ]

    def check(self) -> None:
        """Find a broken constructor, moved keys or another dupefilter before any worker stops."""
        view, before = self._view, self._view.info
        if self._due:
            self._mark_release_unproven()
            self._view = view = with_current_info(view)
        if view.info is None:
            return
        try:
            _refuse_moved_keys(before.keys if before else view.info.keys, view.info.keys)
            refuse_unfit(view, fresh=False)
            claim_keys(view)
        except UsageError:  # The probe has overwritten the info of the workers that go on.
            self._fleet.store.spiders.save_info(view.name, before or view.info)
            raise
        # recrawl_after may differ.
        view.crawl.records.use_dupefilter(wanted_dupefilter(view.config))

    def run(self) -> bool:
        """Take the hosts batch by batch. False if one failed, which halts the rest."""
        view, size = self._view, self._options.batch or max(1, len(self.hosts) // 4)
        for first in range(0, len(self._due), size):
            batch = self._due[first : first + size]
            activity = f"Restarting {view.name} on {', '.join(host.name for host in batch)}"
            for name, row in fan_out(self._fleet, batch, self._restart_host, activity).items():
                self.hosts[name] = (
                    HostRestart(name, "failed", None, row) if isinstance(row, HostError) else row
                )
            if went_well := all(self.hosts[host.name].ok for host in batch):
                self._save_flags()
            view.crawl.recover_work(take_snapshot(self._fleet, batch))
            view.crawl.records.lines.reconsider()
            if not went_well:
                return False
        if any(row.ok for row in self.hosts.values()):
            self._save_flags()  # An interrupted run may have moved the workers, and not saved them.
            self._fleet.store.slots.accept_release(view.name)
        return True

    def retry_failures(self) -> int:
        """What the bad workers failed is not the pages' fault."""
        if not self._bad_jobs:
            return 0
        failures = self._view.crawl.records.failures
        return failures.retry([key for key, f in failures.listed() if f.job in self._bad_jobs])

    def _plan(self, host: Host) -> Change:
        view, here = self._view, self._view.workers_on(host)
        spec, live = view.spec_for(host), [worker for worker in here if not worker.stopping]
        outdated = [w.job for w in live if self._options.even_if_current or w.spec != spec]
        leaving = [worker.job for worker in here if worker.record and worker.record.stop]
        # A started host is short of workers after a crash, or after an interrupted restart.
        desired = view.wanted_on(host) if host.name in view.desired.started_hosts else 0
        wanted = max(len(live), desired)
        return plan_change(view, host, wanted=wanted, replacing=outdated + leaving)

    def _at_first(self, change: Change) -> HostRestart:
        snapshot, name, live = self._view.snapshot, change.host.name, [*change.keep, *_old(change)]
        error = snapshot.why_unfit(change.host, self._view.release)
        if not error and any(worker.spec is None for worker in live):
            error = HostError(
                "not fleet's",
                "fleet did not start its workers, so it can't know their arguments.",
                "Use `fleet stop` and `fleet start`.",
            )
        if error:
            count = None if name in snapshot.host_errors else len(live)
            return HostRestart(name, "left out", count, error)
        # An interrupted run leaves new workers that nobody has watched.
        unwatched = name in self._earlier and not any(has_succeeded(w.heartbeat) for w in live)
        is_due = change.start or unwatched
        return HostRestart(name, "not reached" if is_due else "up to date", len(live))

    def _restart_host(self, api: Scrapyd) -> HostRestart:
        view, change = self._view, self._changes[api.host.name]
        if len(change.start) > len(_old(change)):  # Crashed jobs' slots must not be filled twice.
            reset_slots(change)
        new = self._apply(change, force=self._options.force) or [w.job for w in change.keep]
        error = next(filter(None, await_start(self._fleet, api, view.name, new).values()), None)
        seconds, old = self._options.observe, self._old_coverage
        if error := error or watch_new_workers(view, api, new, seconds, old):
            return self._put_back(api, change, new, error)
        outcome: RestartOutcome = "restarted" if change.start else "up to date"
        return HostRestart(api.host.name, outcome, len(change.keep) + len(change.start))

    def _put_back(
        self, api: Scrapyd, change: Change, new: list[str], error: HostError
    ) -> HostRestart:
        host = change.host
        self._bad_jobs.update(new)
        specs = [worker.spec for worker in _old(change) if worker.spec]
        if not specs and host.name in self._earlier:
            specs = [self._earlier[host.name]] * len(new)
        bad = [worker for worker in take_snapshot(self._fleet, [host]).workers if worker.job in new]
        back = self._apply(Change(self._view, host, stop=bad, start=specs, vacated=new), force=True)
        lost = sum(map(bool, await_start(self._fleet, api, self._view.name, back).values()))
        alive = len(change.keep) + len(change.start) - len(new) + len(back) - lost
        return HostRestart(host.name, "put back" if back and not lost else "failed", alive, error)

    def _apply(self, change: Change, *, force: bool) -> list[str]:
        stopper = Stopper(self._fleet, self._options.timeout, force=force)
        applied = apply_change(replace(change, view=self._view), stopper)
        for end in applied.ends:
            if not end.gone:
                self._fleet.listener.warn(f"{end.job} on {end.host} is still finishing its pages.")
        return applied.new

    def _mark_release_unproven(self) -> None:
        """Until this restart succeeds, a supervisor replaces workers with the code they had."""
        view, slots = self._view, self._fleet.store.slots
        had = {worker.release for worker in view.workers}
        if earlier := slots.rejections().get(view.name):  # That release was never proven.
            had = had - {earlier.release} | {earlier.before}
        if others := [release for release in had if release and release != view.release]:
            slots.reject_release(view.name, Rejection(view.release, max(others)))

    def _save_flags(self) -> None:
        view, new = self._view, self._view.desired
        desired = replace(
            view.crawl.latest_desired(), settings=new.settings, **values_of(Arguments, new)
        )
        view.crawl.save_desired(desired)


def _old(change: Change) -> list[Worker]:
    """The workers that a change replaces, without those that were stopping anyway."""
    return [worker for worker in change.stop if not worker.stopping]


def _refuse_moved_keys(before: Keys, after: Keys) -> None:
    if any(getattr(before, k) != getattr(after, k) for k in ("queue", "queue_type", "dupefilter")):
        raise UsageError(
            f"The new workers would use another queue or dupefilter than {before.queue} "
            f"and {before.dupefilter}, and so leave this crawl behind.",
            "If that is meant, use `fleet stop` and `fleet start`.",
        )


def _specs_before_interruption(running: CrawlView, wanted: CrawlView) -> dict[str, JobSpec]:
    """What each host ran before an interrupted restart, if no new worker has succeeded since."""
    fleet, earlier = running.crawl.fleet, {}
    records = [r for r in fleet.store.jobs.history().values() if r.spider == running.name]
    records.sort(key=lambda record: -record.heartbeat.started_at if record.heartbeat else 0)
    for host in fleet.hosts:
        new, versions = wanted.spec_for(host), running.snapshot.hosts[host.name].versions
        for record in records:
            spec = record.spec
            if spec == new and has_succeeded(record.heartbeat):
                break
            if spec and spec.host == host.name and spec != new and not spec.probe:
                # A spec with other arguments may be that of an earlier crawl.
                is_same_crawl = spec.args == running.spec_for(host).args
                if record.stop and is_same_crawl and spec.version in versions:
                    earlier[host.name] = spec
                break
    return earlier


def watch_new_workers(
    view: CrawlView, api: Scrapyd, jobs: Collection[str], seconds: float, old: Coverage
) -> HostError | None:
    """Returns what is wrong with them, if anything: within `seconds`, or as soon as it is clear.

    `old` is the coverage of the workers that they replace.
    """
    began, expected = time.monotonic(), view.config.expect.filled
    while True:
        time.sleep(_POLL_SECONDS)
        finished = {job.id for job in api.jobs() if job.state == "finished"}
        heartbeats = {
            job: r.heartbeat
            for job, r in view.crawl.fleet.store.jobs.get(jobs).items()
            if r.heartbeat
        }
        for job in finished & set(jobs):
            heartbeat = heartbeats.get(job)
            if not (heartbeat and heartbeat.close_reason and ended_well(heartbeat)):
                next_step = f"See `fleet logs --job {short_id(job)}`."
                return HostError("died", f"The new worker {job} died.", next_step)

        succeeded = sum(map(_succeeded, heartbeats.values()))
        failed = sum(
            heartbeat.failed if heartbeat.leases else heartbeat.errors
            for heartbeat in heartbeats.values()
        )
        watched = time.monotonic() - began
        new = view.crawl.records.coverage.of_workers(jobs if expected else ())
        has_sample = new.items >= ENOUGH_ITEMS
        has_seen_enough = succeeded >= ENOUGH_PAGES and (has_sample or not expected)
        is_over = watched >= seconds or (
            watched >= MIN_SECONDS
            and (has_seen_enough or not view.crawl.records.measure().remaining)
        )
        raised = failed and any(heartbeat.errors for heartbeat in heartbeats.values())
        if not succeeded and (failed >= ENOUGH_PAGES or (is_over and raised)):
            cause = f"The new workers only fail: {failed} failure(s), and no page succeeded."
            worst = max(heartbeats, key=lambda job: heartbeats[job].errors)
            next_step = f"See `fleet logs --errors --job {short_id(worst)}`."
            return HostError("only fails", cause, next_step)
        if (is_over or has_sample) and (found := regressions(old, new, expected)):
            cause = " ".join(shortfall.describe("the new workers' latest") for shortfall in found)
            examples = with_examples(view.crawl, found[0]).examples
            next_step = f"Those items are stored. Correct the spider.{examples}"
            return HostError("empty fields", cause, next_step)
        if is_over:
            return None


def has_succeeded(heartbeat: Heartbeat | None) -> bool:
    return heartbeat is not None and _succeeded(heartbeat) > 0


def _succeeded(heartbeat: Heartbeat) -> int:
    if heartbeat.leases:
        return heartbeat.succeeded
    return (
        0
        if heartbeat.errors and not heartbeat.items
        else max(0, heartbeat.pages_ok - heartbeat.errors)
    )
