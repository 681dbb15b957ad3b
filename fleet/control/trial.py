"""A trial: one run of code that is no release, on one host, of which nothing is kept."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from redis import RedisError

from fleet.context import Context, this_process
from fleet.control.controller import apply_change, as_it_stands, plan_change
from fleet.control.finite import FALSE_STARTS_PER_WORKER, Finite
from fleet.crawls.crawl import Crawl
from fleet.crawls.dates import dated_run
from fleet.crawls.view import view_of_run
from fleet.egg import Egg
from fleet.errors import FleetError, UsageError, suggest
from fleet.inventory import Host
from fleet.jobs.snapshot import Snapshot, take_snapshot
from fleet.jobs.stopping import Stopper
from fleet.names import new_run_id, new_trial_name, release_of
from fleet.packages import Lock
from fleet.placeholders import Times
from fleet.releases import packages
from fleet.releases.errands import run_errand
from fleet.releases.uploads import put
from fleet.runs.placement import FreeSlots
from fleet.runs.rules import copy_rules
from fleet.scrapyd import HostError, RejectedError, Scrapyd
from fleet.store.client.connection import drop_idle_connections
from fleet.store.crawl.frontier import TRIAL_URLS
from fleet.store.project.runs import Run
from fleet.store.project.spiders import KEEP_ITEMS, NO_PIPELINES, TRIAL

TRIAL_PAGES, MAX_TRIAL_PAGES = 20, 1000
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class TrialOptions:
    urls: tuple[str, ...]
    pages: int
    args: Mapping[str, str]
    settings: Mapping[str, str]
    pipelines: bool


def least_busy_host(snapshot: Snapshot) -> Host:
    """One with a free slot, or else any that answers."""
    if not (hosts := snapshot.answering):
        causes = "".join(f"\n{name}: {e.cause}" for name, e in snapshot.host_errors.items())
        raise FleetError(f"No host answers.{causes}", "See `fleet doctor`.")
    free = FreeSlots(snapshot).take(hosts.values(), 1)
    name = next(iter(free or hosts))
    if not free:
        snapshot.fleet.listener.warn(
            f"No host has a free slot, so this waits until a job on {name} ends. "
            "To make room, stop a worker or raise max_proc in scrapyd.conf."
        )
    return hosts[name]


@contextmanager
def trial(snapshot: Snapshot, host: Host, spider: str, options: TrialOptions) -> Iterator[Run]:
    """However this ends, all that the trial made is removed. After kill -9, the next does that."""
    fleet, settings = snapshot.fleet, {**options.settings, KEEP_ITEMS: "True"}
    settings[TRIAL] = "pipelines" if options.pipelines else NO_PIPELINES
    if options.urls:
        settings[TRIAL_URLS] = json.dumps(options.urls)
    run = Run(
        id=new_run_id(),
        spider=spider,
        created_at=snapshot.now,
        release=new_trial_name(),
        args=dict(options.args),
        settings=settings,
        max_pages=options.pages,
        outcome="running",
        attempts=1,
        placement={host.name: 1},
        false_starts=FALSE_STARTS_PER_WORKER,  # Nothing would replace a job that never begins.
        started_at=snapshot.now,
    )
    run = dated_run(fleet, run, Times(snapshot.now))
    _remove_abandoned(fleet)
    watching = fleet.store.runs.lock_of(run.id, this_process())
    watching.acquire()
    try:
        fleet.store.runs.note_trial(run)
        yield run
    finally:
        drop_idle_connections(fleet.store.client)  # Ctrl-C may have left a reply unread.
        _remove(fleet, run)
        watching.release()


def upload(snapshot: Snapshot, host: Host, run: Run, code: Egg) -> None:
    """With the packages that a deploy would bring."""
    fleet, api = snapshot.fleet, snapshot.fleet.apis[host.name]

    def put_with(lock: Lock | None) -> list[str]:
        fleet.listener.progress(f"Uploading the working folder to {host.name}")
        with packages.sole_uploader(fleet, host):
            return put(fleet, api, run.release or "", packages.named_in(code, lock).data, lock)

    lock = packages.choose(snapshot, code, [host])
    try:
        spiders = put_with(lock)
    except RejectedError as error:
        if lock or not (lock := packages.for_missing_module(snapshot, code, [host], [error])):
            raise
        _remove_upload(api, run.release)
        spiders = put_with(lock)
    if run.spider not in spiders:
        raise UsageError(f"The project has no spider '{run.spider}'.", suggest(run.spider, spiders))


def crawl_to_the_end(snapshot: Snapshot, host: Host, run: Run) -> tuple[Run, Crawl]:
    """Returns the run with its outcome and findings, and its crawl."""
    fleet, view = snapshot.fleet, view_of_run(snapshot, run)
    copy_rules(view.crawl)
    view.crawl.records.end_when(done=True, more_pages=run.max_pages)
    apply_change(plan_change(view, host), Stopper(fleet, 0))
    has_started = False
    while True:
        time.sleep(_POLL_SECONDS)
        view = view_of_run(take_snapshot(fleet, [host]), run)
        if not (latest := as_it_stands(Finite(view, run), run)).is_going:
            return latest, view.crawl
        if has_started := has_started or bool(view.started_workers):
            fleet.listener.progress(f"Crawling on {host.name}", latest.pages, run.max_pages)
        else:
            fleet.listener.progress(f"Waiting for Scrapyd on {host.name} to start the job")


def _remove_abandoned(fleet: Context) -> None:
    for run in fleet.store.runs.trials():
        lock = fleet.store.runs.lock_of(run.id, this_process())
        if lock.acquire() is None:
            _remove(fleet, run)
            lock.release()


def _remove(fleet: Context, run: Run) -> None:
    hosts = [host for host in fleet.inventory.hosts if host.name in run.placement]
    try:
        view = view_of_run(take_snapshot(fleet, hosts), run)
        workers = [worker for worker in view.snapshot.workers if worker.run == run.id]
        Stopper(fleet, 0, force=True).everywhere(workers)
        for host in hosts:
            _remove_upload(fleet.apis[host.name], run.release)
        for slot in view.slots:
            fleet.store.jobs.forget(slot.job)
        view.crawl.delete()
        fleet.store.runs.forget_trial(run)
    except (HostError, RedisError):
        fleet.listener.warn("Some of a trial could not be removed. The next `fleet try` does that.")


def _remove_upload(api: Scrapyd, release: str | None) -> None:
    with suppress(RejectedError):  # A host that can't do this never unpacked the trial either.
        run_errand(api, "sweep", project=api.project, trial=release)
    for version in api.versions():
        if release_of(version) == release:
            api.delete(version)
