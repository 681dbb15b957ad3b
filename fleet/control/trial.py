"""A trial: one run of code that is no release, on one host, of which nothing is kept."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from redis import RedisError

from fleet.context import Context, this_process
from fleet.control.controller import apply_change, as_it_stands, plan_change
from fleet.control.finite import FALSE_STARTS_PER_WORKER, Finite
from fleet.crawls.crawl import SEEDS_ATTEMPT, Crawl
from fleet.crawls.dates import dated_run
from fleet.crawls.view import CrawlView, view_of_run
from fleet.egg import Egg
from fleet.errors import FleetError
from fleet.inventory import Host
from fleet.jobs.snapshot import Snapshot, take_snapshot
from fleet.jobs.stopping import Stopper
from fleet.names import new_run_id, release_of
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
_MOST_AT_ONCE = 16

T = TypeVar("T")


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


def new_trial(
    snapshot: Snapshot, host: Host, spider: str, options: TrialOptions, release: str
) -> Run:
    fleet, settings = snapshot.fleet, {**options.settings, KEEP_ITEMS: "True"}
    settings[TRIAL] = "pipelines" if options.pipelines else NO_PIPELINES
    if options.urls:
        settings[TRIAL_URLS] = json.dumps(options.urls)
    run = Run(
        id=new_run_id(),
        spider=spider,
        created_at=snapshot.now,
        release=release,
        args=dict(options.args),
        settings=settings,
        max_pages=options.pages,
        outcome="running",
        attempts=1,
        placement={host.name: 1},
        false_starts=FALSE_STARTS_PER_WORKER,  # Nothing would replace a job that never begins.
        started_at=snapshot.now,
    )
    return dated_run(fleet, run, Times(snapshot.now))


@contextmanager
def watched(fleet: Context, run: Run, *, has_upload: bool = False) -> Iterator[None]:
    """However this ends, all that the trial made is removed. After kill -9, the next does that.

    Trials that share an upload leave it to one that `has_upload`, and outlasts them.
    """
    if has_upload:
        _remove_abandoned(fleet)
    watching = fleet.store.runs.lock_of(run.id, this_process())
    watching.acquire()
    try:
        fleet.store.runs.note_trial(run)
        yield
    finally:
        drop_idle_connections(fleet.store.client)  # Ctrl-C may have left a reply unread.
        _remove(fleet, run, with_upload=has_upload)
        watching.release()


def upload(snapshot: Snapshot, host: Host, run: Run, code: Egg) -> list[str]:
    """With the packages that a deploy would bring. Returns its spiders."""
    fleet, api = snapshot.fleet, snapshot.fleet.apis[host.name]

    def put_with(lock: Lock | None) -> list[str]:
        fleet.listener.progress(f"Uploading the working folder to {host.name}")
        try:
            with packages.sole_uploader(fleet, host):
                return put(fleet, api, run.release or "", packages.named_in(code, lock).data, lock)
        except RejectedError as error:
            if not (more := packages.after_rejection(snapshot, code, [host], lock, [error])):
                raise
        _remove_upload(api, run.release)
        return put_with(more)

    return put_with(packages.choose(snapshot, code, [host]))


def crawl_to_the_end(
    snapshot: Snapshot,
    host: Host,
    runs: Sequence[Run],
    read: Callable[[Run, Crawl], T],
    *,
    are_watched: bool,
) -> list[T]:
    """As many at once as the host has free slots. Each is `read` once it has its outcome."""
    fleet, waiting, results = snapshot.fleet, list(runs), list[T]()
    going: list[tuple[Run, ExitStack]] = []
    with ExitStack() as everything:
        while waiting or going:
            room = FreeSlots(snapshot).take([host], _MOST_AT_ONCE - len(going)).total()
            for _ in range(min(len(waiting), room or not going)):
                going.append((run := waiting.pop(0), own := everything.enter_context(ExitStack())))
                if not are_watched:
                    own.enter_context(watched(fleet, run))
                _begin(view_of_run(snapshot, run), host, run)
            time.sleep(_POLL_SECONDS)
            snapshot = take_snapshot(fleet, [host])
            for run, own in list(going):
                view = view_of_run(snapshot, run)
                if not (latest := as_it_stands(Finite(view, run), run)).is_going:
                    results.append(read(latest, view.crawl))
                    going.remove((run, own))
                    own.close()
                elif len(runs) > 1:
                    fleet.listener.progress(
                        f"Trying spiders on {host.name}", len(results), len(runs)
                    )
                elif view.started_workers or latest.pages:
                    fleet.listener.progress(f"Crawling on {host.name}", latest.pages, run.max_pages)
                else:
                    fleet.listener.progress(f"Waiting for Scrapyd on {host.name} to start the job")
    return results


def _begin(view: CrawlView, host: Host, run: Run) -> None:
    fleet = view.crawl.fleet
    if run.replay and run.seeded_from:
        seeds = replace(run, id=run.replay.run).crawl_of(SEEDS_ATTEMPT)
        fleet.store.runs.copy_seeds(seeds, view.crawl.id)
    copy_rules(view.crawl)
    view.crawl.records.end_when(done=True, more_pages=run.max_pages)
    apply_change(plan_change(view, host), Stopper(fleet, 0))


def _remove_abandoned(fleet: Context) -> None:
    for run in fleet.store.runs.trials():
        lock = fleet.store.runs.lock_of(run.id, this_process())
        if lock.acquire() is None:
            _remove(fleet, run, with_upload=True)
            lock.release()


def _remove(fleet: Context, run: Run, *, with_upload: bool) -> None:
    hosts = [host for host in fleet.inventory.hosts if host.name in run.placement]
    try:
        view = view_of_run(take_snapshot(fleet, hosts), run)
        workers = [worker for worker in view.snapshot.workers if worker.run == run.id]
        Stopper(fleet, 0, force=True).everywhere(workers)
        for host in hosts if with_upload else ():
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
