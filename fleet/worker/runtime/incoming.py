"""Claimed seeds and queue entries, as requests. One that is bad fails alone."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import Any

from scrapy import Request

from .ledger import Claim

# Carries `Claim.stored_before` across a redirect or a retry.
STORED_BEFORE = "_fleet_stored_before"
# A request that `fleet retry` puts back gets these anew.
_SPENT_ALLOWANCES = ("retry_times", "redirect_times", "redirect_ttl")

logger = logging.getLogger("fleet")


def requests_from_seed(claim: Claim, spider: Any) -> list[Request]:
    claim.url = claim.payload.decode(errors="replace")
    try:
        made = spider.make_request_from_data(spider.server.get_encoder().decode(claim.payload))
        requests = list(made) if isinstance(made, Iterable) else [made] if made else []
        if not all(isinstance(request, Request) for request in requests):
            raise TypeError("make_request_from_data gave something other than requests")
    except Exception as error:
        logger.error("Bad seed %.200r", claim.payload, exc_info=True)
        claim.fail("bad seed", f"{type(error).__name__}: {error}")
        return []
    if not requests:
        claim.fail("bad seed", "make_request_from_data made no request of it")
    return requests


def request_from_queue(claim: Claim, queue: Any) -> Request | None:
    try:
        request: Request = queue._decode_request(claim.payload)
    except Exception as error:  # Such as a callback that this release no longer has.
        claim.url = url_of(claim, queue)
        logger.error("Cannot load the queued request for %s: %s", claim.url, error)
        claim.fail("cannot be loaded", f"{type(error).__name__}: {error}")
        return None
    carried = request.meta.pop(STORED_BEFORE, [])
    claim.stored_before = claim.stored_before or carried
    if claim.is_retry:
        for allowance in _SPENT_ALLOWANCES:
            request.meta.pop(allowance, None)
    return request


def url_of(claim: Claim, queue: Any) -> str:
    """Without building the request."""
    if claim.is_seed:
        return claim.payload.decode(errors="replace")
    try:
        return str(queue.serializer.loads(claim.payload)["url"])
    except Exception:
        return "(unreadable)"
