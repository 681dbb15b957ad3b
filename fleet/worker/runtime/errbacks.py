"""Finds out which errbacks deal with a 403, as by signing in again.

Most errbacks only log, so having one says nothing. But a site that rests until someone signs in
would never come back. So when every host is refused, one probe's 403 goes to its errback. If that
yields a request, the status is the spider's to handle from then on.
"""

from collections.abc import Callable

from scrapy import Request
from scrapy.http import Response

from .claims import Claim
from .recent import Recent
from .sites import site_of

_FORBIDDEN = 403


class Errbacks:
    def __init__(self) -> None:
        self._yields_requests: Recent[bool] = Recent()

    def handles(self, request: Request, result: object) -> bool:
        return self._yields_requests.get(_key(request, result), False)

    def is_untried(self, request: Request, result: object) -> bool:
        return bool(key := _key(request, result)) and key not in self._yields_requests

    def watch(
        self, claim: Claim, request: Request, result: object, then: Callable[[bool], None]
    ) -> None:
        """Calls `then` with whether the errback handled it, while the claim is still held."""

        def ended() -> None:
            self._yields_requests.put(_key(request, result), claim.has_children)
            then(claim.has_children)

        claim.has_children = False  # A seed's own request counts as one.
        claim.before_finish = ended


def _key(request: Request, result: object) -> str:
    if request.errback and isinstance(result, Response) and result.status == _FORBIDDEN:
        return f"{site_of(request)} {getattr(request.errback, '__name__', '')}"
    return ""
