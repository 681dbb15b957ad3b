"""[hosts.NAME]: one Scrapyd host, or a pool of them from a range in its URL or from DNS."""

import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from ipaddress import IPv4Address, IPv6Address, ip_address
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import unquote, urlsplit

from fleet.errors import UsageError
from fleet.inventory.schema import keys_of
from fleet.inventory.settings import Env, Settings
from fleet.inventory.table import Getter, Seconds, Table, Text, Texts, present

MAX_WORKERS = 1000
MAX_HOSTS = 10_000
# As in Ansible. No IPv6 address matches, and brackets before an @ are part of a password.
_RANGE = re.compile(r"\[(\d{1,9}|[a-z]):(\d{1,9}|[a-z])(?::(\d{1,9}))?\](?!.*@)", re.IGNORECASE)
_LOOKALIKE = re.compile(r"\[\w+ *(-|\.\.|,|:) *\w*\](?!.*@)|\{\d+\.\.\d+\}")
_RANGE_FORM = "Write a range as [01:20] or [a:f], or with a step as [0:20:2]."

# "auto" is one for each core.
Workers = int | Literal["auto"]


def _workers(table: Table, key: str, minimum: int, maximum: int) -> Workers | None:
    if (table.number_or_word(key) or "").strip().lower() == "auto":
        return "auto"
    try:
        return table.count(key, minimum, maximum)
    except UsageError:
        problem = f'must be a whole number from {minimum} to {maximum}, or "auto"'
        raise table.error(key, problem) from None


def worker_count(minimum: int) -> Getter:
    return partial(_workers, minimum=minimum, maximum=MAX_WORKERS)


@dataclass(frozen=True)
class Host:
    """`pool` names its entry, if that stands for many hosts. `dns_url` is where DNS gave it."""

    name: str
    url: str
    groups: Texts = ()
    workers: Annotated[Workers, worker_count(0)] = 1
    username: Text = None
    password: Text = field(default=None, repr=False)
    timeout: Seconds = 5
    upload_timeout: Seconds = 120
    ca_file: Annotated[Path | None, Table.file] = None
    settings: Settings = field(default_factory=dict, repr=False)
    env: Env = field(default_factory=dict, repr=False)
    pool: str | None = None
    dns_url: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """Those that `--host` selects it by, its own first."""
        return (self.name, self.pool) if self.pool else (self.name,)

    @property
    def lasting_url(self) -> str:
        """The same after a container has come back at another address."""
        return self.dns_url or self.url


def read_hosts(entries: Table, defaults: dict[str, Any]) -> tuple[Host, ...]:
    """Each DNS name is still one host. `discover` resolves it."""
    by_url: dict[str, Host] = {}
    names = set(entries)
    for name, table in entries.tables().items():
        for host in _hosts_of_entry(name, table, defaults):
            if twin := by_url.get(host.url):
                problem = f"is the same as hosts.{twin.pool or twin.name}.url"
                raise table.error("url", problem, "Remove one.")
            if host.name != name and host.name in names:
                problem = f"gives a second host the name {host.name}"
                raise table.error("url", problem, "Rename one of the two tables.")
            by_url[host.url] = host
            names.add(host.name)
    return tuple(by_url.values())


def _hosts_of_entry(name: str, table: Table, defaults: dict[str, Any]) -> list[Host]:
    table.allow(keys_of("hosts", "defaults") - {"expect", "keep_pages"})
    urls, discovers = _urls_in_range(table), table.choice("discover", ("dns",))
    if urls and discovers:
        raise table.error("discover", "cannot go with a range in url", "Remove one of them.")
    own = table.values_for(Host)

    def host_at(url: str | None, name: str, pool: str | None = None) -> Host:
        parts = table.url("url", ("http", "https"), "http://127.0.0.1:6800", url)
        address = parts.netloc.rpartition("@")[2].lower()
        url = f"{parts.scheme}://{address}{parts.path.rstrip('/')}"
        in_url = present(
            username=parts.username and unquote(parts.username),
            password=parts.password and unquote(parts.password),
        )
        host = Host(name, url, pool=pool, **(defaults | in_url | own))
        if host.password and host.username is None:
            raise table.error("username", "is missing, but the host has a password", "Add it.")
        return host

    if urls:
        return [host_at(url, f"{name}-{suffix}", pool=name) for suffix, url in urls.items()]
    host = host_at(None, name)
    return [replace(host, pool=name, dns_url=host.url) if discovers else host]


def _urls_in_range(table: Table) -> dict[str, str]:
    """Each URL that `url` stands for, by its values of the ranges. Empty if it has no range."""
    url = table.text("url") or ""
    if _LOOKALIKE.search(_RANGE.sub("", url)):
        raise table.error("url", "has a range in another form", _RANGE_FORM)
    ranges = [_range_values(table, *match.groups()) for match in _RANGE.finditer(url)]
    if not ranges:
        return {}
    if prod(map(len, ranges)) > MAX_HOSTS:
        raise _too_many(table)
    texts = _RANGE.split(url)[:: _RANGE.groups + 1]
    return {
        "-".join(values): "".join(map("".join, zip(texts, (*values, ""), strict=True)))
        for values in product(*ranges)
    }


def _range_values(table: Table, first: str, last: str, step: str | None) -> list[str]:
    is_numeric, stride = first.isdigit(), int(step or 1)
    if is_numeric != last.isdigit() or first.isupper() != last.isupper() or not stride:
        raise table.error("url", "has a range that can't be counted through", _RANGE_FORM)
    start, end = map(int if is_numeric else ord, (first, last))
    if start > end:
        raise table.error("url", "has a range that ends before it begins", _RANGE_FORM)
    if len(numbers := range(start, end + 1, stride)) > MAX_HOSTS:
        raise _too_many(table)
    return [str(n).zfill(len(first)) if is_numeric else chr(n) for n in numbers]


def _too_many(table: Table) -> Exception:
    return table.error("url", f"stands for more than {MAX_HOSTS:,} hosts", "Narrow its range.")


def discover(hosts: Iterable[Host]) -> tuple[Host, ...]:
    """The hosts, with those of each DNS name as it resolves now. No server is in it twice."""
    entries: dict[str, Host] = {}
    for host in hosts:
        entry = replace(host, name=host.pool or "", url=host.dns_url) if host.dns_url else host
        entries[entry.name] = entry
    taken = {entry.url for entry in entries.values()}
    found = []
    for entry in entries.values():
        members = list(_members(entry)) if entry.dns_url else []
        # A name without an address stays, and so is reported as a host that is down.
        if not members:
            found.append(entry)
        found += [member for member in members if member.url not in taken]
        taken.update(member.url for member in members)
    return tuple(found)


def _members(entry: Host) -> Iterable[Host]:
    parts = urlsplit(entry.url)
    port = f":{parts.port}" if parts.port else ""
    for address in _addresses(parts.hostname or ""):
        netloc = (f"[{address}]" if ":" in address else address) + port
        url = parts._replace(netloc=netloc).geturl()
        yield replace(entry, name=f"{entry.name}-{address}", url=url)


def _addresses(name: str) -> list[str]:
    """IPv6 only if there is no IPv4, or a machine that has both would count as two."""
    addresses = addresses_of(name)
    preferred = {address for address in addresses if address.version == 4} or addresses
    return [str(address) for address in sorted(preferred, key=int)]


def addresses_of(name: str) -> set[IPv4Address | IPv6Address]:
    with suppress(ValueError):
        return {ip_address(name)}
    try:
        answers = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return set()
    return {ip_address(answer[4][0]) for answer in answers}
