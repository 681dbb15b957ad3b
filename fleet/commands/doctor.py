"""`doctor`: gathering the evidence for every check. It changes no crawl data."""

import io
import json
import re
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Self, get_args
from zipfile import ZipFile

import redis
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fleet.commands.runs import broken_runs
from fleet.context import Context
from fleet.control.controller import as_it_stands
from fleet.control.finite import Finite
from fleet.crawls.probe import probe
from fleet.crawls.view import CrawlView, view_of, view_of_run, views_of
from fleet.egg.archive import is_reserved
from fleet.egg.contents import some_of
from fleet.errors import Exit, FleetError, UsageError
from fleet.fanout import fan_out
from fleet.findings.evidence import Evidence, HostReport, Installed
from fleet.findings.project import is_ordinary_project, without_logins
from fleet.findings.table import of_everything
from fleet.inventory import Inventory
from fleet.inventory.spider_tables import Given
from fleet.jobs import launch
from fleet.jobs.snapshot import Snapshot, take_snapshot
from fleet.packages import Requirements, find_requirements
from fleet.packages.indexes import PIP_OPTIONS
from fleet.redaction import MASK, is_secret
from fleet.releases.errands import run_errand
from fleet.releases.packages import stored_lock
from fleet.results import Data, Finding, Severity
from fleet.scrapyd import HostError, ListedJob, Scrapyd
from fleet.storage import StorageError
from fleet.store.client.routing import RoutedRedis

_POLL_SECONDS = 0.3
_TRIAL_BYTES = 10_000


@dataclass(frozen=True)
class Diagnosis(Data):
    """Problems come first, and notes last. `versions` are those of each host that has told.

    `config` is what the inventory gives the spider that was asked about.
    """

    problems: int
    warnings: int
    findings: list[Finding]
    unchecked: list[str]
    versions: dict[str, dict[str, str]]
    config: list[Given]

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
    found = dict.fromkeys(of_everything(evidence))
    findings = sorted(found, key=lambda finding: get_args(Severity).index(finding.severity))
    severities = [finding.severity for finding in findings]
    return Diagnosis(
        problems=severities.count("problem"),
        warnings=severities.count("warning"),
        findings=findings,
        unchecked=list(dict.fromkeys(evidence.unchecked)),
        versions={host: each.versions for host, each in evidence.reports.items() if each.versions},
        config=_config(fleet.inventory, spider) if spider else [],
    )


def _config(inventory: Inventory, spider: str) -> list[Given]:
    def shown(given: Given) -> Given:
        text = json.dumps(given.value, default=str, ensure_ascii=False)
        is_hidden = is_secret(given.key, given.value) or inventory.redact(text) != text
        return replace(given, value=MASK if is_hidden else json.loads(text))

    return list(map(shown, inventory.spider_tables.given(spider)))


def _gather(fleet: Context, spider: str | None, *, probe: bool) -> Evidence:
    evidence = Evidence(snapshot := take_snapshot(fleet, redis_optional=True), spider)
    evidence.unchecked += [f"The {part}. {e.cause}" for part, e in fleet.inventory.lacking.items()]
    if not snapshot.redis_error:
        asked = [snapshot.require_spider(spider)] if spider else []
        evidence.spiders = sorted({*snapshot.spiders, *fleet.inventory.spiders, *asked})
    _look_at_hosts(evidence, probe=probe)
    with evidence.skipping("The project's requirements"):
        _look_at_packages(evidence, probe=probe)
    if snapshot.redis_error:
        evidence.unchecked.append("Redis's settings, the release and the crawls: they need Redis.")
        return evidence
    with evidence.skipping("Redis's settings"):
        _look_at_redis(evidence)
    with evidence.skipping("The crawls"):
        _look_at_crawls(evidence)
    _look_at_storage(evidence, probe=probe)
    return evidence


def _look_at_redis(evidence: Evidence) -> None:
    client = evidence.fleet.store.client
    evidence.redis_info = dict(client.info())
    if not (isinstance(client, RoutedRedis) and evidence.fleet.inventory.redis.cluster):
        evidence.masters["redis"] = evidence.redis_info
        return
    for (host, port), master in client.masters().items():
        try:
            evidence.masters[f"redis {host}:{port}"] = master.info()
        except (redis.ConnectionError, redis.TimeoutError):
            evidence.silent_masters.append(f"redis {host}:{port}")


def _look_at_crawls(evidence: Evidence) -> None:
    snapshot, runs = evidence.snapshot, evidence.fleet.store.runs
    evidence.crawls = views_of(snapshot, evidence.spiders)
    unreported = [name for name in evidence.examined if name not in snapshot.infos]
    if unreported and not is_ordinary_project(evidence):
        how = " `fleet doctor SPIDER` probes one." * bool(snapshot.release and not evidence.spider)
        names = some_of(unreported)
        evidence.unchecked.append(f"The real keys of {names}: default names were assumed.{how}")

    latest = {run.id: run for name in evidence.examined for run in runs.latest(name, 1)}
    for run in runs.going():
        if run.outcome == "running" and run.spider in evidence.examined:
            policy = Finite(view_of_run(snapshot, run), run)
            if (run := as_it_stands(policy, run)).is_going:
                evidence.running.append(replace(policy.view, slots=policy.slots))
            elif run.id in latest:  # Nobody has recorded its end yet.
                latest[run.id] = run
    evidence.latest_runs = [r for r in latest.values() if r.kind == "run" and not r.is_going]
    evidence.broken_runs = broken_runs(evidence.fleet, evidence.spider)


# Whether hosts can run the project: from heartbeats, or else with a probe job


def _look_at_hosts(evidence: Evidence, *, probe: bool) -> None:
    snapshot, fleet = evidence.snapshot, evidence.fleet
    evidence.stuck_jobs = _stuck_jobs(snapshot)
    heard = {w.host: w.heartbeat.versions for w in snapshot.workers if w.heartbeat and w.beating}
    evidence.reports = {h: HostReport(versions=heard[h]) for h in snapshot.hosts if h in heard}
    if probe:
        with evidence.skipping("Whether a worker can start"):
            results = _probes(evidence) if snapshot.release else _imports(evidence)
            for host, result in results.items():
                report = HostReport(error=result) if isinstance(result, HostError) else result
                evidence.reports[host] = report
            if snapshot.release:  # Probes have saved spider info.
                evidence.snapshot = replace(snapshot, infos=fleet.store.spiders.infos())
    told = {host for host, report in evidence.reports.items() if report.versions}
    if unheard := [host.name for host in fleet.hosts if host.name not in told]:
        evidence.unchecked.append(
            f"The versions on {', '.join(unheard)}: no running worker or probe has reported."
        )


def _stuck_jobs(snapshot: Snapshot) -> dict[str, list[ListedJob]]:
    """Every job is pending until Scrapyd's next poll, so only one that stays so is stuck."""
    fleet, views = snapshot.fleet, snapshot.hosts

    def watch(api: Scrapyd) -> list[ListedJob]:
        pending = [job for job in views[api.host.name].jobs if job.state == "pending"]
        deadline = time.monotonic() + launch.PENDING_SECONDS
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            if not set(pending) <= set(api.jobs()):
                return []
        return pending

    waiting = [h for h in fleet.hosts if any(j.state == "pending" for j in views[h.name].jobs)]
    results = fan_out(fleet, waiting, watch, "Watching pending jobs")
    return {name: jobs for name, jobs in results.items() if isinstance(jobs, list) and jobs}


def _probes(evidence: Evidence) -> dict[str, HostReport | HostError]:
    if not (views := _crawls_to_probe(evidence)):
        return {}
    fit = [host for host in views[0].fit_hosts if host.name not in evidence.stuck_jobs]
    tries_browser = _names_a_browser(evidence.snapshot)  # No heartbeat tells of that.
    hosts = [host for host in fit if tries_browser or host.name not in evidence.reports]
    if not hosts and evidence.spider and not views[0].has_current_info:
        hosts = fit[:1]
    assigned = dict(zip((host.name for host in hosts), cycle(views), strict=False))

    def probe_host(api: Scrapyd) -> HostReport:
        view = assigned[api.host.name]
        job, error = probe(view, api.host, tries_browser=tries_browser)
        record = evidence.fleet.store.jobs.get([job]).get(job)
        versions = record.heartbeat.versions if record and record.heartbeat else {}
        return HostReport(view.name, versions, error)

    return fan_out(evidence.fleet, hosts, probe_host, "Probing hosts")


def _names_a_browser(snapshot: Snapshot) -> bool:
    release = snapshot.release
    if not (egg := release and snapshot.fleet.store.releases.egg(release.name)):
        return False
    with ZipFile(io.BytesIO(egg)) as archive:
        own = (n for n in archive.namelist() if n.endswith(".py") and not is_reserved(n))
        return any(b"scrapy_playwright" in archive.read(name) for name in own)


def _crawls_to_probe(evidence: Evidence) -> list[CrawlView]:
    """First those whose keys are not known, and those that are in use."""
    views = [
        view
        for view in (view_of(evidence.snapshot, name) for name in evidence.examined)
        # A probe saves the keys that it finds, which must not replace those of running workers.
        if view.is_deployed and all(w.spec and w.spec.inputs == view.inputs for w in view.workers)
    ]
    return sorted(views, key=lambda v: (v.has_current_info, not evidence.is_in_use(v.name)))


def _imports(evidence: Evidence) -> dict[str, HostReport | HostError]:
    """An egg that fleet did not build can't be probed, but Scrapyd imports it to list spiders."""
    fleet, views = evidence.fleet, evidence.snapshot.hosts

    def list_spiders(api: Scrapyd) -> HostReport:
        api.spiders(views[api.host.name].versions[-1], api.host.timeout * 4)
        return HostReport()

    hosts = [h for h in fleet.hosts if views[h.name].versions and h.name not in evidence.reports]
    return fan_out(fleet, hosts, list_spiders, "Importing the project on hosts")


# Whether every machine can use storage, and has the same one


def _look_at_storage(evidence: Evidence, *, probe: bool) -> None:
    fleet, storage = evidence.fleet, evidence.fleet.storage
    name = f"doctor/{secrets.token_hex(8)}"
    try:
        fleet.require_storage_client()
        usage = storage.usage()
        if usage.limit is not None and usage.used + _TRIAL_BYTES > usage.limit:
            evidence.unchecked.append("Storage: it is too full to be tried.")
        elif probe:
            storage.put(name, name.encode(), evictable=True)
            storage.get(name)
            # A host that has reached Redis has reached the storage in it.
            if fleet.inventory.storage.url:
                _try_storage_on_hosts(evidence, name)
    except (StorageError, UsageError) as error:
        if isinstance(error.__cause__, redis.RedisError):  # Redis's own checks say why.
            evidence.unchecked.append(f"Storage. {fleet.explain(error.__cause__).cause}")
        else:
            evidence.storage_errors["storage"] = fleet.inventory.redact(str(error))
    with suppress(StorageError):
        if tried := storage.list(name):
            storage.delete(tried)
        evidence.storage_elsewhere = storage.usage().elsewhere


def _try_storage_on_hosts(evidence: Evidence, name: str) -> None:
    """Each host reads what was put from here, and puts something that is then read from here."""
    fleet, views = evidence.fleet, [view for view in evidence.crawls if view.is_deployed]
    able = {host for host, report in evidence.reports.items() if report.versions}  # A job spoke.
    hosts = [host for host in views[0].fit_hosts if host.name in able] if views else []

    def try_from(api: Scrapyd) -> str | None:
        job, error = probe(views[0], api.host, tries_storage=name)
        record = fleet.store.jobs.get([job]).get(job)
        if said := record and record.heartbeat and record.heartbeat.error:
            return said
        if error:
            raise error
        try:
            fleet.storage.get(f"{name}/{api.host.name}")
        except StorageError as unread:
            return f"What it has stored can't be read from here. {unread}"
        return None

    answers = fan_out(fleet, hosts, try_from, "Trying storage from the hosts")
    for host, answer in answers.items():
        if isinstance(answer, str):
            evidence.storage_errors[f"host {host}"] = fleet.inventory.redact(answer)
    tried = {host for host, answer in answers.items() if not isinstance(answer, HostError)}
    if untried := [host.name for host in fleet.hosts if host.name not in tried]:
        evidence.unchecked.append(f"Storage from {', '.join(untried)}: no probe has run there.")


# What the project requires, and what each host has installed


def _look_at_packages(evidence: Evidence, *, probe: bool) -> None:
    fleet, unchecked, release = evidence.fleet, evidence.unchecked, evidence.snapshot.release
    lock = stored_lock(fleet, release.name) if release and release.packages else None
    if fleet.inventory.project.include_dependencies or (lock and lock.is_projects):
        return  # Hosts need none of them, and a probe shows whether a release's own work.
    try:
        requirements = find_requirements(fleet.inventory.project.path)
        if requirements and requirements.refusal and not requirements.lines:
            raise requirements.refusal
    except UsageError as error:
        unchecked.append(f"The project's requirements. {error}")
        return
    if requirements is None:
        return
    wanted, unnamed = _named_and_not(requirements)
    if unnamed:
        unchecked.append(f"Requirements that name no package: {some_of(unnamed)}.")
    if not wanted:
        return
    if not probe:
        unchecked.append("The project's requirements: comparing them takes a probe.")
        return
    hosts, shipped = evidence.snapshot.answering.values(), _in_current_release(evidence.snapshot)
    evidence.requirements = [each for each in wanted if canonicalize_name(each.name) not in shipped]
    evidence.pip_options = _pip_options(requirements)
    for host, answer in fan_out(fleet, hosts, _installed, "Listing the hosts' packages").items():
        if isinstance(answer, HostError):
            unchecked.append(f"The packages on {host}. {answer.cause}")
        else:
            evidence.installed[host] = answer


def _named_and_not(requirements: Requirements) -> tuple[list[Requirement], list[str]]:
    wanted, unnamed = [], []
    for line in requirements.lines:
        if line.requirement and not line.place:
            wanted.append(line.requirement)
        elif not line.text.startswith("-"):
            unnamed.append(line.place.name if line.place else without_logins(line.text))
    return wanted, unnamed


def _pip_options(requirements: Requirements) -> list[str]:
    """Those that lead pip on a host to the project's indexes."""
    flags = {kind: flag for flag, kind in PIP_OPTIONS.items()} | {"explicit": "extra-index-url"}
    remote = (i for i in requirements.indexes if i.kind == "trusted" or i.url.startswith("http"))
    return list(dict.fromkeys(f"--{flags[i.kind]} {i.url}" for i in remote if not i.is_pypi))


def _in_current_release(snapshot: Snapshot) -> set[str]:
    """The packages in its egg, where an earlier fleet put them."""
    release = snapshot.release
    if not (egg := release and snapshot.fleet.store.releases.egg(release.name)):
        return set()
    paths = "\n".join(ZipFile(io.BytesIO(egg)).namelist())
    names = re.findall(r"(?m)^(?:[^/\n]+/)?([^/\n-]+)-[^/\n]+\.dist-info/METADATA$", paths)
    return set(map(canonicalize_name, names))


def _installed(api: Scrapyd) -> Installed:
    return Installed(**run_errand(api, "list_packages"))
