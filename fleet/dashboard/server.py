"""Listening on an address, and serving the app there."""

import errno
import logging
import mimetypes
import socket
from collections.abc import Sequence
from ipaddress import ip_address

from waitress.server import create_server

from fleet.api import Fleet
from fleet.dashboard.access import PASSWORD_VARIABLE, Access
from fleet.dashboard.app import create_app
from fleet.dashboard.feed import Feed
from fleet.errors import FleetError, UsageError

THREADS = 16
# A browser keeps up to six connections open.
CONNECTIONS = 500
_MAX_BODY_BYTES = 1024


class Dashboard:
    """It listens as soon as it is made, and answers once `serve` is called."""

    def __init__(
        self,
        fleet: Fleet,
        *,
        bind: str,
        port: int,
        interval: float,
        password: str | None,
        allowed_hosts: Sequence[str],
    ) -> None:
        family, address = _resolve(bind)
        self.is_loopback = ip_address(address).is_loopback
        if not self.is_loopback and not password:
            raise UsageError(
                f"Other machines could reach {bind}, so the dashboard needs a password.",
                f"Set {PASSWORD_VARIABLE}, or leave out --bind and use an SSH tunnel.",
            )
        names = [*allowed_hosts] if ":" in bind else [*allowed_hosts, bind]
        if not self.is_loopback:
            names.append(socket.gethostname())
        access = Access(password, names, is_loopback=self.is_loopback)
        self._socket = _listen(family, address, port)
        self._app = create_app(Feed(fleet, interval), access)
        shown = socket.gethostname() if ip_address(address).is_unspecified else bind
        host = f"[{shown}]" if ":" in shown else shown
        self.url = f"http://{host}:{self._socket.getsockname()[1]}/"

    def serve(self) -> None:
        """Returns on Ctrl-C."""
        # Browsers refuse a module of any other type, and some systems' tables say text/plain.
        mimetypes.add_type("text/javascript", ".js")
        # Readers who wait for the same look are expected to queue.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        with self._socket:
            create_server(
                self._app,
                sockets=[self._socket],
                threads=THREADS,
                connection_limit=CONNECTIONS,
                max_request_body_size=_MAX_BODY_BYTES,
                ident="fleet",
            ).run()


def _resolve(bind: str) -> tuple[socket.AddressFamily, str]:
    try:
        found = socket.getaddrinfo(bind, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise UsageError(
            f"'{bind}' is not an address.", "Give --bind an address alone, such as 127.0.0.1."
        ) from None
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, str(address[0])


def _listen(family: socket.AddressFamily, address: str, port: int) -> socket.socket:
    try:
        return socket.create_server((address, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise FleetError(
                f"Port {port} on {address} is taken, perhaps by another dashboard.",
                "Choose another with --port. --port 0 takes any free one.",
            ) from None
        raise FleetError(
            f"Cannot listen on {address}, port {port}: {error.strerror}.",
            "Check --bind and --port.",
        ) from None
