"""The routes. None of them changes anything."""

from flask import Flask, Response, abort, request
from prometheus_client.exposition import choose_encoder

from fleet.dashboard.access import Access
from fleet.dashboard.feed import Feed, Reading
from fleet.dashboard.metrics import StatusCollector
from fleet.dashboard.page import page_view
from fleet.results import to_json

# A tab would rather have the last reading than wait for a silent host.
PAGE_PATIENCE_SECONDS = 1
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
        return app.send_static_file("index.html")

    @app.get("/api/page")
    def page_data() -> Response:
        reading = feed.latest(PAGE_PATIENCE_SECONDS)
        timing = {"interval": feed.interval, "stale_after": feed.stale_after}
        view = page_view(reading, request.args) if reading else {}
        return _json({"problem": feed.problem, **timing, **view})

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
    if feed.problem or reading is None or reading.age > feed.stale_after:
        abort(_refusal(503, feed.problem or "The fleet is taking too long to answer."))
    return reading


def _json(result: object, indent: int | None = None) -> Response:
    return Response(to_json(result, indent) + "\n", mimetype="application/json")


def _refusal(code: int, reason: str) -> Response:
    return Response(f"{reason}\n", code, mimetype="text/plain")
