"""Show and change how fast a spider's workers, all together, may send to each site."""

from dataclasses import dataclass
from typing import Literal

from fleet.errors import UsageError
from fleet.inventory.rates import DOMAIN_FORM, RATE_FORM, parse_domain, parse_rate
from fleet.operations.context import Fleet
from fleet.operations.keys import reported_crawl
from fleet.operations.orders import configured_limits
from fleet.operations.survey import take_survey
from fleet.operations.warnings import older_politeness
from fleet.store.crawl.rate_limits import EVERY_SITE


@dataclass(frozen=True)
class Limit:
    """`domain` is None for every other site, and `rate` is None for no limit."""

    domain: str | None
    rate: float | None
    set_by: Literal["inventory", "throttle"]


@dataclass(frozen=True)
class Pause:
    site: str
    seconds_left: float


@dataclass(frozen=True)
class Throttled:
    spider: str
    limits: list[Limit]
    pauses: list[Pause]
    parked: int


def throttle(
    fleet: Fleet, spider: str, rate: str | None, domain: str | None, *, reset: bool
) -> Throttled:
    new_rate, site = _parse(rate, domain, reset=reset)
    if fleet.store.releases.current():
        fleet.release_with(spider)
    crawl = reported_crawl(fleet, spider)
    profile = fleet.store.spiders.infos().get(spider)
    if not fleet.inventory.project.runtime or (profile and not profile.leases):
        raise UsageError(
            f"{spider} runs without the worker runtime, so no fleet-wide limit can hold.",
            f"`fleet status {spider}` says why. DOWNLOAD_DELAY slows each worker.",
        )
    if reset:
        crawl.rate_limits.unthrottle(site)
    elif new_rate is not None:
        crawl.rate_limits.throttle(site or EVERY_SITE, new_rate)

    heard = take_survey(fleet, ()).workers_of(spider)
    for warning in older_politeness(fleet.inventory, spider, heard):
        fleet.operator.warn(warning)
    throttled = crawl.rate_limits.throttled()
    rates = {EVERY_SITE: 0.0} | configured_limits(fleet.inventory.spider(spider)) | throttled
    limits = [
        Limit(
            None if name == EVERY_SITE else name,
            rates[name] or None,
            "throttle" if name in throttled else "inventory",
        )
        for name in sorted(rates)
    ]
    left = crawl.rate_limits.pauses(fleet.store.now())
    pauses = [Pause(name, round(seconds, 1)) for name, seconds in sorted(left.items())]
    return Throttled(spider, limits, pauses, crawl.measure().parked)


def _parse(rate: str | None, domain: str | None, *, reset: bool) -> tuple[float | None, str | None]:
    if rate is not None and reset:
        raise UsageError("--reset takes no rate.", "Give one or the other.")
    if domain is not None and rate is None and not reset:
        raise UsageError("--domain needs a rate, or --reset.", "Leave it out to see every limit.")
    new_rate = None if rate is None else parse_rate(rate)
    if rate is not None and new_rate is None:
        raise UsageError(f"'{rate}' is not a rate.", f"Give {RATE_FORM}.")
    site = None if domain is None else parse_domain(domain)
    if domain is not None and site is None:
        raise UsageError("That --domain is not a domain.", f"Give {DOMAIN_FORM}.")
    return new_rate, site
