"""Checks of one spider's crawl."""

from dataclasses import dataclass

from fleet.operations.doctor.evidence import Evidence
from fleet.operations.doctor.finding import Finding, Findings, Severity, problem_if
from fleet.operations.doctor.software import USE_SHARED_DUPEFILTER
from fleet.operations.dupefilters import Concern, dupefilter_concerns, shared_key
from fleet.operations.keys import keys_for
from fleet.operations.survey import Worker
from fleet.operations.verdict import State, verdict
from fleet.operations.warnings import unused_tables
from fleet.store.crawl.records import Counts
from fleet.store.project.spiders import Keys, SpiderInfo

USE_SHARED_SCHEDULER = 'Set SCHEDULER = "scrapy_redis.scheduler.Scheduler".'
_COLLECTIONS = ("none", "list", "set", "zset")


@dataclass(frozen=True)
class CrawlView:
    """`types` are those that Redis has for the keys. Without a profile, `keys` are guesses."""

    spider: str
    profile: SpiderInfo | None
    keys: Keys
    counts: Counts
    types: dict[str | None, str]
    workers: list[Worker]
    state: State
    dupefilter_concerns: list[Concern]

    def finding(self, severity: Severity, check: str, cause: str, fix: str) -> Finding:
        return Finding(severity, check, f"spider {self.spider}", cause, fix)


def view_crawl(evidence: Evidence, name: str, profiles: dict[str, SpiderInfo]) -> CrawlView:
    fleet, survey = evidence.fleet, evidence.survey
    spider, profile = fleet.inventory.spider(name), profiles.get(name)
    crawl = fleet.store.crawl(name, keys_for(spider, profile))
    keys, counts = crawl.keys, crawl.measure()
    named = filter(None, (keys.start, keys.queue, keys.dupefilter))
    types: dict[str | None, str] = {key: type_of(evidence, key) for key in named}
    workers = survey.workers_of(name)
    state = verdict(counts, profile, workers, spider.stall_after)
    # Only fleet's workers are heard from on a host that was not asked, or did not answer.
    all_asked = not fleet.narrowed and not any(view.error for view in survey.hosts.values())
    is_known = workers or evidence.release or all_asked
    state = state if is_known else "unknown"
    concerns = list(dupefilter_concerns(spider, profile, counts, is_running=bool(workers)))
    concerns += filter(None, [shared_key(fleet.inventory, spider, profile, profiles)])
    return CrawlView(name, profile, keys, counts, types, workers, state, concerns)


def type_of(evidence: Evidence, key: str | bytes) -> str:
    kind = evidence.fleet.store.client.type(key)
    return kind.decode() if isinstance(kind, bytes) else str(kind)


def tables_without_a_spider(evidence: Evidence) -> Findings:
    if evidence.release:
        for warning in unused_tables(evidence.fleet.inventory, evidence.release):
            fix = "Correct its name, remove it, or deploy that spider."
            yield Finding("warning", "unknown-spider", "inventory", warning, fix)


def wrong_types(crawl: CrawlView) -> Findings:
    keys = crawl.keys
    wrong = {w.key: (w.found, w.expected) for w in crawl.counts.wrong_types}
    for key in (keys.start, keys.queue):
        if key and crawl.profile is None and crawl.types[key] not in _COLLECTIONS:
            wrong.setdefault(key, (crawl.types[key], "list, set or zset"))
    for key, (found, expected) in wrong.items():
        yield crawl.finding(
            "problem",
            "wrong-type",
            f"The key {key} is a {found}, and the spider needs a {expected} there.",
            "Rename or delete that key, or change the spider's settings to match it.",
        )


def not_shared(crawl: CrawlView) -> Findings:
    profile = crawl.profile
    if profile is None:
        return
    if crawl.keys.queue is None:
        cause = "It has no queue in Redis, so each worker crawls alone and repeats the others."
        yield crawl.finding("problem", "scheduler-not-shared", cause, USE_SHARED_SCHEDULER)
    elif crawl.keys.dupefilter is None:
        cause = "It has no dupefilter in Redis, so workers fetch pages that others have fetched."
        yield crawl.finding("problem", "dupefilter-not-shared", cause, USE_SHARED_DUPEFILTER)
    else:
        for warning in profile.warnings:
            fix = "Use fleet's runtime and Scrapy-Redis's own classes, if you need that guarantee."
            yield crawl.finding("warning", "guarantee-off", warning, fix)


def stale_dupefilter(crawl: CrawlView) -> Findings:
    counts = crawl.counts
    # A worker that holds no leases may have requests in flight that Redis doesn't know of.
    busy = any(worker.heartbeat and worker.heartbeat.in_flight for worker in crawl.workers)
    busy = busy or (bool(crawl.workers) and counts.is_anyone_busy)
    if busy or counts.queue != 0 or counts.in_flight or counts.wrong_types:
        return
    if counts.has_dupefilter and counts.dupefilter_shape.kind != "expiring":
        remembered = f"{counts.dupefilter:,}" if counts.dupefilter else "earlier"
        yield crawl.finding(
            "warning",
            "stale-dupefilter",
            f"Its queue is empty, and {crawl.keys.dupefilter} still holds {remembered} request(s). "
            "A seed is fetched, but links that were seen before are dropped.",
            f"To crawl them again, run `fleet start {crawl.spider} --fresh` with the seeds.",
        )


def unfit_dupefilter(crawl: CrawlView) -> Findings:
    for concern in crawl.dupefilter_concerns:
        severity = problem_if(concern.is_serious)
        yield crawl.finding(severity, concern.check, concern.cause, concern.fix)


def no_progress(crawl: CrawlView) -> Findings:
    counts, spider = crawl.counts, crawl.spider
    waiting = (counts.seeds or 0) + (counts.queue or 0) + counts.in_flight
    if crawl.state == "stalled":
        reasons = {
            w.heartbeat.waiting_for
            for w in crawl.workers
            if w.heartbeat and w.heartbeat.waiting_for
        }
        why = f" They are waiting: {'; '.join(sorted(reasons))}." if reasons else ""
        cause = f"It has work, but its workers make no progress.{why}"
        yield crawl.finding("problem", "stalled", cause, f"See `fleet logs {spider}`.")
    elif crawl.state == "paused" and waiting:
        why = "it has reached its --max-pages" if counts.at_page_limit else "it has no workers"
        cause = f"{waiting:,} seed(s) and request(s) wait, but {why}."
        yield crawl.finding("warning", "no-workers", cause, f"Run `fleet start {spider}`.")


def unfinished_stop(crawl: CrawlView) -> Findings:
    if crawl.counts.has_saved_frontier:
        yield crawl.finding(
            problem_if(not crawl.counts.queue),
            "unfinished-stop",
            "A stop was left unfinished, and may hold the only copy of the queue.",
            f"Run `fleet stop {crawl.spider}`.",
        )
