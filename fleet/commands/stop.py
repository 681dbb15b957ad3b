"""`stop` and `reset`: the end of a crawl's workers, and of what it has stored."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Literal

from redis import RedisError

from fleet.changes.history import History
from fleet.context import SHORT_LOCK_WAIT_SECONDS, Context, whoami
from fleet.control.lasting import settle_locked
from fleet.control.loop import record_endings
from fleet.crawls.crawl import Crawl, refuse_wrong_types
from fleet.crawls.ownership import refuse_others_data, refuse_shared_keys
from fleet.crawls.probe import with_certain_keys
from fleet.crawls.view import CrawlView, find_crawl, look_again, view_of, view_of_run
from fleet.errors import Exit, FleetError, UsageError
from fleet.jobs.snapshot import Snapshot, take_snapshot
from fleet.jobs.stopping import JobEnd, Stopper, snapshot_to_stop
from fleet.jobs.workers import Worker
from fleet.names import match_job, release_of, run_of
from fleet.results import Result, ResultOnHosts
from fleet.runs.lookup import chosen_crawl, find_run, latest_runs, refuse_without_run, required
from fleet.runs.output import destinations_of
from fleet.runs.record import ask_to_stop, forget_run
from fleet.scrapyd import HostError
from fleet.store.crawl.clearing import FRONTIER, Part, keys_by_part
from fleet.store.crawl.frontier import size_keys
from fleet.store.lock import EXPIRY_SECONDS
from fleet.store.project.runs import Run

DEFAULT_PARTS: tuple[Part, ...] = (*FRONTIER, "failed")
ALL_PARTS: tuple[Part, ...] = (*DEFAULT_PARTS, "items")


@dataclass(frozen=True)
class HostStop:
    name: str
    error: HostError | None


@dataclass(frozen=True)
class Stopped(ResultOnHosts):
    """`not_resumable` are the spiders that have no queue in Redis."""

    jobs: list[JobEnd]
    hosts: list[HostStop]
    runs: list[str] = field(default_factory=list)
    not_resumable: list[str] = field(default_factory=list)

    @property
    def exit(self) -> Exit:
        if any(job.outcome == "still running" for job in self.jobs):
            return Exit.TIMEOUT
        gone = [True for job in self.jobs if job.gone]
        return Exit.across_hosts([host.error is None for host in self.hosts] + gone)

    def _errors(self) -> Iterator[FleetError]:
        if late := [job.job for job in self.jobs if job.outcome == "still running"]:
            yield FleetError(f"Still running: {', '.join(late)}.", "Stop again, or use force.")
        yield from super()._errors()


def stop(
    fleet: Context,
    spider: str | None,
    timeout: float,
    *,
    job: str | None = None,
    force: bool = False,
    with_runs: bool = True,
) -> Stopped:
    runs: list[Run] = []
    with suppress(RedisError):  # The snapshot meets it too, and says so.
        fleet.require_own_project()
        if with_runs and job is None and not fleet.narrowed:
            going = fleet.store.runs.going()
            runs = ask_to_stop(fleet, [run for run in going if spider in (None, run.spider)])
    with snapshot_to_stop(fleet) as snapshot:
        workers = [w for w in choose_workers(snapshot, spider, job) if with_runs or not w.run]
        with_redis = snapshot.redis_error is None
        if error := snapshot.redis_error:
            fleet.listener.warn(f"{error.cause} Stopping the jobs that Scrapyd lists.")
        back_up_queues(snapshot, workers)
        if with_redis and job is None:
            withdraw_spider(snapshot, spider)
        elif with_redis:
            withdraw_jobs(snapshot, workers)

        stopper = Stopper(fleet, timeout, force=force, with_redis=with_redis)
        ends, errors = stopper.everywhere(workers)

        if with_redis:
            gone = {end.job for end in ends if end.gone}
            for name in [spider] if spider else sorted({*snapshot.spiders, *snapshot.infos}):
                restore_queue(snapshot, name, gone)
                Crawl.of(snapshot, name).recover_work(snapshot, gone)
            left = [worker for worker in snapshot.workers if worker.job not in gone]
            after = replace(snapshot, workers=left, desired=fleet.store.spiders.desired_states())
            for name in (name for name in after.desired if spider in (None, name)):
                settle_locked(view_of(after, name))
            of_workers = fleet.store.runs.get({w.run for w in workers if w.run})
            runs = record_endings(fleet, [*runs, *of_workers.values()])

    errors |= snapshot.host_errors
    job_hosts = {worker.host for worker in workers if job is not None}
    names = [name for name in snapshot.hosts if name in job_hosts or not job_hosts]
    stopped = [run.id for run in runs if run.outcome == "stopped"]
    spiders = {worker.spider for worker in workers if not worker.run} & snapshot.infos.keys()
    unshared = sorted(name for name in spiders if not Crawl.of(snapshot, name).keys.queue)
    return Stopped(ends, [HostStop(name, errors.get(name)) for name in names], stopped, unshared)


def stop_run(
    fleet: Context, spider: str | None, typed: str, timeout: float, *, force: bool = False
) -> Stopped:
    fleet.require_own_project()
    if (run := find_run(fleet, spider, typed)).kind == "start":
        name = chosen_crawl(fleet, spider, run.id).name
        return stop(fleet, name, timeout, force=force, with_runs=False)
    if not run.is_going:
        return Stopped([], [])
    ask_to_stop(fleet, [run])
    workers = [w for w in take_snapshot(fleet, confirm=True).workers if w.run == run.id]
    ends, errors = Stopper(fleet, timeout, force=force).everywhere(workers)
    stopped = [each.id for each in record_endings(fleet, [run]) if each.outcome == "stopped"]
    hosts = dict.fromkeys(worker.host for worker in workers if worker.host)
    return Stopped(ends, [HostStop(name, errors.get(name)) for name in hosts], stopped)


def choose_workers(snapshot: Snapshot, spider: str | None, job: str | None) -> list[Worker]:
    if spider == "":
        raise UsageError("The spider's name is empty.", "Leave it out to stop every spider.")
    workers = snapshot.workers_of(spider)
    if spider and not workers:
        snapshot.require_spider(spider)
    others = _of_others(snapshot, spider)
    if job is not None:
        listed = [each.id for view in snapshot.hosts.values() for each in view.jobs]
        job = match_job(job, {*listed, *(worker.job for worker in workers)})
        if release_of(job) and not snapshot.redis_error and any(w.job == job for w in others):
            raise UsageError(
                f"Job {job} belongs to another environment.", "Stop it with that one's inventory."
            )
        workers = [worker for worker in workers + others if worker.job == job]
    elif doubted := [w.job for w in others if snapshot.redis_error or not release_of(w.job)]:
        snapshot.fleet.listener.warn(
            f"{len(doubted):,} job(s) may be another environment's, and are left running. If "
            f"not, stop each as in `fleet stop --job {doubted[0]}`."
        )
    elif others:
        snapshot.fleet.listener.tell(f"{len(others):,} job(s) of another environment go on.")
    return [w for w in workers if not snapshot.fleet.narrowed or w.host in snapshot.hosts]


def withdraw_spider(snapshot: Snapshot, spider: str | None) -> None:
    """On the snapshot's hosts. Pending jobs on one that is down would start when it is back."""
    workers = snapshot.workers_by_job
    for job, record in snapshot.jobs.items():
        spec = record.spec
        is_chosen = spec and spec.host in snapshot.hosts and spider in (None, spec.spider)
        is_chosen = is_chosen and not run_of(job)  # Whoever follows the run sees to those.
        if is_chosen and job not in workers and not record.heartbeat and not record.stop:
            snapshot.fleet.store.jobs.mark_stop(job, "withdrawn")
    for name in [spider] if spider else snapshot.desired:
        desired = snapshot.desired.get(name)
        # Those include any that have left the inventory.
        started = desired.started_hosts if desired and not snapshot.fleet.narrowed else ()
        Crawl.of(snapshot, name).want_no_workers_on({*snapshot.hosts, *started})


def withdraw_jobs(snapshot: Snapshot, workers: list[Worker]) -> None:
    """A host stays in the desired state while it has another worker of that spider."""
    for worker in (worker for worker in workers if not worker.run):
        on_its_host = [w for w in snapshot.workers_for(worker.spider) if w.host == worker.host]
        if on_its_host == [worker]:
            Crawl.of(snapshot, worker.spider).want_no_workers_on([worker.host])


def _of_others(snapshot: Snapshot, spider: str | None) -> list[Worker]:
    return [
        Worker(job.id, job.spider, host, job.state, None)
        for host, view in snapshot.hosts.items()
        for job in view.jobs
        if job.id in view.of_others and job.state != "finished" and spider in (None, job.spider)
    ]


def back_up_queues(snapshot: Snapshot, workers: list[Worker]) -> None:
    """Before these workers are signalled: ask, and copy what they might delete."""
    spiders = sorted(
        {w.spider for w in workers if w.foreign and w.state == "running" and not w.stopping}
    )
    if not spiders:
        return
    crawls = [] if snapshot.redis_error else [Crawl.of(snapshot, spider) for spider in spiders]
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


def restore_queue(snapshot: Snapshot, spider: str, gone: Collection[str]) -> None:
    """Once the signalled jobs are gone, also if an earlier `stop` signalled them."""
    crawl, workers = Crawl.of(snapshot, spider), snapshot.workers_for(spider)
    left = [worker for worker in workers if worker.foreign and worker.job not in gone]
    records = crawl.fleet.store.jobs.get(worker.job for worker in left)
    is_closing = any(replace(w, record=records.get(w.job)).stopping for w in left)
    if not is_closing and crawl.records.restore_frontier():
        crawl.fleet.listener.warn(
            f"A closing {crawl.name} job deleted the queue. The copy was put back."
        )


@dataclass(frozen=True)
class PartSize:
    """`count` is None for a key with no number of entries, such as a project's own bitmap."""

    part: Part | Literal["changes"]
    key: str | None
    count: int | None


@dataclass(frozen=True)
class Reset(Result):
    spider: str
    cleared: list[PartSize]
    kept: list[PartSize]


@dataclass(frozen=True)
class ResetQuery:
    spider: str | None
    run: str | None
    parts: list[Part]
    all: bool
    changes: bool
    ignore_unreachable: bool


def reset(fleet: Context, query: ResetQuery) -> Reset:
    if query.changes:
        if query.run is not None or query.all or query.parts:
            raise UsageError("--changes goes with no other part, and no --run.", "Give it alone.")
        return reset_changes(fleet, required(query.spider))
    if query.run is not None:
        if query.parts:
            raise UsageError("--run discards a whole run.", "Name no part.")
        return reset_run(fleet, query.spider, query.run)
    spider, parts = required(query.spider), ALL_PARTS if query.all else query.parts or DEFAULT_PARTS
    return reset_crawl(fleet, spider, parts, ignore_unreachable=query.ignore_unreachable)


def reset_crawl(
    fleet: Context, spider: str, parts: Collection[Part], *, ignore_unreachable: bool
) -> Reset:
    _spare_runs(find_crawl(fleet, spider), parts)  # Before any wait for the lock or the hosts.
    with fleet.locked(f"reset {spider}", SHORT_LOCK_WAIT_SECONDS) as lock:
        stopped = stopped_crawl(fleet, spider, ignore_unreachable=ignore_unreachable)
        view = with_certain_keys(stopped, parts)
        refuse_shared_keys(view, parts)
        refuse_others_data(view, parts)
        if unreachable := stopped.snapshot.host_errors:
            fleet.listener.warn(f"No answer from {', '.join(unreachable)}. Going on, as asked.")
        with no_drain(view.crawl, parts):
            of_files = _about_files(view.crawl) if "items" in parts else ""
            fleet.confirm(question_for(size_up(view, parts)) + of_files)
            # The answer may have taken long, and anyone can have Scrapyd start a job.
            stopped_crawl(fleet, spider, ignore_unreachable=ignore_unreachable)
            if not lock.renew():
                raise FleetError("The lock expired. Nothing was cleared.", "Run this again.")
            settle_locked(view)
            result = size_up(view, parts)
            view.crawl.records.clearing.clear(parts)
            if "items" in parts:
                view.crawl.forget_files()
            return result


def _about_files(crawl: Crawl) -> str:
    left = crawl.records.files.left()
    return f"\n{left.count:,} undelivered file(s) stay only on the hosts' disks." if left else ""


def _spare_runs(view: CrawlView, parts: Collection[Part]) -> None:
    """A reset can be repeated, and it clears items, which need no lasting crawl."""
    has_items = "items" in parts and view.counts.items_total
    if not (view.was_started or has_items):
        refuse_without_run(view, f"reset {view.name}")
    elif view.is_vacant and latest_runs(view):
        view.crawl.fleet.listener.warn(f"This leaves {view.name}'s runs alone. --run discards one.")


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
    view = view_of_run(take_snapshot(fleet, ()), run)
    result = size_up(view, ALL_PARTS)
    unwritten = "\nIts output will never be written." * run.owes_output
    if run.changes and run.owes_changes and run.changes.edition:
        unwritten += f" Undo any of its changes that have reached {run.changes.to}."
    question = question_for(result) + _about_files(view.crawl)
    fleet.confirm(f"{question}\nRun {run.id} is forgotten.{unwritten}")
    forget_run(fleet, run)
    try:
        for to in destinations_of(fleet, run):
            to.release()
    except FleetError as error:  # A bucket that is gone must not keep the run for ever.
        fleet.listener.warn(f"What the run had staged for its output may be left. {error.cause}")
    return result


def reset_changes(fleet: Context, spider: str) -> Reset:
    fleet.require_own_project()
    known = {
        name: each for name, each in fleet.store.editions.all().items() if each.spider == spider
    }
    name = spider if known else find_crawl(fleet, spider).name
    if pending := next((each.pending for each in known.values() if each.pending), None):
        raise UsageError(
            f"Run {pending.run} is writing its changes. Nothing was cleared.",
            f"Run `fleet wait --run {pending.run}` first.",
        )
    count = sum(each.published[0].items for each in known.values() if each.published)
    fleet.confirm(
        f"This forgets the {count:,} item(s) that runs of {name} are compared with. "
        "The next run's changes add everything, and remove nothing."
    )
    for series in known:
        with (history := History(fleet, name, series)).locked(SHORT_LOCK_WAIT_SECONDS):
            history.forget()
    return Reset(name, [PartSize("changes", None, count)], [])


def stopped_crawl(fleet: Context, spider: str, *, ignore_unreachable: bool) -> CrawlView:
    fleet.listener.progress("Looking at the hosts")
    view = view_of(take_snapshot(fleet, fleet.inventory.hosts, confirm=True), spider)
    if workers := view.workers:
        hosts = ", ".join(sorted({worker.host or "an unknown host" for worker in workers}))
        raise UsageError(
            f"{spider} has {len(workers)} running or pending worker(s), on {hosts}. "
            "Nothing was cleared.",
            f"Run `fleet stop {spider}` first.",
        )
    errors = view.snapshot.host_errors
    if errors and not ignore_unreachable:
        causes = "".join(f"\n{name}: {error.cause}" for name, error in errors.items())
        raise FleetError(
            f"Cannot be sure that {spider} has stopped everywhere. Nothing was cleared.{causes}",
            "No worker there sends heartbeats, but one that fleet did not start never does. "
            "If you know that none runs, add --ignore-unreachable.",
        )
    return view


@contextmanager
def no_drain(crawl: Crawl, parts: Collection[Part]) -> Iterator[None]:
    """Keep drains away while the items are cleared."""
    spider, key = crawl.name, crawl.keys.items
    if key is None or "items" not in parts:
        yield
        return
    lock = crawl.records.item_list(key).lock(f"{whoami()} (`fleet reset {spider}`)")
    if holder := lock.acquire():
        raise UsageError(
            f"{spider}'s items are being drained by {holder}. Nothing was cleared.",
            f"End that drain first. If it has died, its lock expires in {EXPIRY_SECONDS} s.",
        )
    try:
        yield
    finally:
        lock.release()


def size_up(view: CrawlView, parts: Collection[Part]) -> Reset:
    """Work that dead workers held, or that `stop` had backed up, is put back and counted too."""
    records, keys = view.crawl.records, keys_by_part(view.keys)
    if (before := records.measure()).in_flight:
        refuse_wrong_types(before)
    records.restore_frontier()
    records.hand_back(records.lease_deadlines())

    view = look_again(view)
    found = size_keys(view.crawl.fleet.store.client, list(keys.values()))
    counts = {part: view.entries_in(size) for part, size in zip(keys, found, strict=True)}
    if view.keys.more_starts:
        counts["seeds"] = view.counts.seeds
    counts["failed"] = view.counts.failed
    if (listed := counts.get("items")) is not None:
        staged = records.item_list(keys["items"]).count_staged()
        counts["items"] = listed + staged + records.refused_items().count()
    sizes = [PartSize(part, keys.get(part), counts[part]) for part in ALL_PARTS if part in counts]
    cleared = [size for size in sizes if size.part in parts]
    return Reset(view.name, cleared, kept=[size for size in sizes if size not in cleared])


def question_for(planned: Reset) -> str:
    lines = [f"This clears for good, from {planned.spider}:"]
    for size in planned.cleared:
        count = "?" if size.count is None else f"{size.count:,}"
        lines.append(f"  {size.part:<10} {count:>11}  {size.key or ''}".rstrip())
    if kept := [size.part for size in planned.kept if size.count != 0]:
        lines.append(f"It keeps: {', '.join(kept)}.")
    if "dupefilter" in kept and any(s.part == "queue" and s.count for s in planned.cleared):
        lines.append("The dupefilter will keep the cleared requests from being queued again.")
    return "\n".join(lines)
