"""How a run's current attempt stands, going by its jobs and its counts. Nothing is changed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from fleet.crawls.outputs import outputs_lacking_rows, rows_lost
from fleet.crawls.watcher import START_RAISED, TOO_MANY_ERRORS
from fleet.jobs.slots import STALLS_BEFORE_REPLACING, Slot, slots_of, status_of
from fleet.jobs.status import JobStatus, status_in_log, status_of_unlisted
from fleet.runs.crawl import RunCrawl
from fleet.runs.figures import with_counts, with_findings
from fleet.scrapyd import HostError
from fleet.store.crawl.records import START_ERRORS, Counts
from fleet.store.project.runs import Run, RunOutcome
from fleet.store.project.spiders import DELTAFETCH

# A job stays listed for as long as a process that it started, such as a browser.
_EXIT_SECONDS = 3
# Several of Scrapyd's polls, and a slow import.
_UNHEARD_SECONDS = 20
_FALSE_STARTS_PER_WORKER = 2
_NOT_RETRIED = "It is not retried, as scrapy-deltafetch would skip the pages that it has had."


@dataclass(frozen=True)
class RunJob:
    slot: Slot
    status: JobStatus

    @property
    def is_live(self) -> bool:
        return self.status.state in ("pending", "running", "unknown")

    @property
    def has_died(self) -> bool:
        return self.status.state in ("crashed", "lost")

    @property
    def never_began(self) -> bool:
        """Its host refused it or went down first, or whoever was scheduling it died."""
        if (record := self.slot.record) is None:
            return False
        return record.stop == "withdrawn" or (self.status.state == "lost" and not record.heartbeat)

    @property
    def pages(self) -> int:
        record = self.slot.record
        return record.heartbeat.pages if record and record.heartbeat else 0


@dataclass(frozen=True)
class Ending:
    """With `can_resume`, a later job can go on with this attempt's queue and leave no gap."""

    outcome: RunOutcome
    detail: str | None = None
    may_retry: bool = False
    can_resume: bool = False
    runs_alone: bool = False


def jobs_of(crawl: RunCrawl) -> list[RunJob]:
    slots = slots_of(crawl, crawl.run.placement)
    return [RunJob(slot, _told_by_log(crawl, slot, _status(crawl, slot))) for slot in slots]


def vacated(run: Run, jobs: Sequence[RunJob], counts: Counts) -> list[RunJob]:
    """The jobs that others are to replace. A lone worker's queue dies with it, so none can."""
    if run.workers == 1:
        return [job for job in jobs if job.never_began]
    has_more = not _is_complete(counts)
    return [job for job in jobs if job.has_died or (has_more and job.status.state == "finished")]


def ending_of(run: Run, jobs: Sequence[RunJob], counts: Counts, items: int) -> Ending | None:
    """None while it goes on."""
    if any(job.is_live for job in jobs):
        return None
    is_shared, replaced = run.workers > 1, vacated(run, jobs, counts)
    others = [job for job in jobs if job not in replaced]
    if counts.refusal:
        return _as_refused(run, counts)
    if finished := [job for job in others if job.status.state == "finished"]:
        return _as_finished(run, finished, counts, items)
    if run.stop_asked or (others and not replaced and not others[0].has_died):
        return Ending("stopped", can_resume=is_shared)
    false_starts = run.false_starts + sum(not job.pages for job in replaced)
    if (others and not is_shared) or false_starts > _FALSE_STARTS_PER_WORKER * run.workers:
        return Ending("failed", _cause_of_death(jobs), may_retry=True, can_resume=is_shared)
    return None


def ended(crawl: RunCrawl, jobs: list[RunJob], ending: Ending) -> Run:
    """The run's record after its attempt has ended so. It may be queued again."""
    run, records = crawl.run, [job.slot.record for job in jobs if job.slot.record]
    detail = ending.detail and crawl.fleet.inventory.redact(ending.detail)
    if ending.runs_alone:
        again = replace(run, outcome="queued", workers=1, why_alone=detail, began_again=True)
        return replace(again, pages=None, items=None, failed=None, remaining=None)
    is_lossy = ending.outcome in ("done", "page limit") and bool(crawl.counts.open_pipelines)
    has_retries = run.has_retries_left
    if has_retries and crawl.info and DELTAFETCH in crawl.info.unshared:
        has_retries, detail = False, f"{detail} {_NOT_RETRIED}" if ending.may_retry else detail
    if (retries := has_retries and (ending.may_retry or is_lossy)) and is_lossy:
        detail = rows_lost(outputs_lacking_rows(crawl))
    last_heard = [record.seen_at for record in records if record.seen_at]
    last_heard += [job.slot.since for job in jobs if not job.slot.record]  # It has expired.
    return replace(
        with_findings(
            replace(run, outcome="queued" if retries else ending.outcome), crawl, records
        ),
        detail=detail,
        can_resume=ending.can_resume,
        resumes=False,
        avoided=sorted({*run.avoided, *run.placement}) if retries else run.avoided,
        ended_at=crawl.snapshot.now if retries else max(last_heard, default=crawl.snapshot.now),
    )


def as_it_stands(crawl: RunCrawl) -> Run:
    """The run's record, with what nobody has written into it yet."""
    jobs = jobs_of(crawl)
    ending = ending_of(crawl.run, jobs, crawl.counts, crawl.items_total or 0)
    return ended(crawl, jobs, ending) if ending else with_counts(crawl.run, crawl)


def _as_refused(run: Run, counts: Counts) -> Ending:
    if not counts.runs_alone:
        return Ending("failed", counts.refusal)
    if run.stop_asked:
        return Ending("stopped")
    if run.resumes:  # Its earlier items have been written.
        return Ending("failed", f"It can't be resumed, so run it again. {counts.refusal}")
    return Ending("queued", counts.refusal, runs_alone=True)


def _as_finished(run: Run, finished: Sequence[RunJob], counts: Counts, items: int) -> Ending:
    reason = counts.close_reason or next(filter(None, (j.status.reason for j in finished)), None)
    can_resume = run.workers > 1 or reason is None
    own = counts.by_workers  # Of a worker without the runtime.
    has_succeeded = counts.succeeded or own.have_succeeded
    if not has_succeeded and (counts.failed or own.failed or not items):
        lacks_seeds = counts.seeds is not None and not (counts.finished or own.pages)
        detail = "No page succeeded." + " It takes start URLs from --url or --file." * lacks_seeds
        return Ending("failed", detail, may_retry=True, can_resume=can_resume)
    if counts.counters.get(START_ERRORS):
        return Ending("failed", START_RAISED, may_retry=True, can_resume=run.workers > 1)
    if reason == "closespider_errorcount":
        return Ending("failed", TOO_MANY_ERRORS, can_resume=can_resume)
    if reason == "page_limit":
        is_whole = run.workers > 1 and not counts.remaining
        return Ending("done" if is_whole else "page limit", can_resume=can_resume)
    early = reason and f"The spider closed early, with the reason '{reason}'."
    return Ending("done", early, can_resume=can_resume)


def _is_complete(counts: Counts) -> bool:
    is_cut_short = counts.close_reason or counts.refusal or counts.at_page_limit
    return bool(is_cut_short) or not counts.remaining


def _cause_of_death(jobs: Sequence[RunJob]) -> str:
    if not jobs:
        return "Its workers kept dying before their first page."
    last = max(jobs, key=lambda job: job.slot.since)
    fate = "was lost" if last.status.state == "lost" else "crashed"
    return f"Its worker on {last.slot.host} {fate}. {last.status.reason or ''}".rstrip()


def _status(crawl: RunCrawl, slot: Slot) -> JobStatus:
    snapshot, record = crawl.snapshot, slot.record
    silent = record.silent_seconds or 0 if record else 0
    if slot.since >= snapshot.began:
        return JobStatus("pending")
    if record and record.ended and silent > _EXIT_SECONDS:
        return status_of_unlisted(record, host_answered=True, just_scheduled=False)
    status = status_of(slot, snapshot, watched=[slot.job])
    if status.state == "running" and silent > crawl.config.stall_after * STALLS_BEFORE_REPLACING:
        return JobStatus("lost", f"It has sent no heartbeat for {silent:.0f} s.")
    if status.state == "unknown" and snapshot.now - slot.since > _UNHEARD_SECONDS:
        return JobStatus("lost", status.reason)
    return status


def _told_by_log(crawl: RunCrawl, slot: Slot, status: JobStatus) -> JobStatus:
    """Only for a better reason: without its last heartbeat, a job's counts may not be whole."""
    if status.state == "crashed" and status.ask_log and slot.host in crawl.snapshot.answering:
        with suppress(HostError):
            tail = crawl.fleet.apis[slot.host].log_tail(crawl.name, slot.job)
            if (told := status_in_log(tail or "", status)).state == "crashed":
                return told
    return status
