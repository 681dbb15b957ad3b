"""Every check, with its code and where it is shown. `doctor` shows them all.

A check is a function that yields what it finds. Its docstring is its line in the manual.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from enum import Flag, auto
from functools import cache
from typing import TypeVar

from fleet.context import Context
from fleet.crawls.view import CrawlView
from fleet.errors import UsageError
from fleet.findings import crawl, hosts, keys, losses, project, redis, storage
from fleet.findings.evidence import Evidence, Findings
from fleet.results import Finding
from fleet.runs.report import recorded_findings


class Shown(Flag):
    DOCTOR = auto()  # And nowhere else.
    STATUS = auto()  # Of a lasting crawl, also in the dashboard.
    WAIT = auto()  # Of a lasting crawl, once the wait is over.
    AT_ONCE = auto()  # By any command that waits, as soon as it sees it.
    RUNNING = auto()  # Of a run that goes on, wherever that is shown.
    RECORD = auto()  # Kept with a run that has ended. Only `doctor` shows the notes among them.
    ALERT = auto()  # By a supervisor, once. `supervisor/alerts.py` says when that is news.
    RUN = auto()  # And `try`, as they begin, of the spider's lasting crawl.
    START = auto()
    REFUSED = auto()  # By `start` and `restart`, before they change anything.
    REFUSED_UNLESS_FRESH = auto()
    DEPLOY = auto()  # And `rollback`.
    THROTTLE = auto()
    EXCLUDE = auto()
    ITEMS = auto()
    SCHEDULES = auto()  # And the supervisor.


T = TypeVar("T")
Table = Sequence[tuple[str, Callable[[T], Findings], Shown]]

_LIVE = Shown.STATUS | Shown.RUNNING
_ENDED = Shown.STATUS | Shown.WAIT | Shown.RECORD
_ALWAYS = _LIVE | _ENDED
_LASTING = Shown.STATUS | Shown.START

CRAWL: Table[CrawlView] = (
    ("scheduler-not-shared", losses.unshared_scheduler, _ALWAYS | Shown.START),
    ("dupefilter-not-shared", losses.unshared_dupefilter, Shown.DOCTOR),
    ("guarantee-off", losses.guarantees_off, _ALWAYS | Shown.START),
    ("guarantee-off", losses.plain_workers, _ALWAYS | Shown.START | Shown.AT_ONCE),
    ("guarantee-off", losses.failed_self_tests, _ALWAYS | Shown.START),
    ("unclaimed", losses.unclaimed_results, _ALWAYS),
    ("pages-raised", losses.pages_that_raised, _ALWAYS),
    ("cookies-lost", losses.lost_cookies, _ALWAYS),
    ("closed-early", losses.close_reasons, _ALWAYS),
    ("redirected", losses.common_redirects, _ALWAYS),
    ("links-dropped", losses.drops_of_tiny_crawl, _ENDED),
    ("slow-rule", losses.abandoned_rules, _ALWAYS),
    ("may-lack-rows", losses.rows_of_dead_workers, _ALWAYS),
    ("items-not-kept", losses.items_not_kept, _ALWAYS | Shown.START),
    ("items-refused", losses.refused_items, _ALWAYS),
    ("empty-field", losses.empty_fields, _LIVE | Shown.ALERT),
    ("output-off", losses.outputs_off, _ALWAYS | Shown.START),
    ("pipelines-off", losses.pipelines_off, Shown.RUNNING | Shown.RECORD),
    ("component-off", losses.components_off, Shown.RECORD),
    ("resting", crawl.rests, _LIVE | Shown.WAIT | Shown.AT_ONCE | Shown.ALERT),
    ("retry-after", crawl.paused_sites, _LIVE),
    ("download-delay", crawl.limited_by_delay, Shown.RUNNING | Shown.RECORD),
    ("stalled", crawl.stalled, _LIVE | Shown.ALERT),
    ("waiting", crawl.waiting_workers, _LIVE),
    ("no-workers", crawl.crashed_workers, Shown.STATUS),
    ("no-workers", crawl.reached_limit, Shown.STATUS),
    ("no-workers", crawl.unattended_work, Shown.DOCTOR),
    ("orphan", crawl.orphans, _LIVE),
    ("older-code", crawl.older_code, _LASTING | Shown.DEPLOY),
    ("other-version", crawl.other_worker_code, Shown.EXCLUDE),
    ("older-secrets", crawl.older_secrets, _LASTING | Shown.DEPLOY),
    ("older-settings", crawl.older_limits, _LASTING | Shown.THROTTLE),
    ("older-settings", crawl.started_without_keep_items, _LASTING | Shown.WAIT),
    ("wrong-type", keys.wrong_types, _LIVE),
    ("unfinished-stop", keys.unfinished_stop, Shown.STATUS),
    ("dupefilter-needs-runtime", keys.dupefilter_without_runtime, Shown.STATUS | Shown.REFUSED),
    ("dupefilter-shared", keys.shared_dupefilter, Shown.REFUSED),
    ("dupefilter-changed", keys.changed_dupefilter, Shown.STATUS | Shown.REFUSED_UNLESS_FRESH),
    ("dupefilter-full", keys.full_dupefilter, _LIVE | Shown.RECORD | Shown.START),
    ("per-host", project.kept_by_each_host, Shown.DOCTOR),
    ("per-worker", project.kept_by_each_worker, Shown.DOCTOR),
    # These may ask Redis for more than the view has, so they must stay out of the control loop.
    ("wrong-type", keys.unusable_types, Shown.DOCTOR),
    ("others-data", keys.others_data, Shown.STATUS | Shown.ITEMS),
    ("stale-dupefilter", keys.stale_dupefilter, Shown.DOCTOR),
    ("rules-in-force", crawl.rules_in_force, Shown.RUN | Shown.START),
    ("unenforceable", project.unenforceable_rules, Shown.REFUSED),
)
INVENTORY: Table[Context] = (
    ("unknown-spider", project.tables_without_a_spider, Shown.START | Shown.DEPLOY),
    ("unknown-spider", project.schedules_without_a_spider, Shown.SCHEDULES),
    ("missing-extra", project.outputs_without_a_library, Shown.SCHEDULES),
)
# The rest need `doctor`'s evidence. Only these first ones can do without Redis.
HOSTS: Table[Evidence] = (
    ("host-unreachable", hosts.unreachable, Shown.DOCTOR),
    ("host-open", hosts.open_hosts, Shown.DOCTOR),
    ("release-drift", hosts.release_drift, Shown.DOCTOR),
    ("no-release", hosts.deployed_without_fleet, Shown.DOCTOR),
    ("slots-full", hosts.full_slots, Shown.DOCTOR),
    ("worker-redis", hosts.silent_workers, Shown.DOCTOR),
    ("worker-redis", hosts.redis_on_loopback, Shown.DOCTOR),
    ("cannot-start", hosts.failed_probes, Shown.DOCTOR),
    ("no-browser", hosts.missing_browser, Shown.DOCTOR),
    ("versions-bad", hosts.unusable_versions, Shown.DOCTOR),
    ("versions-untested", hosts.untested_versions, Shown.DOCTOR),
    ("versions-differ", hosts.differing_versions, Shown.DOCTOR),
    ("requirements", project.unmet_requirements, Shown.DOCTOR),
    ("redis-unreachable", redis.unreachable, Shown.DOCTOR),
)
REDIS: Table[Evidence] = (
    ("other-environment", redis.other_environment, Shown.DOCTOR),
    ("redis-open", redis.open_redis, Shown.DOCTOR),
    ("redis-unfit", redis.undeclared_keys, Shown.DOCTOR),
    ("redis-failover", redis.one_way_in, Shown.DOCTOR),
    ("storage", storage.unusable, Shown.DOCTOR),
    ("storage-moved", storage.left_behind, Shown.DOCTOR),
)
EACH_MASTER: Table[Evidence] = (
    ("redis-unfit", redis.unfit_server, Shown.DOCTOR),
    ("redis-eviction", redis.eviction, Shown.DOCTOR),
    ("redis-memory", redis.memory, Shown.DOCTOR),
    ("redis-persistence", redis.persistence, Shown.DOCTOR),
    ("redis-failover", redis.no_replica, Shown.DOCTOR),
)
ALL_CRAWLS: Table[Evidence] = (
    ("scheduler-not-shared", project.unshared_settings, Shown.DOCTOR),
    ("no-workers", crawl.abandoned_runs, Shown.DOCTOR),
    ("broken-runs", crawl.broken_runs, Shown.DOCTOR),
    ("orphan", crawl.orphans_of_ended_runs, Shown.DOCTOR),
    ("stray-seeds", keys.stray_seeds, Shown.DOCTOR),
    ("stray-seeds", keys.seeds_in_another_database, Shown.DOCTOR),
)


def of_crawl(view: CrawlView, where: Shown) -> list[Finding]:
    return _found(view.crawl.fleet, _of_crawls(where), view, f"spider {view.name}")


@cache
def _of_crawls(where: Shown) -> Table[CrawlView]:
    return _shown(CRAWL, where)


def _shown(table: Table[T], where: Shown) -> Table[T]:
    return [row for row in table if where is Shown.DOCTOR or where & row[2]]


def of_inventory(fleet: Context, where: Shown) -> list[Finding]:
    return _found(fleet, _shown(INVENTORY, where), fleet, "inventory")


def of_everything(evidence: Evidence) -> Findings:
    fleet = evidence.fleet
    for row in HOSTS:
        with evidence.skipping("Some of the hosts' state"):
            yield from _found(fleet, [row], evidence, "hosts")
    if evidence.snapshot.redis_error:
        return
    for row in REDIS:
        with evidence.skipping("Redis's settings"):
            yield from _found(fleet, [row], evidence, "redis")
    for subject, info in evidence.masters.items():
        yield from _found(fleet, EACH_MASTER, replace(evidence, redis_info=info), subject)
    with evidence.skipping("The crawls"):
        for view in evidence.crawls:
            if view.name in evidence.examined:
                yield from of_crawl(view, Shown.DOCTOR)
        for view in evidence.running:
            yield from of_crawl(view, Shown.RUNNING | Shown.RECORD | Shown.EXCLUDE)
        for run in evidence.latest_runs:
            yield from recorded_findings(run)
        yield from of_inventory(fleet, Shown.DOCTOR)
        yield from _found(fleet, ALL_CRAWLS, evidence, "project")


def _found(fleet: Context, table: Table[T], given: T, subject: str) -> list[Finding]:
    redact = fleet.inventory.redact
    return [
        Finding(f.severity, f.check or code, f.subject or subject, redact(f.cause), redact(f.fix))
        for code, check, _ in table
        for f in check(given)
    ]


def warn_of(fleet: Context, warnings: Iterable[Finding | str], spider: str | None = None) -> None:
    for warning in warnings:
        fleet.listener.warn(f"{spider}: {warning}" if spider else str(warning))


def warn_of_crawl(view: CrawlView, where: Shown) -> None:
    warn_of(view.crawl.fleet, of_crawl(view, where), view.name)


def refuse_unfit(view: CrawlView, *, fresh: bool) -> None:
    where = Shown.REFUSED if fresh else Shown.REFUSED | Shown.REFUSED_UNLESS_FRESH
    for finding in of_crawl(view, where):
        raise UsageError(f"{finding.cause} Nothing was changed.", finding.fix)
