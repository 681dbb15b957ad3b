"""`discover = "dns"`: a host for each address of a name."""

import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from fleet.inventory.model import Host


def discover(hosts: Iterable["Host"]) -> tuple["Host", ...]:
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


def _members(entry: "Host") -> Iterable["Host"]:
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
