"""Show and change how fast a spider's workers, all together, may send to each site."""

from dataclasses import dataclass
from typing import Literal

from fleet.context import Context
from fleet.crawls.snapshot import take_snapshot
from fleet.crawls.warnings import outdated_limits, warn_of
from fleet.errors import UsageError
from fleet.inventory.rates import DOMAIN_FORM, RATE_FORM, parse_domain, parse_rate
from fleet.results import Result
from fleet.specs import configured_limits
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
class Throttled(Result):
    spider: str
    limits: list[Limit]
    pauses: list[Pause]
    parked: int


def throttle(
    fleet: Context, spider: str, rate: str | None, domain: str | None, *, reset: bool
) -> Throttled:
    new_rate, site = _parse(rate, domain, reset=reset)
    crawl = take_snapshot(fleet, ()).crawl(spider)
    if crawl.snapshot.release:
        fleet.release_with(spider)
    if crawl.is_only_for_runs:
        raise UsageError(
            f"{spider} is an ordinary spider, and `throttle` does not reach its runs.",
            f"Set rate_limit under [spiders.{spider}], or give `fleet run` -s DOWNLOAD_DELAY=N.",
        )
    if crawl.lacks_runtime:
        raise UsageError(
            f"{spider} runs without the worker runtime, so no fleet-wide limit can hold.",
            f"`fleet status {spider}` says why. DOWNLOAD_DELAY slows each worker.",
        )
    stored = crawl.records.rate_limits
    if reset:
        stored.unthrottle(site)
    elif new_rate is not None:
        stored.throttle(site or EVERY_SITE, new_rate)

    warn_of(fleet, outdated_limits(crawl, crawl.workers))
    throttled = stored.throttled()
    rates = {EVERY_SITE: 0.0} | configured_limits(crawl.config) | throttled
    limits = [
        Limit(
            None if name == EVERY_SITE else name,
            rates[name] or None,
            "throttle" if name in throttled else "inventory",
        )
        for name in sorted(rates)
    ]
    left = stored.pauses(crawl.snapshot.now)
    pauses = [Pause(name, round(seconds, 1)) for name, seconds in sorted(left.items())]
    return Throttled(spider, limits, pauses, crawl.counts.parked)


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
