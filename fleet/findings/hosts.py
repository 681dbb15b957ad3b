"""Checks of the hosts: whether they answer, what they have, and whether a worker can start."""

import re
from collections import defaultdict
from ipaddress import ip_address
from urllib.parse import urlsplit

from fleet.fanout import fan_out
from fleet.findings.evidence import Evidence, Findings, problem, problem_if, warning
from fleet.jobs.launch import WorkerDiedError
from fleet.releases.guards import PROTECT_HOST, host_is_open
from fleet.scrapyd.errors import INSTALL_PKG_RESOURCES
from fleet.store.advice import (
    NEWEST_TESTED_SCRAPY,
    NO_BROWSER,
    OLDEST_SCRAPY,
    OLDEST_SCRAPY_REDIS,
    TO_GET_A_BROWSER,
    USE_SHARED_DUPEFILTER,
)

_SEE_SCRAPYD = "See Scrapyd's own output."
_MAKE_ROOM = "Stop a job (see `fleet jobs`), or raise max_proc in scrapyd.conf."
_COMPARED = {"python": "Python", "scrapy": "Scrapy", "scrapy-redis": "scrapy-redis"}
_NAMES = {**_COMPARED, "scrapyd": "Scrapyd"}
_OLDEST = {
    "python": "3.10",
    "scrapy": OLDEST_SCRAPY,
    "scrapy-redis": OLDEST_SCRAPY_REDIS,
    "scrapyd": "1.4.3",
}
# Combinations that fail as they are imported, so that no version is ever reported.
_IMPORT_FAILURES = {
    "_safe_chars": "This Scrapy needs an older w3lib. Upgrade Scrapy, or pip install 'w3lib<2.5'.",
    "pkg_resources": INSTALL_PKG_RESOURCES,
    "does not run on its Python": "Install the package on that host, or upgrade its Python.",
}


def unreachable(evidence: Evidence) -> Findings:
    """A host does not answer, or refuses the credentials. It is a problem."""
    for name, error in evidence.snapshot.host_errors.items():
        yield problem(error.cause, error.next_step or _SEE_SCRAPYD, f"host {name}")


def open_hosts(evidence: Evidence) -> Findings:
    """Scrapyd answers without credentials. It is a problem, except on loopback."""
    answering = evidence.snapshot.answering
    cause = "Scrapyd answers without credentials, so whoever reaches it can run code there."
    for name, is_open in fan_out(evidence.fleet, answering.values(), host_is_open).items():
        if is_open:
            is_remote = not is_loopback(answering[name].url)
            yield problem_if(is_remote, cause, PROTECT_HOST, f"host {name}")


def is_loopback(url: str) -> bool:
    name = urlsplit(url).hostname or ""
    try:
        return ip_address(name).is_loopback
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")


def release_drift(evidence: Evidence) -> Findings:
    """A host lacks the current release, or has it with other secrets. It is a problem."""
    snapshot, deploy = evidence.snapshot, "Run `fleet deploy`."
    latest = {name: snapshot.hosts[name].versions[-1:] for name in snapshot.answering}
    newest = max(latest.values(), default=[])
    for name, host in snapshot.answering.items():
        subject = f"host {name}"
        if snapshot.release:
            if error := snapshot.why_unfit(host, snapshot.release.name):
                yield problem(error.cause, error.next_step, subject)
        elif not latest[name]:
            cause = f"It does not have the project {evidence.fleet.inventory.project.name}."
            yield problem(cause, deploy, subject)
        elif latest[name] != newest and not snapshot.redis_error:
            cause = f"Its latest version is {latest[name][0]}, and another host's is {newest[0]}."
            yield problem(cause, deploy, subject)


def deployed_without_fleet(evidence: Evidence) -> Findings:
    """fleet did not deploy the project."""
    snapshot = evidence.snapshot
    is_deployed = any(view.versions for view in snapshot.hosts.values())
    if is_deployed and not (snapshot.release or snapshot.redis_error):
        yield warning(
            "Hosts have the project, but this Redis has no record that fleet deployed it.",
            "Run `fleet deploy`. Running jobs go on as they are.",
            "project",
        )


def full_slots(evidence: Evidence) -> Findings:
    """Jobs, or a probe, are still pending after 8 s. It is a problem if this project's are."""
    project = evidence.fleet.inventory.project.name
    for name, stuck in evidence.stuck_jobs.items():
        cause = f"{len(stuck)} job(s) stay pending, though none runs."
        fix = "Check poll_interval in scrapyd.conf, and Scrapyd's own output."
        if running := sum(job.state == "running" for job in evidence.snapshot.hosts[name].jobs):
            cause = f"Its slots are full: {running} job(s) run, and {len(stuck)} wait for one."
            fix = _MAKE_ROOM
        yield problem_if(any(job.project == project for job in stuck), cause, fix, f"host {name}")
    for name, report in evidence.reports.items():
        if report.error and report.error.summary == "slots full":
            cause = "Its slots are full, so a new worker would stay pending."
            yield warning(cause, _MAKE_ROOM, f"host {name}")


def silent_workers(evidence: Evidence) -> Findings:
    """A probe can't reach Redis, or a worker's heartbeats have stopped. It is a problem."""
    for worker in evidence.snapshot.workers_of(evidence.spider):
        record = worker.record
        is_silent = record and record.heartbeat and not (record.beating or record.ended)
        if worker.state == "running" and is_silent:
            yield problem(
                f"A worker of {worker.spider} runs, but its heartbeats have stopped. "
                "It has lost Redis, or is frozen.",
                f"See `fleet logs {worker.spider}`, and check the way from there to Redis.",
                f"host {worker.host}",
            )


def redis_on_loopback(evidence: Evidence) -> Findings:
    """A remote host is given a loopback address for Redis."""
    server = evidence.fleet.inventory.redis
    if not is_loopback((*server.sentinels, server.worker_url)[0]):
        return
    for host in evidence.fleet.hosts:
        report = evidence.reports.get(host.name)
        if not is_loopback(host.url) and not (report and (report.versions or report.error)):
            yield warning(
                "Workers get a loopback address for Redis, which there means the host itself.",
                "Set [redis] worker_url to an address that hosts can reach.",
                f"host {host.name}",
            )


def failed_probes(evidence: Evidence) -> Findings:
    """A probe can't build the spider. It is a problem for a spider in use."""
    for host, report in evidence.reports.items():
        error, spider = report.error, report.spider
        if error is None or error.summary == "slots full" or NO_BROWSER in error.cause:
            continue
        # Without the probe's job id, hosts that fail in the same way read the same.
        cause = error.cause.split("at start-up: ", 1)[-1]
        on_host, fix = f"host {host}", error.next_step or _SEE_SCRAPYD
        if "cannot use Redis" in cause:
            yield problem(cause, fix, on_host, "worker-redis")
        elif known := [fix for name, fix in _IMPORT_FAILURES.items() if name in cause]:
            yield problem(cause, _or_required(evidence, known[0]), on_host, "versions-bad")
        elif USE_SHARED_DUPEFILTER in cause:
            cause = cause.removesuffix(USE_SHARED_DUPEFILTER).strip()
            yield problem(cause, USE_SHARED_DUPEFILTER, f"spider {spider}", "dupefilter-not-shared")
        else:
            if "left no reason" in cause:
                fix += " Look for an import error, as of pkg_resources or w3lib."
            # A spider that nobody has started may only lack its arguments.
            by_spider = isinstance(error, WorkerDiedError) and error.reported
            is_excused = by_spider and not (evidence.spider or evidence.is_in_use(spider))
            cause = f"{f'Spider {spider}' if spider else 'The project'} fails: {cause}"
            yield problem_if(not is_excused, cause, fix, on_host)


# Their software


def unusable_versions(evidence: Evidence) -> Findings:
    """A host's software is too old for fleet, or its packages clash. It is a problem."""
    for host, report in evidence.reports.items():
        for package, oldest in _OLDEST.items():
            version, title = report.versions.get(package), _NAMES[package]
            if version and as_numbers(version) < as_numbers(oldest):
                cause = f"It has {title} {version}, and fleet needs {oldest} or later."
                yield problem(cause, f"Upgrade {title}.", f"host {host}")
        scrapy, twisted = (report.versions.get(name, "") for name in ("scrapy", "twisted"))
        if as_numbers(scrapy)[:2] == (2, 11) and as_numbers(twisted) >= (26,):
            cause = f"Scrapy {scrapy} imports private names that Twisted {twisted} has dropped."
            fix = _or_required(evidence, "Upgrade Scrapy, or pip install 'twisted<26'.")
            yield problem(cause, fix, f"host {host}")


def missing_browser(evidence: Evidence) -> Findings:
    """A host can't start a browser that the project's spiders drive. It is a problem."""
    for host, report in evidence.reports.items():
        if report.error and NO_BROWSER in report.error.cause:
            said = report.error.cause.partition(NO_BROWSER)[2]
            cause, _, fix = said.partition(f" {TO_GET_A_BROWSER}")
            yield problem(f"It can't start{cause}", TO_GET_A_BROWSER + fix, f"host {host}")


def untested_versions(evidence: Evidence) -> Findings:
    """A host's Scrapy is newer than any that this fleet was tested with."""
    for host, report in evidence.reports.items():
        version = report.versions.get("scrapy", "")
        if as_numbers(version)[:2] > as_numbers(NEWEST_TESTED_SCRAPY):
            fix = f"Upgrade fleet, or pip install 'scrapy=={NEWEST_TESTED_SCRAPY}.*' on that host."
            yield warning(
                f"It has Scrapy {version}, and the newest that this fleet was tested with is "
                f"{NEWEST_TESTED_SCRAPY}. Workers keep the guarantees only if a self-test passes.",
                _or_required(evidence, fix),
                f"host {host}",
            )


def differing_versions(evidence: Evidence) -> Findings:
    """Hosts differ in Scrapy, scrapy-redis, or the minor version of Python."""
    for package, title in _COMPARED.items():
        hosts_with = defaultdict(list)
        for host, report in evidence.reports.items():
            if version := report.versions.get(package):
                # Python's patch releases don't change how a crawl behaves.
                shown = ".".join(version.split(".")[:2]) if package == "python" else version
                hosts_with[shown].append(host)
        if len(hosts_with) > 1:
            spread = "; ".join(f"{v} on {', '.join(hosts)}" for v, hosts in hosts_with.items())
            yield warning(
                f"{title} differs: {spread}. A request that one queues may not work on another.",
                f"Install the same {title} on every host.",
            )


def _or_required(evidence: Evidence, fix: str) -> str:
    """Nothing that is installed on a host changes a version that the release brings."""
    if (release := evidence.snapshot.release) and release.packages:
        return f"{fix} If the release brings that package, change its requirement instead."
    return fix


def as_numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version)[:3])
