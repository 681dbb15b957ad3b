"""The web server: who may look, the routes, none of which changes anything, and the address."""

import errno
import gzip
import hashlib
import hmac
import logging
import mimetypes
import re
import socket
from collections.abc import Iterable, Sequence
from ipaddress import ip_address

from flask import Flask, Response, abort, request
from prometheus_client.exposition import choose_encoder
from waitress.server import create_server

from fleet.api import Fleet
from fleet.commands.pages import page_with_id
from fleet.dashboard.feed import Feed, Reading
from fleet.dashboard.metrics import StatusCollector
from fleet.dashboard.page import page_view
from fleet.errors import FleetError, UsageError
from fleet.results import to_json

PASSWORD_VARIABLE = "FLEET_DASHBOARD_PASSWORD"
# A tab would rather have the last reading than wait for a silent host, unless that one is stale.
PAGE_PATIENCE_SECONDS, STALE_PATIENCE_SECONDS = 1, 5
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
THREADS = 16
# A browser keeps up to six connections open.
CONNECTIONS = 500
_MAX_BODY_BYTES = 1024
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::\d+)?")


class Access:
    """The names that the server answers to, and its password."""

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


def create_app(feed: Feed, access: Access) -> Flask:
    app = Flask(__name__)

    @app.before_request
    def guard() -> Response | None:
        if not access.knows_host(request.headers.get("Host", "")):
            return _refusal(400, "Unknown Host header. Name it with --allow-host.")
        if not access.admits(request.authorization.password if request.authorization else None):
            refusal = _refusal(401, "This dashboard needs its password, with any user name.")
            refusal.headers["WWW-Authenticate"] = 'Basic realm="fleet", charset="UTF-8"'
            return refusal
        return None

    @app.after_request
    def harden(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response

    @app.get("/")
    def page() -> Response:
        feed.latest(0)  # The look is then under way while the browser loads the scripts.
        return app.send_static_file("index.html")

    @app.get("/api/page")
    def page_data() -> Response:
        # One who has just chosen something is waiting for it.
        patience = 0 if "at_once" in request.args else PAGE_PATIENCE_SECONDS
        reading = feed.latest(STALE_PATIENCE_SECONDS if feed.is_stale else patience)
        timing = {"interval": feed.interval, "stale_after": feed.stale_after}
        view = page_view(reading, feed.failure_lists, request.args) if reading else {}
        return _compressed(_json({"problem": feed.problem, **timing, **view}))

    @app.get("/source")
    def source() -> Response:
        """As text, whatever the site called it, and with nothing allowed to run."""
        try:
            with feed.fleet.explaining_redis():
                text = page_with_id(feed.fleet, None, request.args.get("id", "")).text
        except FleetError as error:
            return _refusal(404, str(error))
        return _compressed(Response(text, mimetype="text/plain"))

    @app.get("/api/status")
    def api_status() -> Response:
        return _json(_fresh_reading(feed).status, indent=2)

    @app.get("/metrics")
    def metrics() -> Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return Response(encode(StatusCollector(_fresh_reading(feed))), content_type=content_type)

    return app


def _fresh_reading(feed: Feed) -> Reading:
    """A program can't see a stale banner, so it gets an error in place of old figures."""
    reading = feed.latest(feed.stale_after)
    if feed.problem or reading is None or feed.is_stale:
        abort(_refusal(503, feed.problem or "The fleet is taking too long to answer."))
    return reading


def _json(result: object, indent: int | None = None) -> Response:
    return Response(to_json(result, indent) + "\n", mimetype="application/json")


def _compressed(response: Response) -> Response:
    if request.accept_encodings["gzip"]:
        response.set_data(gzip.compress(response.get_data(), compresslevel=1))
        response.content_encoding = "gzip"
    return response


def _refusal(code: int, reason: str) -> Response:
    return Response(f"{reason}\n", code, mimetype="text/plain")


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
