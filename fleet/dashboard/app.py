"""The routes. None of them changes anything."""

from typing import get_args

from flask import Flask, Response, abort, request
from prometheus_client.exposition import choose_encoder

from fleet.crawls.status import SpiderStatus
from fleet.dashboard.access import Access
from fleet.dashboard.activity import machines
from fleet.dashboard.feed import Feed, Reading
from fleet.dashboard.metrics import StatusCollector
from fleet.json_text import to_json
from fleet.store.crawl.lines import Sort

SPANS = {"15m": 15 * 60, "1h": 3600, "6h": 6 * 3600, "24h": 24 * 3600}
SORTS: dict[str, Sort] = {sort: sort for sort in get_args(Sort)}
SITES_ON_PAGE = 10
# Each site is a dozen time series, and a broad crawl has 100,000 sites.
SITES_IN_METRICS = 50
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
        view = _view(feed, reading) if reading else {}
        return _json({"problem": feed.problem, **timing, **view})

    @app.get("/api/status")
    def api_status() -> Response:
        return _json(_fresh_reading(feed).status, indent=2)

    @app.get("/metrics")
    def metrics() -> Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return Response(encode(_collector(feed)), content_type=content_type)

    return app


def _view(feed: Feed, reading: Reading) -> dict[str, object]:
    status, asked = reading.status, request.args
    spider, span = _choose(status.spiders, asked.get("spider")), SPANS.get(asked.get("span", ""))
    sort = SORTS.get(asked.get("sort", ""), "queued")
    return {
        "status": status,
        "machines": machines(status),
        "spider": spider.name if spider else None,
        "activity": feed.activity(reading, spider, span) if spider else None,
        "sites": feed.sites(reading, spider, SITES_ON_PAGE, sort) if spider else None,
        "age": reading.age,
    }


def _choose(spiders: list[SpiderStatus], asked: str | None) -> SpiderStatus | None:
    """The one that was asked for. If none was, one with something to show."""
    if asked:
        return next((spider for spider in spiders if spider.name == asked), None)
    return min(spiders, key=lambda s: (not s.workers, s.state == "idle"), default=None)


def _collector(feed: Feed) -> StatusCollector:
    reading = _fresh_reading(feed)
    begun = (spider for spider in reading.status.spiders if spider.state != "idle")
    sites = (feed.sites(reading, spider, SITES_IN_METRICS, "pages") for spider in begun)
    return StatusCollector(reading.status, list(filter(None, sites)))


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
