"""Runs of which Redis has lost writes, as when it restarts from a snapshot.

Workers of a shared run do the lost work again. These are the cases in which that is not enough.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from fleet.context import Context
from fleet.crawls.view import CrawlView, Mode
from fleet.jobs.snapshot import take_snapshot
from fleet.jobs.stopping import FORCE_SECONDS, Stopper
from fleet.outputs.sources import HOW_WRITES_ARE_LOST
from fleet.store.project.runs import Run
from fleet.store.project.spiders import DELTAFETCH

_LOST = f"Redis lost the run, {HOW_WRITES_ARE_LOST}."
_WENT_BACK = f"Redis lost some of the run's results, {HOW_WRITES_ARE_LOST}."


def refreshed(fleet: Context, known: Collection[Run]) -> dict[str, Run]:
    """The latest records of runs that the caller has seen, after making good what Redis lost."""
    stored = fleet.store.runs.get(run.id for run in known)
    # One that is closed may have been pruned.
    is_wiped = any(run.is_open and run.id not in stored for run in known)
    latest, restored = {}, []
    for run in known:
        found = stored.get(run.id)
        is_behind = found != run and found.revision <= run.revision if found else is_wiped
        if is_behind and _is_out_of_redis(run):
            restored.append(replace(run, revision=found.revision if found else 0))
        elif is_behind and not found:
            restored.append(replace(_failed(run, _LOST, fleet.store.now()), revision=0))
        latest[run.id] = found if found and (run.is_open or is_behind) else run
    return latest | {run.id: run for run in _save_and_stop(fleet, restored)}


def has_lost_results(view: CrawlView) -> bool:
    """Whether an attempt lacks what its run's record and its jobs say that it has."""
    if not view.counts.closes_when_done:  # On a Cluster, they may be on different shards.
        return True
    finished = {slot.job for slot in view.slots if slot.status.state == "finished"}
    # A worker gives up its lease with its last results, and nobody redoes a lone worker's.
    return view.mode is Mode.LONE and bool(finished and finished & view.crawl.jobs_holding_work())


def give_up_attempt(fleet: Context, run: Run, *, may_retry: bool) -> None:
    """Does nothing if the run has changed since it was read."""
    now, info = fleet.store.now(), fleet.store.runs.info(run.crawl)
    may_retry = may_retry and not (info and DELTAFETCH in info.unshared)
    if may_retry and run.has_retries_left:
        again = replace(run, outcome="queued", detail=_WENT_BACK, resumes=False, ended_at=now)
        if _save_and_stop(fleet, [again]):
            fleet.listener.warn(f"Run {run.id} of {run.spider} is retried. {_WENT_BACK}")
    elif _save_and_stop(fleet, [_failed(run, _WENT_BACK, now)]) and run.kind == "start":
        fleet.store.runs.detach(run)  # Its crawl goes on, and would decide its outcome anew.


def _is_out_of_redis(run: Run) -> bool:
    """Whether it has ended, and its items are where they go."""
    if run.is_going or (run.changes and run.changes.step == "open"):
        return False
    return run.output.step != "open" if run.output else not run.has_item_list


def _failed(run: Run, detail: str, now: float) -> Run:
    """What Redis still has of its items is of no use, so pruning may delete it."""
    failed = replace(run, outcome="failed", detail=detail, ended_at=now, can_resume=False)
    items = run.items if run.output else None
    return replace(failed, is_lost=True, is_exported=True, items=items, checks=[])


def _save_and_stop(fleet: Context, runs: Sequence[Run]) -> list[Run]:
    if not runs:
        return []
    # Taken first, as a run that is queued again may at once get new workers.
    workers = take_snapshot(fleet, fleet.inventory.hosts).workers
    saved = {run.id: run for run in map(fleet.store.runs.save, runs) if run}
    Stopper(fleet, FORCE_SECONDS, force=True).everywhere([w for w in workers if w.run in saved])
    return list(saved.values())
