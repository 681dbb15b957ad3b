"""New requests on their way to the shared queue, serialized as Scrapy-Redis does it."""

import logging
from typing import Any

from scrapy import Request
from scrapy_redis.dupefilter import RFPDupeFilter

from ...store.advice import PLAIN_REQUESTS
from ...store.crawl.results import Result
from ..compat.redis_spider import encode_request
from .claims import Claim, Claims
from .seen import Seen
from .sites import referrer_of
from .watcher import Watcher

_MAX_REFUSAL_LENGTH = 1000

logger = logging.getLogger("fleet")


class Outgoing:
    """A shared run `may_refuse` a request that can't be serialized, and so end."""

    def __init__(
        self, claims: Claims, queue: Any, dupefilter: Any, watcher: Watcher | None, may_refuse: bool
    ) -> None:
        self._watcher, self._may_refuse = watcher, may_refuse
        self._claims, self._queue, self._dupefilter = claims, queue, dupefilter
        is_stock = type(dupefilter).request_fingerprint is RFPDupeFilter.request_fingerprint
        self._by_url = is_stock or getattr(dupefilter, "goes_by_url", False)
        self._ignores_fragments = self._by_url and _ignores_fragments(dupefilter)
        self.seen = Seen()

    def add(
        self, request: Request, parent: Claim | None, *, is_start: bool, has_cookies: bool
    ) -> bool:
        """Returns False for a request that is a known duplicate, or that can't be serialized."""
        claims, key = self._claims, None if request.dont_filter else self._key(request)
        if_duplicate = parent.if_duplicate if parent else None
        if key is not None and key in self.seen:
            if if_duplicate:
                claims.outbox.add(if_duplicate)
            self._dupefilter.log(request, self._queue.spider)
            return False
        fingerprint = "" if key is None else self._dupefilter.request_fingerprint(request)
        try:
            payload = encode_request(self._queue, request)
            result = Result.request(fingerprint, -request.priority, payload)
        except Exception as error:
            self._refuse(request, error)
            return False
        if self._watcher:
            self._watcher.queued(request, payload, parent)

        if parent and is_start:
            claims.outbox.add(result.from_start(parent.id))
        elif key is None:
            claims.commit_with(parent, result)
        else:  # The dupefilter makes this safe to send twice, so it need not wait for its parent.
            result = result.or_else(if_duplicate) if if_duplicate else result
            # But if Redis lost the cookies that were sent before it, it must be refused too.
            claims.outbox.add(result.under(claims.fence(parent)) if has_cookies else result)
            if not (parent and parent.is_void):
                self.seen.add(key)
        return True

    def _refuse(self, request: Request, error: Exception) -> None:
        claims, cause = self._claims, self._unfit_part(request) or str(error)
        logger.error("Cannot serialize %s: %s", request, cause)
        failure = claims.failure_record(
            request.url, "cannot be serialized", cause, referrer_of(request), retryable=False
        )
        claims.outbox.add(Result.lost(failure))
        why = f"its request for {request.url[:200]} can't be serialized ({cause[:300]})"
        if self._watcher:
            self._watcher.found(why, PLAIN_REQUESTS)
        elif self._may_refuse:
            sentence = f"The spider can't be shared by workers, as {why}. {PLAIN_REQUESTS}"
            claims.outbox.add(Result.refusal(claims.excerpt(sentence, _MAX_REFUSAL_LENGTH)))

    def _unfit_part(self, request: Request) -> str | None:
        """The serializer's own error names whatever it met last, deep within the value."""
        for part in ("meta", "cb_kwargs"):
            for key, value in getattr(request, part).items():
                try:
                    self._queue.serializer.dumps(value)
                except Exception:
                    return f"{part}[{key!r}] holds a {type(value).__name__}"
        return None

    def is_duplicate(self, request: Request) -> bool:
        return not request.dont_filter and self._key(request) in self.seen

    def _key(self, request: Request) -> Any:
        """Where it can, the URL stands in for the stock fingerprint, which is slow to compute."""
        is_plain = request.method == "GET" and not (request.body or "verbatim_url" in request.meta)
        if self._by_url and is_plain:
            page = request.url.partition("#")[0]
            # A fingerprint ignores spaces at the end of a URL, but not those before a fragment.
            return page if self._ignores_fragments and page[-1:] > " " else request.url
        return self._dupefilter.request_fingerprint(request)


def _ignores_fragments(dupefilter: Any) -> bool:
    page, part = Request("http://fleet.invalid/"), Request("http://fleet.invalid/#part")
    return bool(dupefilter.request_fingerprint(page) == dupefilter.request_fingerprint(part))
