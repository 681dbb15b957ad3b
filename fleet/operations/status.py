"""The fleet at one moment. Looking changes nothing, and what can't be known is None."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from redis import RedisError

from fleet.errors import Exit, FleetError, UsageError, suggest
from fleet.inventory import Host
from fleet.operations.context import Fleet
from fleet.operations.naming import release_of
from fleet.operations.orders import version_for
from fleet.operations.spider_status import SpiderStatus, spider_status
from fleet.operations.survey import Survey, take_survey
from fleet.scrapyd import HostError
from fleet.store.project.releases import Release


@dataclass(frozen=True)
class RedisStatus:
    url: str
    reachable: bool
    error: FleetError | None


@dataclass(frozen=True)
class HostStatus:
    name: str
    url: str
    reachable: bool
    release: str | None = None
    drift: bool | None = None
    running: int | None = None
    pending: int | None = None
    error: HostError | None = None


@dataclass(frozen=True)
class Status:
    project: str
    time: float
    release: str | None
    redis: RedisStatus
    hosts: list[HostStatus]
    spiders: list[SpiderStatus]

    @property
    def exit(self) -> Exit:
        answered = self.redis.reachable and all(host.reachable for host in self.hosts)
        return Exit.OK if answered else Exit.PARTIAL


def status(fleet: Fleet, spider: str | None = None) -> Status:
    survey = take_survey(fleet)
    try:
        return _describe(fleet, survey, spider)
    except RedisError as error:
        return _describe(fleet, replace(survey, redis_error=fleet.explain(error)), spider)


def watch(fleet: Fleet, spider: str | None, interval: float) -> Iterator[Status]:
    earlier = None
    while True:
        latest = status(fleet, spider)
        yield _with_measured_rates(latest, earlier) if earlier else latest
        earlier = latest
        time.sleep(interval)


def known_spiders(fleet: Fleet, survey: Survey) -> list[str]:
    release = None if survey.redis_error else fleet.store.releases.current()
    deployed = release.spiders if release else _listed_spiders(fleet, survey)
    return sorted({*deployed, *(worker.spider for worker in survey.workers)})


def require_spider(fleet: Fleet, survey: Survey, spider: str) -> str:
    """Refuse a misspelled name, where the right ones can be known."""
    known = known_spiders(fleet, survey)
    once_known = () if survey.redis_error else fleet.store.spiders.infos()
    if known and spider not in (*known, *once_known, *fleet.inventory.spiders):
        raise UsageError(f"There is no spider '{spider}'.", suggest(spider, known))
    return spider


def _listed_spiders(fleet: Fleet, survey: Survey) -> list[str]:
    """From one host that has the project, and otherwise from the inventory."""
    for name, view in survey.hosts.items():
        if view.versions:
            with suppress(HostError):
                # Whatever a project prints as it is imported is listed too.
                return [s for s in fleet.apis[name].spiders(view.versions[-1]) if " " not in s]
            break
    return list(fleet.inventory.spiders)


def _describe(fleet: Fleet, survey: Survey, spider: str | None) -> Status:
    error = survey.redis_error
    release = None if error else fleet.store.releases.current()
    profiles = {} if error else fleet.store.spiders.infos()
    names = [require_spider(fleet, survey, spider)] if spider else known_spiders(fleet, survey)
    return Status(
        project=fleet.inventory.project.name,
        time=time.time(),
        release=release.name if release else None,
        redis=RedisStatus(fleet.inventory.redis.address, error is None, error),
        hosts=[_host_status(fleet, survey, host, release, spider) for host in fleet.hosts],
        spiders=[
            spider_status(
                fleet, survey, name, profiles.get(name), release.name if release else None
            )
            for name in names
        ],
    )


def _host_status(
    fleet: Fleet, survey: Survey, host: Host, current: Release | None, spider: str | None
) -> HostStatus:
    view = survey.hosts[host.name]
    if view.error:
        return HostStatus(host.name, host.url, reachable=False, error=view.error)
    release = _latest(view.versions)
    drift: bool | None
    if current:
        drift = version_for(fleet.inventory, host, current.name) not in view.versions
        release = release if drift else current.name
    else:
        newest = max(_latest(other.versions) or "" for other in survey.hosts.values())
        drift = None if survey.redis_error else (release or "") != newest
    states = [worker.state for worker in survey.workers_of(spider) if worker.host == host.name]
    pending = states.count("pending")
    return HostStatus(host.name, host.url, True, release, drift, len(states) - pending, pending)


def _latest(versions: list[str]) -> str | None:
    return (release_of(versions[-1]) or versions[-1]) if versions else None


def _with_measured_rates(latest: Status, earlier: Status) -> Status:
    """Workers without heartbeats report no rate, so take it from the growth of the item list."""
    before = {spider.name: spider.items_total for spider in earlier.spiders}

    def measured(spider: SpiderStatus) -> SpiderStatus:
        then, now = before.get(spider.name), spider.items_total
        if spider.items_per_second is not None or then is None or now is None:
            return spider
        rate = max(0, now - then) / (latest.time - earlier.time)
        return replace(spider, items_per_second=round(rate, 1))

    return replace(latest, spiders=[measured(spider) for spider in latest.spiders])
