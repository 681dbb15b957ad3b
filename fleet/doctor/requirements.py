"""Comparing the project's requirements with what each host has installed."""

import io
import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from zipfile import ZipFile

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion

from fleet.doctor.evidence import Evidence
from fleet.doctor.finding import Finding, Findings, problem_if
from fleet.egg.archive import script_egg
from fleet.egg.contents import some_of
from fleet.egg.requirements import BUNDLED, ON_EVERY_HOST, Line, package_name, read_requirements
from fleet.errors import UsageError
from fleet.fanout import fan_out
from fleet.names import fingerprint
from fleet.redaction import MASK
from fleet.scrapyd import HostError, Scrapyd

# Not the user's project, so that a host that has rejected that can answer too.
_PROJECT = "fleet-doctor"
_SOURCE_OPTION = re.compile(r"(-i|--index-url|--extra-index-url|-f|--find-links|--trusted-host)\b")
_LOGIN = re.compile(r"(?<=://)(?!git@)[^\s/]+@")


@dataclass(frozen=True)
class Installed:
    """`markers` are the values that a requirement's conditions are tested against."""

    python: str
    markers: dict[str, str]
    packages: dict[str, str]


def unmet_requirements(evidence: Evidence, *, probe: bool) -> Findings:
    fleet = evidence.fleet
    try:
        requirements = read_requirements(fleet.inventory.project.path)
    except UsageError as error:
        evidence.unchecked.append(f"The project's requirements. {error}")
        return
    lines = requirements.lines if requirements else []
    wanted, unnamed = _parse(lines)
    if fleet.inventory.project.include_dependencies:
        wanted, unnamed = [each for each in wanted if package_name(each.name) in ON_EVERY_HOST], []
    if unnamed:
        evidence.unchecked.append(f"Requirements that name no package: {some_of(unnamed)}.")
    if not wanted:
        return
    if not probe:
        evidence.unchecked.append("The project's requirements: comparing them takes a probe.")
        return
    hosts, shipped = evidence.snapshot.answering.values(), _in_current_release(evidence)
    wanted = [each for each in wanted if package_name(each.name) not in shipped]
    sources = [line.text for line in lines if not line.place and _SOURCE_OPTION.match(line.text)]
    for host, answer in fan_out(fleet, hosts, _ask, "Listing the hosts' packages").items():
        if isinstance(answer, HostError):
            evidence.unchecked.append(f"The packages on {host}. {answer.cause}")
        elif unmet := list(unmet_on(answer, wanted)):
            trial = evidence.trials.get(host)
            is_working = evidence.snapshot.release and not (trial and trial.error)
            is_missing = any(version is None for _, version in unmet)
            yield Finding(
                problem_if(is_missing and not is_working),
                "requirements",
                f"host {host}",
                _describe(unmet),
                f"On that host, run: {_install_command(answer.python, sources, unmet)}",
            )


Unmet = tuple[Requirement, str | None]


def unmet_on(host: Installed, wanted: list[Requirement]) -> Iterator[Unmet]:
    """Each with the version that the host has, if it has any."""
    versions = {package_name(name): version for name, version in host.packages.items()}
    for each in wanted:
        if each.marker and not each.marker.evaluate(host.markers):
            continue
        name = package_name(each.name)
        if name not in versions and name not in BUNDLED:
            yield each, None
        with suppress(KeyError, InvalidVersion):
            if not each.specifier.contains(versions[name], prereleases=True):
                yield each, versions[name]


def _parse(lines: list[Line]) -> tuple[list[Requirement], list[str]]:
    wanted, unnamed = [], []
    for line in lines:
        try:
            if not line.is_option:
                wanted.append(Requirement(line.text.partition(" --")[0]))
        except InvalidRequirement:
            unnamed.append(line.place.name if line.place else _LOGIN.sub(f"{MASK}@", line.text))
    return wanted, unnamed


def _in_current_release(evidence: Evidence) -> set[str]:
    """The packages that `deploy --include-dependencies` put in its egg."""
    release = evidence.snapshot.release
    if not (egg := release and evidence.fleet.store.releases.egg(release.name)):
        return set()
    paths = "\n".join(ZipFile(io.BytesIO(egg)).namelist())
    names = re.findall(r"(?m)^(?:[^/\n]+/)?([^/\n-]+)-[^/\n]+\.dist-info/METADATA$", paths)
    return set(map(package_name, names))


def _ask(own: Scrapyd) -> Installed:
    # Under a steady name, so that the next run removes what an interrupted one left.
    api, version = Scrapyd(own.host, _PROJECT), fingerprint(own.project)[:8]
    try:
        api.upload(version, script_egg("package_list"))
        return Installed(**json.loads(api.spiders(version, own.host.upload_timeout)[-1]))
    except (IndexError, TypeError, ValueError):
        raise HostError("no list", "Scrapyd did not pass their list on.") from None
    finally:
        with suppress(HostError):
            api.delete(version)


def _describe(unmet: list[Unmet]) -> str:
    missing = [each.name for each, version in unmet if version is None]
    other = [f"{each.name} {has} (not {each.specifier})" for each, has in unmet if has]
    parts = [f"lacks {some_of(missing)}"] * bool(missing) + [f"has {some_of(other)}"] * bool(other)
    return f"Of the project's requirements, it {', and '.join(parts)}."


def _install_command(python: str, sources: list[str], unmet: list[Unmet]) -> str:
    # A condition is already known to hold there.
    packages = [re.sub(r"\s*; .*", "", str(each)) for each, _ in unmet]
    command = [shlex.quote(python), "-m pip install", *sources, *map(shlex.quote, packages)]
    return _LOGIN.sub(f"{MASK}@", " ".join(command))
