"""Who may look: the names that the server answers to, and its password."""

import hashlib
import hmac
import re
from collections.abc import Iterable
from ipaddress import ip_address

from fleet.errors import UsageError

PASSWORD_VARIABLE = "FLEET_DASHBOARD_PASSWORD"

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::\d+)?")


class Access:
    def __init__(self, password: str | None, names: Iterable[str], *, is_loopback: bool) -> None:
        self._digest = _digest(password) if password else None
        self._is_loopback = is_loopback
        self._names = {"localhost"}
        for name in names:
            if not (parsed := _name_in(name)):
                raise UsageError(
                    f"'{name}' is not a host name.", "Write it as in fleet.example.com."
                )
            self._names.add(parsed)

    def knows_host(self, header: str) -> bool:
        """Any site can point its own name at this address, and then read it from a browser."""
        name = _name_in(header)
        if name in self._names:
            return True
        try:
            return ip_address(name).is_loopback or not self._is_loopback
        except ValueError:
            return False

    def admits(self, password: str | None) -> bool:
        return self._digest is None or hmac.compare_digest(self._digest, _digest(password or ""))


def _name_in(header: str) -> str:
    match = _HOST.fullmatch(header.lower())
    return (match[1] or match[2]).removesuffix(".") if match else ""


def _digest(password: str) -> bytes:
    """Digests are of one length, so comparing them does not reveal the password's."""
    return hashlib.sha256(password.encode(errors="surrogateescape")).digest()
