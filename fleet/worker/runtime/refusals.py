"""Which responses and errors may be the site's or the route's fault, and not the page's."""

import re
from collections.abc import Callable, Container
from typing import Any

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.http import Response, TextResponse
from scrapy.settings import BaseSettings, default_settings
from scrapy.utils.misc import load_object

from ...store.crawl.politeness import BAN_SETTING, Refusal
from ..compat.downloader import wrap_cache_store
from ..compat.engine import Engine

_BLOCKS = (403, 407, 429)
_TIMED_OUT = 408
# By name, as the classes differ between releases of Scrapy.
_UNREACHABLE = re.compile("ConnectionRefused|NoRoute|DNSLookup|CannotResolveHost")


def is_unreachable(refusal: Refusal) -> bool:
    """Whether the request never got to the site, so that its page can't be at fault."""
    return refusal.kind == "outage" and bool(_UNREACHABLE.search(refusal.reason))


class Refusals:
    def __init__(self, settings: BaseSettings, spider: Spider) -> None:
        ban = settings.getdict(BAN_SETTING)
        self._ban_statuses = set(ban.get("status", ()))
        self._ban_texts = {text.casefold(): text for text in ban.get("text", ())}
        errors: list[Any] = [
            *default_settings.RETRY_EXCEPTIONS,
            *settings.getlist("RETRY_EXCEPTIONS"),
        ]
        self._errors = tuple(map(load_object, errors))
        self._spider = spider
        self._allows_all = settings.getbool("HTTPERROR_ALLOW_ALL")
        self._allowed = settings.getlist("HTTPERROR_ALLOWED_CODES")

    def of(self, outcome: Response | BaseException | None) -> Refusal | None:
        if not isinstance(outcome, Response):
            is_outage = isinstance(outcome, self._errors)
            return Refusal("outage", type(outcome).__name__) if is_outage else None
        status = outcome.status
        if status in self._ban_statuses:
            return Refusal("ban", f"banned: HTTP {status}")
        if self._ban_texts and isinstance(outcome, TextResponse):
            page = outcome.text.casefold()
            for folded, text in self._ban_texts.items():
                if folded in page:
                    return Refusal("ban", f'banned: "{text}"')
        if status in _BLOCKS:
            return Refusal("block", f"HTTP {status}")
        is_outage = 500 <= status < 600 or status == _TIMED_OUT
        return Refusal("outage", f"HTTP {status}") if is_outage else None

    def is_handled(self, request: Request, outcome: object) -> bool:
        """Whether Scrapy's HttpErrorMiddleware would give this status to the callback."""
        if not isinstance(outcome, Response):
            return False
        meta, status = request.meta, outcome.status
        if meta.get("handle_httpstatus_all"):
            return True
        if "handle_httpstatus_list" in meta:
            return status in meta["handle_httpstatus_list"]
        allowed: Container[Any] = getattr(self._spider, "handle_httpstatus_list", self._allowed)
        return self._allows_all or status in allowed


class HttpCache:
    """Keeps refusals out of Scrapy's HTTP cache, which would give them to every later attempt. A
    page is stored only once its download has ended, as a ban can't be seen until it is unpacked."""

    def __init__(
        self, crawler: Crawler, engine: Engine, running: Container[Request], refusals: Refusals
    ) -> None:
        self._engine, self._running, self._refusals = engine, running, refusals
        self._unstored: dict[Request, Callable[[], None]] = {}
        wrap_cache_store(crawler, self._storing)

    def download_ended(self, request: Request, *, may_store: bool) -> None:
        if (store := self._unstored.pop(request, None)) and may_store:
            self._engine.call_later(0, store)  # A full disk must not keep the claim from ending.

    def _storing(self, request: Request, response: Response, store: Callable[[], None]) -> None:
        if request in self._running:
            self._unstored[request] = store
        elif not self._refusals.of(response):
            store()
