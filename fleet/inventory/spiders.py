"""[spiders.NAME]: a spider's keys, with its bans, expectations, rate limits and dupefilter."""

import ipaddress
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated

from fleet.errors import UsageError
from fleet.inventory.schema import keys_of
from fleet.inventory.settings import Args, Env, Settings
from fleet.inventory.table import Flag, Seconds, Table, Text, Texts, choice, count, fraction

# The same as in store/crawl/rests.py, which workers go by and this package cannot import.
GIVE_UP_SECONDS = 600
# A Redis string holds 512 MB, and the filter's count takes 64 bits of that.
MAX_BITS = 2**32 - 64
MAX_FILLED = 200
# For how many runs `keep_pages = true` keeps them.
RUNS_WITH_PAGES = 3
MAX_PATH_PARTS = 20
MIN_RATE, MAX_RATE = 0.0001, 100_000
RATE_FORM = f'a number of requests a second from {MIN_RATE} to {MAX_RATE}, or "unlimited"'
DOMAIN_FORM = "a domain such as example.com, with no scheme, port, path or *"
_FIELD_FORM = 'Name a field such as "price", or a nested one such as "seller.name".'
_STAT_FORM = 'Write it as stats = { "log_count/ERROR" = { max = 0 } }.'
_KEY_ROLES = ("start_key", "queue_key", "dupefilter_key", "items_key")
_BAN_FORM = 'Write it as ban = { status = [418], text = ["verify you are human"] }.'


@dataclass(frozen=True)
class Ban:
    """A response matches if it has one of the statuses, or holds one of the texts."""

    status: Annotated[tuple[int, ...], partial(Table.counts, minimum=201, maximum=999)] = ()
    text: Texts = ()


def _ban(spider: Table, key: str) -> Ban | None:
    if key not in spider:
        return None
    table = spider.table(key)
    table.allow(vars(Ban()))
    ban = Ban(**table.values_for(Ban))
    if not all(text.strip() for text in ban.text):
        raise table.error("text", "has a blank text, which every page would match", _BAN_FORM)
    if ban == Ban():
        raise spider.error(key, "has no status and no text", _BAN_FORM)
    return ban


def _shares(expect: Table, key: str) -> dict[str, float]:
    table, shares = expect.table(key, merged=False), {}
    for path, share in _leaves(table):
        if not _is_path(path):
            raise table.error(f'"{path}"', "is not a field's name", _FIELD_FORM)
        if path in shares:
            raise table.error(path, "is given twice", "Remove one.")
        shares[path] = share
    if len(shares) > MAX_FILLED:
        raise expect.error(key, f"has more than {MAX_FILLED} fields", "Keep those that matter.")
    return shares


def _leaves(table: Table, depth: int = 1) -> Iterator[tuple[str, float]]:
    """TOML reads seller.name = 1, without quotes, as a table within a table."""
    for name in table:
        if table.has_table(name) and depth < MAX_PATH_PARTS:
            inner = _leaves(table.table(name), depth + 1)
            yield from ((f"{name}.{path}", share) for path, share in inner)
        else:
            yield name, table.fraction(name, 0, 1) or 0.0


def _is_path(text: str) -> bool:
    parts = text.split(".")
    return len(parts) <= MAX_PATH_PARTS and all(map(str.strip, parts)) and "\n" not in text


def _bounds(expect: Table, key: str) -> dict[tuple[str, str], float]:
    stats, bounds = expect.table(key), {}
    for stat in stats:
        if not (stats.has_table(stat) and list(stats.table(stat))):
            raise stats.error(stat, "has no min and no max", _STAT_FORM)
        table = stats.table(stat)
        for side in table:
            if side not in ("min", "max"):
                raise table.error(side, "is neither min nor max", _STAT_FORM)
            bound = table.fraction(side, -1e18, 1e18) or 0.0
            bounds[stat, side] = int(bound) if bound.is_integer() else bound
    return bounds


@dataclass(frozen=True)
class Expect:
    """`filled` has the least share of items for each field, by its dotted path.

    `stats` has each bound, by the stat's name and "min" or "max".
    """

    min_items: Annotated[int | None, count(0, 10**12)] = None
    max_drop: Annotated[float | None, fraction()] = None
    max_failed: Annotated[float | None, fraction()] = None
    filled: Annotated[Mapping[str, float], _shares] = field(default_factory=dict)
    stats: Annotated[Mapping[tuple[str, str], float], _bounds] = field(default_factory=dict)
    items_within: Annotated[int | None, Table.duration] = None

    @property
    def can_be_missed(self) -> bool:
        """By a run that has items. Some values only switch a built-in check off."""
        is_capped = any(most not in (None, 1) for most in (self.max_drop, self.max_failed))
        return is_capped or bool(self.min_items or self.stats) or any(self.filled.values())


def read_expect(spider: Table, key: str) -> Expect:
    table = spider.table(key)
    table.allow(vars(Expect()))
    return Expect(**table.values_for(Expect))


def _fields(spider: Table, key: str) -> tuple[str, ...]:
    paths = spider.texts(key) or ()
    if not all(map(_is_path, paths)):
        raise spider.error(key, "has something that is not a field's name", _FIELD_FORM)
    if any("," in path for path in paths):
        raise spider.error(key, "has a comma in a name", f'Give a list: {key} = ["shop", "sku"].')
    return tuple(sorted(set(paths)))


def read_keep_pages(table: Table, key: str) -> int | None:
    """For how many runs."""
    with suppress(UsageError):
        return None if (is_on := table.flag(key)) is None else RUNS_WITH_PAGES * is_on
    try:
        return table.count(key, 0, 100_000)
    except UsageError:
        raise table.error(key, "must be true, false or a number of runs") from None


def _rate(table: Table, key: str) -> float | None:
    text = table.number_or_word(key)
    rate = None if text is None else parse_rate(text)
    if text is not None and rate is None:
        raise table.error(key, f"must be {RATE_FORM}")
    return rate


def _rates_by_domain(spider: Table, key: str) -> dict[str, float]:
    table, rates = spider.table(key), {}
    for name in table:
        if table.has_table(name):
            raise table.error(name, "must be a rate", 'Put a domain in quotes: "example.com" = 2.')
        if (domain := parse_domain(name)) is None:
            raise table.error(name, f"must be {DOMAIN_FORM}")
        rates[domain] = _rate(table, name) or 0
    return rates


@dataclass(frozen=True)
class Spider:
    name: str
    enabled: Flag = True
    time_limit: Annotated[int | None, Table.duration] = None
    settings: Settings = field(default_factory=dict, repr=False)
    args: Args = field(default_factory=dict, repr=False)
    start_key: Text = None
    start_key_type: Annotated[str | None, choice("list", "set", "zset")] = None
    queue_key: Text = None
    dupefilter_key: Text = None
    items_key: Text = None
    seed_format: Annotated[str | None, choice("url", "json")] = None
    stall_after: Seconds = 60
    max_failure_rate: Annotated[float | None, fraction()] = None
    rate_limit: Annotated[float | None, _rate] = None
    rate_limits: Annotated[Mapping[str, float], _rates_by_domain] = field(default_factory=dict)
    dupefilter: Annotated[str, choice("set", "bloom")] = "set"
    dupefilter_capacity: Annotated[int, count(100, MAX_BITS)] = 10_000_000
    dupefilter_error_rate: Annotated[float, fraction(1e-9, 0.1)] = 0.001
    recrawl_after: Annotated[int | None, Table.duration] = None
    shared_keys: Flag = False
    keep_items: Flag = False
    keep_pages: Annotated[int, read_keep_pages] = 0
    incremental: Flag = False
    share: Flag = False
    cookies: Annotated[str, choice("shared", "per_worker")] = "shared"
    give_up_after: Annotated[int, Table.duration] = GIVE_UP_SECONDS
    ban: Annotated[Ban | None, _ban] = None
    max_pages_per_site: Annotated[int | None, count(1, 10**12)] = None
    keep_runs: Annotated[int | None, count(1, 100_000)] = None
    env: Env = field(default_factory=dict, repr=False)
    expect: Annotated[Expect, read_expect] = field(default_factory=Expect)
    unique: Annotated[tuple[str, ...], _fields] = ()
    ignore_changes: Annotated[tuple[str, ...], _fields] = ()

    @property
    def runs_with_pages(self) -> int:
        return self.keep_pages or RUNS_WITH_PAGES * self.incremental


def read_spider(name: str, table: Table) -> Spider:
    table.allow(keys_of("spiders"))
    return Spider(name, **table.values_for(Spider))


def check_table(spider: Spider, table: Table, *, is_glob: bool, on_cluster: bool) -> None:
    """Refuse keys that don't suit the `spider` that this table, and those below it, make."""
    for key in ("dupefilter_capacity", "dupefilter_error_rate"):
        if key in table and spider.dupefilter != "bloom":
            raise table.error(key, "has no effect", 'Add dupefilter = "bloom", or remove it.')
    tag = f"{{{spider.name}}}"
    for role in _KEY_ROLES if on_cluster else ():
        if is_glob and role in table:
            problem = "can't be shared on a Cluster, where a key has its spider's hash tag"
            raise table.error(role, problem, "Move it to each spider's own table.")
        if (name := table.text(role)) and not re.match(r"[^{]*" + re.escape(tag), name):
            raise table.error(
                role,
                f"lacks the hash tag {tag}, which the spider's keys have on a Cluster",
                f'Name it like "{tag}:{role.removesuffix("_key")}".',
            )


def check_merged(spider: Spider, table: Table) -> None:
    """Refuse keys that contradict each other, though they may come from different tables."""
    bounds = spider.expect.stats
    for (stat, side), bound in bounds.items():
        if side == "min" and bound > bounds.get((stat, "max"), bound):
            stats = table.table("expect").table("stats")
            raise stats.error(stat, "ends up with a min above its max", "Give it both.")
    if spider.dupefilter == "bloom":
        _check_bloom_filter(spider, table)


def _check_bloom_filter(spider: Spider, table: Table) -> None:
    if spider.recrawl_after:
        raise table.error(
            "recrawl_after",
            'cannot go with dupefilter = "bloom", which can\'t forget a URL',
            "Remove one of them.",
        )
    if spider.dupefilter_capacity > (most := _most_urls(spider.dupefilter_error_rate)):
        raise table.error(
            "dupefilter_capacity",
            f"can be at most {most:,} at this error rate, as a Redis string holds 512 MB",
            "Lower it, or raise dupefilter_error_rate.",
        )


def bloom_shape(capacity: int, error_rate: float) -> tuple[int, int]:
    """The numbers of bits and of hashes that give this error rate once the filter is full."""
    return math.ceil(capacity * _bits_per_url(error_rate)), _hashes(error_rate)


def _most_urls(error_rate: float) -> int:
    """The capacity of the largest filter that Redis can hold."""
    return int(MAX_BITS / _bits_per_url(error_rate))


def _hashes(error_rate: float) -> int:
    return round(-math.log2(error_rate))


def _bits_per_url(error_rate: float) -> float:
    hashes = _hashes(error_rate)
    return -hashes / math.log(1 - error_rate ** (1 / hashes))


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
