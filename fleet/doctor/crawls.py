"""Checks of one spider's crawl."""

from fleet.control.controller import as_it_stands
from fleet.control.finite import Finite
from fleet.crawls.dupefilters import dupefilter_concerns, shared_key
from fleet.crawls.starting import begins_anew, unenforceable_rules
from fleet.crawls.view import CrawlView, view_of_run
from fleet.crawls.warnings import reasons_for_waiting, unused_tables
from fleet.doctor.evidence import Evidence
from fleet.doctor.finding import Finding, Findings, Severity, problem_if
from fleet.store.advice import USE_RUN, USE_SHARED_DUPEFILTER, USE_SHARED_SCHEDULER
from fleet.store.crawl.frontier import type_of

_COLLECTIONS = (None, "list", "set", "zset")


def tables_without_a_spider(evidence: Evidence) -> Findings:
    if evidence.snapshot.release:
        for warning in unused_tables(evidence.fleet.inventory, evidence.snapshot.release):
            fix = "Correct its name, remove it, or deploy that spider."
            yield Finding("warning", "unknown-spider", "inventory", warning, fix)


def abandoned_runs(evidence: Evidence) -> Findings:
    """A command that waits for a run, or a supervisor, replaces its workers at once."""
    for run in evidence.fleet.store.runs.going():
        if run.outcome == "running" and run.spider in evidence.examined:
            view = view_of_run(evidence.snapshot, run)
            policy = Finite(view, run)
            if (
                not any(slot.is_live for slot in policy.slots)
                and as_it_stands(policy, run).is_going
            ):
                cause = f"Run {run.id} has work left, but no workers."
                fix = f"Run `fleet wait --run {run.id}`, which replaces them, or a supervisor."
                yield _finding(view, "warning", "no-workers", cause, fix)


def wrong_types(view: CrawlView) -> Findings:
    keys = view.keys
    wrong = {w.key: (w.found, w.expected) for w in view.counts.wrong_types}
    for key in filter(None, () if view.info else (keys.start, keys.queue)):
        if (kind := type_of(view.crawl.fleet.store.client, key)) not in _COLLECTIONS:
            wrong.setdefault(key, (str(kind), "list, set or zset"))
    for key, (found, expected) in wrong.items():
        yield _finding(
            view,
            "problem",
            "wrong-type",
            f"The key {key} is a {found}, and the spider needs a {expected} there.",
            "Rename or delete that key, or change the spider's settings to match it.",
        )


def not_shared(view: CrawlView) -> Findings:
    info = view.info
    if info is None or view.is_only_for_runs:
        return
    if view.keys.queue is None:
        cause = "It has no queue in Redis, so each worker crawls alone and repeats the others."
        fix = USE_SHARED_SCHEDULER if view.keys.start else USE_RUN
        yield _finding(view, "problem", "scheduler-not-shared", cause, fix)
    elif view.keys.dupefilter is None:
        cause = "It has no dupefilter in Redis, so workers fetch pages that others have fetched."
        yield _finding(view, "problem", "dupefilter-not-shared", cause, USE_SHARED_DUPEFILTER)
    else:
        for warning in info.warnings:
            fix = "Use fleet's runtime and Scrapy-Redis's own classes, if you need that guarantee."
            if info.untrusted_scrapy:
                fix = f"Replace Scrapy {info.untrusted_scrapy} on the hosts that have it."
            yield _finding(view, "warning", "guarantee-off", warning, fix)


def unenforceable(view: CrawlView) -> Findings:
    if view.is_deployed and not view.is_only_for_runs:
        for cause, fix in dict(unenforceable_rules(view)).items():
            yield _finding(view, "problem", "unenforceable", cause, fix)


def stale_dupefilter(view: CrawlView) -> Findings:
    counts = view.counts
    # A worker that holds no leases may have requests in flight that Redis doesn't know of.
    busy = any(worker.heartbeat and worker.heartbeat.in_flight for worker in view.workers)
    busy = busy or (bool(view.workers) and counts.is_anyone_busy)
    if busy or counts.queue != 0 or counts.in_flight or counts.wrong_types:
        return
    is_kept = not begins_anew(view, None, has_seeds=True)
    if counts.has_dupefilter and counts.dupefilter_shape.kind != "expiring" and is_kept:
        remembered = f"{counts.dupefilter:,}" if counts.dupefilter else "earlier"
        yield _finding(
            view,
            "warning",
            "stale-dupefilter",
            f"Its queue is empty, and {view.keys.dupefilter} still holds {remembered} request(s). "
            "A seed is fetched, but links that were seen before are dropped.",
            f"To crawl them again, run `fleet start {view.name} --fresh` with the seeds.",
        )


def unfit_dupefilter(view: CrawlView) -> Findings:
    for concern in filter(None, (*dupefilter_concerns(view), shared_key(view))):
        severity = problem_if(concern.is_serious)
        yield _finding(view, severity, concern.check, concern.cause, concern.fix)


def no_progress(view: CrawlView) -> Findings:
    counts, spider = view.counts, view.name
    # Only fleet's workers are heard from on a host that was not asked, or did not answer.
    all_seen = view.snapshot.release or not (view.crawl.fleet.narrowed or view.snapshot.host_errors)
    if view.state() == "stalled":
        reasons = reasons_for_waiting(view.workers)
        why = f" They are waiting: {'; '.join(reasons)}." if reasons else ""
        cause = f"It has work, but its workers make no progress.{why}"
        yield _finding(view, "problem", "stalled", cause, f"See `fleet logs {spider}`.")
    elif view.state() == "paused" and all_seen and counts.remaining:
        limit = counts.close_limit.upper() if counts.close_limit else "its --max-pages"
        why = f"it has reached {limit}" if counts.at_limit else "it has no workers"
        cause = f"{counts.remaining:,} seed(s) and request(s) wait, but {why}."
        yield _finding(view, "warning", "no-workers", cause, f"Run `fleet start {spider}`.")


def unfinished_stop(view: CrawlView) -> Findings:
    if view.counts.has_saved_frontier:
        yield _finding(
            view,
            problem_if(not view.counts.queue),
            "unfinished-stop",
            "A stop was left unfinished, and may hold the only copy of the queue.",
            f"Run `fleet stop {view.name}`.",
        )


def _finding(view: CrawlView, severity: Severity, check: str, cause: str, fix: str) -> Finding:
    return Finding(severity, check, f"spider {view.name}", cause, fix)
