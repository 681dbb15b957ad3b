"""Gathering the evidence, and running every check that it allows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import redis
from redis import ResponseError

from fleet.context import Context
from fleet.crawls.view import view_of
from fleet.doctor import crawls, exposure, hosts, redis_server, seeds, software, unshared
from fleet.doctor.evidence import Evidence
from fleet.doctor.finding import Finding, Findings
from fleet.doctor.requirements import unmet_requirements
from fleet.doctor.source import is_ordinary_project, unshared_settings
from fleet.doctor.trials import find_stuck_jobs, heard_trials, probe_trials
from fleet.errors import Exit, FleetError, UsageError
from fleet.jobs.snapshot import take_snapshot
from fleet.results import Data
from fleet.store.client.routing import RoutedRedis

_HOST_CHECKS = (
    hosts.unreachable_hosts,
    hosts.release_drift,
    hosts.deployed_without_fleet,
    hosts.full_slots,
    hosts.silent_workers,
    hosts.orphaned_workers,
    hosts.older_workers,
    software.failed_trials,
    software.unsupported_versions,
    software.untested_versions,
    software.clashing_versions,
    software.differing_versions,
    exposure.redis_on_loopback,
    exposure.open_hosts,
)
_REDIS_CHECKS = (
    redis_server.unfit_server,
    redis_server.eviction,
    redis_server.memory,
    redis_server.failing_saves,
    redis_server.persistence,
    redis_server.no_replica,
)
_CRAWL_CHECKS = (
    crawls.wrong_types,
    crawls.not_shared,
    crawls.unenforceable,
    crawls.no_progress,
    crawls.stale_dupefilter,
    crawls.unfit_dupefilter,
    crawls.unfinished_stop,
    unshared.unshared_state,
)
_NAMED_SPIDERS = 3


@dataclass(frozen=True)
class Diagnosis(Data):
    """Problems come first. `versions` are those of each host whose versions are known."""

    problems: int
    warnings: int
    findings: list[Finding]
    unchecked: list[str]
    versions: dict[str, dict[str, str]]

    def exit(self, *, strict: bool) -> Exit:
        return Exit.FAILED if self.problems or (strict and self.warnings) else Exit.OK

    def check(self, *, strict: bool = False) -> Self:
        """Raise a FleetError for the first problem, or if `strict` for a warning too."""
        if self.exit(strict=strict):
            first = self.findings[0]
            raise FleetError(f"{first.subject}: {first.cause}", first.fix)
        return self


def doctor(fleet: Context, spider: str | None = None, *, probe: bool = True) -> Diagnosis:
    evidence = _gather(fleet, spider, probe=probe)
    findings: list[Finding] = []
    for check in _HOST_CHECKS:
        with _skipping(evidence, "Some of the hosts' state"):
            findings.extend(check(evidence))
    with _skipping(evidence, "The project's requirements"):
        findings.extend(unmet_requirements(evidence, probe=probe))
    if error := evidence.snapshot.redis_error:
        findings.append(
            Finding("problem", "redis-unreachable", "redis", error.cause, error.next_step)
        )
        evidence.unchecked.append("Redis's settings, the release and the crawls: they need Redis.")
    else:
        with _skipping(evidence, "Redis's settings"):
            findings.extend(_redis_findings(evidence))
        with _skipping(evidence, "The crawls"):
            findings.extend(_crawl_findings(evidence))

    redact = fleet.inventory.redact
    findings = [replace(finding, cause=redact(finding.cause)) for finding in findings]
    findings = sorted(dict.fromkeys(findings), key=lambda finding: finding.severity != "problem")
    problems = sum(finding.severity == "problem" for finding in findings)
    versions = {host: trial.versions for host, trial in evidence.trials.items() if trial.versions}
    return Diagnosis(problems, len(findings) - problems, findings, evidence.unchecked, versions)


def _gather(fleet: Context, spider: str | None, *, probe: bool) -> Evidence:
    evidence = Evidence(snapshot := take_snapshot(fleet, redis_optional=True), spider)
    evidence.unchecked += [f"The {part}. {e.cause}" for part, e in fleet.inventory.lacking.items()]
    if not snapshot.redis_error:
        with _skipping(evidence, "Redis's settings"):
            evidence.redis_info = dict(fleet.store.client.info())
        asked = [snapshot.require_spider(spider)] if spider else []
        evidence.spiders = sorted({*snapshot.spiders, *fleet.inventory.spiders, *asked})
    evidence.stuck_jobs = find_stuck_jobs(evidence)
    evidence.trials = heard_trials(evidence)
    if probe:
        with _skipping(evidence, "Whether a worker can start"):
            evidence.trials |= probe_trials(evidence)
            if snapshot.release:  # Probes have saved spider info.
                evidence.snapshot = replace(snapshot, infos=fleet.store.spiders.infos())
    heard = {host for host, trial in evidence.trials.items() if trial.versions}
    if unheard := [host.name for host in fleet.hosts if host.name not in heard]:
        evidence.unchecked.append(
            f"The versions on {', '.join(unheard)}: no worker or probe has reported from there."
        )
    return evidence


def _redis_findings(evidence: Evidence) -> Findings:
    client = evidence.fleet.store.client
    try:
        evidence.fleet.check_owner()
    except UsageError as error:
        yield Finding("problem", "other-environment", "redis", error.cause, error.next_step)
    yield from exposure.open_redis(evidence)
    yield from redis_server.undeclared_keys(evidence)
    yield from redis_server.one_way_in(evidence)
    if not (isinstance(client, RoutedRedis) and evidence.fleet.inventory.redis.cluster):
        yield from (finding for check in _REDIS_CHECKS for finding in check(evidence))
        return
    for (host, port), master in client.masters().items():
        subject = f"redis {host}:{port}"
        try:
            shard = replace(evidence, redis_info=master.info())
        except (redis.ConnectionError, redis.TimeoutError):
            yield Finding(
                "problem", "redis-unreachable", subject, "It does not answer.", "Start it."
            )
            continue
        yield from (replace(f, subject=subject) for check in _REDIS_CHECKS for f in check(shard))


def _crawl_findings(evidence: Evidence) -> Findings:
    every = [view_of(evidence.snapshot, name) for name in evidence.spiders]
    for crawl in every:
        if crawl.name in evidence.examined:
            yield from (finding for check in _CRAWL_CHECKS for finding in check(crawl))
    if not is_ordinary_project(evidence):
        yield from _unreported_findings(evidence)
    yield from crawls.abandoned_runs(evidence)
    yield from crawls.tables_without_a_spider(evidence)
    yield from seeds.seeds_in_another_database(evidence, every)
    yield from seeds.stray_seeds(evidence, every)


def _unreported_findings(evidence: Evidence) -> Findings:
    unreported = [name for name in evidence.examined if name not in evidence.snapshot.infos]
    # The settings file only hints at what a probe shows for certain.
    was_probed = any(trial.spider and trial.versions for trial in evidence.trials.values())
    if unreported == evidence.examined and not was_probed:
        yield from unshared_settings(evidence)
    if unreported:
        more = len(unreported) - _NAMED_SPIDERS
        names = ", ".join(unreported[:_NAMED_SPIDERS]) + (f" and {more} more" if more > 0 else "")
        how = " `fleet doctor SPIDER` probes one." * bool(
            evidence.snapshot.release and not evidence.spider
        )
        evidence.unchecked.append(f"The real keys of {names}: default names were assumed.{how}")


@contextmanager
def _skipping(evidence: Evidence, what: str) -> Iterator[None]:
    """A Redis that is full, read-only or restricted refuses some commands, and answers others."""
    try:
        yield
    except ResponseError as error:
        evidence.unchecked.append(f"{what}. {evidence.fleet.explain(error).cause}")
