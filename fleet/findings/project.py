"""Checks of the project and its inventory: what they ask for, and whether that can be had."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from fleet.context import Context
from fleet.crawls.view import CrawlView
from fleet.egg.archive import BUNDLED
from fleet.egg.contents import some_of
from fleet.errors import FleetError, UsageError, suggest
from fleet.findings.evidence import (
    Evidence,
    Findings,
    Installed,
    note,
    problem,
    problem_if,
    warning,
)
from fleet.inventory.spider_tables import heading, is_glob, matching
from fleet.outputs.destination import Options
from fleet.outputs.extras import MissingLibraryError
from fleet.outputs.formats import destination_for
from fleet.redaction import MASK
from fleet.scaffold.settings import read_settings, uses_scrapy_redis
from fleet.store.advice import USE_SHARED_DUPEFILTER, USE_SHARED_SCHEDULER, unenforceable

# A requirement, and the version that a host has, if it has any.
Unmet = tuple[Requirement, str | None]

_LOGIN = re.compile(r"(?<=://)(?!git@)[^\s/]+@")
_SHARED_SETTINGS = (
    ("SCHEDULER", "scheduler-not-shared", "its own queue", USE_SHARED_SCHEDULER),
    ("DUPEFILTER_CLASS", "dupefilter-not-shared", "its own dupefilter", USE_SHARED_DUPEFILTER),
)


# The inventory


def tables_without_a_spider(fleet: Context) -> Findings:
    """The inventory has a table whose name, or glob, matches none of the release's spiders."""
    tables = fleet.inventory.spider_tables.alone
    release = fleet.store.releases.current() if tables else None
    for name in tables:
        if release and not matching(name, release.spiders):
            hint = "" if is_glob(name) else f" {suggest(name, release.spiders)}"
            yield warning(
                f"{heading(name)} has no effect: the release has no such spider.{hint}",
                "Correct its name, remove it, or deploy that spider.",
            )


def schedules_without_a_spider(fleet: Context) -> Findings:
    """A schedule has a name, or a glob, that matches none of the release's spiders."""
    # Only a warning, as the next deploy may bring the spider.
    release = fleet.store.releases.current() if fleet.inventory.schedules else None
    for name, schedule in fleet.inventory.schedules.items():
        for spider in schedule.spiders:
            if release and not matching(spider, release.spiders):
                yield warning(
                    f"schedules.{name} can't run all that it names: release {release.name} has no "
                    f"spider '{spider}'.",
                    suggest(spider, release.spiders),
                )


def outputs_without_a_library(fleet: Context) -> Findings:
    """A schedule's output needs a library that this machine lacks."""
    options = Options("", "items", lambda *_: None, inventory=fleet.inventory.file)
    for name, schedule in fleet.inventory.schedules.items():
        for typed in filter(None, [schedule.output, schedule.changes]):
            with suppress(FleetError):  # The rest may depend on what its placeholders come to.
                try:
                    destination_for(typed, fleet.inventory).sink(options)
                except MissingLibraryError as error:
                    yield problem(
                        f"schedules.{name} can't run here. {error.cause}", error.next_step
                    )


def unenforceable_rules(view: CrawlView) -> Findings:
    """A rate limit, proxy or other rule can't be enforced. It is a problem."""
    if view.info is None or view.is_only_for_runs or not view.is_deployed:
        return
    steered_by = view.crawl.records.steered_by()
    # A worker checks too, as its host may differ from the one that was probed.
    for spec in map(view.spec_for, view.crawl.fleet.hosts):
        settings = spec.settings | spec.secret_settings
        if refusal := unenforceable(view.name, view.info, settings, steered_by):
            yield problem(*refusal)


# What one Scrapy process would have only one of


def kept_by_each_host(view: CrawlView) -> Findings:
    """Each host has its own file store or cache."""
    for name in _unshared(view, "files"):
        yield note(
            f"{name} is a local folder, so each host has its own, with the files that it fetched.",
            f"A run with -o brings them home, and so does `fleet items {view.name} --files DIR`.",
        )
    for name in _unshared(view, "cache"):
        yield warning(
            f"With {name}, each host has its own cache, and a request can go to any host.",
            "Use one host or a shared storage, if no page may be fetched again.",
        )


def kept_by_each_worker(view: CrawlView) -> Findings:
    """Each worker of a lasting crawl has its own stats for a monitor, or `CLOSESPIDER_*` count."""
    if view.is_only_for_runs:
        return
    for name in _unshared(view, "limit"):
        yield warning(
            f"{name} is not a limit for the crawl: each worker has its own count, and closes "
            "alone.",
            f"Only the worker runtime counts for the whole crawl. `fleet run {view.name}` has one "
            "count.",
        )
    for name in _unshared(view, "stats"):
        yield warning(
            f"Each worker has its own stats, so a monitor ({name}) sees only that worker's share.",
            f"Check the whole crawl with `fleet status {view.name} --json`.",
        )


def _unshared(view: CrawlView, kind: str) -> list[str]:
    unshared = view.info.unshared if view.info else {}
    return [name for name in unshared if unshared[name] == kind]


def unshared_settings(evidence: Evidence) -> Findings:
    """Before any probe, the settings file seems to give each worker its own queue."""
    # The file only hints at what a probe shows for certain.
    was_probed = any(report.spider and report.versions for report in evidence.reports.values())
    has_reported = any(name in evidence.snapshot.infos for name in evidence.examined)
    if was_probed or has_reported or is_ordinary_project(evidence):
        return
    inventory = evidence.fleet.inventory
    try:
        settings = read_settings(inventory.project)
    except UsageError as error:
        evidence.unchecked.append(f"The project's settings. {error.cause}")
        return
    of_spider = inventory.spider(evidence.spider or "").settings
    values = {**settings.values, **inventory.default_settings, **of_spider}
    for name, check, own, fix in _SHARED_SETTINGS:
        value = values.get(name, "scrapy.")
        if isinstance(value, str) and value.startswith("scrapy."):
            cause = f"{settings.file.name} leaves {name} to Scrapy. Unless a spider sets it, "
            yield warning(f"{cause}each worker has {own}.", fix, check=check)


def is_ordinary_project(evidence: Evidence) -> bool:
    """It has no use for a shared queue until someone uses `start`."""
    if any(view.was_started for view in evidence.crawls if view.name in evidence.examined):
        return False
    try:
        return not uses_scrapy_redis(read_settings(evidence.fleet.inventory.project))
    except UsageError:
        return False


# Its requirements


def unmet_requirements(evidence: Evidence) -> Findings:
    """A host lacks a required package, or has another version. It is a problem if one is missing,
    and there is no release or the host's probe fails."""
    for host, installed in evidence.installed.items():
        if unmet := list(_unmet_on(installed, evidence.requirements)):
            report = evidence.reports.get(host)
            is_working = evidence.snapshot.release and not (report and report.error)
            is_missing = any(version is None for _, version in unmet)
            command = _install_command(installed.python, evidence.pip_options, unmet)
            fix = f"Set include_dependencies = true under [project]. Or run on that host: {command}"
            yield problem_if(is_missing and not is_working, _describe(unmet), fix, f"host {host}")


def _unmet_on(host: Installed, wanted: list[Requirement]) -> Iterator[Unmet]:
    versions = {canonicalize_name(name): version for name, version in host.packages.items()}
    for each in wanted:
        if each.marker and not each.marker.evaluate(host.markers):
            continue
        name = canonicalize_name(each.name)
        if name not in versions and name not in map(canonicalize_name, BUNDLED):
            yield each, None
        with suppress(KeyError, InvalidVersion):
            if not each.specifier.contains(versions[name], prereleases=True):
                yield each, versions[name]


def _describe(unmet: list[Unmet]) -> str:
    missing = [each.name for each, version in unmet if version is None]
    other = [f"{each.name} {has} (not {each.specifier})" for each, has in unmet if has]
    parts = [f"lacks {some_of(missing)}"] * bool(missing) + [f"has {some_of(other)}"] * bool(other)
    return f"Of the project's requirements, it {', and '.join(parts)}."


def _install_command(python: str, options: list[str], unmet: list[Unmet]) -> str:
    # A condition is already known to hold there.
    packages = [re.sub(r"\s*; .*", "", str(each)) for each, _ in unmet]
    command = [shlex.quote(python), "-m pip install", *options, *map(shlex.quote, packages)]
    return without_logins(" ".join(command))


def without_logins(text: str) -> str:
    return _LOGIN.sub(f"{MASK}@", text)
