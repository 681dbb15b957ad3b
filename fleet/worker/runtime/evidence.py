"""What a worker's answers and refusals say of a site, and of each kind of request to it."""

import re
import time
from collections.abc import Hashable

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached

from .claims import Kind
from .recent import Recent

# Fewer refusals in a row than this are common on a healthy site that has some broken pages.
IN_A_ROW = 8
_MOST_COUNTED = 50
_IDENTITY_IN_META = ("cookiejar", "dont_merge_cookies", "proxy", "http_user")
_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")


def kind_of(request: Request) -> Kind:
    """Ask before the downloader's middlewares add their headers."""
    url, meta = urlparse_cached(request), request.meta
    folders = url.path.strip("/").split("/")[:-1]
    headers = sorted(each for each in request.headers.items() if each[0] != b"Referer")
    identity = headers, request.cookies, [meta.get(key) for key in _IDENTITY_IN_META]
    callback = getattr(request.callback, "__name__", "")
    broad = hash(repr((url.scheme, url.netloc, folders[:1], request.method, callback, identity)))
    parameters = _LAST_NUMBER.sub("", url.query), request.body
    return Kind(broad, hash((broad, *folders, parameters)))


class Evidence:
    def __init__(self) -> None:
        # By site and by route: when the latest request that was answered had been sent.
        self._answered: Recent[float] = Recent()
        self._working_kinds: Recent[bool] = Recent()
        # By route and by kind: when each page was refused, since the last answer.
        self._refused: Recent[dict[str, float]] = Recent()

    def note_answer(self, site: str, route: Hashable, kind: Kind, sent_at: float) -> None:
        for key in (site, route):
            self._answered.put(key, max(sent_at, self._answered.get(key, 0)))
        self._working_kinds.put(kind.broad, True)
        for key in (route, kind):
            self._refused.pop(key, None)

    def note_refusal(self, route: Hashable, kind: Kind, url: str, *, is_new: bool) -> None:
        """A page that an earlier rest put back may be broken, so it says nothing of its route."""
        for key in (route, kind) if is_new else (kind,):
            self._refused.put(key, pages := self._refused.get(key, {}))
            if len(pages) < _MOST_COUNTED:
                pages.setdefault(f"{kind.narrow} {url}", time.monotonic())

    def has_answered(self, site: str) -> bool:
        return site in self._answered

    def in_a_row(self, route_or_kind: Hashable) -> int:
        return len(self._refused.get(route_or_kind, ()))

    def may_have_worked(self, site: str, kind: Kind) -> bool:
        """A worker that has had no answer from the site can't tell."""
        return kind.broad in self._working_kinds or not self.has_answered(site)

    def is_broken(self, route: Hashable, kind: Kind) -> bool:
        """Whether many of this kind were refused in a row, and the route has worked since."""
        times = list(self._refused.get(kind, {}).values())
        return len(times) >= IN_A_ROW and self._answered.get(route, 0) > times[IN_A_ROW - 1]
