"""The policy for a finite run, which waits for free slots, is retried, and leaves only a record."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from fleet.control.controller import (
    NOTHING_SUCCEEDED,
    SHUT_DOWN,
    STALLS_BEFORE_REPLACING,
    START_RAISED,
    Change,
    Ending,
    Policy,
    refill,
    require_lock,
    verdict,
)
from fleet.crawls.crawl import SEEDS_ATTEMPT, Crawl
from fleet.crawls.view import CrawlView, look, view_of_run
from fleet.errors import FleetError
from fleet.inventory.table import duration_text
from fleet.jobs.snapshot import Snapshot
from fleet.jobs.status import Slot, describe_deaths
from fleet.runs.broken import rows_lost
from fleet.runs.incremental import misleading_urls, misled, note_lies, with_trust
from fleet.runs.losses import give_up_attempt, has_lost_results
from fleet.runs.placement import FreeSlots, in_turn, is_stranded
from fleet.runs.record import keep_pages_for
from fleet.runs.rules import copy_rules
from fleet.scrapyd import HostError
from fleet.specs import wanted_dupefilter
from fleet.store.advice import BROWSER_LOST
from fleet.store.lock import Lock
from fleet.store.project.jobs import OVERTIME_SECONDS
from fleet.store.project.runs import Run
from fleet.store.project.spiders import DELTAFETCH

# Several of Scrapyd's polls, and a slow import.
_UNHEARD_SECONDS = 20
FALSE_STARTS_PER_WORKER = 2
NEW_BROWSERS = 2
# A little after a worker would end itself, which leaves in its log where it hung.
_KILL_SECONDS = OVERTIME_SECONDS + 3
_FINAL = ("kill", "withdrawn")
_NOT_RETRIED = "It is not retried, as scrapy-deltafetch would skip the pages that it has had."


@dataclass(frozen=True)
class Finite(Policy):
    """For the attempt that a run is at. It gets new workers only if it is offered `free` slots."""

    run: Run
    free: FreeSlots | None = None

    def why_lost(self, slot: Slot) -> str | None:
        state, silent = slot.status.state, (slot.record and slot.record.silent_seconds) or 0
        if state == "running" and silent > self.view.config.stall_after * STALLS_BEFORE_REPLACING:
            return f"It has sent no heartbeat for {silent:.0f} s."
        if state == "unknown" and self.view.snapshot.now - slot.since > _UNHEARD_SECONDS:
            return slot.status.reason or "Nothing is known of it any more."
        return SHUT_DOWN if slot.is_forgotten else None

    @cached_property
    def vacated(self) -> list[Slot]:
        """The jobs that others are to replace. A lone worker's queue dies with it, so none can."""
        if self.run.workers == 1:
            return [slot for slot in self.slots if slot.never_began]
        counts = self.view.counts
        is_cut_short = counts.close_reason or counts.refusal or counts.at_page_limit
        has_more = counts.remaining and not is_cut_short
        return [s for s in self.slots if s.has_died or (has_more and s.status.state == "finished")]

    @property
    def _staying(self) -> list[Slot]:
        return [slot for slot in self.slots if slot not in self.vacated]

    @property
    def _false_starts(self) -> int:
        return self.run.false_starts + sum(not slot.pages for slot in self.vacated)

    @property
    def _is_owed_a_browser(self) -> bool:
        """A lone worker that lost its own is replaced by a new attempt, even with no retry left."""
        run, reasons = self.run, (slot.status.reason or "" for slot in self.slots if slot.has_died)
        may_go_again = run.workers == 1 and not (run.stop_asked or run.resumes)
        has_tries = run.counted_attempts <= run.retries + NEW_BROWSERS
        return may_go_again and has_tries and any(BROWSER_LOST in each for each in reasons)

    # Its time

    @cached_property
    def _time_used(self) -> float:
        """From its first worker's start, so without the wait for a slot, here or in Scrapyd."""
        starts = (slot.heartbeat.started_at for slot in self.slots if slot.heartbeat)
        since = self.run.running_since or min(starts, default=None)
        is_running = any(map(self._is_at_work, self.view.slots))
        until = self.view.snapshot.now if is_running else self._last_alive
        return self.run.time_used + (max(0, until - since) if since else 0)

    @property
    def _time_left(self) -> float | None:
        return self.run.time_allowed and self.run.time_allowed - self._time_used

    @property
    def _is_overtime(self) -> bool:
        return self._time_left is not None and self._time_left <= 0

    @property
    def _last_alive(self) -> float:
        snapshot = self.view.snapshot
        moments = (slot.last_alive(snapshot) for slot in self.slots)
        return max(filter(None, (*moments, self.run.running_since)), default=snapshot.now)

    def _is_at_work(self, slot: Slot) -> bool:
        return slot.is_live and any(w.job == slot.job for w in self.view.started_workers)

    def _clocked(self) -> Run:
        """With its time on record, which neither a replaced worker nor a frozen one could tell."""
        has_begun = any(self._is_at_work(s) or s.heartbeat for s in self._staying)
        since = self.view.snapshot.now if has_begun else None
        return replace(self.run, time_used=self._time_used, running_since=since)

    def _end_overtime(self) -> None:
        """Workers see to this themselves, but one may be frozen, or have started late."""
        store, is_late = self.view.crawl.fleet.store, -(self._time_left or 0) > _KILL_SECONDS
        store.runs.save(self._clocked())
        for slot in self.view.slots:
            if slot.is_live and is_late:
                self._kill(slot)
            elif slot.is_live and slot.record and not (slot.record.stop or slot.record.ended):
                store.jobs.mark_stop(slot.job, "close")

    # Its end

    def open_run(self) -> Run | None:
        return self.run if self.run.outcome == "running" else None

    @cached_property
    def _misleading(self) -> list[str]:
        return misleading_urls(self.run, self.view)

    def ending(self) -> Ending | None:
        ending = self._own_ending()
        if not (ending and self._misleading):
            return ending
        cause = f"{self._misleading[0]} had changed, though its site said that it had not."
        skips_pages = self.view.info and DELTAFETCH in self.view.info.unshared
        if self.run.stop_asked or self._is_overtime or skips_pages:
            detail = f"{ending.detail if self._is_overtime else ''} {cause} Its items may be stale."
            return Ending("stopped" if self.run.stop_asked else "failed", detail.lstrip())
        return Ending("queued", cause)

    def _own_ending(self) -> Ending | None:
        run, staying, is_shared = self.run, self._staying, self.run.workers > 1
        if any(slot.is_live for slot in self.slots):
            return None
        if self._is_overtime and not run.stop_asked:
            detail = f"It reached its time limit of {duration_text(run.time_allowed or 0)}."
            return Ending("failed", detail, can_resume=is_shared)
        if self.view.counts.refusal:
            return self._as_refused()
        if finished := [slot for slot in staying if slot.status.state == "finished"]:
            return self._as_finished(next(filter(None, (s.status.reason for s in finished)), None))
        if run.stop_asked or (staying and not self.vacated and not staying[0].has_died):
            return Ending("stopped", can_resume=is_shared)
        keeps_dying = self._false_starts > FALSE_STARTS_PER_WORKER * run.workers
        if keeps_dying or (staying and not is_shared):
            detail = "Its workers kept dying before their first page."
            detail = describe_deaths(self.slots) if self.slots else detail
            return Ending("failed", detail, may_retry=True, can_resume=is_shared)
        if not staying and is_stranded(self.view.snapshot, run):
            detail = f"Its workers are gone, and no host can still run release {run.release}."
            return Ending("failed", detail, may_retry=True)
        return None

    def _as_refused(self) -> Ending:
        counts = self.view.counts
        if not counts.runs_alone:
            return Ending("failed", counts.refusal)
        if self.run.stop_asked:
            return Ending("stopped")
        if self.run.resumes:  # Its earlier items have been written.
            return Ending("failed", f"It can't be resumed, so run it again. {counts.refusal}")
        return Ending("queued", counts.refusal)

    def _as_finished(self, close_reason: str | None) -> Ending:
        counts, is_shared = self.view.counts, self.run.workers > 1
        own, reason = counts.by_workers, counts.close_reason or close_reason
        needs_a_page = bool(counts.failed or own.failed or not self.view.items_total)
        ending = verdict(counts, reason, needs_a_page=needs_a_page)
        can_resume = is_shared or (reason is None and ending is not START_RAISED)
        lacks_seeds = counts.seeds is not None and not (counts.finished or own.pages)
        if ending is NOTHING_SUCCEEDED and lacks_seeds:
            ending = replace(
                ending, detail=f"{ending.detail} It takes start URLs from --url or --file."
            )
        elif ending.outcome == "page limit" and is_shared and not counts.remaining:
            ending = Ending("done")
        if ending.outcome == "done" and self.run.replay and self.run.replay.page_limit:
            ending = replace(ending, outcome="page limit")  # Its pages end where that run did.
        return replace(ending, can_resume=can_resume)

    def after(self, run: Run, ending: Ending) -> Run:
        view = self.view
        if ending.outcome == "queued":
            again = replace(self.run, outcome="queued", time_used=self._time_used)
            again = replace(again, pages=None, items=None, failed=None, remaining=None)
            if self._misleading and run.trust:
                trust = misled(run.trust, self._misleading, view)
                return replace(again, trust=trust, detail=run.detail)
            # It could not be shared after all.
            return replace(again, workers=1, began_again=True, why_alone=run.detail)
        run = replace(run, resumes=False, time_used=self._time_used)
        is_lossy = run.ended_well and view.counts.open_pipelines
        has_tries = run.has_retries_left or self._is_owed_a_browser
        if has_tries and view.info and DELTAFETCH in view.info.unshared:
            run = replace(run, detail=f"{run.detail} {_NOT_RETRIED}") if ending.may_retry else run
        elif has_tries and (ending.may_retry or is_lossy):
            return replace(
                run,
                outcome="queued",
                detail=rows_lost(view.may_lack_rows) if is_lossy else run.detail,
                avoided=sorted({*run.avoided, *run.placement}),
                ended_at=view.snapshot.now,
                checks=[],
                built_in=[],
                may_lack_rows=[],
            )
        return replace(run, ended_at=self._last_alive)

    def clean_up(self, run: Run) -> None:
        crawl, fleet = self.view.crawl, self.view.crawl.fleet
        self._put_down([slot for slot in self.slots if slot.has_died or self._is_overtime])
        note_lies(self.view)
        if run.workers < self.run.workers:
            if self.view.counts.finished:  # So that later runs give no pipeline its items twice.
                fleet.store.spiders.save_why_alone(
                    run.spider, self.view.release, run.why_alone or ""
                )
        elif run.is_going:
            fleet.listener.warn(f"Run {run.id} of {run.spider} is retried. {run.detail}")
        else:
            fleet.store.runs.forget_deliveries(crawl.id)
            if not (run.can_resume and (run.failed or run.remaining)):
                crawl.records.drop_frontier()

    # Its workers

    def place(self) -> list[Change]:
        run, view, staying, gone = self.run, self.view, self._staying, self.vacated
        if self.ending():
            return []
        if self._is_overtime:
            self._end_overtime()
            return []
        if self.free is None or run.stop_asked:
            return []
        is_ending = any(slot.status.state == "finished" for slot in staying)
        missing = 0 if is_ending else run.workers - len(staying)
        taken = self.free.take(self.free.hosts_for(run), missing)
        if not (taken or staying):
            self.free.explain_wait(run)
        store = view.crawl.fleet.store
        if not (taken or gone):
            if run.time_allowed and view.started_workers and not run.running_since:
                store.runs.save(self._clocked())  # In case it freezes before its first heartbeat.
            return []
        placement = dict.fromkeys(run.placement, 0) | (Counter(s.host for s in staying) + taken)
        placed = replace(self._clocked(), placement=placement, false_starts=self._false_starts)
        if not store.runs.save(placed):
            return []  # It was told to stop meanwhile.
        for slot in gone:
            store.slots.leave(view.crawl.id, slot.host, [slot.job])
        self._put_down(gone)
        view = replace(view, desired=replace(view.desired, workers=placement))
        hosts = (view.snapshot.answering[name] for name in taken)
        changes = (refill(view, host, self.slots, gone, view.release) for host in hosts)
        return [
            replace(change, start=[replace(s, time_left=self._time_left) for s in change.start])
            for change in changes
        ]

    def _put_down(self, slots: list[Slot]) -> None:
        """A job that is given up for lost must not go on, should it thaw or its host come back."""
        for slot in slots:
            job = slot.record
            if slot.status.state == "lost" and job and not job.ended and job.stop not in _FINAL:
                self._kill(slot)
        self.view.crawl.hand_back([slot.job for slot in slots])

    def _kill(self, slot: Slot) -> None:
        fleet = self.view.crawl.fleet
        fleet.store.jobs.mark_stop(slot.job, "kill" if slot.heartbeat else "withdrawn")
        with suppress(HostError):
            if slot.host in self.view.snapshot.answering:
                fleet.apis[slot.host].cancel(slot.job, "KILL")


def attempts(
    snapshot: Snapshot, runs: Iterable[Run], lock: Lock, free: FreeSlots | None
) -> Iterator[Finite]:
    """Those that are running, and then a new one for each queued run while slots are `free`.

    Each must have taken its slots before the next is asked for.
    """
    store = snapshot.fleet.store
    for run in in_turn(runs):
        if run.outcome == "running":
            if view := _intact(snapshot, run):
                yield Finite(view, run, free)
        elif run.stop_asked:
            store.runs.save(replace(run, outcome="stopped", ended_at=snapshot.now))
        elif free and (begun := _admitted(snapshot, run, free)):
            require_lock(lock)
            yield Finite(look(_prepared(snapshot, run, begun), snapshot), begun, free)


def _intact(snapshot: Snapshot, run: Run) -> CrawlView | None:
    """None if Redis has lost some of it, and it is given up."""
    view = view_of_run(snapshot, run)
    if has_lost_results(view):
        give_up_attempt(snapshot.fleet, run, may_retry=True)
        return None
    if not run.stop_asked:
        return view
    for job in (slot.record for slot in view.slots if slot.is_live):
        if job and not (job.stop or job.ended):  # It was scheduled just as `stop` was looking.
            snapshot.fleet.store.jobs.mark_stop(job.id, "close")
    return view_of_run(snapshot, run)  # One that no host lists has now ended.


def _admitted(snapshot: Snapshot, run: Run, free: FreeSlots) -> Run | None:
    """The run as it is once it has begun, if it can begin now. It is saved with its first slot."""
    fleet, release = snapshot.fleet, snapshot.release
    if not (release and run.spider in release.spiders):
        try:  # The project was undeployed, or a release came that can't run it.
            fleet.release_with(run.spider)
        except FleetError as error:
            failed = replace(run, outcome="failed", detail=error.cause, ended_at=snapshot.now)
            fleet.store.runs.save(failed)
        return None
    if not free.has_any_on(free.hosts_for(run)):
        free.explain_wait(run)
        return None
    begun = replace(
        run,
        outcome="running",
        detail=None,
        release=release.name,
        attempts=run.attempts + (not run.resumes),
        placement={},
        false_starts=0,
        time_allowed=run.time_limit or fleet.inventory.spider(run.spider).time_limit,
        time_used=0 if run.resumes else run.time_used,
        running_since=None,
        started_at=run.started_at or snapshot.now,
        ended_at=None,
    )
    return with_trust(fleet, begun)


def _prepared(snapshot: Snapshot, before: Run, run: Run) -> Crawl:
    """Safe to repeat, as no job works for the attempt until the run has been saved."""
    fleet, crawl = snapshot.fleet, Crawl.of_run(snapshot.fleet, run)
    if run.resumes:
        fleet.store.slots.forget(crawl.id, before.placement)
        crawl.records.reopen_run()
    else:
        if before.attempts:
            Crawl.of_run(fleet, before).delete()
        if crawl.records.measure().finished or crawl.records.lease_deadlines():
            # Redis has lost the record of its having begun.
            replace(crawl, run=replace(run, placement=dict.fromkeys(fleet.apis, 0))).delete()
        fleet.store.runs.copy_seeds(run.crawl_of(SEEDS_ATTEMPT), crawl.id)
        crawl.records.use_dupefilter(wanted_dupefilter(crawl.config))
    copy_rules(crawl)
    keep_pages_for(crawl, run, is_new=not run.resumes)
    crawl.records.end_when(done=True, more_pages=run.max_pages)
    return crawl
