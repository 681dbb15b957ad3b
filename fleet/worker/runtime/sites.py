"""Each site's rate limit, and the pause that its Retry-After header asked for."""

import logging
import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.httpobj import urlparse_cached

from ...store.crawl.lease import Result
from ...store.crawl.rate_limits import Rules, rate_for
from .claims import Outbox

# Below FLEET_MAX_HOLD_SECONDS, as a pipeline may be waiting for a download from the paused site.
MAX_RETRY_AFTER_SECONDS = 600
_BUSY_STATUSES = (429, 503)

logger = logging.getLogger("fleet")


class Sites:
    def __init__(self, settings: BaseSettings, outbox: Outbox) -> None:
        self._outbox = outbox
        self._configured: dict[str, float] = settings.getdict("FLEET_RATE_LIMITS")
        self._max_pause = settings.getfloat("FLEET_MAX_RETRY_AFTER", MAX_RETRY_AFTER_SECONDS)
        self._paused_until: dict[str, float] = {}
        self.limits = self._configured
        self.version = ""

    @property
    def any_limited(self) -> bool:
        return bool(self.limits or self._paused_until)

    def limited(self, request: Request) -> str | None:
        """The request's site, if that has a limit or is paused."""
        if not self.any_limited:
            return None
        site = site_of(request)
        return site if site and self.is_limited(site) else None

    def is_limited(self, site: str) -> bool:
        return rate_for(site, self.limits) > 0 or self.pause_left(site) > 0

    def pause_left(self, site: str) -> float:
        left = self._paused_until.get(site, 0) - time.monotonic()
        if left <= 0:
            self._paused_until.pop(site, None)
        return max(left, 0)

    def follow(self, rules: Rules) -> None:
        self.limits, self.version = self._configured | rules.throttle, rules.version
        # Never shorten a pause: this worker's own may not have reached Redis yet.
        for site in {*self._paused_until, *rules.pauses}:
            if (seconds := rules.pauses.get(site, 0)) > self.pause_left(site):
                self._paused_until[site] = time.monotonic() + seconds

    def obey_retry_after(self, request: Request, response: Response) -> None:
        if response.status not in _BUSY_STATUSES or not (site := site_of(request)):
            return
        seconds, left = min(retry_after(response), self._max_pause), self.pause_left(site)
        if seconds > left:
            if not left:
                logger.info("Pausing %s for %.0f s, as its Retry-After asks", site, seconds)
            self._paused_until[site] = time.monotonic() + seconds
            self._outbox.add(Result.pause(site, seconds))


def site_of(request: Request) -> str:
    """Empty for a URL that names no host, such as `data:`."""
    return (urlparse_cached(request).hostname or "").rstrip(".")


def retry_after(response: Response) -> float:
    """The seconds to wait, or 0. A date is compared with the response's Date header, if any."""
    text, date = (
        (response.headers.get(name) or b"").decode("latin-1") for name in ("Retry-After", "Date")
    )
    with suppress(ValueError):
        return seconds if (seconds := float(text)) > 0 else 0
    until = _timestamp(text)
    return max(0, until - (_timestamp(date) or time.time())) if until else 0


def _timestamp(text: str) -> float | None:
    try:
        parts = parsedate_tz(text)
        return mktime_tz(parts) if parts else None
    except (ValueError, OverflowError, IndexError):
        return None
