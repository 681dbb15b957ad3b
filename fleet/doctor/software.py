"""Checks of what is installed on the hosts, and of whether a worker can start there."""

import re
from collections import defaultdict

from fleet.doctor.evidence import Evidence
from fleet.doctor.finding import Finding, Findings, problem_if
from fleet.jobs.launch import WorkerDiedError
from fleet.scrapyd.errors import INSTALL_PKG_RESOURCES
from fleet.store.advice import NEWEST_TESTED_SCRAPY, OLDEST_SCRAPY_REDIS, USE_SHARED_DUPEFILTER

_COMPARED = {"python": "Python", "scrapy": "Scrapy", "scrapy-redis": "scrapy-redis"}
_NAMES = {**_COMPARED, "scrapyd": "Scrapyd"}
_OLDEST = {
    "python": "3.10",
    "scrapy": "2.11",
    "scrapy-redis": OLDEST_SCRAPY_REDIS,
    "scrapyd": "1.4.3",
}
# Combinations that fail as they are imported, so that no version is ever reported.
_IMPORT_FAILURES = {
    "_safe_chars": "This Scrapy needs an older w3lib. Upgrade Scrapy, or pip install 'w3lib<2.5'.",
    "pkg_resources": INSTALL_PKG_RESOURCES,
    "does not run on its Python": "Install the package on that host, or upgrade its Python.",
}


def as_numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version)[:3])


def differing_versions(evidence: Evidence) -> Findings:
    for package, title in _COMPARED.items():
        hosts_with = defaultdict(list)
        for host, trial in evidence.trials.items():
            if version := trial.versions.get(package):
                # Python's patch releases don't change how a crawl behaves.
                shown = ".".join(version.split(".")[:2]) if package == "python" else version
                hosts_with[shown].append(host)
        if len(hosts_with) > 1:
            spread = "; ".join(f"{v} on {', '.join(hosts)}" for v, hosts in hosts_with.items())
            yield Finding(
                "warning",
                "versions-differ",
                "hosts",
                f"{title} differs: {spread}. A request that one queues may not work on another.",
                f"Install the same {title} on every host.",
            )


def unsupported_versions(evidence: Evidence) -> Findings:
    for host, trial in evidence.trials.items():
        for package, oldest in _OLDEST.items():
            version, title = trial.versions.get(package), _NAMES[package]
            if version and as_numbers(version) < as_numbers(oldest):
                cause = f"It has {title} {version}, and fleet needs {oldest} or later."
                fix = f"Upgrade {title}."
                yield Finding("problem", "versions-bad", f"host {host}", cause, fix)


def untested_versions(evidence: Evidence) -> Findings:
    for host, trial in evidence.trials.items():
        version = trial.versions.get("scrapy", "")
        if as_numbers(version)[:2] > as_numbers(NEWEST_TESTED_SCRAPY):
            yield Finding(
                "warning",
                "versions-untested",
                f"host {host}",
                f"It has Scrapy {version}, and the newest that this fleet was tested with is "
                f"{NEWEST_TESTED_SCRAPY}. Workers keep the guarantees only if a self-test passes.",
                f"Upgrade fleet, or pip install 'scrapy=={NEWEST_TESTED_SCRAPY}.*' on that host.",
            )


def clashing_versions(evidence: Evidence) -> Findings:
    for host, trial in evidence.trials.items():
        scrapy, twisted = (trial.versions.get(name, "") for name in ("scrapy", "twisted"))
        if as_numbers(scrapy)[:2] == (2, 11) and as_numbers(twisted) >= (26,):
            yield Finding(
                "problem",
                "versions-bad",
                f"host {host}",
                f"Scrapy {scrapy} imports private names that Twisted {twisted} has dropped.",
                "Upgrade Scrapy, or pip install 'twisted<26'.",
            )


def failed_trials(evidence: Evidence) -> Findings:
    for host, trial in evidence.trials.items():
        error = trial.error
        if error is None or error.summary == "slots full":
            continue
        # Without the probe's job id, hosts that fail in the same way read the same.
        cause = evidence.fleet.inventory.redact(error.cause.split("at start-up: ", 1)[-1])
        on_host, fix = f"host {host}", error.next_step or "See Scrapyd's own output."
        if "cannot use Redis" in cause:
            yield Finding("problem", "worker-redis", on_host, cause, fix)
        elif known := [fix for name, fix in _IMPORT_FAILURES.items() if name in cause]:
            yield Finding("problem", "versions-bad", on_host, cause, known[0])
        elif USE_SHARED_DUPEFILTER in cause:
            cause = cause.removesuffix(USE_SHARED_DUPEFILTER).strip()
            subject = f"spider {trial.spider}"
            yield Finding("problem", "dupefilter-not-shared", subject, cause, USE_SHARED_DUPEFILTER)
        else:
            if "left no reason" in cause:
                fix += " Look for an import error, as of pkg_resources or w3lib."
            # A spider that nobody has started may only lack its arguments.
            by_spider = isinstance(error, WorkerDiedError) and error.reported
            excused = by_spider and not evidence.spider and not _is_in_use(evidence, trial.spider)
            cause = f"{f'Spider {trial.spider}' if trial.spider else 'The project'} fails: {cause}"
            yield Finding(problem_if(not excused), "cannot-start", on_host, cause, fix)


def _is_in_use(evidence: Evidence, spider: str | None) -> bool:
    return spider in (*evidence.snapshot.desired, *evidence.fleet.inventory.spiders)
