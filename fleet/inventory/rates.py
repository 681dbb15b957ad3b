"""Rate limits and their domains, as people write them in the inventory or on the command line."""

import ipaddress
import re
from contextlib import suppress

from fleet.errors import UsageError
from fleet.inventory.table import Table

MIN_RATE, MAX_RATE = 0.0001, 100_000
RATE_FORM = f'a number of requests a second from {MIN_RATE} to {MAX_RATE}, or "unlimited"'
DOMAIN_FORM = "a domain such as example.com, with no scheme, port, path or *"


def parse_rate(text: str) -> float | None:
    """0 for "unlimited" or its other name, "off", and None for what is not a rate."""
    if text.lower() in ("unlimited", "off"):
        return 0
    with suppress(ValueError):
        if MIN_RATE <= (rate := float(text)) <= MAX_RATE:
            return rate
    return None


def parse_domain(text: str) -> str | None:
    """As it is in a request's URL, or None for what is not a domain."""
    with suppress(ValueError):
        return str(ipaddress.ip_address(text.strip("[]")))
    with suppress(UnicodeError):
        domain = text.strip(".").encode("idna").decode().lower()
        if re.fullmatch(r"[\w-]+(\.[\w-]+)*", domain):
            return domain
    return None


def rate_and_site(
    rate: str | None, domain: str | None, *, reset: bool
) -> tuple[float | None, str | None]:
    """What `throttle` was given, as a number and a domain."""
    if rate is not None and reset:
        raise UsageError("--reset takes no rate.", "Give one or the other.")
    if domain is not None and rate is None and not reset:
        raise UsageError("--domain needs a rate, or --reset.", "Leave it out to see every limit.")
    new_rate = None if rate is None else parse_rate(rate)
    if rate is not None and new_rate is None:
        raise UsageError(f"'{rate}' is not a rate.", f"Give {RATE_FORM}.")
    return new_rate, None if domain is None else require_domain(domain)


def require_domain(option: str) -> str:
    if (domain := parse_domain(option)) is None:
        raise UsageError("That --domain is not a domain.", f"Give {DOMAIN_FORM}.")
    return domain


def rate_in(table: Table, key: str) -> float | None:
    text = table.number_or_word(key)
    rate = None if text is None else parse_rate(text)
    if text is not None and rate is None:
        raise table.error(key, f"must be {RATE_FORM}")
    return rate


def rates_by_domain(spider: Table, key: str) -> dict[str, float]:
    table, rates = spider.table(key), {}
    for name in table:
        if table.has_table(name):
            raise table.error(name, "must be a rate", 'Put a domain in quotes: "example.com" = 2.')
        if (domain := parse_domain(name)) is None:
            raise table.error(name, f"must be {DOMAIN_FORM}")
        rates[domain] = rate_in(table, name) or 0
    return rates
